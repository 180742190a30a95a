/*
 * The engine: a worker's poll loop, its timers, and its queues of completions. op.h has operations.
 * It knows nothing of peers or bytes. The folders above lend it sources to poll and chores to run.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "base/error.h"
#include "base/list.h"
#include "base/recycler.h"
#include "base/table.h"
#include "base/timer.h"
#include "os/poller.h"
#include "os/thread_pool.h"

#include <quiesce/quiesce.h>
#include <stdatomic.h>

#define DELIVERED_TEXTS_KEPT 64
/* The kind of a completion that is part of an announcement, and not of an operation. */
#define ANNOUNCEMENT ((qs_event_kind)63)

struct op;
struct hold;
struct channel;

/* The token of a descriptor in the worker's poller. */
struct watch {
    void (*ready)(struct watch *watch, unsigned readiness);
};

/* Something to poll for input. It is *hot* while every poll asks it, and otherwise armed. */
struct source {
    struct link hot;
    bool worked; /* Since the hot sources were last cooled. */
    struct channel *channel;
    bool (*poll)(struct channel *channel);
    void (*arm)(struct channel *channel,
                bool armed); /* NULL for a socket, which is always armed. */
};

/* Work that is put off until it is safe. A poll runs the kinds in this order. */
enum chore_kind {
    CHORE_CLEAN_UP,
    CHORE_SERVE,
    CHORE_OUTPUT,
    CHORE_KINDS
};

struct chore {
    struct link link;
    void (*run)(struct chore *chore);
};

/* An entry in the queue that the caller's events come from. */
struct completion {
    struct link link;
    qs_event_kind kind;
};

/* A completion that fills in its own events. It returns their count, and unlinks itself if done. */
struct announcement {
    struct completion completion;
    int (*deliver)(struct announcement *announcement, qs_event *events, int capacity);
};

struct engine_handlers {
    size_t op_size; /* Of a slot, with what the folders above add to an operation. */
    /* An operation is failing, or is a connect or a close that ends: issue no more work for it. */
    void (*op_ending)(struct op *op);
    /* It has no holds left, and completes next. */
    void (*op_quiet)(struct op *op);
    /* Why it has timed out, or NULL if the status says it all. */
    struct error_text *(*timeout_cause)(const struct op *op);
    /*
     * The hold has outlasted the fence's grace, and must be ended by force. Returns how soon to ask
     * again if it is still there, or zero if its end is now certain.
     */
    uint64_t (*force)(struct hold *hold);
    /* The callback of one of the task's parts has returned. */
    void (*part_returned)(struct op *task);
    /* See ops_expand(). With `all`, those that have succeeded get their slots too. */
    void (*expand)(qs_worker *worker, bool all);
    void (*clock_read)(qs_worker *worker);
    /* A callback closed the worker, and the last callback has now returned. */
    void (*finish_closing)(qs_worker *worker);
};

struct operations {
    struct table table;
    uint32_t limit; /* Zero once the worker is stopped. */
    uint32_t service_count;
    uint32_t exempt_count; /* Of those that do not count against the limit. */
    bool some_are_compact; /* Perhaps. See ops_expand(). */
};

struct deadlines {
    struct list fresh; /* Operations whose deadlines are not among the timers yet. */
    struct list usual; /* Those with the usual timeout, oldest first. */
    struct timer usual_timer;
};

struct completions {
    struct list events;
    struct list callbacks;  /* Those that call back, and all that came after one. */
    uint64_t drained_round; /* The last poll that left no event behind. */
    bool has_backlog;       /* The last poll left events behind. */
    uint32_t callback_depth;
    uint32_t text_count;
    struct error_text *texts[DELIVERED_TEXTS_KEPT]; /* Behind the last events' details. */
};

/* When the clock and the poller are next consulted. Both cost too much to ask in every poll. */
struct pacing {
    bool expects_input;
    uint64_t awake_until_ns; /* Zero unless it spins for that. */
    uint32_t polls_to_tick;
    uint32_t stride;
    uint64_t coarse_ns;
    uint64_t poller_due_ns;
    uint64_t poller_busy_until_ns;
    uint64_t cooling_due_ns;
    uint64_t alarm_ns;
};

struct loop {
    bool armed;
    bool has_chores; /* Perhaps. */
    struct list chores[CHORE_KINDS];
    uint64_t budgets[CHORE_KINDS]; /* The bytes that this poll may still copy, for each kind. */
    struct list hot_sources;
    uint32_t hot_count;
    struct source *hot_socket; /* The one that is polled by a system call each time. */
    struct pacing pacing;
    struct thread_pool *threads;
    uint32_t jobs; /* With the threads now. */
    struct watch threads_watch;
    bool threads_have_results;
    atomic_bool woken;
};

struct qs_worker {
    /* The engine's own. */
    struct operations ops;
    struct loop loop;
    struct deadlines deadlines;
    const struct engine_handlers *handlers;

    /* What it keeps for every folder. */
    uint64_t round;  /* Counts polls. */
    uint64_t now_ns; /* As of the last time that the clock was read. */
    uint64_t id;     /* Random, to tell a restart from a reconnect. */
    bool closing;    /* What is left of a close waits for callbacks to return. */
    struct recycler recycler;
    struct timers timers;
    struct os_poller *poller;
    qs_worker_options options; /* With the defaults filled in. */
    qs_worker_stats stats;

    /* The other folders' parts. Each is private to its folder. */
    struct memory *memory;
    struct gpus *gpus; /* Part of memory/. NULL until GPU memory is first registered. */
    struct transport_context *transports;
    struct links *links;
    struct peers *peers;
    struct accesses *accesses;
    struct messages *messages;

    /* The engine's too. They are last because they are long or seldom used. */
    struct completions completions;
    struct log_kind *log_kinds;
    uint64_t failures[1 - STATUS_LOWEST]; /* Operations that have failed, by the negated status. */
};

/* loop.c */
qs_status engine_open(qs_worker *worker, const struct engine_handlers *handlers, uint32_t salt);
void engine_close(qs_worker *worker);
/* Runs a job that can block on the thread pool. A fence may wait only for an urgent one. */
void worker_offload(qs_worker *worker, struct thread_job *job, thread_job_function *run,
                    thread_job_function *done, bool is_urgent);

/* One round of work, which never blocks. */
void worker_progress(qs_worker *worker);
/* Looks for news now, unless the worker has polled within the kernel's current tick. */
void worker_catch_up(qs_worker *worker);
/* Sleeps until there is work or the time comes. Returns false if a signal handler ran. */
bool worker_sleep(qs_worker *worker, uint64_t until_ns);
bool worker_arm(qs_worker *worker, uint64_t until_ns);
void worker_disarm(qs_worker *worker);
void worker_read_clock(qs_worker *worker);
void worker_run_chores(qs_worker *worker, enum chore_kind kind);

/* The source has work, or soon will. */
void source_warm(qs_worker *worker, struct source *source);
/* The poller has found the socket readable. It becomes the hot one if it `may_stay`. */
void source_take_signal(qs_worker *worker, struct source *socket, bool may_stay);
void source_cool(qs_worker *worker, struct source *source);
/* Only the poller can tell when some work may go on, so for a while every poll asks it. */
void worker_rely_on_poller(qs_worker *worker);
/*
 * A long payload is streaming in, so the worker spins again before it sleeps. To wake it for each
 * packet would take a third of the sender's time.
 */
void worker_expect_input(qs_worker *worker);

/* Has the next poll read the clock, and so fire the timers that are due. */
static inline void worker_tick_soon(qs_worker *worker)
{
    worker->loop.pacing.polls_to_tick = 1;
}

/* Every call that can make work says so, in case the caller has armed the worker already. */
static inline void worker_touch(qs_worker *worker)
{
    if (UNLIKELY(worker->loop.armed))
        worker_disarm(worker);
}

static inline bool worker_is_stopped(const qs_worker *worker)
{
    return worker->ops.limit == 0;
}

static inline qs_status fail_stopped(void)
{
    return FAIL(QS_CLOSED, "the worker is stopped or closing; open another");
}

/* It does nothing if the chore is waiting already. */
static inline void chore_schedule(qs_worker *worker, enum chore_kind kind, struct chore *chore)
{
    if (is_linked(&chore->link))
        return;
    list_append(&worker->loop.chores[kind], &chore->link);
    worker->loop.has_chores = true;
}

static inline bool budget_is_spent(const qs_worker *worker, enum chore_kind kind)
{
    return worker->loop.budgets[kind] == 0;
}

/* Each copy costs something, however short it is. */
static inline void budget_spend(qs_worker *worker, enum chore_kind kind, uint64_t size)
{
    worker->loop.budgets[kind] -= min_u64(worker->loop.budgets[kind], max_u64(size, 2 * KIB));
}

static inline bool worker_has_completions(const qs_worker *worker)
{
    return !list_empty(&worker->completions.events) || !list_empty(&worker->completions.callbacks);
}

/* Queues a completion, or moves it to the end. */
static inline void worker_post(qs_worker *worker, struct completion *completion, bool calls_back)
{
    struct completions *queues = &worker->completions;
    bool waits = calls_back || !list_empty(&queues->callbacks);

    list_move_to_end(waits ? &queues->callbacks : &queues->events, &completion->link);
}

/* log.c */
void worker_log(qs_worker *worker, qs_log_level level, const char *format, ...) PRINTF_LIKE(3);
/* Call it before any part of the worker is freed, since it has timers among theirs. */
void log_close(qs_worker *worker);

/* events.c */
/* Fills all but the operation, the peer and the four fields after them. */
void event_start_success(qs_event *event, qs_event_kind kind, uint32_t flags);
/* The `detail` for an event. It takes over a reference to the text, until the next poll. */
const char *event_detail(qs_worker *worker, qs_status status, struct error_text *text);
int events_deliver(qs_worker *worker, qs_event *events, int capacity);
void events_release_details(qs_worker *worker);

/* callbacks.c: runs a bounded number of them. */
void callbacks_run(qs_worker *worker);

/* wait.c: works and runs callbacks for up to this long, and takes no event. */
qs_status worker_wait_for_callbacks(qs_worker *worker, uint64_t timeout_ns);

#endif
