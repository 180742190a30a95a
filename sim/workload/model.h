/*
 * The random workload's own record of what it asked for and what it saw. It uses only the public
 * API, and the checkers use only this record, so they do not rely on the library's bookkeeping.
 *
 * Applications form a ring: each listens, and connects to the next. In some seeds they add both
 * neighbours by name instead.
 */
#ifndef SIM_WORKLOAD_MODEL_H
#define SIM_WORKLOAD_MODEL_H

#include "cuda/gpu.h"
#include "verbs/inspect.h"

#include <quiesce/quiesce.h>

#define MAX_APPS 3
#define MAX_CONNECTIONS 512 /* These three are for a whole run. */
#define MAX_CALLS 4096
#define MAX_DIALLED 24
#define MAX_ACTIONS 520
#define MAX_BUFFER_RANGES 12
#define MAX_BUFFER_BYTES 6000
#define QUARANTINE_BUFFERS 48
#define GRANT_CELLS 3
#define MAX_FAULTS 3 /* At once. */

#define LANE_TIMEOUT_NS (8 * QS_MS)
#define DEFAULT_TIMEOUT_NS (100 * QS_MS)
#define USUAL_DELAY_NS (5 * QS_US)
#define POOL_BYTES (512 * KIB)

/* No pattern has these bytes. */
#define CANARY 0xEE    /* In memory that was handed back, and round buffers. */
#define UNTOUCHED 0xB1 /* In memory that waits for a transfer. */
#define TAKEN 0xB2     /* The owner has stored this over a byte that a write brought. */

/* Tags below this are exact, and the message's number is its side data. Others carry the number. */
#define TAG_NUMBERED 4
#define TAG_NUMBER_SHIFT 8
#define TAG_NUMBER_BITS (~UINT64_C(0xff))

enum promise {
    PROMISE_ONCE = 1,
    PROMISE_QUIET,
    PROMISE_ON_TIME,
    PROMISE_ALONE,
    PROMISE_TRUE,
    PROMISE_AWAKE,
    PROMISE_STALE,
    PROMISE_BOUNDED
};

enum memory_kind {
    MEMORY_HEAP,
    MEMORY_POOL,
    MEMORY_REGISTERED,
    MEMORY_GPU
};

/* Ranges within one allocation, with guarded gaps between them. */
struct buffer {
    enum memory_kind kind;
    uint8_t *base;
    size_t span;
    size_t size;
    size_t count;
    qs_range ranges[MAX_BUFFER_RANGES];
    qs_region region;
    uint8_t *late_bytes;     /* What the GPU's default stream is yet to put in the span, or NULL. */
    const struct call *user; /* Once it is in quarantine. */
};

/* One peer handle of one application. */
struct connection {
    struct app *app;
    struct app *remote;
    unsigned edge; /* The number of the application that is first in the ring. */
    bool is_first;
    bool dials; /* It connects again for its next operation. */
    qs_peer peer;
    bool open; /* The handle may still be used. */
    bool connecting;
    bool kept;
    bool closing;
    bool settled;         /* At the end: it has been flushed, or has told of its end. */
    unsigned association; /* Counts those that have ended. */
    unsigned unmatched;   /* Sends in this one that succeeded and were not seen to match. */
    const struct call *last_handled;
};

/* A run of a write grant, and the write whose bytes it must hold. */
struct cell {
    const struct call *holds;
    const struct call *writer;
    bool is_unsettled; /* A write to it has failed, and none has succeeded since. */
    bool is_watched;   /* Its owner takes each of the writer's bytes as it lands. */
    size_t landed_bytes;
};

/* One operation. Its number is its place in the run's array. */
struct call {
    struct link link; /* In its application's pending calls, or its claims. */
    qs_event_kind kind;
    struct app *app;
    unsigned life;
    struct connection *connection; /* NULL for any peer. */
    unsigned association;
    qs_op op;
    uint32_t flags;
    uint64_t started_ns;
    uint64_t earliest_deadline_ns;
    uint64_t latest_deadline_ns;
    uint64_t due_ns; /* Its deadline at the latest, or when it was told to stop. */
    bool is_injected;
    bool is_plain_receive;
    bool outlived_sender; /* Send: its worker has closed since, and reported no loss. */
    bool cancelled;
    bool done;
    qs_status status;
    qs_effect effect;
    struct buffer buffer;
    uint64_t tag;
    uint64_t tag_ignore;

    struct call *taker;   /* Send: the receive or claim that matched it. */
    struct call *claimed; /* Receive or probe: the send that was claimed. */
    qs_message claim;

    size_t least_room; /* Receive of many messages: not zero. */
    size_t used_bytes;
    unsigned messages;
    uint64_t offset; /* Send: its place in such a receive. */

    unsigned access; /* Grant. */
    uint8_t ticket[QS_GRANT_BYTES];
    struct cell cells[GRANT_CELLS];
    size_t array_count; /* Grant, read, write: if not zero, its ranges are the pages of so many. */
    const struct call *first_write; /* Writes are kept in order within one worker. */

    struct call *grant; /* Read or write: one offset in the grant for each range. */
    uint64_t offsets[MAX_BUFFER_RANGES];
    unsigned cell;
    bool grant_was_done;

    struct tally *tally; /* An atomic, which has its place there in `cell`, or its grant. */
    struct rpc *rpc;     /* Remote call. */
};

struct server {
    qs_server *handle; /* NULL while there is none. */
    qs_server_options options;
    struct list serving;
    uint64_t handled;

    uint64_t next_answer_ns;
    uint64_t closed_ns;
};

struct app {
    unsigned number;
    unsigned host;
    struct sim_process *process;
    qs_worker *worker; /* NULL while it is dead. */
    qs_worker_options options;
    char address[QS_ADDRESS_BYTES];
    char name[QS_ADDRESS_BYTES];
    unsigned life;
    uint64_t died_ns;
    bool frozen;
    bool asleep;
    bool driver_is_stuck;
    uint64_t stuck_since_ns;
    uint64_t heard_stuck_ns;
    bool driver_has_failed;    /* So it may not be able to say how much of a write had landed. */
    uint64_t excused_until_ns; /* It could not run, or its driver would not stop, before this. */
    struct list pending;
    struct list claims;
    unsigned pending_count;
    unsigned pending_receives;  /* The messages that they may have matched. */
    unsigned unseen_operations; /* At most: each server, lazy receive and refused call. */
    struct buffer *quarantine[QUARANTINE_BUFFERS];
    unsigned quarantined;
    struct server server;
};

enum fault_kind {
    FAULT_NONE,
    FAULT_DELAY,
    FAULT_CUT_ONE_WAY,
    FAULT_CUT_BOTH_WAYS,
    FAULT_CUT_ALL_LINKS,
    FAULT_FREEZE,
    FAULT_RESET,
    FAULT_QUEUE_PAIR,
    FAULT_ACCESS_ERROR,
    FAULT_REMOVE_DEVICE,
    FAULT_NEVER_FLUSH,
    FAULT_STUCK_DRIVER,
    FAULT_FAILING_CALLS,
    FAULT_KILL,
    FAULT_CLOSE_WORKER,
    FAULT_KINDS
};

struct fault {
    enum fault_kind kind;
    struct app *app;
    unsigned other_host;
    unsigned link;
    uint64_t until_ns;
};

/* Messages that one end of an edge said were lost, by the end that sent them. */
struct edge {
    unsigned reported[2];
    bool disturbed; /* Something has happened that may end an association. */
    /* By the end that received: when it last gave up an association, or lost what a lane held. */
    uint64_t discarded_ns[2];
    uint64_t first_dial_ns;
    uint64_t last_up_ns; /* No handshake took longer than the time between these two. */
};

struct run {
    struct app apps[MAX_APPS];
    unsigned app_count;
    const char *scheme;
    unsigned lanes;
    unsigned slow_link;
    uint64_t longest_delay_ns;
    bool has_devices;
    bool has_gpus;
    uint64_t grace_ns;
    bool impatient; /* The peer timeout is short enough for a fault to outlast. */
    bool finishing;
    bool timing; /* New peers are kept, since one that was evicted would have to connect again. */
    bool closes;
    bool one_sided; /* Most of the work is reads and writes. */
    bool rpc;       /* Much of the work is remote calls. */
    bool calm;      /* Handlers reply at once. */
    bool in_reply;
    bool crowded;  /* Workers have room for too few peers, and evict. */
    bool is_keyed; /* Each lane then starts with TLS, which takes more time than all the rest. */
    bool named;    /* Peers come from qs_peer_add(). */
    unsigned allowed_faults;
    bool calls_have_failed;
    unsigned access_errors;
    struct fault faults[MAX_FAULTS];
    unsigned faults_injected;
    unsigned faults_that_hit;
    struct edge edges[MAX_APPS];
    struct connection connections[MAX_CONNECTIONS];
    unsigned connection_count;
    unsigned dialled;
    unsigned tally_count;
    unsigned call_count;
    uint64_t next_check_ns;
    uint64_t next_watch_ns;
    struct call calls[MAX_CALLS];
};

extern struct run run;

static inline unsigned call_number(const struct call *call)
{
    return (unsigned)(call - run.calls);
}

static inline uint64_t random_between(uint64_t least, uint64_t most)
{
    return least + sim_random_below(most - least + 1);
}

/* Short values are as likely as long ones. */
static inline uint64_t random_scale(uint64_t least, uint64_t most)
{
    return random_between(least, max_u64(least, most >> sim_random_below(8)));
}

static inline bool call_is_alive(const struct call *call)
{
    return call->app->worker && call->life == call->app->life;
}

/* run.c */
struct run_result {
    uint64_t hash;
    unsigned calls;
    unsigned faults_that_hit;
};

struct run_result run_seed(uint64_t seed, FILE *trace);
/* Runs the world and the applications until the time, or until `done` is true. Returns that. */
bool run_until(uint64_t time_ns, bool (*done)(void));

/* finish.c: once the faults have healed, all work must end, with nothing lost or leaked. */
void finish_run(void);

/* app.c */
void app_start(struct app *app);
void app_kill(struct app *app);
void app_close(struct app *app);
qs_worker_stats stats_of(const struct app *app);
bool app_runs(const struct app *app);
/* Whether its worker may have no room for another operation. */
bool app_may_be_full(const struct app *app);
bool app_is_awake(const struct app *app);
/* Polls and handles events if it has been woken, and then goes back to sleep. */
void app_serve(struct app *app);
struct connection *connection_add(struct app *app, qs_peer peer, struct app *remote, bool is_first);
struct connection *connection_find(const struct app *app, qs_peer peer);

/* buffer.c */
void buffer_open(struct app *app, struct buffer *buffer, size_t size, size_t count);
/* The same, never on a GPU. */
void buffer_open_on_host(struct app *app, struct buffer *buffer, size_t size, size_t count);
/* The same, with ranges of one size at even steps. The count divides the size. */
void buffer_open_even(struct app *app, struct buffer *buffer, size_t size, size_t count);
/* Takes a GPU buffer's bytes away, and has the default stream put them back soon. */
void buffer_fill_late(struct buffer *buffer);
/* Describes memory that belongs to someone else. */
struct buffer buffer_around(const void *bytes, size_t size);
void buffer_fill(const struct buffer *buffer, unsigned pattern);
/* Whether a run of the buffer holds the pattern from that offset on. */
bool buffer_holds(const struct buffer *buffer, size_t start, size_t size, unsigned pattern,
                  uint64_t offset);
void buffer_set(const struct buffer *buffer, size_t start, size_t size, uint8_t byte);
size_t buffer_count(const struct buffer *buffer, size_t start, size_t size, uint8_t byte);
/* Stores TAKEN over each byte of a pattern in the run, and returns how many there were. */
size_t buffer_take(const struct buffer *buffer, size_t start, size_t size);
/* Covers its ranges with the canary. */
void buffer_reuse(const struct buffer *buffer);
/* The application reuses the buffer, if it is open, and checks it when it finally frees it. */
void buffer_quarantine(struct app *app, struct buffer *buffer, const struct call *user);
void buffers_release_all(struct app *app);
/* After the worker or the process has gone, and the pool with it. */
void buffer_discard(struct buffer *buffer);
void buffer_close(struct app *app, struct buffer *buffer);

/* call.c */
struct call *call_new(struct app *app, qs_event_kind kind, struct connection *connection);
qs_op_options call_options(struct call *call, uint64_t timeout_ns);
/* Takes the status of the library's call. Returns whether it started. */
bool call_started(struct call *call, qs_status status, uint64_t timeout_ns);
void call_hurry(struct call *call);
void call_forget(struct call *call);
const char *kind_name(qs_event_kind kind);

/* actions.c */
void act_at_random(struct app *app);
struct call *act_send(struct connection *connection, uint64_t tag, size_t size, uint32_t flags,
                      uint64_t timeout_ns);
/* It has no completion, and counts as a send that succeeds within its call. */
struct call *act_inject(struct connection *connection, uint64_t tag, size_t size, uint32_t flags);
struct call *act_receive(struct app *app, struct connection *connection, uint64_t tag,
                         uint64_t tag_ignore, size_t size, uint64_t timeout_ns);
/* Receives or discards a claimed message. Returns false if there is none. */
bool act_on_claim(struct app *app);
struct connection *act_connect(struct app *app, uint64_t timeout_ns);
bool act_flush(struct connection *connection, uint64_t timeout_ns);
void act_close(struct connection *connection, uint32_t flags, uint64_t timeout_ns);
void act_cancel(struct call *call);
uint64_t random_timeout(void);
size_t random_size(void);
size_t random_range_count(void);
struct connection *random_connection(struct app *app, const struct app *remote);

/* named.c */
void act_add(struct app *app);
void connect_all_at_once(void);
/* Takes QS_EVENT_PEER_UP. The connection is NULL if the peer is new. */
void take_peer_up(struct app *app, struct connection *connection, qs_peer peer);

/* many.c */
void act_receive_many(struct app *app, struct connection *connection, uint64_t tag,
                      uint64_t tag_ignore);

/* one_sided.c */
void act_grant(struct app *app);
void act_renew(struct call *grant);
void act_access(struct app *app, qs_event_kind kind);
/* Closes a handle under a write that is held up on one link, where the next write can pass it. */
void act_strand_write(struct app *app);
void act_write_again(const struct call *failed);
void check_access(struct call *call, const qs_event *event);
void check_cells(const struct call *grant);
/* The owners look at the cells that they watch. */
void watch_cells(void);
/* The owner of memory that is being copied takes some back, and reuses it. */
void act_while_copied(struct sim_process *owner);

/* atomics.c */
void act_atomic(struct app *app);
/* Takes the completion of an atomic operation, or of a grant for those. */
void check_atomic(const struct call *call, const qs_event *event);
void check_tallies(void);

/* paged.c */

/* By chance, each opens the call's buffer as arrays of pages. It returns whether it did. */
bool paged_open_grant(struct call *grant);
bool paged_open_access(struct call *call, size_t write_size);
/* Each stands in for the plain call. The second sets the offsets of a read. */
qs_status paged_grant(struct call *grant, qs_peer holder, const qs_op_options *options);
qs_status paged_access(struct call *call, const qs_remote *remote, const qs_op_options *options);
/* Stores the numbers below the count, in any order. */
void shuffle(uint32_t *numbers, size_t count);

/* check.c */
_Noreturn void broken(enum promise promise, const char *format, ...) PRINTF_LIKE(2);
bool association_may_end(const struct connection *connection);
/* Whether its status has a reason of its own. */
bool has_a_cause(const struct call *call, const struct connection *with);
void check_event(struct app *app, const qs_event *event);
/* What must hold between any two steps. */
void check_world(void);

/* check_messages.c */
void check_sent(struct call *send);
void check_match(struct call *call, const qs_event *event);
void check_one_of_many(struct call *whole, const qs_event *event);
void check_losses(void);

/* faults.c */
void fault_inject(struct app *app);
/* Heals those that are due, and returns when the next is. */
uint64_t faults_heal(uint64_t now_ns);

#endif
