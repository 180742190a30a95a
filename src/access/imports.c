/*
 * A lane's cache of keys to the peer's memory. An entry that is dropped is simply asked for again.
 */
#include "access/private.h"

/* Beyond this many imports, those with no live keys are dropped, a few for each one that is added.
 */
#define SPARE_IMPORTS 512
#define SWEPT_AT_ONCE 3
#define MAX_IMPORT_KEYS (4 * QS_MAX_RANGES)
#define MAX_IMPORTS_ASKED 64

static struct imported_key *lookup(const struct lane *lane, const struct token *token)
{
    return MAP_FIND(&traffic_of(lane)->imports, token->handle, token->secret[0] ^ token->secret[1],
                    struct imported_key, entry);
}

struct imported_key *import_find(struct lane *lane, const struct token *token)
{
    struct imported_key *imported = lookup(lane, token);

    if (imported)
        list_move_to_end(&traffic_of(lane)->import_list, &imported->link);
    return imported;
}

static void set_state(struct lane *lane, struct imported_key *imported, enum import_state state)
{
    traffic_of(lane)->imports_asked -= imported->state == IMPORT_ASKED;
    imported->state = state;
}

static void free_ranges(struct lane *lane, struct imported_key *imported)
{
    if (imported->count > 1)
        recycler_give(&lane->worker->recycler, imported->ranges,
                      imported->count * sizeof(imported->ranges[0]));
    recycler_give(&lane->worker->recycler, imported->shapes,
                  imported->count * sizeof(imported->shapes[0]));
    imported->shapes = NULL;
    traffic_of(lane)->import_keys -= imported->count;
    imported->count = imported->filled = 0;
    imported->size = 0;
}

void import_drop(struct lane *lane, struct imported_key *imported)
{
    set_state(lane, imported, IMPORT_REFUSED);
    free_ranges(lane, imported);
    map_remove(&traffic_of(lane)->imports, &imported->entry);
    list_remove(&imported->link);
    traffic_of(lane)->import_count--;
    recycler_give(&lane->worker->recycler, imported, sizeof(*imported));
}

static void let_go(struct lane *lane, uint64_t handle)
{
    lane_send(lane, &(struct frame){.type = FRAME_REVOKED, .handle = handle});
}

static bool is_idle(const struct imported_key *imported)
{
    return imported->slices == 0 && imported->state > IMPORT_FILLING;
}

static bool has_live_keys(const struct lane *lane, const struct imported_key *imported)
{
    return imported->state == IMPORT_DIRECT &&
           !(lane->transport->key_is_dead &&
             lane->transport->key_is_dead(lane->channel, imported->ranges->key));
}

/* So the imports of grants that have ended never much outnumber the rest. */
static void sweep(struct lane *lane)
{
    for (int i = 0; i < SWEPT_AT_ONCE && traffic_of(lane)->import_count > SPARE_IMPORTS; i++) {
        struct imported_key *imported =
            LIST_FIRST(&traffic_of(lane)->import_list, struct imported_key, link);

        if (is_idle(imported) && !has_live_keys(lane, imported))
            import_drop(lane, imported);
        else
            list_move_to_end(&traffic_of(lane)->import_list, &imported->link);
    }
}

/* The owner is told, so that it has room for the keys that are wanted now. */
static void trim(struct lane *lane, const struct imported_key *spared)
{
    const struct lane_traffic *traffic = traffic_of(lane);

    LIST_FOR_EACH (imported, &traffic->import_list, struct imported_key, link) {
        if (traffic->import_count <= MAX_IMPORTS && traffic->import_keys <= MAX_IMPORT_KEYS)
            return;
        if (imported == spared || imported->slices > 0 || imported->state == IMPORT_ASKED)
            continue;
        if (imported->count > 0)
            let_go(lane, imported->token.handle);
        import_drop(lane, imported);
    }
}

/* A lane that cannot remember an answer fails, and its successor asks again. */
static struct imported_key *add(struct lane *lane, const struct token *token)
{
    struct imported_key *imported = recycler_take(&lane->worker->recycler, sizeof(*imported));

    if (!imported) {
        lane_fail(lane, OUT_OF_MEMORY);
        return NULL;
    }
    sweep(lane);
    *imported = (struct imported_key){.token = *token, .state = IMPORT_ASKED};
    map_add(&traffic_of(lane)->imports, &imported->entry, token->handle,
            token->secret[0] ^ token->secret[1]);
    list_append(&traffic_of(lane)->import_list, &imported->link);
    traffic_of(lane)->import_count++;
    traffic_of(lane)->imports_asked++;
    trim(lane, imported);
    return imported;
}

bool import_ask(struct lane *lane, const struct token *token)
{
    return traffic_of(lane)->imports_asked < MAX_IMPORTS_ASKED && add(lane, token) &&
           lane_send(lane, &(struct frame){.type = FRAME_ASK_KEYS, .token = *token});
}

const struct remote_range *import_range_at(const struct imported_key *imported, uint64_t offset)
{
    const struct remote_range *first = imported->ranges;

    for (uint32_t count = imported->count; count > 1; count -= count / 2) {
        if (first[count / 2].offset <= offset)
            first += count / 2;
    }
    return first;
}

static void start_filling(struct lane *lane, struct imported_key *imported,
                          const struct frame *frame)
{
    uint32_t count = (uint32_t)frame->keys.count;

    free_ranges(lane, imported);
    imported->access = (unsigned)frame->keys.access;
    imported->guard = (struct guard){frame->keys.guard[0], frame->keys.guard[1],
                                     lane->transport->read_guard ? frame->keys.guard[2] : 0};
    imported->ranges =
        count > 1 ? recycler_take(&lane->worker->recycler, count * sizeof(imported->ranges[0]))
                  : &imported->only_range;
    imported->count = imported->ranges ? count : 0;
    traffic_of(lane)->import_keys += imported->count;
    if (imported->count > 0 && (frame->flags & FRAME_SHAPED) &&
        !(imported->shapes =
              recycler_take(&lane->worker->recycler, count * sizeof(imported->shapes[0]))))
        free_ranges(lane, imported);
    set_state(lane, imported, imported->count > 0 ? IMPORT_FILLING : IMPORT_STREAMED);
    trim(lane, imported);
}

static bool fill(struct imported_key *imported, const struct frame *frame, const uint8_t *entry)
{
    if (!imported->shapes != !(frame->flags & FRAME_SHAPED))
        return false;
    for (const uint8_t *end = entry + frame->payload_size; entry < end;
         entry += wire_key_bytes(frame->flags)) {
        struct remote_range range = {imported->size, wire_load(entry + 8), wire_load(entry),
                                     wire_load(entry + 16)};

        if (imported->filled == imported->count || range.size == 0 ||
            range.size > QS_MAX_SIZE - imported->size ||
            (imported->shapes &&
             !shape_decode(entry + WIRE_KEY_BYTES, &imported->shapes[imported->filled])))
            return false;
        imported->ranges[imported->filled++] = range;
        imported->size += range.size;
    }
    return true;
}

static void refuse(struct lane *lane, struct imported_key *imported, qs_status status)
{
    bool about_access = status == QS_WITHDRAWN || status == QS_EXPIRED || status == QS_DENIED;

    free_ranges(lane, imported);
    imported->refusal = about_access ? status : QS_REVOKED;
    set_state(lane, imported, IMPORT_REFUSED);
}

void take_keys(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    struct imported_key *imported = import_find(lane, &frame->keys.token);

    if (frame->keys.count > QS_MAX_RANGES ||
        frame->payload_size % wire_key_bytes(frame->flags) != 0) {
        lane_violation(lane, "malformed keys");
        return;
    }
    if (!imported && frame->keys.first == 0)
        imported = add(lane, &frame->keys.token);
    if (!imported)
        return;
    transfers_unpark(lane_peer(lane));
    if (frame->status != QS_OK)
        refuse(lane, imported, frame->status);
    else if (frame->keys.first == 0 && imported->state != IMPORT_DIRECT && imported->slices == 0 &&
             !imported->is_forgotten)
        start_filling(lane, imported, frame);
    if (imported->state != IMPORT_FILLING || frame->keys.first != imported->filled)
        return;
    if (!fill(imported, frame, payload))
        lane_violation(lane, "malformed keys");
    else if (imported->filled == imported->count)
        set_state(lane, imported, IMPORT_DIRECT);
}

void take_revoke(struct lane *lane, const struct frame *frame)
{
    struct imported_key *imported = lookup(lane, &frame->token);

    if (imported) {
        refuse(lane, imported, frame->status);
        imported->owes_revoked = imported->slices > 0;
        transfers_unpark(lane_peer(lane));
    }
    if (!imported || !imported->owes_revoked)
        let_go(lane, frame->token.handle);
}

void import_mark_stale(struct lane *lane, struct imported_key *imported)
{
    if (imported->state == IMPORT_DIRECT)
        set_state(lane, imported, IMPORT_STALE);
}

void imports_doubt(struct peer *peer, const struct token *token)
{
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        struct imported_key *imported = lookup(lane, token);

        if (imported && imported->state == IMPORT_DIRECT && imported->slices == 0)
            import_drop(lane, imported);
        else if (imported)
            import_mark_stale(lane, imported);
    }
}

void import_slice_ended(struct lane *lane, struct imported_key *imported)
{
    if (--imported->slices > 0)
        return;
    if (imported->owes_revoked) {
        imported->owes_revoked = false;
        let_go(lane, imported->token.handle);
    }
    if (imported->state == IMPORT_STALE) {
        import_drop(lane, imported);
        transfers_unpark(lane_peer(lane));
    }
}

void imports_forget_offer(struct peer *peer, uint64_t handle)
{
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        struct imported_key *imported = lookup(lane, &(struct token){.handle = handle});
        if (imported && imported->slices == 0)
            import_drop(lane, imported);
    }
}

/* Keys may still be on their way, so the import stays, to refuse them. Any later use goes by the
 * stream. */
static void forget(struct lane *lane, const struct token *token)
{
    struct imported_key *imported = lookup(lane, token);

    if (imported &&
        (imported->slices > 0 || imported->is_forgotten || imported->state == IMPORT_REFUSED))
        return;
    if (!lane->transport->has_nic) {
        if (imported && imported->state == IMPORT_DIRECT)
            import_drop(lane, imported);
        return;
    }
    imported = imported ? imported : add(lane, token);
    if (!imported)
        return;
    free_ranges(lane, imported);
    set_state(lane, imported, IMPORT_STREAMED);
    imported->is_forgotten = true;
    transfers_unpark(lane_peer(lane));
    let_go(lane, token->handle);
    lane_flush(lane);
}

qs_status qs_grant_forget(qs_worker *worker, qs_peer peer, const qs_remote *remote)
{
    struct peer *owner = NULL;
    qs_status status =
        worker && remote ? peer_find(worker, peer, &owner) : fail_null("the worker or the grant");

    if (status != QS_OK)
        return status;
    const struct token token = {remote->token[0], {remote->token[1], remote->token[2]}};
    worker_touch(worker);
    LIST_FOR_EACH (lane, &owner->lanes.all, struct lane, link) {
        if (lane->state == LANE_READY)
            forget(lane, &token);
    }
    return QS_OK;
}

void imports_drop_all(struct lane *lane)
{
    LIST_DRAIN (imported, &traffic_of(lane)->import_list, struct imported_key, link)
        import_drop(lane, imported);
}
