/* What devices differ in, and what they have to say. */
#include "scene.h"

#define PIECES 64

static struct sim_nic_usage usage(const struct node *node)
{
    return sim_nic_usage(node->host);
}

/* Moves enough that the pair has a wide lane beside its narrow one. */
static void widen(const struct pair *pair)
{
    struct message message =
        message_start(pair, pool_buffer(pair->client, LARGE_BYTES), LARGE_BYTES, 1);

    message_expect_intact(&message);
    run_for(10 * QS_MS);
    assert_int_equal(worker_stats(pair->client).lanes, 2);
}

SCENARIO(short_messages_go_inline_whatever_the_devices_limit)
{
    struct pair pair = pair_start(1, 0);

    widen(&pair);
    uint64_t before = usage(pair.client).inline_sends;
    struct message message = message_start(&pair, scene_alloc(80), 80, 1);
    message_expect_intact(&message);
    assert_true(usage(pair.client).inline_sends > before);
    assert_int_equal(worker_stats(pair.client).lane_failures, 0);
}

SCENARIO(payloads_get_relaxed_ordering_and_lanes_get_vectors_of_their_own)
{
    struct pair pair = pair_start(1, 0);

    widen(&pair);
    /* All but the scratch page, whose reads must not pass the writes that they flush. */
    assert_int_equal(usage(pair.client).registered_bytes - usage(pair.client).relaxed_bytes, 4096);
    assert_int_equal(__builtin_popcountll(usage(pair.client).completion_vectors), 2);
}

SCENARIO(one_request_moves_several_pieces)
{
    const size_t size = 100;
    struct pair pair = pair_start(1, 0);
    struct grant grant = grant_start(&pair, PIECES * size);
    uint8_t *local = pool_buffer(pair.client, 2 * grant.size);
    qs_piece pieces[PIECES];

    widen(&pair);
    fill(grant.bytes, grant.size, 3);
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = (qs_piece){&grant.remote, i * size, local + 2 * i * size, size};
    struct outcome *read = outcome_new(0, 0);
    assert_ok(qs_readv(at(pair.client), pair.to_server, pieces, PIECES, &read->options, NULL));
    assert_ok(await(read));
    memset(grant.bytes, 0, grant.size);
    struct outcome *write = outcome_new(0, 0);
    assert_ok(qs_writev(at(pair.client), pair.to_server, pieces, PIECES, &write->options, NULL));
    assert_ok(await(write));

    assert_true(holds(grant.bytes, grant.size, 3));
    /* erdma reads into one piece, and takes its writes through the stream. */
    assert_true(usage(pair.client).most_pieces > 1 || scene_profile() == SIM_ERDMA);
}

SCENARIO(a_write_is_in_memory_when_it_completes_and_when_its_notification_comes)
{
    struct pair pair = pair_start(2, 0);

    sim_nics_set_counting(pair.server->host, SIM_COUNTS_PACKETS); /* Or writes take the stream. */
    struct grant grant = grant_start(&pair, 6 * SLICE_BYTES);
    uint8_t *source = pool_buffer(pair.client, grant.size);

    grant_expect_working(&pair, &grant);
    sim_nics_delay_placement(pair.server->host, 100 * QS_MS);
    assert_ok(await(write_start(&pair, &grant, fill(source, grant.size, 1), 0)));
    assert_true(holds(grant.bytes, grant.size, 1));

    struct outcome *notified = outcome_new(0, 0);
    struct outcome *write = outcome_new(0, QS_NOTIFY);
    assert_ok(qs_recv(at(pair.server), pair.to_client, 0, NULL, 0, &notified->options, NULL));
    assert_ok(qs_write(at(pair.client), pair.to_server, &grant.remote, 0,
                       fill(source, grant.size, 2), grant.size, &write->options, NULL));
    assert_ok(await(notified));
    assert_true(holds(grant.bytes, grant.size, 2));
    assert_true(scene_counted("fault: a WRITE is acknowledged before it is in memory") > 0);
}

SCENARIO(windows_that_cannot_be_bound_are_given_up)
{
    struct pair pair = pair_start(1, 0);
    bool has_windows = sim_profile_has_sound_windows(scene_profile());

    sim_nics_refuse(pair.server->host, "binding a window");
    for (int i = 0; i < 3; i++) {
        struct grant grant = grant_start(&pair, 2 * SLICE_BYTES);
        grant_expect_working(&pair, &grant);
    }
    assert_int_equal(scene_counted("fault: a bind fails"), has_windows);
    assert_int_equal(worker_stats(pair.server).lane_failures, has_windows);
}

SCENARIO(a_read_only_mapping_is_registered_once)
{
    struct pair pair = pair_start(1, 0);
    uint8_t *bytes = fill(scene_alloc(LARGE_BYTES), LARGE_BYTES, 5);
    uint64_t before = usage(pair.client).pinned_bytes;
    qs_region region;

    sim_nics_protect(bytes, LARGE_BYTES);
    assert_ok(qs_register(at(pair.client), bytes, LARGE_BYTES, NULL, &region));
    assert_true(scene_counted("fault: read-only memory cannot be pinned for writing") > 0);
    assert_int_equal(usage(pair.client).pinned_bytes - before, LARGE_BYTES);

    struct message message = message_start(&pair, bytes, LARGE_BYTES, 5);
    message_expect_intact(&message);
    struct grant grant = grant_start(&pair, LARGE_BYTES);
    assert_ok(await(write_start(&pair, &grant, bytes, 0)));
    assert_true(holds(grant.bytes, grant.size, 5));
    assert_int_equal(worker_stats(pair.client).lane_failures, 0);
}

SCENARIO(deregistering_unpins_before_it_returns)
{
    struct pair pair = pair_start(1, 0);
    uint64_t before = usage(pair.client).pinned_bytes;
    qs_region region;

    assert_ok(qs_register(at(pair.client), scene_alloc(MIB), MIB, NULL, &region));
    assert_int_equal(usage(pair.client).pinned_bytes - before, MIB);
    node_freeze(pair.client, true); /* So that no helper thread can do it. */
    assert_ok(qs_deregister(at(pair.client), region));
    assert_int_equal(usage(pair.client).pinned_bytes, before);
}

SCENARIO(a_region_that_is_given_up_in_use_is_unpinned_after_its_last_operation)
{
    struct pair pair = pair_start(1, 0);
    struct grant grant = grant_start(&pair, SLICE_BYTES);
    uint8_t *bytes = scene_alloc(MIB);
    uint64_t before = usage(pair.client).pinned_bytes;
    qs_region region;

    fill(grant.bytes, grant.size, 9);
    assert_ok(qs_register(at(pair.client), bytes, MIB, NULL, &region));
    struct outcome *read = read_start(&pair, &grant, bytes, 0);
    assert_status(qs_deregister(at(pair.client), region), QS_BUSY);
    assert_ok(qs_deregister_when_idle(at(pair.client), region));
    assert_status(qs_deregister_when_idle(at(pair.client), region), QS_STALE);
    assert_int_equal(usage(pair.client).pinned_bytes - before, MIB);

    assert_ok(await(read));
    assert_true(holds(bytes, grant.size, 9));
    RUN_UNTIL(usage(pair.client).pinned_bytes == before);
}

SCENARIO(stages_are_not_registered_again_for_a_few_busy_peers)
{
    struct pair pairs[6] = {pair_start(1, 0)};
    struct grant grants[COUNT_OF(pairs)];
    struct node *client = pairs[0].client;
    uint64_t warm = 0;

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (i > 0) {
            struct node *server = node_start(0);
            node_listen(server, "rdma://", 1);
            pairs[i] = pair_connect(client, server);
        }
        grants[i] = grant_start(&pairs[i], SLICE_BYTES);
        pair_delay(&pairs[i], 0, QS_MS);
    }
    run_for(10 * QS_MS);
    for (int round = 0; round < 4; round++) {
        struct outcome *reads[COUNT_OF(pairs)];
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            reads[i] = read_start(&pairs[i], &grants[i], scene_alloc(SLICE_BYTES), 0);
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            assert_ok(await(reads[i]));
        warm = round == 0 ? usage(client).registrations : warm;
    }
    assert_int_equal(usage(client).registrations, warm);
    uint64_t pinned = usage(client).pinned_bytes;
    RUN_UNTIL(usage(client).pinned_bytes < pinned);
}

SCENARIO(a_port_that_goes_down_loses_its_lane_at_once)
{
    struct pair pair = pair_start(2, 0);

    pair_cut(&pair, 0, true);
    sim_nic_announce_port(pair.client->host, 0, false);
    assert_int_equal(usage(pair.client).unread_events, 1);
    run_for(QS_MS);
    assert_int_equal(usage(pair.client).unread_events, 0);
    qs_peer_info info = peer_info(pair.client, pair.to_server);
    assert_int_equal(info.lanes, 1);
    assert_non_null(strstr(info.last_failure, "port error"));
    pair_expect_working(&pair);
}

SCENARIO(a_forked_child_opens_the_device_for_itself)
{
    struct pair pair = pair_start(1, 0);

    scene_use_one_host();
    struct node *child = node_start(0);
    sim_nics_inherit(child->process, pair.server->process);
    assert_true(scene_counted("reached: a child inherits a device context") > 0);
    node_listen(pair.client, "rdma://", 1);
    struct pair back = pair_connect(child, pair.client);
    pair_expect_working(&back);
}

SCENARIO(iwarp_is_passed_over_and_the_reason_is_given)
{
    struct node *server = node_start(0);
    struct node *client = node_start(0);

    for (unsigned link = 0; link < SIM_LINKS; link++) {
        sim_nic_use_iwarp(server->host, link);
        sim_nic_use_iwarp(client->host, link);
    }
    assert_status(qs_listen(at(server), "rdma://10.0.0.1:0", NULL), QS_NO_DEVICE);
    assert_non_null(strstr(qs_last_error(), "iWARP"));
    assert_ok(qs_listen(at(server), "0.0.0.0:7471", server->address));
    struct pair pair = pair_connect(client, server);
    qs_peer_info info = peer_info(client, pair.to_server);
    assert_int_equal(info.transport, QS_TRANSPORT_TCP);
    assert_non_null(strstr(info.choice, "iWARP"));
    pair_expect_working(&pair);
}

SCENARIO(a_wildcard_beside_an_iwarp_port_still_listens_on_the_others)
{
    struct node *server = node_start(0);
    struct node *client = node_start(0);

    sim_nic_use_iwarp(server->host, 0);
    sim_nic_use_iwarp(client->host, 0);
    assert_ok(qs_listen(at(server), "0.0.0.0:7471", server->address));
    struct pair pair = pair_connect(client, server);
    RUN_UNTIL(peer_info(client, pair.to_server).transport == QS_TRANSPORT_RDMA);
    pair_expect_working(&pair);
}
