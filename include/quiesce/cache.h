/**
 * @file
 * A cache of immutable blocks, such as an inference server's attention keys and values. A *node* is
 * a server that stores blocks, and a *directory* in Redis or Valkey lists several nodes. A client
 * pins blocks in a node's memory under a time-limited *lease*, and fetches them with one-sided
 * reads. A block's memory is reused only once its leases have ended, so a slow reader gets
 * QS_EXPIRED and never another block's bytes.
 */
#ifndef QUIESCE_CACHE_H
#define QUIESCE_CACHE_H

#include <quiesce/pages.h>

QS_BEGIN_DECLS

/** The most bytes in a namespace. */
#define QS_MAX_NAMESPACE_BYTES 255
/** The most bytes in a block's key. */
#define QS_MAX_BLOCK_KEY_BYTES 255
/** The most bytes in a block. */
#define QS_MAX_BLOCK_BYTES (UINT64_C(256) << 20)
/** The most blocks in one batch. */
#define QS_MAX_BLOCKS 65536
/** The most nodes that one put stores a block on. */
#define QS_MAX_REPLICAS 8

/** A client. It belongs to its worker's thread, and its peers' events come with the worker's. */
typedef struct qs_cache qs_cache;

typedef struct qs_cache_options {
    uint32_t struct_size; /**< sizeof(qs_cache_options). */
    uint32_t reserved;
    /**
     * With a directory: how long the directory or a node may be silent before the next try. Default
     * 1 s.
     */
    uint64_t node_timeout_ns;
    /**
     * A file with the directory's password, for an address that has none. Default: the file that
     * QUIESCE_DIRECTORY_PASSWORD_FILE names, or else the value of QUIESCE_DIRECTORY_PASSWORD.
     */
    const char *password_file;
} qs_cache_options;

#define QS_CACHE_OPTIONS(...)                                                                      \
    ((qs_cache_options){.struct_size = sizeof(qs_cache_options), __VA_ARGS__})

/**
 * Opens a client, which connects on demand and reconnects after any failure. @p address is either
 * one node's address, as for qs_connect(), or the address of a directory in Redis or Valkey,
 * clustered or not: `redis://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE]`, or
 * `rediss://` for TLS. Blocks while it reads the password file. Closing the worker closes the
 * client too.
 */
QS_API qs_status qs_cache_open(qs_worker *worker, const char *address,
                               const qs_cache_options *options, qs_cache **cache);

/**
 * Closes the client, and ends its leases and operations. Their completions follow as QS_CLOSED.
 * NULL is allowed.
 */
QS_API void qs_cache_close(qs_cache *cache);

/**
 * Returns why the directory is failing, or NULL while it works. While it fails, the client uses
 * only the nodes that it already knows. The text is valid until the next poll.
 */
QS_API const char *qs_cache_trouble(const qs_cache *cache);

/** One block of a batch. */
typedef struct qs_block {
    const void *key;
    size_t key_size; /**< From 1 to QS_MAX_BLOCK_KEY_BYTES. */
    /** Put: the block's bytes. Fetch: room for them. At most QS_MAX_RANGES. */
    const qs_range *ranges;
    size_t range_count;

    /* The results, which are set by the completion. */
    uint64_t size; /**< The size of the block in the cache, if there is one. */
    /** The address of the node that has it, or NULL. Valid until the next poll or wait. */
    const char *holder;
    qs_status status;
    /** Put: how many nodes have it. That is fewer than `replicas` if no more could take it. */
    uint32_t copies;

    uint32_t reserved[2];
} qs_block;

/** Blocks that stay in their nodes' memory until the lease lapses or is released. */
typedef struct qs_lease {
    uint64_t id;
} qs_lease;

/** The blocks of one operation. */
typedef struct qs_batch {
    uint32_t struct_size; /**< sizeof(qs_batch). */
    /** Put, with a directory: how many nodes store each block. Default 1, at most 8. */
    uint32_t replicas;
    const char *name_space; /**< Keys match only within one. NULL is the empty one. */
    /**
     * Not copied: the array and all that it points to belong to the library until the completion.
     */
    qs_block *blocks;
    size_t count;
    /**
     * Pin, fetch, put: how long a node keeps memory for this client without hearing from it.
     * Default 5 s, at least 1 ms. A node may grant less.
     */
    uint64_t lease_ns;
    /**
     * Fetch: read under this lease from qs_cache_pin(), and take no new one. The batch must have
     * the blocks that were pinned.
     */
    qs_lease lease;
    /**
     * Put, fetch: replaces the blocks' ranges. Block `i` is then page `indexes[i]` of each array in
     * turn. Leave `remote_indexes` and `remote_offsets` unset. As with `blocks`, the lists belong
     * to the library until the completion.
     */
    const qs_pages *pages;
} qs_batch;

#define QS_BATCH(...) ((qs_batch){.struct_size = sizeof(qs_batch), __VA_ARGS__})

/*
 * Each call below starts one operation, which takes only QS_AFTER_STREAM, with one deadline for its
 * whole batch. The completion is QS_EVENT_CACHE. Its `size` is the number of blocks whose status is
 * QS_OK, and its `data` is the number of those that come before the first block with another
 * status. The operation succeeds if every block is QS_OK, QS_NOT_FOUND or QS_EXISTS, and otherwise
 * has the status of the first block that is not. A failure does not undo the blocks that succeeded.
 *
 * A batch is treated as a chain, in which a block is useful only together with those before it. So
 * its last blocks are evicted first.
 *
 * With a directory, a block that is held only by unreachable nodes is QS_NOT_FOUND.
 */

/**
 * Stores blocks. None is visible until it is whole. A block's status is QS_OK, or:
 *
 * - QS_EXISTS: the key has a block already, which is kept.
 * - QS_AGAIN: leases, or earlier blocks of its batch, hold the memory that it needs.
 * - QS_TOO_BIG: it is larger than the node's memory, or than QS_MAX_BLOCK_BYTES.
 */
QS_API qs_status qs_cache_put(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                              qs_op *op);

/** Looks up blocks and their sizes. For eviction, this does not count as a use. */
QS_API qs_status qs_cache_exists(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/** As qs_cache_exists(), but every block after the first that is missing is QS_NOT_FOUND too. */
QS_API qs_status qs_cache_prefix(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/**
 * Removes blocks from every node. Leases that hold one can still read it. A block's status is
 * QS_UNREACHABLE if a node that may have it is down. A node that the directory has dropped is not
 * asked.
 */
QS_API qs_status qs_cache_delete(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/**
 * Reads blocks into their ranges, and renews their lease meanwhile for as long as the worker polls.
 * Unless the batch names a lease, the fetch takes one, and releases it once every read is quiet. A
 * block's status is QS_OK, QS_NOT_FOUND, or:
 *
 * - QS_TRUNCATED: the block does not fit, and so was not read.
 * - QS_AGAIN: the block is on a disk, and leases hold the memory that it needs.
 * - QS_EXPIRED: its lease lapsed.
 * - Any other: the reason that the nodes which have it failed.
 *
 * If a block fails after its read has begun, the contents of its ranges are unspecified and will
 * not change. That can happen in the last two cases, and with QS_NOT_FOUND if a node became
 * unreachable.
 *
 * @retval QS_STALE  The batch's lease has been released.
 */
QS_API qs_status qs_cache_fetch(qs_cache *cache, const qs_batch *batch,
                                const qs_op_options *options, qs_op *op);

/**
 * Finds blocks and leases them, for a later fetch. If the call returns QS_OK, pass @p lease to
 * qs_cache_release() whatever the completion says. A client has at most 65,536 leases.
 */
QS_API qs_status qs_cache_pin(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                              qs_lease *lease, qs_op *op);

/** Gives a lease its full lifetime again. The completion is QS_EXPIRED if any of it has lapsed. */
QS_API qs_status qs_cache_renew(qs_cache *cache, qs_lease lease, const qs_op_options *options,
                                qs_op *op);

/** Ends a lease without waiting. A fetch that still reads from it may fail as QS_EXPIRED. */
QS_API qs_status qs_cache_release(qs_cache *cache, qs_lease lease);

/** The figures of one node, or the sums over all. */
typedef struct qs_cache_stats {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_cache_stats). */
    uint32_t reserved;
    /* Totals since the node started. */
    uint64_t hits; /**< Blocks that a fetch or a pin found. */
    uint64_t misses;
    uint64_t puts;      /**< Blocks that were stored. */
    uint64_t evictions; /**< Blocks that left memory to make room. */
    uint64_t expired_leases;
    uint64_t directory_failures;
    /* Amounts now. */
    uint64_t nodes;
    uint64_t listed_nodes; /**< Nodes that a directory lists. */
    uint64_t memory_bytes; /**< The limit. */
    uint64_t blocks;       /**< In memory or on disk. */
    uint64_t bytes;
    uint64_t leases;
    uint64_t held_bytes; /**< Memory that leases, unfinished puts and the disk keep from reuse. */
    /* More totals. */
    /** Blocks that were not found while a node that may have them was unreachable. */
    uint64_t unreachable;
    uint64_t disk_hits;   /**< Blocks that came back from a disk. */
    uint64_t disk_writes; /**< Blocks that were written to a disk. */
    uint64_t disk_drops;  /**< Blocks evicted with no copy on disk, as when it was too slow. */
    uint64_t disk_errors; /**< Blocks that a disk failed to take, or did not give back whole. */
    /* More amounts. */
    uint64_t unreachable_nodes; /**< Nodes in the directory that gave no figures. */
    uint64_t workers;
    uint64_t indexed_blocks; /**< Blocks that need an entry in the directory to be found. */
    uint64_t disk_blocks;
    uint64_t disk_bytes;
    uint64_t disk_size_bytes; /**< The limit. */
    /* More totals: the sizes of the blocks in `hits` and `puts`. */
    uint64_t hit_bytes;
    uint64_t put_bytes;
} qs_cache_stats;

/**
 * Adds up the nodes' figures in @p stats, which is the library's until the completion. The sums
 * include this client's own `directory_failures`, and the `unreachable` blocks that it could not
 * report to any node. With a directory, a node that is out of reach only adds to
 * `unreachable_nodes`.
 */
QS_API qs_status qs_cache_stat(qs_cache *cache, qs_cache_stats *stats, const qs_op_options *options,
                               qs_op *op);

/**
 * As qs_listen(), but helps to choose the address that @p bound gives for a wildcard. An RDMA
 * port's address comes first. Next comes the local address that leads to @p host, a host that the
 * worker's peers are known to reach. Blocks while it looks up @p host, and ignores one that is NULL
 * or unknown.
 */
QS_API qs_status qs_listen_near(qs_worker *worker, const char *address, const char *host,
                                char *bound);

/** qs_listen_near() for a node, with the host of its @p directory, which may be NULL. */
QS_API qs_status qs_cache_listen(qs_worker *worker, const char *address, const char *directory,
                                 char *bound);

/** As qs_cache_listen(), for a node of several workers. See qs_listen_shared(). */
QS_API qs_status qs_cache_listen_shared(qs_worker *const *workers, unsigned count,
                                        const char *address, const char *directory, char *bound);

/**
 * A node, or one worker's share of it. It belongs to that worker's thread. The worker may also have
 * a qs_server.
 */
typedef struct qs_cache_server qs_cache_server;

typedef struct qs_cache_server_options {
    uint32_t struct_size; /**< sizeof(qs_cache_server_options). */
    /**
     * The most blocks in memory. Default: one for each KiB, and at least 4,096. Each block takes
     * 170 bytes of heap, plus its key.
     */
    uint32_t max_blocks;
    /**
     * Memory for blocks, taken from the worker's pool at the start and used in units of 64 bytes.
     * Default 256 MiB.
     */
    uint64_t memory_bytes;
    uint64_t max_lease_ns; /**< Default 60 s. */
    /** NULL, or a `redis://` address at which to list this node's blocks. */
    const char *directory;
    /** With a directory: where clients reach this node, such as qs_cache_listen() gives. */
    const char *address;
    /**
     * How long the node's entry in the directory outlives the node. Default 5 s, from 100 ms to an
     * hour.
     */
    uint64_t listing_ns;
    const char *password_file; /**< As in qs_cache_options. */
    /** NULL, or the file to which evicted blocks go. It is made if it is missing. */
    const char *disk;
    uint64_t disk_bytes; /**< The size of that file, from 1 MiB to 1 PiB. */
} qs_cache_server_options;

#define QS_CACHE_SERVER_OPTIONS(...)                                                               \
    ((qs_cache_server_options){.struct_size = sizeof(qs_cache_server_options), __VA_ARGS__})

/**
 * Starts a node, which clients reach wherever the worker listens. The directory need not be running
 * yet. Closing the worker closes the node too.
 *
 * Blocks while the pool grows and while it reads which blocks the disk has. If only this machine
 * can reach `address`, it also blocks while it looks up the directory's host.
 *
 * @retval QS_BUSY         The worker has a node already, or another node has the disk.
 * @retval QS_BAD_ADDRESS  The `address` is a wildcard, or is loopback or shared memory while the
 *                         directory is on another machine.
 */
QS_API qs_status qs_cache_server_open(qs_worker *worker, const qs_cache_server_options *options,
                                      qs_cache_server **server);

/**
 * Starts one node on the @p count workers of a qs_cache_listen_shared(), in the same order. No
 * other thread may use any of them during the call. Each worker gets an equal share of the memory
 * and of the keys, and a server of its own in @p servers. A block must fit in one share.
 */
QS_API qs_status qs_cache_server_open_shared(qs_worker *const *workers, unsigned count,
                                             const qs_cache_server_options *options,
                                             qs_cache_server **servers);

/**
 * Prepares a node for its close, so that no client notices and nothing is lost. The node writes its
 * memory out to its disk while it still serves, leaves the directory, and gives leases 2 s and puts
 * 10 s to end. After that it takes no more requests, whatever the completion says.
 *
 * The operation has no deadline unless the options set one, and its completion is QS_EVENT_CACHE.
 * It fails as QS_IO_ERROR if the disk fails three times in a row, or makes no progress for 30 s.
 *
 * @retval QS_BUSY  The node is being drained already.
 */
QS_API qs_status qs_cache_server_drain(qs_cache_server *server, const qs_op_options *options,
                                       qs_op *op);

/**
 * Closes a node: revokes its leases, and frees its memory once that is quiet. Blocks that have not
 * reached the disk are lost. The poll that frees the memory waits for disk I/O that is under way.
 * NULL is allowed.
 */
QS_API void qs_cache_server_close(qs_cache_server *server);

/** Reads this server's figures. For a node of several workers, add up all its servers' figures. */
QS_API qs_status qs_cache_server_query(const qs_cache_server *server, qs_cache_stats *stats);

/**
 * Reports whether the directory lists the node. The node keeps trying after any failure, and serves
 * meanwhile at its own address.
 *
 * @retval QS_AGAIN           Its first try is under way, or an earlier node's listing must lapse.
 * @retval QS_ADDRESS_IN_USE  Another node, which is alive, is listed at its `address`.
 * @retval QS_BAD_ADDRESS     The directory's machine cannot reach its `address`.
 * @retval QS_INVALID         It has no directory.
 * @return Otherwise QS_OK, or how the directory failed.
 */
QS_API qs_status qs_cache_server_listed(const qs_cache_server *server);

/** Why the directory last failed, or NULL if it has worked since. Valid until the next poll. */
QS_API const char *qs_cache_server_trouble(const qs_cache_server *server);

/** Why the disk last failed or counts as stalled, or NULL. Valid until the next poll. */
QS_API const char *qs_cache_server_disk_trouble(const qs_cache_server *server);

QS_END_DECLS

#endif
