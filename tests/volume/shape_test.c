/** @file An image's holes and its size, and hints to cache it. */
#include "rig.h"

#include <fcntl.h>
#include <unistd.h>

/** At least a page, and a block of any file system. */
#define STRIPE_BYTES (64 * KIB)
#define LARGER_BYTES (2 * IMAGE_BYTES)

static qs_volume_extent extents[2 * QS_VOLUME_MAX_EXTENTS];

static size_t map(uint64_t offset, uint64_t size, size_t capacity)
{
    size_t count = 0;

    assert_int_equal(qs_volume_extents(rig.client, offset, size, extents, capacity, &count), 0);
    return count;
}

static void assert_extent(size_t index, uint64_t offset, uint64_t size, uint64_t flags)
{
    assert_int_equal(extents[index].offset, offset);
    assert_int_equal(extents[index].size, size);
    assert_int_equal(extents[index].flags, flags);
}

static void write_stripe(uint64_t offset)
{
    static uint8_t stripe[STRIPE_BYTES];

    memset(stripe, 'A', sizeof(stripe));
    assert_int_equal(qs_volume_write(rig.client, offset, stripe, sizeof(stripe), 0), 0);
}

static void map_shows_holes_and_data_that_is_not_flushed(void **state)
{
    (void)state;
    write_stripe(MIB);
    assert_int_equal(map(1, IMAGE_BYTES - 1, COUNT_OF(extents)), 3);
    assert_extent(0, 1, MIB - 1, QS_VOLUME_HOLE);
    assert_extent(1, MIB, STRIPE_BYTES, 0);
    assert_extent(2, MIB + STRIPE_BYTES, IMAGE_BYTES - MIB - STRIPE_BYTES, QS_VOLUME_HOLE);
    assert_int_equal(map(MIB + 1, 2, 2), 1);
    assert_extent(0, MIB + 1, 2, 0);
    assert_int_equal(map(0, IMAGE_BYTES, 1), 1);
    assert_int_equal(map(0, 0, 1), 0);

    disk->cannot_seek_holes = true;
    assert_int_equal(map(0, IMAGE_BYTES, 2), 1);
    assert_extent(0, 0, IMAGE_BYTES, 0);
    disk->cannot_seek_holes = false;
    assert_int_equal(qs_volume_trim(rig.client, 0, IMAGE_BYTES - IMAGE_BYTES % MIB, 0), 0);
    assert_int_equal(map(0, IMAGE_BYTES, 2), 1);
    assert_extent(0, 0, IMAGE_BYTES, QS_VOLUME_HOLE);
}

static void data_in_a_preallocated_range_is_no_hole(void **state)
{
    int fd = open(rig.image, O_WRONLY | O_CLOEXEC);

    (void)state;
    assert_int_equal(posix_fallocate(fd, 0, IMAGE_BYTES), 0);
    close(fd);
    write_stripe(MIB);
    size_t count = map(0, IMAGE_BYTES, COUNT_OF(extents));
    assert_int_equal(extents[count - 1].offset + extents[count - 1].size, IMAGE_BYTES);
    for (size_t i = 0; i < count; i++) {
        if (extents[i].flags & QS_VOLUME_HOLE)
            assert_int_equal(stored_byte(extents[i].offset, extents[i].size), 0);
    }
    assert_int_equal(stored_byte(MIB, STRIPE_BYTES), 'A');
}

static void map_of_many_holes_is_bounded(void **state)
{
    const uint64_t size = (uint64_t)QS_VOLUME_MAX_EXTENTS * 2 * STRIPE_BYTES;
    int fd = open(rig.image, O_WRONLY | O_CLOEXEC);
    size_t count = 0;

    (void)state;
    for (uint64_t offset = 0; offset <= size; offset += 2 * STRIPE_BYTES)
        assert_int_equal(pwrite(fd, "A", 1, (off_t)offset), 1);
    close(fd);
    assert_int_equal(qs_volume_refresh(rig.client), 0);
    assert_int_equal(map(0, size, COUNT_OF(extents)), QS_VOLUME_MAX_EXTENTS);
    assert_error(qs_volume_extents(rig.client, 0, size + 2, extents, 1, &count), QS_OUT_OF_RANGE,
                 "stay within");
    assert_error(qs_volume_extents(rig.client, 0, 1, extents, 0, &count), QS_INVALID, "capacity");
}

static void hint_reaches_the_kernel_whole(void **state)
{
    (void)state;
    assert_int_equal(qs_volume_cache(rig.client, 1, IMAGE_BYTES - 1, 0), 0);
    assert_int_equal(disk->hinted_bytes, IMAGE_BYTES - 1);
    assert_error(qs_volume_cache(rig.client, 1, IMAGE_BYTES, 0), QS_OUT_OF_RANGE, "stay within");
}

static void assert_goes_on_and_learns_the_size(void)
{
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_int_equal(qs_volume_flush(rig.client, 0), 0);
    assert_int_equal(info_of(rig.client).size, IMAGE_BYTES);
    assert_int_equal(write_block(rig.client, 'C', IMAGE_BYTES, 0), QS_NO_SPACE);
    assert_int_equal(qs_volume_refresh(rig.client), 0);
    assert_int_equal(info_of(rig.client).size, LARGER_BYTES);
    assert_int_equal(write_block(rig.client, 'C', LARGER_BYTES - BLOCK_BYTES, 0), 0);
    assert_int_equal(read_block(LARGER_BYTES - BLOCK_BYTES), 'C');
}

static void image_may_grow_while_it_is_served(void **state)
{
    (void)state;
    assert_int_equal(truncate(rig.image, LARGER_BYTES), 0);
    assert_goes_on_and_learns_the_size();
}

static void image_may_grow_between_servers_with_writes_unflushed(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(stop_server(), 0);
    assert_int_equal(truncate(rig.image, LARGER_BYTES), 0);
    start_server(0);
    assert_goes_on_and_learns_the_size();
}

static void image_that_shrinks_while_it_is_served_is_not_written_or_mapped(void **state)
{
    size_t count = 0;

    (void)state;
    assert_int_equal(truncate(rig.image, MIB), 0);
    assert_error(write_block(rig.client, 'A', 2 * MIB, 0), QS_STALE, "shrunk to 1048576 bytes");
    assert_error(qs_volume_extents(rig.client, 2 * MIB, 1, extents, 1, &count), QS_STALE, "shrunk");
    assert_error(qs_volume_read(rig.client, 2 * MIB, extents, 1, 0), QS_IO_ERROR, "shrunk");
    assert_error(qs_volume_refresh(rig.client), QS_STALE, "shrunk");
    assert_int_equal(info_of(rig.client).size, IMAGE_BYTES);
    assert_int_equal(disk->writes, 0);
}

int run_shape_tests(void)
{
    const struct CMUnitTest shape[] = {
        RIG_TEST(map_shows_holes_and_data_that_is_not_flushed),
        RIG_TEST(data_in_a_preallocated_range_is_no_hole),
        RIG_TEST(map_of_many_holes_is_bounded),
        RIG_TEST(hint_reaches_the_kernel_whole),
        RIG_TEST(image_may_grow_while_it_is_served),
        RIG_TEST(image_may_grow_between_servers_with_writes_unflushed),
        RIG_TEST(image_that_shrinks_while_it_is_served_is_not_written_or_mapped),
    };

    return cmocka_run_group_tests(shape, NULL, NULL);
}
