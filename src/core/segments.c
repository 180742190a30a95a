/* An operation's memory, as one run of bytes. */
#include "base/ranges.h"
#include "core/op.h"

/* A long list's block: its size, then the segments, then any targets. */
struct list_block {
    size_t size;
    struct segment segments[];
};

qs_status op_reserve_segments(struct op *op, size_t count, bool with_targets)
{
    op->capacity = 0;
    if (LIKELY(count <= OP_INLINE_SEGMENTS && !with_targets)) {
        op->segments = op->inline_segments;
        return QS_OK;
    }
    size_t size = sizeof(struct list_block) +
                  count * (sizeof(struct segment) + (with_targets ? sizeof(struct target) : 0));
    struct list_block *block = recycler_take(&op->worker->host.recycler, size);
    if (!block)
        return fail_with(QS_NO_RESOURCES);
    block->size = size;
    op->segments = block->segments;
    if (with_targets)
        op->targets = (struct target *)(void *)(block->segments + count);
    return QS_OK;
}

qs_status op_add_segment(struct op *op, void *address, size_t size)
{
    struct extent *extent = NULL;
    qs_status status = memory_find(op->worker, address, size, &extent);

    if (UNLIKELY(status != QS_OK))
        return status;
    if (extent)
        extent->uses++;
    op->segments[op->segment_count++] = (struct segment){address, size, op->capacity, extent};
    op->capacity += size;
    return QS_OK;
}

qs_status op_set_ranges(struct op *op, const qs_range *ranges, size_t count)
{
    uint64_t size = 0;
    qs_status status = ranges_measure(ranges, count, &size);

    if (LIKELY(status == QS_OK))
        status = op_reserve_segments(op, count, false);
    for (size_t i = 0; i < count && status == QS_OK; i++) {
        if (ranges[i].size > 0)
            status = op_add_segment(op, ranges[i].address, ranges[i].size);
    }
    return status;
}

void op_adopt_range(struct op *op, void *address, size_t size, struct extent *extent)
{
    op->segments = op->inline_segments;
    op->segment_count = 1;
    op->capacity = size;
    op->inline_segments[0] = (struct segment){address, size, 0, extent};
}

void op_set_range(struct op *op, void *address, size_t size, struct extent *extent)
{
    op_adopt_range(op, address, size, extent);
    if (extent)
        extent->uses++;
}

static NOINLINE void release_list(struct op *op)
{
    for (uint32_t i = 0; i < op->segment_count; i++) {
        if (op->segments[i].extent)
            op->segments[i].extent->uses--;
    }
    if (UNLIKELY(op->segments != op->inline_segments && op->segments)) {
        struct list_block *block = CONTAINER_OF(op->segments, struct list_block, segments);
        recycler_give(&op->worker->host.recycler, block, block->size);
        op->targets = NULL;
    }
}

void op_release_segments(struct op *op)
{
    if (UNLIKELY(op->segments != op->inline_segments || op->segment_count != 1))
        release_list(op);
    else if (op->inline_segments[0].extent)
        op->inline_segments[0].extent->uses--;
    op->segments = NULL;
    op->segment_count = 0;
}

const struct segment *op_segment_at(const struct op *op, uint64_t offset)
{
    const struct segment *first = op->segments;

    assert(offset < op->capacity);
    for (uint32_t count = op->segment_count; count > 1; count -= count / 2) {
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
    if (LIKELY(op->segment_count > 0 && offset + size <= op->segments->size))
        copy_bytes(op->segments->address + offset, bytes, size);
    else
        copy_parts(op, offset, (uint8_t *)bytes, size, true);
}

void op_copy_out(const struct op *op, uint64_t offset, uint8_t *bytes, size_t size)
{
    copy_parts(op, offset, bytes, size, false);
}
