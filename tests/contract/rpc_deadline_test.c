/* Remote calls that time out or are cancelled. */
#include "contract.h"

enum {
    ABANDONED_AT_ONCE = 50
};

/* Long enough for a call to reach its handler first, on a busy machine. */
static uint64_t roomy_ns(void)
{
    return scaled(300, 600) * QS_MS;
}

BASIC_TEST(deadline_reaches_the_handler_which_sees_it_pass_with_no_word_from_the_caller)
{
    connect_to_service();
    uint64_t deadline_ns = qs_now_ns() + roomy_ns();
    struct op call = start_call(nothing(client), .method = "hold", .deadline_ns = deadline_ns);
    struct visit visit = await_visit(server, 0);
    freeze(client);

    assert_in_range(visit.call.deadline_ns, deadline_ns, deadline_ns + 2 * QS_SECOND);
    await_abandoned(visit);
    assert_true(qs_now_ns() >= deadline_ns);
    assert_status(request_status(visit), QS_TIMED_OUT);
    assert_status(reply_empty(visit), QS_TIMED_OUT);
    thaw(client);
    assert_int_equal(expect(call, QS_TIMED_OUT).effect, QS_EFFECT_UNKNOWN);
    assert_int_equal(service_stats(server).abandoned, 1);
}

BASIC_TEST(handler_sees_a_cancel_and_its_reply_touches_nothing)
{
    connect_to_service();
    struct buffer response = new_buffer(client, HEAP, 100, CANARY);
    struct op call = start_call(new_buffer(client, HEAP, 100, PAYLOAD), .method = "hold",
                                .response = response, .timeout_ns = QS_FOREVER);
    struct visit visit = await_visit(server, 0);

    assert_status(cancel(call), QS_OK);
    assert_int_equal(expect(call, QS_CANCELLED).effect, QS_EFFECT_UNKNOWN);
    await_abandoned(visit);
    assert_status(request_status(visit), QS_CANCELLED);
    assert_int_equal(service_stats(server).calls, 1);
    assert_true(holds(visit.body, PAYLOAD));
    assert_status(reply(visit, visit.body, nothing(server)), QS_CANCELLED);
    echo_once(client);
    assert_true(holds(response, CANARY));
    assert_int_equal(await_visit(server, 0).done, 0);
}

static void await_skipped_step(void *unused)
{
    (void)unused;
    WAIT_UNTIL(service_stats(self).skipped + service_stats(self).handled > 0);
}

BASIC_TEST(call_that_expires_on_its_way_is_skipped_with_no_word_from_the_caller)
{
    uint64_t start_ns = qs_now_ns();
    connect_to_service();
    /* The server's reckoning errs late by about a trip, and connecting took several. */
    uint64_t connecting_ns = qs_now_ns() - start_ns;
    freeze(server);
    set_polling(client, false);
    struct op call = start_call(nothing(client), .method = "echo", .timeout_ns = SHORT_NS);
    open_worker(bystander, QS_WORKER_OPTIONS());
    expect(start_timer(nothing(bystander), .timeout_ns = connecting_ns + 2 * SHORT_NS), QS_OK);

    thaw(server);
    RUN_ON(server, await_skipped_step);
    assert_int_equal(service_stats(server).handled, 0);
    expect(call, QS_TIMED_OUT);
}

LOGIC_TEST(calls_that_end_while_they_wait_their_turn_are_skipped)
{
    connect_to_service(.max_calls = 1);
    struct buffer bytes = new_buffer(client, HOST_POOL, large_size(), PAYLOAD);
    struct op blocker = start_call(nothing(client), .method = "hold");
    struct visit visit = await_visit(server, 0);
    struct op cancelled[] = {start_call(nothing(client), .method = "hold"),
                             start_call(nothing(client), .method = "hold"),
                             start_call(nothing(client), .method = "hold", .attachment = bytes),
                             start_call(part(bytes, 0, QS_MAX_BODY_BYTES), .method = "hold")};

    expect(start_call(nothing(client), .method = "hold", .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    /* The server's idea of that deadline errs a little late. */
    expect(start_timer(nothing(server), .timeout_ns = QS_MS), QS_OK);
    for (size_t i = 0; i < COUNT_OF(cancelled); i++) {
        assert_status(cancel(cancelled[i]), QS_OK);
        expect(cancelled[i], QS_CANCELLED);
    }
    round_trip();
    assert_status(reply_empty(visit), QS_OK);
    expect(blocker, QS_OK);
    echo_once(client);
    assert_int_equal(service_stats(server).handled, 2);
    round_trip();
    assert_int_equal(stats(server).unexpected_count, 0);
}

LOGIC_TEST(call_that_never_left_has_no_effect_and_never_runs)
{
    open_server(QS_WORKER_OPTIONS());
    open_service(server, QS_SERVER_OPTIONS());
    freeze(server);
    open_worker(client, QS_WORKER_OPTIONS());
    struct op connect = start_connect(client, 0);
    struct op expired =
        start_call(nothing(client), .method = "hold", .peer = connect.peer, .timeout_ns = SHORT_NS);
    struct op cancelled = start_call(nothing(client), .method = "hold", .peer = connect.peer,
                                     .attachment = new_buffer(client, POOL, 9000, PAYLOAD));
    struct op patient = start_call(nothing(client), .method = "echo", .peer = connect.peer);

    assert_status(cancel(cancelled), QS_OK);
    assert_int_equal(expect(cancelled, QS_CANCELLED).effect, QS_EFFECT_NONE);
    assert_int_equal(expect(expired, QS_TIMED_OUT).effect, QS_EFFECT_NONE);
    thaw(server);
    expect(patient, QS_OK);
    assert_int_equal(service_stats(server).handled, 1);
}

TEST(write_that_expired_at_a_paused_server_never_carries_or_follows_the_next_ones_data)
{
    connect_to_service();
    struct buffer name = new_buffer(client, HEAP, 2, PAYLOAD);
    struct buffer data = new_buffer(client, POOL, large_size(), PAYLOAD);
    freeze(server);

    expect(
        start_call(part(name, 0, 1), .method = "hold", .attachment = data, .timeout_ns = SHORT_NS),
        QS_TIMED_OUT);
    fill(data, OTHER_PAYLOAD);
    struct op second = start_call(name, .method = "hold", .attachment = data);
    thaw(server);

    struct visit visit = await_visit(server, 0);
    assert_true(visit.body.size == 2 && holds(visit.attachment, OTHER_PAYLOAD));
    assert_status(reply_empty(visit), QS_OK);
    expect(second, QS_OK);
    await_idle_service(server);
    assert_true(service_stats(server).handled == 1 && service_stats(server).skipped == 1);
}

struct answer {
    struct buffer bytes;
    size_t first;
};

struct batch {
    struct buffer room;
    struct op calls[ABANDONED_AT_ONCE];
};

static void start_batch_step(void *argument)
{
    struct batch *batch = argument;

    for (size_t i = 0; i < ABANDONED_AT_ONCE; i++) {
        batch->calls[i] = start_call(nothing(self), .method = "hold",
                                     .reply_attachment = batch->room, .timeout_ns = QS_FOREVER);
    }
    expect(start_flush(nothing(self)), QS_OK);
}

static void cancel_batch_step(void *argument)
{
    const struct batch *batch = argument;

    for (size_t i = 0; i < ABANDONED_AT_ONCE; i++) {
        assert_status(cancel(batch->calls[i]), QS_OK);
    }
    for (size_t i = 0; i < ABANDONED_AT_ONCE; i++) {
        expect(batch->calls[i], QS_CANCELLED);
    }
}

static void reply_to_batch_step(void *argument)
{
    const struct answer *answer = argument;

    for (size_t i = 0; i < ABANDONED_AT_ONCE; i++) {
        assert_status(reply(await_visit(self, answer->first + i), nothing(self), answer->bytes),
                      QS_OK);
    }
}

/* The client stops polling before each batch of replies, so that it gives up on all of them. */
BASIC_TEST(abandoned_calls_with_large_replies_leave_nothing_at_the_server)
{
    const size_t count = scaled(10000, 100);

    connect_to_service(.transfer_timeout_ns = QS_FOREVER);
    struct batch batch = {new_buffer(client, POOL, MIB / 4, CANARY)};
    struct answer answer = {new_buffer(server, POOL, MIB / 4, PAYLOAD)};
    echo_once(client);
    await_idle_service(server);
    qs_worker_stats before = stats(server);

    for (answer.first = 1; answer.first < count; answer.first += ABANDONED_AT_ONCE) {
        RUN(client, start_batch_step, &batch);
        await_visit(server, answer.first + ABANDONED_AT_ONCE - 1);
        set_polling(client, false);
        RUN(server, reply_to_batch_step, &answer);
        RUN(client, cancel_batch_step, &batch);
        set_polling(client, true);
    }
    await_idle_service(server);
    round_trip();
    assert_int_equal(service_stats(server).abandoned, count);
    assert_true(await_done(await_visit(server, count)) < QS_OK);
    await_stat(server, operations, 0, before.operations);
    assert_int_equal(stats(server).pool_used_bytes, before.pool_used_bytes);
    assert_true(stats(server).unexpected_count == 0 && stats(client).unexpected_count == 0);
    assert_true(holds(batch.room, CANARY));
    assert_status(release(answer.bytes), QS_OK);
}

TEST(call_cancelled_in_mid_reply_is_quiet_and_frees_the_servers_buffer)
{
    connect_to_service(.max_bytes = QS_MAX_SIZE);
    struct buffer in = new_buffer(client, POOL, large_size(), CANARY);
    struct buffer out = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op call = start_call(nothing(client), .method = "hold", .reply_attachment = endless(in));
    struct visit visit = await_visit(server, 0);
    assert_status(reply(visit, nothing(server), endless(out)), QS_OK);
    await_first_bytes(in);

    assert_status(cancel(call), QS_OK);
    assert_int_equal(expect(call, QS_CANCELLED).effect, QS_EFFECT_UNKNOWN);
    fill(in, CANARY);
    assert_true(await_done(visit) < QS_OK);
    assert_status(release(out), QS_OK);
    echo_once(client);
    assert_true(holds(in, CANARY));
}

BASIC_TEST(lazy_receive_fails_when_its_call_is_cancelled)
{
    connect_to_service();
    set_method(server, "lazy", hold_call,
               QS_METHOD_OPTIONS(.flags = QS_LAZY_ATTACHMENT, .max_attachment_bytes = QS_MAX_SIZE));
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op call =
        start_call(nothing(client), .method = "lazy",
                   .attachment = endless(new_buffer(client, POOL, large_size(), PAYLOAD)));
    struct visit visit = await_visit(server, 0);
    struct op receive = receive_attachment(visit, endless(destination), QS_OP_OPTIONS(), QS_OK);
    await_first_bytes(destination);

    assert_status(cancel(call), QS_OK);
    expect(call, QS_CANCELLED);
    assert_true(await(receive).event.status < QS_OK);
    fill(destination, CANARY);
    round_trip();
    assert_status(reply_empty(visit), QS_CANCELLED);
    assert_true(holds(destination, CANARY));
}

BASIC_TEST(lazy_receive_ends_by_its_own_cancel_deadline_or_task_and_leaves_the_call)
{
    connect_to_service();
    set_method(server, "lazy", hold_call,
               QS_METHOD_OPTIONS(.flags = QS_LAZY_ATTACHMENT, .max_attachment_bytes = QS_MAX_SIZE));
    struct buffer source = endless(new_buffer(client, POOL, large_size(), PAYLOAD));
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op task = start_task(nothing(server), .peer = QS_ANY_PEER);
    const qs_op_options ways[] = {QS_OP_OPTIONS(), QS_OP_OPTIONS(.timeout_ns = SHORT_NS),
                                  QS_OP_OPTIONS(.task = task.handle, .callback = record_callback)};

    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct op call = start_call(nothing(client), .method = "lazy", .attachment = source);
        struct visit visit = await_visit(server, i);
        struct op receive = receive_attachment(visit, endless(destination), ways[i], QS_OK);

        if (ways[i].timeout_ns == 0) {
            await_first_bytes(destination);
            assert_status(cancel(ways[i].task.id ? task : receive), QS_OK);
        }
        qs_event ended = expect(receive, ways[i].timeout_ns ? QS_TIMED_OUT : QS_CANCELLED);
        assert_int_equal(ended.effect, QS_EFFECT_CONSUMED);
        fill(destination, CANARY);
        assert_status(reply_empty(visit), QS_OK);
        expect(call, QS_OK);
        assert_true(holds(destination, CANARY));
    }
    expect(task, QS_CANCELLED);
}

BASIC_TEST(frozen_caller_holds_the_servers_room_only_for_the_transfer_timeout)
{
    connect_to_service(.max_calls = 1, .transfer_timeout_ns = SHORT_NS);
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer in = new_buffer(client, POOL, large_size(), CANARY);
    struct buffer out = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op call = start_call(nothing(client), .method = "hold", .reply_attachment = in,
                                .timeout_ns = QS_FOREVER);
    struct visit visit = await_visit(server, 0);
    freeze(client);

    assert_status(reply(visit, nothing(server), out), QS_OK);
    echo_once(bystander);
    assert_status(await_done(visit), QS_TIMED_OUT);
    fill(out, OTHER_PAYLOAD);

    thaw(client);
    qs_event event = await(call).event;
    assert_true(event.status < QS_OK && event.effect == QS_EFFECT_UNKNOWN);
}

LOGIC_TEST(cancel_reaches_the_handler_from_a_caller_with_no_free_slot)
{
    open_server(QS_WORKER_OPTIONS());
    join(client, QS_WORKER_OPTIONS(.max_operations = 1));
    open_service(server, QS_SERVER_OPTIONS());
    struct op call = start_call(nothing(client), .method = "hold", .timeout_ns = QS_FOREVER);
    struct visit visit = await_visit(server, 0);
    start_timer(nothing(client), .refusal = QS_AGAIN);

    assert_status(cancel(call), QS_OK);
    expect(call, QS_CANCELLED);
    await_abandoned(visit);
    assert_status(reply_empty(visit), QS_CANCELLED);
}
