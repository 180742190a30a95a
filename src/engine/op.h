/* Operations, from their start to their one completion. */
#ifndef ENGINE_OP_H
#define ENGINE_OP_H

#include "base/sized.h"
#include "engine/engine.h"
#include "os/clock.h"

#define OP_ROOM_BYTES 128
/* In an operation's flags: it is a receive that makes a part of itself for each message, */
#define OP_MANY (UINT32_C(1) << 29)
/* or such a part. */
#define OP_ONE_OF_MANY (UINT32_C(1) << 28)
/* It counts arrays: it is a paged transfer, or waits for one. */
#define OP_PAGED (UINT32_C(1) << 27)
/* Its message has arrived, and waits for nothing but one short copy to a GPU. */
#define OP_SURE_TO_LAND (UINT32_C(1) << 25)
/* It has met a message that was stored, and `arrived_ns` says since when. */
#define OP_MET_STORED (UINT32_C(1) << 24)

enum op_state {
    OP_RUNNING,
    OP_FENCING, /* Its status is settled, and it waits for its holds. */
    OP_DONE,    /* Its event is queued. */
    OP_STATES
};

/* What a running operation waits for, and so which queue has its completion's link. */
enum op_stage {
    STAGE_NONE,
    STAGE_TASK,
    STAGE_WAITING,     /* A message that waits for a lane or for credit. */
    STAGE_UNSENT,      /* In the log, and not all with a lane yet. */
    STAGE_UNCONFIRMED, /* With a lane, and waiting for the acknowledgement. */
    STAGE_OFFERED,     /* A send that waits for the receiver to fetch it. */
    STAGE_POSTED,      /* A receive or a probe with no message yet. */
    STAGE_ATOMIC,      /* An atomic operation, with frames to log or answers to come. */
    STAGE_MOVING,      /* A transfer in slices. */
    STAGE_GRANTED,
    STAGE_LANDING, /* Its bytes are here, and on their way to a GPU. It needs no peer any more. */
    STAGES
};

/* A reason why something may still touch an operation's memory. */
struct hold {
    struct link link;
    struct op *op;     /* NULL while it holds nothing. */
    struct lane *lane; /* Its carrier, or NULL. Stopping that is sure to end the hold. */
    /* Asks it to end. It may drop itself, and must touch no other hold. */
    void (*stop)(struct hold *hold);
};

struct op_fence {
    uint32_t hold_count;
    bool forcing; /* The grace is running or over. */
    struct list holds;
};

struct op_timing {
    struct link link; /* Among the worker's fresh or usual deadlines. */
    bool has_used_timer;
    struct timer timer; /* The deadline, and then the fence's grace. */
};

/* Its ties to its task, and to its own parts. */
struct op_family {
    bool is_exempt;   /* From the limit on operations. */
    bool parked;      /* It is done, and its own turn waits for the next field to be zero. */
    uint32_t busy;    /* Callbacks of its parts that have not returned. */
    struct hold part; /* On its task, until its completion is taken. */
};

/* What only some kinds of event report. */
union op_extra {
    uint64_t claimed; /* With QS_CLAIM. */
    uint64_t offset;  /* With OP_ONE_OF_MANY. */
    uint64_t arrays;  /* With OP_PAGED. */
    struct {
        uint32_t unconfirmed, dropped;
    } closed;
};

/* The folder that starts an operation fills in what its event will say, `effect` to `extra`. */
struct op {
    struct slot slot;
    struct completion completion;
    uint8_t state;
    uint8_t stage;
    uint8_t space;
    bool calls_back; /* It has a callback, or is a task or a part. */
    qs_status status;
    uint32_t flags;
    uint8_t effect; /* If it fails. */
    uint64_t peer_handle;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    uint64_t arrived_ns;
    union op_extra extra;
    void *user;
    qs_worker *worker;
    qs_callback callback;
    struct op *task; /* That it is a part of. */
    uint64_t timeout_ns;
    uint64_t deadline_ns;
    struct error_text *detail;
    struct op_fence fence;
    struct op_timing timing;
    struct op_family family;
    _Alignas(8) char room[OP_ROOM_BYTES]; /* For the folder that runs its present stage. */
};

/* The operation's room as a struct of that folder's, and back. */
#define OP_ROOM(op, type)                                                                          \
    ((type *)(void *)(op)->room + 0 * sizeof(char[OP_ROOM_BYTES + 1 - sizeof(type)]))

static inline struct op *op_of_room(void *room)
{
    return room ? CONTAINER_OF(room, struct op, room) : NULL;
}

/* What a task has in its room. */
struct task {
    qs_finish_function finish;
    void *state;
    uint64_t attachment_size;
    qs_event_kind kind;
};

static inline bool op_is_about_peer(const struct op *op)
{
    return op->completion.kind == QS_EVENT_CONNECT || op->completion.kind == QS_EVENT_CLOSE;
}

/* op.c */
/* The flags that every call takes. */
#define COMMON_FLAGS ((uint32_t)(QS_FAIL_FAST | QS_AFTER_STREAM))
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

/* Takes a slot, and with it room for the event. The call may still refuse, by op_free(). */
qs_status op_new(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                 struct op **made);
/* The same, for a part that the library itself adds to an operation. NULL if out of memory. */
struct op *op_new_part(struct op *whole, qs_event_kind kind, const qs_op_options *options);
/* From here on one completion is certain. */
void op_start(struct op *op, qs_op *handle);
/* The one way to change its stage. */
void op_enter(struct op *op, enum op_stage stage);
void op_free(qs_worker *worker, struct op *op);
qs_status op_find(const qs_worker *worker, qs_op handle, struct op **op);
void op_cancel(struct op *op);
/* Refuses new operations from now on. */
void ops_stop(qs_worker *worker);
/* Ends them all as QS_CLOSED. Services and closes of peers may be spared. */
void ops_end_all(qs_worker *worker, bool spares_services);

/*
 * A folder may keep its simplest operations in a *compact* form of its own, with only a slot set
 * aside. They are younger than all others, and in no list. Call this before looking at a list of
 * operations, to have that folder make ordinary ones of them.
 */
static inline void ops_expand(qs_worker *worker)
{
    if (LIKELY(!worker->ops.some_are_compact))
        return;
    worker->ops.some_are_compact = false;
    worker->handlers->expand(worker, false);
}

/* A compact operation has started. */
static inline void ops_count_compact(qs_worker *worker)
{
    worker->ops.table.count++;
    worker->ops.some_are_compact = true;
}

/* The events of this many have been delivered. */
static inline void ops_uncount_compact(qs_worker *worker, uint32_t count)
{
    worker->ops.table.count -= count;
}

/* Makes an ordinary operation of a compact one, in the slot that was set aside for it. */
struct op *op_revive(qs_worker *worker, uint64_t handle, qs_event_kind kind,
                     const qs_op_options *options);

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
/* Puts a timer of the caller's in place of the deadline. It fires in the next poll. */
void op_fire_soon(struct op *op, timer_function *fire);
/* The clock has just been read. */
void ops_time_fresh(qs_worker *worker);

/* task.c: makes a task of an operation that has just started. */
void task_begin(struct op *op, qs_finish_function finish, void *state);
qs_status task_check_unique(const qs_worker *worker, qs_finish_function finish);

/* events.c: fills all but the detail. */
void op_describe(const struct op *op, qs_event *event);

/* fence.c */
/* The one way that an operation ends, whether it succeeds or not. A second call joins the first. */
void op_end(struct op *op, qs_status status);
/* op_end() with QS_OK, and quicker, for a running one that is neither a connect nor a close. */
void op_succeed(struct op *op);
/* For one that succeeded in its compact form, and so has nothing to let go of. */
void op_mark_succeeded(struct op *op);
/* op_end(), with a share in the text that says why. That may be NULL. */
void op_end_with_text(struct op *op, qs_status status, struct error_text *detail);
/* As op_end(), with a sentence of its own. */
void op_fail(struct op *op, const struct failure *failure);
void hold_take(struct hold *hold, struct op *op, struct lane *lane, void (*stop)(struct hold *));
void hold_drop(struct hold *hold);
/* The `stop` of a hold that cannot be hurried. */
void hold_keep(struct hold *hold);

#endif
