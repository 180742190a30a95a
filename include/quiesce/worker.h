/** @file Opening, configuring and closing a worker. */
#ifndef QUIESCE_WORKER_H
#define QUIESCE_WORKER_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/** A worker's flags. They start at bit 16, so that a mix-up with qs_op_flags is refused. */
enum qs_worker_flags {
    /** Allow listening beyond this machine with no key. */
    QS_NO_AUTH = 1 << 16,
    /** Shared memory: do not let peers map this worker's pool. A mapping exposes the whole pool. */
    QS_NO_POOL_MAPPING = 1 << 17,
    /** Shared memory: never read a peer's heap with process_vm_readv(); use the ring. */
    QS_NO_PROCESS_READ = 1 << 18,
    /** Verbs: never use memory windows. */
    QS_NO_WINDOWS = 1 << 19,
    /**
     * Evict a peer even if it has unmatched messages here. Those messages are dropped and counted,
     * and any of their sends that is still pending fails as QS_DISCARDED.
     */
    QS_EVICT_UNMATCHED = 1 << 20,
    /**
     * A peer that is most likely gone (`refusing` in qs_peer_info) goes down at once, as
     * QS_UNREACHABLE.
     */
    QS_ALWAYS_FAIL_FAST = 1 << 21
};

/** How a worker that has a key protects lanes to other hosts. */
typedef enum qs_encryption {
    /** TCP is encrypted, and RDMA is used in the clear. */
    QS_ENCRYPTION_ON = 1,
    /** The worker must have a key, and neither listens nor connects on RDMA. */
    QS_ENCRYPTION_REQUIRED = 2,
    /** For a trusted network: TCP is in the clear too, if the other end also has this setting. */
    QS_ENCRYPTION_OFF = 3
} qs_encryption;

/** Who can read and change a lane's bytes. The higher value is the weaker. */
typedef enum qs_privacy {
    QS_PRIVACY_NONE = 0,      /**< There is no lane. */
    QS_PRIVACY_LOCAL = 1,     /**< Only this host: the lane is shared memory or loopback. */
    QS_PRIVACY_ENCRYPTED = 2, /**< Only the two ends. */
    QS_PRIVACY_CLEAR = 3      /**< Anyone on the path. */
} qs_privacy;

typedef enum qs_log_level {
    QS_LOG_WARNING = 1, /**< A lane was lost or a stranger was turned away. */
    QS_LOG_INFO = 2     /**< A peer or a lane came or went, or a limit held work back. */
} qs_log_level;

/**
 * Receives one log line of printable ASCII, on the worker's thread. It must not call the worker.
 * Each kind of line is logged at most 20 times in 5 s, and one more line then counts the rest.
 */
typedef void (*qs_log_function)(void *user, qs_log_level level, const char *line);

/** Zero means the default in every field, and NULL in place of the struct means all defaults. */
typedef struct qs_worker_options {
    uint32_t struct_size; /**< sizeof(qs_worker_options). */
    uint32_t flags;       /**< From qs_worker_flags. */

    uint64_t timeout_ns;      /**< For operations that set none. Default 30 s. */
    uint64_t peer_timeout_ns; /**< How long an association outlives its last lane. Default 30 s. */
    uint64_t lane_timeout_ns; /**< How long a lane's transport may stay silent. Default 1 s. */
    /** How long the fence waits for a NIC or a peer before it destroys the lane. Default 10 ms. */
    uint64_t fence_grace_ns;
    /**
     * How long qs_wait() spins before it sleeps. Default 20 us; 1 for never. While a long transfer
     * streams in, every wait spins after each part of it for four times as long, up to 4 ms.
     */
    uint64_t spin_ns;

    uint64_t pool_bytes;      /**< The pool's size limit. Default 1 GiB, at most 16 TiB. */
    uint64_t pool_step_bytes; /**< The least by which the pool grows. Default 4 MiB. */
    uint32_t max_operations;  /**< Pending operations and grants. Default 65,536, at most 2^22. */
    /** Limit on incoming peers that are not kept (see peer.h). Default 16,384, at most 2^20. */
    uint32_t max_peers;

    /** Memory for unmatched messages from one peer. Default 4 MiB, at least 1 KiB. */
    uint64_t peer_unexpected_bytes;
    /** Memory for all peers' unmatched messages, beyond 1 KiB for each peer. Default 64 MiB. */
    uint64_t unexpected_bytes;
    /** Unmatched messages from one peer, with or without data. Default 16,384, at least 8. */
    uint32_t peer_unexpected_count;
    /** Unmatched messages from all peers, beyond 8 for each. Default 262,144, at most 2^22. */
    uint32_t unexpected_count;

    /**
     * The eager limit: a message that is longer stays with its sender until a receive matches it.
     * Default 8 KiB or more, depending on the transport. At most 65,792.
     */
    uint32_t eager_bytes;
    /** Transfers move in slices of this size. Default: by transport. From 64 to 1 MiB. */
    uint32_t slice_bytes;
    /**
     * Memory for the messages that one peer has yet to confirm, which are sent again if a lane is
     * lost. Default 1 MiB, from 256 bytes to 1 GiB.
     */
    uint32_t replay_bytes;
    /**
     * Verbs: receive buffers for each wide lane, which is the larger kind of lane that is added
     * when a peer gets busy. Default 64, from 4 to 1,024.
     */
    uint32_t queue_depth;

    /**
     * The shared key, 16 to 4,096 bytes. Both sides must have the same one, or both none. To
     * replace a key, give two: either two lines from `quiesce keygen`, or any two keys with a line
     * of `---` between them. The worker then connects with the first, and admits peers that have
     * either.
     */
    const void *key;
    size_t key_size;
    /**
     * A file that holds the key, in place of `key`, or "" for no file. Blank space around the key
     * is ignored. If `key` is not set either, the default is the file that QUIESCE_KEY_FILE names,
     * if any. A setuid program ignores that variable.
     */
    const char *key_file;

    qs_log_function log; /**< Default: nothing is logged. */
    void *log_user;

    /**
     * How long a stopping or closing worker keeps delivering sends that succeeded. Default 30 s.
     */
    uint64_t linger_ns;

    /**
     * With QS_NUMA_NODE(n), the pool prefers the memory of node `n`, whichever thread allocates. A
     * runner's thread also runs only on that node's CPUs, if it is allowed to use any of them.
     * Default: no node.
     */
    uint64_t numa_node;

    /** A qs_encryption. Default: `on`, `required` or `off` from QUIESCE_ENCRYPTION, or else on. */
    uint32_t encryption;
    uint32_t reserved;
} qs_worker_options;

/** The value of `numa_node` for the node that Linux numbers @p n. */
#define QS_NUMA_NODE(n) ((uint64_t)(n) + 1)

#define QS_WORKER_OPTIONS(...)                                                                     \
    ((qs_worker_options){.struct_size = sizeof(qs_worker_options), __VA_ARGS__})

/**
 * Opens a worker, which the caller must close with qs_worker_close(). Blocks while it reads the key
 * file. A forked child inherits neither the worker's descriptors nor its pool. The child must not
 * use the worker, but may open its own.
 *
 * @retval QS_NOT_FOUND, QS_DENIED  The key file is missing, or may not be read.
 */
QS_API qs_status qs_worker_open(const qs_worker_options *options, qs_worker **worker);

/**
 * Replaces the worker's keys with one or two new ones, in the form of the `key` option. The worker
 * must have been opened with a key. A lane is closed and replaced if its key has been removed, or
 * if this worker opened it with a key other than the new first one. After a failure the old keys
 * stay.
 */
QS_API qs_status qs_worker_set_key(qs_worker *worker, const void *key, size_t key_size);

/** As qs_worker_set_key(), with the contents of the worker's key file. Blocks while reading. */
QS_API qs_status qs_worker_reload_key(qs_worker *worker);

/**
 * Returns the privacy that a lane on @p transport would have. It assumes a peer with the same
 * settings and, for TCP and RDMA, on another host. QS_PRIVACY_NONE means that the worker does not
 * use the transport.
 */
QS_API qs_privacy qs_worker_privacy(const qs_worker *worker, qs_transport transport);

/** Gives "local", "encrypted", "clear" or "none". */
QS_API const char *qs_privacy_name(qs_privacy privacy);

/**
 * Adds a line to the worker's log. For the log's rate limit, all such lines of one level count as
 * one kind.
 */
QS_API void qs_log(qs_worker *worker, qs_log_level level, const char *text);

/**
 * Ends every operation as QS_CLOSED, refuses new operations and peers, and closes every peer. The
 * completions follow as usual. Call this before qs_worker_close() to see them all.
 *
 * If sends to a peer have succeeded but not yet arrived, that peer is closed once they arrive, or
 * after `linger_ns`. Meanwhile a graceful qs_close() of the peer continues, and the worker keeps
 * its ports open if the peer may need them to reconnect.
 */
QS_API void qs_worker_stop(qs_worker *worker);

/**
 * Stops the worker, blocks until its sends are delivered and all memory is quiet, and frees the
 * worker and its pool. NULL is allowed.
 *
 * Pending callbacks run, but cannot start operations. Undelivered events are dropped: the return of
 * this call gives their buffers back. If a callback calls this, the remaining callbacks run after
 * that callback returns.
 *
 * @retval QS_UNCONFIRMED  The worker is freed, but sends that succeeded may be lost: their peer
 *                         went away, or did not take them within `linger_ns`.
 * @retval QS_STUCK        A driver will not stop. The worker stays open, and buffers of pending
 *                         operations are still not safe. Poll it or call again.
 */
QS_API qs_status qs_worker_close(qs_worker *worker);

/**
 * Listens on each address of a comma-separated list, or on none if one fails. Port 0 picks a free
 * port. Blocks while it looks up a host name. A worker listens on at most 64 addresses.
 *
 * @param bound  NULL, or a buffer of QS_ADDRESS_BYTES that gets the list for clients to connect to.
 * @retval QS_REFUSED  The address reaches beyond this machine, with no key and no QS_NO_AUTH.
 * @retval QS_BAD_ADDRESS, QS_NO_ADDRESS, QS_ADDRESS_IN_USE, QS_NO_DEVICE  The address is unusable.
 */
QS_API qs_status qs_listen(qs_worker *worker, const char *address, char *bound);

/**
 * As qs_listen_near(), but @p count different workers serve the address, numbered in the order of
 * @p workers. No other thread may use any of them during the call. Afterwards each may have a
 * thread of its own. A client picks one with qs_connect_worker(), and qs_connect() spreads clients
 * over them.
 *
 * Whichever of the first 16 open workers polls hands new connections to the right workers, so a
 * busy or blocked worker delays only its own connections. The list counts as one of each worker's
 * 64 addresses. As a name, it refers only to worker 0 (see qs_peer_add()). With a count of 1 this
 * is qs_listen_near().
 *
 * The workers may close in any order, and the last one frees the address. The others keep their
 * numbers and peers. A client that picked a closed worker is refused, as if nothing listened. Any
 * other client of that worker moves to the next open worker, and sees the move as a restart.
 *
 * @param count  From 1 to QS_MAX_SHARING_WORKERS.
 */
QS_API qs_status qs_listen_shared(qs_worker *const *workers, unsigned count, const char *address,
                                  const char *host, char *bound);

/** Totals since the worker opened, and then amounts in use now. */
typedef struct qs_worker_stats {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_worker_stats). */
    uint32_t reserved;
    uint64_t completions;    /**< Operations that have ended, in any way. */
    uint64_t timed_out;      /**< Operations that ended by their deadlines. */
    uint64_t cancelled;      /**< Operations that ended by a cancel. */
    uint64_t slices;         /**< Slices of large transfers that were issued. */
    uint64_t lane_failures;  /**< Working lanes that were lost, or that a fence destroyed. */
    uint64_t forced_fences;  /**< Lanes that a fence destroyed when its grace ran out. */
    uint64_t replayed_bytes; /**< Bytes of messages that were sent again on another lane. */
    uint64_t refused_lanes;  /**< Incoming connections that were turned away. */
    uint64_t evictions;      /**< Peers that made room for others. */
    uint64_t sleeps;         /**< Times that the worker prepared to sleep. */
    uint64_t unwanted;       /**< QS_IF_EXPECTED messages that found no receive here. */

    uint64_t operations; /**< Includes parts of tasks, but not QS_SERVICE tasks. */
    uint64_t peers;
    uint64_t lanes;
    uint64_t unexpected_count;
    uint64_t unexpected_bytes;
    uint64_t pool_used_bytes;
    /** Peers that a stopped worker is still delivering to. qs_worker_close() waits for them. */
    uint64_t lingering_peers;
    /** The program's sends that succeeded and may be lost, except those lost to a forced close. */
    uint64_t unconfirmed_sends;

    /* More totals. */
    uint64_t refused_keys;  /**< Lanes, in either direction, whose two ends had different keys. */
    uint64_t damaged_lanes; /**< Lanes on which TLS found bytes changed, lost or repeated. */
    /** Summed over all lanes, as in qs_lane_info. A peer's direct accesses are not counted. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
} qs_worker_stats;

/** Reads the worker's counters. */
QS_API qs_status qs_worker_query(const qs_worker *worker, qs_worker_stats *stats);

QS_END_DECLS

#endif
