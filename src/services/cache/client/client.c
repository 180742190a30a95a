/* Opening and closing a client. */
#include "services/cache/client/client.h"

#include "base/sized.h"

#include <stdlib.h>

void client_free_if_unused(qs_cache *cache)
{
    if (cache->task.id != 0 || !list_empty(&cache->batches))
        return;
    directory_close(cache->directory);
    view_drop(cache->view);
    nodes_prune(cache, true);
    map_destroy(&cache->nodes_by_id);
    table_destroy(&cache->leases);
    free(cache);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    qs_cache *cache = state;
    struct client_lease *lease = NULL;

    (void)worker;
    (void)event;
    cache->is_closed = true;
    cache->task.id = 0;
    for (uint32_t index = 0; (lease = table_next(&cache->leases, &index));)
        lease_free(cache, lease);
    client_free_if_unused(cache);
}

/* Anything that may hold a password counts, since an error about a node would repeat it. */
static bool is_for_directory(const char *address)
{
    return strncmp(address, DIRECTORY_SCHEME, strlen(DIRECTORY_SCHEME)) == 0 ||
           strncmp(address, DIRECTORY_TLS_SCHEME, strlen(DIRECTORY_TLS_SCHEME)) == 0 ||
           strchr(address, '@');
}

/* It has one worker until it says otherwise. */
static qs_status open_only_node(qs_cache *cache, const char *address)
{
    struct roster *roster = calloc(1, sizeof(*roster) + sizeof(struct member));
    qs_status status = QS_NO_RESOURCES;

    if (roster) {
        roster->members[roster->count++] = (struct member){.address = address, .worker_count = 1};
        status = view_adopt(cache, roster);
        free(roster);
    }
    return status == QS_OK ? node_connect(cache->view->nodes[0], 0) : fail_with(status);
}

static qs_status open_nodes(qs_cache *cache, const char *address)
{
    const struct directory_options options = {address, cache->options.password_file,
                                              cache->options.node_timeout_ns};

    return is_for_directory(address)
               ? directory_open(cache->worker, cache->task, &options, &cache->directory)
               : open_only_node(cache, address);
}

qs_status qs_cache_open(qs_worker *worker, const char *address, const qs_cache_options *options,
                        qs_cache **cache)
{
    const qs_op_options service = service_options(0);

    if (!address || !cache)
        return fail_null(address ? "the place for the client" : "the address");
    qs_cache *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    qs_status status =
        sized_read(&opened->options, sizeof(opened->options), options, "qs_cache_options");
    if (status == QS_OK && opened->options.reserved)
        status = fail_reserved("qs_cache_options");
    if (status == QS_OK)
        status = qs_task(worker, QS_ANY_PEER, finish, opened, &service, &opened->task);
    if (status != QS_OK) {
        free(opened);
        return status;
    }
    if (opened->options.node_timeout_ns == 0)
        opened->options.node_timeout_ns = QS_SECOND;
    opened->worker = worker;
    list_init(&opened->nodes);
    map_init(&opened->nodes_by_id, opened->task.id ^ qs_now_ns() << 24);
    list_init(&opened->batches);
    table_init(&opened->leases, HANDLE_LEASE, sizeof(struct client_lease),
               (uint32_t)((opened->task.id >> HANDLE_INDEX_BITS) +
                          opened->task.id * UINT64_C(0x9e3779b1)));
    status = open_nodes(opened, address);
    if (status == QS_OK)
        *cache = opened;
    else
        qs_cache_close(opened);
    return status;
}

/* A node ends the leases of a peer that closes. */
void qs_cache_close(qs_cache *cache)
{
    if (!cache)
        return;
    cache->is_closed = true;
    LIST_FOR_EACH (batch, &cache->batches, struct batch, link)
        batch_end(batch, QS_CLOSED, "the cache's client was closed; open another");
    LIST_FOR_EACH (node, &cache->nodes, struct node, link)
        node_disconnect(node);
    qs_task_end(cache->worker, cache->task, QS_CLOSED, NULL);
}
