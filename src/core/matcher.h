/* The protocol's queues of receives that wait for messages, and messages that wait for receives. */
#ifndef CORE_MATCHER_H
#define CORE_MATCHER_H

#include "base/map.h"
#include "base/table.h"
#include "base/timer.h"

#include <quiesce/quiesce.h>

#define EXACT_COUNTS 64
#define MESSAGE_INDEXES 16

/* How far a search for the oldest receive that takes one message has come. */
struct search {
    const struct peer *peer; /* The message's sender. NULL if no search is under way. */
    uint64_t tag;
    struct mask *next_mask;
    struct op *oldest; /* Of those found so far. */
};

/* One space of tags. Spaces never match each other, and never wait for each other. */
struct match_space {
    struct list recent_receives; /* Not indexed yet, and younger than all that are. */
    uint32_t mask_count;
    uint32_t backlog_count;
    struct list masks;             /* Of the indexed receives, oldest first. */
    struct list messages;          /* That no receive takes, oldest first. */
    struct message *last_put_back; /* Among those, or NULL. */
    struct list backlog;           /* Messages that have yet to be matched, oldest first. */
    struct search search;          /* For the first of those. */
    struct timer backlog_timer;
    qs_worker *worker;
    uint64_t steps_left; /* What matching may still do */
    uint64_t round;      /* in this poll. */
};

/* The queued messages of one space, hashed by what one mask leaves of their tags. */
struct message_index {
    uint64_t tag_ignore; /* Zero if it is not in use. */
    uint8_t space;
    bool by_source;
    uint32_t count;
    struct message *last; /* It has this and all older ones. NULL if it has none. */
    uint64_t last_used;   /* By the matcher's `steps`. */
};

struct matcher {
    uint32_t receives_waiting;
    uint32_t receives_indexed;
    uint32_t exact_counts[EXACT_COUNTS]; /* By a few bits of the tag, to spare most lookups. */
    struct match_space spaces[QS_SPACES];
    struct map receives; /* By the tag's bits that count, and peer, space and mask. */
    uint64_t receive_order;
    uint32_t any_source_receives; /* Among the indexed ones. */
    struct table masks;
    struct map masks_by_value;

    uint64_t arrivals;
    struct map messages_by_tag;
    struct map messages_by_source;
    struct map messages_by_mask; /* The entries of all the indexes. */
    struct message_index indexes[MESSAGE_INDEXES];
    uint64_t optional_bytes; /* In backlogs, of messages that came without credit. */
    uint64_t steps;          /* Masks, receives and messages that searches have passed. */

    struct map offers;  /* Unmatched or claimed, by peer and the sender's handle. */
    struct map fetches; /* Receives that matched one, by the same. */
};

#endif
