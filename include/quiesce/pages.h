/**
 * @file
 * Paged transfers: many small pages of several arrays, such as a model's attention keys and values.
 *
 * The owner grants its arrays. The holder names its own arrays and two lists of indexes, and the
 * same pages of every array move as one operation. Its memory grows with the indexes, and not with
 * the pieces, which are the arrays times the indexes.
 */
#ifndef QUIESCE_PAGES_H
#define QUIESCE_PAGES_H

#include <quiesce/access.h>

QS_BEGIN_DECLS

/** The most arrays in one paged transfer. */
#define QS_MAX_ARRAYS 2048
/** The most pieces in one: its arrays times its pages. */
#define QS_MAX_PIECES (1 << 24)

/** Something that is repeated within a page. A count of zero means one. */
typedef struct qs_repeat {
    uint64_t count;
    uint64_t stride; /**< Bytes from the start of one to the start of the next. */
} qs_repeat;

/**
 * Pages of one size. Like a qs_range it never grows. A page is contiguous, or is `groups.count`
 * groups of `runs.count` contiguous runs of one size, and at most QS_MAX_RANGES runs in all.
 */
typedef struct qs_array {
    void *address;
    uint64_t page_count;
    uint64_t page_bytes; /**< Not counting any gaps between its runs. */
    uint64_t stride;     /**< Bytes from one page to the next. Default: `page_bytes`. */
    qs_repeat runs;
    qs_repeat groups;
} qs_array;

/** The same pages of several arrays. The lists are copied within the call. */
typedef struct qs_pages {
    uint32_t struct_size; /**< sizeof(qs_pages). */
    uint32_t reserved;
    const qs_array *arrays;
    size_t array_count;
    size_t count;            /**< Of the entries in each list below. */
    const uint32_t *indexes; /**< The pages here. */
    /** The pages of the owner's arrays. */
    const uint32_t *remote_indexes;
    /**
     * In place of that, for an owner that keeps each page of all arrays together: where in the
     * grant's bytes the first array's page starts. Those of the others follow it.
     */
    const uint64_t *remote_offsets;
} qs_pages;

#define QS_PAGES(...) ((qs_pages){.struct_size = sizeof(qs_pages), __VA_ARGS__})

/**
 * As qs_grant(), for arrays. To qs_read() and qs_write() the grant is the bytes of each array's
 * pages in turn. To a paged transfer, a range of a plain grant is an array with pages of any size
 * that divides it, and so is an array whose pages are single bytes.
 */
QS_API qs_status qs_grant_arrays(qs_worker *worker, qs_peer peer, const qs_array *arrays,
                                 size_t count, uint32_t access, const qs_op_options *options,
                                 qs_op *grant);

/**
 * Starts reading, for each array and each `i`, the owner's page `remote_indexes[i]` into page
 * `indexes[i]`. The first paged use of a grant asks its owner for its layout. Unless that has as
 * many arrays, with pages of the same sizes, the completion is QS_INVALID. If it lacks one of the
 * pages, it is QS_OUT_OF_RANGE. Nothing has moved in either case.
 *
 * Arrays move in their order. Whatever its status, the completion's `arrays` says how many of the
 * first ones are whole.
 *
 * @retval QS_OUT_OF_RANGE  An array here lacks one of the pages.
 * @retval QS_INVALID       A page or an array is named twice as a destination.
 */
QS_API qs_status qs_read_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                               const qs_pages *pages, const qs_op_options *options, qs_op *op);

/** The same, outward. It takes the flags of qs_write(). */
QS_API qs_status qs_write_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                                const qs_pages *pages, const qs_op_options *options, qs_op *op);

/**
 * Starts an operation that succeeds once the first @p count arrays of a paged transfer are whole.
 * A read will not touch them again, so they may be used while the rest are on their way. If the
 * transfer fails first, so does this, with its status. Its completion is QS_EVENT_ARRAYS, and by
 * default it has no deadline but the transfer's.
 *
 * @retval QS_STALE  The transfer's completion has been delivered, and had the answer.
 */
QS_API qs_status qs_await_arrays(qs_worker *worker, qs_op transfer, size_t count,
                                 const qs_op_options *options, qs_op *op);

QS_END_DECLS

#endif
