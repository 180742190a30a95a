/* The caller's regions, and finding what an address is part of. */
#include "base/ranges.h"
#include "memory/gpu_private.h"

#include <stdlib.h>

#define MAX_REGIONS 65536
#define REGION_FLAGS ((uint64_t)(QS_REGION_PUBLIC | QS_REGION_STAGED))
/* Operations do not say when they stop using a region, since that would cost each of them. */
#define SWEEP_EVERY_NS (100 * QS_MS)

struct user_region {
    struct slot slot;
    struct region region;
    struct extent extent;
    struct link retired; /* Only operations that had found it still use it. */
};

struct region_entry {
    uintptr_t start;
    uintptr_t reach; /* The furthest end of this region and all before it. */
    struct extent *extent;
};

/* The number of regions that start at or before the address. */
static uint32_t regions_up_to(const struct region_index *index, uintptr_t address)
{
    uint32_t low = 0;

    for (uint32_t high = index->count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (index->entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool extent_holds(const struct extent *extent, const void *address, size_t size)
{
    return span_fits((uintptr_t)address - (uintptr_t)extent->address, size, extent->size);
}

/* A staged region is the last choice. */
static NOINLINE struct extent *find_region(const struct region_index *index, void *address,
                                           size_t size)
{
    struct extent *found = NULL;

    for (uint32_t i = regions_up_to(index, (uintptr_t)address);
         i > 0 && index->entries[i - 1].reach >= (uintptr_t)address + size &&
         (!found || found->region->is_staged);
         i--) {
        if (extent_holds(index->entries[i - 1].extent, address, size))
            found = index->entries[i - 1].extent;
    }
    return found;
}

bool memory_lookup(qs_worker *worker, void *address, size_t size, struct extent **extent)
{
    uint64_t offset = (uintptr_t)address - (uintptr_t)worker->memory->pool.area.address;

    if (offset >= worker->memory->pool.area.size) {
        *extent = worker->memory->region_index.count
                      ? find_region(&worker->memory->region_index, address, size)
                      : NULL;
        return LIKELY(!worker->gpus) || *extent || !gpus_have_address(worker, address);
    }
    *extent = worker->memory->pool.pages[offset / OS_PAGE_BYTES];
    return *extent && extent_holds(*extent, address, size);
}

static COLD qs_memory_kind look_up_kind(qs_worker *worker, const void *address, size_t size)
{
    struct extent *extent = NULL;

    if (!memory_lookup(worker, (void *)address, size, &extent))
        return QS_MEMORY_UNUSABLE;
    return extent && extent->region->gpu ? QS_MEMORY_CUDA : QS_MEMORY_HOST;
}

qs_memory_kind qs_memory_kind_of(qs_worker *worker, const void *address, size_t size)
{
    return LIKELY(!worker || !worker->gpus) || size == 0 ? QS_MEMORY_HOST
                                                         : look_up_kind(worker, address, size);
}

static void update_reach(struct region_index *index, uint32_t from)
{
    for (uint32_t i = from; i < index->count; i++) {
        struct region_entry *entry = &index->entries[i];
        entry->reach = max_u64(i ? entry[-1].reach : 0, entry->start + entry->extent->size);
    }
}

static bool make_room(struct region_index *index)
{
    uint32_t capacity = index->capacity ? 2 * index->capacity : 8;

    if (index->count < index->capacity)
        return true;
    struct region_entry *grown = realloc(index->entries, capacity * sizeof(*grown));
    if (grown)
        *index = (struct region_index){grown, index->count, capacity};
    return grown != NULL;
}

static qs_status check_region(const qs_worker *worker, void *address, size_t size,
                              const qs_region_options *given, qs_region_options *options)
{
    uint64_t checked = 0;
    qs_status status = ranges_measure(&(qs_range){address, size}, 1, &checked);

    if (status == QS_OK)
        status = sized_read(options, sizeof(*options), given, "qs_region_options");
    if (status != QS_OK)
        return status;
    if (size == 0 || (unsigned)options->kind > QS_MEMORY_CUDA)
        return FAIL(QS_INVALID, "a region is at least one byte of a qs_memory_kind; check both");
    if (options->kind == QS_MEMORY_HOST && gpus_have_address(worker, address))
        return FAIL(QS_INVALID, "that is a GPU's memory; register it as QS_MEMORY_CUDA");
    if (options->flags & ~REGION_FLAGS)
        return FAIL(QS_INVALID, "the region flags 0x%llx are unknown; clear them",
                    (unsigned long long)(options->flags & ~REGION_FLAGS));
    if (worker->memory->regions.count >= MAX_REGIONS)
        return FAIL(QS_AGAIN, "the worker has %d regions already; deregister some", MAX_REGIONS);
    return QS_OK;
}

qs_status qs_register(qs_worker *worker, void *address, size_t size,
                      const qs_region_options *options, qs_region *region)
{
    if (!worker || !region)
        return fail_null(worker ? "the place for the region" : "the worker");
    qs_region_options full = {0};
    qs_status status = check_region(worker, address, size, options, &full);
    struct region described = {address, size, .is_public = full.flags & QS_REGION_PUBLIC, .fd = -1};
    if (status == QS_OK && full.kind == QS_MEMORY_CUDA)
        status = gpu_region_open(worker, &described, full.flags & QS_REGION_STAGED);
    if (status != QS_OK)
        return status;
    struct region_index *index = &worker->memory->region_index;
    struct user_region *added = make_room(index) ? table_add(&worker->memory->regions) : NULL;
    if (!added) {
        os_close(described.fd);
        return fail_with(QS_NO_RESOURCES);
    }
    added->region = described;

    region_open(&added->region, worker);
    added->retired = (struct link){0};
    added->extent = (struct extent){address, size, 0, &added->region};

    uint32_t place = regions_up_to(index, (uintptr_t)address);
    memmove(&index->entries[place + 1], &index->entries[place],
            (index->count++ - place) * sizeof(index->entries[0]));
    index->entries[place] = (struct region_entry){(uintptr_t)address, 0, &added->extent};
    update_reach(index, place);
    region->id = added->slot.handle;
    return QS_OK;
}

static void unlist(qs_worker *worker, const struct user_region *region)
{
    struct region_index *index = &worker->memory->region_index;
    uint32_t place = regions_up_to(index, (uintptr_t)region->extent.address) - 1;

    while (index->entries[place].extent != &region->extent)
        place--;
    memmove(&index->entries[place], &index->entries[place + 1],
            (--index->count - place) * sizeof(index->entries[0]));
    update_reach(index, place);
}

static void remove_region(qs_worker *worker, struct user_region *region)
{
    if (is_linked(&region->retired))
        list_remove(&region->retired);
    else
        unlist(worker, region);
    worker->memory->handlers->region_closing(worker, &region->region);
    os_close(region->region.fd);
    table_remove(&worker->memory->regions, &region->slot);
}

static void sweep_retired(struct timer *timer)
{
    qs_worker *worker = CONTAINER_OF(timer, struct memory, sweep_timer)->worker;

    LIST_FOR_EACH (region, &worker->memory->retired, struct user_region, retired) {
        if (region->extent.uses == 0)
            remove_region(worker, region);
    }
    if (!list_empty(&worker->memory->retired))
        timer_set(&worker->timers, timer, worker->now_ns + SWEEP_EVERY_NS, sweep_retired);
}

static qs_status deregister(qs_worker *worker, qs_region region, bool may_retire)
{
    if (!worker)
        return fail_null("the worker");
    struct memory *memory = worker->memory;
    struct user_region *found = table_find(&memory->regions, region.id);
    if (!found || is_linked(&found->retired))
        return FAIL(QS_STALE, "that region is not registered; stop using its handle");
    if (found->extent.uses == 0) {
        remove_region(worker, found);
        return QS_OK;
    }
    if (!may_retire)
        return fail_with(QS_BUSY);
    unlist(worker, found);
    list_append(&memory->retired, &found->retired);
    worker_touch(worker);
    if (!timer_is_set(&memory->sweep_timer))
        timer_set(&worker->timers, &memory->sweep_timer, worker->now_ns + SWEEP_EVERY_NS,
                  sweep_retired);
    return QS_OK;
}

qs_status qs_deregister(qs_worker *worker, qs_region region)
{
    return deregister(worker, region, false);
}

qs_status qs_deregister_when_idle(qs_worker *worker, qs_region region)
{
    return deregister(worker, region, true);
}

qs_status memory_open(qs_worker *worker, const struct memory_handlers *handlers, uint32_t salt)
{
    worker->memory = calloc(1, sizeof(*worker->memory));
    if (!worker->memory)
        return fail_with(QS_NO_RESOURCES);
    worker->memory->handlers = handlers;
    worker->memory->worker = worker;
    list_init(&worker->memory->retired);
    table_init(&worker->memory->regions, HANDLE_REGION, sizeof(struct user_region), salt);
    return pool_open(worker);
}

void memory_empty(qs_worker *worker)
{
    struct region_index *index = &worker->memory->region_index;

    timer_clear(&worker->timers, &worker->memory->sweep_timer);
    LIST_FOR_EACH (region, &worker->memory->retired, struct user_region, retired)
        remove_region(worker, region);
    while (index->count > 0)
        remove_region(worker, CONTAINER_OF(index->entries[index->count - 1].extent,
                                           struct user_region, extent));
    free(index->entries);
    *index = (struct region_index){0};
    pool_empty(worker);
    gpus_close(worker);
}

void memory_close(qs_worker *worker)
{
    if (!worker->memory)
        return;
    pool_close(&worker->memory->pool);
    table_destroy(&worker->memory->regions);
    free(worker->memory);
}
