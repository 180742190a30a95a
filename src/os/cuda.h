/* The part of the CUDA driver's API that the library uses. It is loaded at run time. */
#ifndef OS_CUDA_H
#define OS_CUDA_H

#include "base/basics.h"

/* These values are fixed by the driver's ABI. A device's address is passed as a pointer. */
enum {
    CUDA_OK = 0,
    CUDA_NOT_READY = 600,

    CUDA_POINTER_MEMORY_TYPE = 2,
    CUDA_POINTER_DEVICE_ORDINAL = 9,
    CUDA_MEMORY_DEVICE = 2,

    CUDA_DEVICE_FLUSH_OPTIONS = 117,
    CUDA_FLUSH_BY_HOST = 1,
    CUDA_DEVICE_WRITES_ORDERING = 118,
    CUDA_SCOPE_OWNER = 100,
    CUDA_FLUSH_CURRENT_CONTEXT = 0,

    CUDA_HANDLE_DMA_BUF = 1,
    CUDA_HOST_PORTABLE = 1,
    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_LAST_DEFAULT_STREAM = 2, /* Handles up to this name a stream of the current context. */
    CUDA_EVENT_WITHOUT_TIMING = 2,
    CUDA_CAPTURE_RELAXED = 2,
    CUDA_SOURCE_IN_STREAM_ORDER = 1
};

struct cuda_copy_attributes {
    int source_order;
    int location_hints[4];
    unsigned flags;
};

/* Each call's symbol and parameters. All return CUDA_OK or an error. */
/* clang-format off */
#define CUDA_CALLS(CALL)                                                                           \
    CALL(cuInit, (unsigned flags))                                                                 \
    CALL(cuGetErrorString, (int error, const char **text))                                         \
    CALL(cuPointerGetAttributes, (unsigned count, int *which, void **values, const void *address)) \
    CALL(cuDeviceGet, (int *device, int ordinal))                                                  \
    CALL(cuDeviceGetAttribute, (int *value, int which, int device))                                \
    CALL(cuDevicePrimaryCtxRetain, (void **context, int device))                                   \
    CALL(cuDevicePrimaryCtxRelease_v2, (int device))                                               \
    CALL(cuCtxPushCurrent_v2, (void *context))                                                     \
    CALL(cuCtxPopCurrent_v2, (void **context))                                                     \
    CALL(cuThreadExchangeStreamCaptureMode, (int *mode))                                           \
    CALL(cuStreamCreate, (void **stream, unsigned flags))                                          \
    CALL(cuStreamDestroy_v2, (void *stream))                                                       \
    CALL(cuStreamGetCtx, (void *stream, void **context))                                           \
    CALL(cuStreamSynchronize, (void *stream))                                                      \
    CALL(cuEventCreate, (void **event, unsigned flags))                                            \
    CALL(cuEventDestroy_v2, (void *event))                                                         \
    CALL(cuEventRecord, (void *event, void *stream))                                               \
    CALL(cuEventQuery, (void *event))                                                              \
    CALL(cuMemHostRegister_v2, (void *address, size_t size, unsigned flags))                       \
    CALL(cuMemHostUnregister, (void *address))                                                     \
    CALL(cuMemGetHandleForAddressRange,                                                            \
         (void *handle, const void *address, size_t size, int type, unsigned long long flags))     \
    CALL(cuFlushGPUDirectRDMAWrites, (int target, int scope))                                      \
    CALL(cuMemcpyBatchAsync,                                                                       \
         (void **to, void **from, size_t *sizes, size_t count,                                     \
          struct cuda_copy_attributes *attributes, size_t *attribute_starts,                       \
          size_t attribute_count, size_t *failed, void *stream))
/* clang-format on */

struct cuda {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration cannot take more of them. */
#define CUDA_MEMBER(name, parameters) int(*name) parameters;
    CUDA_CALLS(CUDA_MEMBER)
#undef CUDA_MEMBER
};

enum os_cuda_result {
    OS_CUDA_READY,
    OS_CUDA_ABSENT,
    OS_CUDA_TOO_OLD
};

/* Fills the table. Unless it `may_load`, it finds only a driver that the process has loaded. */
enum os_cuda_result os_cuda_find(struct cuda *cuda, bool may_load);

#endif
