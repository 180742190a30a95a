/* A node's life, and the calls that it answers at once. */
#include "cache/server.h"

#include "base/memory_limit.h"
#include "base/sized.h"

#include <stdlib.h>

#define LEAST_DEFAULT_BLOCKS 4096

qs_status node_answer(qs_cache_server *server, qs_request request, const void *answer, size_t size)
{
    return server->calls ? qs_reply(server->calls, request,
                                    &QS_REPLY(.response = answer, .response_size = size))
                         : QS_CLOSED;
}

void node_refuse(qs_cache_server *server, qs_request request, qs_status status)
{
    if (server->calls)
        qs_reply_error(server->calls, request, (uint32_t)-status, qs_last_error());
}

bool node_read_order(const qs_incoming *call, bool is_put, struct order *order,
                     struct key_reader *keys)
{
    qs_status status = order_decode(call, is_put, order, keys);

    if (status != QS_OK)
        node_refuse(call->user, call->request, status);
    return status == QS_OK;
}

static void look_up(const qs_incoming *call, bool removes)
{
    qs_cache_server *server = call->user;
    struct key_reader keys;
    struct order order;

    if (!node_read_order(call, false, &order, &keys))
        return;
    memset(server->answer, 0, QS_GRANT_BYTES);
    for (size_t i = 0; i < order.count; i++) {
        key_reader_next(&keys);
        struct block *block = store_find(&server->store, &keys.key);
        answer_set(server->answer, i, block ? QS_OK : QS_NOT_FOUND, block ? block->size : 0);
        if (block && removes)
            store_remove(&server->store, block);
    }
    node_answer(server, call->request, server->answer, ANSWER_BYTES(order.count));
}

static void serve_exists(qs_server *calls, const qs_incoming *call)
{
    (void)calls;
    look_up(call, false);
}

static void serve_delete(qs_server *calls, const qs_incoming *call)
{
    (void)calls;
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

static void serve_stat(qs_server *calls, const qs_incoming *call)
{
    qs_cache_stats stats = stats_of(call->user);
    uint8_t answer[8 * STAT_WORDS];

    (void)calls;
    stats_encode(&stats, answer);
    node_answer(call->user, call->request, answer,
                min_u64(sizeof(answer), call->response_capacity));
}

static qs_status open_calls(qs_cache_server *server)
{
    static const struct {
        const char *name;
        qs_handler handler;
    } methods[] = {{METHOD_PUT, serve_put},       {METHOD_EXISTS, serve_exists},
                   {METHOD_DELETE, serve_delete}, {METHOD_LEASE, serve_lease},
                   {METHOD_RENEW, serve_renew},   {METHOD_RELEASE, serve_release},
                   {METHOD_STAT, serve_stat}};
    const qs_method_options options =
        QS_METHOD_OPTIONS(.user = server, .max_body_bytes = PUT_ORDER_BYTES,
                          .max_attachment_bytes = CALL_MAX_KEYS_BYTES);

    qs_status status = qs_server_open(server->worker, NULL, &server->calls);

    for (size_t i = 0; i < COUNT_OF(methods) && status == QS_OK; i++)
        status = qs_server_method(server->calls, methods[i].name, methods[i].handler, &options);
    return status;
}

static qs_status open_memory(qs_cache_server *server)
{
    uint64_t size = round_up(server->options.memory_bytes, ARENA_UNIT_BYTES);
    qs_status status = qs_alloc(server->worker, size, &server->memory);

    if (status == QS_OK && arena_open(&server->store.arena, server->memory, size) != QS_OK)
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
    const struct listing *listing = &server->listing;
    if (!listing->directory)
        return FAIL(QS_INVALID, "the node has no directory; open it with one");
    if (listing->status == QS_OK)
        return QS_OK;
    return listing->trouble ? FAIL(listing->status, "%s", listing->trouble->text)
                            : fail_with(listing->status);
}

const char *qs_cache_server_trouble(const qs_cache_server *server)
{
    return server && server->listing.trouble ? server->listing.trouble->text : NULL;
}
