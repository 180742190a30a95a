/* A peer that is killed: seeing that it is gone, failing fast, and calling it once it is back. */
#include "contract.h"

/* Longer than the slowest kernel's tick, so that the worker sees that it has not polled lately. */
#define IDLE_NS (20 * QS_MS)

static void restart_service(void)
{
    kill_side(server);
    reopen_server();
    open_service(server, QS_SERVER_OPTIONS());
}

static void call_after_idling_step(void *unused)
{
    (void)unused;
    for (uint64_t until_ns = qs_now_ns() + IDLE_NS; qs_now_ns() < until_ns;) {
    }
    assert_status(qs_call_wait(worker, partner, &QS_CALL(.method = "echo"), NULL, NULL), QS_OK);
}

BASIC_TEST(first_call_after_a_restart_succeeds_for_a_caller_that_only_blocks)
{
    connect_to_service();
    echo_once(client);
    set_polling(client, false);

    for (int i = 0; i < 2; i++) {
        restart_service();
        RUN_ON(client, call_after_idling_step);
        assert_int_equal(service_stats(server).handled, 1);
    }
    set_polling(client, true);
    assert_status(await_notice(client, QS_EVENT_PEER_DOWN).event.status, restart_status());
    await_notice(client, QS_EVENT_PEER_UP);
}

static void call_twice_step(void *unused)
{
    qs_event event;

    (void)unused;
    assert_status(qs_call_wait(worker, partner, &QS_CALL(.method = "hold"), NULL, &event),
                  restart_status());
    assert_int_equal(event.effect, QS_EFFECT_UNKNOWN);
    assert_status(qs_call_wait(worker, partner, &QS_CALL(.method = "echo"), NULL, NULL), QS_OK);
}

BASIC_TEST(call_that_follows_one_cut_off_by_a_restart_is_not_refused)
{
    connect_to_service();
    begin_step(client, call_twice_step, NULL, 0);
    await_visit(server, 0);

    restart_service();
    end_step(client, NULL, 0);
    assert_int_equal(service_stats(server).handled, 1);
}

static qs_peer_info partner_info(void)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    assert_status(qs_peer_query(worker, partner, &info), QS_OK);
    return info;
}

static void await_refusing_step(void *unused)
{
    (void)unused;
    WAIT_UNTIL(partner_info().refusing);
    assert_int_equal(partner_info().lanes, 0);
}

static void assert_not_refusing_step(void *unused)
{
    (void)unused;
    assert_false(partner_info().refusing);
}

LOGIC_TEST(calls_made_while_the_server_is_away_reach_the_next_one_in_order)
{
    struct op calls[3];

    connect_to_service();
    kill_side(server);
    await_stat(client, lanes, 0, 0);
    struct buffer bodies = new_buffer(client, HEAP, COUNT_OF(calls), PAYLOAD);
    struct buffer attachment = new_buffer(client, POOL, large_size(), PAYLOAD);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        calls[i] = start_call(part(bodies, 0, i), .method = "hold", .attachment = attachment);
    }

    reopen_server();
    open_service(server, QS_SERVER_OPTIONS());
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct visit visit = await_visit(server, i);

        assert_int_equal(visit.body.size, i);
        assert_true(holds(visit.attachment, PAYLOAD));
        assert_status(reply_empty(visit), QS_OK);
        expect(calls[i], QS_OK);
    }
}

BASIC_TEST(operations_that_fail_fast_do_so_once_every_address_refuses)
{
    connect_to_service();
    struct op early = start_call(nothing(client), .method = "hold", .flags = QS_FAIL_FAST,
                                 .timeout_ns = QS_FOREVER);
    await_visit(server, 0);
    RUN_ON(client, assert_not_refusing_step);

    kill_side(server);
    assert_int_equal(expect(early, QS_UNREACHABLE).effect, QS_EFFECT_UNKNOWN);
    struct op patient = start_call(nothing(client), .method = "echo", .timeout_ns = QS_FOREVER);
    RUN_ON(client, await_refusing_step);
    struct op late = start_send(nothing(client), .flags = QS_FAIL_FAST, .timeout_ns = QS_FOREVER);
    assert_int_equal(expect(late, QS_UNREACHABLE).effect, QS_EFFECT_NONE);
    assert_mentions(await(late).detail, "refused");
    assert_true(is_pending(patient));

    set_polling(client, false);
    reopen_server();
    open_service(server, QS_SERVER_OPTIONS());
    expect(start_call(nothing(client), .method = "echo", .flags = QS_FAIL_FAST), QS_OK);
    expect(patient, QS_OK);
    RUN_ON(client, assert_not_refusing_step);
}

BASIC_TEST(worker_that_always_fails_fast_ends_a_refusing_peer)
{
    open_server(QS_WORKER_OPTIONS());
    join(client, QS_WORKER_OPTIONS(.flags = QS_ALWAYS_FAIL_FAST, .peer_timeout_ns = QS_FOREVER));
    struct op receive = start_recv(nothing(client), .timeout_ns = QS_FOREVER);

    kill_side(server);
    expect(receive, QS_UNREACHABLE);
    assert_status(await_notice(client, QS_EVENT_PEER_DOWN).event.status, QS_UNREACHABLE);
    expect(start_call(nothing(client), .method = "echo", .timeout_ns = QS_FOREVER), QS_UNREACHABLE);
    expect(start_connect(client, QS_FOREVER), QS_UNREACHABLE);
}

BASIC_TEST(listener_can_fail_fast_on_a_client_that_stays_away)
{
    open_server(QS_WORKER_OPTIONS(.lane_timeout_ns = scaled(50, 400) * QS_MS,
                                  .peer_timeout_ns = QS_FOREVER));
    join(client, QS_WORKER_OPTIONS());
    struct op receive =
        start_recv(nothing(server), .flags = QS_FAIL_FAST, .timeout_ns = QS_FOREVER);

    kill_side(client);
    expect(receive, QS_UNREACHABLE);
}

/* Polls without taking events, so that the end is still to be told. */
static void await_untold_end(void)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    while (partner_info().state == QS_PEER_STATE_UP) {
        assert_true(qs_now_ns() < limit_ns);
        qs_poll(worker, NULL, 0);
    }
}

struct late_read {
    struct buffer local;
    qs_remote remote;
    bool in_inner_task;
};

static void read_after_the_end_step(void *argument)
{
    const struct late_read *read = argument;

    await_untold_end();
    struct op task = start_task(nothing(self), .flags = QS_RECONNECT);
    struct op parent = task;
    if (read->in_inner_task) {
        parent = start_task(nothing(self), .task = task.handle, .callback = record_callback);
    }
    expect(start_read(read->local, .remote = read->remote, .task = parent.handle,
                      .callback = record_callback),
           QS_OK);
    assert_status(qs_task_end(worker, task.handle, QS_OK, NULL), QS_OK);
    expect(task, QS_OK);
}

static void read_in_a_task_that_reconnects(bool in_inner_task)
{
    connect_pair();
    struct op grant = start_grant(new_buffer(server, POOL, KIB, PAYLOAD), .peer = QS_ANY_PEER);
    struct late_read read = {new_buffer(client, POOL, KIB, CANARY), share(grant, client),
                             in_inner_task};

    set_polling(client, false);
    expect(start_close(nothing(server), .flags = QS_FORCE), QS_OK);
    RUN(client, read_after_the_end_step, &read);
    assert_true(holds(read.local, PAYLOAD));
    set_polling(client, true);
    take_back(grant);
}

LOGIC_TEST(read_in_a_task_that_reconnects_waits_for_the_next_association)
{
    read_in_a_task_that_reconnects(false);
}

LOGIC_TEST(inner_task_of_one_that_reconnects_waits_for_the_next_association)
{
    read_in_a_task_that_reconnects(true);
}

static void flush_after_the_end_step(void *unused)
{
    (void)unused;
    await_untold_end();
    struct op task = start_task(nothing(self), .flags = QS_RECONNECT);
    struct op send = start_send(nothing(self), .task = task.handle, .callback = record_callback);

    expect(start_flush(nothing(self), .task = task.handle, .callback = record_callback), QS_OK);
    expect(send, QS_OK);
    assert_status(qs_task_end(worker, task.handle, QS_OK, NULL), QS_OK);
    expect(task, QS_OK);
}

LOGIC_TEST(flush_in_a_task_that_reconnects_waits_for_the_next_association)
{
    connect_pair();
    set_polling(client, false);
    expect(start_close(nothing(server), .flags = QS_FORCE), QS_OK);
    RUN_ON(client, flush_after_the_end_step);
    expect(start_recv(nothing(server), .peer = QS_ANY_PEER), QS_OK);
}

/* The refusal is usually found one poll before it fails anything, and the task ends in between. */
static void end_task_as_it_is_refused_step(void *unused)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    struct op task = start_task(nothing(self), .flags = QS_FAIL_FAST);

    (void)unused;
    start_timer(nothing(self), .task = task.handle, .callback = record_callback);
    while (!partner_info().refusing) {
        assert_true(qs_now_ns() < limit_ns);
        poll_once();
    }
    qs_task_end(worker, task.handle, QS_FAILED, "its own reason");
    struct outcome outcome = await(task);
    assert_mentions(outcome.detail, outcome.event.status == QS_FAILED ? "its own reason" : "gone");
}

TEST_WHERE(variant.transport == QS_TRANSPORT_TCP, failing_fast_leaves_an_ended_task_its_own_reason)
{
    connect_pair();
    set_polling(client, false);
    kill_side(server);
    RUN_ON(client, end_task_as_it_is_refused_step);
}

/* The send that needs no room must not pass the one before it, which only waits for a lane too. */
static void send_without_a_lane_step(void *flags)
{
    await_untold_end();
    struct op task = start_task(nothing(self), .flags = QS_RECONNECT);
    struct op first =
        start_send(nothing(self), .tag = 1, .task = task.handle, .callback = record_callback);
    struct op second = start_send(nothing(self), .tag = 2, .flags = *(uint32_t *)flags,
                                  .task = task.handle, .callback = record_callback);

    expect(first, QS_OK);
    expect(second, QS_OK);
    assert_status(qs_task_end(worker, task.handle, QS_OK, NULL), QS_OK);
    expect(task, QS_OK);
}

static void sends_keep_their_order(uint32_t flags)
{
    struct op receives[2];

    connect_pair();
    set_polling(client, false);
    expect(start_close(nothing(server), .flags = QS_FORCE), QS_OK);
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        receives[i] = start_recv(nothing(server), .peer = QS_ANY_PEER, .tag_ignore = UINT64_MAX);
    }
    RUN(client, send_without_a_lane_step, &flags);
    assert_int_equal(expect(receives[0], QS_OK).tag, 1);
    assert_int_equal(expect(receives[1], QS_OK).tag, 2);
}

LOGIC_TEST(urgent_send_does_not_pass_one_that_only_waits_for_a_lane)
{
    sends_keep_their_order(QS_URGENT);
}

LOGIC_TEST(expected_send_does_not_pass_one_that_only_waits_for_a_lane)
{
    sends_keep_their_order(QS_IF_EXPECTED);
}

static void refuse_call_after_a_restart_step(void *unused)
{
    static const char body[QS_MAX_BODY_BYTES + 1];
    const qs_call_arguments long_call =
        QS_CALL(.method = "echo", .body = body, .body_size = sizeof body);

    call_after_idling_step(unused);
    assert_status(qs_call_wait(worker, partner, &long_call, NULL, NULL), QS_TOO_BIG);
}

LOGIC_TEST(refused_call_gives_its_own_cause_and_not_that_of_an_earlier_restart)
{
    connect_to_service();
    set_polling(client, false);
    restart_service();
    RUN_ON(client, refuse_call_after_a_restart_step);
    set_polling(client, true);
    assert_status(await_notice(client, QS_EVENT_PEER_DOWN).event.status, restart_status());
}
