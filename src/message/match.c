/*
 * The receives that wait for messages. A new one joins a plain list, so messages that come in order
 * cost no lookup. It is hashed once a message passes it by, under the bits of its tag that count.
 * A message then costs a lookup for exact tags and one for each different mask, however many
 * receives share them. With very many masks a search takes several polls: see backlog.c.
 */
#include "message/private.h"

/* The most receives that one message can have to index. Past this, a new receive indexes one. */
#define MAX_RECENT_RECEIVES 4096
#define LOOKUP_STEPS 8

/* The indexed receives of one space that have the same `tag_ignore`. */
struct mask {
    struct slot slot;
    struct link in_space;
    uint64_t first_order; /* None of its receives is older. */
    uint64_t first_tag;
    uint64_t common_bits; /* That count, and in which all its receives are like the first. */
    uint64_t tag_ignore;
    uint32_t count;
    struct map_entry by_value;
};

void matcher_open(qs_worker *worker, uint64_t seed)
{
    struct matcher *matcher = &worker->messages->matcher;
    struct map *maps[] = {&matcher->receives,         &matcher->masks_by_value,
                          &matcher->messages_by_tag,  &matcher->messages_by_source,
                          &matcher->messages_by_mask, &matcher->offers,
                          &matcher->fetches};

    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_init(maps[i], seed);
    list_init(&matcher->turns);
    table_init(&matcher->masks, HANDLE_MESSAGE, sizeof(struct mask), 0); /* No handle leaves. */
    for (struct match_space *space = matcher->spaces; space < matcher->spaces + QS_SPACES;
         space++) {
        space->worker = worker;
        list_init(&space->recent_receives);
        list_init(&space->masks);
        list_init(&space->messages);
        list_init(&space->backlog);
    }
}

void matcher_close(struct matcher *matcher)
{
    table_destroy(&matcher->masks);
    map_destroy(&matcher->receives);
    map_destroy(&matcher->masks_by_value);
    map_destroy(&matcher->messages_by_tag);
    map_destroy(&matcher->messages_by_source);
    map_destroy(&matcher->messages_by_mask);
    map_destroy(&matcher->offers);
    map_destroy(&matcher->fetches);
}

static size_t count_index(unsigned space, uint64_t tag)
{
    return ((tag + space) * UINT64_C(0x9e3779b97f4a7c15) >> 58) % EXACT_COUNTS;
}

/* The mask is NULL for exact tags. */
static uint64_t group_of(const struct mask *mask, unsigned space)
{
    return mask ? QS_SPACES + (mask->slot.handle & HANDLE_INDEX_MASK) : space;
}

static bool takes(const struct op *op, const struct peer *peer, uint64_t tag)
{
    return tags_match(op->tag, tag, posted_of(op)->tag_ignore) &&
           (op_peer(op) == peer || !op_peer(op));
}

/* NULL if out of memory. */
static struct mask *join_mask(struct matcher *matcher, const struct op *op)
{
    struct match_space *space = &matcher->spaces[op->space];
    uint64_t tag_ignore = posted_of(op)->tag_ignore;
    struct mask *mask =
        MAP_FIND(&matcher->masks_by_value, tag_ignore, op->space, struct mask, by_value);

    if (!mask) {
        mask = table_add(&matcher->masks);
        if (!mask)
            return NULL;
        *mask = (struct mask){.slot = mask->slot,
                              .first_order = matcher->receive_order + 1,
                              .first_tag = op->tag,
                              .common_bits = ~tag_ignore,
                              .tag_ignore = tag_ignore};
        map_add(&matcher->masks_by_value, &mask->by_value, tag_ignore, op->space);
        list_append(&space->masks, &mask->in_space);
        space->mask_count++;
    }
    mask->common_bits &= ~(mask->first_tag ^ op->tag);
    mask->count++;
    return mask;
}

static void leave_mask(struct matcher *matcher, struct match_space *space, struct mask *mask)
{
    if (--mask->count > 0)
        return;
    if (space->search.next_mask == mask)
        space->search.next_mask = LIST_NEXT(&space->masks, mask, struct mask, in_space);
    space->mask_count--;
    list_remove(&mask->in_space);
    map_remove(&matcher->masks_by_value, &mask->by_value);
    table_remove(&matcher->masks, &mask->slot);
}

/* Indexes a space's oldest recent receive. Returns false, and leaves it, if out of memory. */
static NOINLINE bool index_oldest(struct matcher *matcher, struct match_space *space)
{
    struct op *op = LIST_FIRST(&space->recent_receives, struct op, completion.link);
    struct search *paused = &space->search;

    posted_of(op)->mask = posted_of(op)->tag_ignore ? join_mask(matcher, op) : NULL;
    if (posted_of(op)->tag_ignore && !posted_of(op)->mask)
        return false;
    list_remove(&op->completion.link);
    posted_of(op)->order = ++matcher->receive_order;
    posted_of(op)->entry.ring.next = NULL;
    map_add(&matcher->receives, &posted_of(op)->entry, op->tag & ~posted_of(op)->tag_ignore,
            source_key(op->peer_handle, group_of(posted_of(op)->mask, op->space)));
    matcher->exact_counts[count_index(op->space, op->tag)] += !posted_of(op)->mask;
    matcher->any_source_receives += op->peer_handle == 0;
    matcher->receives_indexed++;
    /* A search that is paused may have passed this receive's mask already. */
    if (paused->peer && !paused->oldest && takes(op, paused->peer, paused->tag))
        paused->oldest = op;
    return true;
}

static NOINLINE void unindex(struct matcher *matcher, struct op *op)
{
    struct match_space *space = &matcher->spaces[op->space];

    map_remove(&matcher->receives, &posted_of(op)->entry);
    if (posted_of(op)->mask)
        leave_mask(matcher, space, posted_of(op)->mask);
    else
        matcher->exact_counts[count_index(op->space, op->tag)]--;
    matcher->any_source_receives -= op->peer_handle == 0;
    matcher->receives_indexed--;
    if (space->search.oldest == op)
        space->search = (struct search){0};
}

void matcher_post(struct matcher *matcher, struct op *op, uint64_t tag, uint64_t tag_ignore)
{
    struct match_space *space = &matcher->spaces[op->space];

    op_enter(op, STAGE_POSTED);
    op->tag = tag;
    posted_of(op)->tag_ignore = tag_ignore;
    posted_of(op)->order = 0;
    list_append(&space->recent_receives, &op->completion.link);
    if (UNLIKELY(++matcher->receives_waiting - matcher->receives_indexed > MAX_RECENT_RECEIVES))
        index_oldest(matcher, space);
}

void receive_unpost(struct op *op)
{
    struct matcher *matcher = &op->worker->messages->matcher;

    matcher->receives_waiting--;
    if (UNLIKELY(posted_of(op)->order != 0))
        unindex(matcher, op);
    else
        list_remove_if_linked(&op->completion.link);
    op_enter(op, STAGE_NONE);
}

static struct op *older(struct op *a, struct op *b)
{
    return !a || (b && posted_of(b)->order < posted_of(a)->order) ? b : a;
}

static struct op *first_under(const struct matcher *matcher, uint64_t tag, uint64_t source)
{
    return op_of_room(MAP_FIND(&matcher->receives, tag, source, struct posted, entry));
}

static NOINLINE struct op *look_up(const struct matcher *matcher, const struct peer *peer,
                                   uint64_t group, uint64_t tag)
{
    struct op *own = first_under(matcher, tag, source_key(peer->slot.handle, group));

    if (matcher->any_source_receives == 0)
        return own;
    return older(own, first_under(matcher, tag, source_key(0, group)));
}

static struct op *find_exact(const struct matcher *matcher, const struct peer *peer, unsigned space,
                             uint64_t tag)
{
    return UNLIKELY(matcher->exact_counts[count_index(space, tag)] > 0)
               ? look_up(matcher, peer, space, tag)
               : NULL;
}

/* If one cannot be indexed, the younger ones must not be either. */
static COLD struct op *scan_recent(struct match_space *space, const struct peer *peer, uint64_t tag)
{
    LIST_FOR_EACH (op, &space->recent_receives, struct op, completion.link) {
        if (takes(op, peer, tag))
            return op;
    }
    return NULL;
}

static struct op *find_recent(struct matcher *matcher, struct match_space *space,
                              const struct peer *peer, uint64_t tag)
{
    LIST_DRAIN (op, &space->recent_receives, struct op, completion.link) {
        if (LIKELY(takes(op, peer, tag)))
            return op;
        matcher->steps++;
        if (UNLIKELY(!index_oldest(matcher, space)))
            return scan_recent(space, peer, tag);
    }
    return NULL;
}

static bool mask_may_take(const struct mask *mask, uint64_t tag)
{
    return ((mask->first_tag ^ tag) & mask->common_bits) == 0;
}

static struct search search_start(const struct matcher *matcher, const struct peer *peer,
                                  unsigned space, uint64_t tag)
{
    return (struct search){peer, tag,
                           LIST_FIRST(&matcher->spaces[space].masks, struct mask, in_space),
                           find_exact(matcher, peer, space, tag)};
}

/* Returns false if the poll's steps ran out first. */
static bool search_on(struct matcher *matcher, struct match_space *space, struct search *search)
{
    for (unsigned passed = 0; search->next_mask; passed++) {
        const struct mask *mask = search->next_mask;
        bool may_take = mask_may_take(mask, search->tag);

        if (search->oldest && posted_of(search->oldest)->order < mask->first_order)
            break;
        if (passed >= MATCH_FREE_STEPS && !match_spend(space, may_take ? LOOKUP_STEPS : 1))
            return false;
        if (may_take)
            search->oldest = older(search->oldest, look_up(matcher, search->peer, group_of(mask, 0),
                                                           search->tag & ~mask->tag_ignore));
        matcher->steps++;
        search->next_mask = LIST_NEXT(&space->masks, mask, struct mask, in_space);
    }
    if (!search->oldest)
        search->oldest = find_recent(matcher, space, search->peer, search->tag);
    return true;
}

static NOINLINE struct match find_among_masks(struct matcher *matcher, const struct peer *peer,
                                              unsigned space, uint64_t tag)
{
    if (matcher->spaces[space].backlog_count > 0)
        return (struct match){NULL, false};
    struct search search = search_start(matcher, peer, space, tag);
    bool is_settled = search_on(matcher, &matcher->spaces[space], &search);

    return (struct match){is_settled ? search.oldest : NULL, is_settled};
}

struct match matcher_find_receive(struct matcher *matcher, const struct peer *peer, unsigned space,
                                  uint64_t tag)
{
    struct match_space *own = &matcher->spaces[space];

    if (UNLIKELY(own->mask_count | own->backlog_count))
        return find_among_masks(matcher, peer, space, tag);
    struct op *exact = find_exact(matcher, peer, space, tag);
    return (struct match){exact ? exact : find_recent(matcher, own, peer, tag), true};
}

struct match matcher_search_for(struct matcher *matcher, const struct message *message)
{
    struct match_space *space = &matcher->spaces[message->space];
    struct search search = space->search.peer
                               ? space->search
                               : search_start(matcher, message->peer, message->space, message->tag);

    space->search = (struct search){0};
    if (search_on(matcher, space, &search))
        return (struct match){search.oldest, true};
    space->search = search;
    return (struct match){NULL, false};
}

bool matcher_may_take(const struct matcher *matcher, unsigned space, uint64_t tag)
{
    const struct match_space *own = &matcher->spaces[space];

    if (matcher->receives_waiting == 0)
        return false;
    if (matcher->exact_counts[count_index(space, tag)] > 0 || !list_empty(&own->recent_receives) ||
        own->mask_count > MATCH_FREE_STEPS)
        return true;
    LIST_FOR_EACH (mask, &own->masks, struct mask, in_space) {
        if (mask_may_take(mask, tag))
            return true;
    }
    return false;
}
