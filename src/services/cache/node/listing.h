/*
 * A worker's dealings with the directory. The node's first worker keeps it in the roster. Every
 * worker keeps the directory's index of those of its blocks that a client would not look for here:
 * the ones whose home is another node, and the ones that have copies.
 */
#ifndef SERVICES_CACHE_NODE_LISTING_H
#define SERVICES_CACHE_NODE_LISTING_H

#include "services/cache/directory.h"
#include "services/cache/node/server.h"

#define LISTING_MAX_CHANGES 65536

/* Changes to the index that wait for the next update. */
struct changes {
    uint64_t *digests;
    bool *is_present;
    size_t count;
    uint64_t made; /* These two are totals. */
    uint64_t sent;
    bool are_in_flight;
    struct list answers; /* Of puts, which wait until the directory has their blocks. */
};

/* survey.c: a walk through all blocks, a few at a time. */
struct survey {
    bool is_running;
    bool is_timed;
    bool resends;     /* This one tells the directory of all indexed blocks again. */
    bool must_resend; /* The next one must. */
    uint64_t next_bucket;
    /* Each block has been weighed against the members that joined up to this change of the roster.
     */
    uint64_t weighed;
    uint64_t weighing; /* The same, once this survey ends. */
    uint64_t resent_ns;
};

struct listing {
    qs_cache_server *server;
    struct directory *directory;
    struct member self;
    char address[QS_ADDRESS_BYTES];
    uint64_t lifetime_ns;
    struct roster *roster; /* NULL until the first update has succeeded. */
    struct directory_answer *answer;
    struct failure outcome; /* Of the latest update. Its text is empty unless that failed. */
    bool is_failing;        /* No answer waits, and no change hurries the next try. */
    bool is_withdrawn;
    qs_op pause;
    uint64_t new_until_ns;
    uint64_t beat_ns;         /* When a heartbeat last succeeded, */
    uint64_t steady_since_ns; /* and since when none has failed or been late. */
    uint64_t index_checked_ns;
    uint64_t index_epoch;
    struct changes changes;
    struct survey survey;
};

/* listing.c */
/* Checks the node's address against its directory. It may look up a host. */
qs_status listing_check(const qs_cache_server_options *options);
/* Gives the server its listing, which after a failure is still to be closed. */
qs_status listing_open(qs_cache_server *server, const qs_cache_server_options *options);
/* NULL is allowed. */
void listing_close(struct listing *listing);
/*
 * Takes the node out of the roster for good, or marks it as away if it has a disk. The completion
 * follows only if this returns QS_OK.
 */
qs_status listing_withdraw(struct listing *listing, const qs_op_options *options);
/* Queues a change to the index. */
void listing_change(struct listing *listing, uint64_t digest, bool is_present);
/* Answers once the directory has all changes so far, or has failed or taken too long. */
void listing_answer(struct listing *listing, const struct cache_answer *answer,
                    uint64_t deadline_ns);

static inline const struct failure *listing_outcome(const struct listing *listing)
{
    return &listing->outcome;
}

/* survey.c */
/* Indexes a block that has been put, if it needs that. Returns whether it is indexed. */
bool listing_note_block(struct listing *listing, struct block *block, bool has_copies);
void listing_note_loss(struct store *store, struct block *block);
/* Starts or goes on with a survey, if one is due and the directory keeps up. */
void survey_resume(struct listing *listing);

#endif
