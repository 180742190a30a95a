/*
 * GPU memory. The CPU cannot touch it, so its bytes pass through a *stage*, which is pinned host
 * memory, unless a NIC reaches it directly. A *copy* between the two runs on the GPU, and is a
 * hold.
 */
#ifndef MEMORY_GPU_H
#define MEMORY_GPU_H

#include "memory/memory.h"

#define STAGE_MAX_BYTES MIB

struct stage {
    uint8_t *bytes;
    uint32_t size;
    uint32_t references;
    struct extent extent; /* Its region is one that NICs register. */
    struct run *run;
    uint64_t *account;
};

enum copy_kind {
    COPY_IN,   /* From the stage to the operation's memory. */
    COPY_OUT,  /* The other way. */
    COPY_WIPE, /* Zeros to the operation's memory. The operation's end does not stop it. */
    COPY_NONE  /* It only waits for the operation's stream. */
};

struct copy;
/* Runs once, in a later poll, while the operation still has a hold. It may free the copy. */
typedef void copy_function(struct copy *copy, struct op *op, qs_status status);

struct copy {
    /* The caller sets these. */
    enum copy_kind kind;
    struct cursor at; /* In the operation's memory. */
    uint32_t size;
    uint8_t *bytes; /* Within a stage. */
    copy_function *done;

    struct link link;
    struct hold hold;
    uint32_t submitted; /* Bytes. The driver cannot take these back. */
    qs_status status;   /* QS_CANCELLED if it was cut short, and QS_BROKEN if the driver failed. */
    uint64_t batch;     /* The last that has some of it. */
};

/* stage.c */
/*
 * With one reference. NULL if no memory can be pinned. The size is at most STAGE_MAX_BYTES, and is
 * counted in the account, if there is one, for as long as the stage lasts.
 */
struct stage *stage_take(qs_worker *worker, uint32_t size, uint64_t *account);
void stage_drop(qs_worker *worker, struct stage *stage);

static inline struct stage *stage_share(struct stage *stage)
{
    stage->references++;
    return stage;
}

/* copy.c */
/* Copies that start in one poll go to the driver together. */
void copy_start(struct copy *copy, struct op *op);
/* Cuts it short, unless the driver has some of it. */
void copy_cancel_if_unstarted(struct copy *copy);
/* Ends the operation with a copy's failure. */
void op_fail_copy(struct op *op, qs_status status);
uint32_t copies_running(const qs_worker *worker);

static inline bool copy_is_running(const struct copy *copy)
{
    return copy->hold.op != NULL;
}

/* gate.c */
qs_status op_mark_stream(struct op *op, void *stream);
/* QS_AGAIN while the operation must wait for a stream, and QS_BROKEN if that has failed. */
qs_status op_ask_stream(const struct op *op);

/* Whether its GPU memory must wait for a stream, or a task's. A COPY_NONE says when it need not. */
static inline bool op_awaits_stream(const struct op *op)
{
    return UNLIKELY(op->flags & OP_ON_GPU) && op_ask_stream(op) != QS_OK;
}

/* Call once the operation has its memory, and before it commits. */
static inline qs_status op_follow_stream(struct op *op, const qs_op_options *options)
{
    return UNLIKELY(options->flags & QS_AFTER_STREAM) ? op_mark_stream(op, options->stream) : QS_OK;
}

/* op_set_ranges(), and then that. */
static inline qs_status op_take_ranges(struct op *op, const qs_range *ranges, size_t count,
                                       const qs_op_options *options)
{
    qs_status status = op_set_ranges(op, ranges, count);

    return LIKELY(status == QS_OK) ? op_follow_stream(op, options) : status;
}

/* Whether a fast case may copy the memory with no more ado. */
static inline bool cpu_may_touch(qs_worker *worker, const void *address, size_t size)
{
    return LIKELY(!worker->gpus) || qs_memory_kind_of(worker, address, size) == QS_MEMORY_HOST;
}

/* gpu.c */
/* Whether what a NIC writes to the GPU is visible to kernels with no flush. */
bool gpu_orders_writes(const struct gpu *gpu);
/* A NIC may write to the operation's GPU memory from now on. */
void op_note_nic_writes(struct op *op);
/* Makes what it has written so far visible to kernels. A failure ends the operation. */
void op_flush_nic_writes(struct op *op);
/* Gives a part a range of its whole's one segment. False if out of memory. */
bool op_share_range(struct op *part, const struct op *whole, uint64_t offset, size_t size);
/* The last flush. Call when it has no holds, before it lets go of its memory. */
void op_leave_gpu(struct op *op);

static inline bool op_has_gpu_use(const struct op *op)
{
    return CONTAINER_OF(op, struct memory_op, op)->gpu_use != NULL;
}

/* bounce.c: for bytes that are all at hand, or all wanted at once. */
typedef void bounce_function(struct op *op, qs_status status);
/* Copies host bytes to the start of the operation's memory. False if out of memory. */
bool bounce_in(struct op *op, const uint8_t *bytes, uint64_t size, bounce_function *done);
/* Copies all its memory to a stage, which is then its memory. False if out of memory. */
bool bounce_out(struct op *op, bounce_function *done);
bool bounce_is_running(const struct op *op);
/* Copies a range that memory_lookup() has passed to host memory, and blocks until it is there. */
qs_status memory_read_now(qs_worker *worker, qs_range range, uint8_t *bytes);

#endif
