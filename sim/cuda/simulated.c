/* The stand-in for CUDA, in simulated processes and on the world's clock. */
#include "cuda/gpu.h"
#include "world/kernel.h"

struct sim_gpu {
    struct link link;
    struct gpu_model model;
};

struct dma_buf {
    struct sim_file file;
    const char *address;
    size_t size;
};

static struct list gpus = {{&gpus.ends, &gpus.ends}};

struct gpu_model *sim_gpu_install(struct sim_process *process, struct gpu_traits traits)
{
    process->gpu = sim_alloc(sizeof(*process->gpu));
    gpu_model_open(&process->gpu->model, traits);
    list_append(&gpus, &process->gpu->link);
    return &process->gpu->model;
}

struct gpu_model *sim_gpu_of(const struct sim_process *process)
{
    return process->gpu ? &process->gpu->model : NULL;
}

unsigned sim_gpu_release(struct sim_process *process)
{
    if (!process->gpu)
        return 0;
    unsigned left = process->gpu->model.object_count;
    gpu_model_close(&process->gpu->model);
    list_remove(&process->gpu->link);
    sim_free(process->gpu);
    process->gpu = NULL;
    return left;
}

void *sim_gpu_view(const void *address)
{
    if (!is_gpu_address(address))
        return (void *)address;
    LIST_FOR_EACH (gpu, &gpus, struct sim_gpu, link)
        gpu_advance(&gpu->model);
    return gpu_backing(address);
}

enum os_cuda_result os_cuda_find(struct cuda *cuda, bool may_load)
{
    (void)may_load;
#define CUDA_VALUE(name, parameters) name,
    *cuda = (struct cuda){CUDA_CALLS(CUDA_VALUE)};
    return sim_caller()->gpu ? OS_CUDA_READY : OS_CUDA_ABSENT;
}

struct gpu_model *gpu_host_enter(void)
{
    sim_preempt();
    return &sim_caller()->gpu->model;
}

void gpu_host_leave(struct gpu_model **model)
{
    (void)model;
}

uint64_t gpu_host_now_ns(void)
{
    return sim_now_ns();
}

uint64_t gpu_host_random_below(uint64_t limit)
{
    return sim_random_below(limit);
}

void *gpu_host_alloc(size_t size)
{
    return sim_alloc(size);
}

void gpu_host_free(void *block)
{
    sim_free(block);
}

bool gpu_host_call_fails(const char *name)
{
    return sim_call_fails(name);
}

void gpu_host_fail(const char *text)
{
    sim_fail("%s", text);
}

static void close_dma_buf(struct sim_file *file)
{
    sim_free(CONTAINER_OF(file, struct dma_buf, file));
}

static const struct sim_file_kind dma_buf_kind = {"a dma-buf", close_dma_buf};

int gpu_host_export(const void *address, size_t size)
{
    struct dma_buf *made = sim_alloc(sizeof(*made));

    made->address = address;
    made->size = size;
    return sim_file_install(&made->file, &dma_buf_kind);
}

void *sim_gpu_dma_buf(int fd, uint64_t offset, size_t size)
{
    struct sim_file *file = sim_file_if_open(fd, &dma_buf_kind);
    const struct dma_buf *found = file ? CONTAINER_OF(file, struct dma_buf, file) : NULL;

    return found && span_fits(offset, size, found->size) ? (void *)(found->address + offset) : NULL;
}
