/* Receives that are undone: by a cancel, by a deadline, or after they have succeeded. */
#include "crowd.h"

#define TAG 7
#define SHORT_BYTES 100

static struct pair pair_open(qs_worker_options options)
{
    server_start(options);
    return pair_connect(client_start(), crowd.server);
}

static struct receipt receive_returnable(size_t size, uint64_t timeout_ns)
{
    struct receipt receipt = receipt_new(size, 0, QS_RETURNABLE);

    receipt.outcome->options.timeout_ns = timeout_ns;
    assert_ok(qs_recv(at(crowd.server), QS_ANY_PEER, TAG, receipt.bytes, size,
                      &receipt.outcome->options, &receipt.op));
    return receipt;
}

static qs_status put_back(struct receipt receipt, size_t size)
{
    return qs_put_back(at(crowd.server), receipt.outcome->event.message,
                       &(qs_range){receipt.bytes, size}, 1);
}

/* More than one poll copies, so that a fetch can be caught half way on every transport. */
#define HUGE_BYTES (5 * MIB)

static void await_first_slice(void)
{
    uint64_t before = worker_stats(crowd.server).slices;

    RUN_UNTIL(worker_stats(crowd.server).slices > before);
}

static void expect_undone(struct receipt receipt, qs_status status)
{
    assert_status(await(receipt.outcome), status);
    assert_int_equal(receipt.outcome->event.effect, QS_EFFECT_NONE);
    assert_int_equal(receipt.outcome->event.size, HUGE_BYTES); /* So it had matched. */
    assert_int_equal(receipt.outcome->event.message.id, 0);
}

CROWD_TEST(cancelled_fetch_leaves_its_message_in_its_place, 2)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    struct outcome *sent = send_numbered(&pair, TAG, HUGE_BYTES, 1);

    send_numbered(&pair, TAG, SHORT_BYTES, 2);
    RUN_UNTIL(worker_stats(crowd.server).unexpected_count == 2);
    struct receipt cancelled = receive_returnable(HUGE_BYTES, QS_FOREVER);
    await_first_slice();
    assert_ok(qs_cancel(at(crowd.server), cancelled.op));
    expect_undone(cancelled, QS_CANCELLED);
    memset(cancelled.bytes, 0, HUGE_BYTES);
    assert_int_equal(await_number(receive(QS_ANY_PEER, TAG, 0, HUGE_BYTES)), 1);
    assert_int_equal(await_number(receive(QS_ANY_PEER, TAG, 0, SHORT_BYTES)), 2);
    assert_ok(await(sent));
    for (size_t i = 0; i < HUGE_BYTES; i += 512)
        assert_int_equal(cancelled.bytes[i], 0);
}

CROWD_TEST(fetch_that_times_out_passes_its_message_to_a_receive_that_waits, 2)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    struct receipt late = receive_returnable(HUGE_BYTES, 100 * QS_MS);
    struct receipt next = receive(QS_ANY_PEER, TAG, 0, HUGE_BYTES);
    struct outcome *sent = send_numbered(&pair, TAG, HUGE_BYTES, 1);

    RUN_UNTIL(peer_info(crowd.server, pair.to_client).messages_received == 1);
    node_freeze(crowd.server, true);
    run_for(200 * QS_MS);
    node_freeze(crowd.server, false);
    expect_undone(late, QS_TIMED_OUT);
    assert_int_equal(await_number(next), 1);
    assert_ok(await(sent));
}

CROWD_TEST(cancelled_fetch_uses_up_its_message_by_default, 1)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    struct receipt cancelled = receive(QS_ANY_PEER, TAG, 0, HUGE_BYTES);
    struct outcome *sent = send_numbered(&pair, TAG, HUGE_BYTES, 1);

    await_first_slice();
    assert_ok(qs_cancel(at(crowd.server), cancelled.op));
    assert_status(await(cancelled.outcome), QS_CANCELLED);
    assert_int_equal(cancelled.outcome->event.effect, QS_EFFECT_CONSUMED);
    assert_status(await(sent), QS_DISCARDED);
}

CROWD_TEST(message_whose_sender_goes_during_the_fetch_does_not_come_back, 2)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    struct receipt receipt = receive_returnable(HUGE_BYTES, QS_FOREVER);

    send_numbered(&pair, TAG, HUGE_BYTES, 1);
    await_first_slice();
    node_stop(pair.client);
    assert_int_not_equal(await(receipt.outcome), QS_OK);
    assert_int_equal(receipt.outcome->event.effect, QS_EFFECT_CONSUMED);
    run_for(30 * QS_SECOND); /* The peer timeout, in case its goodbye found the lane full. */
    RUN_UNTIL(worker_stats(crowd.server).peers == 0);
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 0);
}

CROWD_TEST(received_messages_go_back_in_order_after_their_sender_has_left, 2)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    const size_t sizes[] = {LARGE_BYTES, 1, SHORT_BYTES, LARGE_BYTES};
    struct receipt receipts[COUNT_OF(sizes)];

    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        receipts[i] = receive_returnable(LARGE_BYTES, QS_FOREVER);
        assert_ok(await(send_numbered(&pair, TAG, sizes[i], i)));
        assert_int_equal(await_number(receipts[i]), i);
    }
    node_stop(pair.client);
    run_for(30 * QS_SECOND); /* The peer timeout, in case a reset took its goodbye away. */
    RUN_UNTIL(crowd.departed == 1);
    assert_int_equal(crowd.dropped, 0);
    assert_status(put_back(receipts[0], LARGE_BYTES - 1), QS_INVALID);
    assert_status(
        qs_recv_claimed(at(crowd.server), receipts[0].outcome->event.message, NULL, 0, NULL, NULL),
        QS_STALE);
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        struct receipt receipt = receipts[(3 * i + 2) % COUNT_OF(sizes)];

        assert_ok(put_back(receipt, LARGE_BYTES));
        assert_status(put_back(receipt, LARGE_BYTES), QS_STALE);
        memset(receipt.bytes, 0, LARGE_BYTES);
    }
    for (unsigned i = 0; i < COUNT_OF(sizes); i++)
        assert_int_equal(await_number(receive(pair.to_client, TAG, 0, LARGE_BYTES)), i);
    RUN_UNTIL(worker_stats(crowd.server).peers == 0);
    assert_int_equal(worker_stats(crowd.server).unexpected_bytes, 0);
}

CROWD_TEST(truncated_short_message_goes_back_whole, 1)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS());
    struct receipt small = receive_returnable(1, QS_FOREVER);

    send_numbered(&pair, TAG, SHORT_BYTES, 1);
    assert_status(await(small.outcome), QS_TRUNCATED);
    assert_ok(put_back(small, 1));
    assert_int_equal(await_number(receive(QS_ANY_PEER, TAG, 0, SHORT_BYTES)), 1);
}

CROWD_TEST(messages_that_could_still_go_back_do_not_hold_up_their_sender, 1)
{
    const struct pair pair = pair_open(QS_WORKER_OPTIONS(.peer_unexpected_count = 8));

    for (unsigned i = 0; i < 40; i++) {
        struct receipt receipt = receive_returnable(SHORT_BYTES, QS_FOREVER);

        assert_ok(await(send_numbered(&pair, TAG, SHORT_BYTES, i)));
        assert_int_equal(await_number(receipt), i);
        assert_int_not_equal(receipt.outcome->event.message.id, 0);
    }
}
