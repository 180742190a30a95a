/*
 * An exposure is a few spans of memory, and each span's remote key is a type 2 window on its region
 * or else a registration of its own. keys.c makes and frees the keys, and expose.c says when.
 */
#ifndef TRANSPORT_VERBS_EXPOSURE_H
#define TRANSPORT_VERBS_EXPOSURE_H

#include "transport/verbs/verbs.h"

#define MAX_SPANS 64

struct window {
    struct link link;
    struct ibv_mw *handle;
    uint32_t key;
};

struct span {
    char *address;
    uint64_t size;
    struct region *region;
    struct ibv_mr *region_key; /* NULL unless it is to have a window. */
    struct window *window;
    struct ibv_mr *own_key;
};

enum exposure_state {
    EXPOSURE_QUEUED,      /* Waiting for its turn with a helper thread. */
    EXPOSURE_REGISTERING, /* Perhaps with a helper thread. */
    EXPOSURE_BINDING,
    EXPOSURE_LIVE,
    EXPOSURE_INVALIDATING,
    EXPOSURE_DEREGISTERING /* With a helper thread, or waiting for its turn. */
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
    struct span spans[];
};

/* Returns the number of spans, or zero if it would take too many. */
uint32_t verbs_spans_plan(const struct exposure *exposure, struct span spans[MAX_SPANS]);
/* Gives spans the channel's free windows. Returns the cost of the rest, in bytes to be pinned. */
uint64_t verbs_windows_choose(struct verbs_exposure *exposure);
/* Gives them back to the channel. None may be bound, unless the channel has stopped. */
void verbs_windows_return(struct verbs_exposure *exposure);
/* Jobs that set `failed`. One makes the keys that are missing, and one frees all that it has. */
void verbs_keys_make(struct thread_job *job);
void verbs_keys_free(struct thread_job *job);

#endif
