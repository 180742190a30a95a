/*
 * An exposure is a few spans of memory, and each span's remote key is a type 2 window on its region
 * or else a registration of its own. spans.c chooses the spans, keys.c makes and frees the keys,
 * and expose.c says when. Public memory that is only to be read needs no span, but a guard.
 */
#ifndef TRANSPORT_VERBS_EXPOSURE_H
#define TRANSPORT_VERBS_EXPOSURE_H

#include "transport/verbs/verbs.h"

#define MAX_WINDOW_BYTES (2 * GIB)

struct window {
    struct link link;
    struct ibv_mw *handle;
    uint32_t key;
};

struct span {
    char *address;
    uint64_t size;
    struct region *region;
    uint32_t first_segment;
    struct verbs_backing backing;
    uint64_t alias;            /* What the peer calls its address. */
    struct ibv_mr *region_key; /* NULL unless it is to have a window. */
    struct window *window;
    struct ibv_mr *own_key;
};

enum layout {
    LAYOUT_EXACT,    /* A span for each run of segments that touch, in their order. */
    LAYOUT_COVERING, /* A few that take in the gaps too. */
    LAYOUT_SPARSE    /* The same, with gaps too large to register, so each must have a window. */
};

enum exposure_state {
    EXPOSURE_QUEUED,      /* Waiting for its turn with a helper thread. */
    EXPOSURE_REGISTERING, /* Perhaps with a helper thread. */
    EXPOSURE_BINDING,
    EXPOSURE_LIVE,
    EXPOSURE_INVALIDATING,
    EXPOSURE_DEREGISTERING, /* With a helper thread, or waiting for its turn. */
    EXPOSURE_DEAD,          /* Its holder may still have the keys, so its windows must rest. */
    EXPOSURE_GUARDED
};

struct verbs_exposure {
    struct link link;              /* In the channel's `exposures`. */
    struct link waiting;           /* In the channel's list for its state, if any. */
    struct verbs_channel *channel; /* NULL if it was given up before its keys were given out. */
    struct verbs_device *device;
    struct exposure *owner;
    struct thread_job job;
    enum exposure_state state;
    unsigned access;
    uint32_t count;
    uint32_t bound;         /* Spans before this one have been through binding, */
    uint32_t invalidated;   /* and before this one through invalidating. */
    uint32_t invalidations; /* Posted and not complete. */
    bool failed;
    enum layout layout;
    struct list dead_windows;
    struct guard_slot *guard;
    struct span spans[];
};

/* spans.c: an exposure with its spans and nothing else. NULL if the stream is the better way. */
struct verbs_exposure *verbs_spans_plan(struct verbs_device *device,
                                        const struct exposure *exposure);
const struct span *verbs_span_of(const struct verbs_exposure *opened, uint32_t segment);

static inline size_t verbs_exposure_size(uint32_t count)
{
    return sizeof(struct verbs_exposure) + count * sizeof(struct span);
}

/* keys.c */
/* Gives spans the channel's free windows. Returns the cost of the rest, in bytes to be pinned. */
uint64_t verbs_windows_choose(struct verbs_exposure *exposure);
/* Moves them to its dead windows. None may be bound, unless the channel has stopped. */
void verbs_windows_retire(struct verbs_exposure *exposure);
/* Gives its dead windows back to the channel. */
void verbs_windows_return(struct verbs_exposure *exposure);
/* Jobs that set `failed`. One makes the keys that are missing, and one frees all that it has. */
void verbs_keys_make(struct thread_job *job);
void verbs_keys_free(struct thread_job *job);

#endif
