/* The memory that operations use: the pool, the caller's regions, and scatter lists. */
#ifndef MEMORY_MEMORY_H
#define MEMORY_MEMORY_H

#include "engine/op.h"

#include <sys/uio.h>

#define OP_INLINE_SEGMENTS 2

/* Memory that is registered once: a chunk of the pool, or the caller's. */
struct region {
    char *address;
    uint64_t size;
    struct list pins; /* The transports' registrations of it. */
    bool is_pool;
    bool is_public; /* Any admitted peer may read it at any time. */
};

/* What the caller frees as one: a pool buffer or a region of its own. */
struct extent {
    char *address;
    uint64_t size;
    uint64_t uses;
    struct region *region;
};

/* One range of an operation's memory. It is never empty. */
struct segment {
    char *address;
    uint64_t size;
    uint64_t offset;       /* The bytes in the segments before it. */
    struct extent *extent; /* NULL for memory that is not registered. */
};

static inline struct region *segment_region(const struct segment *segment)
{
    return segment->extent ? segment->extent->region : NULL;
}

/* The pool's run of addresses. */
struct pool_area {
    char *address;
    uint64_t size;
    int fd; /* -1 if peers may not map it. */
};

/* An operation's memory, as one run of bytes. */
struct scatter_list {
    struct segment *segments; /* NULL while it has none. */
    uint32_t count;
    uint64_t size;
    void *extras; /* What op_reserve_segments() kept for each segment, or NULL. */
    struct segment inline_segments[OP_INLINE_SEGMENTS];
};

struct memory_op {
    struct op op;
    struct scatter_list bytes;
};

static inline struct scatter_list *op_bytes(const struct op *op)
{
    return &CONTAINER_OF(op, struct memory_op, op)->bytes;
}

struct memory_handlers {
    void (*region_opened)(qs_worker *worker, struct region *region);
    /* No operation uses it any more. Once this returns, nothing can reach it. */
    void (*region_closing)(struct region *region);
};

/* regions.c */
qs_status memory_open(qs_worker *worker, const struct memory_handlers *handlers, uint32_t salt);
/* Frees every buffer and region. The pool's addresses stay until memory_close(). */
void memory_empty(qs_worker *worker);
void memory_close(qs_worker *worker);
/* Finds the pool buffer or region that holds the run, or NULL. False for freed pool memory. */
bool memory_lookup(qs_worker *worker, void *address, size_t size, struct extent **extent);

/* pool.c */
const struct pool_area *pool_area(const qs_worker *worker);
uint64_t pool_used_bytes(const qs_worker *worker);

/* scatter.c */
/* Makes room for the segments, and for `extra_size` bytes of the caller's beside each. */
qs_status op_reserve_segments(struct op *op, size_t count, size_t extra_size);
/* Adds a range that is not empty, and marks its buffer or region as in use. */
qs_status op_add_segment(struct op *op, void *address, size_t size);
/* Measures the ranges and adds them all. */
qs_status op_set_ranges(struct op *op, const qs_range *ranges, size_t count);
/* The same for one range that is not empty, which memory_lookup() has passed. */
void op_set_range(struct op *op, void *address, size_t size, struct extent *extent);
/* The same, for a range whose use is counted already. */
void op_adopt_range(struct op *op, void *address, size_t size, struct extent *extent);
void op_release_segments(struct op *op);
/* Takes back an operation that has not started, and returns the refusal. */
qs_status op_abandon(struct op *op, qs_status refusal);
/* The offsets and sizes below are within the operation's bytes. */
const struct segment *op_segment_at(const struct op *op, uint64_t offset);
/* Lists as much of the run as fits, lowers *size to match and returns the number of parts. */
size_t op_list_parts(const struct op *op, uint64_t offset, size_t *size, struct iovec *parts,
                     size_t capacity);
void op_copy_in(const struct op *op, uint64_t offset, const uint8_t *bytes, size_t size);
void op_wipe(const struct op *op, uint64_t offset, size_t size);
void op_copy_out(const struct op *op, uint64_t offset, uint8_t *bytes, size_t size);

#endif
