/* A server refuses what it cannot start in time, and its callers take turns. */
#include "fleet.h"

static struct service *const first = &fleet.services[0];

static void limit_first(qs_server_options options, uint64_t hold_ns)
{
    first->options = options;
    first->hold_ns = hold_ns;
    service_reopen(first);
}

SCENARIO(a_full_server_hands_a_call_to_another)
{
    fleet_start(fleet_any_scheme());
    bool is_by_bytes = sim_one_in(2);
    limit_first(is_by_bytes ? QS_SERVER_OPTIONS(.max_bytes = 100)
                            : QS_SERVER_OPTIONS(.max_calls = 1),
                10 * QS_SECOND);
    fleet.reply_bytes = is_by_bytes ? 100 : 0;
    fleet_call_peer(fleet.client, fleet_peer(fleet.client, first));
    fleet_connect(NULL);
    for (int i = 0; i < 6; i++) {
        const struct fleet_call *call = fleet_call();

        assert_ok(fleet_await(call));
        assert_true(call->ended_ns - call->started_ns < 110 * QS_MS);
    }
    assert_int_equal(service_stats(first).overloaded, 1);
    assert_int_equal(fleet_state_of(first), QS_SERVER_BUSY);
    fleet_load(0);
}

SCENARIO(a_backlog_is_refused_early_and_a_burst_is_not)
{
    fleet_start(fleet_any_scheme());
    limit_first(QS_SERVER_OPTIONS(.max_calls = 2), 10 * QS_MS);
    fleet_open_channel(first->address, NULL);
    fleet.timeout_ns = QS_SECOND;
    for (int i = 0; i < 60; i++)
        fleet_call();
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);

    for (int i = 0; i < 200; i++)
        fleet_call();
    run_for(300 * QS_MS);
    const struct fleet_call *late = fleet_call();
    assert_status(fleet_await(late), QS_OVERLOADED);
    assert_true(late->ended_ns - late->started_ns < 5 * QS_MS);
    fleet_load(0);
    assert_in_range(fleet.failed, 90, 110);
    for (unsigned i = 0; i < fleet.count; i++) {
        const struct fleet_call *call = &fleet.calls[i];

        if (call->status != QS_OK)
            assert_status(call->status, QS_OVERLOADED);
        assert_int_equal(call->effect, call->status == QS_OK ? QS_EFFECT_DONE : QS_EFFECT_NONE);
    }
}

SCENARIO(a_plain_call_waits_unless_the_server_sets_a_limit)
{
    fleet_start(fleet_any_scheme());
    qs_peer peer = fleet_peer(fleet.client, first);
    fleet.timeout_ns = QS_SECOND;
    limit_first(QS_SERVER_OPTIONS(.max_calls = 1), 450 * QS_MS);
    fleet_call_peer(fleet.client, peer);
    assert_ok(fleet_await(fleet_call_peer(fleet.client, peer)));

    limit_first(QS_SERVER_OPTIONS(.max_calls = 1, .max_wait_ns = 5 * QS_MS), 450 * QS_MS);
    const struct fleet_call *taken = fleet_call_peer(fleet.client, peer);
    assert_status(fleet_await(fleet_call_peer(fleet.client, peer)), QS_OVERLOADED);
    assert_int_equal(taken->ended_ns, 0);
    assert_ok(fleet_await(taken));
}

/* The simulator's TCP has buffers so small that a backlog stays with its sender. */
static const char *roomy_scheme(void)
{
    return sim_one_in(2) ? "rdma://" : "shm://";
}

/* Its handlers answer at once, so the server is never full, and calls wait as unread messages. */
SCENARIO(a_server_that_falls_behind_refuses_stale_calls)
{
    fleet_start(roomy_scheme());
    limit_first(QS_SERVER_OPTIONS(.max_wait_ns = 20 * QS_MS), 0);
    qs_peer peer = fleet_peer(fleet.client, first);
    first->node->poll_every_ns = 10 * QS_MS;
    for (int i = 0; i < 1000; i++)
        fleet_call_peer(fleet.client, peer);
    fleet_load(0);
    assert_true(fleet.succeeded > 0 && fleet.failed > 0);
    assert_int_equal(service_stats(first).overloaded, fleet.failed);
}

SCENARIO(one_callers_backlog_does_not_hold_up_another)
{
    fleet_start(roomy_scheme());
    struct node *other = node_start(0);
    qs_peer flooding = fleet_peer(fleet.client, first);
    qs_peer polite = fleet_peer(other, first);
    if (sim_one_in(2))
        limit_first(QS_SERVER_OPTIONS(.max_calls = 4), QS_MS);
    first->node->poll_every_ns = QS_MS;
    for (int i = 0; i < 2000; i++)
        fleet_call_peer(fleet.client, flooding);
    RUN_UNTIL(worker_stats(first->node).unexpected_count > 500);
    unsigned handled = first->handled;
    const struct fleet_call *call = fleet_call_peer(other, polite);
    assert_ok(fleet_await(call));
    assert_in_range(call->turn, handled, handled + 150);
    fleet_load(0);
    assert_int_equal(fleet.failed, 0);
}
