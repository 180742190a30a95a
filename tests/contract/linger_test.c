/* Closing a worker delivers the sends that succeeded, or says that it could not. */
#include "contract.h"

#define MESSAGE_BYTES 8000

struct closing {
    size_t sent;
    qs_status status;
    char detail[QS_TEXT_BYTES];
};

/*
 * Sends until no more is accepted. The last to be are injected, and may not have left the library.
 * A message's tag is its number.
 */
static void fill_lane_step(void *argument)
{
    static const char bytes[MESSAGE_BYTES];
    struct closing *closing = argument;

    while (qs_inject(worker, partner, closing->sent, bytes, sizeof bytes, NULL) == QS_OK) {
        closing->sent++;
    }
    while (qs_inject(worker, partner, closing->sent, bytes, 8, NULL) == QS_OK) {
        closing->sent++;
    }
}

static void close_step(void *argument)
{
    struct closing *closing = argument;

    closing->status = qs_worker_close(worker);
    (void)snprintf(closing->detail, sizeof closing->detail, "%s", qs_last_error());
    forget_closed_worker();
}

static void stop_step(void *unused)
{
    (void)unused;
    qs_worker_stop(worker);
}

static void receive_all_step(void *argument)
{
    static char bytes[MESSAGE_BYTES];
    const struct closing *closing = argument;
    const qs_op_options any_tag =
        QS_OP_OPTIONS(.tag_ignore = UINT64_MAX, .timeout_ns = HANG_GUARD_NS);

    for (size_t i = 0; i < closing->sent; i++) {
        qs_event event;
        qs_op op;

        assert_status(qs_recv(worker, QS_ANY_PEER, 0, bytes, sizeof bytes, &any_tag, &op), QS_OK);
        assert_status(qs_await(worker, op, &event), QS_OK);
        assert_int_equal(event.tag, i);
    }
}

/* More than a ring or a queue pair holds is accepted at once, as they leave together. */
static void queue_more_than_fits_step(void *argument)
{
    static const char bytes[400];
    struct closing *closing = argument;

    while (qs_inject(worker, partner, closing->sent, bytes, sizeof bytes,
                     &QS_OP_OPTIONS(.flags = QS_MORE)) == QS_OK) {
        closing->sent++;
    }
}

static void close_under_a_busy_peer(struct side *sender, struct side *receiver, step_function *send)
{
    struct closing closing = {0};

    round_trip();
    set_polling(receiver, false);
    set_polling(sender, false);
    RUN(sender, send, &closing);
    assert_true(closing.sent > 0);
    RUN_ON(sender, stop_step);
    assert_int_equal(stats(sender).lingering_peers, 1);

    begin_step(sender, close_step, &closing, sizeof closing);
    RUN(receiver, receive_all_step, &closing);
    end_step(sender, &closing, sizeof closing);
    assert_status(closing.status, QS_OK);
    assert_status(await_notice(receiver, QS_EVENT_PEER_DOWN).event.status, QS_PEER_CLOSED);
}

BASIC_TEST(close_delivers_long_and_short_sends_to_a_busy_peer)
{
    connect_pair();
    close_under_a_busy_peer(client, server, fill_lane_step);
}

BASIC_TEST(listeners_close_delivers_sends_that_had_not_left_the_library)
{
    connect_pair();
    close_under_a_busy_peer(server, client, queue_more_than_fits_step);
}

static void fill_lane_and_close_step(void *closing)
{
    queue_more_than_fits_step(closing);
    close_step(closing);
}

static void receive_until_down_step(void *received)
{
    static char bytes[MESSAGE_BYTES];
    const qs_op_options any_tag =
        QS_OP_OPTIONS(.tag_ignore = UINT64_MAX, .timeout_ns = HANG_GUARD_NS);
    qs_op op;

    while (qs_recv(worker, partner, 0, bytes, sizeof bytes, &any_tag, &op) == QS_OK &&
           qs_await(worker, op, NULL) == QS_OK) {
        ++*(size_t *)received;
    }
}

BASIC_TEST(close_straight_after_sending_loses_nothing)
{
    struct closing closing = {0};
    size_t received = 0;

    connect_pair();
    round_trip();
    begin_step(server, receive_until_down_step, &received, sizeof received);
    RUN(client, fill_lane_and_close_step, &closing);
    end_step(server, &received, sizeof received);
    assert_status(closing.status, QS_OK);
    assert_true(closing.sent > 0);
    assert_int_equal(received, closing.sent);
}

BASIC_TEST(close_replays_sends_over_a_new_lane)
{
    struct cutter cutter = connect_for_cutting();
    struct closing closing = {0};

    round_trip();
    set_polling(client, false);
    cut_lane(&cutter);
    RUN(client, queue_more_than_fits_step, &closing);
    begin_step(client, close_step, &closing, sizeof closing);
    RUN(server, receive_all_step, &closing);
    end_step(client, &closing, sizeof closing);
    assert_true(closing.sent > 0);
    assert_status(closing.status, QS_OK);
}

/* The peer's acknowledgement draws a reset on TCP, and what its kernel has must outlast that. */
BASIC_TEST(close_does_not_wait_for_a_peer_whose_host_has_the_messages)
{
    connect_pair(.linger_ns = QS_FOREVER);
    struct closing closing = {.sent = 4};
    struct buffer source = new_buffer(client, HEAP, 100, PAYLOAD);

    round_trip();
    freeze(server);
    for (size_t i = 0; i < closing.sent; i++) {
        expect(start_send(source, .tag = i), QS_OK);
    }
    RUN(client, close_step, &closing);
    assert_status(closing.status, QS_OK);

    thaw(server);
    RUN(server, receive_all_step, &closing);
}

BASIC_TEST(close_says_so_if_a_frozen_peer_does_not_take_its_messages_in_time)
{
    connect_pair(.linger_ns = SHORT_NS);
    struct closing closing = {0};

    round_trip();
    freeze(server);
    RUN(client, queue_more_than_fits_step, &closing);
    RUN(client, close_step, &closing);
    assert_status(closing.status, QS_UNCONFIRMED);
    assert_mentions(closing.detail, "linger_ns");
    thaw(server);
}

BASIC_TEST(close_says_so_and_does_not_wait_out_its_bound_if_the_peer_is_dead)
{
    connect_pair(.linger_ns = QS_FOREVER, .peer_timeout_ns = QS_FOREVER,
                 .lane_timeout_ns = scaled(50, 400) * QS_MS);
    struct closing closing = {0};

    round_trip();
    freeze(server);
    set_polling(client, false);
    RUN(client, queue_more_than_fits_step, &closing);
    kill_side(server);
    RUN(client, close_step, &closing);
    assert_status(closing.status, QS_UNCONFIRMED);
}
