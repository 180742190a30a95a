/* A channel picks servers, routes round those that fail, and tries again only when that is safe. */
#include "fleet.h"
#include "services/rpc/wire.h"

#define DEPTH 12
#define HOLD_NS (20 * QS_MS)

static struct service *const first = &fleet.services[0];

static void hold_everywhere(uint64_t hold_ns)
{
    for (size_t i = 0; i < FLEET_SIZE; i++)
        fleet.services[i].hold_ns = hold_ns;
}

static void start_under_load(const char *scheme)
{
    fleet_start(scheme);
    fleet_connect(NULL);
    hold_everywhere(HOLD_NS);
    fleet_load(DEPTH);
    run_for(5 * HOLD_NS / 2);
}

static unsigned successes_in(uint64_t time_ns)
{
    unsigned before = fleet.succeeded;

    run_for(time_ns);
    return fleet.succeeded - before;
}

SCENARIO(a_channel_shares_calls_evenly_from_its_first)
{
    fleet_start(fleet_any_scheme());
    hold_everywhere(HOLD_NS);
    fleet_open_channel(NULL, NULL);
    for (int i = 0; i < 30; i++)
        fleet_call();
    fleet_load(0);
    for (int i = 0; i < 30; i++)
        assert_ok(fleet_await(fleet_call()));
    for (size_t i = 0; i < FLEET_SIZE; i++)
        assert_int_equal(fleet.services[i].handled, 20);
}

SCENARIO(a_slow_server_gets_fewer_calls)
{
    start_under_load(fleet_any_scheme());
    first->hold_ns = 10 * HOLD_NS;
    run_for(QS_SECOND);
    fleet_load(0);
    assert_in_range(first->handled, 1, fleet.services[1].handled / 5);
    assert_int_equal(fleet.failed, 0);
}

SCENARIO(a_kill_fails_only_the_calls_in_flight_there_and_the_server_is_taken_back)
{
    start_under_load(fleet_any_scheme());
    unsigned held = first->held;
    assert_int_equal(held, DEPTH / FLEET_SIZE);
    service_kill(first);
    RUN_UNTIL(fleet.failed == held);
    assert_int_equal(fleet_state_of(first), QS_SERVER_DOWN);
    assert_true(successes_in(10 * HOLD_NS) >= 9 * DEPTH);

    service_start(first);
    unsigned handled = first->handled;
    RUN_UNTIL(first->handled > handled + DEPTH);
    fleet_load(0);
    assert_int_equal(fleet.failed, held);
}

SCENARIO(a_kill_fails_no_idempotent_call)
{
    fleet_start(fleet_any_scheme());
    fleet.flags = QS_IDEMPOTENT;
    fleet_connect(NULL);
    hold_everywhere(HOLD_NS);
    fleet_load(DEPTH);
    RUN_UNTIL(first->held == DEPTH / FLEET_SIZE);
    service_kill(first);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
    assert_int_equal(fleet_stats().retries, DEPTH / FLEET_SIZE);
}

SCENARIO(a_frozen_server_costs_only_its_share_and_is_taken_back)
{
    start_under_load(fleet_any_scheme());
    unsigned before = successes_in(20 * HOLD_NS);
    node_freeze(first->node, true);
    unsigned during = successes_in(20 * HOLD_NS);
    assert_true(30 * during >= 9 * 2 * before);
    assert_int_equal(fleet_state_of(first), QS_SERVER_SILENT);

    node_freeze(first->node, false);
    RUN_UNTIL(fleet_state_of(first) == QS_SERVER_UP);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
}

SCENARIO(calls_that_time_out_stop_going_to_a_frozen_server)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    hold_everywhere(QS_MS);
    node_freeze(first->node, true);
    fleet.timeout_ns = 20 * QS_MS;
    fleet_load(1);
    RUN_UNTIL(fleet_state_of(first) == QS_SERVER_SILENT);
    run_for(2 * fleet.timeout_ns);
    unsigned failed = fleet.failed;
    assert_in_range(failed, 1, 15);
    assert_true(successes_in(500 * QS_MS) > 400);
    assert_int_equal(fleet.failed, failed);
    fleet_load(0);
}

SCENARIO(a_server_that_froze_while_idle_gets_no_call)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    node_freeze(first->node, true);
    RUN_UNTIL(fleet_state_of(first) == QS_SERVER_SILENT);
    for (int i = 0; i < 6; i++)
        assert_ok(fleet_await(fleet_call()));
}

/* The larger is too much to hedge, so it is cancelled and sent again. */
SCENARIO(idempotent_calls_leave_a_frozen_server)
{
    fleet_start("shm://");
    fleet_connect(NULL);
    node_freeze(first->node, true);
    fleet.flags = QS_IDEMPOTENT;
    fleet.reply_bytes = sim_one_in(8) ? 4 * MIB + 1 : 5000;
    for (int i = 0; i < FLEET_SIZE; i++)
        fleet_call();
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
    assert_int_equal(fleet_stats().hedges, fleet.reply_bytes < MIB);
    assert_int_equal(fleet_stats().retries, fleet.reply_bytes > MIB);
}

SCENARIO(an_idempotent_call_gets_past_two_frozen_servers)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    node_freeze(first->node, true);
    node_freeze(fleet.services[1].node, true);
    fleet.flags = QS_IDEMPOTENT;
    for (int i = 0; i < FLEET_SIZE; i++)
        fleet_call();
    fleet_load(0);
    assert_int_equal(fleet.services[2].handled, FLEET_SIZE);
}

SCENARIO(an_idempotent_call_leaves_a_server_that_freezes_in_its_drain)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    first->hold_ns = QS_SECOND;
    fleet.flags = QS_IDEMPOTENT;
    for (int i = 0; i < FLEET_SIZE; i++)
        fleet_call();
    RUN_UNTIL(first->held == 1);
    at(first->node);
    assert_ok(qs_server_drain(first->server, &outcome_new(0, 0)->options, NULL));
    RUN_UNTIL(fleet_state_of(first) == QS_SERVER_DOWN);
    node_freeze(first->node, true);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
}

SCENARIO(a_server_that_lacks_the_method_fails_no_call)
{
    fleet_start("shm://");
    fleet_connect(NULL);
    at(first->node);
    assert_ok(qs_server_method(first->server, "work", NULL, NULL));
    hold_everywhere(QS_MS);
    fleet_load(1);
    RUN_UNTIL(fleet.count > 1000);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
    assert_in_range(fleet_stats().retries, 2, 20);
}

/* Its worker still acknowledges what it gets. */
SCENARIO(a_worker_with_no_server_stays_silent)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    hold_everywhere(5 * QS_MS);
    at(first->node);
    qs_server_close(first->server);
    first->server = NULL;
    fleet.timeout_ns = 300 * QS_MS;
    fleet_load(1);
    run_for(2 * QS_SECOND);
    fleet_load(0);
    assert_int_equal(fleet.failed, 1);

    service_stop(&fleet.services[1]);
    service_stop(&fleet.services[2]);
    fleet_open_channel(NULL, NULL);
    fleet.timeout_ns = 0;
    fleet.op_flags = QS_FAIL_FAST;
    assert_status(fleet_await(fleet_call()), QS_UNREACHABLE);
}

SCENARIO(a_server_that_dropped_a_ping_is_taken_back)
{
    const qs_op_options any_request =
        QS_OP_OPTIONS(.flags = QS_CLAIM, .tag_ignore = UINT64_MAX, .space = SPACE_REQUEST);
    qs_event ping;

    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    at(first->node);
    qs_server_close(first->server);
    RUN_UNTIL(fleet_stats().healthy < FLEET_SIZE);
    assert_ok(qs_peek(at(first->node), QS_ANY_PEER, 0, &any_request, &ping));
    assert_int_equal(ping.size, 0);
    assert_ok(qs_discard(at(first->node), ping.message));
    first->server = NULL;
    service_reopen(first);
    run_for(4 * QS_SECOND);
    assert_int_equal(fleet_stats().healthy, FLEET_SIZE);
}

SCENARIO(a_hedge_hides_a_slow_server)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(&QS_CHANNEL_OPTIONS(.hedge_ns = 2 * QS_MS));
    first->hold_ns = QS_SECOND;
    fleet.flags = QS_IDEMPOTENT | QS_HEDGED;
    fleet.reply_bytes = 9000;
    for (int i = 0; i < 12; i++) {
        const struct fleet_call *call = fleet_call();

        assert_ok(fleet_await(call));
        assert_true(call->ended_ns - call->started_ns < 20 * QS_MS);
    }
    assert_true(first->handled > 0);
    assert_true(fleet_stats().hedges >= first->handled);
}

SCENARIO(the_delay_of_a_hedge_follows_the_servers)
{
    fleet_start("shm://");
    fleet_connect(NULL);
    hold_everywhere(5 * HOLD_NS);
    fleet.flags = QS_IDEMPOTENT | QS_HEDGED;
    fleet_load(1);
    RUN_UNTIL(fleet.succeeded == 40);
    uint64_t early = fleet_stats().hedges;
    RUN_UNTIL(fleet.succeeded == 140);
    fleet_load(0);
    assert_in_range(early, 10, 25);
    assert_in_range(fleet_stats().hedges - early, 1, 10);
}

SCENARIO(retries_stay_within_their_budget)
{
    fleet_start("shm://");
    fleet_connect(NULL);
    for (size_t i = 0; i < FLEET_SIZE; i++) {
        at(fleet.services[i].node);
        assert_ok(qs_server_method(fleet.services[i].server, "work", NULL, NULL));
    }
    assert_status(fleet_await(fleet_call()), QS_NO_METHOD);
    assert_int_equal(fleet_stats().retries, 2);
    for (int i = 1; i < 300; i++)
        assert_status(fleet_await(fleet_call()), QS_NO_METHOD);
    assert_int_equal(fleet_stats().retries, 100 + 300 / 10);
    assert_true(fleet_stats().denied > 200);
}

SCENARIO(with_no_server_a_call_waits_or_fails_fast)
{
    fleet_start(fleet_any_scheme());
    for (size_t i = 0; i < FLEET_SIZE; i++)
        service_stop(&fleet.services[i]);
    fleet_open_channel(NULL, NULL);
    const struct fleet_call *patient = fleet_call();
    fleet.timeout_ns = 300 * QS_MS;
    const struct fleet_call *brief = fleet_call();
    assert_status(fleet_await(brief), QS_TIMED_OUT);
    assert_int_equal(brief->effect, QS_EFFECT_NONE);
    assert_non_null(strstr(fleet.last_detail, "no server of the channel is up; at "));
    fleet.timeout_ns = 0;
    fleet.op_flags = QS_FAIL_FAST;
    assert_status(fleet_await(fleet_call()), QS_UNREACHABLE);

    /* The channel's last news of this server is a refusal, and it asks again. */
    service_start(first);
    assert_ok(fleet_await(fleet_call()));
    assert_ok(fleet_await(patient));
}

SCENARIO(a_wrong_key_or_name_fails_calls_at_once)
{
    fleet_start("tcp://");
    fleet_open_channel("nowhere:7471", NULL);
    assert_status(fleet_await(fleet_call()), QS_NO_ADDRESS);
    assert_non_null(strstr(fleet.last_detail, "cannot find the host nowhere"));

    fleet.client = node_start_with(NULL, "a key that no server has");
    fleet_open_channel(NULL, NULL);
    assert_status(fleet_await(fleet_call()), QS_REFUSED);
    assert_status(fleet_await(fleet_call()), QS_REFUSED);
}

SCENARIO(a_name_stands_for_its_addresses_as_they_change)
{
    struct service *third = &fleet.services[2];

    fleet_start("tcp://");
    hold_everywhere(10 * HOLD_NS);
    sim_point_fleet(0x3);
    fleet_open_channel("tcp://fleet:" FLEET_PORT, NULL);
    fleet_load(DEPTH);
    RUN_UNTIL(first->handled > 0 && fleet.services[1].handled > 0);

    sim_point_fleet(0); /* The name service fails, and the servers stay in use. */
    assert_true(successes_in(6 * QS_SECOND) > 25 * DEPTH);
    sim_point_fleet(0x6);
    RUN_UNTIL(third->handled > 0 && fleet_stats().servers == 2);
    unsigned handled = first->handled;
    run_for(QS_SECOND);
    fleet_load(0);
    assert_int_equal(first->handled, handled);
    assert_int_equal(worker_stats(first->node).lanes, 0);
    assert_int_equal(fleet.failed, 0);
}

SCENARIO(a_name_may_have_more_addresses_than_the_first_lookup_has_room_for)
{
    fleet_start("tcp://");
    sim_point_fleet(0xffff);
    fleet_open_channel("tcp://fleet:" FLEET_PORT, NULL);
    assert_ok(fleet_await(fleet_call()));
    assert_int_equal(fleet_stats().servers, 16);
}

SCENARIO(closing_a_channel_ends_its_calls_and_peers)
{
    start_under_load(fleet_any_scheme());
    at(fleet.client);
    qs_channel_close(fleet.channel);
    fleet_load(0);
    assert_int_equal(fleet.failed, DEPTH);
    assert_status(fleet.calls[fleet.count - 1].status, QS_CLOSED);
    RUN_UNTIL(worker_stats(fleet.client).peers == 0 && worker_stats(fleet.client).operations == 0);
}

SCENARIO(an_idle_channel_falls_silent_and_still_works)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    for (int i = 0; i < 4; i++)
        run_for(16 * QS_SECOND);
    assert_int_equal(worker_stats(fleet.client).operations, 0);
    service_retire(first);
    for (int i = 0; i < 6; i++)
        assert_ok(fleet_await(fleet_call()));
}

SCENARIO(bad_arguments_of_a_channel_are_refused)
{
    static char many[QS_MAX_SERVERS * 6 + 7];
    qs_channel *channel = NULL;

    fleet_start("tcp://");
    qs_worker *worker = at(fleet.client);
    for (size_t i = 0; i <= QS_MAX_SERVERS; i++)
        memcpy(many + 6 * i, "a:123,", 7);
    assert_status(qs_channel_open(worker, many, NULL, &channel), QS_TOO_BIG);
    assert_status(qs_channel_open(worker, " ,\n", NULL, &channel), QS_BAD_ADDRESS);
    assert_status(qs_channel_open(worker, "host0:1, host1", NULL, &channel), QS_BAD_ADDRESS);
    assert_non_null(strstr(qs_last_error(), "host1"));
    assert_status(qs_channel_open(worker, NULL, NULL, &channel), QS_INVALID);
    assert_status(qs_channel_open(worker, "a:1", &QS_CHANNEL_OPTIONS(.connections = 257), &channel),
                  QS_INVALID);
    fleet_open_channel("\xef\xbb\xbf"
                       "10.0.0.1:" FLEET_PORT "\r\n",
                       NULL);
    assert_status(
        qs_channel_call(fleet.channel, &QS_CALL(.method = "work", .flags = QS_HEDGED), NULL, NULL),
        QS_INVALID);
    assert_status(qs_channel_call(fleet.channel, &QS_CALL(), NULL, NULL), QS_INVALID);
    RUN_UNTIL(fleet_stats().servers == 1);
}
