/* Leases, as their client sees them. */
#include "cache/client.h"

#include <stdlib.h>

#define MAX_LEASES 65536

struct pin *pin_new(struct node *node, const uint32_t *indexes, size_t count)
{
    struct pin *pin =
        malloc(sizeof(*pin) + count * sizeof(*indexes) + ANSWER_BYTES(count + STAT_WORDS));

    if (!pin)
        return NULL;
    *pin = (struct pin){.node = node, .count = count, .indexes = (uint32_t *)(pin + 1)};
    pin->answer = (uint8_t *)(pin->indexes + count);
    copy_bytes(pin->indexes, indexes, count * sizeof(*indexes));
    node->uses++;
    return pin;
}

void pin_free(struct pin *pin)
{
    node_drop(pin->node);
    free(pin);
}

/* If this fails, the lease lapses by itself. */
void pin_release(qs_cache *cache, const struct pin *pin)
{
    uint8_t order[ORDER_BYTES];

    if (cache->is_closed)
        return;
    qs_grant_forget(cache->worker, pin->peer, &pin->remote);
    order_encode(&(struct order){.lease_id = pin->id}, order);
    qs_call(cache->worker, pin->peer,
            &QS_CALL(.method = METHOD_RELEASE, .body = order, .body_size = sizeof(order)),
            &QS_OP_OPTIONS(.flags = QS_NOW, .timeout_ns = 30 * QS_SECOND,
                           .callback = ignore_completion, .task = cache->task),
            NULL);
}

qs_status lease_find(const qs_cache *cache, qs_lease handle, struct client_lease **lease)
{
    *lease = table_find(&cache->leases, handle.id);
    return *lease ? QS_OK : FAIL(QS_STALE, "that lease has been released; stop using its handle");
}

qs_status lease_new(qs_cache *cache, const struct job *job, qs_lease *handle)
{
    if (cache->leases.count == MAX_LEASES)
        return FAIL(QS_AGAIN, "the client has %d leases; release some", MAX_LEASES);
    struct client_lease *lease = table_add(&cache->leases);
    if (!lease)
        return fail_with(QS_NO_RESOURCES);
    list_init(&lease->pins);
    lease->block_count = job->count;
    lease->keys_digest = job_keys_digest(job);
    lease->lease_ns = job->lease_ns;
    handle->id = lease->slot.handle;
    return QS_OK;
}

void lease_free(qs_cache *cache, struct client_lease *lease)
{
    LIST_FOR_EACH (pin, &lease->pins, struct pin, link) {
        pin_release(cache, pin);
        pin_free(pin);
    }
    table_remove(&cache->leases, &lease->slot);
}

qs_status qs_cache_release(qs_cache *cache, qs_lease lease)
{
    struct client_lease *found = NULL;
    qs_status status = cache ? lease_find(cache, lease, &found) : fail_null("the cache");

    if (status == QS_OK)
        lease_free(cache, found);
    return status;
}
