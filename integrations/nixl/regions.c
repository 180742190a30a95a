/*
 * Registered memory. Each of this agent's regions has one grant, open to any peer for as long as
 * the region lasts. NIXL carries the exported grant to other agents in its metadata.
 */
#include "private.h"

#include <stdlib.h>

/* An id is a slot's index in its low half, and the slot's generation in its high half. */
struct region_slot {
    struct region *region;
    uint32_t generation;
    uint32_t next_free;
};

static bool grow(struct region_table *table)
{
    uint32_t count = table->count ? 2 * table->count : 64;
    struct region_slot *slots =
        count > table->count ? reallocarray(table->slots, count, sizeof(*slots)) : NULL;

    if (!slots)
        return false;
    for (uint32_t i = table->count; i < count; i++)
        slots[i] = (struct region_slot){.generation = 1, .next_free = i + 1};
    table->slots = slots;
    table->count = count;
    return true;
}

/* Gives NULL if memory has run out. */
static struct region *add(struct backend *backend, struct memory memory, region_id *id)
{
    struct region_table *table = &backend->regions;

    if (table->first_free == table->count && !grow(table))
        return NULL;
    struct region_slot *slot = &table->slots[table->first_free];
    slot->region = malloc(sizeof(*slot->region));
    if (!slot->region)
        return NULL;
    *slot->region = (struct region){.memory = memory, .backend = backend};
    *id = (uint64_t)slot->generation << 32 | table->first_free;
    table->first_free = slot->next_free;
    return slot->region;
}

/* Makes a live id stale. The caller frees the region. */
static void retire(struct region_table *table, region_id id)
{
    struct region_slot *slot = &table->slots[(uint32_t)id];

    slot->region = NULL;
    if (++slot->generation == 0)
        return; /* Its ids have run out, so the slot stays unused. */
    slot->next_free = table->first_free;
    table->first_free = (uint32_t)id;
}

struct region *region_find(const struct backend *backend, region_id id)
{
    if ((uint32_t)id >= backend->regions.count)
        return NULL;
    const struct region_slot *slot = &backend->regions.slots[(uint32_t)id];
    return slot->generation == id >> 32 ? slot->region : NULL;
}

static qs_status find_local(const struct backend *backend, region_id id, struct region **region)
{
    *region = region_find(backend, id);
    if (!*region || !(*region)->is_local)
        return REPORT(QS_STALE, "that memory is not registered with this agent");
    return QS_OK;
}

static void grant_ended(qs_worker *worker, const qs_event *event)
{
    struct region *region = event->user;

    (void)worker;
    region->grant = (qs_op){0};
    backend_announce_ending(region->backend);
}

static qs_status register_and_grant(qs_worker *worker, struct region *region)
{
    qs_range range = {(void *)region->memory.address, region->memory.size};
    uint8_t exported[QS_GRANT_BYTES];
    qs_status status = QS_OK;

    if (range.size > 0)
        status =
            qs_register(worker, range.address, range.size,
                        &QS_REGION_OPTIONS(.kind = region->memory.kind), &region->registration);
    if (status == QS_OK)
        status = qs_grant(worker, QS_ANY_PEER, &range, 1, QS_ACCESS_READ | QS_ACCESS_WRITE,
                          &QS_OP_OPTIONS(.callback = grant_ended, .user = region), &region->grant);
    /* The agent holds its own grant too, for transfers to itself. */
    if (status == QS_OK)
        status = qs_grant_export(worker, region->grant, exported);
    if (status == QS_OK)
        status = qs_grant_import(exported, sizeof(exported), &region->remote);
    if (status != QS_OK)
        report_line("cannot register %zu bytes at %p: %s", range.size, range.address,
                    qs_last_error());
    return status;
}

/* The id goes stale first, so that no transfer starts in the region during the waits. */
static void withdraw(struct backend *backend, region_id id, struct region *region)
{
    retire(&backend->regions, id);
    if (region->grant.id)
        qs_revoke(backend->worker, region->grant);
    transfers_stop_in_region(backend, id);
    while (region->grant.id)
        backend_await_ending(backend);
    /* Where regions overlap, the other one's grant or transfers may still use this registration. */
    if (region->registration.id)
        qs_deregister_when_idle(backend->worker, region->registration);
    free(region);
}

qs_status region_register(struct backend *backend, struct memory memory, region_id *id)
{
    backend_enter(backend);
    struct region *region = add(backend, memory, id);
    qs_status status = region ? register_and_grant(backend->worker, region) : report_no_memory();
    if (region && status == QS_OK)
        region->is_local = true;
    else if (region)
        withdraw(backend, *id, region);
    backend_leave(backend);
    return status;
}

qs_status region_deregister(struct backend *backend, region_id id)
{
    struct region *region;

    backend_enter(backend);
    qs_status status = find_local(backend, id, &region);
    if (status == QS_OK)
        withdraw(backend, id, region);
    backend_leave(backend);
    return status;
}

qs_status region_export(struct backend *backend, region_id id, uint8_t exported[QS_GRANT_BYTES])
{
    struct region *region;

    backend_enter(backend);
    qs_status status = find_local(backend, id, &region);
    if (status == QS_OK && (status = qs_grant_export(backend->worker, region->grant, exported)))
        report_line("cannot export registered memory: %s", qs_last_error());
    backend_leave(backend);
    return status;
}

qs_status region_import(struct backend *backend, struct memory memory, struct bytes exported,
                        region_id *id)
{
    qs_remote remote;

    if (qs_grant_import(exported.start, exported.size, &remote) != QS_OK ||
        remote.size != memory.size || memory.size > UINTPTR_MAX - memory.address)
        return REPORT(QS_INVALID,
                      "the metadata for %zu bytes at %p is damaged, or from another version of the "
                      "backend; get it from its agent again",
                      memory.size, (void *)memory.address);
    backend_enter(backend);
    struct region *region = add(backend, memory, id);
    if (region)
        region->remote = remote;
    backend_leave(backend);
    return region ? QS_OK : report_no_memory();
}

void region_forget(struct backend *backend, region_id id)
{
    backend_enter(backend);
    struct region *region = region_find(backend, id);
    if (region && !region->is_local) {
        retire(&backend->regions, id);
        free(region);
    }
    backend_leave(backend);
}

void regions_free(struct backend *backend)
{
    for (uint32_t i = 0; i < backend->regions.count; i++)
        free(backend->regions.slots[i].region);
    free(backend->regions.slots);
}
