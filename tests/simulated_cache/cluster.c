#include "cluster.h"

#include "services/cache/wire.h"

qs_transport transport;

static struct node *thread_of(const struct holder *holder, unsigned number)
{
    return number == 0 ? holder->node : holder->siblings[number - 1];
}

static qs_cache_server *server_of(const struct holder *holder, unsigned number)
{
    return number == 0 ? holder->server : holder->sibling_servers[number - 1];
}

static unsigned enter_all(const struct holder *holder, qs_worker *workers[MAX_THREADS])
{
    for (unsigned i = 0; i <= holder->sibling_count; i++)
        workers[i] = at(thread_of(holder, i));
    return holder->sibling_count + 1;
}

struct holder listeners_start(unsigned number, unsigned lanes, unsigned threads)
{
    struct holder holder = {node_start(0)};
    qs_worker *workers[MAX_THREADS];
    char list[QS_ADDRESS_BYTES] = "";

    while (holder.sibling_count + 1 < threads)
        holder.siblings[holder.sibling_count++] = node_start_with(holder.node, NULL);
    for (unsigned link = 0; link < lanes && transport != QS_TRANSPORT_SHM; link++)
        (void)snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s://10.0.%u.%u:7471",
                       link ? "," : "", transport == QS_TRANSPORT_TCP ? "tcp" : "rdma", link,
                       holder.node->host + 1);
    if (transport == QS_TRANSPORT_SHM)
        (void)snprintf(list, sizeof(list), "shm://cache-%u", number);
    unsigned count = enter_all(&holder, workers);
    assert_ok(qs_cache_listen_shared(workers, count, list, NULL, holder.node->address));
    return holder;
}

struct node *listener_start(unsigned number, unsigned lanes)
{
    return listeners_start(number, lanes, 1).node;
}

qs_status holder_open(struct holder *holder, qs_cache_server_options options, bool is_listed)
{
    qs_worker *workers[MAX_THREADS];
    qs_cache_server *servers[MAX_THREADS] = {0};
    unsigned count = enter_all(holder, workers);

    options.directory = is_listed ? SIM_DIRECTORY : NULL;
    options.address = holder->node->address;
    options.listing_ns = options.listing_ns ? options.listing_ns : LISTING_NS;
    qs_status status = qs_cache_server_open_shared(workers, count, &options, servers);
    holder->server = servers[0];
    memcpy(holder->sibling_servers, servers + 1, sizeof(holder->sibling_servers));
    return status;
}

struct holder holder_start_with(unsigned number, unsigned threads, qs_cache_server_options options,
                                bool is_listed)
{
    struct holder holder = listeners_start(number, 1, threads);

    assert_ok(holder_open(&holder, options, is_listed));
    for (unsigned i = 0; i < threads && is_listed; i++)
        RUN_UNTIL(qs_cache_server_listed(server_of(&holder, i)) == QS_OK);
    return holder;
}

struct holder holder_start(unsigned number, uint64_t memory_bytes, bool is_listed)
{
    return holder_start_with(number, 1, QS_CACHE_SERVER_OPTIONS(.memory_bytes = memory_bytes),
                             is_listed);
}

void holder_close(struct holder *holder)
{
    for (unsigned i = 0; i <= holder->sibling_count; i++) {
        at(thread_of(holder, i));
        qs_cache_server_close(server_of(holder, i));
    }
    holder->server = NULL;
}

void holder_freeze(const struct holder *holder, bool frozen)
{
    for (unsigned i = 0; i <= holder->sibling_count; i++)
        node_freeze(thread_of(holder, i), frozen);
}

void holder_kill(const struct holder *holder)
{
    node_kill(holder->node);
    for (unsigned i = 0; i < holder->sibling_count; i++)
        holder->siblings[i]->process = NULL;
}

void holder_stop(const struct holder *holder)
{
    for (unsigned i = 0; i <= holder->sibling_count; i++)
        node_stop(thread_of(holder, i));
}

qs_status holder_drain(const struct holder *holder)
{
    struct outcome *drained[MAX_THREADS];
    qs_status first = QS_OK;

    for (unsigned i = 0; i <= holder->sibling_count; i++) {
        drained[i] = outcome_new(0, 0);
        at(thread_of(holder, i));
        qs_status status = qs_cache_server_drain(server_of(holder, i), &drained[i]->options, NULL);
        if (status != QS_OK)
            *drained[i] = (struct outcome){.done = true, .event.status = status};
    }
    for (unsigned i = 0; i <= holder->sibling_count; i++) {
        while (!drained[i]->done)
            run_for(QS_MS);
        first = first != QS_OK ? first : drained[i]->event.status;
    }
    return first;
}

qs_cache_stats holder_stats(const struct holder *holder)
{
    qs_cache_stats sums = {0};

    for (unsigned i = 0; i <= holder->sibling_count; i++) {
        qs_cache_stats stats = {.struct_size = sizeof(stats)};

        assert_ok(qs_cache_server_query(server_of(holder, i), &stats));
        stats_add(&sums, &stats);
    }
    return sums;
}

bool holds_nothing(const struct holder *holder)
{
    qs_cache_stats stats = holder_stats(holder);

    return stats.leases == 0 && stats.held_bytes == 0;
}

qs_status client_open(struct client *client, const char *address)
{
    return qs_cache_open(at(client->node), address,
                         &QS_CACHE_OPTIONS(.node_timeout_ns = NODE_TIMEOUT_NS), &client->cache);
}

struct client client_start(const char *address)
{
    struct client client = {node_start(0)};

    assert_ok(client_open(&client, address));
    return client;
}

struct batch *batch_cycling(const struct client *client, unsigned first, size_t count, size_t size,
                            size_t period)
{
    struct batch *batch = scene_alloc(sizeof(*batch));
    qs_block *blocks = scene_alloc(count * sizeof(*blocks));
    qs_range *ranges = scene_alloc(period * sizeof(*ranges));
    unsigned *keys = scene_alloc(period * sizeof(*keys));

    *batch = (struct batch){QS_BATCH(.blocks = blocks, .count = count),
                            pool_buffer(client->node, period * size), period * size};
    memset(batch->bytes, CANARY, batch->size);
    for (unsigned i = 0; i < period; i++) {
        keys[i] = first + i;
        ranges[i] = (qs_range){batch->bytes + i * size, size};
    }
    for (size_t i = 0; i < count; i++)
        blocks[i] = (qs_block){&keys[i % period], sizeof(*keys), &ranges[i % period], 1};
    return batch;
}

struct batch *batch_new(const struct client *client, unsigned first, size_t count, size_t size)
{
    return batch_cycling(client, first, count, size, count);
}

void batch_start(const struct client *client, cache_call *call, struct batch *batch,
                 uint64_t timeout_ns)
{
    batch->outcome = outcome_new(timeout_ns, 0);
    at(client->node);
    assert_ok(call(client->cache, &batch->list, &batch->outcome->options, &batch->op));
}

qs_status batch_run(const struct client *client, cache_call *call, struct batch *batch)
{
    batch_start(client, call, batch, 0);
    return await(batch->outcome);
}

void batch_pin(const struct client *client, struct batch *batch, uint64_t lease_ns)
{
    struct outcome *pinned = outcome_new(0, 0);

    batch->list.lease_ns = lease_ns;
    at(client->node);
    assert_ok(
        qs_cache_pin(client->cache, &batch->list, &pinned->options, &batch->list.lease, NULL));
    assert_ok(await(pinned));
    assert_int_equal(pinned->event.size, batch->list.count);
}

qs_status renew(const struct client *client, qs_lease lease)
{
    struct outcome *renewed = outcome_new(0, 0);

    at(client->node);
    assert_ok(qs_cache_renew(client->cache, lease, &renewed->options, NULL));
    return await(renewed);
}

unsigned pattern_of(unsigned key)
{
    return 1 + key * 263;
}

struct batch *put_start(const struct client *client, unsigned first, size_t count, size_t size,
                        uint32_t replicas)
{
    struct batch *batch = batch_new(client, first, count, size);

    for (unsigned i = 0; i < count; i++)
        fill(batch->bytes + i * size, size, pattern_of(first + i));
    batch->list.replicas = replicas;
    batch_start(client, qs_cache_put, batch, 0);
    return batch;
}

qs_status put_blocks(const struct client *client, unsigned first, size_t count, size_t size)
{
    struct batch *batch = put_start(client, first, count, size, 0);
    qs_status status = await(batch->outcome);

    assert_ok(qs_free(at(client->node), batch->bytes));
    return status;
}

size_t fetch_blocks(const struct client *client, unsigned first, size_t count, size_t size)
{
    struct batch *batch = batch_new(client, first, count, size);

    assert_ok(batch_run(client, qs_cache_fetch, batch));
    for (unsigned i = 0; i < count; i++) {
        if (batch->list.blocks[i].status == QS_OK)
            assert_true(holds(batch->bytes + i * size, size, pattern_of(first + i)));
    }
    assert_ok(qs_free(at(client->node), batch->bytes));
    return batch->outcome->event.size;
}

size_t prefix_length(const struct client *client, unsigned first, size_t count)
{
    struct batch *batch = batch_new(client, first, count, 1);

    assert_ok(batch_run(client, qs_cache_prefix, batch));
    assert_ok(qs_free(at(client->node), batch->bytes));
    return batch->outcome->event.data;
}

qs_cache_stats client_stats(const struct client *client)
{
    struct outcome *counted = outcome_new(0, 0);
    qs_cache_stats stats = {.struct_size = sizeof(stats)};

    at(client->node);
    assert_ok(qs_cache_stat(client->cache, &stats, &counted->options, NULL));
    assert_ok(await(counted));
    return stats;
}

void expect_blocks(const struct batch *batch)
{
    for (size_t i = 0; i < batch->list.count; i++) {
        const qs_block *block = &batch->list.blocks[i];

        assert_ok(block->status);
        assert_int_equal(block->size, block->ranges->size);
        assert_true(
            holds(block->ranges->address, block->size, pattern_of(*(const unsigned *)block->key)));
    }
}

bool is_canary(const uint8_t *bytes, size_t size)
{
    return bytes[0] == CANARY && memcmp(bytes, bytes + 1, size - 1) == 0;
}
