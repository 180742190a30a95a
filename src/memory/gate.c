/*
 * Waiting for a stream of the caller's. A *gate* is an event recorded on it. The library's own
 * streams never wait for one, since the copies of other operations would then wait too.
 */
#include "memory/gpu_private.h"

#include <stdlib.h>

/* A default stream is a different one on each GPU, so a task has an event for each. */
struct gate {
    struct gate *next;
    void *context;
    void *event;
};

void gate_free(const struct cuda *cuda, struct gate *gate)
{
    while (gate) {
        struct gate *next = gate->next;
        int mode = gpu_enter(cuda, gate->context);

        if (gate->event)
            cuda->cuEventDestroy_v2(gate->event);
        gpu_leave(cuda, mode);
        free(gate);
        gate = next;
    }
}

static qs_status add_gate(struct op *op, void *context, void *stream)
{
    const struct cuda *cuda = &op->worker->gpus->cuda;
    struct gpu_use *use = *gpu_use_of(op);
    struct gate *gate = malloc(sizeof(*gate));

    if (!gate)
        return fail_with(QS_NO_RESOURCES);
    *gate = (struct gate){use->gate, context};
    use->gate = gate;
    int mode = gpu_enter(cuda, context);
    int error = cuda->cuEventCreate(&gate->event, CUDA_EVENT_WITHOUT_TIMING);
    if (!error)
        error = cuda->cuEventRecord(gate->event, stream);
    gpu_leave(cuda, mode);
    return error ? FAIL(QS_NO_RESOURCES, "the stream takes no event: %s; check it",
                        cuda_text(cuda, error))
                 : QS_OK;
}

COLD qs_status op_mark_stream(struct op *op, void *stream)
{
    struct gpus *gpus = op->worker->gpus;
    bool is_task = op->completion.kind == QS_EVENT_TASK;
    void *context = NULL;

    if (!gpus || !(is_task || op_has_gpu_use(op)))
        return QS_OK;
    qs_status status = is_task ? op_use_gpu(op, NULL) : QS_OK;
    if (status != QS_OK)
        return status;
    if ((uintptr_t)stream > CUDA_LAST_DEFAULT_STREAM) {
        int error = gpus->cuda.cuStreamGetCtx(stream, &context);
        return error ? FAIL(QS_INVALID, "that is not a CUDA stream: %s; check it",
                            cuda_text(&gpus->cuda, error))
                     : add_gate(op, context, stream);
    }
    LIST_FOR_EACH (gpu, &gpus->open, struct gpu, link) {
        if (status == QS_OK && (is_task || gpu == (*gpu_use_of(op))->gpu))
            status = add_gate(op, gpu->context, stream);
    }
    return status;
}

static qs_status ask_gates(struct gpus *gpus, struct gpu_use *use)
{
    for (const struct gate *gate = use->gate; gate; gate = gate->next) {
        int mode = gpu_enter(&gpus->cuda, gate->context);
        int answer = gpus->cuda.cuEventQuery(gate->event);

        gpu_leave(&gpus->cuda, mode);
        if (answer == CUDA_NOT_READY)
            return QS_AGAIN;
        if (answer != CUDA_OK) {
            gpus->last_error = answer;
            return QS_BROKEN;
        }
    }
    gate_free(&gpus->cuda, use->gate);
    use->gate = NULL;
    return QS_OK;
}

NOINLINE qs_status op_ask_stream(const struct op *op)
{
    qs_status status = QS_OK;

    for (; op && status == QS_OK; op = op->task) {
        if (op_has_gpu_use(op))
            status = ask_gates(op->worker->gpus, *gpu_use_of(op));
    }
    return status;
}
