/* A write lands once, and never over a later one, whichever handle that goes through. */
#include "contract.h"

/* On TCP this takes the owner several polls to read, and still fits in the kernels' buffers. */
#define OLD_BYTES (96 * KIB)

static bool goes_by_stream(void)
{
    return variant.transport != QS_TRANSPORT_RDMA;
}

static void poll_step(void *unused)
{
    (void)unused;
    poll_once();
}

static qs_peer connect_again(void)
{
    struct op connect = start_connect(client, 0);

    expect(connect, QS_OK);
    return connect.peer;
}

struct old_write {
    struct buffer target;
    struct op grant;
    qs_remote remote;
    struct op op;
};

/* Leaves a write on its way to an owner that does not poll. */
static struct old_write start_old_write(void)
{
    struct old_write old = {new_buffer(server, POOL, OLD_BYTES, CANARY)};

    old.grant = start_grant(old.target, .peer = QS_ANY_PEER);
    old.remote = share(old.grant, client);
    set_polling(server, false);
    old.op = start_write(new_buffer(client, HOST_POOL, OLD_BYTES, PAYLOAD), .remote = old.remote);
    await_stat(client, slices, 1, UINT64_MAX);
    RUN_ON(client, poll_step);
    return old;
}

/* It covers the end of the old one, and is short enough to be read before that is. */
static void assert_new_write_wins(const struct old_write *old, qs_peer peer)
{
    struct buffer end = part(old->target, OLD_BYTES - KIB, KIB);
    struct op write = start_write(new_buffer(client, POOL, KIB, OTHER_PAYLOAD), .peer = peer,
                                  .remote = old->remote, .offset = OLD_BYTES - KIB);

    RUN_ON(client, poll_step);
    set_polling(server, true);
    expect(write, QS_OK);
    expect(start_send(nothing(client), .peer = peer, .flags = QS_CONFIRM), QS_OK);
    expect(start_recv(nothing(server), .peer = QS_ANY_PEER), QS_OK);
    expect(start_timer(nothing(server), .timeout_ns = QS_MS), QS_OK);
    assert_true(holds(end, OTHER_PAYLOAD));
    take_back(old->grant);
}

TEST_WHERE(goes_by_stream(), write_ended_by_a_forced_close_does_not_cover_one_by_another_handle)
{
    connect_pair();
    qs_peer second = connect_again();
    struct old_write old = start_old_write();

    expect(start_close(nothing(client), .flags = QS_FORCE), QS_OK);
    assert_int_equal(expect(old.op, QS_CLOSED).effect, QS_EFFECT_UNKNOWN);
    assert_new_write_wins(&old, second);
}

TEST_WHERE(goes_by_stream(), cancelled_write_does_not_cover_one_by_another_handle)
{
    connect_pair();
    qs_peer second = connect_again();
    struct old_write old = start_old_write();

    assert_status(cancel(old.op), QS_OK);
    assert_int_equal(expect(old.op, QS_CANCELLED).effect, QS_EFFECT_UNKNOWN);
    assert_new_write_wins(&old, second);
}

static void poll_for_a_moment(struct side *side)
{
    expect(start_timer(nothing(side), .timeout_ns = QS_MS), QS_OK);
}

/* The owner polls rarely, so the new handle connects while the old lane still has much to read. */
TEST_WHERE(variant.transport == QS_TRANSPORT_TCP,
           write_ended_by_a_forced_close_does_not_cover_one_by_a_later_handle)
{
    connect_pair();
    struct buffer target = new_buffer(server, POOL, KIB, CANARY);
    struct buffer source = new_buffer(client, POOL, KIB, PAYLOAD);
    struct op grant = start_grant(target, .peer = QS_ANY_PEER);
    qs_remote remote = share(grant, client);
    struct buffer filler = new_buffer(client, HEAP, 8000, PAYLOAD);

    set_polling(server, false);
    for (int i = 0; i < 60; i++) {
        start_send(filler, .tag = 1);
    }
    struct op old = start_write(source, .remote = remote);
    poll_for_a_moment(client);
    expect(start_close(nothing(client), .flags = QS_FORCE), QS_OK);
    assert_int_equal(expect(old, QS_CLOSED).effect, QS_EFFECT_UNKNOWN);

    struct op write = start_write(new_buffer(client, POOL, KIB, OTHER_PAYLOAD),
                                  .peer = start_connect(client, 0).peer, .remote = remote);
    while (is_pending(write)) {
        RUN_ON(server, poll_step);
        poll_for_a_moment(client);
    }
    expect(write, QS_OK);
    await_stat(server, lanes, 1, 1);
    assert_true(holds(target, OTHER_PAYLOAD));
    take_back(grant);
}

static void poll_until_landed_step(void *target)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    while (!holds(*(struct buffer *)target, PAYLOAD)) {
        assert_true(qs_now_ns() < limit_ns);
        poll_once();
    }
}

/* The writer loses its lane with the write on its way, so no answer can come. */
TEST_WHERE(goes_by_stream(), write_whose_answer_is_lost_does_not_land_again)
{
    connect_pair();
    struct buffer target = new_buffer(server, HOST_POOL, KIB, CANARY);
    qs_remote remote = lend(target);

    set_polling(server, false);
    struct op write = start_write(new_buffer(client, HOST_POOL, KIB, PAYLOAD), .remote = remote);
    await_stat(client, slices, 1, UINT64_MAX);
    RUN_ON(client, poll_step);
    set_polling(client, false);
    cut_sockets(client);
    RUN(server, poll_until_landed_step, &target);
    fill(target, OTHER_PAYLOAD);

    set_polling(server, true);
    expect(write, QS_OK);
    assert_true(holds(target, OTHER_PAYLOAD));
}
