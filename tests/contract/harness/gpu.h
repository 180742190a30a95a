/** @file A side's own use of the CUDA driver, real or not. Use this file in steps only. */
#ifndef CONTRACT_GPU_H
#define CONTRACT_GPU_H

#include <stdbool.h>
#include <stddef.h>

/** Loads the driver, and makes the first GPU current. It does nothing a second time. */
void gpu_start(void);
void *gpu_alloc(size_t size);
/** Host memory, which stays for good. */
void *gpu_alloc_pinned(size_t size);
void gpu_free(void *address);
bool is_on_gpu(const void *address);
/** Copies to or from the GPU, as a kernel that started now would. It waits for the end. */
void gpu_copy(void *to, const void *from, size_t size);

/** A new stream, on which a copy within the GPU waits until the word there is not zero. */
void *gpu_copy_later(void *to, const void *from, size_t size, void *word);
/** Waits for such a stream, whose word has been set, and frees it. */
void gpu_end_stream(void *stream);

#endif
