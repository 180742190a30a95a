/* Starting a node, with a server on each of its workers, and closing each server. */
#include "base/memory_limit.h"
#include "base/sized.h"
#include "services/cache/node/listing.h"
#include "services/cache/node/tier.h"
#include "services/cache/placement.h"

#include <stdlib.h>

#define LEAST_DEFAULT_BLOCKS 4096

struct opening {
    qs_cache_server_options options;
    unsigned count;
    qs_cache_server *servers[QS_MAX_SHARING_WORKERS];
};

static qs_status check_options(const qs_cache_server_options *options, unsigned count)
{
    if (options->memory_bytes > QS_MAX_SIZE)
        return FAIL(QS_INVALID, "memory_bytes is over the limit of 2^46; check it");
    if (options->listing_ns < 100 * QS_MS || options->listing_ns > 3600 * QS_SECOND)
        return FAIL(QS_INVALID, "listing_ns is from 100 ms to an hour; check it");
    if (options->max_blocks < count || options->memory_bytes < count)
        return FAIL(QS_INVALID,
                    "%u workers cannot each have a block; raise the limits on blocks "
                    "and memory, or use fewer",
                    count);
    if (!options->disk != !options->disk_bytes)
        return FAIL(QS_INVALID, "a disk needs both a file and a size; give both, or neither");
    return memory_limit_check(options->memory_bytes, "a cache");
}

static qs_status read_options(const qs_cache_server_options *given, struct opening *opening)
{
    qs_cache_server_options *options = &opening->options;

    if (sized_read(options, sizeof(*options), given, "qs_cache_server_options") != QS_OK)
        return QS_INVALID;
    if (options->memory_bytes == 0)
        options->memory_bytes = 256 * MIB;
    if (options->max_blocks == 0)
        options->max_blocks = (uint32_t)min_u64(
            max_u64(options->memory_bytes / KIB, LEAST_DEFAULT_BLOCKS), UINT32_MAX);
    if (options->max_lease_ns == 0)
        options->max_lease_ns = 60 * QS_SECOND;
    if (options->listing_ns == 0)
        options->listing_ns = 5 * QS_SECOND;
    return check_options(options, opening->count);
}

/* Every grant and read was a part of the server's task, so only the disk can still use memory. */
static void finish(qs_worker *worker, void *state, qs_event *event)
{
    qs_cache_server *server = state;

    (void)event;
    server->calls = NULL;
    drain_abandon(server);
    puts_resume(server);
    tier_close(server->tier);
    listing_close(server->listing);
    store_close(&server->store);
    chains_close(&server->chains);
    map_destroy(&server->leases.by_id);
    map_destroy(&server->accounts);
    qs_free(worker, server->memory);
    free(server);
}

void qs_cache_server_close(qs_cache_server *server)
{
    if (!server)
        return;
    drain_abandon(server);
    qs_server_close(server->calls);
    server->calls = NULL;
    qs_task_end(server->worker, server->task, QS_CLOSED, NULL);
}

static qs_status open_store(qs_cache_server *server, const struct opening *opening, uint64_t seed)
{
    uint64_t size = store_room(opening->options.memory_bytes / opening->count);
    struct store *store = &server->store;

    store->max_blocks = opening->options.max_blocks / opening->count;
    store->indexed_block_left = listing_note_loss;
    if (store_open(store, seed) != QS_OK ||
        chains_open(&server->chains, store->max_blocks) != QS_OK)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = calls_open(server);
    if (status == QS_OK)
        status = qs_alloc_public(server->worker, size, &server->memory);
    if (status == QS_OK && arena_add(&store->arena, server->memory, size, NULL) != QS_OK)
        return fail_with(QS_NO_RESOURCES);
    return status;
}

/* Even after a failure, the opening may have a server to close. */
static qs_status open_server(qs_worker *worker, unsigned number, struct opening *opening)
{
    const qs_op_options service = service_options(0);
    qs_cache_server *server = calloc(1, sizeof(*server));
    qs_status status = server
                           ? qs_task(worker, QS_ANY_PEER, finish, server, &service, &server->task)
                           : fail_with(QS_NO_RESOURCES);

    if (status != QS_OK) {
        free(server);
        return status;
    }
    uint64_t seed = server->task.id ^ qs_now_ns() << 24;
    opening->servers[number] = server;
    server->worker = worker;
    server->worker_number = number;
    server->worker_count = opening->count;
    server->max_lease_ns = opening->options.max_lease_ns;
    map_init(&server->leases.by_id, seed);
    map_init(&server->accounts, seed);
    LISTS_INIT(&server->leases.all, &server->puts.waiting_accounts);
    return open_store(server, opening, seed);
}

/* The file may have been written by any number of workers. */
static qs_status take_entry(void *user, const struct key *key, uint64_t size,
                            const struct disk_place *place)
{
    const struct opening *opening = user;
    struct store *store = &opening->servers[placement_worker(key->digest, opening->count)]->store;
    struct block *block = store_find(store, key);

    if (block)
        store_remove(store, block);
    if (size == 0)
        return QS_OK;
    block = block_new(key, size);
    if (!block || !store_set_copy(store, block, place)) {
        free(block);
        return fail_with(QS_NO_RESOURCES);
    }
    store_publish(store, block);
    return QS_OK;
}

static qs_status open_tiers(struct opening *opening)
{
    const qs_cache_server_options *options = &opening->options;
    struct disk *disk = NULL;
    qs_status status = disk_open(options->disk, options->disk_bytes, take_entry, opening, &disk);

    for (unsigned i = 0; i < opening->count && status == QS_OK; i++)
        status = tier_open(opening->servers[i], disk, options->disk_bytes);
    disk_release(disk);
    return status;
}

static qs_status open_node(qs_worker *const *workers, struct opening *opening)
{
    const qs_cache_server_options *options = &opening->options;
    qs_status status = options->directory ? listing_check(options) : QS_OK;

    for (unsigned i = 0; i < opening->count && status == QS_OK; i++)
        status = open_server(workers[i], i, opening);
    if (status == QS_OK && options->disk)
        status = open_tiers(opening);
    for (unsigned i = 0; options->directory && i < opening->count && status == QS_OK; i++)
        status = listing_open(opening->servers[i], options);
    return status;
}

qs_status qs_cache_server_open_shared(qs_worker *const *workers, unsigned count,
                                      const qs_cache_server_options *options,
                                      qs_cache_server **servers)
{
    struct opening opening = {.count = count};

    if (!workers || !servers)
        return fail_null(workers ? "the place for the server" : "the list of workers");
    if (count == 0 || count > QS_MAX_SHARING_WORKERS)
        return FAIL(QS_INVALID, "a node has from 1 to %d workers, not %u; check the count",
                    QS_MAX_SHARING_WORKERS, count);
    qs_status status = read_options(options, &opening);
    if (status == QS_OK)
        status = open_node(workers, &opening);
    for (unsigned i = 0; i < count; i++) {
        if (status == QS_OK)
            servers[i] = opening.servers[i];
        else
            qs_cache_server_close(opening.servers[i]);
    }
    return status;
}

qs_status qs_cache_server_open(qs_worker *worker, const qs_cache_server_options *options,
                               qs_cache_server **server)
{
    return qs_cache_server_open_shared(&worker, 1, options, server);
}

qs_status qs_cache_listen_shared(qs_worker *const *workers, unsigned count, const char *address,
                                 const char *directory, char *bound)
{
    char host[DIRECTORY_HOST_BYTES];
    qs_status status = directory ? directory_host(directory, host) : QS_OK;

    return status == QS_OK
               ? qs_listen_shared(workers, count, address, directory ? host : NULL, bound)
               : status;
}

qs_status qs_cache_listen(qs_worker *worker, const char *address, const char *directory,
                          char *bound)
{
    return qs_cache_listen_shared(&worker, 1, address, directory, bound);
}
