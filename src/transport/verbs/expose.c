/*
 * Remote keys. An exposure is a few spans of memory, and each span's key is a type 2 window on its
 * region or else a registration of its own. The core conceals one only after its holder has let go.
 */
#include "transport/verbs/verbs.h"

#include <quiesce/access.h>
#include <stdlib.h>

/* A longer list gets one key for each region that it touches. */
#define MAX_EXACT_SPANS 8
#define MAX_SPANS 64
#define MAX_WINDOW_BYTES GIB
#define RESERVE_FROM_WINDOWS 4

struct window {
    struct link link;
    struct ibv_mw *handle;
    uint32_t key;
};

struct span {
    char *address;
    uint64_t size;
    struct region *region;
    struct ibv_mr *region_key;
    struct window *window;
    struct ibv_mr *own_key;
};

enum exposure_state {
    EXPOSURE_REGISTERING, /* Perhaps with a helper thread. */
    EXPOSURE_BINDING,
    EXPOSURE_LIVE,
    EXPOSURE_INVALIDATING,
    EXPOSURE_DEREGISTERING /* With a helper thread. */
};

struct verbs_exposure {
    struct link link; /* In the channel's `exposures`. */
    struct link waiting;
    struct verbs_channel *channel; /* NULL if it was given up while being registered. */
    struct verbs_device *device;
    struct exposure *owner;
    struct os_job job;
    enum exposure_state state;
    unsigned access;
    uint32_t count;
    uint32_t bound;         /* Spans before this one have been through binding, */
    uint32_t invalidated;   /* and before this one through invalidating. */
    uint32_t invalidations; /* Posted and not complete. */
    bool failed;
    struct span spans[];
};

static size_t exposure_size(uint32_t count)
{
    return sizeof(struct verbs_exposure) + count * sizeof(struct span);
}

static bool joins(const struct span *span, const struct segment *segment, bool exact)
{
    if (span->region != segment_region(segment))
        return false;
    return (span->region && !exact) || span->address + span->size == segment->address;
}

/* Returns the number of spans, or zero if it would take too many. */
static uint32_t plan_spans(const struct exposure *exposure, struct span spans[MAX_SPANS])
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

static struct window *take_window(struct verbs_channel *verbs)
{
    struct window *window = LIST_FIRST(&verbs->windows, struct window, link);

    if (window) {
        list_remove(&window->link);
        return window;
    }
    window = calloc(1, sizeof(*window));
    if (window)
        window->handle = ibv_alloc_mw(verbs->device->domain, IBV_MW_TYPE_2);
    if (!window || !window->handle) {
        free(window);
        return NULL;
    }
    window->key = window->handle->rkey;
    return window;
}

/* None of them is bound. */
static void return_windows(struct verbs_exposure *exposure)
{
    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (span->window)
            list_append(&exposure->channel->windows, &span->window->link);
        span->window = NULL;
    }
}

/* Returns how many bytes still need a registration of their own. */
static uint64_t choose_windows(struct verbs_exposure *exposure)
{
    uint64_t unwindowed = 0;

    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (exposure->device->windows && span->size <= MAX_WINDOW_BYTES)
            span->region_key = verbs_region_key(exposure->device, span->region);
        if (span->region_key)
            span->window = take_window(exposure->channel);
        if (!span->window) {
            span->region_key = NULL;
            unwindowed += span->size;
        }
    }
    return unwindowed;
}

static void register_spans(struct os_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    unsigned access = exposure->access;

    if (access & IBV_ACCESS_REMOTE_WRITE)
        access |= IBV_ACCESS_LOCAL_WRITE;
    for (struct span *span = exposure->spans;
         span < exposure->spans + exposure->count && !exposure->failed; span++) {
        if (!span->region_key) {
            span->own_key = ibv_reg_mr(exposure->device->domain, span->address, span->size, access);
            exposure->failed = !span->own_key;
        }
    }
}

static void deregister_spans(struct os_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);

    exposure->failed = false;
    for (struct span *span = exposure->spans; span < exposure->spans + exposure->count; span++) {
        if (span->own_key && verbs_is_gone(ibv_dereg_mr(span->own_key)))
            span->own_key = NULL;
        exposure->failed |= span->own_key != NULL;
    }
}

static void free_exposure(struct os_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct verbs_device *device = exposure->device;

    list_remove_if_linked(&exposure->link);
    recycler_give(&device->driver->host->recycler, exposure, exposure_size(exposure->count));
    verbs_device_put(device);
}

/* For an exposure whose keys were never given out: nobody need wait for them to go. */
static void abandon(struct verbs_exposure *exposure)
{
    return_windows(exposure);
    list_remove(&exposure->link);
    exposure->channel = NULL;
    if (exposure->state != EXPOSURE_REGISTERING)
        host_offload(exposure->device->driver->host, &exposure->job, deregister_spans,
                     free_exposure);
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
            list_append(&verbs->waiting_exposures, &exposure->waiting);
            return false;
        }
        struct ibv_send_wr *bind =
            verbs_prepare(verbs, IBV_WR_BIND_MW, 0, (struct work){WORK_PLAIN});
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

static void registered(struct os_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct exposure *owner = exposure->owner;

    if (!exposure->channel) {
        host_offload(exposure->device->driver->host, job, deregister_spans, free_exposure);
        return;
    }
    enum expose_result result = after_registering(exposure);
    if (result != EXPOSE_PENDING)
        on_exposed(owner, result == EXPOSE_DONE);
}

/* Without a count of packets, a direct write whose lane is lost could only fail or land twice. */
static unsigned direct_access(struct verbs_channel *verbs, unsigned granted)
{
    bool writes = granted & QS_ACCESS_WRITE && verbs_device_counts_packets(verbs);

    return (granted & QS_ACCESS_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (writes ? IBV_ACCESS_REMOTE_WRITE : 0);
}

enum expose_result verbs_expose(struct channel *channel, struct exposure *exposure)
{
    struct verbs_channel *verbs = verbs_of(channel);
    struct span spans[MAX_SPANS];
    unsigned access = direct_access(verbs, exposure->access);
    uint32_t count = access ? plan_spans(exposure, spans) : 0;
    struct verbs_exposure *opened =
        count ? recycler_take(&channel->host->recycler, exposure_size(count)) : NULL;

    if (!opened)
        return EXPOSE_UNAVAILABLE;
    *opened = (struct verbs_exposure){.channel = verbs,
                                      .device = verbs->device,
                                      .owner = exposure,
                                      .access = access,
                                      .count = count};
    memcpy(opened->spans, spans, count * sizeof(spans[0]));
    verbs->device->references++;
    list_append(&verbs->exposures, &opened->link);
    exposure->state = opened;
    if (!verbs_may_pin_now(channel->host, choose_windows(opened))) {
        host_offload(channel->host, &opened->job, register_spans, registered);
        return EXPOSE_PENDING;
    }
    register_spans(&opened->job);
    return after_registering(opened);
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

static void finish_concealing(struct verbs_exposure *exposure)
{
    struct exposure *owner = exposure->owner;

    free_exposure(&exposure->job);
    on_concealed(owner);
}

static void deregistered(struct os_job *job)
{
    struct verbs_exposure *exposure = CONTAINER_OF(job, struct verbs_exposure, job);
    struct verbs_channel *verbs = exposure->channel;

    verbs->deregistering--;
    exposure->state = EXPOSURE_LIVE;
    if (verbs->state != VERBS_OPEN)
        verbs_settle(verbs); /* The teardown takes it from here. */
    else if (exposure->failed)
        verbs_lose(verbs, QS_UNREACHABLE, "the device would not deregister memory");
    else
        finish_concealing(exposure);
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
            list_append(&verbs->waiting_exposures, &exposure->waiting);
            return false;
        }
        struct work work = {.kind = WORK_INVALIDATE, .exposure = exposure};
        verbs_prepare(verbs, IBV_WR_LOCAL_INV, 0, work)->invalidate_rkey = window->key;
        exposure->invalidations++;
    }
    if (exposure->invalidations > 0)
        return false;
    return_windows(exposure);
    for (uint32_t i = 0; i < exposure->count; i++)
        has_own_keys |= exposure->spans[i].own_key != NULL;
    if (has_own_keys) {
        exposure->state = EXPOSURE_DEREGISTERING;
        verbs->deregistering++;
        host_offload_urgently(verbs->channel.host, &exposure->job, deregister_spans, deregistered);
    }
    return !has_own_keys;
}

bool verbs_conceal(struct channel *channel, struct exposure *exposure, qs_status reason)
{
    struct verbs_exposure *closing = exposure->state;

    (void)reason;
    if (closing->state == EXPOSURE_REGISTERING) {
        abandon(closing);
        return true;
    }
    list_remove_if_linked(&closing->waiting);
    closing->state = EXPOSURE_INVALIDATING;
    bool done = unbind(closing);
    if (done)
        free_exposure(&closing->job);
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
    LIST_DRAIN (exposure, &verbs->waiting_exposures, struct verbs_exposure, waiting) {
        if (!verbs_has_room(verbs, RESERVE_FROM_WINDOWS))
            break;
        list_remove(&exposure->waiting);
        if (exposure->state == EXPOSURE_INVALIDATING)
            unbind(exposure);
        else if (bind_windows(exposure))
            on_exposed(exposure->owner, true);
    }
    verbs_commit(&verbs->channel);
}

void verbs_exposures_disown(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (exposure, &verbs->exposures, struct verbs_exposure, link) {
        list_remove_if_linked(&exposure->waiting);
        if (exposure->state == EXPOSURE_REGISTERING)
            abandon(exposure);
        else
            return_windows(exposure); /* Bound or not, they are only freed from now on. */
    }
}

bool verbs_exposures_free_windows(struct verbs_channel *verbs)
{
    LIST_FOR_EACH (window, &verbs->windows, struct window, link) {
        if (!verbs_is_gone(ibv_dealloc_mw(window->handle)))
            continue;
        list_remove(&window->link);
        free(window);
    }
    return list_empty(&verbs->windows);
}

bool verbs_exposures_deregister(struct verbs_channel *verbs)
{
    bool failed = false;

    LIST_FOR_EACH (exposure, &verbs->exposures, struct verbs_exposure, link) {
        deregister_spans(&exposure->job);
        failed |= exposure->failed;
    }
    return !failed;
}

void verbs_exposures_free(struct verbs_channel *verbs)
{
    LIST_DRAIN (exposure, &verbs->exposures, struct verbs_exposure, link)
        free_exposure(&exposure->job);
}
