#include "services/cache/client/client.h"

#include <stdlib.h>

/* A result may still point to a node's address for a while after its last use. */
#define UNUSED_NS QS_SECOND

static struct node *node_new(qs_cache *cache, const struct member *member)
{
    struct node *node = calloc(1, sizeof(*node) + strlen(member->address) + 1);

    if (!node || !node_set_worker_count(node, 1)) {
        free(node);
        return NULL;
    }
    memcpy(node->address, member->address, strlen(member->address) + 1);
    node->cache = cache;
    map_add(&cache->nodes_by_id, &node->by_id, member->id, 0);
    list_append(&cache->nodes, &node->link);
    return node;
}

struct node *node_use(qs_cache *cache, const struct member *member)
{
    struct node *node = MAP_FIND(&cache->nodes_by_id, member->id, 0, struct node, by_id);

    node = node ? node : node_new(cache, member);
    if (!node)
        return NULL;
    if (node->uses++ == 0 || node->incarnation != member->incarnation) {
        node->incarnation = member->incarnation;
        node->longest_lease_ns = QS_FOREVER;
        node->health.is_down = false;
        node_set_worker_count(node, member->worker_count);
    }
    node->health.is_away = member->state == MEMBER_AWAY;
    return node;
}

void node_drop(struct node *node)
{
    if (--node->uses > 0)
        return;
    node->dropped_ns = qs_now_ns();
    node->cache->has_unused_nodes = true;
}

bool node_set_worker_count(struct node *node, unsigned count)
{
    if (count > node->worker_room) {
        struct node_worker *workers = realloc(node->workers, count * sizeof(*workers));

        if (!workers)
            return false;
        memset(workers + node->worker_room, 0, (count - node->worker_room) * sizeof(*workers));
        node->workers = workers;
        node->worker_room = count;
    }
    node->worker_count = count;
    return true;
}

/* Returns false if the peer could not be closed now. */
static bool disconnect(const struct node *node, qs_peer *peer)
{
    const qs_op_options at_once =
        QS_OP_OPTIONS(.flags = QS_FORCE, .callback = ignore_completion, .task = node->cache->task);
    qs_status status = peer->id != 0 ? qs_close(node->cache->worker, *peer, &at_once, NULL) : QS_OK;

    if (status == QS_OK || status == QS_STALE)
        peer->id = 0;
    return peer->id == 0;
}

bool node_disconnect(struct node *node)
{
    bool is_closed = true;

    for (unsigned i = 0; i < node->worker_room; i++)
        is_closed &= disconnect(node, &node->workers[i].peer);
    return is_closed;
}

void nodes_prune(qs_cache *cache, bool all)
{
    if (!all && !cache->has_unused_nodes)
        return;
    uint64_t now_ns = qs_now_ns();
    cache->has_unused_nodes = false;
    LIST_FOR_EACH (node, &cache->nodes, struct node, link) {
        if (!all &&
            (node->uses > 0 || now_ns - node->dropped_ns < UNUSED_NS || !node_disconnect(node))) {
            cache->has_unused_nodes |= node->uses == 0;
            continue;
        }
        map_remove(&cache->nodes_by_id, &node->by_id);
        list_remove(&node->link);
        error_text_replace(&node->health.cause, NULL);
        free(node->workers);
        free(node);
    }
}

qs_status node_connect(struct node *node, unsigned worker)
{
    qs_peer *peer = &node->workers[worker].peer;

    disconnect(node, peer);
    return qs_connect_worker(
        node->cache->worker, node->address, worker,
        &QS_OP_OPTIONS(.callback = ignore_completion, .task = node->cache->task), peer, NULL);
}

qs_status node_ping(qs_worker *worker, qs_peer peer, const qs_op_options *options)
{
    uint8_t header[HEADER_BYTES];

    call_header_encode(&(struct call_header){.flags = CALL_HAS_DIRECTORY}, header);
    return qs_call(worker, peer,
                   &QS_CALL(.method = METHOD_STAT, .body = header, .body_size = sizeof(header)),
                   options, NULL);
}
