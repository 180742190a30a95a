/* Taking a client's calls, and serving those that need no memory. */
#include "services/cache/node/tier.h"

/* Calls that wait for the disk or the directory must leave room for those that do not. */
#define MAX_CALLS (4 * TIER_MAX_WAITING_CALLS)

static void serve_exists(const struct cache_call *call)
{
    qs_cache_server *server = call->server;
    struct key_reader keys = call->keys;
    struct chain_walk walk = {0};

    for (size_t i = 0; i < call->header.count; i++) {
        key_reader_next(&keys);
        const struct block *block = node_find(server, &keys.key);
        block = block && tier_can_give(server->tier, block) ? block : NULL;
        chains_note_lookup(&server->chains, &keys.key, block != NULL, &walk);
        answer_set(server->answer, i, block ? QS_OK : QS_NOT_FOUND, block ? block->size : 0);
    }
    node_count_misses(call, false);
    node_answer(server, call->incoming->request, server->answer, ANSWER_BYTES(call->header.count));
}

static void serve_delete(const struct cache_call *call)
{
    qs_cache_server *server = call->server;
    struct key_reader keys = call->keys;
    size_t size = ANSWER_BYTES(call->header.count);

    for (size_t i = 0; i < call->header.count; i++) {
        key_reader_next(&keys);
        struct block *block = store_find(&server->store, &keys.key);
        qs_status status = !block ? QS_NOT_FOUND : tier_forget(server->tier, block);

        answer_set(server->answer, i, status, status == QS_OK ? block->size : 0);
        if (status == QS_OK)
            store_remove(&server->store, block);
    }
    if (server->tier)
        tier_answer_deletion(server->tier, call->incoming->request, server->answer, size);
    else
        node_answer(server, call->incoming->request, server->answer, size);
}

static void serve_stat(const struct cache_call *call)
{
    qs_cache_server *server = call->server;
    const qs_cache_stats stats = node_figures(server);

    stats_encode(&stats, server->answer + ANSWER_BYTES(0));
    node_answer(server, call->incoming->request, server->answer,
                min_u64(ANSWER_BYTES(STAT_WORDS), call->incoming->response_capacity));
}

/* A client with no directory has nowhere else to go. It is left to wait, and retries at the close.
 */
static void turn_away(const struct cache_call *call)
{
    if (call->header.flags & CALL_HAS_DIRECTORY)
        node_refuse(
            call->server, call->incoming->request,
            FAILURE(QS_PEER_CLOSED, "the node is shutting down; try again when it is back"));
}

/* The handler of every method. */
static void take_call(qs_server *calls, const qs_incoming *incoming)
{
    const struct cache_method *method = incoming->user;
    qs_cache_server *server = method->server;
    uint64_t now_ns = qs_now_ns();
    struct cache_call call = {server, incoming, .began_ns = now_ns, .now_ns = now_ns};
    bool is_about_lease = method->serve == serve_renew || method->serve == serve_release;

    (void)calls;
    memset(server->answer, 0, QS_GRANT_BYTES);
    if (call_header_decode(incoming, method->serve == serve_put, &call.header, &call.keys) != QS_OK)
        node_refuse(
            server, incoming->request,
            FAILURE(QS_BROKEN, "the request to the cache is malformed; use the library's client"));
    else if (server->stage != SERVING && !is_about_lease)
        turn_away(&call);
    else if (call.header.worker_count != 0 && call.header.worker_count != server->worker_count)
        node_answer(server, incoming->request, server->answer, ANSWER_BYTES(0));
    else
        method->serve(&call);
}

qs_status calls_open(qs_cache_server *server)
{
    static const struct {
        const char *name;
        void (*serve)(const struct cache_call *call);
    } methods[CACHE_METHODS] = {{METHOD_PUT, serve_put},       {METHOD_EXISTS, serve_exists},
                                {METHOD_DELETE, serve_delete}, {METHOD_LEASE, serve_lease},
                                {METHOD_RENEW, serve_renew},   {METHOD_RELEASE, serve_release},
                                {METHOD_STAT, serve_stat}};
    qs_status status = qs_server_open(
        server->worker, &QS_SERVER_OPTIONS(.max_calls = MAX_CALLS, .flags = QS_SERVER_FOR_CACHE),
        &server->calls);

    for (size_t i = 0; i < CACHE_METHODS && status == QS_OK; i++) {
        server->methods[i] = (struct cache_method){server, methods[i].serve};
        status = qs_server_method(server->calls, methods[i].name, take_call,
                                  &QS_METHOD_OPTIONS(.user = &server->methods[i],
                                                     .max_body_bytes = PUT_HEADER_BYTES,
                                                     .max_attachment_bytes = CALL_MAX_KEYS_BYTES));
    }
    return status;
}
