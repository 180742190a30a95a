/**
 * @file
 * Connecting to other workers, and closing and inspecting peers. An *outgoing* peer comes from
 * qs_connect(). An *incoming* peer is one that connected to this worker unasked.
 *
 * A lost lane is reopened and its work replayed, with no event. When the association ends (the
 * other side closes, restarts or stays out of reach), operations on the peer fail, its grants end,
 * and QS_EVENT_PEER_DOWN follows. Messages that had arrived whole can still be received.
 *
 * After that event, an outgoing peer reconnects for its next operation. An incoming peer refuses
 * operations with the event's status, and does not count towards `max_peers`. It is freed once its
 * last message is received, unless qs_peer_keep() has kept it. A program that never polls can take
 * the event with qs_await_down(). Remote calls, and tasks with QS_RECONNECT, need not wait for the
 * event.
 *
 * When there are `max_peers` incoming peers, a newcomer evicts the one that has been idle longest.
 * A peer that has an operation, a grant or an unmatched or claimed message is *pinned*, and cannot
 * be evicted. If all are pinned, the newcomer waits. While the two sides agree on an eviction, the
 * peer refuses operations with QS_AGAIN; then it goes down as QS_EVICTED. The evicted side sees no
 * event, and reconnects when it next needs to. If it does not answer the eviction within
 * `lane_timeout_ns`, it is closed.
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
 * Operations may be started on the peer at once. Connecting is retried until the deadline, so the
 * other side may start later; an unknown host, a missing device or a refused key fails at once. If
 * connecting fails, so do the other operations on this peer, and the peer is freed with the
 * completion. Otherwise free it with qs_close().
 *
 * Where several workers share the address (see qs_listen_shared()), the call reaches one at random.
 * Every later qs_connect() from this worker reaches the same one, until that one closes.
 *
 * @retval QS_BAD_ADDRESS  The list is malformed. An unknown host is reported later, by the
 *                         completion, as QS_NO_ADDRESS.
 */
QS_API qs_status qs_connect(qs_worker *worker, const char *address, const qs_op_options *options,
                            qs_peer *peer, qs_op *op);

/**
 * As qs_connect(), but chooses among the workers that share the address: it reaches worker
 * @p number modulo their count. So any number reaches a worker that listens alone.
 */
QS_API qs_status qs_connect_worker(qs_worker *worker, const char *address, uint32_t number,
                                   const qs_op_options *options, qs_peer *peer, qs_op *op);

/**
 * Starts resolving the host name in one address. @p found gets a comma-separated list with one
 * address, in the same form, for each IP address of the host. The completion's `size` is the list's
 * length. An address with no host name is given back as it is.
 *
 * The operation fails as QS_NO_ADDRESS if the host is unknown. After QS_TRUNCATED, @p found has the
 * addresses that fit.
 */
QS_API qs_status qs_look_up(qs_worker *worker, const char *address, char *found, size_t capacity,
                            const qs_op_options *options, qs_op *op);

/**
 * Finds or adds the peer called @p name, and keeps it until qs_close(). A worker's name is the
 * address list that its first qs_listen() gave, of at most QS_MAX_NAME_BYTES.
 *
 * The peer connects for its first operation, and sends this worker's name. So two workers that add
 * each other share one association, whichever connects, and each must be able to reach the other.
 * If an incoming peer already has the name, the call gives that peer, with its messages. If an
 * earlier peer of the name is still closing, the new one connects once that has gone.
 *
 * Any worker that has the key can claim a name that is unused, or whose association has no lane. A
 * worker that claims any other name waits. So listen first, and add each worker by its exact name,
 * or the two sides may shut each other out.
 *
 * A worker that adds itself has two peers: it sends to this one, and receives from an incoming peer
 * of the same name. A list that several workers share names the first of them.
 *
 * @retval QS_AGAIN    The peer is being evicted.
 * @retval QS_INVALID  This worker has no name, since its first address list was too long.
 */
QS_API qs_status qs_peer_add(qs_worker *worker, const char *name, qs_peer *peer);

/**
 * Starts a flush, which completes when every send, write and atomic started on @p peer before it
 * has ended, and the peer's worker has confirmed all the sends that succeeded.
 */
QS_API qs_status qs_flush(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *op);

/**
 * Closes a peer, which takes no new operations from now on. These end at once as QS_CLOSED:
 * - its unmatched receives and its grants, unless they are parts of the peer's tasks;
 * - its tasks that have no parts.
 *
 * By default the close is *graceful*: it lets the other operations finish, and waits for the peer
 * to confirm what was sent. With QS_FORCE, or when the close times out or is cancelled, those
 * operations end as QS_CLOSED too.
 *
 * Whatever its status, the completion comes after those of all the peer's operations, and frees the
 * peer. A graceful close succeeds only if the peer has confirmed every send.
 *
 * @retval QS_STALE  The peer is closed or closing. To hurry a close, cancel it.
 */
QS_API qs_status qs_close(qs_worker *worker, qs_peer peer, const qs_op_options *options, qs_op *op);

/**
 * Keeps a peer until qs_close(), and sets the `user` of its events. Any peer may be kept. An
 * incoming peer is safe from eviction until the poll after its latest event, so call this before
 * that poll.
 *
 * @retval QS_AGAIN  The peer is being evicted.
 */
QS_API qs_status qs_peer_keep(qs_worker *worker, qs_peer peer, void *user);

/**
 * Takes the QS_EVENT_PEER_DOWN of a peer whose association has ended, without a poll, so that the
 * peer can reconnect. Blocks until the peer's lanes are quiet, which needs no help from the other
 * side. Other events stay queued, and callbacks run. The event's `detail` is qs_last_error().
 *
 * @param event  May be NULL.
 * @retval QS_AGAIN   The association has not ended, or that event has been delivered.
 * @retval QS_CLOSED  A callback closed the worker.
 */
QS_API qs_status qs_await_down(qs_worker *worker, qs_peer peer, qs_event *event);

/**
 * Converts a time from the peer's qs_now_ns() clock to this side's, such as a deadline in a
 * message. The result errs late, by about the one-way latency plus a thousandth of the time since
 * the two last exchanged data. Returns QS_FOREVER for QS_FOREVER, and for a peer that has no
 * association.
 */
QS_API uint64_t qs_peer_time_ns(const qs_worker *worker, qs_peer peer, uint64_t their_ns);

typedef enum qs_peer_state {
    QS_PEER_STATE_CONNECTING = 1, /**< It is connecting, or must connect again. */
    QS_PEER_STATE_UP = 2,         /**< It has an association, perhaps with no lane just now. */
    QS_PEER_STATE_DOWN = 3        /**< Its association has ended. */
} qs_peer_state;

typedef struct qs_peer_info {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_peer_info). */
    qs_peer_state state;
    qs_transport transport; /**< Of the lane that carries messages, or that last did. */
    /** Lanes that work now. A silent peer is frozen or busy if it has one, and gone if not. */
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
    /**
     * The name from qs_peer_add(), or the one that the peer sent when it connected; otherwise
     * empty.
     */
    char name[QS_MAX_NAME_BYTES + 1];
    /**
     * 1 if the peer is most likely gone: it has no lane, and each of its addresses refused the
     * latest connection attempt. For a peer that connects to this side, 1 if it has had no lane for
     * `lane_timeout_ns`.
     */
    uint32_t refusing;
    qs_privacy privacy; /**< The weakest among the lanes that work now. */
} qs_peer_info;

/** Describes a peer, as of the latest poll. */
QS_API qs_status qs_peer_query(const qs_worker *worker, qs_peer peer, qs_peer_info *info);

/**
 * Counts the program's sends to @p peer that have succeeded but that the peer has yet to confirm. A
 * forced close could lose these now. The call walks through all such sends. Returns 0 for a stale
 * handle.
 */
QS_API uint32_t qs_peer_unconfirmed(qs_worker *worker, qs_peer peer);

typedef struct qs_lane_info {
    uint32_t struct_size;   /**< Set by the caller to sizeof(qs_lane_info). */
    qs_transport transport; /**< QS_TRANSPORT_NONE while this index has no working lane. */
    /* Totals over every lane that has had this index, with this side's one-sided accesses. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t failures;
    char address[128]; /**< The other end. */
    qs_privacy privacy;
    uint32_t reserved;
} qs_lane_info;

/**
 * Describes the lane for address number @p index in the connecting side's list. The index must be
 * below QS_MAX_LANES, and those past the list's end are for the listener's other NICs. If an index
 * has several lanes, the counters are their sums, and the other fields describe the best lane.
 */
QS_API qs_status qs_lane_query(const qs_worker *worker, qs_peer peer, unsigned index,
                               qs_lane_info *info);

QS_END_DECLS

#endif
