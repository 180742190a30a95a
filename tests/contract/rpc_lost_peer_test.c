/* Remote calls through lost lanes, and peers that die or restart. */
#include "contract.h"

enum {
    BURST = 20
};

BASIC_TEST(request_of_a_dead_client_stays_valid_until_its_reply_which_fails)
{
    open_server(QS_WORKER_OPTIONS(.peer_timeout_ns = 2 * SHORT_NS));
    join(client, QS_WORKER_OPTIONS());
    open_service(server, QS_SERVER_OPTIONS());
    struct buffer bytes = new_buffer(client, HOST_POOL, large_size(), PAYLOAD);
    start_call(part(bytes, 1, 100), .method = "hold", .attachment = bytes,
               .response = part(bytes, 0, 100), .reply_attachment = bytes,
               .timeout_ns = QS_FOREVER);
    struct visit visit = await_visit(server, 0);

    kill_side(client);
    qs_status reason = await_notice(server, QS_EVENT_PEER_DOWN).event.status;
    await_abandoned(visit);
    assert_status(request_status(visit), reason);
    new_buffer(server, POOL, large_size(), CANARY);
    assert_true(holds(visit.body, PAYLOAD + 1) && holds(visit.attachment, PAYLOAD));
    assert_status(reply(visit, visit.body, visit.attachment), reason);
    assert_status(request_status(visit), QS_STALE);
}

struct burst {
    struct buffer bytes;
    struct buffer room;
    size_t made;
    struct op calls[BURST];
};

/* A call's number is the size of its request. */
static void start_burst_step(void *argument)
{
    struct burst *burst = argument;

    for (size_t i = 0; i < BURST; i++) {
        burst->calls[i] =
            start_call(part(burst->bytes, 0, burst->made++), .method = "echo",
                       .response = part(burst->room, 0, KIB),
                       .attachment = part(burst->bytes, 0, i % 5 == 0 ? burst->bytes.size : 0),
                       .reply_attachment = burst->room);
    }
}

BASIC_TEST(each_handler_runs_once_and_in_order_through_lost_lanes)
{
    size_t cuts = scaled(8, 2);
    struct cutter cutter = connect_for_cutting();
    struct burst burst = {new_buffer(client, HOST_POOL, 20 * KIB, PAYLOAD),
                          new_buffer(client, HOST_POOL, 20 * KIB, CANARY)};
    open_service(server, QS_SERVER_OPTIONS());

    /* On verbs there may be several lanes, and the one that is cut may not carry the calls. */
    for (size_t cut = 0; cut < cuts || stats(client).replayed_bytes == 0; cut++) {
        assert_true(cut < 20);
        /* With a key for this lane, the server can cut it alone. */
        expect(start_read(part(cutter.scratch, 0, 1), .remote = cutter.remote), QS_OK);
        set_polling(client, false);
        if (cut % 2 == 0) {
            RUN(client, start_burst_step, &burst);
        }
        cut_lane(&cutter);
        if (cut % 2 == 1) {
            RUN(client, start_burst_step, &burst);
        }
        set_polling(client, true);
        for (size_t i = 0; i < BURST; i++) {
            expect(burst.calls[i], QS_OK);
        }
        round_trip();
    }
    assert_int_equal(service_stats(server).handled, burst.made);
    for (size_t i = 0; i < burst.made; i++) {
        assert_int_equal(await_visit(server, i).call.size, i);
    }
    await_stat(client, lane_failures, cuts, UINT64_MAX);
}

BASIC_TEST(requests_held_at_either_end_across_three_reconnects_are_sent_dropped_or_answered)
{
    struct cutter cutter = connect_for_cutting();
    open_service(server, QS_SERVER_OPTIONS());
    struct buffer unsent = new_buffer(client, POOL, 100 * KIB, CANARY);
    struct buffer dropped = new_buffer(client, POOL, 100 * KIB, PAYLOAD);
    struct buffer in = new_buffer(client, POOL, 100 * KIB, CANARY);
    struct op early = start_call(nothing(client), .method = "hold", .attachment = dropped,
                                 .reply_attachment = in);
    struct visit visit = await_visit(server, 0);

    for (int i = 0; i < 3; i++) {
        cut_lane(&cutter);
        round_trip();
    }
    await_stat(client, lane_failures, 3, UINT64_MAX);
    assert_status(reply(visit, nothing(server), visit.attachment), QS_OK);
    expect(early, QS_OK);
    assert_true(holds(in, PAYLOAD));
    assert_status(release(dropped), QS_OK);

    fill(unsent, OTHER_PAYLOAD);
    expect(
        start_call(nothing(client), .method = "echo", .attachment = unsent, .reply_attachment = in),
        QS_OK);
    assert_true(holds(in, OTHER_PAYLOAD));
    assert_int_equal(service_stats(server).handled, 2);
}

BASIC_TEST(call_to_a_server_that_restarts_may_have_run_and_is_not_repeated)
{
    connect_to_service();
    struct op call = start_call(nothing(client), .method = "hold", .timeout_ns = QS_FOREVER);
    await_visit(server, 0);

    kill_side(server);
    reopen_server();
    open_service(server, QS_SERVER_OPTIONS());
    assert_int_equal(expect(call, restart_status()).effect, QS_EFFECT_UNKNOWN);
    await_notice(client, QS_EVENT_PEER_DOWN);
    echo_once(client);
    assert_int_equal(service_stats(server).handled, 1);
}

/* Here the side that connected serves, since its name for the other outlives a restart. */
LOGIC_TEST(call_that_waited_through_its_callers_restart_is_skipped)
{
    connect_pair();
    open_service(client, QS_SERVER_OPTIONS(.max_calls = 1));
    start_call(nothing(server), .method = "hold", .timeout_ns = QS_FOREVER);
    start_call(nothing(server), .method = "echo", .timeout_ns = QS_FOREVER);
    struct visit blocker = await_visit(client, 0);
    await_stat(client, unexpected_count, 1, 1);

    kill_side(server);
    reopen_server();
    await_notice(client, QS_EVENT_PEER_DOWN);
    start_send(nothing(client), .flags = QS_IF_EXPECTED);
    await_notice(server, QS_EVENT_PEER_UP);
    await_notice(client, QS_EVENT_PEER_UP);
    assert_status(reply_empty(blocker), restart_status());
    echo_once(server);
    assert_int_equal(service_stats(client).handled, 2);
}
