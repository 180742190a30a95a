/*
 * The cache client's state. Each public operation is a *batch*, which runs as a task. route.c
 * splits its blocks into *shards*, one or more for each node, and sends each shard in a *node
 * request*, which is a task within the batch. A block that one node fails or lacks goes to its next
 * candidate.
 */
#ifndef SERVICES_CACHE_CLIENT_H
#define SERVICES_CACHE_CLIENT_H

#include "base/list.h"
#include "base/table.h"
#include "services/cache/directory.h"
#include "services/cache/wire.h"

struct node {
    struct link link;
    qs_peer peer; /* Zero, or perhaps stale, until it is needed. */
    uint32_t uses;
    uint64_t dropped_ns;
    uint64_t listed_ns;        /* When the directory last had it. */
    uint64_t longest_lease_ns; /* QS_FOREVER until it has granted less than was asked. */
    char address[];
};

/*
 * Some blocks of a batch, with the node that is asked about them and its answer. If the node leases
 * them, `id` and `remote` name that lease, and a client_lease may keep the shard.
 */
struct shard {
    struct link link;
    struct node *node;
    qs_peer peer;
    uint64_t id;
    qs_remote remote;
    uint64_t lifetime_ns;
    bool has_fallback; /* While it is deferred. */
    size_t count;
    uint32_t *indexes; /* In the batch. */
    uint8_t *answer;
};

struct client_lease {
    struct slot slot;
    struct list shards;
    size_t block_count;
    uint64_t keys_digest;
    uint64_t lease_ns;
};

struct qs_cache {
    qs_worker *worker;
    qs_op task; /* Zero once it has finished. The client lasts until its batches have too. */
    bool is_closed;
    qs_cache_options options;
    struct directory *directory; /* NULL if there is one node. */
    struct list nodes;
    struct list batches;
    struct table leases;
    uint64_t last_lease_id;
};

enum batch_kind {
    BATCH_PUT,
    BATCH_EXISTS,
    BATCH_PREFIX,
    BATCH_DELETE,
    BATCH_FETCH,
    BATCH_PIN,
    BATCH_READ, /* A fetch from a lease. */
    BATCH_RENEW,
    BATCH_STAT
};

/* A node that a batch may use. */
struct candidate {
    struct node *node;
    const struct listed_node *listed; /* NULL if it is the only node. */
    uint64_t rank;
};

/*
 * A block's progress through the candidates: first those that list it, and then, for a put, the
 * others. `turn` is an index into the candidates, plus their count in that second pass.
 */
struct route {
    uint16_t turn;
    bool is_settled;
    uint32_t open_requests;
};

struct batch {
    struct link link;
    qs_cache *cache;
    qs_op task;
    enum batch_kind kind;
    qs_block *blocks;
    size_t count;
    uint64_t lease_ns;
    qs_lease lease;
    qs_cache_stats *stats;
    qs_cache_stats totals;
    struct holders *holders;
    struct candidate *candidates;
    size_t candidate_count;
    struct candidate only_candidate;
    uint32_t request_count;
    struct list deferred;   /* Shards of a paged put that wait for a node request. */
    qs_pages pages;         /* It has no arrays if the blocks have their own ranges. */
    uint64_t row_bytes;     /* In one page of each of those, */
    size_t row_ranges;      /* and the runs in that. */
    struct failure failure; /* The latest of a node. Its text is empty if the status says it all. */
    struct name space;
    uint8_t space_bytes[QS_MAX_NAMESPACE_BYTES];
    struct route routes[];
};

static inline struct name key_of(const qs_block *block)
{
    return (struct name){block->key, block->key_size};
}

static inline bool batch_goes_to_all(const struct batch *batch)
{
    return batch->kind == BATCH_DELETE || batch->kind == BATCH_STAT;
}

static inline bool batch_takes_lease(const struct batch *batch)
{
    return batch->kind == BATCH_FETCH || batch->kind == BATCH_PIN;
}

static inline bool batch_uses_lease(const struct batch *batch)
{
    return batch->kind == BATCH_READ || batch->kind == BATCH_RENEW;
}

static inline void batch_end(const struct batch *batch, qs_status status, const char *why)
{
    qs_task_end(batch->cache->worker, batch->task, status, why);
}

static inline void batch_end_if_done(const struct batch *batch)
{
    if (batch->request_count == 0)
        batch_end(batch, QS_OK, NULL);
}

/* client.c */
void client_free_if_unused(qs_cache *cache);

/* nodes.c */
/* Each use of a node ends with node_drop(). */
struct node *node_use(qs_cache *cache, const char *address);
void node_drop(struct node *node);
void nodes_prune(qs_cache *cache);
/* Gives the node a new peer, which reconnects by itself unless its first try fails. */
qs_status node_connect(qs_cache *cache, struct node *node);
void node_disconnect(qs_cache *cache, struct node *node);

/* client_leases.c */
struct shard *shard_new(struct node *node, const uint32_t *indexes, size_t count);
void shard_free(struct shard *shard);
void shard_release(qs_cache *cache, const struct shard *shard);
/* Makes the lease that a BATCH_PIN fills. */
qs_status lease_new(struct batch *batch);
/* Checks a fetch or a renewal against the lease that it names, and takes that one's lifetime. */
qs_status lease_join(struct batch *batch);
void lease_free(qs_cache *cache, struct client_lease *lease);

/* results.c */
/* The finish function of a batch's task, which frees it. */
void batch_finish(qs_worker *worker, void *state, qs_event *event);

/* candidates.c */
/* Goes on with route_dispatch() once the directory has answered, or ends the batch. */
void candidates_find(struct batch *batch);

/* route.c */
void route_start(struct batch *batch);
/* Starts the first node requests of a batch that has its candidates. */
void route_dispatch(struct batch *batch);
/* Sends each of these blocks that has no result yet to its next node. It reorders the indexes. */
void route_blocks(struct batch *batch, uint32_t *indexes, size_t count);
/* Starts node requests for deferred shards, as far as the batch may have more. */
void route_resume(struct batch *batch);
/* Records a node's result for a block, or the failure that kept it from giving one. */
void route_note(struct batch *batch, uint32_t index, const struct node *node, qs_status status,
                uint64_t size);

/* node_request.c */
/* Takes the shard. If it is NULL, or memory runs out, the batch ends and this returns false. */
bool node_request_start(struct batch *batch, struct shard *shard, bool has_fallback);

/* transfer.c */
/* Takes the caller's pages, which it checks, in place of the blocks' ranges. */
qs_status transfer_take_pages(struct batch *batch, const qs_pages *given);
uint64_t block_room(const struct batch *batch, size_t index);
size_t block_range_count(const struct batch *batch, size_t index);
/* Grants the node the bytes of a put's blocks. */
qs_status transfer_offer(const struct batch *batch, const struct shard *shard,
                         const qs_op_options *part, uint8_t *grant, struct failure *failure);
/* Reads the blocks that the shard has, and that fit. */
qs_status transfer_read(const struct batch *batch, const struct shard *shard,
                        const qs_op_options *part, unsigned *read_count, struct failure *failure);

#endif
