/** @file What every operation has: options, a deadline and a cancel. */
#ifndef QUIESCE_OPERATION_H
#define QUIESCE_OPERATION_H

#include <quiesce/event.h>

QS_BEGIN_DECLS

/** Each description starts with the calls that take the flag. Other calls refuse it. */
enum qs_op_flags {
    /** Send: complete only when the peer's worker has the message. */
    QS_CONFIRM = 1 << 0,
    /** Send, or write with QS_NOTIFY: carry `data` beside the message. */
    QS_WITH_DATA = 1 << 1,
    /**
     * Probe: claim the message, which reserves it for qs_recv_claimed() or qs_discard(). Receive:
     * claim the message and copy nothing, if it does not fit or its bytes are still with the
     * sender.
     */
    QS_CLAIM = 1 << 2,
    /** Write: once the bytes are in place, send an empty message with `notify_tag`. */
    QS_NOTIFY = 1 << 3,
    /** Close: do not wait for pending operations or for the peer. */
    QS_FORCE = 1 << 4,
    /** Send: another send follows at once, so this one may be held until then, or the next poll. */
    QS_MORE = 1 << 5,
    /** Send: even a short message stays with the sender until a receive takes it. */
    QS_UNTIL_RECEIVED = 1 << 6,
    /**
     * Send: the peer discards the message unless a receive is waiting for its bytes when it
     * arrives. So it needs no room at the peer, and overtakes earlier messages that wait for room.
     */
    QS_IF_EXPECTED = 1 << 7,
    /** Task: refuse with QS_BUSY if another with the same finish function is running. */
    QS_UNIQUE = 1 << 8,
    /**
     * Task: qs_worker_stop() ends its parts but not the task, which ends last when the worker
     * closes.
     */
    QS_SERVICE = 1 << 9,
    /**
     * Send: for a message that frees resources, such as a cancel. If the peer has no room for
     * unmatched messages, this one overtakes those that wait, and is sent as with
     * QS_UNTIL_RECEIVED. At most eight overtake at a time. Neither `max_operations` nor a graceful
     * close holds it back.
     */
    QS_URGENT = 1 << 10,
    /**
     * Send, call: transmit at once. Otherwise, only the first send after a poll is sure to leave at
     * once, and later ones may be batched.
     */
    QS_NOW = 1 << 11,
    /**
     * Any operation on a peer: if the peer is most likely gone (`refusing` in qs_peer_info), fail
     * as QS_UNREACHABLE rather than wait for it. If the peer is already refusing when the operation
     * starts, one more attempt to connect is made first.
     */
    QS_FAIL_FAST = 1 << 12,
    /**
     * Task: if the peer has no lane when the task starts, the task and its parts wait for the next
     * lane, even one of a new association. So the end of an earlier association neither refuses nor
     * fails the task. Every remote call is such a task.
     */
    QS_RECONNECT = 1 << 13,
    /**
     * Receive: allow the receive to be undone. If a cancel or a deadline stops it while a message
     * is arriving, the message goes back to its place in the order, and the effect is
     * QS_EFFECT_NONE. If the completion has a `message`, pass that to qs_discard() to finish with
     * it, or to qs_put_back() to undo the receive.
     */
    QS_RETURNABLE = 1 << 14,
    /**
     * Any operation: do not touch GPU memory until the work that was queued on `stream` before the
     * call has finished. On a task, the flag applies to its parts too. The wait counts towards the
     * deadline, and blocks no thread.
     */
    QS_AFTER_STREAM = 1 << 15
};

/** Zero means the default in every field, and NULL in place of the struct means all defaults. */
typedef struct qs_op_options {
    uint32_t struct_size; /**< sizeof(qs_op_options). */
    uint32_t flags;       /**< From qs_op_flags. */
    /**
     * The deadline, counted from the call. Default: the worker's `timeout_ns`. QS_FOREVER sets
     * none.
     */
    uint64_t timeout_ns;
    void *user;          /**< Comes back in the completion. */
    uint64_t tag_ignore; /**< Receive, probe: tag bits that need not match. */
    uint64_t data;       /**< See QS_WITH_DATA. */
    uint64_t notify_tag; /**< See QS_NOTIFY. */
    /**
     * An absolute deadline on the qs_now_ns() clock, which replaces the default timeout. If
     * `timeout_ns` is also set, the earlier of the two applies.
     */
    uint64_t deadline_ns;
    qs_callback callback; /**< Gets the completion, in place of the event queue. */
    qs_op task;           /**< Makes the operation a part of this task. */
    uint32_t space;       /**< Send, receive, probe, notification: the tag's space, 0 to 15. */
    uint32_t reserved;    /**< Zero. */
    /** A CUstream or cudaStream_t, for QS_AFTER_STREAM. NULL is each GPU's default stream. */
    void *stream;
} qs_op_options;

#define QS_OP_OPTIONS(...) ((qs_op_options){.struct_size = sizeof(qs_op_options), __VA_ARGS__})

/*
 * Every call that starts an operation takes `options` after its other inputs, and `op` last. Either
 * may be NULL. Each can refuse with QS_STALE if the peer is closed, with the cause of its failure
 * if the peer is down, with QS_CLOSED if the worker has stopped, and with QS_AGAIN if no operation
 * slot is free.
 */

/**
 * Asks an operation to stop, at whatever stage it is. Its one completion still follows, as
 * QS_CANCELLED unless something else ended it first, and needs no help from the peer. A grant
 * ends as QS_REVOKED instead.
 *
 * @retval QS_STALE  The completion has been delivered already.
 */
QS_API qs_status qs_cancel(qs_worker *worker, qs_op op);

/**
 * Replaces an operation's `callback` and `user`. With a NULL callback its completion is an event.
 *
 * @retval QS_STALE  The completion has been delivered already.
 */
QS_API qs_status qs_redirect(qs_worker *worker, qs_op op, qs_callback callback, void *user);

/**
 * Returns the time, on the qs_now_ns() clock, at which an operation will time out, or QS_FOREVER.
 * The result may be a little late. It is 0 once the operation is ending, even if its completion is
 * still to come.
 */
QS_API uint64_t qs_deadline_ns(const qs_worker *worker, qs_op op);

/** Starts an operation that does nothing, and succeeds at its deadline. */
QS_API qs_status qs_timer(qs_worker *worker, const qs_op_options *options, qs_op *op);

/**
 * Starts an operation that succeeds when @p fd is readable or has failed, so that one wait can
 * cover other sources of events too. The caller keeps @p fd, and must leave it open until the
 * completion. A descriptor may be in only one watch at a time.
 */
QS_API qs_status qs_watch(qs_worker *worker, int fd, const qs_op_options *options, qs_op *op);

QS_END_DECLS

#endif
