/* An operation's use of a GPU, and the flush that makes a NIC's writes visible to kernels. */
#include "memory/gpu_private.h"

#include <stdlib.h>

NOINLINE qs_status op_use_gpu(struct op *op, struct gpu *gpu)
{
    struct gpu_use *use = *gpu_use_of(op);

    if (use && use->gpu != gpu)
        return FAIL(QS_INVALID, "the memory is on GPUs %d and %d; use one operation for each",
                    use->gpu->ordinal, gpu->ordinal);
    if (use)
        return QS_OK;
    use = *gpu_use_of(op) = recycler_take(&op->worker->recycler, sizeof(*use));
    if (!use)
        return fail_with(QS_NO_RESOURCES);
    *use = (struct gpu_use){gpu};
    op->flags |= gpu ? OP_ON_GPU : 0;
    return QS_OK;
}

bool op_share_range(struct op *part, const struct op *whole, uint64_t offset, size_t size)
{
    const struct segment *segment = op_bytes(whole)->segments;

    if (UNLIKELY(whole->flags & OP_ON_GPU) && op_use_gpu(part, (*gpu_use_of(whole))->gpu) != QS_OK)
        return false;
    op_set_range(part, segment->address + offset, size, segment->extent);
    return true;
}

bool gpu_orders_writes(const struct gpu *gpu)
{
    return gpu->orders_writes;
}

void op_note_nic_writes(struct op *op)
{
    struct gpu_use *use = *gpu_use_of(op);

    use->has_nic_writes = !use->gpu->orders_writes;
}

static bool flush(const struct gpu_use *use)
{
    if (!use->has_nic_writes)
        return true;
    struct gpus *gpus = use->gpu->all;
    int mode = gpu_enter(&gpus->cuda, use->gpu->context);
    int error = gpus->cuda.cuFlushGPUDirectRDMAWrites(CUDA_FLUSH_CURRENT_CONTEXT, CUDA_SCOPE_OWNER);
    gpu_leave(&gpus->cuda, mode);
    gpus->last_error = error ? error : gpus->last_error;
    return !error;
}

void op_flush_nic_writes(struct op *op)
{
    if (op_has_gpu_use(op) && !flush(*gpu_use_of(op)))
        op_fail_copy(op, QS_BROKEN);
}

NOINLINE void op_leave_gpu(struct op *op)
{
    struct gpu_use *use = *gpu_use_of(op);

    if (!use)
        return;
    if (!flush(use) && op->status == QS_OK) {
        op->status = QS_BROKEN;
        op->detail = error_text_new("the GPU would not take what the NIC wrote; check nvidia-smi");
    }
    if (use->bounce) {
        op_release_segments(op);
        stage_drop(op->worker, use->bounce);
    }
    free(use->rest);
    gate_free(&op->worker->gpus->cuda, use->gate);
    recycler_give(&op->worker->recycler, use, sizeof(*use));
    *gpu_use_of(op) = NULL;
}
