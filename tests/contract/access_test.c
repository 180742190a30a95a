/* One-sided reads and writes that go well, or that the grant does not allow. */
#include "contract.h"

static void read_and_write(struct buffer local, struct buffer granted, qs_remote remote,
                           size_t offset)
{
    size_t end = offset + local.size;

    fill(granted, PAYLOAD);
    qs_event read = expect(start_read(local, .remote = remote, .offset = offset), QS_OK);
    assert_int_equal(read.size, local.size);
    assert_true(holds(local, PAYLOAD + offset));

    fill(local, OTHER_PAYLOAD);
    expect(start_write(local, .remote = remote, .offset = offset), QS_OK);
    assert_true(holds(part(granted, 0, offset), PAYLOAD));
    assert_true(holds(part(granted, offset, local.size), OTHER_PAYLOAD));
    assert_true(holds(part(granted, end, granted.size - end), PAYLOAD + end));
}

TEST(reads_and_writes_touch_exactly_their_bytes_in_every_kind_of_memory)
{
    connect_pair();
    for (enum memory there = POOL; there < MEMORY_KINDS; there++) {
        struct buffer granted = new_buffer(server, there, large_size() + 10, PAYLOAD);
        qs_remote remote = lend(granted);

        assert_int_equal(remote.size, granted.size);
        for (enum memory here = POOL; here < MEMORY_KINDS; here++) {
            struct buffer local = new_buffer(client, here, large_size(), CANARY);

            read_and_write(part(local, 0, there == here ? 0 : 1), granted, remote,
                           granted.size - 1);
            read_and_write(local, granted, remote, 3);
        }
    }
}

TEST(batch_of_thousands_of_pieces_completes_once_with_every_piece_in_place)
{
    connect_pair();
    struct buffer granted = new_buffer(server, POOL, large_size() + 10, PAYLOAD);
    qs_remote remote = lend(granted);

    read_and_write(
        scattered(new_buffer(client, POOL, large_size(), CANARY), scaled(QS_MAX_RANGES, 2000)),
        granted, remote, 7);
    read_and_write(scattered(new_buffer(client, HEAP, large_size(), CANARY), scaled(3000, 50)),
                   granted, remote, 7);
}

TEST(batch_reads_from_several_grants)
{
    connect_pair();
    qs_remote even = lend(new_buffer(server, POOL, 400, PAYLOAD));
    qs_remote odd = lend(new_buffer(server, HEAP, 400, OTHER_PAYLOAD));
    struct buffer local = new_buffer(client, POOL, 400, CANARY);

    expect(start_read(scattered(local, 4), .remote = even, .odd_remote = odd), QS_OK);
    for (size_t offset = 0; offset < 400; offset += 100) {
        size_t seed = offset % 200 == 0 ? PAYLOAD : OTHER_PAYLOAD;
        assert_true(holds(part(local, 300 - offset, 100), seed + offset));
    }
}

/* Only the harness's pipe tells the target that the write has completed. */
TEST(completed_write_is_in_place_when_the_target_is_told_by_other_means)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer target = new_buffer(server, POOL, large_size(), CANARY);
    qs_remote remote = lend(target);

    for (size_t round = 0; round < scaled(100, 8); round++) {
        size_t size = round % 4 == 0 ? large_size() : 1 + round * 97;

        fill(part(source, 0, size), round);
        expect(start_write(part(source, 0, size), .remote = remote), QS_OK);
        assert_true(holds(part(target, 0, size), round));
    }
}

TEST(access_out_of_range_fails_at_its_initiator)
{
    connect_pair();
    struct buffer local = new_buffer(client, POOL, 100, PAYLOAD);
    struct buffer memory = new_buffer(server, POOL, 300, CANARY);
    qs_remote remote = lend(part(memory, 100, 100));

    start_write(local, .remote = remote, .offset = 1, .refusal = QS_OUT_OF_RANGE);
    start_write(local, .remote = remote, .offset = UINT64_MAX - 10, .refusal = QS_OUT_OF_RANGE);
    start_write(scattered(local, 4), .remote = remote, .offset = 1, .refusal = QS_OUT_OF_RANGE);
    start_read(local, .remote = remote, .offset = 1, .refusal = QS_OUT_OF_RANGE);

    /* A holder that is mistaken about the size gets no further. */
    remote.size = 200;
    expect(start_write(local, .remote = remote, .offset = 100), QS_OUT_OF_RANGE);
    expect(start_read(local, .remote = remote, .offset = 100), QS_OUT_OF_RANGE);
    round_trip();
    assert_true(holds(memory, CANARY));
    assert_true(holds(local, PAYLOAD));
}

TEST(grant_allows_only_its_own_kind_of_access)
{
    connect_pair();
    struct buffer local = new_buffer(client, POOL, 100, CANARY);
    struct buffer memory = new_buffer(server, POOL, 100, PAYLOAD);
    qs_remote readable = share(start_grant(memory, .access = QS_ACCESS_READ), client);
    qs_remote writable = share(start_grant(memory, .access = QS_ACCESS_WRITE), client);

    start_write(local, .remote = readable, .refusal = QS_DENIED);
    start_read(local, .remote = writable, .refusal = QS_DENIED);

    readable.access = writable.access = QS_ACCESS_READ | QS_ACCESS_WRITE;
    expect(start_write(local, .remote = readable), QS_DENIED);
    expect(start_read(local, .remote = writable), QS_DENIED);
    round_trip();
    assert_true(holds(memory, PAYLOAD));
    assert_true(holds(local, CANARY));
}

TEST(notification_follows_the_bytes_of_its_write)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer target = new_buffer(server, POOL, large_size(), CANARY);
    qs_remote remote = lend(target);

    for (size_t round = 0; round < 4; round++) {
        struct buffer view = scattered(source, round % 2 * 30);
        uint32_t flags = QS_NOTIFY | QS_WITH_DATA | (round < 2 ? 0 : QS_CONFIRM);

        fill(view, round);
        struct op write =
            start_write(view, .remote = remote, .flags = flags, .tag = 6, .data = round);
        qs_event notification = expect(start_recv(nothing(server), .tag = 6), QS_OK);
        assert_true(holds(target, round));
        assert_true(notification.size == 0 && notification.data == round);
        expect(write, QS_OK);
    }
}

TEST(failed_write_sends_no_notification)
{
    qs_event found;

    connect_pair();
    struct op grant = start_grant(new_buffer(server, POOL, 100, CANARY));
    qs_remote remote = share(grant, client);
    take_back(grant);

    struct buffer source = new_buffer(client, POOL, 100, PAYLOAD);
    expect(start_write(source, .remote = remote, .flags = QS_NOTIFY, .tag = 6), QS_REVOKED);
    round_trip();
    assert_status(peek(server, 6, 0, &found), QS_AGAIN);
}
