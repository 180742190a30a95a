/* One worker's share of a node: what joins its parts, and its figures. */
#include "base/sized.h"
#include "services/cache/node/listing.h"
#include "services/cache/node/tier.h"

#include <stdlib.h>

struct block *node_find(qs_cache_server *server, const struct key *key)
{
    struct block *block = store_find(&server->store, key);

    /* Any worker's writes can overwrite a copy, at any time. */
    if (!block || block->runs || disk_life_left(server->tier->disk, &block->copy->place) > 0)
        return block;
    store_remove(&server->store, block);
    return NULL;
}

void node_resume(qs_cache_server *server)
{
    if (server->tier)
        tier_resume(server->tier);
    puts_resume(server);
}

/*
 * glibc sorts freed records only when it is next asked for memory, 10,000 at a time. Asking after
 * each slice of evictions keeps that work from piling up for one poll.
 */
static void let_heap_sort_itself(void)
{
    void *volatile bytes = malloc(4 * KIB);

    free(bytes);
}

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    qs_cache_server *server = event->user;

    (void)worker;
    let_heap_sort_itself();
    server->resumes_soon = false;
    server->store.steps_left = STORE_STEPS;
    node_resume(server);
}

qs_status node_give_memory(qs_cache_server *server, struct block *block, bool spares_warm)
{
    if (server->tier)
        tier_make_ready(server->tier, block->size);
    qs_status status = store_give_memory(&server->store, block, !spares_warm);

    if (server->store.steps_left > 0 || server->resumes_soon)
        return status;
    server->resumes_soon = node_timer(server, 1, pause_ended, server, NULL) == QS_OK;
    if (server->resumes_soon)
        return status;
    server->store.steps_left = STORE_STEPS;
    return status == QS_BUSY ? QS_NO_RESOURCES : status;
}

/* What is true of the node as a whole comes from its first worker. */
qs_cache_stats node_figures(const qs_cache_server *server)
{
    qs_cache_stats stats = server->store.stats;

    stats.workers = 1;
    stats.memory_bytes = server->store.arena.size;
    if (server->worker_number > 0)
        return stats;
    stats.nodes = 1;
    stats.listed_nodes = server->listing && listing_outcome(server->listing)->status == QS_OK;
    stats.disk_size_bytes = server->tier ? server->tier->size_bytes : 0;
    return stats;
}

qs_status qs_cache_server_query(const qs_cache_server *server, qs_cache_stats *stats)
{
    if (!server)
        return fail_null("the server");
    const qs_cache_stats full = node_figures(server);
    return sized_write(stats, &full, sizeof(full), "qs_cache_stats");
}

qs_status qs_cache_server_listed(const qs_cache_server *server)
{
    if (!server)
        return fail_null("the server");
    if (!server->listing)
        return FAIL(QS_INVALID, "the node has no directory; open it with one");
    const struct failure *outcome = listing_outcome(server->listing);
    if (outcome->status == QS_OK)
        return QS_OK;
    return outcome->text[0] ? fail_as(outcome) : fail_with(outcome->status);
}

const char *qs_cache_server_trouble(const qs_cache_server *server)
{
    const char *text = server && server->listing ? listing_outcome(server->listing)->text : "";

    return text[0] ? text : NULL;
}

const char *qs_cache_server_disk_trouble(const qs_cache_server *server)
{
    return server && server->tier ? tier_trouble(server->tier) : NULL;
}
