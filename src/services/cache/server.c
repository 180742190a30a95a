/* A node's life, and the calls that it answers at once. */
#include "services/cache/server.h"

#include "base/memory_limit.h"
#include "base/sized.h"

#include <stdlib.h>

#define LEAST_DEFAULT_BLOCKS 4096

static void look_up(struct cache_call *call, bool removes)
{
    qs_cache_server *server = call->server;

    memset(server->answer, 0, QS_GRANT_BYTES);
    for (size_t i = 0; i < call->header.count; i++) {
        key_reader_next(&call->keys);
        struct block *block = store_find(&server->store, &call->keys.key);
        answer_set(server->answer, i, block ? QS_OK : QS_NOT_FOUND, block ? block->size : 0);
        if (block && removes)
            store_remove(&server->store, block);
    }
    node_answer(server, call->incoming->request, server->answer, ANSWER_BYTES(call->header.count));
}

static void serve_exists(struct cache_call *call)
{
    look_up(call, false);
}

static void serve_delete(struct cache_call *call)
{
    look_up(call, true);
}

static qs_cache_stats stats_of(const qs_cache_server *server)
{
    qs_cache_stats stats = server->store.stats;

    stats.nodes = 1;
    stats.listed_nodes = server->listing.version > 0;
    stats.memory_bytes = server->store.arena.size;
    return stats;
}

static void serve_stat(struct cache_call *call)
{
    qs_cache_stats stats = stats_of(call->server);
    uint8_t answer[8 * STAT_WORDS];

    stats_encode(&stats, answer);
    node_answer(call->server, call->incoming->request, answer,
                min_u64(sizeof(answer), call->incoming->response_capacity));
}

/* The handler of every method. Only a call for statistics has nothing to decode. */
static void take_call(qs_server *calls, const qs_incoming *incoming)
{
    const struct cache_method *method = incoming->user;
    struct cache_call call = {method->server, incoming};

    (void)calls;
    if (method->serve == serve_stat ||
        call_header_decode(incoming, method->serve == serve_put, &call.header, &call.keys) == QS_OK)
        method->serve(&call);
    else
        node_refuse(
            &call,
            FAILURE(QS_BROKEN, "the request to the cache is malformed; use the library's client"));
}

static qs_status open_calls(qs_cache_server *server)
{
    static const struct {
        const char *name;
        void (*serve)(struct cache_call *call);
    } methods[CACHE_METHODS] = {{METHOD_PUT, serve_put},       {METHOD_EXISTS, serve_exists},
                                {METHOD_DELETE, serve_delete}, {METHOD_LEASE, serve_lease},
                                {METHOD_RENEW, serve_renew},   {METHOD_RELEASE, serve_release},
                                {METHOD_STAT, serve_stat}};
    qs_status status = qs_server_open(server->worker, NULL, &server->calls);

    for (size_t i = 0; i < CACHE_METHODS && status == QS_OK; i++) {
        server->methods[i] = (struct cache_method){server, methods[i].serve};
        status = qs_server_method(server->calls, methods[i].name, take_call,
                                  &QS_METHOD_OPTIONS(.user = &server->methods[i],
                                                     .max_body_bytes = PUT_HEADER_BYTES,
                                                     .max_attachment_bytes = CALL_MAX_KEYS_BYTES));
    }
    return status;
}

static qs_status open_memory(qs_cache_server *server)
{
    uint64_t size = round_up(server->options.memory_bytes, ARENA_UNIT_BYTES);
    qs_status status = qs_alloc_public(server->worker, size, &server->memory);

    arena_init(&server->store.arena);
    if (status == QS_OK && arena_add(&server->store.arena, server->memory, size, NULL) != QS_OK)
        return fail_with(QS_NO_RESOURCES);
    return status;
}

static qs_status read_options(const qs_cache_server_options *given,
                              qs_cache_server_options *options)
{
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
    if (options->memory_bytes > QS_MAX_SIZE)
        return FAIL(QS_INVALID, "memory_bytes is over the limit of 2^46; check it");
    if (options->listing_ns < 100 * QS_MS || options->listing_ns > 3600 * QS_SECOND)
        return FAIL(QS_INVALID, "listing_ns is from 100 ms to an hour; check it");
    return memory_limit_check(options->memory_bytes, "a cache");
}

/* Every grant and read was a part of the node's task, so the memory is quiet. */
static void finish(qs_worker *worker, void *state, qs_event *event)
{
    qs_cache_server *server = state;

    (void)event;
    server->calls = NULL;
    puts_resume(server);
    listing_close(&server->listing);
    store_destroy(&server->store);
    map_destroy(&server->leases);
    map_destroy(&server->accounts);
    qs_free(worker, server->memory);
    free(server);
}

qs_status qs_cache_server_open(qs_worker *worker, const qs_cache_server_options *options,
                               qs_cache_server **server)
{
    const qs_op_options service = service_options(0);
    qs_cache_server *opened = server ? calloc(1, sizeof(*opened)) : NULL;

    if (!opened)
        return server ? fail_with(QS_NO_RESOURCES) : fail_null("the place for the server");
    qs_status status = read_options(options, &opened->options);
    if (status == QS_OK)
        status = qs_task(worker, QS_ANY_PEER, finish, opened, &service, &opened->task);
    if (status != QS_OK) {
        free(opened);
        return status;
    }
    opened->worker = worker;
    store_init(&opened->store, opened->task.id ^ qs_now_ns() << 24);
    opened->store.max_blocks = opened->options.max_blocks;
    opened->store.changed = listing_note_change;
    map_init(&opened->leases, opened->store.visible.seed);
    map_init(&opened->accounts, opened->store.visible.seed);
    list_init(&opened->waiting_accounts);
    list_init(&opened->listing.replies);
    status = open_calls(opened);
    if (status == QS_OK)
        status = open_memory(opened);
    if (status == QS_OK && opened->options.directory)
        status = listing_open(opened);
    if (status == QS_OK)
        *server = opened;
    else
        qs_cache_server_close(opened);
    return status;
}

void qs_cache_server_close(qs_cache_server *server)
{
    if (!server)
        return;
    qs_server_close(server->calls);
    server->calls = NULL;
    qs_task_end(server->worker, server->task, QS_CLOSED, NULL);
}

qs_status qs_cache_server_query(const qs_cache_server *server, qs_cache_stats *stats)
{
    if (!server)
        return fail_null("the server");
    qs_cache_stats full = stats_of(server);
    return sized_write(stats, &full, sizeof(full), "qs_cache_stats");
}

qs_status qs_cache_listen(qs_worker *worker, const char *address, const char *directory,
                          char *bound)
{
    char host[DIRECTORY_HOST_BYTES];
    qs_status status = directory ? directory_host(directory, host) : QS_OK;

    return status == QS_OK ? qs_listen_near(worker, address, directory ? host : NULL, bound)
                           : status;
}

qs_status qs_cache_server_listed(const qs_cache_server *server)
{
    if (!server)
        return fail_null("the server");
    const struct failure *outcome = &server->listing.outcome;
    if (!server->listing.directory)
        return FAIL(QS_INVALID, "the node has no directory; open it with one");
    if (outcome->status == QS_OK)
        return QS_OK;
    return outcome->text[0] ? fail_as(outcome) : fail_with(outcome->status);
}

const char *qs_cache_server_trouble(const qs_cache_server *server)
{
    return server && server->listing.outcome.text[0] ? server->listing.outcome.text : NULL;
}
