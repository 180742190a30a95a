/* What the matcher's own files share: match.c, queue.c and backlog.c. */
#ifndef PROTOCOL_MATCH_H
#define PROTOCOL_MATCH_H

#include "protocol/protocol.h"

/* A step is about the work of passing one mask. This many take some tens of microseconds. */
#define MATCH_STEPS_IN_POLL 16384
/* Every message may pass this many masks or probes, so that with few of them none is put off. */
#define MATCH_FREE_STEPS 8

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

/* match.c: as matcher_find_receive(), for the first of a backlog. It goes on where it stopped. */
struct match matcher_search_for(struct matcher *matcher, const struct message *message);

/* backlog.c */
void backlog_remove(struct message *message);

#endif
