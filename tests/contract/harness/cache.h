/** @file A cache's node on the server, and its clients on the other sides. */
#ifndef CONTRACT_CACHE_H
#define CONTRACT_CACHE_H

#include "operation.h"

/** In steps: this side's client and its node, or NULL. */
extern PER_SIDE qs_cache *cache;
extern PER_SIDE qs_cache_server *cache_node;

enum cache_verb {
    CACHE_PUT,
    CACHE_EXISTS,
    CACHE_PREFIX,
    CACHE_DELETE,
    CACHE_FETCH,
    CACHE_PIN,
    CACHE_RENEW
};

/**
 * Blocks whose keys are numbers in a row, each with an equal part of the buffer. A scattered()
 * buffer scatters each block. A repeated() one is the first block, that many times.
 */
struct batch {
    enum cache_verb verb;
    struct buffer buffer;
    uint64_t first;
    size_t count;           /**< Default: one. */
    size_t roomless;        /**< This many blocks at the end have no ranges. */
    const char *name_space; /**< A constant. */
    uint64_t lease_ns;      /**< Default: longer than any test. */
    qs_lease lease;
    uint64_t timeout_ns;
    qs_callback callback; /**< It must call record_callback(). */
    qs_status refusal;
};

struct cache_op {
    struct op op;
    qs_lease lease;         /**< Of a pin. */
    const qs_block *blocks; /**< In its side's memory. */
};

/** Opens the server with a node, and the client. Takes fields of qs_cache_server_options. */
#define connect_to_cache(...) connect_to_cache_with(QS_CACHE_SERVER_OPTIONS(__VA_ARGS__))
void connect_to_cache_with(qs_cache_server_options options);
void open_cache_node(qs_cache_server_options options);
/** Opens a side's worker, and a client of the server's node. */
void join_cache(struct side *side);

/** Closes the side's client or node, if it has one. */
void close_cache(struct side *side);
/** Does so on every side, and frees their batches once those have completed. Each test ends so. */
void close_caches(void);

struct cache_op start_batch_of_blocks(struct batch batch);

#define START_BATCH(verb_, ...)                                                                    \
    start_batch_of_blocks((struct batch){.verb = verb_, .buffer = __VA_ARGS__})
/* Each takes a buffer, and then any fields of the batch. */
#define start_put(...) START_BATCH(CACHE_PUT, __VA_ARGS__)
#define start_exists(...) START_BATCH(CACHE_EXISTS, __VA_ARGS__)
#define start_prefix(...) START_BATCH(CACHE_PREFIX, __VA_ARGS__)
#define start_delete(...) START_BATCH(CACHE_DELETE, __VA_ARGS__)
#define start_fetch(...) START_BATCH(CACHE_FETCH, __VA_ARGS__)
#define start_pin(...) START_BATCH(CACHE_PIN, __VA_ARGS__)
#define start_renew(...) START_BATCH(CACHE_RENEW, __VA_ARGS__)

qs_status release_lease(struct cache_op pin);
qs_block block_at(struct cache_op batch, size_t index);

/** Awaits a completion with this status, whose first blocks have the statuses that follow. */
#define expect_blocks(batch, status, ...)                                                          \
    expect_blocks_at(batch, status, (qs_status[]){__VA_ARGS__},                                    \
                     COUNT_OF(((qs_status[]){__VA_ARGS__})), __FILE__, __LINE__)
qs_event expect_blocks_at(struct cache_op batch, qs_status status, const qs_status *statuses,
                          size_t count, const char *file, int line);

/** Stores one block of the pattern from @p seed. */
void put_block(struct side *side, uint64_t key, size_t size, size_t seed);
/** Fetches one block, which must be that. */
void expect_block(struct side *side, uint64_t key, size_t size, size_t seed);

qs_cache_stats node_stats(void);
/** Waits until a field of the node's qs_cache_stats has this value. */
#define await_cache_stat(field, value) await_cache_stat_at(offsetof(qs_cache_stats, field), value)
void await_cache_stat_at(size_t offset, uint64_t value);
/** Waits until the node has no lease, and holds no memory. */
void await_nothing_held(void);

#endif
