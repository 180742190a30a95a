/* Moving bytes that are all at hand to or from a GPU: a stored message, or a service's bytes. */
#include "base/ranges.h"
#include "memory/gpu_private.h"

#include <stdlib.h>

#define MAX_SCATTER_BYTES (64 * KIB)

static void bounced(struct copy *copy, struct op *op, qs_status status)
{
    struct gpu_use *use = *gpu_use_of(op);

    if (status == QS_OK && use->rest && op->state == OP_RUNNING &&
        copy->at.offset < STAGE_MAX_BYTES + use->rest_size) {
        uint64_t skip = copy->at.offset - STAGE_MAX_BYTES;

        copy->size = (uint32_t)min_u64(use->rest_size - skip, STAGE_MAX_BYTES);
        memcpy(copy->bytes, use->rest + skip, copy->size);
        copy_start(copy, op);
        return;
    }
    if (copy->kind == COPY_OUT && status == QS_OK) {
        op_release_segments(op);
        op_set_range(op, use->bounce->bytes, use->bounce->size, &use->bounce->extent);
        op->flags &= ~OP_ON_GPU;
    }
    use->bounced(op, status);
}

static bool start(struct op *op, const uint8_t *bytes, uint32_t size, bounce_function *done)
{
    struct gpu_use *use = *gpu_use_of(op);

    use->bounce = stage_take(op->worker, size, NULL);
    if (!use->bounce)
        return false;
    if (bytes)
        memcpy(use->bounce->bytes, bytes, size);
    use->bounced = done;
    use->bounce_copy = (struct copy){bytes ? COPY_IN : COPY_OUT, .size = size,
                                     .bytes = use->bounce->bytes, .done = bounced};
    copy_start(&use->bounce_copy, op);
    return true;
}

bool bounce_in(struct op *op, const uint8_t *bytes, uint64_t size, bounce_function *done)
{
    struct gpu_use *use = *gpu_use_of(op);

    if (size > STAGE_MAX_BYTES) {
        use->rest_size = size - STAGE_MAX_BYTES;
        use->rest = malloc(use->rest_size);
        if (!use->rest)
            return false;
        memcpy(use->rest, bytes + STAGE_MAX_BYTES, use->rest_size);
    }
    return start(op, bytes, (uint32_t)(size - use->rest_size), done);
}

bool bounce_out(struct op *op, bounce_function *done)
{
    return start(op, NULL, (uint32_t)op_bytes(op)->size, done);
}

bool bounce_is_running(const struct op *op)
{
    return copy_is_running(&(*gpu_use_of(op))->bounce_copy);
}

qs_status memory_read_now(qs_worker *worker, qs_range range, uint8_t *bytes)
{
    struct extent *extent = NULL;

    if (!worker->gpus || range.size == 0 ||
        !memory_lookup(worker, range.address, range.size, &extent) || !extent ||
        !extent->region->gpu) {
        copy_bytes(bytes, range.address, range.size);
        return QS_OK;
    }
    struct gpus *gpus = worker->gpus;
    const struct gpu *gpu = extent->region->gpu;
    gpus->batch.count = 1;
    gpus->batch.to[0] = bytes;
    gpus->batch.from[0] = range.address;
    gpus->batch.sizes[0] = range.size;
    int mode = gpu_enter(&gpus->cuda, gpu->context);
    int refusal = batch_submit(gpus, gpu->outward.stream);
    int error = gpus->cuda.cuStreamSynchronize(gpu->outward.stream);
    gpu_leave(&gpus->cuda, mode);
    return refusal || error ? FAIL(QS_BROKEN, "the GPU failed: %s; check nvidia-smi",
                                   cuda_text(&gpus->cuda, refusal ? refusal : error))
                            : QS_OK;
}

static void scattered(struct op *op, qs_status status)
{
    if (status == QS_OK)
        op_end(op, QS_OK);
    else
        op_fail_copy(op, status);
}

static qs_status check_scatter(const struct op *op, const void *source, size_t size)
{
    if (!source && size > 0)
        return fail_null("the source");
    if (size > MAX_SCATTER_BYTES || size > op_bytes(op)->size)
        return FAIL(QS_TOO_BIG, "%zu bytes are over 64 KiB or do not fit the ranges; check both",
                    size);
    if (!cpu_may_touch(op->worker, source, size))
        return FAIL(QS_INVALID, "the source is a GPU's memory; give host memory");
    return QS_OK;
}

qs_status qs_scatter(qs_worker *worker, const void *source, size_t size, const qs_range *ranges,
                     size_t count, const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct op *copy = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_COPY, options, &copy);
    if (status != QS_OK)
        return status;
    status = op_take_ranges(copy, ranges, count, options);
    if (status == QS_OK)
        status = check_scatter(copy, source, size);
    if (status != QS_OK)
        return op_abandon(copy, status);
    op_start(copy, op);
    copy->size = size;
    copy->effect = QS_EFFECT_UNKNOWN;
    if (!(copy->flags & OP_ON_GPU) || size == 0) {
        op_copy_in(copy, (struct cursor){0}, source, size);
        op_end(copy, QS_OK);
    } else if (!bounce_in(copy, source, size, scattered)) {
        op_end(copy, QS_NO_RESOURCES);
    }
    op_start_deadline(copy);
    return QS_OK;
}
