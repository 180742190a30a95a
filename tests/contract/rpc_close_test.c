/* Remote calls whose peer, server or worker is closed under them. */
#include "contract.h"

BASIC_TEST(closed_server_drops_held_calls_and_still_runs_done)
{
    connect_to_service();
    struct buffer bytes = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer out = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op held =
        start_call(nothing(client), .method = "hold", .attachment = part(bytes, 0, 9000));
    struct op answered = start_call(nothing(client), .method = "hold", .reply_attachment = bytes);
    struct visit visit = await_visit(server, 1);
    set_polling(client, false);
    assert_status(reply(visit, nothing(server), out), QS_OK);

    close_service(server);
    assert_true(await_done(visit) < QS_OK);
    assert_status(release(out), QS_OK);
    assert_int_equal(stats(server).pool_used_bytes, 0);
    set_polling(client, true);

    start_close(nothing(server), .flags = QS_FORCE);
    assert_int_equal(await(held).event.effect, QS_EFFECT_UNKNOWN);
    assert_int_equal(await(answered).event.effect, QS_EFFECT_UNKNOWN);
}

static void answer_and_close_peer(qs_server *caller, const qs_incoming *call)
{
    qs_peer peer = call->peer;
    qs_op close;

    echo_call(caller, call);
    assert_status(qs_close(worker, peer, NULL, &close), QS_OK);
    assert_status(qs_await(worker, close, NULL), QS_OK);
}

static void answer_and_close_server(qs_server *caller, const qs_incoming *call)
{
    echo_call(caller, call);
    qs_server_close(caller);
    service = NULL;
}

static void hold_and_close_worker(qs_server *caller, const qs_incoming *call)
{
    hold_call(caller, call);
    assert_status(qs_worker_close(worker), QS_OK);
    assert_true(holds((struct buffer){self, (uint8_t *)call->body, call->size}, PAYLOAD));
    assert_true(qs_reply(caller, call->request, NULL) < QS_OK);
}

LOGIC_TEST(handler_may_close_its_peer_and_wait_for_that)
{
    connect_to_service();
    set_method(server, "close", answer_and_close_peer, QS_METHOD_OPTIONS());
    expect(start_call(nothing(client), .method = "close"), QS_OK);
    await_stat(server, peers, 0, 0);
}

LOGIC_TEST(handler_may_close_its_server)
{
    connect_to_service();
    set_method(server, "close", answer_and_close_server, QS_METHOD_OPTIONS());
    start_call(nothing(client), .method = "close");
    start_call(nothing(client), .method = "hold");
    await_visit(server, 0);
    await_stat(server, operations, 0, 0);
}

static void wait_for_close_step(void *unused)
{
    qs_event event;
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    (void)unused;
    while (qs_wait(worker, &event, 1, HANG_GUARD_NS) != QS_CLOSED) {
        assert_true(qs_now_ns() < limit_ns);
    }
    forget_closed_worker();
}

BASIC_TEST(handler_may_close_its_worker_with_other_requests_held)
{
    connect_to_service();
    set_method(server, "close", hold_and_close_worker, QS_METHOD_OPTIONS());
    struct buffer bytes = new_buffer(client, HOST_POOL, 9000, PAYLOAD);
    struct op held = start_call(nothing(client), .method = "hold", .attachment = bytes);
    await_visit(server, 0);
    set_polling(server, false);
    start_call(part(bytes, 0, 100), .method = "close");

    RUN_ON(server, wait_for_close_step);
    start_close(nothing(client), .flags = QS_FORCE);
    assert_int_equal(await(held).event.effect, QS_EFFECT_UNKNOWN);
}

static void close_callers_worker(qs_worker *caller, const qs_event *event)
{
    record_callback(caller, event);
    assert_status(qs_worker_close(caller), QS_OK);
}

LOGIC_TEST(callback_of_a_call_may_close_the_worker_with_other_calls_pending)
{
    connect_to_service();
    set_polling(client, false);
    struct op held = start_call(nothing(client), .method = "hold", .callback = record_callback,
                                .attachment = new_buffer(client, HEAP, 9000, PAYLOAD));
    struct op last =
        start_call(nothing(client), .method = "echo", .callback = close_callers_worker);

    RUN_ON(client, wait_for_close_step);
    expect(last, QS_OK);
    expect(held, QS_CLOSED);
    close_service(server);
}

BASIC_TEST(graceful_close_lets_a_call_finish)
{
    connect_to_service();
    struct op call = start_call(nothing(client), .method = "hold");
    struct visit visit = await_visit(server, 0);

    struct op close = start_close(nothing(client));
    assert_status(reply_empty(visit), QS_OK);
    expect(call, QS_OK);
    expect(close, QS_OK);
}

static unsigned relays_ended;

static void finish_relay(qs_worker *caller, const qs_event *event)
{
    const qs_incoming *call = event->user;

    (void)caller;
    assert_status(event->status, QS_CLOSED);
    assert_true(qs_reply(service, call->request, NULL) < QS_OK);
    relays_ended++;
}

/* Calls the caller back within a task, and answers when that ends. */
static void relay(qs_server *caller, const qs_incoming *call)
{
    qs_op task;

    hold_call(caller, call);
    relays_ended = 0;
    assert_status(qs_task(worker, QS_ANY_PEER, NULL, NULL,
                          &QS_OP_OPTIONS(.callback = finish_relay, .user = (void *)call), &task),
                  QS_OK);
    assert_status(
        qs_call(worker, call->peer, &QS_CALL(.method = "hold"), &QS_OP_OPTIONS(.task = task), NULL),
        QS_OK);
}

static void close_under_relay_step(void *unused)
{
    (void)unused;
    close_worker_abruptly(self);
    assert_int_equal(relays_ended, 1);
}

LOGIC_TEST(server_outlives_the_callbacks_that_a_closing_worker_runs)
{
    connect_to_service();
    set_method(server, "relay", relay, QS_METHOD_OPTIONS());
    start_call(nothing(client), .method = "relay");
    await_visit(server, 0);
    RUN_ON(server, close_under_relay_step);
}
