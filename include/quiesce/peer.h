/**
 * @file
 * Peers. A lost lane is reopened and its work replayed with no event. When the association ends
 * (the other side closes, restarts or stays out of reach), operations on the peer fail, its grants
 * end, and QS_EVENT_PEER_DOWN follows. Messages that had arrived whole can still be received.
 *
 * After that event, a peer from qs_connect() connects again for its next operation. A peer that
 * connected unasked refuses operations with the event's status, and is freed once its last message
 * is received, unless it is kept. Meanwhile it does not count towards `max_peers`. A program that
 * never polls takes the event with qs_await_down(). A call, or any task with QS_RECONNECT, need not
 * wait for the event.
 *
 * When `max_peers` have connected unasked, a newcomer evicts the one that has been idle longest. An
 * operation, a grant or an unmatched or claimed message pins a peer, and if all are pinned the
 * newcomer waits. While an eviction is being agreed, the peer refuses operations with QS_AGAIN;
 * then it goes down as QS_EVICTED. The other side sees no event, and connects again when it next
 * needs to. If it does not answer within `lane_timeout_ns`, it is closed.
 */
#ifndef QUIESCE_PEER_H
#define QUIESCE_PEER_H

#include <quiesce/operation.h>
#include <quiesce/worker.h>

QS_BEGIN_DECLS

/**
 * Adds a peer and starts connecting, with one lane for each address in the list:
 * `rdma://HOST:PORT`, `tcp://HOST:PORT`, `shm://NAME`, or `HOST:PORT` for the best of the three.
 *
 * The peer takes operations at once. Connecting is retried until the deadline, so the other side
 * may start later; an unknown host, a missing device or a refused key fails at once. If the
 * operation fails, so do the others on this peer, and the peer is freed with its completion.
 *
 * Where several workers share the address (see qs_listen_shared()), it reaches one at random. That
 * is the same one for every qs_connect() of this worker, until that one closes.
 *
 * @retval QS_BAD_ADDRESS  The list is malformed. An unknown host is the completion's QS_NO_ADDRESS.
 */
QS_API qs_status qs_connect(qs_worker *worker, const char *address, const qs_op_options *options,
                            qs_peer *peer, qs_op *op);

/**
 * As qs_connect(), but reaches worker @p number, modulo their count, of those that share the
 * address. So any number reaches a worker that listens alone.
 */
QS_API qs_status qs_connect_worker(qs_worker *worker, const char *address, uint32_t number,
                                   const qs_op_options *options, qs_peer *peer, qs_op *op);

/**
 * Starts looking up the host of one address. @p found gets a comma-separated list of addresses like
 * it, one for each that the host has, and the completion's `size` is the length of that. An address
 * that names no host stands for itself. An unknown host is the completion's QS_NO_ADDRESS. With
 * QS_TRUNCATED, @p found has the addresses that fit.
 */
QS_API qs_status qs_look_up(qs_worker *worker, const char *address, char *found, size_t capacity,
                            const qs_op_options *options, qs_op *op);

/**
 * Gives the one peer that has this @p name, and keeps it. A worker's name is the list that its
 * first qs_listen() gave, of at most QS_MAX_NAME_BYTES. The peer connects for its first operation,
 * and tells this worker's name. So two workers that add each other share one association, whoever
 * connects, and each must be able to reach the other. A peer that connected unasked under the name
 * is the same peer, with its messages. Any worker that has the key can claim a name that is not in
 * use, or whose association has no lane; otherwise it waits. So listen first, and add each worker
 * by its exact name, or the two sides may shut each other out. A peer that is added while an
 * earlier one of its name is closing connects once that has gone.
 *
 * A worker that adds itself has two peers: it sends to this one, and receives from one that then
 * connects unasked with the same name. A list that several workers share names the first of them.
 *
 * @retval QS_AGAIN    That peer's eviction is being agreed.
 * @retval QS_INVALID  This worker has no name, since that first list was too long.
 */
QS_API qs_status qs_peer_add(qs_worker *worker, const char *name, qs_peer *peer);

/**
 * Completes when every send, write and atomic started on @p peer before it has ended, and the
 * peer's worker has confirmed all the sends that succeeded.
 */
QS_API qs_status qs_flush(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *op);

/**
 * Closes a peer, which takes no new operations from now on. Its unmatched receives and its grants
 * end as QS_CLOSED, unless they are parts of its tasks, and so do its tasks that have no parts.
 * A graceful close lets the other operations finish and waits for the peer to confirm what was
 * sent. With QS_FORCE, at the deadline or on a cancel, they end as QS_CLOSED.
 *
 * Whatever its status, the completion comes after those of all the peer's operations, and frees
 * the peer. A graceful close succeeds only if nothing is unconfirmed.
 *
 * @retval QS_STALE  The peer is closed or closing. To hurry a close, cancel it.
 */
QS_API qs_status qs_close(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *op);

/**
 * Keeps a peer until qs_close(), and sets the `user` of its events. Any peer may be kept. One that
 * connected unasked is not evicted before the poll after its latest event, so keep it then.
 *
 * @retval QS_AGAIN  Its eviction is being agreed.
 */
QS_API qs_status qs_peer_keep(qs_worker *worker, qs_peer peer, void *user);

/**
 * Takes the QS_EVENT_PEER_DOWN of a peer whose association has ended, in place of a poll, so that
 * it can connect again. Blocks until its lanes are quiet, which needs no help from the other side.
 * Other events stay queued, and callbacks run. The event's `detail` is qs_last_error().
 *
 * @param event  May be NULL.
 * @retval QS_AGAIN   The association has not ended, or that event has been delivered.
 * @retval QS_CLOSED  A callback closed the worker.
 */
QS_API qs_status qs_await_down(qs_worker *worker, qs_peer peer, qs_event *event);

/**
 * Turns a time by the peer's qs_now_ns() into one by this side's, such as a deadline in a message.
 * It errs late, by about a trip from the peer and a thousandth of the time from their last
 * exchange. QS_FOREVER stays as it is, and is also the answer for a peer that has no association.
 */
QS_API uint64_t qs_peer_time_ns(const qs_worker *worker, qs_peer peer, uint64_t their_ns);

typedef enum qs_peer_state {
    QS_PEER_STATE_CONNECTING = 1, /**< It has no association yet, or none again. */
    QS_PEER_STATE_UP = 2,         /**< It has an association, perhaps with no lane just now. */
    QS_PEER_STATE_DOWN = 3        /**< Its association has ended. */
} qs_peer_state;

typedef struct qs_peer_info {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_peer_info). */
    qs_peer_state state;
    qs_transport transport; /**< Of the lane that carries messages, or that last did. */
    /** Lanes that work now. A silent peer with one is frozen or busy, and with none is gone. */
    uint32_t lanes;
    void *user; /**< From qs_peer_keep(). */
    uint64_t lane_failures;
    uint64_t messages_sent;
    uint64_t messages_received;
    uint64_t unexpected_count;
    uint64_t unexpected_bytes;
    /** Why a `HOST:PORT` address passed over better transports; otherwise empty. */
    char choice[QS_TEXT_BYTES];
    /** Why a lane last failed or could not open; otherwise empty. */
    char last_failure[QS_TEXT_BYTES];
    /** The name that it was added by or connected under; otherwise empty. */
    char name[QS_MAX_NAME_BYTES + 1];
    /**
     * 1 if the peer is most likely gone: it has no lane, and each of its addresses refused the
     * latest try. For a peer that connects to this side: it has had no lane for `lane_timeout_ns`.
     */
    uint32_t refusing;
    qs_privacy privacy; /**< The weakest among the lanes that work now. */
} qs_peer_info;

/** Describes a peer, as far as polls have brought news. */
QS_API qs_status qs_peer_query(const qs_worker *worker, qs_peer peer, qs_peer_info *info);

/**
 * Counts the program's sends to @p peer that have succeeded and that it has yet to confirm. That is
 * what a forced close could lose now. It goes through them all, and gives 0 for a stale handle.
 */
QS_API uint32_t qs_peer_unconfirmed(qs_worker *worker, qs_peer peer);

typedef struct qs_lane_info {
    uint32_t struct_size;   /**< Set by the caller to sizeof(qs_lane_info). */
    qs_transport transport; /**< QS_TRANSPORT_NONE while no lane works in this place. */
    /* Totals over every lane that has been in this place, one-sided access from here included. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t failures;
    char address[128]; /**< The other end. */
    qs_privacy privacy;
    uint32_t reserved;
} qs_lane_info;

/**
 * Describes the lane for address number @p index, below QS_MAX_LANES, of the connecting side. The
 * numbers after the last address are for the listener's other NICs. Where one has several lanes,
 * the counts are their sums, and the rest is about the best.
 */
QS_API qs_status qs_lane_query(const qs_worker *worker, qs_peer peer, unsigned index,
                               qs_lane_info *info);

QS_END_DECLS

#endif
