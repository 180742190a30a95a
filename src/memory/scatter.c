/* Giving an operation its memory, and taking that back. */
#include "base/pages.h"
#include "base/ranges.h"
#include "memory/gpu_private.h"

/* A long list's block: its size, then the segments, then any extras, shapes and indexes. */
struct list_block {
    size_t size;
    struct segment segments[];
};

/* Returns the room that follows the extras, or NULL if out of memory. */
static void *reserve_block(struct op *op, size_t count, size_t extra_size, size_t own_size)
{
    size_t extra_room = round_up(extra_size, sizeof(uint64_t));
    size_t size =
        sizeof(struct list_block) + count * sizeof(struct segment) + extra_room + own_size;
    struct list_block *block = recycler_take(&op->worker->recycler, size);

    if (!block)
        return NULL;
    block->size = size;
    op_bytes(op)->segments = block->segments;
    if (extra_size > 0)
        op_bytes(op)->extras = block->segments + count;
    return (char *)(block->segments + count) + extra_room;
}

qs_status op_reserve_segments(struct op *op, size_t count, size_t extra_size)
{
    if (LIKELY(count <= OP_INLINE_SEGMENTS && extra_size == 0)) {
        op_bytes(op)->segments = op_bytes(op)->inline_segments;
        return QS_OK;
    }
    return reserve_block(op, count, extra_size, 0) ? QS_OK : fail_with(QS_NO_RESOURCES);
}

static COLD qs_status fail_unusable(const qs_worker *worker, const void *address)
{
    if ((uintptr_t)address - (uintptr_t)pool_area(worker)->address < pool_area(worker)->size)
        return FAIL(QS_INVALID, "the memory is in the pool but not within one live buffer; check "
                                "its size, and that it was not freed");
    return FAIL(QS_INVALID, "the memory is a GPU's but not within one region; register all of it "
                            "as QS_MEMORY_CUDA");
}

static qs_status add_spanning(struct op *op, struct segment segment, uint64_t span)
{
    if (UNLIKELY(!memory_lookup(op->worker, segment.address, span, &segment.extent)))
        return fail_unusable(op->worker, segment.address);
    if (segment.extent) {
        struct gpu *gpu = segment.extent->region->gpu;
        qs_status status = UNLIKELY(gpu) ? op_use_gpu(op, gpu) : QS_OK;

        if (UNLIKELY(status != QS_OK))
            return status;
        segment.extent->uses++;
    }
    segment.offset = op_bytes(op)->size;
    op_bytes(op)->segments[op_bytes(op)->count++] = segment;
    op_bytes(op)->size += segment.size;
    return QS_OK;
}

qs_status op_add_segment(struct op *op, void *address, size_t size)
{
    return add_spanning(op, (struct segment){address, size}, size);
}

static qs_status add_array(struct op *op, const qs_array *array, uint64_t pages,
                           struct shape *shape)
{
    *shape = array_shape(array);
    if (pages == 0)
        return QS_OK;
    if (pages * array->page_bytes > QS_MAX_SIZE - op_bytes(op)->size)
        return fail_too_many_bytes();
    return add_spanning(op,
                        (struct segment){array->address, pages * array->page_bytes, .shape = shape},
                        shape_span(shape, array->page_count));
}

qs_status op_set_arrays(struct op *op, const qs_array *arrays, size_t count, bool is_written)
{
    if (count > QS_MAX_RANGES)
        return fail_too_many_entries(count);

    struct shape *shapes = reserve_block(op, count, 0, count * sizeof(*shapes));
    qs_status status = shapes ? QS_OK : fail_with(QS_NO_RESOURCES);
    for (size_t i = 0; shapes && i < count && status == QS_OK; i++) {
        status = array_check(&arrays[i], i, is_written);
        if (status == QS_OK)
            status = add_array(op, &arrays[i], arrays[i].page_count, &shapes[i]);
    }
    return status;
}

qs_status op_set_pages(struct op *op, const qs_pages *pages, size_t extra_size)
{
    size_t count = pages->array_count;
    size_t indexes_size = pages->count * sizeof(*pages->indexes);
    struct shape *shapes =
        reserve_block(op, count, extra_size, count * sizeof(*shapes) + indexes_size);
    qs_status status = QS_OK;

    if (!shapes)
        return fail_with(QS_NO_RESOURCES);
    copy_bytes(shapes + count, pages->indexes, indexes_size);
    op_bytes(op)->indexes = (const uint32_t *)(shapes + count);
    for (size_t i = 0; i < count && status == QS_OK; i++)
        status = add_array(op, &pages->arrays[i], pages->count, &shapes[i]);
    return status;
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
        op_bytes(op)->indexes = NULL;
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
    op_leave_gpu(op);
    op_release_segments(op);
    op_free(op->worker, op);
    return refusal;
}
