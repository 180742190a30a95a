/* Clients of a directory, while a node or the directory itself is out of service. */
#include "cluster.h"

#define NODES 3
#define BLOCK_BYTES KIB
#define BLOCKS 30
/* Far less than any wait for a node or the directory. */
#define PROMPT_NS (NODE_TIMEOUT_NS / 10)

struct cluster {
    struct holder holders[NODES];
    struct client client;
};

static struct holder start(unsigned number, unsigned threads, bool has_disk)
{
    static const char *const disks[NODES] = {"first", "second", "third"};

    /* The listing outlives a short outage, so that it is the client that has to cope. */
    return holder_start_with(number, threads,
                             QS_CACHE_SERVER_OPTIONS(.memory_bytes = MIB,
                                                     .listing_ns = 5 * QS_SECOND,
                                                     .disk = has_disk ? disks[number] : NULL,
                                                     .disk_bytes = has_disk ? 16 * MIB : 0),
                             true);
}

static struct cluster *cluster_start(bool has_disks)
{
    struct cluster *cluster = scene_alloc(sizeof(*cluster));

    for (unsigned i = 0; i < NODES; i++)
        cluster->holders[i] = start(i, 1, has_disks);
    cluster->client = client_start(SIM_DIRECTORY);
    assert_ok(put_blocks(&cluster->client, 0, BLOCKS, BLOCK_BYTES));
    return cluster;
}

/* A fetch, a prefix query and a put all work, with no wait. */
static void expect_prompt_service(const struct client *client, size_t hits, unsigned new_key)
{
    uint64_t began_ns = sim_now_ns();

    assert_int_equal(fetch_blocks(client, 0, BLOCKS, BLOCK_BYTES), hits);
    assert_int_equal(prefix_length(client, 0, BLOCKS) == BLOCKS, hits == BLOCKS);
    assert_ok(put_blocks(client, new_key, BLOCKS, BLOCK_BYTES));
    assert_int_equal(fetch_blocks(client, new_key, BLOCKS, BLOCK_BYTES), BLOCKS);
    assert_in_range(sim_now_ns() - began_ns, 0, 4 * PROMPT_NS);
}

CACHE_TEST(killed_node_costs_misses_that_are_counted_and_no_wait, 2)
{
    struct cluster *cluster = cluster_start(false);
    uint64_t lost = holder_stats(&cluster->holders[1]).blocks;

    assert_in_range(lost, 1, BLOCKS - 1);
    holder_kill(&cluster->holders[1]);
    expect_prompt_service(&cluster->client, BLOCKS - lost, 100);
    const qs_cache_stats stats = client_stats(&cluster->client);
    assert_int_equal(sim_directory_nodes(), NODES);
    assert_true(stats.nodes == NODES - 1 && stats.unreachable_nodes == 1);
    assert_int_equal(stats.misses, lost);
    assert_int_equal(stats.unreachable, 2 * lost);

    /* What was put meanwhile is still found when its home is back. */
    cluster->holders[1] = start(1, 1, false);
    assert_int_equal(fetch_blocks(&cluster->client, 100, BLOCKS, BLOCK_BYTES), BLOCKS);
    run_for(NODE_TIMEOUT_NS); /* For the probe that finds it. */
    assert_int_equal(client_stats(&cluster->client).nodes, NODES);
}

CACHE_TEST(frozen_node_is_waited_for_once_and_used_again_when_it_wakes, 1)
{
    struct cluster *cluster = cluster_start(false);
    uint64_t lost = holder_stats(&cluster->holders[1]).blocks;
    uint64_t began_ns = sim_now_ns();

    holder_freeze(&cluster->holders[1], true);
    assert_int_equal(fetch_blocks(&cluster->client, 0, BLOCKS, BLOCK_BYTES), BLOCKS - lost);
    assert_in_range(sim_now_ns() - began_ns, NODE_TIMEOUT_NS, 2 * NODE_TIMEOUT_NS);
    expect_prompt_service(&cluster->client, BLOCKS - lost, 100);
    holder_freeze(&cluster->holders[1], false);
    run_for(PROMPT_NS);
    expect_prompt_service(&cluster->client, BLOCKS, 200);
}

CACHE_TEST(frozen_node_is_found_out_by_requests_that_are_all_in_a_hurry, 1)
{
    struct cluster *cluster = cluster_start(false);
    uint64_t lost = holder_stats(&cluster->holders[1]).blocks;
    struct batch *query = batch_new(&cluster->client, 0, BLOCKS, 1);

    holder_freeze(&cluster->holders[1], true);
    batch_start(&cluster->client, qs_cache_exists, query, NODE_TIMEOUT_NS / 2);
    assert_ok(await(query->outcome));
    assert_int_equal(query->outcome->event.size, BLOCKS - lost);
    run_for(NODE_TIMEOUT_NS + PROMPT_NS);
    expect_prompt_service(&cluster->client, BLOCKS - lost, 100);
}

CACHE_TEST(deletion_fails_only_for_blocks_that_a_node_out_of_reach_may_have, 1)
{
    struct cluster *cluster = cluster_start(false);
    uint64_t lost = holder_stats(&cluster->holders[1]).blocks;
    struct batch *removal = batch_new(&cluster->client, 0, BLOCKS, 1);

    run_for(62 * QS_SECOND);
    holder_freeze(&cluster->holders[1], true);
    assert_status(batch_run(&cluster->client, qs_cache_delete, removal), QS_UNREACHABLE);
    assert_int_equal(removal->outcome->event.size, BLOCKS - lost);
    assert_status(batch_run(&cluster->client, qs_cache_delete, removal), QS_UNREACHABLE);
}

CACHE_TEST(put_fails_at_once_and_says_why_when_every_node_is_down, 1)
{
    struct cluster *cluster = cluster_start(false);

    for (unsigned i = 0; i < NODES; i++)
        holder_kill(&cluster->holders[i]);
    uint64_t began_ns = sim_now_ns();
    assert_int_equal(fetch_blocks(&cluster->client, 0, BLOCKS, BLOCK_BYTES), 0);
    assert_status(put_blocks(&cluster->client, 0, 1, BLOCK_BYTES), QS_UNREACHABLE);
    assert_in_range(sim_now_ns() - began_ns, 0, 4 * PROMPT_NS);
    const qs_cache_stats stats = client_stats(&cluster->client);
    assert_true(stats.misses == BLOCKS && stats.unreachable == BLOCKS);
}

/* Puts and fetches without a pause, from its own callbacks. Any failure or stall fails the test. */
struct traffic {
    const struct client *client;
    struct batch *batch;
    unsigned next_key;
    uint64_t began_ns;
    bool is_stopping;
    bool has_stopped;
};

static void traffic_goes_on(qs_worker *worker, const qs_event *event)
{
    struct traffic *traffic = event->user;
    bool puts = traffic->next_key == 0 || sim_one_in(2);

    assert_ok(event->status);
    assert_in_range(sim_now_ns() - traffic->began_ns, 0, NODE_TIMEOUT_NS / 2);
    if (traffic->batch)
        assert_ok(qs_free(worker, traffic->batch->bytes));
    traffic->has_stopped = traffic->is_stopping;
    if (traffic->has_stopped)
        return;
    traffic->began_ns = sim_now_ns();
    if (puts) {
        traffic->batch = put_start(traffic->client, traffic->next_key, 4, BLOCK_BYTES, 1);
        traffic->next_key += 4;
    } else {
        traffic->batch = batch_new(traffic->client, (unsigned)sim_random_below(traffic->next_key),
                                   4, BLOCK_BYTES);
        batch_start(traffic->client, qs_cache_fetch, traffic->batch, 0);
    }
    assert_ok(qs_redirect(worker, traffic->batch->op, traffic_goes_on, traffic));
}

/* Each node comes back with another number of workers. */
CACHE_TEST(rolling_restart_stalls_and_fails_no_request_and_with_disks_loses_no_block, 2)
{
    struct cluster *cluster = cluster_start(true);
    struct traffic traffic = {&cluster->client, .began_ns = sim_now_ns()};

    traffic_goes_on(at(cluster->client.node), &(qs_event){.user = &traffic});
    for (unsigned i = 0; i < NODES; i++) {
        run_for(10 * QS_MS);
        assert_ok(holder_drain(&cluster->holders[i]));
        holder_stop(&cluster->holders[i]);
        run_for(10 * QS_MS);
        cluster->holders[i] = start(i, 1 + (i + 1) % MAX_THREADS, true);
    }
    traffic.is_stopping = true;
    RUN_UNTIL(traffic.has_stopped);
    assert_true(traffic.next_key > 2 * BLOCKS);
    RUN_UNTIL(fetch_blocks(&cluster->client, 0, traffic.next_key, BLOCK_BYTES) == traffic.next_key);
    assert_true(client_stats(&cluster->client).disk_hits > 0);
}

CACHE_TEST(client_of_one_node_waits_through_its_restart_and_finds_its_blocks, 1)
{
    const qs_cache_server_options options =
        QS_CACHE_SERVER_OPTIONS(.memory_bytes = MIB, .disk = "only", .disk_bytes = 16 * MIB);
    struct holder holder = holder_start_with(0, 3, options, false);
    struct client client = client_start(holder.node->address);
    struct batch *fetch = batch_new(&client, 0, BLOCKS, BLOCK_BYTES);

    assert_ok(put_blocks(&client, 0, BLOCKS, BLOCK_BYTES));
    assert_ok(holder_drain(&holder));
    batch_start(&client, qs_cache_fetch, fetch, 0);
    run_for(PROMPT_NS);
    holder_stop(&holder);
    run_for(PROMPT_NS);
    holder = holder_start_with(0, 2, options, false);
    assert_ok(await(fetch->outcome));
    expect_blocks(fetch);
    assert_int_equal(client_stats(&client).workers, 2);
}

CACHE_TEST_ONCE(deletion_does_not_seem_to_succeed_while_a_node_with_a_disk_is_away, 1)
{
    struct cluster *cluster = cluster_start(true);
    uint64_t away = holder_stats(&cluster->holders[2]).blocks;
    struct batch *removal = batch_new(&cluster->client, 0, BLOCKS, 1);

    assert_ok(holder_drain(&cluster->holders[2]));
    holder_stop(&cluster->holders[2]);
    run_for(15 * QS_SECOND);
    assert_status(batch_run(&cluster->client, qs_cache_delete, removal), QS_UNREACHABLE);
    assert_int_equal(removal->outcome->event.size, BLOCKS - away);
    cluster->holders[2] = start(2, 1, true);
    assert_ok(batch_run(&cluster->client, qs_cache_delete, removal));
    assert_int_equal(removal->outcome->event.size, away);
}

CACHE_TEST_ONCE(put_of_copies_does_not_outwait_its_deadline_for_a_frozen_directory, 1)
{
    struct cluster *cluster = cluster_start(false);
    struct batch *put = batch_new(&cluster->client, 100, BLOCKS, BLOCK_BYTES);

    sim_directory_set_fault(SIM_DIRECTORY_SILENT);
    put->list.replicas = 2;
    batch_start(&cluster->client, qs_cache_put, put, 500 * QS_MS);
    assert_ok(await(put->outcome));
    assert_int_equal(client_stats(&cluster->client).blocks, 3 * BLOCKS);
}

CACHE_TEST_ONCE(entries_of_a_node_that_came_back_empty_cause_no_second_copy, 1)
{
    struct cluster *cluster = cluster_start(false);
    struct client direct = client_start(cluster->holders[1].node->address);

    assert_ok(put_blocks(&direct, 100, BLOCKS, BLOCK_BYTES));
    holder_kill(&cluster->holders[1]);
    assert_ok(put_blocks(&cluster->client, 100, BLOCKS, BLOCK_BYTES));
    cluster->holders[1] = start(1, 1, false);
    assert_true(sim_directory_blocks() >= BLOCKS / 2);
    struct batch *again = put_start(&cluster->client, 100, BLOCKS, BLOCK_BYTES, 1);
    assert_ok(await(again->outcome));
    assert_int_equal(again->outcome->event.size, 0);
}

static void expect_service_through(enum sim_directory_fault fault, bool loses_data)
{
    struct cluster *cluster = cluster_start(false);
    const struct client *client = &cluster->client;
    struct client direct = client_start(cluster->holders[0].node->address);

    assert_ok(put_blocks(&direct, 50, BLOCKS, BLOCK_BYTES));
    sim_directory_set_fault(fault);
    if (loses_data)
        sim_directory_forget();
    assert_int_equal(fetch_blocks(client, 0, BLOCKS, BLOCK_BYTES), BLOCKS);
    for (unsigned key = 100; key < 400; key += 100) {
        run_for(6 * QS_SECOND);
        expect_prompt_service(client, BLOCKS, key);
    }
    const qs_cache_stats stats = client_stats(client);
    assert_true(stats.nodes == NODES && stats.listed_nodes == 0 && stats.directory_failures > 0);
    assert_non_null(qs_cache_server_trouble(cluster->holders[0].server));
    assert_int_equal(qs_cache_trouble(client->cache) != NULL, fault != SIM_DIRECTORY_READ_ONLY);

    sim_directory_set_fault(SIM_DIRECTORY_SOUND);
    for (uint64_t end_ns = sim_now_ns() + 3 * QS_SECOND; sim_now_ns() < end_ns;
         run_for(100 * QS_MS))
        assert_int_equal(fetch_blocks(client, 0, BLOCKS, BLOCK_BYTES), BLOCKS);
    assert_null(qs_cache_trouble(client->cache));
    assert_int_equal(client_stats(client).listed_nodes, NODES);
    assert_int_equal(fetch_blocks(client, 50, BLOCKS, BLOCK_BYTES), BLOCKS);
}

CACHE_TEST_ONCE(clients_go_on_while_the_directory_is_frozen, 1)
{
    expect_service_through(SIM_DIRECTORY_SILENT, false);
}

CACHE_TEST_ONCE(clients_go_on_while_the_directory_is_down_and_when_it_returns_empty, 1)
{
    expect_service_through(SIM_DIRECTORY_DOWN, true);
}

CACHE_TEST_ONCE(clients_go_on_while_the_directory_takes_no_writes, 1)
{
    expect_service_through(SIM_DIRECTORY_READ_ONLY, false);
}

CACHE_TEST_ONCE(clients_go_on_while_the_directory_is_empty_and_takes_no_writes, 1)
{
    expect_service_through(SIM_DIRECTORY_READ_ONLY, true);
}

CACHE_TEST_ONCE(new_client_needs_the_directory_to_answer_but_not_to_take_writes, 1)
{
    cluster_start(false);
    struct client late = client_start(SIM_DIRECTORY);

    sim_directory_set_fault(SIM_DIRECTORY_DOWN);
    assert_status(put_blocks(&late, 0, 1, BLOCK_BYTES), QS_UNREACHABLE);
    sim_directory_set_fault(SIM_DIRECTORY_READ_ONLY);
    run_for(20 * QS_SECOND);
    assert_int_equal(fetch_blocks(&late, 0, BLOCKS, BLOCK_BYTES), BLOCKS);
}
