/*
 * The disk tier of one worker. It writes the least recently used blocks *ahead* of their eviction,
 * so that a put seldom waits, and reads blocks back when a fetch asks for them. The disk only ever
 * adds to what the node has: while it is stalled or failing, nothing waits for it.
 */
#ifndef SERVICES_CACHE_NODE_TIER_H
#define SERVICES_CACHE_NODE_TIER_H

#include "services/cache/node/server.h"

#define TIER_MAX_WAITING_CALLS 4096
/* The disk counts as stalled once it has got nowhere for this long. */
#define TIER_STALL_NS QS_SECOND

struct tier_job {
    struct disk_job job;
    struct tier *tier;
    bool is_running;
    struct amount pinned; /* Of the blocks that it has pinned. */
    struct disk_item items[DISK_JOB_ITEMS];
};

/* saves.c */
struct saves {
    struct tier_job job;
    uint64_t wanted_bytes; /* For the block that last asked for memory. */
    bool saves_all;
    bool has_unsynced;
    bool has_wrapped;     /* New copies overwrite old ones. */
    uint64_t retry_at_ns; /* After a failure. */
    uint32_t failures_in_row;
    struct list deletions;   /* That the disk has yet to record. */
    uint64_t deletions_made; /* These two are totals. */
    uint64_t deletions_recorded;
    struct list answers; /* That wait for deletions. */
};

/* loads.c */
struct loads {
    struct tier_job jobs[DISK_READ_JOBS];
    struct tier_job *filling; /* NULL, or the job that takes more blocks. */
    bool is_full;             /* The lookup under way can start no more. */
    struct amount pinned;
    struct list calls; /* Fetches that wait, oldest first. */
    uint32_t call_count;
};

struct tier {
    qs_cache_server *server;
    struct disk *disk;
    struct disk_queue *queue;
    uint64_t size_bytes;
    uint64_t job_bytes; /* A job ends with the block that reaches this. */
    bool is_watched;
    /* The index of these two is a job's `writes`. */
    bool is_stalled[2];
    struct failure troubles[2];
    struct saves saves;
    struct loads loads;
};

/* tier.c */
/* Gives the server its tier. */
qs_status tier_open(qs_cache_server *server, struct disk *disk, uint64_t size_bytes);
/* Blocks while the disk finishes what it has begun. NULL is allowed. */
void tier_close(struct tier *tier);
void tier_resume(struct tier *tier);
/* Checks on the disk from time to time, for as long as anything waits for it. */
void tier_watch(struct tier *tier);
/* Has the node resume at this time, if the watch would be too late for that. */
void tier_wake_at(struct tier *tier, uint64_t time_ns);
/* A job has ended, perhaps with a failure. */
void tier_note_outcome(struct tier *tier, bool writes, const struct failure *failure);
/* NULL if the disk works. */
const char *tier_trouble(const struct tier *tier);
void tier_submit(struct tier_job *job);
void tier_add_item(struct tier_job *job, struct block *block);
/* Whether it is worth waiting for the disk to take blocks. False for NULL. */
bool tier_takes_blocks(const struct tier *tier);
/* Whether a fetch could get the block, from memory or from the disk. True for a NULL tier. */
bool tier_can_give(const struct tier *tier, const struct block *block);
/* Memory that the disk's jobs have pinned, and will give back. */
struct amount tier_pinned(const struct tier *tier);
/* How long a call may wait for the disk, when it has moved this many bytes. */
uint64_t tier_waits_until_ns(uint64_t began_ns, uint64_t deadline_ns, uint64_t bytes);

/* saves.c */
void saves_open(struct tier *tier);
void saves_close(struct tier *tier);
/* Drops copies that newer ones have overwritten, with any block that had no other. */
void saves_drop_lost_copies(struct tier *tier);
/* Makes blocks cold, and writes those that need it, until enough memory can be had at once. */
void saves_resume(struct tier *tier);
/* Refuses the deletions that wait, since the disk is in trouble. */
void saves_give_up(struct tier *tier);
/* A block of this size is about to ask for memory. */
void tier_make_ready(struct tier *tier, uint64_t size);
/* Sees that a block which is about to be removed stays so after a restart. `tier` may be NULL. */
qs_status tier_forget(struct tier *tier, const struct block *block);
/* Answers once the disk has recorded all deletions so far. */
void tier_answer_deletion(struct tier *tier, qs_request request, uint8_t *answer, size_t size);
/* Starts writing out all of memory. Returns true once that is done and would outlast a crash. */
bool tier_save_all(struct tier *tier);

/* loads.c */
void loads_open(struct tier *tier);
void loads_resume(struct tier *tier);
/*
 * Has a block read that is only on the disk, now or when it is asked for again. Returns
 * STATUS_DEFERRED, or else its result. Call tier_start_loads() after the last.
 */
qs_status tier_load(struct tier *tier, const struct cache_call *call, struct block *block);
void tier_start_loads(struct tier *tier);
/* Tries a lease's call again once the block with the key may have come. */
void tier_await(struct tier *tier, const struct cache_call *call, const struct key *awaited);

#endif
