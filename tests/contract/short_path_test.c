/* The short cuts that short messages, usual deadlines and first requests take. */
#include "contract.h"

enum {
    BACKLOG = 200,
    LOG_BYTES = 4096
};

struct injection {
    uint64_t number;
    size_t size;
    uint32_t flags;
    qs_status status;
};

static void inject_step(void *argument)
{
    static const uint8_t zeros[MIB];
    struct injection *it = argument;

    it->status = qs_inject(worker, partner, 0, zeros, it->size,
                           &QS_OP_OPTIONS(.flags = it->flags | QS_WITH_DATA, .data = it->number));
}

static qs_status inject(uint64_t number, size_t size, uint32_t flags)
{
    struct injection injection = {number, size, flags};

    RUN(client, inject_step, &injection);
    return injection.status;
}

static void expect_numbers(uint64_t count)
{
    struct buffer room = new_buffer(server, HEAP, 100, CANARY);

    for (uint64_t number = 0; number < count; number++) {
        assert_int_equal(expect(start_recv(room), QS_OK).data, number);
    }
}

BASIC_TEST(injected_messages_keep_their_order_among_sends_and_have_no_completion)
{
    connect_pair();
    uint64_t completions = stats(client).completions;

    assert_status(inject(0, 100, QS_MORE), QS_OK);
    struct op sent = start_send(nothing(client), .flags = QS_WITH_DATA | QS_MORE, .data = 1);
    assert_status(inject(2, 0, 0), QS_OK);
    assert_status(inject(3, MIB, 0), QS_AGAIN);
    assert_status(inject(3, 0, QS_CONFIRM), QS_INVALID);
    assert_status(inject(3, 1, 0), QS_OK);
    expect_numbers(4);
    expect(sent, QS_OK);
    assert_int_equal(stats(client).completions, completions + 1);
}

LOGIC_TEST(injection_stops_at_the_replay_limit_and_loses_nothing)
{
    uint64_t count = 0;

    connect_pair(.replay_bytes = LOG_BYTES);
    freeze(server);
    while (inject(count, 100, 0) == QS_OK) {
        assert_true(++count <= LOG_BYTES / 100);
    }
    assert_true(count > 0);
    thaw(server);
    expect_numbers(count);
    expect(start_flush(nothing(client)), QS_OK);
    assert_int_equal(stats(server).unexpected_count, 0);
}

BASIC_TEST(messages_marked_now_leave_with_no_poll)
{
    connect_pair();
    round_trip();
    set_polling(client, false);
    assert_status(inject(0, 1, 0), QS_OK);
    assert_status(inject(1, 1, QS_NOW), QS_OK);
    expect_numbers(2);
    assert_status(inject(0, 1, QS_MORE), QS_OK);
    start_send(nothing(client), .flags = QS_WITH_DATA | QS_NOW, .data = 1);
    expect_numbers(2);
}

LOGIC_TEST(lost_peer_counts_injected_messages_and_not_the_sends_that_fail)
{
    connect_pair(.peer_timeout_ns = 4 * SHORT_NS);
    round_trip();
    expect(start_flush(nothing(client)), QS_OK);
    set_polling(client, false);
    kill_side(server);
    assert_status(inject(0, 1, 0), QS_OK);
    struct op sent = start_send(nothing(client), .flags = QS_MORE);
    assert_status(inject(1, 1, QS_MORE), QS_OK);

    qs_event down = await_notice(client, QS_EVENT_PEER_DOWN).event;
    assert_int_equal(down.unconfirmed, 2 + (await(sent).event.status == QS_OK));
}

LOGIC_TEST(time_has_passed_exactly_when_the_clock_says_so)
{
    assert_true(qs_has_passed(0) && qs_has_passed(qs_now_ns()));
    assert_false(qs_has_passed(QS_FOREVER) || qs_has_passed(qs_now_ns() + HANG_GUARD_NS));

    uint64_t soon_ns = qs_now_ns() + QS_MS;
    while (!qs_has_passed(soon_ns)) {
        assert_true(qs_now_ns() < soon_ns + HANG_GUARD_NS);
    }
    assert_true(qs_now_ns() >= soon_ns);
}

LOGIC_TEST(usual_deadlines_pass_in_order_whichever_of_the_others_end_first)
{
    struct op receives[4];

    open_worker(client, QS_WORKER_OPTIONS(.timeout_ns = SHORT_NS));
    set_polling(client, false);
    struct op longer =
        start_recv(nothing(client), .peer = QS_ANY_PEER, .timeout_ns = HANG_GUARD_NS);
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        receives[i] =
            start_recv(nothing(client), .peer = QS_ANY_PEER, .timeout_ns = i == 1 ? 0 : SHORT_NS);
    }
    expect(start_timer(nothing(client), .timeout_ns = 1),
           QS_OK); /* The queue's timer is now set. */
    cancel(receives[0]);
    cancel(receives[2]);
    expect(receives[1], QS_TIMED_OUT);
    expect(receives[3], QS_TIMED_OUT);
    assert_true(await(receives[1]).elapsed_ns >= SHORT_NS &&
                await(receives[1]).rank < await(receives[3]).rank);
    assert_true(is_pending(longer));
    assert_status(cancel(longer), QS_OK);
}

LOGIC_TEST(receives_that_a_message_passed_by_stay_ahead_of_younger_ones)
{
    struct op receives[6];

    connect_pair();
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        receives[i] = start_recv(nothing(server), .peer = i % 2 ? QS_ANY_PEER : (qs_peer){0},
                                 .tag = 2, .tag_ignore = i % 3 == 1);
        if (i == 2) {
            round_trip();
        }
    }
    assert_status(cancel(receives[1]), QS_OK);
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        if (i != 1) {
            start_send(nothing(client), .tag = 2, .flags = QS_WITH_DATA, .data = i);
            assert_int_equal(expect(receives[i], QS_OK).data, i);
        }
    }
}

/* Each event that is taken is replaced, so the backlog never ends. */
static void outlast_backlog_step(void *unused)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    qs_event found;

    (void)unused;
    while (peek(self, 0, 0, &found) != QS_OK) {
        assert_true(qs_now_ns() < limit_ns);
        while (ledger_pending_count() < BACKLOG) {
            assert_status(cancel(start_timer(nothing(self))), QS_OK);
        }
        poll_once();
    }
    assert_true(ledger_pending_count() > 0);
}

static void make_backlog_step(void *unused)
{
    (void)unused;
    for (size_t i = 0; i < BACKLOG; i++) {
        assert_status(cancel(start_timer(nothing(self))), QS_OK);
    }
    poll_once();
}

LOGIC_TEST(input_is_still_taken_while_events_are_backed_up)
{
    connect_pair();
    set_polling(server, false);
    RUN_ON(server, make_backlog_step);
    expect(start_send(nothing(client)), QS_OK);
    RUN_ON(server, outlast_backlog_step);
    set_polling(server, true);
}

/* A method with no `abandoned` runs before its request has a task. */
static struct op call_untracked(qs_handler handler)
{
    connect_to_service();
    set_method(server, "first", handler, QS_METHOD_OPTIONS());
    return start_call(nothing(client), .method = "first", .response = nothing(client));
}

static void await_ending_step(void *argument)
{
    const struct visit *visit = argument;

    WAIT_UNTIL(qs_request_status(service, visit->call.request) != QS_OK);
}

LOGIC_TEST(first_request_that_is_held_still_hears_a_cancel)
{
    struct op call = call_untracked(hold_call);
    struct visit visit = await_visit(server, 0);

    echo_once(client);
    assert_status(cancel(call), QS_OK);
    expect(call, QS_CANCELLED);
    RUN(server, await_ending_step, &visit);
    assert_status(reply_empty(visit), QS_CANCELLED);
}

static void wait_for_the_end(qs_server *caller, const qs_incoming *call)
{
    WAIT_UNTIL(service_stats(self).abandoned > 0);
    hold_call(caller, call);
}

LOGIC_TEST(first_request_loses_its_caller_while_its_handler_polls)
{
    struct op call = call_untracked(wait_for_the_end);

    echo_once(client); /* It runs inside that handler. */
    start_close(nothing(client), .flags = QS_FORCE);
    expect(call, QS_CLOSED);
    assert_status(reply_empty(await_visit(server, 1)), QS_PEER_CLOSED);
}

static void answer_twice(qs_server *caller, const qs_incoming *call)
{
    qs_request request = call->request;

    assert_status(qs_reply(caller, request, &QS_REPLY()), QS_OK);
    assert_status(qs_reply(caller, request, &QS_REPLY()), QS_STALE);
    assert_status(qs_request_status(caller, request), QS_STALE);
}

LOGIC_TEST(first_request_that_is_answered_at_once_is_stale_at_once)
{
    expect(call_untracked(answer_twice), QS_OK);
    await_idle_service(server);
    echo_once(client);
}

static void close_then_answer(qs_server *caller, const qs_incoming *call)
{
    start_close(nothing(self), .peer = call->peer, .flags = QS_FORCE);
    assert_status(qs_reply(caller, call->request, &QS_REPLY()), QS_CLOSED);
}

LOGIC_TEST(first_request_whose_handler_closes_its_peer_is_freed)
{
    expect(call_untracked(close_then_answer), QS_PEER_CLOSED);
    await_idle_service(server);
}

static void close_the_server(qs_server *caller, const qs_incoming *call)
{
    (void)call;
    qs_server_close(caller);
    service = NULL;
}

static void await_closed_step(void *unused)
{
    (void)unused;
    WAIT_UNTIL(service == NULL);
}

LOGIC_TEST(first_request_whose_handler_closes_the_server_is_freed)
{
    struct op call = call_untracked(close_the_server);

    RUN_ON(server, await_closed_step);
    await_stat(server, operations, 0, 0);
    expect(call, QS_DISCARDED);
}
