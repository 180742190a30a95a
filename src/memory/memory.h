/* The memory that operations use: the pool, the caller's regions, and scatter lists. */
#ifndef MEMORY_MEMORY_H
#define MEMORY_MEMORY_H

#include "base/shape.h"
#include "engine/op.h"

#define OP_INLINE_SEGMENTS 2
/* In an operation's flags: some of its memory is a GPU's, so only gpu.h may touch any of it. */
#define OP_ON_GPU (UINT32_C(1) << 26)

/* Memory that is registered once: a chunk of the pool, or the caller's. */
struct region {
    char *address;
    uint64_t size;
    struct list pins; /* The transports' registrations of it. */
    bool is_pool;
    bool is_public; /* Any admitted peer may read it at any time. */
    bool is_staged; /* It is a GPU's, and no NIC may be given it. */
    /* A chunk's file, which peers may map, or a dma-buf of the pages of a GPU's region; or -1. */
    int fd;
    struct gpu *gpu; /* NULL for host memory. */
};

/* What the caller frees as one: a pool buffer or a region of its own. */
struct extent {
    char *address;
    uint64_t size;
    uint64_t uses;
    struct region *region;
};

/* One range or array of an operation's memory. It is never empty. */
struct segment {
    char *address;
    uint64_t size;             /* Not counting gaps, or pages that are left out. */
    uint64_t offset;           /* The bytes in the segments before it. */
    struct extent *extent;     /* NULL for memory that is not registered. */
    const struct shape *shape; /* NULL for a range. */
};

/* From its first byte to its last. It must not be one of a list with indexes. */
static inline uint64_t segment_span(const struct segment *segment)
{
    return segment->shape ? shape_span(segment->shape, segment->size / segment->shape->page_bytes)
                          : segment->size;
}

static inline struct region *segment_region(const struct segment *segment)
{
    return segment->extent ? segment->extent->region : NULL;
}

/* The pool's run of addresses. */
struct pool_area {
    char *address;
    uint64_t size;
};

/* An operation's memory, as one run of bytes. */
struct scatter_list {
    struct segment *segments; /* NULL while it has none. */
    uint32_t count;
    uint64_t size;
    void *extras;            /* The room that was kept for the operation's own folder, or NULL. */
    const uint32_t *indexes; /* The pages that it has of each array, or NULL for all. */
    struct segment inline_segments[OP_INLINE_SEGMENTS];
};

struct memory_op {
    struct op op;
    struct scatter_list bytes;
    struct gpu_use *gpu_use; /* See gpu.h. Mostly NULL. */
};

/* A run of an operation's bytes. */
struct piece {
    uint64_t offset;
    uint64_t size;
};

/* A place in some of an operation's bytes: in a list of pieces, or else in one run. */
struct cursor {
    uint64_t offset;
    const struct piece *piece; /* That it is in, or has just come to the end of. May be NULL. */
};

static inline struct scatter_list *op_bytes(const struct op *op)
{
    return &CONTAINER_OF(op, struct memory_op, op)->bytes;
}

struct memory_handlers {
    void (*region_opened)(qs_worker *worker, struct region *region);
    /* No operation uses it any more. Once this returns, nothing can reach it. */
    void (*region_closing)(qs_worker *worker, struct region *region);
};

/* regions.c */
qs_status memory_open(qs_worker *worker, const struct memory_handlers *handlers, uint32_t salt);
/* Frees every buffer and region. The pool's addresses stay until memory_close(). */
void memory_empty(qs_worker *worker);
void memory_close(qs_worker *worker);
/*
 * Finds the pool buffer or region that holds the run, or NULL. False for freed pool memory, and for
 * a GPU's that is not registered.
 */
bool memory_lookup(qs_worker *worker, void *address, size_t size, struct extent **extent);

/* pool.c */
const struct pool_area *pool_area(const qs_worker *worker);
uint64_t pool_used_bytes(const qs_worker *worker);

/* scatter.c */
/* Makes room for the segments, and for `extra_size` bytes of the caller's. */
qs_status op_reserve_segments(struct op *op, size_t count, size_t extra_size);
/* Adds a range that is not empty, and marks its buffer or region as in use. */
qs_status op_add_segment(struct op *op, void *address, size_t size);
/* Measures the ranges and adds them all. */
qs_status op_set_ranges(struct op *op, const qs_range *ranges, size_t count);
/* The same for all pages of some arrays. */
qs_status op_set_arrays(struct op *op, const qs_array *arrays, size_t count, bool is_written);
/* The same for pages that pages_check() has passed, with room as for op_reserve_segments(). */
qs_status op_set_pages(struct op *op, const qs_pages *pages, size_t extra_size);
/* The same for one range that is not empty, which memory_lookup() has passed. */
void op_set_range(struct op *op, void *address, size_t size, struct extent *extent);
/* The same, for a range whose use is counted already. */
void op_adopt_range(struct op *op, void *address, size_t size, struct extent *extent);
void op_release_segments(struct op *op);
/* Takes back an operation that has not started, and returns the refusal. */
qs_status op_abandon(struct op *op, qs_status refusal);
/* walk.c: offsets and sizes are within the operation's bytes. */
const struct segment *op_segment_at(const struct op *op, uint64_t offset);
/* Adds as much of the run as has room, and returns whether that was all. */
bool op_list_parts(const struct op *op, uint64_t offset, uint64_t size, struct parts *parts);
/* How much of the run lies in the region that it starts in. It may say less than all. */
uint64_t op_bytes_in_region(const struct op *op, uint64_t offset, uint64_t size);
/* Moves it to the next piece if it must, and returns how many of `size` bytes follow with no gap.
 */
uint64_t cursor_run(struct cursor *cursor, uint64_t size);
void cursor_advance(struct cursor *cursor, uint64_t size);
/* As op_list_parts(), from a cursor on. */
void op_list_parts_at(const struct op *op, struct cursor at, uint64_t size, struct parts *parts);
/* These are for host memory. */
void op_copy_in(const struct op *op, struct cursor at, const uint8_t *bytes, size_t size);
void op_copy_out(const struct op *op, struct cursor at, uint8_t *bytes, size_t size);
void op_wipe(const struct op *op, uint64_t offset, size_t size);

#endif
