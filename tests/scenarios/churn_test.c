/*
 * Calls of every kind go through a channel while its servers are killed, drained, closed, frozen
 * and cut off at random. fleet.c checks each call: above all, that none runs twice unless it may.
 */
#include "fleet.h"

#define ROUNDS 60

static void call_at_random(void)
{
    static const uint64_t flags[] = {0, 0, 0, QS_IDEMPOTENT, QS_IDEMPOTENT | QS_HEDGED};

    fleet.flags = flags[sim_random_below(COUNT_OF(flags))];
    fleet.op_flags = sim_one_in(8) ? QS_FAIL_FAST : 0;
    fleet.timeout_ns = sim_one_in(3) ? 1 + sim_random_below(20 * QS_MS) : 3 * QS_SECOND;
    fleet.reply_bytes = sim_one_in(3) ? 1 + sim_random_below(20000) : 0;
    fleet_call();
}

static void cancel_at_random(void)
{
    const struct fleet_call *call = &fleet.calls[fleet.count - 1 - sim_random_below(4)];

    if (call->ended_ns == 0)
        assert_ok(qs_cancel(at(fleet.client), call->op));
}

static void set_cut(const struct service *service, bool is_cut)
{
    sim_path(service->node->host, fleet.client->host, 0)->cut = is_cut;
    sim_path(fleet.client->host, service->node->host, 0)->cut = is_cut && sim_one_in(2);
}

/* The drain may not finish, since the close does not wait for long. */
static void drain_in_haste(struct service *service)
{
    struct outcome *drained = outcome_new(1 + sim_random_below(10 * QS_MS), 0);

    at(service->node);
    assert_ok(qs_server_drain(service->server, &drained->options, NULL));
    await(drained);
    for (uint64_t left = sim_random_below(4); left > 0; left--)
        call_at_random();
    service_stop(service);
}

static void replace_server(struct service *service)
{
    service->options.max_calls = 1 + (uint32_t)sim_random_below(8);
    service->options.max_wait_ns = sim_one_in(3) ? QS_MS : 0;
    service_reopen(service);
}

static void disturb(struct service *service)
{
    if (service->node->frozen) {
        node_freeze(service->node, false);
        return;
    }
    set_cut(service, false);
    switch (sim_random_below(9)) {
    case 0:
        service_kill(service);
        break;
    case 1:
        service_stop(service);
        break;
    case 2:
    case 3:
        drain_in_haste(service);
        break;
    case 4:
        node_freeze(service->node, true);
        break;
    case 5:
        set_cut(service, service->node->host != fleet.client->host);
        break;
    case 6:
        sim_reset_connections(service->node->process);
        break;
    default:
        replace_server(service);
    }
    if (!service->node)
        service_start(service);
}

SCENARIO(no_call_runs_twice_unless_it_is_idempotent)
{
    unsigned repeated = 0;
    unsigned in_doubt = 0;

    fleet_start(fleet_any_scheme());
    fleet_connect(&QS_CHANNEL_OPTIONS(.retry_percent = 100, .hedge_ns = 2 * QS_MS));
    for (int round = 0; round < ROUNDS; round++) {
        struct service *service = &fleet.services[sim_random_below(FLEET_SIZE)];

        service->hold_ns = sim_one_in(4) ? 0 : sim_random_below(10 * QS_MS);
        for (uint64_t left = 4 + sim_random_below(12); left > 0; left--)
            call_at_random();
        run_for(sim_random_below(sim_one_in(2) ? 50 * QS_US : QS_MS));
        cancel_at_random();
        disturb(service);
        run_for(sim_random_below(sim_one_in(4) ? 700 * QS_MS : 20 * QS_MS));
    }
    for (size_t i = 0; i < FLEET_SIZE; i++) {
        node_freeze(fleet.services[i].node, false);
        set_cut(&fleet.services[i], false);
    }
    fleet_load(0);
    RUN_UNTIL(fleet_stats().healthy == FLEET_SIZE);
    for (const struct fleet_call *call = fleet.calls; call < fleet.calls + fleet.count; call++) {
        repeated += call->runs > 1;
        in_doubt += !call->flags && call->runs > 0 && call->status != QS_OK;
    }
    assert_true(repeated > 0 && in_doubt > 0 && fleet_stats().retries > 0);
}
