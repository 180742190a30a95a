/**
 * @file
 * Memory that is registered once. Any other memory works in every call too, more slowly. The
 * library hooks no allocator and remembers no address after an operation completes.
 */
#ifndef QUIESCE_MEMORY_H
#define QUIESCE_MEMORY_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * Takes whole 4 KiB pages from the worker's pool. The buffer outlives any peer. It is pinned for
 * each RDMA device in use, and a peer on shared memory copies from it with no system call. A forked
 * child does not have it. Blocks while the pool grows.
 *
 * @retval QS_AGAIN    The pool is full now: free something, then retry.
 * @retval QS_TOO_BIG  @p size is over the pool's limit.
 */
QS_API qs_status qs_alloc(qs_worker *worker, size_t size, void **buffer);

/**
 * Returns a buffer to the pool. NULL is allowed. The pool keeps chunks that have no buffer only up
 * to 64 MiB, or to the size of its live buffers, and this blocks while it gives others back.
 *
 * @retval QS_BUSY     An operation or a grant uses it: wait for that completion.
 * @retval QS_INVALID  It is not a live buffer from this worker's qs_alloc().
 */
QS_API qs_status qs_free(qs_worker *worker, void *buffer);

/**
 * As qs_alloc(), for bytes that are no secret from any peer that the worker admits. On verbs the
 * buffer has one remote key for as long as it lives, so a grant to read it, or a send from it,
 * registers nothing and ends at once. Peers that use this library still get only what is granted,
 * and nothing after a grant's end; a hostile one can read all of it. Blocks while pages are pinned,
 * as qs_free() does while they are unpinned, so make few and large ones.
 *
 * From Linux 6.1, a buffer of 2 MiB or more is in huge pages as far as the machine has them, and
 * then takes its memory within the call. That needs up to 2 MiB more of room in the pool.
 */
QS_API qs_status qs_alloc_public(qs_worker *worker, size_t size, void **buffer);

/** One of the chunks that the pool is made of. It lasts as long as it has a buffer. */
typedef struct qs_pool_info {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_pool_info). */
    /** The file behind it, or -1 if it is private memory. The worker owns it. */
    int32_t fd;
    void *address; /**< Where the file's first byte is mapped. */
    uint64_t size;
} qs_pool_info;

/** Finds a buffer's chunk, for a program that maps it again, such as privately for a child. */
QS_API qs_status qs_pool_query(const qs_worker *worker, const void *buffer, qs_pool_info *info);

/** Where a region's memory is. A kind that this version lacks is refused as QS_INVALID. */
typedef enum qs_memory_kind {
    QS_MEMORY_HOST = 0,
    /**
     * An NVIDIA GPU's, with a driver for CUDA 12.8 or later. It must be registered to be used. One
     * operation may have host memory and that of one GPU.
     */
    QS_MEMORY_CUDA = 1,
    /** Only from qs_memory_kind_of(): no operation would take it. */
    QS_MEMORY_UNUSABLE = 255
} qs_memory_kind;

typedef enum qs_region_flags {
    /** Any peer that the worker admits may read all of it at any time: see qs_alloc_public(). */
    QS_REGION_PUBLIC = 1 << 0,
    /** GPU memory: copy it, and do not pin it for NICs. That suits a region that is used once. */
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
 * @retval QS_NO_DEVICE  It is QS_MEMORY_CUDA, and the driver is missing or too old.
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
 * The same, but if operations or grants use the region, they go on, and its pages are unpinned soon
 * after the last has completed. No later one finds it, so memory that those do not use may be
 * unmapped at once. A public region stays readable until then.
 */
QS_API qs_status qs_deregister_when_idle(qs_worker *worker, qs_region region);

/**
 * How an operation would take a range. A worker that has never registered a GPU's memory takes all
 * as QS_MEMORY_HOST. For any other, a GPU's that is in no one region is QS_MEMORY_UNUSABLE.
 */
QS_API qs_memory_kind qs_memory_kind_of(qs_worker *worker, const void *address, size_t size);

/**
 * Starts copying up to 64 KiB of host memory into @p ranges, of any kind, for a service that has a
 * caller's bytes at hand. It reads @p source within the call. The completion is QS_EVENT_COPY.
 */
QS_API qs_status qs_scatter(qs_worker *worker, const void *source, size_t size,
                            const qs_range *ranges, size_t count, const qs_op_options *options,
                            qs_op *op);

QS_END_DECLS

#endif
