/*
 * The life of an exposure, from its keys being made to their being dead. A channel can have tens of
 * thousands, so the worker's thread walks through no more of them than it must.
 */

#include "transport/verbs/exposure.h"

#include <quiesce/access.h>
#include <stdlib.h>

#define RESERVE_FROM_WINDOWS 4
/* Of each kind, for one channel. More would hold up what other channels need of the helpers. */
#define MAX_JOBS 64

static void free_exposure(struct verbs_exposure *exposure)
{
    list_remove_if_linked(&exposure->link);
    recycler_give(&exposure->device->driver->worker->recycler, exposure,
                  verbs_exposure_size(exposure->count));
}

static void free_abandoned(struct thread_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct verbs_device *device = exposure->device;

    free_exposure(exposure);
    verbs_device_put(device);
}

/* For an exposure whose keys were never given out: nobody need wait for them to go. */
static void abandon(struct verbs_exposure *exposure)
{
    list_remove(&exposure->link);
    exposure->channel = NULL;
    exposure->device->references++;
    if (exposure->state != EXPOSURE_REGISTERING)
        worker_offload(exposure->device->driver->worker, &exposure->job, verbs_keys_free,
                       free_abandoned, false);
}

/* Posts binds while there is room. The keys follow them in the same queue, so none is early. */
static bool bind_windows(struct verbs_exposure *exposure)
{
    struct verbs_channel *verbs = exposure->channel;

    for (; exposure->bound < exposure->count; exposure->bound++) {
        struct span *span = &exposure->spans[exposure->bound];
        if (!span->window)
            continue;
        if (!verbs_has_room(verbs, RESERVE_FROM_WINDOWS)) {
            list_append(&verbs->exports.waiting, &exposure->waiting);
            return false;
        }
        struct ibv_send_wr *bind =
            verbs_prepare(verbs, IBV_WR_BIND_MW, 0, (struct work){WORK_BIND});
        /* The request names the window by its last key, which the library leaves to us to record.
         */
        span->window->handle->rkey = span->window->key;
        span->window->key = ibv_inc_rkey(span->window->key);
        bind->bind_mw.mw = span->window->handle;
        bind->bind_mw.rkey = span->window->key;
        bind->bind_mw.bind_info = (struct ibv_mw_bind_info){
            span->region_key, (uintptr_t)span->address, span->size, exposure->access};
    }
    exposure->state = EXPOSURE_LIVE;
    return true;
}

static enum expose_result after_registering(struct verbs_exposure *exposure)
{
    exposure->state = EXPOSURE_BINDING;
    if (exposure->failed) {
        abandon(exposure);
        return EXPOSE_UNAVAILABLE;
    }
    if (bind_windows(exposure))
        return EXPOSE_DONE;
    verbs_commit(&exposure->channel->channel);
    return EXPOSE_PENDING;
}

static void registered(struct thread_job *job);

/* Gives queued exposures to the helper threads, while the channel has few there. */
static void start_registering(struct verbs_channel *verbs)
{
    LIST_DRAIN (exposure, &verbs->exports.to_register, struct verbs_exposure, waiting) {
        if (verbs->exports.registering_count == MAX_JOBS)
            return;
        verbs->exports.registering_count++;
        list_move_to_end(&verbs->exports.registering, &exposure->waiting);
        exposure->state = EXPOSURE_REGISTERING;
        worker_offload(verbs->channel.worker, &exposure->job, verbs_keys_make, registered, false);
    }
}

static void leave_registering(struct verbs_exposure *exposure)
{
    list_remove(&exposure->waiting);
    exposure->channel->exports.registering_count--;
    start_registering(exposure->channel);
}

static void registered(struct thread_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct exposure *owner = exposure->owner;
    struct verbs_channel *verbs = exposure->channel;

    if (!verbs) {
        worker_offload(exposure->device->driver->worker, job, verbs_keys_free, free_abandoned,
                       false);
        return;
    }
    leave_registering(exposure);
    enum expose_result result = after_registering(exposure);
    if (result != EXPOSE_PENDING)
        REPORT(&verbs->channel, exposed, owner, result == EXPOSE_DONE);
}

/* Without a count of packets, a direct write whose lane is lost could only fail or land twice. */
static unsigned direct_access(struct verbs_channel *verbs, unsigned granted)
{
    bool writes = granted & QS_ACCESS_WRITE && verbs_device_counts_packets(verbs);

    return (granted & QS_ACCESS_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (writes ? IBV_ACCESS_REMOTE_WRITE : 0);
}

/*
 * The owner does not hear of a direct write, and so cannot flush it. Only a GPU that needs no flush
 * takes one.
 */
static unsigned access_on_gpu(const struct exposure *exposure)
{
    unsigned access = exposure->access;

    for (uint32_t i = 0; i < exposure->count; i++) {
        const struct region *region = segment_region(&exposure->segments[i]);

        if (region && region->is_staged)
            return 0;
        if (region && region->gpu && !gpu_orders_writes(region->gpu))
            access &= ~(unsigned)QS_ACCESS_WRITE;
    }
    return access;
}

static void adopt(struct verbs_channel *verbs, struct verbs_exposure *opened,
                  struct exposure *exposure, unsigned access)
{
    opened->channel = verbs;
    opened->device = verbs->device;
    opened->owner = exposure;
    opened->access = access;
    list_init(&opened->dead_windows);
    list_append(&verbs->exports.all, &opened->link);
    exposure->state = opened;
}

static bool has_standing_keys(struct verbs_device *device, const struct exposure *exposure)
{
    for (uint32_t i = 0; i < exposure->count; i++) {
        struct region *region = segment_region(&exposure->segments[i]);
        if (!region || !region->is_public || !verbs_region_key(device, region))
            return false;
    }
    return true;
}

static enum expose_result expose_with_guard(struct verbs_channel *verbs, struct exposure *exposure)
{
    struct verbs_exposure *opened =
        recycler_take(&verbs->channel.worker->recycler, verbs_exposure_size(0));

    if (!opened)
        return EXPOSE_UNAVAILABLE;
    *opened = (struct verbs_exposure){.state = EXPOSURE_GUARDED};
    adopt(verbs, opened, exposure, IBV_ACCESS_REMOTE_READ);
    opened->guard = verbs_guard_take(verbs->device, &exposure->guard);
    if (!opened->guard) {
        free_exposure(opened);
        return EXPOSE_UNAVAILABLE;
    }
    list_append(&verbs->exports.guarded, &opened->waiting);
    return EXPOSE_DONE;
}

static bool needs_registering(const struct verbs_exposure *exposure)
{
    for (uint32_t i = 0; i < exposure->count; i++) {
        if (!verbs_region_key_for_windows(exposure->device, exposure->spans[i].region))
            return true;
    }
    return false;
}

enum expose_result verbs_expose(struct channel *channel, struct exposure *exposure)
{
    struct verbs_channel *verbs = verbs_of(channel);
    unsigned access =
        direct_access(verbs, exposure->is_on_gpu ? access_on_gpu(exposure) : exposure->access);

    if (access == IBV_ACCESS_REMOTE_READ && has_standing_keys(verbs->device, exposure))
        return expose_with_guard(verbs, exposure);
    struct verbs_exposure *opened = access ? verbs_spans_plan(verbs->device, exposure) : NULL;
    if (!opened)
        return EXPOSE_UNAVAILABLE;
    adopt(verbs, opened, exposure, access);
    if (exposure->prefers_stream && needs_registering(opened)) {
        free_exposure(opened);
        return EXPOSE_UNAVAILABLE;
    }
    if (!verbs_may_pin_now(channel->worker, verbs_windows_choose(opened))) {
        list_append(&verbs->exports.to_register, &opened->waiting);
        start_registering(verbs);
        return EXPOSE_PENDING;
    }
    verbs_keys_make(&opened->job);
    return after_registering(opened);
}

/* Its keys are dead. A window's key comes round again, so one that is still held must rest. */
static void settle(struct verbs_exposure *exposure)
{
    exposure->state = EXPOSURE_DEAD;
    exposure->owner->is_held &= !list_empty(&exposure->dead_windows);
    if (exposure->owner->is_held)
        return;
    verbs_windows_return(exposure);
    free_exposure(exposure);
}

static void finish_concealing(struct verbs_exposure *exposure)
{
    struct exposure *owner = exposure->owner;
    struct channel *channel = &exposure->channel->channel;

    settle(exposure);
    REPORT(channel, concealed, owner);
}

static void deregistered(struct thread_job *job);

static void start_deregistering(struct verbs_channel *verbs)
{
    LIST_DRAIN (exposure, &verbs->exports.to_deregister, struct verbs_exposure, waiting) {
        if (verbs->exports.deregistering == MAX_JOBS)
            return;
        verbs->exports.deregistering++;
        list_remove(&exposure->waiting);
        worker_offload(verbs->channel.worker, &exposure->job, verbs_keys_free, deregistered, true);
    }
}

static void deregistered(struct thread_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct verbs_channel *verbs = exposure->channel;

    verbs->exports.deregistering--;
    if (verbs->state == VERBS_DESTROYING) {
        verbs_settle(verbs); /* The teardown takes it from here. */
    } else if (exposure->failed) {
        verbs_lose(verbs, QS_UNREACHABLE, "the device would not deregister memory");
    } else if (verbs->state == VERBS_OPEN) {
        start_deregistering(verbs);
        finish_concealing(exposure);
    }
}

/* Returns true if nothing of the exposure is left to wait for. */
static bool unbind(struct verbs_exposure *exposure)
{
    struct verbs_channel *verbs = exposure->channel;
    bool has_own_keys = false;

    for (; exposure->invalidated < exposure->bound; exposure->invalidated++) {
        const struct window *window = exposure->spans[exposure->invalidated].window;
        if (!window)
            continue;
        if (!verbs_has_room(verbs, RESERVE_FROM_WINDOWS)) {
            list_append(&verbs->exports.waiting, &exposure->waiting);
            return false;
        }
        struct work work = {.kind = WORK_INVALIDATE, .exposure = exposure};
        verbs_prepare(verbs, IBV_WR_LOCAL_INV, 0, work)->invalidate_rkey = window->key;
        exposure->invalidations++;
    }
    if (exposure->invalidations > 0)
        return false;
    exposure->owner->awaits_path = false;
    verbs_windows_retire(exposure);
    for (uint32_t i = 0; i < exposure->count; i++)
        has_own_keys |= exposure->spans[i].own_key != NULL;
    if (has_own_keys) {
        exposure->state = EXPOSURE_DEREGISTERING;
        list_append(&verbs->exports.to_deregister, &exposure->waiting);
        start_deregistering(verbs);
    }
    return !has_own_keys;
}

bool verbs_conceal(struct channel *channel, struct exposure *exposure, qs_status reason)
{
    struct verbs_exposure *closing = exposure->state;

    if (closing->state == EXPOSURE_REGISTERING) {
        leave_registering(closing);
        abandon(closing);
        return true;
    }
    list_remove_if_linked(&closing->waiting);
    if (closing->guard)
        verbs_guard_end(closing->device, closing->guard, reason);
    if (closing->state >= EXPOSURE_DEAD) {
        settle(closing);
        return true;
    }
    closing->state = EXPOSURE_INVALIDATING;
    exposure->awaits_path = true;
    bool done = unbind(closing);
    if (done)
        settle(closing);
    verbs_commit(channel);
    return done;
}

void verbs_exposure_invalidated(struct verbs_exposure *exposure)
{
    if (--exposure->invalidations == 0 && !is_linked(&exposure->waiting) && unbind(exposure))
        finish_concealing(exposure);
}

void verbs_exposures_resume(struct verbs_channel *verbs)
{
    LIST_DRAIN (exposure, &verbs->exports.waiting, struct verbs_exposure, waiting) {
        if (!verbs_has_room(verbs, RESERVE_FROM_WINDOWS))
            break;
        list_remove_if_linked(&exposure->waiting);
        if (exposure->state == EXPOSURE_INVALIDATING)
            unbind(exposure);
        else if (bind_windows(exposure))
            REPORT(&verbs->channel, exposed, exposure->owner, true);
    }
    verbs_commit(&verbs->channel);
}

void verbs_exposures_init(struct verbs_channel *verbs)
{
    list_init(&verbs->exports.all);
    list_init(&verbs->exports.to_register);
    list_init(&verbs->exports.registering);
    list_init(&verbs->exports.waiting);
    list_init(&verbs->exports.to_deregister);
    list_init(&verbs->exports.guarded);
    list_init(&verbs->exports.windows);
}

/* The others stay where they are, and the teardown finds them in `exposures`. */
void verbs_exposures_disown(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exports.registering, struct verbs_exposure, waiting) {
        list_remove(&exposure->waiting);
        abandon(exposure);
    }
}

void verbs_exposures_end_guards(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exports.guarded, struct verbs_exposure, waiting)
        verbs_guard_end(exposure->device, exposure->guard, QS_AGAIN);
}

/* A recycler belongs to the worker's thread, and its blocks are malloc's. */
void verbs_exposures_free(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exports.all, struct verbs_exposure, link)
        free(exposure);
}
