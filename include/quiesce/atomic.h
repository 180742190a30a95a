/**
 * @file
 * Atomic operations on a peer's granted memory.
 *
 * The owner's worker carries each one out with the CPU's own atomic instructions, when it polls. So
 * each is atomic with respect to other peers and workers on any transport, and to the owner's
 * threads.
 *
 * - An atomic that succeeds took effect exactly once, whatever lanes were lost.
 * - An atomic that fails took effect at most once. It never lands after its grant's completion, or
 *   on top of a write that started after the atomic's own completion.
 * - Atomics on one peer take effect in the order in which they were started.
 *
 * The target must be host memory, with each element aligned to its size. Otherwise the completion,
 * QS_EVENT_ATOMIC, has QS_INVALID. It can also have any status of a write.
 */
#ifndef QUIESCE_ATOMIC_H
#define QUIESCE_ATOMIC_H

#include <quiesce/access.h>

QS_BEGIN_DECLS

/*
 * The next three calls act on the uint64_t at @p offset, in a grant that may be read and written.
 * The completion has the word's old value in `data`. They refuse as qs_read() does.
 */

/** Adds @p value, modulo 2^64. */
QS_API qs_status qs_fetch_add(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                              uint64_t offset, uint64_t value, const qs_op_options *options,
                              qs_op *op);

/** Stores @p value. */
QS_API qs_status qs_swap(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                         uint64_t value, const qs_op_options *options, qs_op *op);

/** Stores @p value if the old one is @p expected. The operation succeeds either way. */
QS_API qs_status qs_compare_swap(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                                 uint64_t offset, uint64_t expected, uint64_t value,
                                 const qs_op_options *options, qs_op *op);

typedef enum qs_atomic_type {
    QS_INT8 = 1,
    QS_UINT8 = 2,
    QS_INT16 = 3,
    QS_UINT16 = 4,
    QS_INT32 = 5,
    QS_UINT32 = 6,
    QS_INT64 = 7,
    QS_UINT64 = 8,
    QS_FLOAT = 9,
    QS_DOUBLE = 10
} qs_atomic_type;

/** The new value of each element of the target. Integers wrap. */
typedef enum qs_atomic_function {
    QS_ATOMIC_LOAD = 1,  /**< Unchanged. It takes no operand. */
    QS_ATOMIC_STORE = 2, /**< The operand. */
    QS_ATOMIC_SUM = 3,
    QS_ATOMIC_PRODUCT = 4,
    QS_ATOMIC_MIN = 5,
    QS_ATOMIC_MAX = 6,
    QS_ATOMIC_LOGICAL_AND = 7, /**< This and the next two give 0 or 1. */
    QS_ATOMIC_LOGICAL_OR = 8,
    QS_ATOMIC_LOGICAL_XOR = 9,
    QS_ATOMIC_AND = 10, /**< This and the next two are bitwise, for integers only. */
    QS_ATOMIC_OR = 11,
    QS_ATOMIC_XOR = 12,
    /** The operand, in the bits that are set in `compare`. For integers only. */
    QS_ATOMIC_STORE_BITS = 13,
    /**
     * The operand, if `compare` is equal to the element. The functions below also put `compare` on
     * the left: LESS stores if `compare` is less than the element.
     */
    QS_ATOMIC_STORE_IF_EQUAL = 14,
    QS_ATOMIC_STORE_IF_UNEQUAL = 15,
    QS_ATOMIC_STORE_IF_LESS = 16,
    QS_ATOMIC_STORE_IF_LESS_OR_EQUAL = 17,
    QS_ATOMIC_STORE_IF_GREATER = 18,
    QS_ATOMIC_STORE_IF_GREATER_OR_EQUAL = 19
} qs_atomic_function;

/** Each list has `count` elements, in host memory that need not be aligned. */
typedef struct qs_atomic_arguments {
    uint32_t struct_size; /**< sizeof(qs_atomic_arguments). */
    qs_atomic_function function;
    qs_atomic_type type;
    uint32_t reserved;
    size_t count;
    const void *operand;
    const void *compare; /**< For QS_ATOMIC_STORE_BITS and those after it. */
    void *result;        /**< Gets the old values. With NULL the grant need not allow reading. */
} qs_atomic_arguments;

#define QS_ATOMIC(...)                                                                             \
    ((qs_atomic_arguments){.struct_size = sizeof(qs_atomic_arguments), __VA_ARGS__})

/**
 * Starts applying a function to consecutive elements, from @p offset in a grant. Each element
 * changes atomically, but not all of them together. The `operand`, `compare` and `result` lists
 * belong to the library until the completion.
 */
QS_API qs_status qs_atomic(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                           uint64_t offset, const qs_atomic_arguments *arguments,
                           const qs_op_options *options, qs_op *op);

/** Returns an element's size in bytes, or zero if the function does not take that type. */
QS_API size_t qs_atomic_size(qs_atomic_function function, qs_atomic_type type);

QS_END_DECLS

#endif
