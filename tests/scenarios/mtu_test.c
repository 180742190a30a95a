/* Ports whose MTUs differ, and paths that drop large packets though both ports take them. */
#include "scene.h"

#define JUMBO_BYTES 4096
#define TOO_LARGE "fault: a packet is too large for its path"

struct ends {
    struct node *client;
    struct node *server;
};

static struct ends start_with_mtus(uint32_t client_bytes, uint32_t server_bytes)
{
    struct node *server = node_start(0);
    struct ends ends = {node_start(0), server};

    sim_nics_set_mtu(ends.client->host, client_bytes);
    sim_nics_set_mtu(server->host, server_bytes);
    return ends;
}

static struct pair expect_working_rdma(struct ends ends, const char *scheme)
{
    node_listen(ends.server, scheme, 1);
    struct pair pair = pair_connect(ends.client, ends.server);
    struct pair reversed = pair_reversed(&pair);
    struct grant grants[] = {grant_start(&pair, 64 * KIB), grant_start(&reversed, 64 * KIB)};

    pair_expect_working(&pair);
    grant_expect_working(&pair, &grants[0]);
    grant_expect_working(&reversed, &grants[1]);
    assert_int_equal(peer_info(ends.client, pair.to_server).transport, QS_TRANSPORT_RDMA);
    assert_int_equal(peer_info(ends.client, pair.to_server).lane_failures, 0);
    return pair;
}

SCENARIO(ports_with_different_mtus_use_the_smaller)
{
    expect_working_rdma(start_with_mtus(JUMBO_BYTES, 1024), "rdma://");
    expect_working_rdma(start_with_mtus(1024, JUMBO_BYTES), "rdma://");
    assert_int_equal(scene_counted(TOO_LARGE), 0);
}

SCENARIO(a_path_that_drops_large_packets_either_way_works_with_smaller_ones)
{
    struct ends outward = start_with_mtus(JUMBO_BYTES, JUMBO_BYTES);
    struct ends homeward = start_with_mtus(JUMBO_BYTES, JUMBO_BYTES);

    sim_nics_narrow_paths_to(outward.server->host, 1400);
    expect_working_rdma(outward, "rdma://");
    uint64_t dropped = scene_counted(TOO_LARGE);
    assert_true(dropped > 0);

    sim_nics_narrow_paths_to(homeward.client->host, 500);
    expect_working_rdma(homeward, "");
    assert_true(scene_counted(TOO_LARGE) > dropped);
}

SCENARIO(a_path_that_narrows_under_a_transfer_costs_each_lane_once)
{
    struct pair pair = expect_working_rdma(start_with_mtus(JUMBO_BYTES, JUMBO_BYTES), "rdma://");
    uint64_t lanes = worker_stats(pair.client).lanes;
    struct grant grant = grant_start(&pair, 64 * KIB);
    sim_nics_narrow_paths_to(pair.server->host, 1024);
    grant_expect_working(&pair, &grant);
    assert_in_range(peer_info(pair.client, pair.to_server).lane_failures, 1, lanes);
}

SCENARIO(a_narrow_path_is_remembered_for_a_while_and_only_for_its_host)
{
    struct ends ends = start_with_mtus(JUMBO_BYTES, JUMBO_BYTES);
    struct node *other = node_start(0);

    sim_nics_narrow_paths_to(ends.server->host, 1024);
    expect_working_rdma(ends, "rdma://");
    uint64_t dropped = scene_counted(TOO_LARGE);
    pair_connect(ends.client, ends.server);
    assert_int_equal(scene_counted(TOO_LARGE), dropped);

    sim_nics_set_mtu(other->host, JUMBO_BYTES);
    sim_nics_narrow_paths_to(other->host, 1024);
    expect_working_rdma((struct ends){ends.client, other}, "rdma://");
    assert_true(scene_counted(TOO_LARGE) > dropped);

    dropped = scene_counted(TOO_LARGE);
    run_for(60 * QS_SECOND);
    pair_connect(ends.client, ends.server);
    assert_true(scene_counted(TOO_LARGE) > dropped);
}
