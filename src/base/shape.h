/* Where an array's bytes lie, and lists of the contiguous parts that some of them make. */
#ifndef BASE_SHAPE_H
#define BASE_SHAPE_H

#include "base/basics.h"

#include <sys/uio.h>

/* A qs_array without its address and length. No size or count in it is zero. */
struct shape {
    uint64_t page_bytes;
    uint64_t stride;
    uint64_t run_bytes;
    uint64_t runs_in_group;
    uint64_t run_stride;
    uint64_t group_stride;
};

/* That of plain bytes. */
extern const struct shape shape_of_bytes;

static inline bool shape_is_dense(const struct shape *shape)
{
    return shape->run_bytes == shape->page_bytes && shape->stride == shape->page_bytes;
}

/* Where a page's run with this number starts in it. */
static inline uint64_t shape_run_start(const struct shape *shape, uint64_t run)
{
    return run / shape->runs_in_group * shape->group_stride +
           run % shape->runs_in_group * shape->run_stride;
}

/* A gather list that is being filled. */
struct parts {
    struct iovec *items;
    size_t capacity;
    size_t count;
    uint64_t size;
};

/* Joins it to the last part if they touch. Returns false if there is no room. */
static inline bool parts_add(struct parts *parts, char *address, uint64_t size)
{
    struct iovec *last = parts->items + parts->count - (parts->count > 0);

    if (parts->count > 0 && (uintptr_t)last->iov_base + last->iov_len == (uintptr_t)address)
        last->iov_len += size;
    else if (parts->count < parts->capacity)
        parts->items[parts->count++] = (struct iovec){address, size};
    else
        return false;
    parts->size += size;
    return true;
}

/* Keeps only its first bytes. */
void parts_trim(struct parts *parts, uint64_t size);

/* Some pages of an array, as one run of bytes. With no indexes they are all its pages, in order. */
struct paged_bytes {
    uintptr_t address;
    const struct shape *shape;
    const uint32_t *indexes;
};

/* Adds `size` of its bytes from `offset` on. Returns false if only some had room. */
bool parts_add_paged(struct parts *parts, struct paged_bytes bytes, uint64_t offset, uint64_t size);

/* Its six numbers, in order. Decoding returns false for a shape that would divide by zero. */
void shape_encode(const struct shape *shape, uint8_t *bytes);
bool shape_decode(const uint8_t *bytes, struct shape *shape);
/* From the first byte of this many pages to their last, with the gaps. The count is not zero. */
uint64_t shape_span(const struct shape *shape, uint64_t page_count);

#endif
