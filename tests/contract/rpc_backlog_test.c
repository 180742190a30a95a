/* Remote calls to servers that are full. */
#include "contract.h"

enum {
    BACKLOG = 30
};

/* Makes ten calls to a server that has room for @p room of them, and answers them one by one. */
static void assert_calls_wait_their_turn(size_t room, struct request request)
{
    struct op calls[10];

    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        calls[i] = start(request);
    }
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        size_t admitted = i + room < COUNT_OF(calls) ? i + room : COUNT_OF(calls);

        await_visit(server, admitted - 1);
        round_trip();
        assert_int_equal(service_stats(server).handled, admitted);
        assert_status(reply_empty(await_visit(server, i)), QS_OK);
        expect(calls[i], QS_OK);
    }
}

LOGIC_TEST(calls_past_the_servers_count_wait_their_turn)
{
    connect_to_service(.max_calls = 3);
    assert_calls_wait_their_turn(
        3, (struct request){QS_EVENT_CALL, nothing(client), .method = "hold"});
}

BASIC_TEST(calls_past_the_servers_bytes_wait_their_turn)
{
    connect_to_service(.max_bytes = 100 * KIB);
    struct buffer bytes = new_buffer(client, POOL, 20 * KIB, PAYLOAD);
    assert_calls_wait_their_turn(2,
                                 (struct request){QS_EVENT_CALL, nothing(client), .method = "hold",
                                                  .attachment = bytes, .reply_attachment = bytes});
}

static void flood_step(void *last)
{
    struct buffer bytes = new_buffer(self, HEAP, 1000, PAYLOAD);
    struct buffer room = new_buffer(self, HEAP, 1000, CANARY);

    for (size_t i = 0; i < scaled(2000, 100); i++) {
        *(struct op *)last = start_call(bytes, .method = "echo", .response = room);
    }
}

BASIC_TEST(full_server_slows_a_flood_of_calls_and_loses_none)
{
    struct op last = {0};

    open_server(QS_WORKER_OPTIONS(.peer_unexpected_bytes = 16 * KIB, .peer_unexpected_count = 32));
    join(client, QS_WORKER_OPTIONS());
    open_service(server, QS_SERVER_OPTIONS(.max_calls = 1));
    start_call(nothing(client), .method = "hold");
    struct visit blocker = await_visit(server, 0);

    RUN(client, flood_step, &last);
    await_stat(server, unexpected_count, 8, 32);
    expect(start_flush(nothing(client), .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    assert_true(stats(server).unexpected_count <= 32 && stats(server).unexpected_bytes <= 16 * KIB);
    assert_int_equal(service_stats(server).handled, 1);

    assert_status(reply_empty(blocker), QS_OK);
    expect(last, QS_OK);
    assert_int_equal(service_stats(server).handled, 1 + scaled(2000, 100));
}

/* Connects two servers that each take one call at a time, and have room for few more. */
static void connect_cramped_services(void)
{
    connect_pair(.peer_unexpected_count = 8);
    open_service(server, QS_SERVER_OPTIONS(.max_calls = 1));
    open_service(client, QS_SERVER_OPTIONS(.max_calls = 1));
}

/* Has a call held at the other side, with more behind it than there is room for. */
static struct op back_up(struct side *caller, struct side *callee, struct op *last)
{
    struct op held = start_call(nothing(caller), .method = "hold", .timeout_ns = QS_FOREVER);

    for (size_t i = 0; i < BACKLOG; i++) {
        *last = start_call(nothing(caller), .method = "echo");
    }
    await_visit(callee, 0);
    await_stat(callee, unexpected_count, 8, 8);
    return held;
}

BASIC_TEST(replies_and_cancels_pass_the_backlogs_of_two_full_servers)
{
    struct op last[2];

    connect_cramped_services();
    struct op cancelled = back_up(client, server, &last[0]);
    struct op answered = back_up(server, client, &last[1]);

    assert_status(cancel(cancelled), QS_OK);
    struct visit visit = await_abandoned(await_visit(server, 0));
    assert_status(reply_empty(await_visit(client, 0)), QS_OK);
    expect(answered, QS_OK);
    expect(last[1], QS_OK);
    assert_true(is_pending(last[0]));

    assert_status(reply_empty(visit), QS_CANCELLED);
    expect(last[0], QS_OK);
}

static struct {
    unsigned now;
    unsigned most;
} depth;

static void answer_and_wait(qs_server *caller, const qs_incoming *call)
{
    qs_op timer;

    echo_call(caller, call);
    depth.most += ++depth.now > depth.most;
    assert_status(qs_timer(worker, &QS_OP_OPTIONS(.timeout_ns = SHORT_NS / 5), &timer), QS_OK);
    assert_status(qs_await(worker, timer, NULL), QS_OK);
    depth.now--;
}

static void nest_step(void *unused)
{
    (void)unused;
    depth.most = 0;
    await_visit(self, BACKLOG - 1);
    assert_in_range(depth.most, 1, 4);
}

LOGIC_TEST(handlers_that_wait_nest_no_deeper_than_the_servers_calls)
{
    connect_to_service(.max_calls = 4);
    set_method(server, "wait", answer_and_wait, QS_METHOD_OPTIONS());
    set_polling(server, false);
    for (size_t i = 0; i < BACKLOG; i++) {
        start_call(nothing(client), .method = "wait");
    }
    RUN_ON(server, nest_step);
}

BASIC_TEST(closed_server_tells_the_callers_that_it_held_and_those_that_waited)
{
    connect_to_service(.max_calls = 1);
    struct op held = start_call(nothing(client), .method = "hold", .timeout_ns = QS_FOREVER);
    struct op queued = start_call(nothing(client), .method = "echo", .timeout_ns = QS_FOREVER);
    await_visit(server, 0);
    round_trip();

    close_service(server);
    assert_int_equal(expect(held, QS_DISCARDED).effect, QS_EFFECT_UNKNOWN);
    assert_int_equal(expect(queued, QS_DISCARDED).effect, QS_EFFECT_NONE);
}
