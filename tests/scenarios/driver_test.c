/* Drivers that will not stop, and devices that vanish. */
#include "scene.h"

#define DEADLINE_NS (5 * QS_MS)
#define STALL_NS (100 * QS_MS)
#define CANARY 0xa5a5

/* A read whose data is still under way at its deadline, beside a peer that has no trouble. */
struct stalled_read {
    struct pair pair;
    struct pair bystander;
    struct grant grant;
    uint8_t *destination;
    struct outcome *outcome;
};

static struct stalled_read stall_read(enum sim_driver_fault fault)
{
    struct stalled_read read = {pair_start(1, 0)};
    struct node *client = read.pair.client;
    struct node *other = node_start(0);
    struct sim_path *back = sim_path(read.pair.server->host, client->host, 0);
    uint64_t usual_ns = back->delay_ns;

    node_listen(other, "rdma://", 1);
    read.bystander = pair_connect(client, other);
    read.grant = grant_start(&read.pair, 4 * SLICE_BYTES);
    grant_expect_working(&read.pair, &read.grant);
    read.destination = pool_buffer(client, read.grant.size);
    run_for(QS_MS);

    sim_nic_set_driver(client->host, 0, fault);
    back->delay_ns = STALL_NS;
    read.outcome = read_start(&read.pair, &read.grant, read.destination, DEADLINE_NS);
    run_for(DEADLINE_NS / 2);
    back->delay_ns = usual_ns;
    assert_true(sim_nic_in_flight(client->host, 0) >= 4);
    return read;
}

static void expect_quiet_timeout(const struct stalled_read *read)
{
    assert_status(await(read->outcome), QS_TIMED_OUT);
    fill(read->destination, read->grant.size, CANARY);
    run_for(2 * STALL_NS);
    assert_true(holds(read->destination, read->grant.size, CANARY));
}

static void expect_bystander_unharmed(const struct stalled_read *read)
{
    pair_expect_working(&read->bystander);
    assert_int_equal(peer_info(read->pair.client, read->bystander.to_server).lane_failures, 0);
}

SCENARIO(a_driver_that_never_flushes_costs_only_a_grace)
{
    struct stalled_read read = stall_read(SIM_DRIVER_NEVER_FLUSHES);
    uint64_t start_ns = sim_now_ns();

    RUN_UNTIL(scene_counted("fault: a driver withholds a flush") > 0);
    assert_false(read.outcome->done);
    expect_bystander_unharmed(&read);
    await(read.outcome);
    /* One grace for the slices and one for the flush, with a third for the helper thread. */
    assert_true(sim_now_ns() - start_ns < DEADLINE_NS + 3 * GRACE_NS);
    expect_quiet_timeout(&read);

    assert_int_equal(read.pair.client->stuck_events, 0);
    grant_expect_working(&read.pair, &read.grant);
}

static struct stalled_read stick_read(void)
{
    struct stalled_read read = stall_read(SIM_DRIVER_STUCK);

    RUN_UNTIL(read.pair.client->stuck_events > 0);
    assert_true(scene_counted("fault: a stuck driver keeps a queue pair") > 0);
    run_for(2 * LANE_TIMEOUT_NS);
    assert_false(read.outcome->done);
    /* It was right to wait: the queue pair ran on, and wrote after the deadline. */
    for (size_t offset = 0; offset < read.grant.size; offset += SLICE_BYTES)
        assert_memory_equal(read.destination + offset, read.grant.bytes + offset, KIB);
    return read;
}

SCENARIO(a_stuck_driver_is_reported_and_holds_only_its_own_operation)
{
    struct stalled_read read = stick_read();

    assert_status(qs_free(at(read.pair.client), read.destination), QS_BUSY);
    expect_bystander_unharmed(&read);
    assert_false(read.outcome->done);

    sim_nic_set_driver(read.pair.client->host, 0, SIM_DRIVER_SOUND);
    expect_quiet_timeout(&read);
    assert_ok(qs_free(at(read.pair.client), read.destination));
    grant_expect_working(&read.pair, &read.grant);
}

SCENARIO(a_worker_does_not_close_until_its_stuck_driver_recovers)
{
    struct stalled_read read = stick_read();
    struct node *client = read.pair.client;

    assert_status(qs_worker_close(at(client)), QS_STUCK);
    run_for(LANE_TIMEOUT_NS);
    assert_false(read.outcome->done);
    assert_status(qs_worker_close(at(client)), QS_STUCK);

    sim_nic_set_driver(client->host, 0, SIM_DRIVER_SOUND);
    node_stop(client);
}

static void vanish_and_return(const struct pair *pair, const struct node *owner)
{
    struct grant grant = grant_start(pair, LARGE_BYTES);
    uint8_t *destination = pool_buffer(pair->client, LARGE_BYTES);

    grant_expect_working(pair, &grant);
    struct outcome *read = read_start(pair, &grant, destination, 0);
    struct message message = message_start(pair, scene_alloc(LARGE_BYTES), LARGE_BYTES, 1);
    RUN_UNTIL(sim_nic_in_flight(pair->client->host, 0) > 2 &&
              sim_nic_in_flight(pair->server->host, 0) > 2);

    sim_nic_remove(owner->host, 0);
    RUN_UNTIL(peer_info(pair->client, pair->to_server).lanes == 0);
    run_for(2 * LANE_TIMEOUT_NS);
    assert_true(scene_counted("reached: destroy after device removal") > 0);
    assert_false(read->done || message.received->done);

    sim_nic_restore(owner->host, 0);
    assert_ok(await(read));
    assert_memory_equal(destination, grant.bytes, LARGE_BYTES);
    message_expect_intact(&message);
    grant_expect_working(pair, &grant);
    assert_int_equal(pair->client->peers_down + pair->server->peers_down, 0);
}

SCENARIO(a_listener_serves_again_when_its_device_returns)
{
    struct pair pair = pair_start(1, 0);

    vanish_and_return(&pair, pair.server);
    struct pair newcomer = pair_connect(node_start(0), pair.server);
    pair_expect_working(&newcomer);
}

SCENARIO(a_client_goes_on_when_its_device_returns)
{
    struct pair pair = pair_start(1, 0);

    vanish_and_return(&pair, pair.client);
}
