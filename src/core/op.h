/* Operations, from their start to their one completion. */
#ifndef CORE_OP_H
#define CORE_OP_H

#include "base/sized.h"
#include "core/worker.h"

#define OP_INLINE_SEGMENTS 2
/* In an operation's flags: it is a receive that makes a part of itself for each message, */
#define OP_MANY (UINT32_C(1) << 29)
/* or such a part. */
#define OP_ONE_OF_MANY (UINT32_C(1) << 28)

enum op_state {
    OP_RUNNING,
    OP_FENCING, /* Its status is settled, and it waits for its holds. */
    OP_DONE,    /* Its event is queued. */
    OP_STATES
};

/* Where a running operation is, and so which queue has its notice's link. */
enum op_stage {
    STAGE_NONE,
    STAGE_TASK,
    STAGE_WAITING,     /* A message that waits for credit. */
    STAGE_UNSENT,      /* In the log, and not all with a lane yet. */
    STAGE_UNCONFIRMED, /* With a lane, and waiting for the acknowledgement. */
    STAGE_OFFERED,     /* A send that waits for the receiver to fetch it. */
    STAGE_POSTED,      /* A receive or a probe with no message yet. */

    STAGE_MOVING, /* A transfer in slices. */
    STAGE_GRANTED
};

/* A reason why something may still touch an operation's memory. */
struct hold {
    struct link link;
    struct op *op;     /* NULL while it holds nothing. */
    struct lane *lane; /* Stopping this lane is sure to end the hold. */
    /* Asks it to end. It may drop itself, and must touch no other hold. */
    void (*stop)(struct hold *hold);
};

/* Where one segment of a batch goes at the peer. */
struct target {
    struct token token;
    uint64_t offset;
};

/* What a short message touches comes first, so that many fit in the cache. */
struct op {
    struct slot slot;
    struct notice notice;
    uint8_t state;
    uint8_t stage;
    uint8_t effect; /* If it fails. */
    bool forcing;   /* The fence's grace is running or over. */
    uint8_t space;
    bool calls_back; /* It has a callback, or is a task or a part. */
    bool is_exempt;  /* From the limit on operations. */
    bool is_timed;   /* It has used its timer. */
    qs_status status;
    uint32_t flags;
    uint32_t hold_count;
    uint32_t segment_count;
    struct link in_peer;
    struct link in_deadlines; /* Among the worker's fresh or usual operations. */
    struct peer *peer;        /* NULL for any peer, and once done. */
    uint64_t peer_handle;
    void *user;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    qs_worker *worker;
    qs_callback callback;
    struct op *task; /* That it is a part of. */
    uint64_t timeout_ns;
    uint64_t deadline_ns;
    struct segment *segments;
    uint64_t capacity; /* The bytes in the segments. */
    struct segment inline_segments[OP_INLINE_SEGMENTS];
    union {
        struct {
            uint64_t start, end; /* Its frame's place in the log. */
            uint8_t *frame;
        } logged;
        struct {
            uint64_t tag_ignore;
            uint64_t order; /* Zero until it is indexed. */
            struct map_entry entry;
            struct mask *mask;
            uint64_t used, least_room; /* With OP_MANY. */
        } posted;
        struct {
            uint64_t issued, finished, total;
            uint32_t access_errors;
            struct list retries;
            struct map_entry fetch;
            uint64_t message;     /* With QS_RETURNABLE: the handle of the stored offer. */
            struct target target; /* For all the segments, unless there are `targets`. */
        } moving;
        struct {
            uint32_t unconfirmed, dropped;
        } closed;
        struct {
            qs_finish_function finish;
            void *state;
            uint64_t attachment_size;
            uint64_t reconnect; /* The peer's count of them, plus one; or 0 if it awaits none. */
            qs_event_kind kind;
        } whole;
        struct {
            struct watch watch;
            struct hold hold;
            int fd;
        } watched;
        uint64_t claimed;
        unsigned access;
    };
    struct note *detail;
    struct timer timer; /* The deadline, and then the fence's. */
    struct list holds;
    uint32_t busy;          /* Callbacks of its parts that have not returned. */
    bool parked;            /* It is done, and its own turn waits for them. */
    struct target *targets; /* One for each segment, or NULL. */
    uint64_t offset;        /* With OP_ONE_OF_MANY. */
    struct hold part;       /* On its task, until its completion is taken. */
};

static inline bool op_is_about_peer(const struct op *op)
{
    return op->notice.kind == QS_EVENT_CONNECT || op->notice.kind == QS_EVENT_CLOSE;
}

/* op.c */
/* The flags that every call takes. */
#define COMMON_FLAGS ((uint32_t)QS_FAIL_FAST)
extern const qs_op_options op_defaults;
/* Points *options at a full struct, using `room` if it must, and checks the flags. */
qs_status op_read_options_slowly(const qs_op_options **options, qs_op_options *room,
                                 uint32_t allowed_flags);

static inline qs_status op_read_options(const qs_worker *worker, const qs_op_options **options,
                                        qs_op_options *room, uint32_t allowed_flags)
{
    if (UNLIKELY(!worker))
        return fail_null("the worker");
    if (!*options)
        *options = &op_defaults;
    else if (UNLIKELY((*options)->struct_size != sizeof(*room) ||
                      ((*options)->flags & ~(allowed_flags | COMMON_FLAGS))))
        return op_read_options_slowly(options, room, allowed_flags | COMMON_FLAGS);
    return QS_OK;
}

static inline bool op_space_is_valid(const qs_op_options *options)
{
    return options->space < QS_SPACES && options->reserved == 0;
}

static inline qs_status op_check_space(const qs_op_options *options)
{
    if (LIKELY(op_space_is_valid(options)))
        return QS_OK;
    return options->reserved
               ? fail_reserved("qs_op_options")
               : FAIL(QS_INVALID, "the space is %u; give one below %d", options->space, QS_SPACES);
}

/*
 * Short messages have paths of their own, which handle no refusal: they ask first whether there is
 * none, and otherwise take the general path. This answers for the options and for room.
 */
bool op_can_start(const qs_worker *worker, const qs_op_options **options, uint32_t allowed_flags,
                  struct op **task);
/* Makes a running operation of a slot. */
void op_init(struct op *op, qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
             struct op *task);
/* op_new(), for a caller that has asked. */
struct op *op_take(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                   struct op *task);
/* Takes a slot, and with it room for the event. The call may still refuse, by op_abandon(). */
qs_status op_new(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                 struct op **made);
qs_status op_abandon(struct op *op, qs_status refusal);
/* From here on one completion is certain. The peer may be NULL. */
void op_commit(struct op *op, struct peer *peer, qs_op *handle);
void op_bind_peer(struct op *op, struct peer *peer);

void op_free(qs_worker *worker, struct op *op);
qs_status op_find(const qs_worker *worker, qs_op handle, struct op **op);

void op_cancel(struct op *op);

/* deadline.c */
/* The clock that is good enough to start this timeout by, until the next tick corrects it. */
static inline enum os_clock clock_for(uint64_t timeout_ns)
{
    return timeout_ns < QS_SECOND ? OS_CLOCK_FINE : OS_CLOCK_COARSE;
}

static inline uint64_t clock_lag_ns(enum os_clock clock)
{
    return clock == OS_CLOCK_COARSE ? OS_COARSE_LAG_NS : 0;
}

/* Starts the deadline, if the operation is still running when its call returns. */
void op_start_deadline(struct op *op);
/* The same for one that started a while ago, with the latest that its deadline can be. */
void op_resume_deadline(struct op *op, uint64_t deadline_ns);
void op_set_deadline(struct op *op, uint64_t deadline_ns);
/* The clock has just been read. */
void ops_time_fresh(qs_worker *worker);

/* events.c: fills all but the detail. */
void op_describe(const struct op *op, qs_event *event);

/* fence.c */
/* The one way that an operation ends, whether it succeeds or not. A second call joins the first. */
void op_end(struct op *op, qs_status status);
/* op_end() with QS_OK, and quicker, for a running one that is neither a connect nor a close. */
void op_succeed(struct op *op);
/* For one that succeeded as a brief, and so has nothing to let go of. */
void op_mark_succeeded(struct op *op);
void op_end_noted(struct op *op, qs_status status, struct note *detail);
void hold_take(struct hold *hold, struct op *op, struct lane *lane, void (*stop)(struct hold *));
void hold_drop(struct hold *hold);

/* segments.c */

qs_status op_reserve_segments(struct op *op, size_t count, bool with_targets);
/* Adds a range that is not empty, and marks its buffer or region as in use. */
qs_status op_add_segment(struct op *op, void *address, size_t size);
/* Measures the ranges and adds them all. */
qs_status op_set_ranges(struct op *op, const qs_range *ranges, size_t count);
/* The same for one range that is not empty, which memory_find() has passed. */
void op_set_range(struct op *op, void *address, size_t size, struct extent *extent);
/* The same, for a range whose use is counted already. */
void op_adopt_range(struct op *op, void *address, size_t size, struct extent *extent);
void op_release_segments(struct op *op);
/* The offsets and sizes below are within the operation's capacity. */
const struct segment *op_segment_at(const struct op *op, uint64_t offset);
/* Lists as much of the run as fits, lowers *size to match and returns the number of parts. */
size_t op_list_parts(const struct op *op, uint64_t offset, size_t *size, struct iovec *parts,
                     size_t capacity);
void op_copy_in(const struct op *op, uint64_t offset, const uint8_t *bytes, size_t size);
void op_copy_out(const struct op *op, uint64_t offset, uint8_t *bytes, size_t size);

/* memory.c */
/* The pool buffer or region that holds the run; *extent is NULL for other memory. */
qs_status memory_find(qs_worker *worker, void *address, size_t size, struct extent **extent);
/* The same, with no word of why it fails. */
bool memory_lookup(qs_worker *worker, void *address, size_t size, struct extent **extent);
void memory_close(qs_worker *worker);
void memory_init(qs_worker *worker, uint32_t salt);

#endif
