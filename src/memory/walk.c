/* Finding where an operation's bytes lie, and copying those in host memory. */
#include "memory/memory.h"

#define PARTS_AT_ONCE 32
#define SEGMENTS_LOOKED_AT 64

const struct segment *op_segment_at(const struct op *op, uint64_t offset)
{
    const struct segment *first = op_bytes(op)->segments;

    assert(offset < op_bytes(op)->size);
    for (uint32_t count = op_bytes(op)->count; count > 1; count -= count / 2) {
        if (first[count / 2].offset <= offset)
            first += count / 2;
    }
    return first;
}

bool op_list_parts(const struct op *op, uint64_t offset, uint64_t size, struct parts *parts)
{
    const struct segment *segment = op_segment_at(op, offset);

    for (uint64_t skip = offset - segment->offset; size > 0; segment++, skip = 0) {
        const struct paged_bytes paged = {(uintptr_t)segment->address, segment->shape,
                                          op_bytes(op)->indexes};
        uint64_t taken = min_u64(size, segment->size - skip);

        if (segment->shape ? !parts_add_paged(parts, paged, skip, taken)
                           : !parts_add(parts, segment->address + skip, taken))
            return false;
        size -= taken;
    }
    return true;
}

uint64_t op_bytes_in_region(const struct op *op, uint64_t offset, uint64_t size)
{
    const struct segment *first = op_segment_at(op, offset);
    const struct segment *last = first;

    while (last->offset + last->size < offset + size && last - first < SEGMENTS_LOOKED_AT &&
           segment_region(last + 1) == segment_region(first))
        last++;
    return min_u64(size, last->offset + last->size - offset);
}

uint64_t cursor_run(struct cursor *cursor, uint64_t size)
{
    if (!cursor->piece)
        return size;
    if (cursor->offset == cursor->piece->offset + cursor->piece->size)
        cursor->offset = (++cursor->piece)->offset;
    return min_u64(size, cursor->piece->offset + cursor->piece->size - cursor->offset);
}

void cursor_advance(struct cursor *cursor, uint64_t size)
{
    while (size > 0) {
        uint64_t run = cursor_run(cursor, size);

        cursor->offset += run;
        size -= run;
    }
}

void op_list_parts_at(const struct op *op, struct cursor at, uint64_t size, struct parts *parts)
{
    while (size > 0) {
        uint64_t run = cursor_run(&at, size);

        if (!op_list_parts(op, at.offset, run, parts))
            return;
        at.offset += run;
        size -= run;
    }
}

/* With no bytes, it stores zeros. */
static NOINLINE void copy_parts(const struct op *op, struct cursor at, uint8_t *bytes, size_t size,
                                bool inward)
{
    struct iovec items[PARTS_AT_ONCE];

    assert(!(op->flags & OP_ON_GPU) || size == 0);
    while (size > 0) {
        struct parts parts = {items, COUNT_OF(items)};

        op_list_parts_at(op, at, size, &parts);
        for (const struct iovec *part = items; part < items + parts.count; part++) {
            if (!bytes) {
                memset(part->iov_base, 0, part->iov_len);
                continue;
            }
            copy_bytes(inward ? part->iov_base : bytes, inward ? bytes : part->iov_base,
                       part->iov_len);
            bytes += part->iov_len;
        }
        cursor_advance(&at, parts.size);
        size -= parts.size;
    }
}

/* NULL unless the run is within a first segment that is a range. */
static char *plain_place(const struct op *op, struct cursor at, size_t size)
{
    const struct segment *first = op_bytes(op)->segments;

    return op_bytes(op)->count > 0 && !at.piece && !first->shape && at.offset + size <= first->size
               ? first->address + at.offset
               : NULL;
}

void op_copy_in(const struct op *op, struct cursor at, const uint8_t *bytes, size_t size)
{
    char *place = plain_place(op, at, size);

    if (LIKELY(place))
        copy_bytes(place, bytes, size);
    else
        copy_parts(op, at, (uint8_t *)bytes, size, true);
}

void op_copy_out(const struct op *op, struct cursor at, uint8_t *bytes, size_t size)
{
    const char *place = plain_place(op, at, size);

    if (LIKELY(place))
        copy_bytes(bytes, place, size);
    else
        copy_parts(op, at, bytes, size, false);
}

void op_wipe(const struct op *op, uint64_t offset, size_t size)
{
    copy_parts(op, (struct cursor){offset}, NULL, size, true);
}
