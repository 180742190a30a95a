/* An operation's memory, as one run of bytes. */
#include "base/ranges.h"
#include "memory/memory.h"

/* A long list's block: its size, then the segments, then any extras. */
struct list_block {
    size_t size;
    struct segment segments[];
};

qs_status op_reserve_segments(struct op *op, size_t count, size_t extra_size)
{
    if (LIKELY(count <= OP_INLINE_SEGMENTS && extra_size == 0)) {
        op_bytes(op)->segments = op_bytes(op)->inline_segments;
        return QS_OK;
    }
    size_t size = sizeof(struct list_block) + count * (sizeof(struct segment) + extra_size);
    struct list_block *block = recycler_take(&op->worker->recycler, size);
    if (!block)
        return fail_with(QS_NO_RESOURCES);
    block->size = size;
    op_bytes(op)->segments = block->segments;
    if (extra_size > 0)
        op_bytes(op)->extras = block->segments + count;
    return QS_OK;
}

qs_status op_add_segment(struct op *op, void *address, size_t size)
{
    struct extent *extent = NULL;

    if (UNLIKELY(!memory_lookup(op->worker, address, size, &extent)))
        return FAIL(QS_INVALID, "the memory is in the pool but not within one live buffer; check "
                                "its size, and that it was not freed");
    if (extent)
        extent->uses++;
    op_bytes(op)->segments[op_bytes(op)->count++] =
        (struct segment){address, size, op_bytes(op)->size, extent};
    op_bytes(op)->size += size;
    return QS_OK;
}

qs_status op_set_ranges(struct op *op, const qs_range *ranges, size_t count)
{
    uint64_t size = 0;
    qs_status status = ranges_measure(ranges, count, &size);

    if (LIKELY(status == QS_OK))
        status = op_reserve_segments(op, count, 0);
    for (size_t i = 0; i < count && status == QS_OK; i++) {
        if (ranges[i].size > 0)
            status = op_add_segment(op, ranges[i].address, ranges[i].size);
    }
    return status;
}

void op_adopt_range(struct op *op, void *address, size_t size, struct extent *extent)
{
    op_bytes(op)->segments = op_bytes(op)->inline_segments;
    op_bytes(op)->count = 1;
    op_bytes(op)->size = size;
    op_bytes(op)->inline_segments[0] = (struct segment){address, size, 0, extent};
}

void op_set_range(struct op *op, void *address, size_t size, struct extent *extent)
{
    op_adopt_range(op, address, size, extent);
    if (extent)
        extent->uses++;
}

static NOINLINE void release_list(struct op *op)
{
    for (uint32_t i = 0; i < op_bytes(op)->count; i++) {
        if (op_bytes(op)->segments[i].extent)
            op_bytes(op)->segments[i].extent->uses--;
    }
    if (UNLIKELY(op_bytes(op)->segments != op_bytes(op)->inline_segments &&
                 op_bytes(op)->segments)) {
        struct list_block *block =
            CONTAINER_OF(op_bytes(op)->segments, struct list_block, segments);
        recycler_give(&op->worker->recycler, block, block->size);
        op_bytes(op)->extras = NULL;
    }
}

void op_release_segments(struct op *op)
{
    if (UNLIKELY(op_bytes(op)->segments != op_bytes(op)->inline_segments ||
                 op_bytes(op)->count != 1))
        release_list(op);
    else if (op_bytes(op)->inline_segments[0].extent)
        op_bytes(op)->inline_segments[0].extent->uses--;
    op_bytes(op)->segments = NULL;
    op_bytes(op)->size = 0;
    op_bytes(op)->count = 0;
}

COLD qs_status op_abandon(struct op *op, qs_status refusal)
{
    op_release_segments(op);
    op_free(op->worker, op);
    return refusal;
}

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

size_t op_list_parts(const struct op *op, uint64_t offset, size_t *size, struct iovec *parts,
                     size_t capacity)
{
    const struct segment *segment = op_segment_at(op, offset);
    uint64_t skip = offset - segment->offset;
    size_t listed = 0;
    size_t count = 0;

    for (; count < capacity && listed < *size; count++, segment++, skip = 0) {
        parts[count] =
            (struct iovec){segment->address + skip, min_u64(segment->size - skip, *size - listed)};
        listed += parts[count].iov_len;
    }
    *size = listed;
    return count;
}

static NOINLINE void copy_parts(const struct op *op, uint64_t offset, uint8_t *bytes, size_t size,
                                bool inward)
{
    while (size > 0) {
        struct iovec part = {0};
        size_t run = size;

        op_list_parts(op, offset, &run, &part, 1);
        copy_bytes(inward ? part.iov_base : bytes, inward ? bytes : part.iov_base, run);
        offset += run;
        bytes += run;
        size -= run;
    }
}

void op_copy_in(const struct op *op, uint64_t offset, const uint8_t *bytes, size_t size)
{
    if (LIKELY(op_bytes(op)->count > 0 && offset + size <= op_bytes(op)->segments->size))
        copy_bytes(op_bytes(op)->segments->address + offset, bytes, size);
    else
        copy_parts(op, offset, (uint8_t *)bytes, size, true);
}

void op_copy_out(const struct op *op, uint64_t offset, uint8_t *bytes, size_t size)
{
    copy_parts(op, offset, bytes, size, false);
}

void op_wipe(const struct op *op, uint64_t offset, size_t size)
{
    while (size > 0) {
        struct iovec part = {0};
        size_t run = size;

        if (op_list_parts(op, offset, &run, &part, 1) == 1)
            memset(part.iov_base, 0, run);
        offset += run;
        size -= run;
    }
}
