/* An RDMA WRITE lands once, though its lane is lost before its acknowledgement. */
#include "contract.h"

#define BLOCK_BYTES 256
/* One slice, and twice what Soft-RoCE sends without an acknowledgement. */
#define LONG_BYTES MIB

static bool writes_directly(void)
{
    return in_guest() && variant.transport == QS_TRANSPORT_RDMA && !variant.streams_writes;
}

/* Returns with the client holding the key, and no packet from the server reaching it. */
static struct op write_with_answers_cut(struct buffer target)
{
    struct buffer source = new_buffer(client, POOL, target.size, PAYLOAD);
    qs_remote remote = lend(target);

    expect(start_read(new_buffer(client, POOL, 1, CANARY), .remote = remote), QS_OK);
    cut_link();
    struct op write = start_write(source, .remote = remote);
    await_first_bytes(target);
    return write;
}

static void await_lost_lane(struct op write)
{
    await_stat(client, lane_failures, 1, UINT64_MAX);
    assert_true(is_pending(write));
}

TEST_WHERE(writes_directly() && !variant.hides_vendor,
           direct_write_whose_acknowledgement_is_lost_does_not_land_again)
{
    connect_pair();
    struct buffer target = new_buffer(server, POOL, 10 * KIB + 1, CANARY);
    struct op write = write_with_answers_cut(target);

    await_lost_lane(write);
    assert_true(holds(target, PAYLOAD));
    fill(target, OTHER_PAYLOAD);

    heal_link();
    expect(write, QS_OK);
    assert_true(holds(target, OTHER_PAYLOAD));
}

/* Shortens the buffer to the part that the write has reached. */
static void find_landed_step(void *argument)
{
    struct buffer *target = argument;
    size_t size = 0;

    while (size < target->size && holds(part(*target, size, BLOCK_BYTES), PAYLOAD + size)) {
        size += BLOCK_BYTES;
    }
    target->size = size;
}

TEST_WHERE(writes_directly(), direct_write_that_is_cut_part_way_goes_on_from_its_first_missing_byte)
{
    connect_pair(.slice_bytes = LONG_BYTES);
    struct buffer target = new_buffer(server, POOL, LONG_BYTES, CANARY);
    struct buffer landed = target;
    struct op write = write_with_answers_cut(target);

    await_lost_lane(write);
    RUN(server, find_landed_step, &landed);
    assert_in_range(landed.size, 1, LONG_BYTES - 1);
    struct buffer rest = part(target, landed.size, LONG_BYTES - landed.size);
    assert_true(holds(rest, CANARY + landed.size));
    fill(landed, OTHER_PAYLOAD);

    heal_link();
    expect(write, QS_OK);
    assert_true(holds(landed, OTHER_PAYLOAD));
    assert_true(holds(rest, PAYLOAD + landed.size));
}
