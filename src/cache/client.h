/*
 * What the client's files share. An operation is a *job*, which is a task. It sends its blocks to
 * nodes in *visits*, which are tasks within it. A block that a visit leaves open goes to its next
 * node.
 */
#ifndef CACHE_CLIENT_H
#define CACHE_CLIENT_H

#include "base/list.h"
#include "base/table.h"
#include "cache/directory.h"
#include "cache/wire.h"

struct node {
    struct link link;
    qs_peer peer; /* Zero, or perhaps stale, until it is needed. */
    uint32_t uses;
    uint64_t dropped_ns;
    uint64_t listed_ns;        /* When the directory last had it. */
    uint64_t longest_lease_ns; /* QS_FOREVER until it has granted less than was asked. */
    char address[];
};

/* One node's part of a lease. */
struct pin {
    struct link link;
    struct node *node;
    qs_peer peer;
    uint64_t id;
    qs_remote remote;
    uint64_t lifetime_ns;
    size_t count;
    uint32_t *indexes; /* In the batch. */
    uint8_t *answer;
};

struct client_lease {
    struct slot slot;
    struct list pins;
    size_t block_count;
    uint64_t keys_digest;
    uint64_t lease_ns;
};

struct qs_cache {
    qs_worker *worker;
    qs_op task; /* Zero once it has finished. The client lasts until its jobs have too. */
    bool is_closed;
    qs_cache_options options;
    struct directory *directory; /* NULL if there is one node. */
    struct list nodes;
    struct list jobs;
    struct table leases;
    uint64_t pins_made;
};

enum job_kind {
    JOB_PUT,
    JOB_EXISTS,
    JOB_PREFIX,
    JOB_DELETE,
    JOB_FETCH,
    JOB_PIN,
    JOB_READ, /* A fetch from a lease. */
    JOB_RENEW,
    JOB_STAT
};

struct candidate {
    struct node *node;
    const struct listed_node *listed; /* NULL if it is the only node. */
    uint64_t rank;
};

/* A block's way through the candidates: first those that list it, and then, for a put, all. */
struct route {
    uint16_t turn;
    bool is_settled;
    uint32_t open_visits;
};

struct job {
    struct link link;
    qs_cache *cache;
    qs_op task;
    enum job_kind kind;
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
    uint32_t visit_count;
    qs_status failure; /* The latest, with its cause. */
    struct note *cause;
    struct name space;
    uint8_t space_bytes[QS_MAX_NAMESPACE_BYTES];
    struct route routes[];
};

static inline struct name key_of(const qs_block *block)
{
    return (struct name){block->key, block->key_size};
}

static inline bool job_goes_to_all(const struct job *job)
{
    return job->kind == JOB_DELETE || job->kind == JOB_STAT;
}

static inline bool job_takes_lease(const struct job *job)
{
    return job->kind == JOB_FETCH || job->kind == JOB_PIN;
}

static inline bool job_uses_lease(const struct job *job)
{
    return job->kind == JOB_READ || job->kind == JOB_RENEW;
}

/* client.c */
void client_free_if_unused(qs_cache *cache);

/* nodes.c */
/* Each use of a node ends with node_drop(). */
struct node *node_use(qs_cache *cache, const char *address);
void node_drop(struct node *node);
void nodes_prune(qs_cache *cache);
/* Gives the node a new peer. That connects again by itself, unless its first try fails. */
qs_status node_connect(qs_cache *cache, struct node *node);
void node_disconnect(qs_cache *cache, struct node *node);

/* pins.c */
struct pin *pin_new(struct node *node, const uint32_t *indexes, size_t count);
void pin_free(struct pin *pin);
void pin_release(qs_cache *cache, const struct pin *pin);
qs_status lease_find(const qs_cache *cache, qs_lease handle, struct client_lease **lease);
qs_status lease_new(qs_cache *cache, const struct job *job, qs_lease *handle);
void lease_free(qs_cache *cache, struct client_lease *lease);

/* job.c */
/* Stands for the namespace and all the keys, in their order. */
uint64_t job_keys_digest(const struct job *job);

/* results.c */
/* Notes a failure whose cause is in `why`. */
void job_note_failure(struct job *job, qs_status status, const char *why);
void job_end_if_done(struct job *job);
/* The finish function of a job's task, which frees it. */
void job_finish(qs_worker *worker, void *state, qs_event *event);

/* candidates.c */
/* Goes on with route_dispatch() once the directory has answered, or ends the job. */
void candidates_find(struct job *job);

/* route.c */
void route_start(struct job *job);
/* Starts the first visits of a job that has its candidates. */
void route_dispatch(struct job *job);
/* Sends on those of the blocks that are open. It reorders the indexes. */
void route_blocks(struct job *job, uint32_t *indexes, size_t count);
/* A node's word on a block, or why it gave none. */
void route_note(struct job *job, uint32_t index, const struct node *node, qs_status status,
                uint64_t size);
void route_note_failure(struct job *job, const struct pin *pin, qs_status status);

/* visit.c */
/* Takes the pin. Returns false if the job is ending, or must for want of memory. */
bool visit_start(struct job *job, struct pin *pin, bool has_fallback);

/* transfer.c */
uint64_t block_room(const qs_block *block);
/* Grants the node the bytes of a put's blocks. */
qs_status transfer_offer(const struct job *job, const struct pin *pin, const qs_op_options *part,
                         uint8_t *grant);
/* Reads the blocks that the pin has, and that fit. */
qs_status transfer_read(const struct job *job, const struct pin *pin, const qs_op_options *part,
                        unsigned *read_count);

#endif
