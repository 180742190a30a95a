/* The nodes that a client knows, and its connections to them. */
#include "services/cache/client.h"

#include <stdlib.h>

/* How long a connection outlives its node's listing, which may only have been lost. */
#define UNLISTED_NS (10 * QS_SECOND)

struct node *node_use(qs_cache *cache, const char *address)
{
    LIST_FOR_EACH (node, &cache->nodes, struct node, link) {
        if (strcmp(node->address, address) == 0) {
            node->uses++;
            return node;
        }
    }
    struct node *node = calloc(1, sizeof(*node) + strlen(address) + 1);
    if (node) {
        memcpy(node->address, address, strlen(address) + 1);
        node->uses = 1;
        node->longest_lease_ns = QS_FOREVER;
        list_append(&cache->nodes, &node->link);
    }
    return node;
}

void node_drop(struct node *node)
{
    node->uses--;
    /* A result may still point to its address. */
    node->dropped_ns = qs_now_ns();
}

void node_disconnect(qs_cache *cache, struct node *node)
{
    const qs_op_options at_once =
        QS_OP_OPTIONS(.flags = QS_FORCE, .callback = ignore_completion, .task = cache->task);

    if (node->peer.id == 0)
        return;
    qs_status status = qs_close(cache->worker, node->peer, &at_once, NULL);
    if (status == QS_OK || status == QS_STALE)
        node->peer.id = 0;
}

void nodes_prune(qs_cache *cache)
{
    uint64_t now_ns = qs_now_ns();
    size_t idle_count = 0;

    LIST_FOR_EACH (node, &cache->nodes, struct node, link) {
        if (node->uses > 0 || now_ns - node->dropped_ns < QS_SECOND ||
            (now_ns - node->listed_ns < UNLISTED_NS && ++idle_count <= DIRECTORY_MAX_NODES))
            continue;
        node_disconnect(cache, node);
        if (node->peer.id == 0) {
            list_remove(&node->link);
            free(node);
        }
    }
}

qs_status node_connect(qs_cache *cache, struct node *node)
{
    node_disconnect(cache, node);
    return qs_connect(cache->worker, node->address,
                      &QS_OP_OPTIONS(.callback = ignore_completion, .task = cache->task),
                      &node->peer, NULL);
}
