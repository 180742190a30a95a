/** @file What every operation has: options, a deadline and a cancel. */
#ifndef QUIESCE_OPERATION_H
#define QUIESCE_OPERATION_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/** A call refuses a flag that is not meant for it. */
enum qs_op_flags {
    /** Send: complete only when the peer's worker has the message. */
    QS_CONFIRM = 1 << 0,
    /** Send, or write with QS_NOTIFY: carry `data` beside the message. */
    QS_WITH_DATA = 1 << 1,
    /** Probe: take the message out of matching, for qs_recv_claimed() or qs_discard(). */
    QS_CLAIM = 1 << 2,
    /** Write: once the bytes are in place, send an empty message with `notify_tag`. */
    QS_NOTIFY = 1 << 3,
    /** Close: do not wait for pending operations or for the peer. */
    QS_FORCE = 1 << 4
};

/** Zero means the default in every field, and NULL in place of the struct means all defaults. */
typedef struct qs_op_options {
    uint32_t struct_size; /**< sizeof(qs_op_options). */
    uint32_t flags;       /**< From qs_op_flags. */
    /** The deadline, counted from the call. Default: the worker's. QS_FOREVER sets none. */
    uint64_t timeout_ns;
    void *user;          /**< Comes back in the completion. */
    uint64_t tag_ignore; /**< Receive, probe: tag bits that need not match. */
    uint64_t data;       /**< See QS_WITH_DATA. */
    uint64_t notify_tag; /**< See QS_NOTIFY. */
} qs_op_options;

#define QS_OP_OPTIONS(...) ((qs_op_options){.struct_size = sizeof(qs_op_options), __VA_ARGS__})

/*
 * Every call that starts an operation takes `options` and `op` last. Either may be NULL. Each can
 * refuse with QS_INVALID, with QS_STALE if the peer is closed, and with QS_AGAIN if no operation
 * slot is free.
 */

/**
 * Asks an operation to stop, at whatever stage it is. Its one completion still follows, as
 * QS_CANCELLED unless something else ended it first, and needs no help from the peer.
 *
 * @retval QS_STALE  The completion has been delivered already.
 */
QS_API qs_status qs_cancel(qs_worker *worker, qs_op op);

QS_END_DECLS

#endif
