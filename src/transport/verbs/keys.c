/* Making and freeing remote keys. Most of these calls can block, and may run on a helper thread. */
#include "transport/verbs/exposure.h"

#include <stdlib.h>

/*
 * A device soon gives out a dead key's number again, and a holder that was not told in time may
 * still use it. So peers call each registration by addresses that no other has: its *alias*. Those
 * lie above any real address, and keep their place in a huge page so that the device can use one.
 */
#define FIRST_ALIAS (UINT64_C(1) << 57)
#define ALIAS_ROOM (UINT64_C(1) << 62)
#define ALIAS_ALIGNMENT (2 * MIB)

static uint64_t take_alias(struct verbs_device *device, const struct span *span)
{
    uint64_t offset = (uintptr_t)span->address % ALIAS_ALIGNMENT;
    uint64_t start = FIRST_ALIAS + device->next_alias;

    device->next_alias =
        (device->next_alias + round_up(offset + span->size, ALIAS_ALIGNMENT)) % ALIAS_ROOM;
    return start + offset;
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

void verbs_windows_retire(struct verbs_exposure *exposure)
{
    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (span->window)
            list_append(&exposure->dead_windows, &span->window->link);
        span->window = NULL;
    }
}

void verbs_windows_return(struct verbs_exposure *exposure)
{
    LIST_FOR_EACH (window, &exposure->dead_windows, struct window, link)
        list_move_to_end(&exposure->channel->exports.windows, &window->link);
}

uint64_t verbs_windows_choose(struct verbs_exposure *exposure)
{
    uint64_t cost = 0;

    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        span->alias = take_alias(exposure->device, span);
        span->backing = verbs_backing_of(span->region);
        if (span->size <= MAX_WINDOW_BYTES)
            span->region_key = verbs_region_key_for_windows(exposure->device, span->region);
        exposure->channel->exports.has_had_windows |= span->region_key != NULL;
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
        if (!span->window && !(span->region_key && exposure->layout == LAYOUT_SPARSE))
            span->own_key =
                verbs_register(exposure->device->domain, span->backing,
                               (qs_range){span->address, span->size}, span->alias, access);
        exposure->failed = !span->window && !span->own_key;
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

struct remote_key verbs_key(const struct exposure *exposure, uint32_t segment)
{
    const struct verbs_exposure *opened = exposure->state;
    const struct segment *wanted = &exposure->segments[segment];
    uint64_t no_writes = opened->access & IBV_ACCESS_REMOTE_WRITE ? 0 : VERBS_KEY_NO_WRITES;
    uint64_t address = (uintptr_t)wanted->address;

    if (opened->guard)
        return (struct remote_key){
            address, verbs_region_key(opened->device, segment_region(wanted))->rkey | no_writes};
    const struct span *span = verbs_span_of(opened, segment);
    if (span->window)
        return (struct remote_key){address, span->window->key | no_writes};
    return (struct remote_key){span->alias + (address - (uintptr_t)span->address),
                               span->own_key->rkey | no_writes};
}

bool verbs_exposures_free_windows(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exports.all, struct verbs_exposure, link) {
        verbs_windows_retire(exposure);
        verbs_windows_return(exposure);
    }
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
