/* Making and freeing remote keys. Most of these calls can block, and may run on a helper thread. */
#include "transport/verbs/exposure.h"

#include <stdlib.h>

/* A longer list gets one key for each region that it touches. */
#define MAX_EXACT_SPANS 8
#define MAX_WINDOW_BYTES GIB

static bool joins(const struct span *span, const struct segment *segment, bool exact)
{
    if (span->region != segment_region(segment))
        return false;
    return (span->region && !exact) || span->address + span->size == segment->address;
}

uint32_t verbs_spans_plan(const struct exposure *exposure, struct span spans[MAX_SPANS])
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < exposure->count; i++) {
        const struct segment *segment = &exposure->segments[i];
        struct span *span = spans;

        while (span < spans + count && !joins(span, segment, exposure->count <= MAX_EXACT_SPANS))
            span++;
        if (span == spans + MAX_SPANS)
            return 0;
        if (span == spans + count)
            spans[count++] = (struct span){segment->address, 0, segment_region(segment)};
        char *end = span->address + span->size;
        if (segment->address + segment->size > end)
            end = segment->address + segment->size;
        if (segment->address < span->address)
            span->address = segment->address;
        span->size = (uint64_t)(end - span->address);
    }
    return count;
}

static struct window *new_window(const struct verbs_device *device)
{
    struct window *window = calloc(1, sizeof(*window));

    if (window)
        window->handle = ibv_alloc_mw(device->domain, IBV_MW_TYPE_2);
    if (!window || !window->handle) {
        free(window);
        return NULL;
    }
    window->key = window->handle->rkey;
    return window;
}

static bool free_window(struct window *window)
{
    if (!verbs_is_gone(ibv_dealloc_mw(window->handle)))
        return false;
    list_remove_if_linked(&window->link);
    free(window);
    return true;
}

void verbs_windows_return(struct verbs_exposure *exposure)
{
    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (span->window)
            list_append(&exposure->channel->exports.windows, &span->window->link);
        span->window = NULL;
    }
}

uint64_t verbs_windows_choose(struct verbs_exposure *exposure)
{
    uint64_t cost = 0;

    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (exposure->device->windows && span->size <= MAX_WINDOW_BYTES)
            span->region_key = verbs_region_key(exposure->device, span->region);
        if (span->region_key)
            span->window = LIST_FIRST(&exposure->channel->exports.windows, struct window, link);
        if (span->window)
            list_remove(&span->window->link);
        else
            cost += span->region_key ? VERBS_CALL_COST_BYTES
                                     : max_u64(span->size, VERBS_CALL_COST_BYTES);
    }
    return cost;
}

void verbs_keys_make(struct thread_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    unsigned access = exposure->access;

    if (access & IBV_ACCESS_REMOTE_WRITE)
        access |= IBV_ACCESS_LOCAL_WRITE;
    for (struct span *span = exposure->spans;
         span < exposure->spans + exposure->count && !exposure->failed; span++) {
        if (span->region_key && !span->window)
            span->window = new_window(exposure->device);
        if (!span->window) {
            span->own_key = ibv_reg_mr(exposure->device->domain, span->address, span->size, access);
            exposure->failed = !span->own_key;
        }
    }
}

void verbs_keys_free(struct thread_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);

    exposure->failed = false;
    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (span->window && free_window(span->window))
            span->window = NULL;
        if (span->own_key && verbs_is_gone(ibv_dereg_mr(span->own_key)))
            span->own_key = NULL;
        exposure->failed |= span->window || span->own_key;
    }
}

uint64_t verbs_key(const struct exposure *exposure, const struct segment *segment)
{
    const struct verbs_exposure *opened = exposure->state;
    const struct span *span = opened->spans;

    while (!span_fits((uintptr_t)segment->address - (uintptr_t)span->address, segment->size,
                      span->size))
        span++;
    return (span->window ? span->window->key : span->own_key->rkey) |
           (opened->access & IBV_ACCESS_REMOTE_WRITE ? 0 : VERBS_KEY_NO_WRITES);
}

bool verbs_exposures_free_windows(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exports.all, struct verbs_exposure, link)
        verbs_windows_return(exposure);
    LIST_FOR_EACH (window, &verbs->exports.windows, struct window, link)
        free_window(window);
    return list_empty(&verbs->exports.windows);
}

bool verbs_exposures_deregister(struct verbs_channel *verbs)
{
    bool failed = false;

    LIST_FOR_EACH (exposure, &verbs->exports.all, struct verbs_exposure, link) {
        verbs_keys_free(&exposure->job);
        failed |= exposure->failed;
    }
    return !failed;
}
