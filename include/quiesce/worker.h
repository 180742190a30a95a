/** @file Opening, configuring and closing a worker. */
#ifndef QUIESCE_WORKER_H
#define QUIESCE_WORKER_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/** These start at bit 16, so that an operation's flag in their place is refused, and the reverse.
 */
enum qs_worker_flags {
    /** Allow listening beyond this machine with no key. */
    QS_NO_AUTH = 1 << 16,
    /** Shared memory: do not let peers map this worker's pool, which shows them all of it. */
    QS_NO_POOL_MAPPING = 1 << 17,
    /** Shared memory: never read a peer's heap with process_vm_readv(); use the ring. */
    QS_NO_PROCESS_READ = 1 << 18,
    /** Verbs: never use memory windows. */
    QS_NO_WINDOWS = 1 << 19,
    /**
     * Evict a peer even if it has unmatched messages here. They are dropped and counted, and a send
     * that still waits for one fails as QS_DISCARDED.
     */
    QS_EVICT_UNMATCHED = 1 << 20,
    /** A peer that is refusing (see qs_peer_info) goes down at once, as QS_UNREACHABLE. */
    QS_ALWAYS_FAIL_FAST = 1 << 21
};

/** What a worker that has a key does about lanes that leave the host. */
typedef enum qs_encryption {
    /** TCP is encrypted, and RDMA is used in the clear. */
    QS_ENCRYPTION_ON = 1,
    /** The worker must have a key, and neither listens nor connects on RDMA. */
    QS_ENCRYPTION_REQUIRED = 2,
    /** For a trusted network: TCP is in the clear too, if the other end also says so. */
    QS_ENCRYPTION_OFF = 3
} qs_encryption;

/** Who can read and change a lane's bytes. The higher value is the weaker. */
typedef enum qs_privacy {
    QS_PRIVACY_NONE = 0,      /**< There is no lane. */
    QS_PRIVACY_LOCAL = 1,     /**< They stay on this host, in shared memory or on loopback. */
    QS_PRIVACY_ENCRYPTED = 2, /**< Only the two ends. */
    QS_PRIVACY_CLEAR = 3      /**< Anyone on the path. */
} qs_privacy;

typedef enum qs_log_level {
    QS_LOG_WARNING = 1, /**< A lane was lost or a stranger was turned away. */
    QS_LOG_INFO = 2     /**< A peer or a lane came or went, or a limit held work back. */
} qs_log_level;

/**
 * Takes one line of printable ASCII, on the worker's thread. It must not call the worker. Each kind
 * of line comes at most 20 times in 5 s, and one more line then counts those that were left out.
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
     * streams in, any wait spins for four times that after each part of it.
     */
    uint64_t spin_ns;

    uint64_t pool_bytes;      /**< The pool's limit. Default 1 GiB, at most 16 TiB. */
    uint64_t pool_step_bytes; /**< The least by which the pool grows. Default 4 MiB. */
    uint32_t max_operations;  /**< Pending operations and grants. Default 65,536, at most 2^22. */
    /** Peers that connected unasked and are not kept. Default 16,384, at most 2^20. */
    uint32_t max_peers;

    /** Memory for unmatched messages from one peer. Default 4 MiB, at least 1 KiB. */
    uint64_t peer_unexpected_bytes;
    /** The same from all peers together, beyond 1 KiB each. Default 64 MiB. */
    uint64_t unexpected_bytes;
    /** Unmatched messages from one peer, with or without data. Default 16,384, at least 8. */
    uint32_t peer_unexpected_count;
    /** The same from all peers together, beyond 8 each. Default 262,144, at most 2^22. */
    uint32_t unexpected_count;

    /** Longer messages wait for a receive. At most 65,000. Default: 8 KiB or more, by transport. */
    uint32_t eager_bytes;
    /** Transfers move in slices of this size. Default: by transport. From 64 to 1 MiB. */
    uint32_t slice_bytes;
    /** Unconfirmed messages kept for each peer, to replay. Default 1 MiB, at least 256. */
    uint32_t replay_bytes;
    /** Verbs: receive buffers for each wide lane. Default 64, from 4 to 1,024. */
    uint32_t queue_depth;

    /**
     * The shared key, 16 to 4,096 bytes. Both sides must have the same one, or both none. It may be
     * two keys: two lines from `quiesce keygen`, or any two with a line of `---` between them. The
     * worker then connects with the first, and admits peers that have either.
     */
    const void *key;
    size_t key_size;
    /**
     * A file with the key instead, less blank space around it, or "" for none. With no `key` the
     * default is the file that QUIESCE_KEY_FILE names, if any, unless the program is setuid.
     */
    const char *key_file;

    qs_log_function log; /**< Default: nothing is logged. */
    void *log_user;

    /** How long a stop or a close goes on delivering sends that succeeded. Default 30 s. */
    uint64_t linger_ns;

    /**
     * QS_NUMA_NODE(n) has the pool prefer the memory of that node, whichever thread allocates it.
     * A runner's thread then also keeps to that node's CPUs, if it may use any. Default: no node.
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
 * Opens a worker. Blocks while it reads the key file. A forked child has none of its descriptors or
 * its pool, must not use it, and may open its own.
 *
 * @retval QS_NOT_FOUND, QS_DENIED  The key file is missing, or may not be read.
 */
QS_API qs_status qs_worker_open(const qs_worker_options *options, qs_worker **worker);

/**
 * Replaces the keys of a worker that has some, with one or two as in its options. Lanes with a key
 * that is gone, and those that it opened with any but the first, are closed and replaced. After a
 * failure the old keys stay.
 */
QS_API qs_status qs_worker_set_key(qs_worker *worker, const void *key, size_t key_size);

/** The same, with what the worker's key file holds now. Blocks while it reads that. */
QS_API qs_status qs_worker_reload_key(qs_worker *worker);

/**
 * What a lane of this transport would be, with a peer that has the same settings and for TCP and
 * RDMA is on another host. QS_PRIVACY_NONE means that the worker does not use the transport.
 */
QS_API qs_privacy qs_worker_privacy(const qs_worker *worker, qs_transport transport);

/** Gives "local", "encrypted", "clear" or "none". */
QS_API const char *qs_privacy_name(qs_privacy privacy);

/** Adds a line to the worker's log. All such lines of one level count as one kind. */
QS_API void qs_log(qs_worker *worker, qs_log_level level, const char *text);

/**
 * Ends every operation as QS_CLOSED, refuses new operations and peers, and closes every peer. The
 * completions follow as usual. Use it before qs_worker_close() to see them all.
 *
 * A peer that has yet to get sends that succeeded is closed once it has them, or after `linger_ns`.
 * A graceful close of it goes on meanwhile, and the worker keeps its ports if such a peer may need
 * them to connect again.
 */
QS_API void qs_worker_stop(qs_worker *worker);

/**
 * Stops the worker, blocks until its sends are delivered and all memory is quiet, and frees the
 * worker and its pool. Pending callbacks run, and can start nothing; its return stands for every
 * event that was not delivered. From a callback, the rest of the callbacks run when that returns.
 * NULL is allowed.
 *
 * @retval QS_UNCONFIRMED  The worker is freed, but sends that succeeded may be lost: their peer
 *                         went away, or did not take them within `linger_ns`.
 * @retval QS_STUCK        A driver will not stop. The worker stays open, and buffers of pending
 *                         operations are still not safe. Poll it or call again.
 */
QS_API qs_status qs_worker_close(qs_worker *worker);

/**
 * Listens on each address of a comma-separated list, or on none if one fails. Port 0 picks a free
 * port. Blocks while it looks up a host name. A worker listens in at most 64 places.
 *
 * @param bound  NULL, or QS_ADDRESS_BYTES of room for the list as a client should give it.
 * @retval QS_REFUSED  The address reaches beyond this machine, with no key and no QS_NO_AUTH.
 * @retval QS_BAD_ADDRESS, QS_NO_ADDRESS, QS_ADDRESS_IN_USE, QS_NO_DEVICE  It cannot listen there.
 */
QS_API qs_status qs_listen(qs_worker *worker, const char *address, char *bound);

/**
 * As qs_listen_near(), but @p count different workers serve the address, numbered in the order of
 * @p workers. The caller must own them all during the call. Afterwards each may have a thread of
 * its own. A client picks one with qs_connect_worker(), and qs_connect() spreads clients over them.
 *
 * New connections are passed on by whichever of the first 16 open workers polls, so one that is
 * busy or blocked delays only its own. The list takes one of each worker's 64 places, and is the
 * name of worker 0 alone (see qs_peer_add()). With a count of 1 this is qs_listen_near().
 *
 * The workers may close in any order, and the last one frees the address. The others keep their
 * numbers and peers. A client that picked a closed worker is refused, as if nothing listened. Any
 * other client of that worker goes to the next that is open, and sees that as a restart.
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
    uint64_t sleeps;         /**< Times that the worker was armed. */
    uint64_t unwanted;       /**< Messages sent with QS_IF_EXPECTED that nothing here waited for. */

    uint64_t operations; /**< With parts of tasks, and without services. */
    uint64_t peers;
    uint64_t lanes;
    uint64_t unexpected_count;
    uint64_t unexpected_bytes;
    uint64_t pool_used_bytes;
    /** Peers that a stopped worker is still delivering to. qs_worker_close() waits for them. */
    uint64_t lingering_peers;
    /** The program's sends that succeeded and may be lost, other than by a forced close. */
    uint64_t unconfirmed_sends;

    /* More totals. */
    uint64_t refused_keys;  /**< Lanes, in either direction, whose two ends had different keys. */
    uint64_t damaged_lanes; /**< Lanes on which TLS found bytes changed, lost or repeated. */
    /** Over all lanes, as in qs_lane_info. What a peer reads or writes directly is not counted. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
} qs_worker_stats;

/** Reads the worker's counters. */
QS_API qs_status qs_worker_query(const qs_worker *worker, qs_worker_stats *stats);

QS_END_DECLS

#endif
