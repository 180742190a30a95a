/* The driver's calls. It has two GPUs, which share their streams. */
#include "cuda/model.h"

#include <stdlib.h>

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_HANDLE = 400,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801
};

#define PAGE_BYTES 4096

static _Thread_local unsigned context_depth;
static _Thread_local int capture_mode;
static char contexts[2];

/* Declares `model`, until the end of the function. */
#define ENTER() struct gpu_model *model __attribute__((cleanup(gpu_host_leave))) = enter(false)
#define ENTER_CONTEXT()                                                                            \
    struct gpu_model *model __attribute__((cleanup(gpu_host_leave))) = enter(true)

static struct gpu_model *enter(bool needs_context)
{
    struct gpu_model *model = gpu_host_enter();

    if (needs_context && context_depth == 0)
        gpu_host_fail("a call to the CUDA driver has no current context");
    gpu_advance(model);
    return model;
}

static int health(const struct gpu_model *model)
{
    return model->has_failed ? ILLEGAL_ADDRESS : CUDA_OK;
}

static struct gpu_stream *stream_of(struct gpu_model *model, void *stream)
{
    return (uintptr_t)stream <= CUDA_LAST_DEFAULT_STREAM ? &model->default_stream : stream;
}

int cuInit(unsigned flags)
{
    return flags == 0 ? CUDA_OK : INVALID_VALUE;
}

int cuGetErrorString(int error, const char **text)
{
    *text = error == ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
            : error == OUT_OF_MEMORY ? "out of memory"
                                     : "invalid argument";
    return CUDA_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is the driver's signature. */
int cuPointerGetAttributes(unsigned count, int *which, void **values, const void *address)
{
    for (unsigned i = 0; i < count; i++) {
        if (which[i] == CUDA_POINTER_MEMORY_TYPE)
            *(unsigned *)values[i] = is_gpu_address(address) ? CUDA_MEMORY_DEVICE : 0;
        else
            *(int *)values[i] = ((uintptr_t)address & SECOND_GPU_BIT) != 0;
    }
    return CUDA_OK;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return (unsigned)ordinal < COUNT_OF(contexts) ? CUDA_OK : INVALID_VALUE;
}

int cuDeviceGetAttribute(int *value, int which, int device)
{
    ENTER();

    (void)device;
    *value = which == CUDA_DEVICE_FLUSH_OPTIONS ? model->traits.can_flush * CUDA_FLUSH_BY_HOST
                                                : model->traits.orders_writes * CUDA_SCOPE_OWNER;
    return CUDA_OK;
}

/* The call makes something, unless it fails. */
static int make(struct gpu_model *model)
{
    if (gpu_host_call_fails("fault: a call to the CUDA driver fails"))
        return OUT_OF_MEMORY;
    model->object_count++;
    return CUDA_OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    ENTER();
    int error = make(model);

    *context = error ? NULL : &contexts[device];
    return error;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER();

    (void)device;
    model->object_count--;
    return CUDA_OK;
}

int cuCtxPushCurrent_v2(void *context)
{
    context_depth += context != NULL;
    return context ? CUDA_OK : INVALID_VALUE;
}

int cuCtxPopCurrent_v2(void **context)
{
    *context = contexts;
    context_depth--;
    return CUDA_OK;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    int last = capture_mode;

    capture_mode = *mode;
    *mode = last;
    return CUDA_OK;
}

int cuStreamCreate(void **stream, unsigned flags)
{
    ENTER_CONTEXT();
    int error = flags == CUDA_STREAM_NON_BLOCKING ? make(model) : INVALID_VALUE;

    if (error)
        return error;
    struct gpu_stream *made = *stream = gpu_host_alloc(sizeof(*made));
    list_init(&made->work);
    list_append(&model->streams, &made->link);
    return CUDA_OK;
}

int cuStreamDestroy_v2(void *stream)
{
    ENTER_CONTEXT();
    struct gpu_stream *ending = stream;

    if (!list_empty(&ending->work))
        gpu_host_fail("a stream is destroyed with work on it");
    list_remove(&ending->link);
    gpu_host_free(ending);
    model->object_count--;
    return CUDA_OK;
}

int cuStreamGetCtx(void *stream, void **context)
{
    ENTER();

    *context = contexts;
    return list_holds(&model->streams, stream) ? CUDA_OK : INVALID_HANDLE;
}

int cuStreamSynchronize(void *stream)
{
    ENTER_CONTEXT();

    gpu_drain(model, stream_of(model, stream));
    return health(model);
}

int cuStreamWaitValue32_v2(void *stream, void *address, uint32_t least, unsigned flags)
{
    ENTER_CONTEXT();

    gpu_queue(stream_of(model, stream),
              (struct gpu_work){.word = gpu_backing(address), .least = least}, 0);
    return flags == 0 ? CUDA_OK : NOT_SUPPORTED;
}

int cuEventCreate(void **event, unsigned flags)
{
    ENTER_CONTEXT();
    int error = make(model);

    (void)flags;
    if (error)
        return error;
    struct gpu_event *made = *event = gpu_host_alloc(sizeof(*made));
    list_append(&model->events, &made->link);
    return CUDA_OK;
}

int cuEventDestroy_v2(void *event)
{
    ENTER_CONTEXT();

    ((struct gpu_event *)event)->is_destroyed = true;
    gpu_event_put(event);
    model->object_count--;
    return CUDA_OK;
}

int cuEventRecord(void *event, void *stream)
{
    ENTER_CONTEXT();

    if (model->has_failed)
        return ILLEGAL_ADDRESS;
    ((struct gpu_event *)event)->pending++;
    gpu_queue(stream_of(model, stream), (struct gpu_work){.event = event}, 0);
    return CUDA_OK;
}

int cuEventQuery(void *event)
{
    ENTER_CONTEXT();

    return !model->has_failed && ((struct gpu_event *)event)->pending > 0 ? CUDA_NOT_READY
                                                                          : health(model);
}

int cuMemHostRegister_v2(void *address, size_t size, unsigned flags)
{
    ENTER_CONTEXT();

    (void)flags;
    return size > 0 && !is_gpu_address(address) ? make(model) : INVALID_VALUE;
}

int cuMemHostUnregister(void *address)
{
    ENTER_CONTEXT();

    (void)address;
    model->object_count--;
    return CUDA_OK;
}

int cuMemGetHandleForAddressRange(void *handle, const void *address, size_t size, int type,
                                  unsigned long long flags)
{
    ENTER_CONTEXT();

    if (((uintptr_t)address | size) % PAGE_BYTES != 0 || type != CUDA_HANDLE_DMA_BUF || flags != 0)
        return INVALID_VALUE;
    if (model->traits.nic_path != GPU_DMA_BUF)
        return NOT_SUPPORTED;
    *(int *)handle = gpu_host_export(address, size);
    return CUDA_OK;
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
    ENTER_CONTEXT();

    if (!model->traits.can_flush || target != CUDA_FLUSH_CURRENT_CONTEXT ||
        scope != CUDA_SCOPE_OWNER)
        return NOT_SUPPORTED;
    model->flushes++;
    gpu_drain(model, &model->nic_writes);
    return health(model);
}

static void queue_copy(struct gpu_stream *stream, void *to, const void *from, size_t size,
                       uint64_t delay_ns)
{
    gpu_queue(stream,
              (struct gpu_work){.to = gpu_backing(to), .from = gpu_backing(from), .size = size},
              delay_ns);
}

/* The copies of one batch have no order, so the last runs first. */
/* NOLINTBEGIN(readability-non-const-parameter): it is the driver's signature. */
int cuMemcpyBatchAsync(void **to, void **from, size_t *sizes, size_t count,
                       struct cuda_copy_attributes *attributes, size_t *attribute_starts,
                       size_t attribute_count, size_t *failed, void *stream)
/* NOLINTEND(readability-non-const-parameter) */
{
    ENTER_CONTEXT();
    uint64_t each_ns = (gpu_host_random_below(model->traits.copy_ns) + count) / max_u64(count, 1);

    *failed = SIZE_MAX;
    if (count == 0 || attribute_count != 1 || *attribute_starts != 0 ||
        attributes->source_order != CUDA_SOURCE_IN_STREAM_ORDER ||
        (uintptr_t)stream < CUDA_LAST_DEFAULT_STREAM)
        gpu_host_fail("a batch of copies has arguments that the driver refuses");
    model->copy_calls++;
    for (size_t i = count; i-- > 0 && !model->has_failed;)
        queue_copy(stream, to[i], from[i], sizes[i], each_ns);
    return health(model);
}

int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream)
{
    ENTER_CONTEXT();

    queue_copy(stream_of(model, stream), to, from, size,
               1 + gpu_host_random_below(model->traits.copy_ns));
    return health(model);
}

/* It sees what a kernel would. */
int cuMemcpy(void *to, const void *from, size_t size)
{
    ENTER_CONTEXT();

    gpu_drain(model, &model->default_stream);
    copy_bytes(gpu_backing(to), gpu_backing(from), size);
    return CUDA_OK;
}

/* It is the process's own memory, and so goes when a simulated one is killed. */
int cuMemAlloc_v2(void **address, size_t size)
{
    void *backing = calloc(1, size);

    if (!backing)
        gpu_host_fail("there is no memory for cuMemAlloc");
    *address = gpu_address(backing);
    return CUDA_OK;
}

int cuMemFree_v2(void *address)
{
    ENTER_CONTEXT();

    free(gpu_backing(address));
    return health(model);
}
