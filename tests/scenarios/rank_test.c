/* Traffic takes the best lanes that are up, and lanes come and go with it. */
#include "scene.h"

#define FLAPS 4
#define MESSAGES 16

static qs_transport in_use(const struct pair *pair)
{
    return peer_info(pair->client, pair->to_server).transport;
}

static qs_lane_info lane_info(const struct pair *pair, unsigned index)
{
    qs_lane_info info = QS_INIT(qs_lane_info);

    assert_ok(qs_lane_query(pair->client->worker, pair->to_server, index, &info));
    return info;
}

static struct pair connect_to_wildcard(struct node *server, struct node *client)
{
    assert_ok(qs_listen(at(server), "0.0.0.0:7471", server->address));
    return pair_connect(client, server);
}

/* The client's memory is read, so its NICs send the bytes. */
static void send_much(const struct pair *pair, uint8_t *source)
{
    struct message message = message_start(pair, source, LARGE_BYTES, 1);

    message_expect_intact(&message);
}

static void expect_every_nic_used(const struct pair *pair)
{
    uint8_t *source = pool_buffer(pair->client, LARGE_BYTES);

    send_much(pair, source);
    RUN_UNTIL(peer_info(pair->client, pair->to_server).lanes == SIM_LINKS &&
              peer_info(pair->server, pair->to_client).lanes == SIM_LINKS);
    send_much(pair, source);
    send_much(&(struct pair){pair->server, pair->client, pair->to_client, pair->to_server},
              pool_buffer(pair->server, LARGE_BYTES));
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        assert_true(sim_nic_usage(pair->client->host).bytes_sent[link] >= SLICE_BYTES);
        assert_true(sim_nic_usage(pair->server->host).bytes_sent[link] >= SLICE_BYTES);
    }
}

SCENARIO(a_list_of_two_transports_uses_the_better_whichever_connects_first)
{
    scene_use_one_host();
    struct node *server = node_start(0);
    assert_ok(qs_listen(at(server), "tcp://127.0.0.1:0,shm://ranks", server->address));
    struct pair pair = pair_connect(node_start(0), server);

    RUN_UNTIL(peer_info(pair.client, pair.to_server).lanes == 2 &&
              peer_info(server, pair.to_client).lanes == 2);
    run_for(10 * QS_MS);
    qs_lane_info before = lane_info(&pair, 0);
    pair_expect_working(&pair);
    assert_int_equal(in_use(&pair), QS_TRANSPORT_SHM);
    assert_int_equal(peer_info(server, pair.to_client).transport, QS_TRANSPORT_SHM);
    assert_int_equal(lane_info(&pair, 0).bytes_sent, before.bytes_sent);
    assert_int_equal(lane_info(&pair, 0).bytes_received, before.bytes_received);
}

static void stream_until(const struct pair *pair, qs_transport transport)
{
    struct message messages[MESSAGES];
    uint64_t limit_ns = sim_now_ns() + HANG_GUARD_NS;

    do {
        for (unsigned i = 0; i < MESSAGES; i++) {
            size_t size = i % 4 ? 100 * i : 3 * SLICE_BYTES;
            messages[i] = message_start(pair, scene_alloc(size), size, i);
        }
        for (unsigned i = 0; i < MESSAGES; i++)
            message_expect_intact(&messages[i]);
        assert_true(sim_now_ns() < limit_ns);
        run_for(in_use(pair) == transport ? 0 : LANE_TIMEOUT_NS / 2);
    } while (in_use(pair) != transport);
}

SCENARIO(traffic_falls_back_to_tcp_while_rdma_is_cut_and_returns_each_time)
{
    struct node *server = node_start(0);

    node_listen(server, "", 1);
    struct pair pair = pair_connect(node_start(0), server);
    for (int i = 0; i < FLAPS; i++) {
        assert_int_equal(in_use(&pair), QS_TRANSPORT_RDMA);
        sim_nic_cut(server->host, 0, true);
        stream_until(&pair, QS_TRANSPORT_TCP);
        sim_nic_cut(server->host, 0, false);
        stream_until(&pair, QS_TRANSPORT_RDMA);
        assert_null(strstr(peer_info(pair.client, pair.to_server).choice, "not rdma"));
    }
    assert_int_equal(server->peers_up, 1);
    assert_int_equal(server->peers_down + pair.client->peers_down, 0);
}

SCENARIO(a_lost_first_request_does_not_leave_a_plain_address_on_tcp)
{
    struct node *server = node_start(0);

    node_listen(server, "", 1);
    sim_nic_cut(server->host, 0, true);
    struct pair pair = pair_connect(node_start(0), server);
    assert_true(scene_counted("reached: lost rdma_cm message") > 0);
    assert_int_equal(in_use(&pair), QS_TRANSPORT_TCP);
    sim_nic_cut(server->host, 0, false);
    RUN_UNTIL(in_use(&pair) == QS_TRANSPORT_RDMA);
    pair_expect_working(&pair);
}

SCENARIO(one_plain_address_uses_every_nic_while_it_is_busy)
{
    struct node *server = node_start(0);
    struct pair pair = connect_to_wildcard(server, node_start(0));

    assert_int_equal(worker_stats(server).lanes, 1);
    expect_every_nic_used(&pair);
    RUN_UNTIL(worker_stats(server).lanes == 1 && worker_stats(pair.client).lanes == 1);
    assert_int_equal(worker_stats(server).lane_failures + worker_stats(pair.client).lane_failures,
                     0);
    expect_every_nic_used(&pair);
}

SCENARIO(ports_in_one_subnet_are_told_apart)
{
    sim_share_subnet();
    struct node *server = node_start(0);
    struct pair pair = connect_to_wildcard(server, node_start(0));

    expect_every_nic_used(&pair);
}

SCENARIO(a_host_that_is_named_by_an_address_with_no_rdma_is_reached_by_its_ports)
{
    struct node *server = node_start(0);
    struct node *client = node_start(0);
    qs_peer peer;

    sim_nic_remove(server->host, 0);
    sim_nic_remove(client->host, 0);
    assert_ok(qs_listen(at(server), "0.0.0.0:7471", NULL));
    assert_ok(qs_connect(at(client), "host0:7471", &outcome_new(0, 0)->options, &peer, NULL));
    RUN_UNTIL(peer_info(client, peer).transport == QS_TRANSPORT_RDMA);
}

SCENARIO(a_port_that_cannot_be_reached_harms_nothing)
{
    struct node *server = node_start(0);
    struct pair pair = connect_to_wildcard(server, node_start(0));
    uint8_t *source = pool_buffer(pair.client, LARGE_BYTES);

    pair_cut(&pair, 2, true);
    for (int i = 0; i < 8; i++) {
        send_much(&pair, source);
        run_for(LANE_TIMEOUT_NS);
    }
    assert_true(scene_counted("reached: lost rdma_cm message") > 0);
    assert_int_equal(peer_info(pair.client, pair.to_server).lane_failures, 0);
    assert_string_equal(peer_info(pair.client, pair.to_server).last_failure, "");
}

SCENARIO(light_traffic_takes_the_nics_that_are_near_its_memory)
{
    sim_nics_place_on_nodes();
    sim_set_memory_node(1);
    struct node *server = node_start(0);
    struct pair pair = connect_to_wildcard(server, node_start(0));

    expect_every_nic_used(&pair);
    struct grant grant = grant_start(&pair, 4 * SLICE_BYTES);
    uint8_t *destination = pool_buffer(pair.client, grant.size);
    run_for(QS_MS);
    struct sim_nic_usage before = sim_nic_usage(server->host);
    assert_ok(await(read_start(&pair, &grant, destination, 0)));
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        uint64_t sent = sim_nic_usage(server->host).bytes_sent[link] - before.bytes_sent[link];
        assert_int_equal(sent >= SLICE_BYTES, link >= 2);
    }
}

SCENARIO(a_wide_lane_stays_while_keys_go_through_it)
{
    struct pair pair = pair_start(1, 0);

    send_much(&pair, pool_buffer(pair.client, LARGE_BYTES));
    run_for(10 * QS_MS);
    uint8_t *bytes = pool_buffer(pair.server, 4 * SLICE_BYTES);
    const qs_range ranges[] = {{bytes, SLICE_BYTES}, {bytes + 2 * SLICE_BYTES, SLICE_BYTES}};
    struct grant grant = grant_ranges(&pair, ranges, 2, QS_ACCESS_READ);
    assert_ok(await(read_start(&pair, &grant, scene_alloc(grant.size), 0)));
    run_for(10 * LANE_TIMEOUT_NS);
    node_freeze(pair.server, true);
    assert_ok(await(read_start(&pair, &grant, scene_alloc(grant.size), 0)));

    node_freeze(pair.server, false);
    assert_ok(qs_revoke(at(pair.server), grant.op));
    RUN_UNTIL(worker_stats(pair.server).lanes == 1);
}

SCENARIO(an_idle_peer_pins_one_page)
{
    struct pair first = pair_start(1, 0);
    uint64_t before = sim_nic_usage(first.server->host).pinned_bytes;
    struct pair second = pair_connect(node_start(0), first.server);

    for (unsigned i = 0; i < 40; i++)
        message_start(&second, scene_alloc(4000), 4000, i);
    RUN_UNTIL(worker_stats(first.server).lanes == 3);
    RUN_UNTIL(sim_nic_usage(first.server->host).pinned_bytes > before + 512 * KIB);
    RUN_UNTIL(sim_nic_usage(first.server->host).pinned_bytes == before + 4 * KIB);
}
