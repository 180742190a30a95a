/*
 * The queue of messages that no receive has taken. Each is hashed by its tag, and by its tag and
 * sender. A mask that has to search far more than once gets an index of its own, which grows only
 * as far as its searches reach. So each message is passed once for a mask, and then looked up.
 */
#include "message/private.h"

/* A search looks at this many messages before it turns to an index. */
#define GLANCE 16
/* Making an entry and dropping it again costs about as much as passing this many messages. */
#define ENTRY_STEPS 16

/* A message's place in one index. */
struct index_entry {
    struct map_entry entry;
    struct message *message;
    struct message_index *index;
    struct index_entry *next; /* Of the same message. */
};

/* What a receive or a probe asks for. The peer is NULL for any. */
struct wanted {
    const struct peer *peer;
    unsigned space;
    uint64_t tag;
    uint64_t tag_ignore;
};

static struct message *before(struct matcher *matcher, const struct message *message)
{
    return list_item(&matcher->spaces[message->space].messages, message->in_order.previous,
                     offsetof(struct message, in_order));
}

static struct message *after(const struct list *messages, const struct message *message)
{
    return message ? LIST_NEXT(messages, message, struct message, in_order)
                   : LIST_FIRST(messages, struct message, in_order);
}

static uint64_t index_key(const struct matcher *matcher, const struct message_index *index,
                          const struct peer *peer)
{
    return source_key(index->by_source ? peer->slot.handle : 0,
                      (uint64_t)(index - matcher->indexes));
}

/* Adds it as the youngest. NULL if out of memory. */
static struct index_entry *index_add(struct matcher *matcher, struct message_index *index,
                                     struct message *message)
{
    struct index_entry *made = recycler_take(&message->peer->worker->recycler, sizeof(*made));

    if (!made)
        return NULL;
    *made = (struct index_entry){.message = message, .index = index, .next = message->entries};
    message->entries = made;
    index->count++;
    map_add(&matcher->messages_by_mask, &made->entry, message->tag & ~index->tag_ignore,
            index_key(matcher, index, message->peer));
    return made;
}

/* Where the message's list of entries has the one for this index, or else its end. */
static struct index_entry **entry_in(const struct message_index *index, struct message *message)
{
    struct index_entry **place = &message->entries;

    while (*place && (*place)->index != index)
        place = &(*place)->next;
    return place;
}

static void index_remove(struct matcher *matcher, struct index_entry **place)
{
    struct index_entry *gone = *place;

    *place = gone->next;
    if (gone->index->last == gone->message)
        gone->index->last = before(matcher, gone->message);
    gone->index->count--;
    map_remove(&matcher->messages_by_mask, &gone->entry);
    recycler_give(&gone->message->peer->worker->recycler, gone, sizeof(*gone));
}

static void index_empty(struct matcher *matcher, struct message_index *index)
{
    while (index->last) {
        struct index_entry **place = entry_in(index, index->last);

        if (*place)
            index_remove(matcher, place);
        else
            index->last = before(matcher, index->last);
    }
}

static uint64_t arrival_by_tag(const struct map_entry *entry)
{
    return CONTAINER_OF(entry, struct message, by_tag)->arrival;
}

static uint64_t arrival_by_source(const struct map_entry *entry)
{
    return CONTAINER_OF(entry, struct message, by_source)->arrival;
}

static uint64_t arrival_by_mask(const struct map_entry *entry)
{
    return CONTAINER_OF(entry, struct index_entry, entry)->message->arrival;
}

/* Moves a key's last entry to its place by age. `older` is an older entry of any key, or NULL. */
static void sort_entry(struct map *map, struct map_entry *entry, struct map_entry *older,
                       uint64_t (*arrival_of)(const struct map_entry *))
{
    uint64_t arrival = arrival_of(entry);

    if (arrival_of(CONTAINER_OF(entry->ring.previous, struct map_entry, ring)) <= arrival)
        return;
    bool has_same_key = older && older->key[0] == entry->key[0] && older->key[1] == entry->key[1];
    struct map_entry *younger = has_same_key ? older : map_first(map, entry->key[0], entry->key[1]);
    while (arrival_of(younger) < arrival)
        younger = CONTAINER_OF(younger->ring.next, struct map_entry, ring);
    map_move_before(map, entry, younger);
}

/* Moves the message that was queued last to its place by age. Those put back come in runs. */
static COLD void sort_message(struct matcher *matcher, struct message *message)
{
    struct match_space *space = &matcher->spaces[message->space];
    struct message *older = space->last_put_back;

    list_remove(&message->in_order);
    if (older && older->arrival > message->arrival)
        older = NULL;
    while (after(&space->messages, older)->arrival < message->arrival)
        older = after(&space->messages, older);
    link_before(&after(&space->messages, older)->in_order, &message->in_order);
    space->last_put_back = message;
    sort_entry(&matcher->messages_by_tag, &message->by_tag, older ? &older->by_tag : NULL,
               arrival_by_tag);
    sort_entry(&matcher->messages_by_source, &message->by_source, older ? &older->by_source : NULL,
               arrival_by_source);
    for (size_t i = 0; i < MESSAGE_INDEXES; i++) {
        struct message_index *index = &matcher->indexes[i];

        if (index->space != message->space || !index->last ||
            index->last->arrival < message->arrival)
            continue;
        struct index_entry *made = index_add(matcher, index, message);
        if (made)
            sort_entry(&matcher->messages_by_mask, &made->entry,
                       older ? &(*entry_in(index, older))->entry : NULL, arrival_by_mask);
        else
            index_empty(matcher, index);
    }
}

void matcher_queue(struct matcher *matcher, struct message *message)
{
    list_append(&matcher->spaces[message->space].messages, &message->in_order);
    map_add(&matcher->messages_by_tag, &message->by_tag, message->tag, message->space);
    map_add(&matcher->messages_by_source, &message->by_source, message->tag,
            source_key(message->peer->slot.handle, message->space));
    if (message->space == TURN_SPACE && mail_of(message->peer)->turn_count++ == 0)
        list_append(&matcher->turns, &mail_of(message->peer)->turn);
    const struct message *previous = before(matcher, message);
    if (UNLIKELY(previous && previous->arrival > message->arrival))
        sort_message(matcher, message);
}

void matcher_unqueue(struct matcher *matcher, struct message *message)
{
    struct match_space *space = &matcher->spaces[message->space];

    if (UNLIKELY(message->in_backlog)) {
        backlog_remove(message);
        return;
    }
    while (UNLIKELY(message->entries))
        index_remove(matcher, &message->entries);
    if (UNLIKELY(space->last_put_back == message))
        space->last_put_back = before(matcher, message);
    list_remove(&message->in_order);
    if (message->space == TURN_SPACE && --mail_of(message->peer)->turn_count == 0)
        list_remove(&mail_of(message->peer)->turn);
    map_remove(&matcher->messages_by_tag, &message->by_tag);
    map_remove(&matcher->messages_by_source, &message->by_source);
}

static bool is_wanted(const struct message *message, const struct wanted *wanted)
{
    return tags_match(message->tag, wanted->tag, wanted->tag_ignore) &&
           (!wanted->peer || message->peer == wanted->peer) && message->space == wanted->space &&
           is_linked(&message->in_order) && !message->in_backlog;
}

/* Goes through the sender's messages, or else the space's. False if it reached the limit first. */
static bool scan(struct matcher *matcher, const struct wanted *wanted, uint64_t limit,
                 struct message **found)
{
    const struct list *list =
        wanted->peer ? &mail_of(wanted->peer)->messages : &matcher->spaces[wanted->space].messages;
    size_t offset =
        wanted->peer ? offsetof(struct message, in_peer) : offsetof(struct message, in_order);
    struct link *link = list->ends.next;
    uint64_t passed = 0;

    for (; (*found = list_item(list, link, offset)) && !is_wanted(*found, wanted);
         link = link->next) {
        if (passed++ == limit)
            break;
    }
    matcher->steps += passed;
    return passed <= limit;
}

/*
 * The index for a search, or NULL if it must scan this time. An index gives way to another only
 * once scans have cost as much since its last use as it would to make again, so that more masks
 * than indexes cannot keep pushing each other out.
 */
static struct message_index *index_for(struct matcher *matcher, const struct wanted *wanted)
{
    struct message_index *spare = NULL;
    uint64_t spare_from = UINT64_MAX;

    for (size_t i = 0; i < MESSAGE_INDEXES; i++) {
        struct message_index *index = &matcher->indexes[i];
        uint64_t free_from = index->last_used + (uint64_t)index->count * ENTRY_STEPS;

        if (index->tag_ignore == wanted->tag_ignore && index->space == wanted->space &&
            index->by_source == (wanted->peer != NULL))
            return index;
        if (free_from < spare_from) {
            spare = index;
            spare_from = free_from;
        }
    }
    if (spare && spare_from <= matcher->steps) {
        index_empty(matcher, spare);
        *spare = (struct message_index){wanted->tag_ignore, (uint8_t)wanted->space,
                                        wanted->peer != NULL, .last_used = matcher->steps};
    }
    return NULL;
}

/* False if out of memory. */
static bool look_up(struct matcher *matcher, struct message_index *index,
                    const struct wanted *wanted, struct message **found)
{
    const struct list *messages = &matcher->spaces[wanted->space].messages;
    struct index_entry *known =
        MAP_FIND(&matcher->messages_by_mask, wanted->tag & ~wanted->tag_ignore,
                 index_key(matcher, index, wanted->peer), struct index_entry, entry);

    *found = known ? known->message : after(messages, index->last);
    for (; *found && !is_wanted(*found, wanted); *found = after(messages, *found)) {
        if (!index_add(matcher, index, *found))
            return false;
        index->last = *found;
        matcher->steps++;
    }
    index->last_used = matcher->steps;
    return true;
}

static struct message *find_masked(struct matcher *matcher, const struct wanted *wanted)
{
    struct message *found = NULL;

    if (list_empty(&matcher->spaces[wanted->space].messages) ||
        scan(matcher, wanted, GLANCE, &found))
        return found;
    struct message_index *index = index_for(matcher, wanted);
    if (!index || !look_up(matcher, index, wanted, &found))
        scan(matcher, wanted, UINT64_MAX, &found);
    return found;
}

/* The first message of the sender whose turn it is, or if that has none, the oldest of any. */
static struct message *find_in_turn(struct matcher *matcher, struct wanted wanted)
{
    struct message *oldest = find_masked(matcher, &wanted);

    if (!oldest)
        return NULL;
    struct message_peer *next = CONTAINER_OF(matcher->turns.ends.next, struct message_peer, turn);
    list_move_to_end(&matcher->turns, &next->turn);
    wanted.peer = &next->base.peer;
    struct message *found = oldest->peer == wanted.peer ? NULL : find_masked(matcher, &wanted);
    return found ? found : oldest;
}

NOINLINE struct message *matcher_find_message(struct matcher *matcher, const struct peer *peer,
                                              unsigned space, uint64_t tag, uint64_t tag_ignore)
{
    if (UNLIKELY(matcher->spaces[space].backlog_count > 0))
        backlog_settle_put_back(&matcher->spaces[space]);
    if (tag_ignore && !peer && space == TURN_SPACE)
        return find_in_turn(matcher, (struct wanted){NULL, space, tag, tag_ignore});
    if (tag_ignore)
        return find_masked(matcher, &(struct wanted){peer, space, tag, tag_ignore});
    if (peer)
        return MAP_FIND(&matcher->messages_by_source, tag, source_key(peer->slot.handle, space),
                        struct message, by_source);
    return MAP_FIND(&matcher->messages_by_tag, tag, space, struct message, by_tag);
}
