/**
 * @file
 * A cache of immutable blocks, such as an inference server's attention keys and values. Clients pin
 * blocks under a lease and fetch them with one-sided reads. A block's memory is reused only once
 * its leases have ended, so a slow reader gets QS_EXPIRED and never another block's bytes.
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
    /** With a directory: how long it or a node may be silent before the next try. Default 1 s. */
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
 * Opens a client, which connects when it must and again after any failure. @p address is one
 * node's, as for qs_connect(), or that of a directory of several in Redis or Valkey, clustered or
 * not: `redis://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE]`, or `rediss://` for TLS.
 * Blocks while it reads the password file. Closing the worker closes the client too.
 */
QS_API qs_status qs_cache_open(qs_worker *worker, const char *address,
                               const qs_cache_options *options, qs_cache **cache);

/** Ends its leases, and its operations, whose completions follow as QS_CLOSED. NULL is allowed. */
QS_API void qs_cache_close(qs_cache *cache);

/**
 * Why the client goes on with only the nodes that it knows, or NULL while its directory works.
 * Valid until the next poll.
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
    /** Unlike other lists, this and what it points to are the library's until the completion. */
    qs_block *blocks;
    size_t count;
    /**
     * Pin, fetch, put: how long a node keeps memory for this client with no word from it. Default
     * 5 s, at least 1 ms. A node may grant less.
     */
    uint64_t lease_ns;
    /** Fetch: read from this lease, and take no other. The batch has the blocks that it had. */
    qs_lease lease;
    /**
     * Put, fetch: in place of the blocks' ranges, block `i` is page `indexes[i]` of each array in
     * turn. It has no remote list. As with `blocks`, its lists are the library's until the end.
     */
    const qs_pages *pages;
} qs_batch;

#define QS_BATCH(...) ((qs_batch){.struct_size = sizeof(qs_batch), __VA_ARGS__})

/*
 * Each call below starts one operation, which takes only QS_AFTER_STREAM, with one deadline for its
 * whole batch. The completion is QS_EVENT_CACHE. Its `size` counts the blocks whose status is
 * QS_OK, and its `data` those of them that come before any other. It succeeds if every block is
 * QS_OK, QS_NOT_FOUND or QS_EXISTS, and otherwise has the status of the first that is not. Blocks
 * that succeeded stay so.
 *
 * A batch is taken for a chain, in which each block is of use only with those before it. So its
 * last blocks are evicted first.
 *
 * With a directory, a block that only nodes out of reach have is QS_NOT_FOUND.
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

/** Finds blocks and their sizes. It does not count as a use. */
QS_API qs_status qs_cache_exists(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/** As qs_cache_exists(), but every block after the first that is missing is QS_NOT_FOUND too. */
QS_API qs_status qs_cache_prefix(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/**
 * Removes blocks from every node. Leases that hold one can still read it. A block is QS_UNREACHABLE
 * if a node that may have it is down. One that the directory has dropped is not asked.
 */
QS_API qs_status qs_cache_delete(qs_cache *cache, const qs_batch *batch,
                                 const qs_op_options *options, qs_op *op);

/**
 * Reads blocks into their ranges, and renews their lease meanwhile for as long as the worker polls.
 * Unless the batch names a lease, the fetch takes one, and releases it once every read is quiet. A
 * block's status is QS_OK, QS_NOT_FOUND, QS_TRUNCATED if it does not fit and so was not read,
 * QS_AGAIN if it is on a disk and leases hold the memory that it needs, QS_EXPIRED, or why its
 * holders failed. If a read had begun, as before either of the last two or before a miss at a node
 * that fell out of reach, its ranges' contents are unspecified and will not change.
 *
 * @retval QS_STALE  The batch's lease has been released.
 */
QS_API qs_status qs_cache_fetch(qs_cache *cache, const qs_batch *batch,
                                const qs_op_options *options, qs_op *op);

/**
 * Finds blocks and leases them, for a fetch to come. If the call returns QS_OK, release @p lease
 * whatever the completion says. A client has at most 65,536.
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
    uint64_t listed_nodes; /**< Those whose blocks a directory has. */
    uint64_t memory_bytes; /**< The limit. */
    uint64_t blocks;       /**< In memory or on disk. */
    uint64_t bytes;
    uint64_t leases;
    uint64_t held_bytes; /**< Memory that leases, unfinished puts and the disk keep from reuse. */
    /* More totals. */
    /** Blocks that were looked for in vain while a node that may have them was out of reach. */
    uint64_t unreachable;
    uint64_t disk_hits;   /**< Blocks that came back from a disk. */
    uint64_t disk_writes; /**< Blocks that went there. */
    uint64_t disk_drops;  /**< Blocks that were evicted and did not, as when it was too slow. */
    uint64_t disk_errors; /**< Blocks that a disk failed to take, or did not give back whole. */
    /* More amounts. */
    uint64_t unreachable_nodes; /**< Those in the directory that gave no figures. */
    uint64_t workers;
    uint64_t indexed_blocks; /**< Those that need an entry in the directory to be found. */
    uint64_t disk_blocks;
    uint64_t disk_bytes;
    uint64_t disk_size_bytes; /**< The limit. */
    /* More totals: the sizes of the blocks in `hits` and `puts`. */
    uint64_t hit_bytes;
    uint64_t put_bytes;
} qs_cache_stats;

/**
 * Adds up the nodes' figures in @p stats, which is the library's until the completion. The sums
 * include this client's own `directory_failures`, and the `unreachable` blocks that it could tell
 * no node of. With a directory, a node that is out of reach only adds to `unreachable_nodes`.
 */
QS_API qs_status qs_cache_stat(qs_cache *cache, qs_cache_stats *stats, const qs_op_options *options,
                               qs_op *op);

/**
 * As qs_listen(), but for a wildcard it favours the address that leads to @p host, which the
 * worker's peers are known to reach too. An RDMA port's still comes first. It blocks while it looks
 * the host up, and ignores one that is NULL or unknown.
 */
QS_API qs_status qs_listen_near(qs_worker *worker, const char *address, const char *host,
                                char *bound);

/** qs_listen_near() for a node, with the host of its @p directory, which may be NULL. */
QS_API qs_status qs_cache_listen(qs_worker *worker, const char *address, const char *directory,
                                 char *bound);

/** The same for a node of several workers, as qs_listen_shared(). */
QS_API qs_status qs_cache_listen_shared(qs_worker *const *workers, unsigned count,
                                        const char *address, const char *directory, char *bound);

/**
 * A node, or one worker's share of it. It is its worker's server for calls, and belongs to that
 * worker's thread.
 */
typedef struct qs_cache_server qs_cache_server;

typedef struct qs_cache_server_options {
    uint32_t struct_size; /**< sizeof(qs_cache_server_options). */
    /**
     * The most blocks in memory. Default: one for each KiB, and at least 4,096. Each takes 170
     * bytes of heap and its key.
     */
    uint32_t max_blocks;
    /** Taken at once from the worker's pool, and used in units of 64 bytes. Default 256 MiB. */
    uint64_t memory_bytes;
    uint64_t max_lease_ns; /**< Default 60 s. */
    /** NULL, or a `redis://` address at which to list this node's blocks. */
    const char *directory;
    /** With a directory: where clients reach this node, such as qs_cache_listen() gives. */
    const char *address;
    /** How long the listing outlives the node. Default 5 s, from 100 ms to an hour. */
    uint64_t listing_ns;
    const char *password_file; /**< As in qs_cache_options. */
    /** NULL, or the file to which evicted blocks go. It is made if it is missing. */
    const char *disk;
    uint64_t disk_bytes; /**< The size of that file, from 1 MiB to 1 PiB. */
} qs_cache_server_options;

#define QS_CACHE_SERVER_OPTIONS(...)                                                               \
    ((qs_cache_server_options){.struct_size = sizeof(qs_cache_server_options), __VA_ARGS__})

/**
 * Starts a node, which clients reach wherever the worker listens. The directory may come later.
 * Blocks while the pool grows, while it reads which blocks the disk has, and for an `address` that
 * only this machine can reach, while it looks up the directory's host. Closing the worker closes
 * the node too.
 *
 * @retval QS_BUSY         The worker has a node already, or another node has the disk.
 * @retval QS_BAD_ADDRESS  The `address` is a wildcard, or is loopback or shared memory while the
 *                         directory is on another machine.
 */
QS_API qs_status qs_cache_server_open(qs_worker *worker, const qs_cache_server_options *options,
                                      qs_cache_server **server);

/**
 * Starts one node on the @p count workers of a qs_cache_listen_shared(), in the same order. The
 * caller must own them all during the call. Each gets an equal share of the memory and of the keys,
 * and a server of its own in @p servers. A block must fit in one share.
 */
QS_API qs_status qs_cache_server_open_shared(qs_worker *const *workers, unsigned count,
                                             const qs_cache_server_options *options,
                                             qs_cache_server **servers);

/**
 * Prepares a node for its close, so that no client notices and nothing is lost. It writes its
 * memory out to its disk while it still serves, leaves the directory, and gives leases 2 s and
 * puts 10 s to end. After that it takes no more requests, whatever the completion says. With no
 * deadline of its own it has none. The completion is QS_EVENT_CACHE.
 *
 * It fails as QS_IO_ERROR if the disk does three times in a row, or gets nowhere for 30 s.
 *
 * @retval QS_BUSY  It is being drained already.
 */
QS_API qs_status qs_cache_server_drain(qs_cache_server *server, const qs_op_options *options,
                                       qs_op *op);

/**
 * Revokes the leases, and frees the memory once it is quiet. Blocks that have not reached the disk
 * are lost. The poll that frees it waits for what the disk has begun. NULL is allowed.
 */
QS_API void qs_cache_server_close(qs_cache_server *server);

/** Reads this server's figures. Those of a node's servers add up to the node's. */
QS_API qs_status qs_cache_server_query(const qs_cache_server *server, qs_cache_stats *stats);

/**
 * Whether the directory lists the node. It keeps trying after any failure, and serves meanwhile at
 * its own address.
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

/** Why the disk last failed or is not waited for, or NULL. Valid until the next poll. */
QS_API const char *qs_cache_server_disk_trouble(const qs_cache_server *server);

QS_END_DECLS

#endif
