/** @file Events, and three ways to wait for them: spinning, sleeping, and on a descriptor. */
#ifndef QUIESCE_EVENT_H
#define QUIESCE_EVENT_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/** An event whose `op` is set is that operation's completion. Ignore kinds you do not know. */
typedef enum qs_event_kind {
    QS_EVENT_SEND = 1,
    QS_EVENT_RECV = 2,
    QS_EVENT_PROBE = 3,
    QS_EVENT_READ = 4,
    QS_EVENT_WRITE = 5,
    /** A grant has ended and its memory is quiet. The status says why, and is never QS_OK. */
    QS_EVENT_GRANT = 6,
    QS_EVENT_FLUSH = 7,
    QS_EVENT_CONNECT = 8,
    QS_EVENT_CLOSE = 9,
    QS_EVENT_TIMER = 10,
    QS_EVENT_TASK = 11,
    QS_EVENT_CALL = 12,
    QS_EVENT_WATCH = 13,
    QS_EVENT_CACHE = 14,
    QS_EVENT_ARRAYS = 15,
    QS_EVENT_COPY = 16,
    QS_EVENT_LOOKUP = 17,
    QS_EVENT_ATOMIC = 18,

    /** An incoming peer connected, or a peer that was down is back with a new association. */
    QS_EVENT_PEER_UP = 32,
    /**
     * The association ended; the status says why. It comes after the completions that the end
     * caused.
     */
    QS_EVENT_PEER_DOWN = 33,
    /**
     * A driver has not released a lane in time or, if `peer` is zero, a GPU has not finished a
     * copy. The operations whose memory it holds stay pending.
     */
    QS_EVENT_STUCK = 34,

    /** Kinds from here up are the program's, for a task's finish function to set. */
    QS_EVENT_USER = 1024
} qs_event_kind;

/** What a completed operation did. */
typedef enum qs_effect {
    QS_EFFECT_DONE = 0,    /**< It succeeded. */
    QS_EFFECT_NONE = 1,    /**< It failed, and certainly did nothing. */
    QS_EFFECT_UNKNOWN = 2, /**< It failed, and may have happened in part or in full. */
    QS_EFFECT_CONSUMED = 3 /**< A receive failed after matching: that message is gone. */
} qs_effect;

/** A completion, or news of a peer. Its size never changes. */
typedef struct qs_event {
    qs_event_kind kind;
    qs_status status;
    qs_effect effect;
    uint32_t flags;     /**< QS_WITH_DATA if `data` was sent; QS_MORE from qs_recv_many(). */
    qs_op op;           /**< The operation that completed; its handle is now stale. */
    qs_peer peer;       /**< The other side. For a receive or a probe, the sender. */
    void *user;         /**< From the operation's options, or for a peer from qs_peer_keep(). */
    uint64_t tag;       /**< The message's tag. */
    uint64_t data;      /**< The message's side data, or an atomic's old value. */
    uint64_t size;      /**< The size of the message, even if truncated, or of the transfer. */
    qs_message message; /**< The message that was claimed. */
    /** NULL on success, else the cause and cure. Valid until the next poll or wait. */
    const char *detail;
    /** PEER_DOWN, CLOSE: sends that succeeded (see qs_send()) but that the peer never confirmed. */
    uint32_t unconfirmed;
    /** PEER_DOWN, CLOSE: messages from the peer that can no longer be received. */
    uint32_t dropped;
    uint64_t attachment_size; /**< CALL: the size of the reply's attachment. */
    uint64_t offset;          /**< A message of qs_recv_many(): where it starts in the buffer. */
    uint64_t arrays;          /**< Paged transfer, ARRAYS: how many leading arrays are complete. */
    /** Roughly when the message arrived, if it had to wait for this receive or probe. Else 0. */
    uint64_t arrived_ns;
    uint64_t reserved[1]; /**< Zero. Later versions put new fields here. */
} qs_event;

/**
 * Receives a completion in place of the event queue. It runs only inside a poll, a wait or
 * qs_worker_close(), and may call any function, including those three. @p event is valid until the
 * callback returns.
 */
typedef void (*qs_callback)(qs_worker *worker, const qs_event *event);

/**
 * Does the worker's pending work, runs callbacks and stores up to @p capacity events. Call it in a
 * loop to spin. A capacity of zero leaves the events queued. An event is delivered after the
 * callbacks of all earlier completions.
 *
 * @return The number of events, QS_INVALID, or QS_CLOSED if a callback closed the worker.
 */
QS_API int qs_poll(qs_worker *worker, qs_event *events, int capacity);

/**
 * As qs_poll(), but blocks until there is an event or a callback, @p timeout_ns has passed,
 * qs_wake() is called or a signal handler runs. It spins for the worker's `spin_ns`, then sleeps.
 */
QS_API int qs_wait(qs_worker *worker, qs_event *events, int capacity, uint64_t timeout_ns);

/**
 * Blocks until @p op completes, and takes its completion. Other events stay queued. Other callbacks
 * run, and may close the worker. As with qs_redirect(), the operation's own `callback` and `user`
 * are replaced: that callback never runs, and the event's `user` is NULL. The event's `detail` is
 * qs_last_error().
 *
 * @param event  May be NULL.
 * @return The operation's status. If the handle is stale, QS_STALE, and the event's `op` is zero.
 */
QS_API qs_status qs_await(qs_worker *worker, qs_op op, qs_event *event);

/**
 * Returns a descriptor for the caller's own event loop. After qs_arm() has returned QS_OK, the
 * descriptor becomes readable as soon as qs_poll() has work, deadlines included. The worker owns
 * it: do not read or close it.
 *
 * @return The descriptor, or QS_INVALID.
 */
QS_API int qs_worker_fd(const qs_worker *worker);

/**
 * Prepares to sleep on qs_worker_fd(). Each poll disarms the worker, so arm it before every sleep.
 *
 * @retval QS_AGAIN  There is work now: poll, then arm again.
 */
QS_API qs_status qs_arm(qs_worker *worker);

/**
 * Wakes the worker from its current or next sleep. Safe from any thread and from a signal handler.
 */
QS_API void qs_wake(qs_worker *worker);

QS_END_DECLS

#endif
