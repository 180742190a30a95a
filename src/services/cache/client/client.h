/*
 * The cache client's state. Each public operation is a *batch*, which runs as a task. route.c
 * splits its blocks into *shards*, one or more for each node's worker, and sends each shard in a
 * *node request*, which is a task within the batch. A block that one node fails or lacks goes to
 * the next that choice.c gives.
 */
#ifndef SERVICES_CACHE_CLIENT_CLIENT_H
#define SERVICES_CACHE_CLIENT_CLIENT_H

#include "base/table.h"
#include "services/cache/client/nodes.h"

/* The most nodes that one block goes to, in all and at once. */
#define MAX_TRIES 20
#define MAX_CHOICES 8

/*
 * Some blocks of a batch, with the node that is asked about them and its answer. If the node leases
 * them, `id` and `remote` name that lease, and a client_lease may keep the shard.
 */
struct shard {
    struct link link;
    struct node *node;
    uint16_t member; /* The node's place in the batch's view. */
    uint8_t worker;
    uint8_t flags;         /* Of the call. */
    uint32_t worker_count; /* As in the call's header. */
    bool is_check;         /* Of a put, which only asks whether the node has them. */
    struct earlier_blocks earlier;
    qs_peer peer;
    uint64_t id;
    qs_remote remote;
    uint64_t lifetime_ns;
    size_t count;
    uint32_t *indexes; /* In the batch. */
    uint8_t *answer;
};

enum shard_outcome {
    SHARD_ANSWERED,
    SHARD_FAILED,
    SHARD_MISSPLIT /* The node has another number of workers, and did nothing. */
};

struct client_lease {
    struct slot slot;
    struct list shards;
    size_t block_count;
    uint64_t keys_digest;
    uint64_t lease_ns;
};

/* lookup.c */
struct lookup {
    struct failure trouble; /* Of the directory's latest answer. */
    bool is_probing;
    struct directory_answer *probe_answer;
};

struct qs_cache {
    qs_worker *worker;
    qs_op task; /* Zero once it has finished. The client lasts until its batches have too. */
    bool is_closed;
    qs_cache_options options;
    struct directory *directory; /* NULL if there is one node. */
    struct lookup lookup;
    struct view *view; /* NULL until the directory has answered. */
    struct list nodes;
    struct map nodes_by_id;
    bool has_unused_nodes;
    qs_cache_stats own_stats; /* What no node has counted. */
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

/* A node for a block, and the flags of the call to it. */
struct choice {
    uint16_t member;
    uint8_t flags;
};

/* A block's progress through the nodes. */
struct route {
    uint16_t tried[MAX_TRIES];
    uint8_t tried_count;
    bool is_settled;
    bool lacks_holder; /* A node that may have it is out of reach. */
    bool is_counted;   /* The last node to ask has counted its miss. */
    /* For a put: the member at which a check found it, or else one that is better than its home. */
    bool has_first_choice;
    uint16_t first_choice;
    uint32_t open_requests;
};

/* Blocks on their way into shards. */
struct turns {
    uint64_t *items;
    size_t count;
    size_t room;
};

struct batch {
    struct link link;
    qs_cache *cache;
    qs_op task;
    enum batch_kind kind;
    qs_block *blocks;
    size_t count;
    uint32_t replicas;
    uint64_t lease_ns;
    qs_lease lease;
    qs_cache_stats *stats;
    qs_cache_stats totals;
    struct failure failure; /* The latest of a node. Its text is empty if the status says it all. */

    /* lookup.c */
    struct directory_answer *answer; /* NULL if it does without the directory. */
    uint64_t lookup_due_ns;

    /* route.c */
    struct view *view;
    bool is_checking; /* A put that is still finding out where its blocks are already. */
    bool is_planning;
    size_t planned;
    struct turns turns;
    struct list deferred; /* Shards that wait for a node request. */
    size_t listed;        /* By the node requests that are under way: see shard_weight(). */
    uint32_t request_count;

    /* transfer.c */
    qs_pages pages;     /* It has no arrays if the blocks have their own ranges. */
    uint64_t row_bytes; /* In one page of each of those, */
    size_t row_ranges;  /* and the runs in that. */

    struct name space;
    uint64_t seed; /* For the digests of its keys. */
    uint8_t space_bytes[QS_MAX_NAMESPACE_BYTES];
    struct route routes[];
};

static inline struct name key_of(const qs_block *block)
{
    return (struct name){block->key, block->key_size};
}

static inline uint64_t batch_digest(const struct batch *batch, size_t index)
{
    return key_digest(batch->seed, key_of(&batch->blocks[index]));
}

/* Whether the directory has told of all the copies of the batch's blocks. */
static inline bool batch_has_index(const struct batch *batch)
{
    return batch->answer && batch->answer->trouble.status == QS_OK;
}

static inline bool shard_puts(const struct batch *batch, const struct shard *shard)
{
    return batch->kind == BATCH_PUT && !shard->is_check;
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

/* client.c */
void client_free_if_unused(qs_cache *cache);

/* leases.c */
/* Its indexes are still to be filled in. NULL if out of memory. */
struct shard *shard_new(struct node *node, size_t count);
void shard_free(struct shard *shard);
void shard_release(qs_cache *cache, const struct shard *shard);
/* Makes the lease that a BATCH_PIN fills. */
qs_status lease_new(struct batch *batch);
/* Checks a fetch or a renewal against the lease that it names, and takes that one's lifetime. */
qs_status lease_join(struct batch *batch);
void lease_free(qs_cache *cache, struct client_lease *lease);

/* results.c */
/* Records a node's result for the shard's block with this number. */
void result_note(struct batch *batch, const struct shard *shard, size_t number, qs_status status,
                 uint64_t size);
/* Records the failure that kept a node from giving any. */
void result_note_failure(struct batch *batch, const struct shard *shard, const qs_event *event);
/* A member is out of reach, so a deletion fails if the block may be there. */
void result_note_undeleted(struct batch *batch, uint32_t index, uint16_t member, const char *cause);
/* The block has no node left to try. */
void result_settle(struct batch *batch, uint32_t index);
/* The finish function of a batch's task, which frees it. */
void batch_finish(qs_worker *worker, void *state, qs_event *event);

/* lookup.c */
/* Goes on with route_dispatch() once the directory has answered or failed, or ends the batch. */
void lookup_start(struct batch *batch);

/* choice.c */
/* Gives the nodes that the block goes to next, which count as tried from now on. */
size_t choose(struct batch *batch, uint32_t index, struct choice choices[MAX_CHOICES]);
bool may_hold(const struct batch *batch, uint32_t index, uint16_t member);

/* route.c */
void route_start(struct batch *batch);
/* Starts the first node requests, with the client's latest view. */
void route_dispatch(struct batch *batch);
/* Queues each of the shard's blocks that has no result yet for its next node, or this one again. */
void route_onward(struct batch *batch, const struct shard *shard, enum shard_outcome outcome);
/* Starts what is queued, and ends the batch if that leaves nothing under way. */
void route_resume(struct batch *batch);
/* How many keys, or ranges of pages, its node request lists. */
size_t shard_weight(const struct batch *batch, const struct shard *shard);

/* node_request.c */
/* Takes the shard. If it is NULL, or memory runs out, the batch ends and this returns false. */
bool node_request_start(struct batch *batch, struct shard *shard);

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
