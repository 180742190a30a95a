/* A server ends without failing a call, and shares its worker with a cache node. */
#include "fleet.h"

static struct service *const first = &fleet.services[0];

SCENARIO(a_rolling_restart_fails_no_call)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    fleet.reply_bytes = sim_one_in(2) ? 0 : 20000;
    for (size_t i = 0; i < FLEET_SIZE; i++)
        fleet.services[i].hold_ns = (i + 2) * QS_MS;
    fleet_load(12);
    for (struct service *service = fleet.services; service < fleet.services + FLEET_SIZE;
         service++) {
        RUN_UNTIL(service->held > 0);
        service_retire(service);
        run_for(sim_random_below(20 * QS_MS));
        service_start(service); /* The next may go before the channel has found this one. */
    }
    RUN_UNTIL(fleet_stats().healthy == FLEET_SIZE);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
    assert_true(fleet_stats().retries > 0);
}

SCENARIO(a_drain_finishes_what_has_begun_and_refuses_the_rest)
{
    struct outcome *drained = outcome_new(0, 0);
    struct outcome *too_brief = outcome_new(QS_MS, 0);

    fleet_start(fleet_any_scheme());
    qs_peer peer = fleet_peer(fleet.client, first);
    first->hold_ns = 100 * QS_MS;
    const struct fleet_call *begun = fleet_call_peer(fleet.client, peer);
    RUN_UNTIL(first->held == 1);
    at(first->node);
    assert_ok(qs_server_drain(first->server, &too_brief->options, NULL));
    assert_ok(qs_server_drain(first->server, &drained->options, NULL));
    assert_status(await(too_brief), QS_TIMED_OUT);

    const struct fleet_call *late = fleet_call_peer(fleet.client, peer);
    assert_status(fleet_await(late), QS_DRAINING);
    assert_int_equal(late->effect, QS_EFFECT_NONE);
    assert_false(drained->done);
    assert_ok(await(drained));
    assert_ok(fleet_await(begun));
}

/* The simulator cuts TCP's writes short at random, and a worker's last word can be lost so. */
static qs_peer connect_for_a_farewell(void)
{
    fleet_start(sim_one_in(2) ? "rdma://" : "shm://");
    return fleet_peer(fleet.client, first);
}

static void drain_first(void)
{
    struct outcome *drained = outcome_new(0, 0);

    at(first->node);
    assert_ok(qs_server_drain(first->server, &drained->options, NULL));
    assert_ok(await(drained));
}

/* The worker stops before it reads the call, so nothing refuses that. */
static const struct fleet_call *call_and_stop(qs_peer peer)
{
    run_for(10 * QS_MS);
    const struct fleet_call *call = fleet_call_peer(fleet.client, peer);
    service_stop(first);
    assert_status(fleet_await(call), QS_PEER_CLOSED);
    return call;
}

SCENARIO(a_call_that_meets_the_close_after_a_drain_had_no_effect)
{
    qs_peer peer = connect_for_a_farewell();

    drain_first();
    assert_int_equal(call_and_stop(peer)->effect, QS_EFFECT_NONE);
}

/* The first server closes with a call that it cannot tell the caller of, for all that it knows. */
SCENARIO(a_dropped_call_leaves_only_its_own_caller_in_doubt)
{
    qs_peer peer = connect_for_a_farewell();
    qs_peer wronged = fleet_peer(fleet.client, first);

    first->hold_ns = QS_SECOND;
    fleet_call_peer(fleet.client, wronged);
    RUN_UNTIL(first->held == 1);
    service_reopen(first);
    drain_first();
    const struct fleet_call *doubtful = fleet_call_peer(fleet.client, wronged);
    fleet.op_flags = QS_NOW;
    const struct fleet_call *certain = fleet_call_peer(fleet.client, peer);
    service_stop(first);
    fleet_load(0);
    assert_int_equal(doubtful->effect, QS_EFFECT_UNKNOWN);
    assert_int_equal(certain->effect, QS_EFFECT_NONE);
}

SCENARIO(a_worker_goes_on_refusing_once_its_drained_server_has_closed)
{
    fleet_start(fleet_any_scheme());
    fleet_connect(NULL);
    drain_first();
    at(first->node);
    qs_server_close(first->server);
    first->server = NULL;
    for (int i = 0; i < 6; i++)
        assert_ok(fleet_await(fleet_call()));
    assert_int_equal(fleet_stats().retries, 1);
    service_reopen(first);
    RUN_UNTIL(fleet_stats().healthy == FLEET_SIZE);
}

SCENARIO(a_drain_does_not_speak_for_a_later_server)
{
    qs_peer peer = connect_for_a_farewell();

    drain_first();
    service_reopen(first);
    assert_int_equal(call_and_stop(peer)->effect, QS_EFFECT_UNKNOWN);
}

/* The server gives the call up at its deadline, and the caller hears of the close first. */
SCENARIO(a_call_that_ran_and_expired_is_not_said_to_have_had_no_effect)
{
    qs_peer peer = connect_for_a_farewell();

    first->hold_ns = 10 * QS_MS;
    fleet.timeout_ns = 5 * QS_MS;
    const struct fleet_call *call = fleet_call_peer(fleet.client, peer);
    RUN_UNTIL(first->held == 1);
    node_freeze(fleet.client, true);
    service_retire(first);
    node_freeze(fleet.client, false);
    assert_status(fleet_await(call), QS_PEER_CLOSED);
    assert_int_equal(call->effect, QS_EFFECT_UNKNOWN);
}

static qs_status ask_cache(qs_cache *cache)
{
    struct outcome *asked = outcome_new(0, 0);
    qs_cache_stats stats = QS_INIT(qs_cache_stats);

    at(fleet.client);
    assert_ok(qs_cache_stat(cache, &stats, &asked->options, NULL));
    return await(asked);
}

SCENARIO(a_worker_serves_calls_and_a_cache_together)
{
    const qs_cache_server_options options = QS_CACHE_SERVER_OPTIONS(.memory_bytes = 256 * KIB);
    qs_cache_server *node = NULL;
    qs_cache *cache = NULL;

    fleet_start(fleet_any_scheme());
    fleet_open_channel(first->address, NULL);
    assert_ok(qs_cache_open(at(fleet.client), first->address, NULL, &cache));
    first->hold_ns = QS_MS;
    fleet_load(4);
    assert_ok(qs_cache_server_open(at(first->node), &options, &node));
    assert_status(qs_cache_server_open(at(first->node), &options, &(qs_cache_server *){NULL}),
                  QS_BUSY);
    assert_ok(ask_cache(cache));
    RUN_UNTIL(fleet.succeeded > 8);
    fleet_load(0);

    /* Each goes on without the other, in either order. */
    drain_first();
    assert_ok(ask_cache(cache));
    at(first->node);
    qs_server_close(first->server);
    first->server = NULL;
    assert_ok(ask_cache(cache));
    const struct fleet_call *waiting = fleet_call();
    RUN_UNTIL(waiting->ended_ns != 0 || fleet_stats().waiting == 1);
    service_reopen(first);
    assert_ok(ask_cache(cache));
    assert_ok(fleet_await(fleet_call()));
    fleet_load(0);
    at(first->node);
    qs_cache_server_close(node);
    assert_ok(fleet_await(fleet_call()));
    assert_status(ask_cache(cache), QS_NO_METHOD);
}

/* The server in the middle has received the cancel by the time that it closes, and not the call. */
SCENARIO(a_cancel_outlasts_a_server_that_closes_at_once)
{
    fleet_start(fleet_any_scheme());
    qs_peer peer = fleet_peer(fleet.client, first);
    qs_worker *worker = at(first->node);

    qs_server_close(first->server);
    run_for(QS_MS);
    const struct fleet_call *ahead = fleet_call_peer(fleet.client, peer);
    const struct fleet_call *cancelled = fleet_call_peer(fleet.client, peer);
    run_for(QS_MS);
    assert_ok(qs_cancel(at(fleet.client), cancelled->op));
    run_for(QS_MS);
    assert_int_equal(worker_stats(first->node).unexpected_count, 3);

    at(first->node);
    assert_ok(qs_server_open(worker, NULL, &first->server));
    qs_server_close(first->server);
    first->server = NULL;
    run_for(QS_MS);
    assert_int_equal(worker_stats(first->node).unexpected_count, 0);
    if (ahead->ended_ns == 0)
        assert_ok(qs_cancel(at(fleet.client), ahead->op));
    run_for(10 * QS_MS);
    assert_int_equal(cancelled->runs, 0);
}
