/** @file Reads, writes, zeroes and trims at any offset, against a copy in memory. */
#include "rig.h"

#include <sys/stat.h>

#define ROUNDS 200

static uint8_t model[IMAGE_BYTES];
static uint8_t found[IMAGE_BYTES];

static void assert_reads_as_model(size_t size, uint64_t offset)
{
    assert_int_equal(qs_volume_read(rig.client, offset, found, size, 0), 0);
    assert_true(memcmp(found, model + offset, size) == 0);
}

static void write_noise(uint64_t *random, size_t size, uint64_t offset)
{
    for (size_t i = 0; i < size; i++)
        model[offset + i] = (uint8_t)random_below(random, 256);
    assert_int_equal(qs_volume_write(rig.client, offset, model + offset, size, 0), 0);
}

static void change_at_random(uint64_t *random)
{
    size_t size = random_below(random, (size_t)2 << random_below(random, 19));
    uint64_t offset = random_below(random, IMAGE_BYTES - size);
    uint64_t choice = random_below(random, 4);

    if (choice == 0)
        assert_int_equal(qs_volume_trim(rig.client, offset, size, 0), 0);
    if (choice < 2) {
        write_noise(random, size, offset);
    } else {
        memset(model + offset, 0, size);
        assert_int_equal(
            qs_volume_zero(rig.client, offset, size, choice == 2 ? QS_VOLUME_MAY_TRIM : 0), 0);
    }
    assert_reads_as_model(size, offset);
}

static void changes_of_any_size_and_place_leave_a_raw_image(void **state)
{
    uint64_t random = 1;

    (void)state;
    write_noise(&random, IMAGE_BYTES, 0);
    for (int round = 0; round < ROUNDS; round++) {
        disk->cannot_erase = round % 2;
        change_at_random(&random);
    }
    assert_reads_as_model(IMAGE_BYTES, 0);

    FILE *image = fopen(rig.image, "rb");
    assert_int_equal(fread(found, 1, IMAGE_BYTES, image), IMAGE_BYTES);
    assert_int_equal(fgetc(image), EOF);
    fclose(image);
    assert_true(memcmp(found, model, IMAGE_BYTES) == 0);
}

static size_t allocated_bytes(void)
{
    struct stat status;

    assert_int_equal(stat(rig.image, &status), 0);
    return (size_t)status.st_blocks * 512;
}

static void space_is_given_back_only_where_that_is_allowed(void **state)
{
    (void)state;
    assert_int_equal(qs_volume_write(rig.client, 0, model, 3 * MIB, 0), 0);
    assert_int_equal(qs_volume_zero(rig.client, 0, MIB, 0), 0);
    assert_true(allocated_bytes() >= 3 * MIB);
    assert_int_equal(qs_volume_zero(rig.client, 0, 2 * MIB, QS_VOLUME_MAY_TRIM), 0);
    assert_in_range(allocated_bytes(), MIB, 2 * MIB);
    assert_int_equal(qs_volume_trim(rig.client, 0, IMAGE_BYTES, QS_VOLUME_WRITE_THROUGH), 0);
    assert_true(allocated_bytes() < MIB);
}

int run_data_tests(void)
{
    const struct CMUnitTest data[] = {
        RIG_TEST(changes_of_any_size_and_place_leave_a_raw_image),
        RIG_TEST(space_is_given_back_only_where_that_is_allowed),
    };

    return cmocka_run_group_tests(data, NULL, NULL);
}
