/*
 * Matching. An exact tag costs one lookup however much is queued; a mask scans, oldest first. A
 * receive is indexed only once a message passes it by, so messages that come in order cost no
 * lookup at all.
 */
#include "protocol/protocol.h"

void matcher_open(struct matcher *matcher, uint64_t seed)
{
    list_init(&matcher->recent_receives);
    map_init(&matcher->exact_receives, seed);
    map_init(&matcher->messages_by_tag, seed);
    map_init(&matcher->messages_by_source, seed);
    map_init(&matcher->offers, seed);
    map_init(&matcher->fetches, seed);
    for (size_t space = 0; space < QS_SPACES; space++) {
        list_init(&matcher->masked_receives[space]);
        list_init(&matcher->messages[space]);
    }
}

void matcher_close(struct matcher *matcher)
{
    map_destroy(&matcher->exact_receives);
    map_destroy(&matcher->messages_by_tag);
    map_destroy(&matcher->messages_by_source);
    map_destroy(&matcher->offers);
    map_destroy(&matcher->fetches);
}

/* Live peers differ in their handles' indexes, which this leaves alone. The handle is 0 for any. */
static uint64_t source_key(uint64_t peer_handle, unsigned space)
{
    return peer_handle ^ (uint64_t)space << HANDLE_INDEX_BITS;
}

static bool tags_match(uint64_t a, uint64_t b, uint64_t ignored)
{
    return ((a ^ b) & ~ignored) == 0;
}

static size_t count_index(unsigned space, uint64_t tag)
{
    return ((tag + space) * UINT64_C(0x9e3779b97f4a7c15) >> 58) % EXACT_COUNTS;
}

void matcher_post(struct matcher *matcher, struct op *op, uint64_t tag, uint64_t tag_ignore)
{
    matcher->receives_waiting++;
    op->stage = STAGE_POSTED;
    op->tag = tag;
    op->posted.tag_ignore = tag_ignore;
    op->posted.order = 0;
    list_append(&matcher->recent_receives, &op->notice.link);
}

static NOINLINE void index_receive(struct matcher *matcher, struct op *op)
{
    list_remove(&op->notice.link);
    op->posted.order = ++matcher->receives_indexed;
    if (op->posted.tag_ignore) {
        list_append(&matcher->masked_receives[op->space], &op->notice.link);
        return;
    }
    op->posted.entry.ring.next = NULL;
    map_add(&matcher->exact_receives, &op->posted.entry, op->tag,
            source_key(op->peer_handle, op->space));
    matcher->exact_counts[count_index(op->space, op->tag)]++;
    matcher->any_source_receives += op->peer_handle == 0;
}

static NOINLINE void unindex_exact(struct matcher *matcher, struct op *op)
{
    map_remove(&matcher->exact_receives, &op->posted.entry);
    matcher->exact_counts[count_index(op->space, op->tag)]--;
    matcher->any_source_receives -= op->peer_handle == 0;
}

void matcher_unpost(struct matcher *matcher, struct op *op)
{
    matcher->receives_waiting--;
    if (UNLIKELY(op->posted.order != 0) && !op->posted.tag_ignore)
        unindex_exact(matcher, op);
    else
        list_remove_if_linked(&op->notice.link);
    op->stage = STAGE_NONE;
}

static NOINLINE struct op *find_exact(const struct matcher *matcher, const struct peer *peer,
                                      unsigned space, uint64_t tag)
{
    struct op *own = MAP_FIND(&matcher->exact_receives, tag, source_key(peer->slot.handle, space),
                              struct op, posted.entry);
    struct op *any = matcher->any_source_receives == 0
                         ? NULL
                         : MAP_FIND(&matcher->exact_receives, tag, source_key(0, space), struct op,
                                    posted.entry);

    return any && (!own || any->posted.order < own->posted.order) ? any : own;
}

static bool takes(const struct op *op, const struct peer *peer, uint64_t tag)
{
    return tags_match(op->tag, tag, op->posted.tag_ignore) && (op->peer == peer || !op->peer);
}

struct op *matcher_find_receive(struct matcher *matcher, const struct peer *peer, unsigned space,
                                uint64_t tag)
{
    struct op *oldest = UNLIKELY(matcher->exact_counts[count_index(space, tag)] > 0)
                            ? find_exact(matcher, peer, space, tag)
                            : NULL;

    LIST_FOR_EACH (op, &matcher->masked_receives[space], struct op, notice.link) {
        if (oldest && oldest->posted.order < op->posted.order)
            break;
        if (takes(op, peer, tag))
            return op;
    }
    if (oldest)
        return oldest;
    LIST_DRAIN (op, &matcher->recent_receives, struct op, notice.link) {
        if (LIKELY(op->space == space && takes(op, peer, tag)))
            return op;
        index_receive(matcher, op);
    }
    return NULL;
}

bool matcher_may_take(const struct matcher *matcher, unsigned space, uint64_t tag)
{
    if (matcher->receives_waiting == 0)
        return false;
    if (matcher->exact_counts[count_index(space, tag)] > 0 ||
        !list_empty(&matcher->recent_receives))
        return true;
    LIST_FOR_EACH (op, &matcher->masked_receives[space], struct op, notice.link) {
        if (tags_match(op->tag, tag, op->posted.tag_ignore))
            return true;
    }
    return false;
}

void matcher_queue(struct matcher *matcher, struct message *message)
{
    list_append(&matcher->messages[message->space], &message->in_order);
    map_add(&matcher->messages_by_tag, &message->by_tag, message->tag, message->space);
    map_add(&matcher->messages_by_source, &message->by_source, message->tag,
            source_key(message->peer->slot.handle, message->space));
}

void matcher_unqueue(struct matcher *matcher, struct message *message)
{
    list_remove(&message->in_order);
    map_remove(&matcher->messages_by_tag, &message->by_tag);
    map_remove(&matcher->messages_by_source, &message->by_source);
}

NOINLINE struct message *matcher_find_message(const struct matcher *matcher,
                                              const struct peer *peer, unsigned space, uint64_t tag,
                                              uint64_t tag_ignore)
{
    if (!tag_ignore && peer)
        return MAP_FIND(&matcher->messages_by_source, tag, source_key(peer->slot.handle, space),
                        struct message, by_source);
    if (!tag_ignore)
        return MAP_FIND(&matcher->messages_by_tag, tag, space, struct message, by_tag);
    if (peer) {
        LIST_FOR_EACH (message, &peer->messages, struct message, in_peer) {
            if (is_linked(&message->in_order) && message->space == space &&
                tags_match(message->tag, tag, tag_ignore))
                return message;
        }
        return NULL;
    }
    LIST_FOR_EACH (message, &matcher->messages[space], struct message, in_order) {
        if (tags_match(message->tag, tag, tag_ignore))
            return message;
    }
    return NULL;
}
