/* The worker: what it owns, and its lists of work to do. */
#ifndef CORE_WORKER_H
#define CORE_WORKER_H

#include "base/map.h"
#include "base/table.h"
#include "core/auth.h"
#include "core/brief.h"
#include "core/matcher.h"
#include "core/pool.h"
#include "transport/upcalls.h"
#include "wire/frame.h"

#include <quiesce/quiesce.h>
#include <stdatomic.h>

#define EXPIRED_GRANTS_KEPT 256
#define ENDED_ASSOCIATIONS_KEPT 256
#define DELIVERED_NOTES_KEPT 64
/* How long the poller is asked in every poll, once it is the only one who can tell of work. */
#define POLLER_BUSY_NS (2 * QS_MS)

/* The caller's regions, sorted by address. */
struct region_index {
    struct region_entry *entries;
    uint32_t count;
    uint32_t capacity;
};

/* The protocol's record of writes that may still land, though nobody waits for them. */
struct stray_index {
    struct map by_owner;     /* By the id of the worker whose memory they go to. */
    struct map held_writers; /* Peers whose writes wait for those, by the same. */
    struct list ownerless;   /* Those whose association has ended, oldest first. */
    uint32_t ownerless_count;
    uint64_t changes; /* Counts the times that one became worth asking about. */
};

/* Delivering the last sends of a worker that has stopped. */
struct lingering {
    uint64_t started_ns;
    uint32_t peers;          /* That linger. */
    uint32_t listened_peers; /* Among them, those that would connect to this side again. */
    uint64_t lost_sends;
    struct note *loss; /* Why the first of those was lost. */
};

/* When the clock and the poller are next consulted. Both cost too much to ask in every poll. */
struct pacing {
    uint32_t polls_to_tick;
    uint32_t stride;
    uint64_t coarse_ns;
    uint64_t poller_due_ns;
    uint64_t poller_busy_until_ns;
    uint64_t cooling_due_ns;
    uint64_t alarm_ns;
};

struct qs_worker {
    struct table ops;
    uint32_t op_limit; /* Zero once the worker is stopped. */
    uint32_t service_count;
    uint32_t exempt_count; /* Operations that do not count against the limit. */
    struct list notices;
    struct list callbacks; /* Notices that call back, and all that came after one. */
    struct list fresh_ops; /* Their deadlines are not among the timers yet. */
    struct list usual_ops; /* Those with the usual timeout, oldest first. */
    struct timer usual_timer;
    uint64_t round;         /* Counts polls. */
    uint64_t drained_round; /* The last poll that left no event behind. */
    uint64_t now_ns;        /* As of the last tick. */
    bool armed;
    bool has_backlog; /* The last poll left events behind. */
    bool has_chores;  /* One of the next three lists may have something. */
    struct list dirty_lanes;
    struct list dirty_peers;
    struct list quiet_lanes;
    struct list hot_lanes; /* Polled each time. All others are armed. */
    uint32_t hot_count;
    struct lane *hot_socket; /* The one lane that is polled by a system call each time. */
    struct pacing pacing;
    struct table peers;
    struct peer *last_peer; /* That a short message named, or NULL. */
    struct matcher matcher;
    struct host host;

    struct table messages;
    struct table slices;
    struct stray_index strays;
    struct table regions;
    struct region_index region_index;
    struct pool pool;
    /* Bytes that this poll may still copy for transfers: from peers' memory, and into streams. */
    uint64_t direct_budget;
    uint64_t stream_budget;

    struct list listeners;
    uint32_t listener_count;
    struct list strangers; /* Accepted lanes that are still in their handshake, oldest first. */
    uint32_t stranger_count;
    char name[QS_MAX_NAME_BYTES + 1];
    struct map names;
    struct map lanes_by_name;
    struct map associations;     /* That the other side started. */
    uint32_t unasked_count;      /* Peers that connected unasked and are not kept, */
    struct list evictable_peers; /* longest idle first. */
    uint32_t departed_count;     /* Among them, but not in that list. */
    struct map evictions;
    struct credit lent;        /* The part of the budget for unmatched messages that peers have. */
    struct list starved_peers; /* Out of credit only because the budget is short. */
    struct timer starved_timer;
    struct list credit_holders; /* Longest idle first. */

    uint64_t id; /* Random: it tells a restart from a reconnect. */
    struct secrets secrets;
    uint64_t expired_grants[EXPIRED_GRANTS_KEPT];
    uint64_t ended_associations[ENDED_ASSOCIATIONS_KEPT]; /* The latest to leave `associations`. */
    uint64_t ended_association_count;
    struct note *delivered_notes[DELIVERED_NOTES_KEPT]; /* Behind the last events' details. */
    uint32_t delivered_count;
    struct watch helpers_watch;
    bool helpers_have_results;
    struct lingering linger;
    bool closing; /* What is left of a close waits for callbacks to return. */
    uint32_t callback_depth;
    atomic_bool woken;
    qs_worker_stats stats;
    struct briefs brief_sends;
    struct briefs brief_receives;
};

static inline qs_worker *worker_of(struct host *host)
{
    return CONTAINER_OF(host, qs_worker, host);
}

static inline bool worker_has_notices(const qs_worker *worker)
{
    return !list_empty(&worker->notices) || !list_empty(&worker->callbacks);
}

/* Queues a notice, or moves it to the end. */
static inline void worker_post(qs_worker *worker, struct notice *notice, bool calls_back)
{
    bool waits = calls_back || !list_empty(&worker->callbacks);

    list_move_to_end(waits ? &worker->callbacks : &worker->notices, &notice->link);
}

/* Makes ordinary operations of the briefs that are running. */
static inline void briefs_expand(qs_worker *worker)
{
    if (UNLIKELY(briefs_running(&worker->brief_sends) | briefs_running(&worker->brief_receives)))
        briefs_expand_slowly(worker);
}

static inline qs_status fail_stopped(void)
{
    return FAIL(QS_CLOSED, "the worker is stopped or closing; open another");
}

/* worker.c: frees a worker whose memory is quiet, once its callbacks have run. */
void worker_finish_closing(qs_worker *worker);

/* progress.c */
void worker_disarm(qs_worker *worker);
/* Sleeps until there is work or the time comes. Returns false if a signal handler ran. */
bool worker_sleep(qs_worker *worker, uint64_t until_ns);
void worker_progress(qs_worker *worker);
/* A round of work that asks the clock and the poller, however lately they were asked. */
void worker_progress_thoroughly(qs_worker *worker);
void worker_flush(qs_worker *worker);
void worker_read_clock(qs_worker *worker);
bool worker_arm(qs_worker *worker, uint64_t until_ns);
void worker_helpers_ready(struct watch *watch, unsigned readiness);

/* Every call that can make work says so, in case the caller has armed the worker already. */
static inline void worker_touch(qs_worker *worker)
{
    if (UNLIKELY(worker->armed))
        worker_disarm(worker);
}

/* events.c */
/* Fills all but the operation, the peer and the four fields after them. */
void event_start_success(qs_event *event, qs_event_kind kind, uint32_t flags);
int events_deliver(qs_worker *worker, qs_event *events, int capacity);
void events_release_details(qs_worker *worker);

/* callbacks.c: runs a bounded number of them. */
void callbacks_run(qs_worker *worker);

/* settings.c: fills in the defaults and checks the limits. */
qs_status settings_read(const qs_worker_options *given, qs_worker_options *options);

/* listen.c */
void listeners_close_after(qs_worker *worker, uint32_t kept);

#endif
