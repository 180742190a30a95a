/* The queues of receives that wait for messages, and of messages that wait for receives. */
#ifndef MESSAGE_MATCH_H
#define MESSAGE_MATCH_H

#include "access/access.h"

#define EXACT_COUNTS 64
#define MESSAGE_INDEXES 16
/* Calls arrive in this space. Their senders take turns, so that none waits behind another's. */
#define TURN_SPACE QS_USER_SPACES
/* A step is about the work of passing one mask. This many take some tens of microseconds. */
#define MATCH_STEPS_IN_POLL 16384
/* Every message may pass this many masks or probes, so that with few of them none is put off. */
#define MATCH_FREE_STEPS 8

/* How far a receive with QS_RETURNABLE has come with a stored message. */
enum delivery {
    DELIVERY_NONE,
    DELIVERY_FETCHING,
    DELIVERY_FETCHED, /* Only the receiver's buffer has the bytes now. */
    DELIVERY_COPIED
};

/* A message that came before its receive. It is whole here, or only offered. */
struct message {
    struct slot slot;
    struct link in_order; /* In its space's queue or backlog. Unlinked while it is claimed. */
    struct map_entry by_tag;
    struct map_entry by_source;
    struct index_entry *entries; /* In the indexes of masks. */
    uint64_t arrival;            /* Its place in the order. */
    uint64_t arrived_ns;
    struct link in_peer;
    struct peer *peer;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    uint8_t space;
    qs_status status; /* Why a claimed offer can no longer be fetched. */
    bool with_data;
    bool offered;
    bool urgent;
    bool holds_credit;
    bool in_backlog;
    bool is_optional; /* It is dropped unless a posted receive takes its bytes. */
    bool was_put_back;
    uint8_t delivery;
    uint8_t keyed_lane; /* From its OFFER. */
    union {
        uint8_t short_payload[WIRE_FREE_BYTES];
        uint8_t *long_payload;
        struct map_entry offer; /* Its second key is the sender's handle. */
    };
};

/* What a receive or a probe has in its room while it waits for a message. */
struct posted {
    uint64_t tag_ignore;
    uint64_t order; /* Zero until it is indexed. */
    struct map_entry entry;
    struct mask *mask;
    uint64_t used, least_room; /* With OP_MANY. */
};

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
    struct list turns;       /* The peers that have messages queued in TURN_SPACE. */
    uint64_t optional_bytes; /* In backlogs, of messages that came without credit. */
    uint64_t steps;          /* Masks, receives and messages that searches have passed. */

    struct map offers;  /* Unmatched or claimed, by peer and the sender's handle. */
    struct map fetches; /* Receives that matched one, by the same. */
};

/* The result of a search for the oldest posted receive or probe that takes a message. */
struct match {
    struct op *op;   /* NULL if there is none, or if the search is not settled. */
    bool is_settled; /* If not, the message must go to the backlog. */
};

static inline struct posted *posted_of(const struct op *op)
{
    return OP_ROOM(op, struct posted);
}

static inline bool tags_match(uint64_t a, uint64_t b, uint64_t ignored)
{
    return ((a ^ b) & ~ignored) == 0;
}

/*
 * A key for a peer within a group, such as a space or a mask. Live peers differ in their handles'
 * indexes, which this leaves alone. The handle is 0 for any.
 */
static inline uint64_t source_key(uint64_t peer_handle, uint64_t group)
{
    return peer_handle ^ group << HANDLE_INDEX_BITS;
}

static inline void match_allow(struct match_space *space, uint64_t steps)
{
    space->round = space->worker->round;
    space->steps_left = steps;
}

/* Returns false if this poll has done enough matching in the space. */
static inline bool match_spend(struct match_space *space, uint64_t steps)
{
    if (space->round != space->worker->round)
        match_allow(space, MATCH_STEPS_IN_POLL);
    if (space->steps_left == 0)
        return false;
    space->steps_left -= min_u64(space->steps_left, steps);
    return true;
}

/* match.c */
void matcher_open(qs_worker *worker, uint64_t seed);
void matcher_close(struct matcher *matcher);
void matcher_post(struct matcher *matcher, struct op *op, uint64_t tag, uint64_t tag_ignore);
struct match matcher_find_receive(struct matcher *matcher, const struct peer *peer, unsigned space,
                                  uint64_t tag);
/* The same, for the first of a backlog. It goes on where it stopped. */
struct match matcher_search_for(struct matcher *matcher, const struct message *message);
/* False only if no posted receive or probe takes it, whatever the peer. It looks nothing up. */
bool matcher_may_take(const struct matcher *matcher, unsigned space, uint64_t tag);

/* queue.c */
void matcher_queue(struct matcher *matcher, struct message *message);
/* Takes it out of the queue or the backlog. */
void matcher_unqueue(struct matcher *matcher, struct message *message);
/* The oldest queued message that such a receive takes. The peer is NULL for any. */
struct message *matcher_find_message(struct matcher *matcher, const struct peer *peer,
                                     unsigned space, uint64_t tag, uint64_t tag_ignore);

/* backlog.c */
/* Has a new message meet the posted receives and probes, now or in later polls. */
void backlog_add(struct message *message);
void backlog_remove(struct message *message);
/* backlog_add() for an old one, in its place. It matches nothing yet, so op_end() may call it. */
void backlog_put_back(struct message *message);
/* Matches those now, before a new receive can take a younger one. */
void backlog_settle_put_back(struct match_space *space);

#endif
