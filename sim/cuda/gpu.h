/* What tests and the simulated NIC control in the stand-in for CUDA. */
#ifndef SIM_CUDA_GPU_H
#define SIM_CUDA_GPU_H

#include "cuda/model.h"
#include "world/world.h"

/* Gives the process a driver, which lasts as long as it does. */
struct gpu_model *sim_gpu_install(struct sim_process *process, struct gpu_traits traits);
/* NULL if it has none. */
struct gpu_model *sim_gpu_of(const struct sim_process *process);
/* The memory behind an address of either kind, as a kernel that started now would see it. */
void *sim_gpu_view(const void *address);
/* The GPU's address of a run of a dma-buf, or NULL if that is not within it. */
void *sim_gpu_dma_buf(int fd, uint64_t offset, size_t size);

#endif
