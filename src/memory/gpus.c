/* Loading the driver, and opening each GPU that a region is on. */
#include "base/private_fd.h"
#include "memory/gpu_private.h"

#include <stdlib.h>

/* The ordinal of the GPU that has the address, or -1. */
static int ordinal_at(const struct cuda *cuda, const void *address)
{
    int which[] = {CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE_ORDINAL};
    unsigned type = 0;
    int ordinal = -1;
    int error = cuda->cuPointerGetAttributes(2, which, (void *[]){&type, &ordinal}, address);

    return error == CUDA_OK && type == CUDA_MEMORY_DEVICE ? ordinal : -1;
}

bool gpus_have_address(const qs_worker *worker, const void *address)
{
    struct cuda found;

    if (worker->gpus)
        return ordinal_at(&worker->gpus->cuda, address) >= 0;
    return os_cuda_find(&found, false) == OS_CUDA_READY && ordinal_at(&found, address) >= 0;
}

static qs_status load_driver(struct cuda *cuda)
{
    enum os_cuda_result result = os_cuda_find(cuda, true);

    if (result == OS_CUDA_ABSENT)
        return FAIL(QS_NO_DEVICE, "libcuda.so.1 cannot be loaded; install NVIDIA's driver, or give "
                                  "the container a GPU");
    if (result == OS_CUDA_TOO_OLD)
        return FAIL(QS_NO_DEVICE, "NVIDIA's driver is older than CUDA 12.8; install 570 or later");
    int error = cuda->cuInit(0);
    return error ? FAIL(QS_NO_DEVICE, "the CUDA driver does not start: %s; check nvidia-smi",
                        cuda_text(cuda, error))
                 : QS_OK;
}

static int open_queue(const struct cuda *cuda, struct copy_queue *queue)
{
    int error = cuda->cuStreamCreate(&queue->stream, CUDA_STREAM_NON_BLOCKING);

    for (size_t i = 0; i < BATCHES_IN_FLIGHT && !error; i++)
        error = cuda->cuEventCreate(&queue->events[i], CUDA_EVENT_WITHOUT_TIMING);
    return error;
}

static void close_queue(const struct cuda *cuda, struct copy_queue *queue)
{
    for (size_t i = 0; i < BATCHES_IN_FLIGHT && queue->events[i]; i++)
        cuda->cuEventDestroy_v2(queue->events[i]);
    if (queue->stream)
        cuda->cuStreamDestroy_v2(queue->stream);
}

static void close_gpu(struct gpu *gpu)
{
    const struct cuda *cuda = &gpu->all->cuda;

    if (gpu->context) {
        int mode = gpu_enter(cuda, gpu->context);

        close_queue(cuda, &gpu->inward);
        close_queue(cuda, &gpu->outward);
        gpu_leave(cuda, mode);
        cuda->cuDevicePrimaryCtxRelease_v2(gpu->device);
    }
    list_remove(&gpu->link);
    free(gpu);
}

static int attribute_of(const struct gpu *gpu, int which)
{
    int value = 0;

    return gpu->all->cuda.cuDeviceGetAttribute(&value, which, gpu->device) == CUDA_OK ? value : 0;
}

/* The primary context is the one that the CUDA runtime, and so PyTorch, uses. */
static int start_gpu(struct gpu *gpu)
{
    const struct cuda *cuda = &gpu->all->cuda;
    int error = cuda->cuDeviceGet(&gpu->device, gpu->ordinal);

    if (!error)
        error = cuda->cuDevicePrimaryCtxRetain(&gpu->context, gpu->device);
    if (error)
        return error;
    gpu->orders_writes = attribute_of(gpu, CUDA_DEVICE_WRITES_ORDERING) >= CUDA_SCOPE_OWNER;
    gpu->can_flush = attribute_of(gpu, CUDA_DEVICE_FLUSH_OPTIONS) & CUDA_FLUSH_BY_HOST;
    int mode = gpu_enter(cuda, gpu->context);
    error = open_queue(cuda, &gpu->inward);
    if (!error)
        error = open_queue(cuda, &gpu->outward);
    gpu_leave(cuda, mode);
    return error;
}

static qs_status find_gpu(struct gpus *gpus, int ordinal, struct gpu **found)
{
    LIST_FOR_EACH (known, &gpus->open, struct gpu, link) {
        *found = known;
        if (known->ordinal == ordinal)
            return QS_OK;
    }
    struct gpu *gpu = *found = calloc(1, sizeof(*gpu));
    if (!gpu)
        return fail_with(QS_NO_RESOURCES);
    gpu->all = gpus;
    gpu->ordinal = ordinal;
    LISTS_INIT(&gpu->inward.waiting, &gpu->inward.flying, &gpu->outward.waiting,
               &gpu->outward.flying);
    list_append(&gpus->open, &gpu->link);
    int error = start_gpu(gpu);
    if (!error)
        return QS_OK;
    close_gpu(gpu);
    return FAIL(QS_NO_RESOURCES, "GPU %d cannot be opened: %s; check nvidia-smi", ordinal,
                cuda_text(&gpus->cuda, error));
}

static qs_status open_gpus(qs_worker *worker)
{
    struct gpus *gpus = calloc(1, sizeof(*gpus));
    qs_status status = gpus ? load_driver(&gpus->cuda) : fail_with(QS_NO_RESOURCES);

    if (!gpus || status != QS_OK) {
        free(gpus);
        return status;
    }
    gpus->worker = worker;
    LISTS_INIT(&gpus->open, &gpus->stages.chunks);
    copies_open(gpus);
    worker->gpus = gpus;
    return QS_OK;
}

/* A dma-buf covers whole pages. With none, a NIC may still take the memory by nvidia-peermem. */
static int export_pages(const struct region *region)
{
    const struct cuda *cuda = &region->gpu->all->cuda;
    size_t skip = (uintptr_t)region->address % OS_PAGE_BYTES;
    int mode = gpu_enter(cuda, region->gpu->context);
    int fd = -1;

    private_fd_begin();
    int error = cuda->cuMemGetHandleForAddressRange(&fd, region->address - skip,
                                                    round_up(skip + region->size, OS_PAGE_BYTES),
                                                    CUDA_HANDLE_DMA_BUF, 0);
    fd = private_fd_adopt(error ? -1 : fd);
    gpu_leave(cuda, mode);
    return fd;
}

qs_status gpu_region_open(qs_worker *worker, struct region *region, bool is_staged)
{
    qs_status status = worker->gpus ? QS_OK : open_gpus(worker);

    if (status != QS_OK)
        return status;
    struct gpus *gpus = worker->gpus;
    int ordinal = ordinal_at(&gpus->cuda, region->address);
    if (ordinal < 0 || ordinal_at(&gpus->cuda, region->address + region->size - 1) != ordinal)
        return FAIL(QS_INVALID, "that is not all one GPU's memory; check its address and size, or "
                                "register it as QS_MEMORY_HOST");
    status = find_gpu(gpus, ordinal, &region->gpu);
    if (status == QS_OK && list_empty(&gpus->stages.chunks))
        status = stages_open(gpus);
    if (status != QS_OK)
        return status;
    region->is_staged = is_staged || !(region->gpu->orders_writes || region->gpu->can_flush);
    region->fd = region->is_staged ? -1 : export_pages(region);
    return QS_OK;
}

void gpus_close(qs_worker *worker)
{
    if (!worker->gpus)
        return;
    copies_close(worker->gpus);
    stages_close(worker->gpus);
    LIST_FOR_EACH (gpu, &worker->gpus->open, struct gpu, link)
        close_gpu(gpu);
    free(worker->gpus);
    worker->gpus = NULL;
}
