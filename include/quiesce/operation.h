/** @file What every operation has: options, a deadline and a cancel. */
#ifndef QUIESCE_OPERATION_H
#define QUIESCE_OPERATION_H

#include <quiesce/event.h>

QS_BEGIN_DECLS

/** A call refuses a flag that is not meant for it. */
enum qs_op_flags {
    /** Send: complete only when the peer's worker has the message. */
    QS_CONFIRM = 1 << 0,
    /** Send, or write with QS_NOTIFY: carry `data` beside the message. */
    QS_WITH_DATA = 1 << 1,
    /**
     * Probe: take the message out of matching, for qs_recv_claimed() or qs_discard(). Receive: do
     * that, and copy nothing, if the message does not fit or is still with its sender.
     */
    QS_CLAIM = 1 << 2,
    /** Write: once the bytes are in place, send an empty message with `notify_tag`. */
    QS_NOTIFY = 1 << 3,
    /** Close: do not wait for pending operations or for the peer. */
    QS_FORCE = 1 << 4,
    /** Send: another follows at once, so this one may wait for it, or for the next poll. */
    QS_MORE = 1 << 5,
    /** Send: however short the message is, it stays here until a receive takes it. */
    QS_UNTIL_RECEIVED = 1 << 6,
    /**
     * Send: unless a receive waits for the message's bytes when it arrives, it is discarded there.
     * So it needs no room at the peer, and passes earlier messages that wait for room.
     */
    QS_IF_EXPECTED = 1 << 7,
    /** Task: refuse with QS_BUSY if another with the same finish function is running. */
    QS_UNIQUE = 1 << 8,
    /** Task: it outlasts qs_worker_stop(), unlike its parts, and ends last at the close. */
    QS_SERVICE = 1 << 9,
    /**
     * Send: for news that frees resources. If the peer has no room, it passes the messages that
     * wait, eight at a time and as with QS_UNTIL_RECEIVED. Neither `max_operations` nor a
     * graceful close holds it back.
     */
    QS_URGENT = 1 << 10,
    /** Send, call: do not wait for company, even if it is not the first send since a poll. */
    QS_NOW = 1 << 11,
    /**
     * Any operation on a peer: if that is refusing (see qs_peer_info), fail as QS_UNREACHABLE
     * rather than wait for the peer to come back. One that starts then has the peer tried once more
     * first.
     */
    QS_FAIL_FAST = 1 << 12,
    /**
     * Task: if the peer has no lane when it starts, it and its parts wait for the next one, even
     * if that belongs to a new association. So an end that came before it does not refuse or fail
     * it. Every call is such a task.
     */
    QS_RECONNECT = 1 << 13,
    /**
     * Receive: it can be undone. A cancel or a deadline puts a message that it is fetching back in
     * its place, with QS_EFFECT_NONE. If the completion has a `message`, pass that to qs_discard()
     * to be done with it, or to qs_put_back().
     */
    QS_RETURNABLE = 1 << 14,
    /**
     * Any operation: it touches its GPU memory only after the work that `stream` has when it
     * starts. So do the parts of a task. The wait counts towards the deadline, and blocks no
     * thread.
     */
    QS_AFTER_STREAM = 1 << 15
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
    /** A deadline by qs_now_ns(), in place of the default timeout. With both, the earlier holds. */
    uint64_t deadline_ns;
    qs_callback callback; /**< Takes the completion, which is then not an event. */
    qs_op task;           /**< Makes the operation a part of this task. */
    uint32_t space;       /**< Send, receive, probe, notification: the tag's space, 0 to 15. */
    uint32_t reserved;    /**< Zero. */
    /** A CUstream or cudaStream_t, for QS_AFTER_STREAM. NULL is each GPU's default stream. */
    void *stream;
} qs_op_options;

#define QS_OP_OPTIONS(...) ((qs_op_options){.struct_size = sizeof(qs_op_options), __VA_ARGS__})

/*
 * Every call that starts an operation takes `options` after its other inputs, and `op` last. Either
 * may be NULL. Each can refuse with QS_STALE if the peer is closed, with the cause if it is down,
 * with QS_CLOSED if the worker has stopped, and with QS_AGAIN if no operation slot is free.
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
 * When an operation times out by qs_now_ns(), or a little later, or QS_FOREVER. It is 0 once the
 * operation is ending, even if its completion is still to come.
 */
QS_API uint64_t qs_deadline_ns(const qs_worker *worker, qs_op op);

/** Starts an operation that does nothing, and succeeds at its deadline. */
QS_API qs_status qs_timer(qs_worker *worker, const qs_op_options *options, qs_op *op);

/**
 * Starts an operation that succeeds when @p fd is readable or has failed, so that one wait serves
 * for other sources too. It must stay open until the completion, and be in one watch at a time.
 */
QS_API qs_status qs_watch(qs_worker *worker, int fd, const qs_op_options *options, qs_op *op);

QS_END_DECLS

#endif
