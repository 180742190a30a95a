/**
 * @file
 * Paged transfers: many small pages of several arrays, such as a model's attention keys and values.
 *
 * The owner grants its arrays. The holder names its own arrays and two lists of indexes, and the
 * same pages of every array move as one operation. A *piece* is one page of one array. The
 * operation's own memory use grows with the number of indexes, not with the number of pieces.
 */
#ifndef QUIESCE_PAGES_H
#define QUIESCE_PAGES_H

#include <quiesce/access.h>

QS_BEGIN_DECLS

/** The most arrays in one paged transfer. */
#define QS_MAX_ARRAYS 2048
/** The most pieces in one paged transfer: its arrays times its pages. */
#define QS_MAX_PIECES (1 << 24)

/** How a run, or a group of runs, repeats within a page. A count of zero means one. */
typedef struct qs_repeat {
    uint64_t count;
    uint64_t stride; /**< Bytes from the start of one to the start of the next. */
} qs_repeat;

/**
 * An array of pages of one size. Like qs_range, this struct will never gain fields. A page is
 * either contiguous, or made of `groups.count` groups of `runs.count` contiguous runs of equal
 * size. A page has at most QS_MAX_RANGES runs in all.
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
    size_t count;            /**< The number of entries in each list below. */
    const uint32_t *indexes; /**< The pages of this side's arrays. */
    /** The pages of the owner's arrays. */
    const uint32_t *remote_indexes;
    /**
     * Replaces `remote_indexes` if the owner stores each page of all its arrays together. An entry
     * is the offset in the grant of the first array's page. The other arrays' pages follow that
     * one.
     */
    const uint64_t *remote_offsets;
} qs_pages;

#define QS_PAGES(...) ((qs_pages){.struct_size = sizeof(qs_pages), __VA_ARGS__})

/**
 * As qs_grant(), for arrays. qs_read() and qs_write() see the grant as the bytes of each array's
 * pages in turn.
 *
 * A paged transfer can also use a plain grant. Each range then counts as an array, with pages of
 * any size that divides the range. An array whose pages are single bytes is treated in the same
 * way.
 */
QS_API qs_status qs_grant_arrays(qs_worker *worker, qs_peer peer, const qs_array *arrays,
                                 size_t count, uint32_t access, const qs_op_options *options,
                                 qs_op *grant);

/**
 * Starts reading, for each array and each `i`, the owner's page `remote_indexes[i]` into page
 * `indexes[i]`. The first paged use of a grant asks the owner for the grant's layout. The
 * completion is QS_INVALID unless the owner has as many arrays, with pages of the same sizes. It is
 * QS_OUT_OF_RANGE if one of the owner's arrays lacks a page. In both cases nothing has moved.
 *
 * Arrays move in order. Whatever the status, the completion's `arrays` says how many leading arrays
 * are complete.
 *
 * @retval QS_OUT_OF_RANGE  A local array lacks one of the pages.
 * @retval QS_INVALID       A page or an array is named twice as a destination.
 */
QS_API qs_status qs_read_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                               const qs_pages *pages, const qs_op_options *options, qs_op *op);

/** As qs_read_pages(), but writes local pages to the owner's. Takes the flags of qs_write(). */
QS_API qs_status qs_write_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                                const qs_pages *pages, const qs_op_options *options, qs_op *op);

/**
 * Starts an operation that succeeds once the first @p count arrays of a paged transfer are
 * complete. A read will not touch those arrays again, so they may be used while the rest are on
 * their way. If the transfer fails first, this operation fails with the same status. Its completion
 * is QS_EVENT_ARRAYS, and by default it has no deadline but the transfer's.
 *
 * @retval QS_STALE  The transfer's completion has been delivered: see its `arrays`.
 */
QS_API qs_status qs_await_arrays(qs_worker *worker, qs_op transfer, size_t count,
                                 const qs_op_options *options, qs_op *op);

QS_END_DECLS

#endif
