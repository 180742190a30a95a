/**
 * @file
 * Memory that is registered once and used many times: buffers from the worker's *pool*, and
 * *regions* of the caller's own memory. Any other memory works in every call too, more slowly. The
 * library hooks no allocator and remembers no address after an operation completes.
 */
#ifndef QUIESCE_MEMORY_H
#define QUIESCE_MEMORY_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * Allocates a buffer of whole 4 KiB pages from the worker's pool. The buffer lasts until qs_free()
 * or the worker's close, and outlives any peer. It is pinned for each RDMA device in use, and a
 * peer on shared memory copies from it with no system call. A forked child does not have it. Blocks
 * while the pool grows.
 *
 * @retval QS_AGAIN    The pool is full now: free something, then retry.
 * @retval QS_TOO_BIG  @p size is over the pool's limit.
 */
QS_API qs_status qs_alloc(qs_worker *worker, size_t size, void **buffer);

/**
 * Returns a buffer to the pool. NULL is allowed. The pool keeps empty chunks up to 64 MiB or the
 * total size of its live buffers, whichever is more. The call blocks while it returns any excess to
 * the system.
 *
 * @retval QS_BUSY     An operation or a grant uses the buffer: wait for that completion.
 * @retval QS_INVALID  It is not a live buffer from this worker's qs_alloc().
 */
QS_API qs_status qs_free(qs_worker *worker, void *buffer);

/**
 * As qs_alloc(), for data that every peer which the worker admits may see. On verbs the buffer
 * keeps one remote key for life, so a read grant or a send needs no registration, and ends at once.
 * Peers that use this library still read only what is granted, and only while the grant lasts. A
 * hostile peer can read the whole buffer.
 *
 * Blocks while pages are pinned, and qs_free() blocks while they are unpinned, so allocate a few
 * large buffers.
 *
 * From Linux 6.1, a buffer of 2 MiB or more uses huge pages where the machine has them, and its
 * memory is then committed during the call. Such a buffer needs up to 2 MiB of extra room in the
 * pool.
 */
QS_API qs_status qs_alloc_public(qs_worker *worker, size_t size, void **buffer);

/** One of the chunks that the pool is made of. It lasts as long as a buffer is in it. */
typedef struct qs_pool_info {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_pool_info). */
    /** The file behind it, or -1 if it is private memory. The worker owns it. */
    int32_t fd;
    void *address; /**< Where the file's first byte is mapped. */
    uint64_t size;
} qs_pool_info;

/**
 * Finds the chunk that holds @p buffer, so that a program can map the chunk again: for example,
 * privately for a child process.
 */
QS_API qs_status qs_pool_query(const qs_worker *worker, const void *buffer, qs_pool_info *info);

/** Where a region's memory is. A kind that this version lacks is refused as QS_INVALID. */
typedef enum qs_memory_kind {
    QS_MEMORY_HOST = 0,
    /**
     * The memory of an NVIDIA GPU, with a driver for CUDA 12.8 or later. It must be registered to
     * be used. One operation may use host memory and the memory of one GPU.
     */
    QS_MEMORY_CUDA = 1,
    /** Only as a result of qs_memory_kind_of(): no operation would accept the range. */
    QS_MEMORY_UNUSABLE = 255
} qs_memory_kind;

typedef enum qs_region_flags {
    /** Any peer that the worker admits may read all of it at any time: see qs_alloc_public(). */
    QS_REGION_PUBLIC = 1 << 0,
    /** GPU memory: copy through host memory, and do not pin for NICs. Suits a region used once. */
    QS_REGION_STAGED = 1 << 1
} qs_region_flags;

typedef struct qs_region_options {
    uint32_t struct_size; /**< sizeof(qs_region_options). */
    qs_memory_kind kind;
    uint64_t flags; /**< Of qs_region_flags. */
} qs_region_options;

#define QS_REGION_OPTIONS(...)                                                                     \
    ((qs_region_options){.struct_size = sizeof(qs_region_options), __VA_ARGS__})

/**
 * Registers the caller's memory, which must stay mapped until qs_deregister(). Operations find the
 * region by address. Regions may overlap; a worker has at most 65,536. Blocks while pages are
 * pinned. If a device refuses to pin them, that is logged and the memory is copied instead.
 *
 * @retval QS_NO_DEVICE  The kind is QS_MEMORY_CUDA, and the driver is missing or too old.
 */
QS_API qs_status qs_register(qs_worker *worker, void *address, size_t size,
                             const qs_region_options *options, qs_region *region);

/**
 * Ends a registration, and leaves the memory as it is. Blocks while pages are unpinned.
 *
 * @retval QS_BUSY  An operation or a grant uses the region: wait for that completion.
 */
QS_API qs_status qs_deregister(qs_worker *worker, qs_region region);

/**
 * As qs_deregister(), but the region may be in use. The operations and grants that use it continue,
 * and its pages are unpinned soon after the last one completes. A public region stays readable
 * until then. New operations do not find the region, so any part that is not in use may be unmapped
 * at once.
 */
QS_API qs_status qs_deregister_when_idle(qs_worker *worker, qs_region region);

/**
 * Returns the kind of memory that an operation would treat a range as. If the worker has never
 * registered GPU memory, every range is QS_MEMORY_HOST. Otherwise, GPU memory that does not lie
 * within a single region is QS_MEMORY_UNUSABLE.
 */
QS_API qs_memory_kind qs_memory_kind_of(qs_worker *worker, const void *address, size_t size);

/**
 * Starts copying up to 64 KiB of host memory into @p ranges, which may be host or GPU memory. It is
 * for a service that must put bytes which it already holds into its caller's buffers. @p source is
 * read during the call, and may be reused afterwards. The completion is QS_EVENT_COPY.
 */
QS_API qs_status qs_scatter(qs_worker *worker, const void *source, size_t size,
                            const qs_range *ranges, size_t count, const qs_op_options *options,
                            qs_op *op);

QS_END_DECLS

#endif
