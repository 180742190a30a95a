/* After a completion, nothing touches the operation's buffers, though work was under way. */
#include "contract.h"

/* Ends a stall, and shows by a fresh read that everything held back has reached the client. */
static void resume(const struct stall *stall)
{
    struct buffer fresh = new_buffer(client, POOL, 100, CANARY);

    end_stall();
    expect(start_read(fresh, .remote = stall->remote), QS_OK);
    assert_true(holds(fresh, PAYLOAD));
    take_back(stall->grant);
}

TEST(delayed_read_never_writes_after_its_completion)
{
    struct stall stall = connect_and_stall(64 * KIB);
    struct buffer destination = new_buffer(client, POOL, 64 * KIB, OTHER_PAYLOAD);

    struct op read = start_read(destination, .remote = stall.remote, .timeout_ns = 2 * SHORT_NS);
    await_stalled(&stall);
    expect(read, QS_TIMED_OUT);
    assert_true(holds(destination, OTHER_PAYLOAD));
    fill(destination, CANARY);

    resume(&stall);
    assert_true(holds(destination, CANARY));
    assert_true(!in_guest() || stats(client).forced_fences > 0);
}

TEST(stalled_fetch_of_150_blocks_times_out_once_and_posts_no_more)
{
    size_t block_size = scaled(4 * MIB, 256 * KIB);
    struct stall stall = connect_and_stall(block_size);
    struct buffer staging = new_buffer(client, POOL, block_size, OTHER_PAYLOAD);

    struct op fetch =
        start_read(repeated(staging, 150), .remote = stall.remote, .timeout_ns = 2 * SHORT_NS);
    await_stalled(&stall);
    expect(fetch, QS_TIMED_OUT);
    fill(staging, CANARY);
    uint64_t slices = stats(client).slices;

    end_stall();
    round_trip();
    assert_int_equal(stats(client).slices, slices);
    assert_int_equal(stats(client).timed_out, 1);
    assert_true(holds(staging, CANARY));
    take_back(stall.grant);
}

TEST(memory_under_a_stalled_read_cannot_be_freed_or_deregistered)
{
    struct stall stall = connect_and_stall(64 * KIB);
    struct buffer pooled = new_buffer(client, POOL, 64 * KIB, OTHER_PAYLOAD);
    struct buffer registered = new_buffer(client, REGISTERED, 64 * KIB, OTHER_PAYLOAD);
    struct buffer buffers[] = {pooled, registered};
    struct op reads[] = {start_read(pooled, .remote = stall.remote),
                         start_read(registered, .remote = stall.remote)};
    await_stalled(&stall);

    for (size_t i = 0; i < COUNT_OF(reads); i++) {
        assert_status(release(buffers[i]), QS_BUSY);
        assert_status(cancel(reads[i]), QS_OK);
    }
    for (size_t i = 0; i < COUNT_OF(reads); i++) {
        expect(reads[i], QS_CANCELLED);
    }
    fill(registered, CANARY);
    assert_status(release(pooled), QS_OK);
    struct buffer next_owner = new_buffer(client, POOL, 64 * KIB, CANARY);

    resume(&stall);
    assert_true(holds(registered, CANARY));
    assert_true(holds(next_owner, CANARY));
}

TEST(worker_closed_under_a_stalled_read_leaves_the_buffer_quiet)
{
    struct stall stall = connect_and_stall(64 * KIB);
    struct buffer destination = new_buffer(client, REGISTERED, 64 * KIB, OTHER_PAYLOAD);
    struct op read = start_read(destination, .remote = stall.remote);
    await_stalled(&stall);
    assert_true(is_pending(read));

    close_worker_abruptly(client);
    fill(destination, CANARY);

    end_stall();
    take_back(stall.grant);
    assert_true(holds(destination, CANARY));
}

TEST(read_cancelled_in_mid_transfer_is_quiet_in_every_kind_of_memory)
{
    connect_pair();
    qs_remote remote = lend(new_buffer(server, POOL, large_size(), PAYLOAD));

    for (enum memory memory = POOL; memory < MEMORY_KINDS; memory++) {
        struct buffer destination = new_buffer(client, memory, large_size(), CANARY);
        struct op read = start_read(endless(destination), .remote = remote);
        await_first_bytes(destination);

        assert_status(cancel(read), QS_OK);
        expect(read, QS_CANCELLED);
        fill(destination, CANARY);
        round_trip();
        assert_true(holds(destination, CANARY));
    }
}

TEST(cancelled_write_never_lands_over_a_later_one)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer target = new_buffer(server, POOL, large_size(), CANARY);
    qs_remote remote = lend(target);
    struct op first = start_write(endless(source), .remote = remote);
    await_first_bytes(target);
    freeze(server);

    assert_status(cancel(first), QS_OK);
    assert_int_equal(expect(first, QS_CANCELLED).effect, QS_EFFECT_UNKNOWN);
    fill(source, OTHER_PAYLOAD);
    struct op second = start_write(source, .remote = remote);
    thaw(server);

    expect(second, QS_OK);
    fill(source, CANARY);
    round_trip();
    assert_true(holds(target, OTHER_PAYLOAD));
}

TEST(batch_with_a_failed_piece_completes_once_every_piece_is_quiet)
{
    connect_pair();
    struct buffer staging = new_buffer(client, POOL, large_size(), CANARY);
    struct op failing = start_grant(new_buffer(server, POOL, large_size(), PAYLOAD));
    qs_remote sound = lend(new_buffer(server, POOL, large_size(), PAYLOAD));
    struct op batch =
        start_read(endless(staging), .remote = sound, .odd_remote = share(failing, client));
    await_first_bytes(staging);

    set_polling(client, false);
    take_back(failing);
    assert_true(is_pending(batch));
    assert_status(release(staging), QS_BUSY);
    expect(batch, QS_REVOKED);
    fill(staging, CANARY);
    set_polling(client, true);

    expect(start_read(new_buffer(client, POOL, large_size(), CANARY), .remote = sound), QS_OK);
    assert_true(holds(staging, CANARY));
    assert_status(release(staging), QS_OK);
}
