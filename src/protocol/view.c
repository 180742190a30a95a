/*
 * A lane's cache of keys to the peer's memory. An entry that is dropped is simply asked for again.
 */
#include "protocol/protocol.h"

/* Beyond this many views, those with no live keys are dropped, a few for each one that is added. */
#define SPARE_VIEWS 512
#define SWEPT_AT_ONCE 3
#define MAX_VIEW_KEYS (4 * QS_MAX_RANGES)
#define MAX_VIEWS_ASKED 64

static struct view *lookup(const struct lane *lane, const struct token *token)
{
    return MAP_FIND(&lane->traffic.views, token->handle, token->secret[0] ^ token->secret[1],
                    struct view, entry);
}

struct view *view_find(struct lane *lane, const struct token *token)
{
    struct view *view = lookup(lane, token);

    if (view)
        list_move_to_end(&lane->traffic.view_list, &view->link);
    return view;
}

static void set_state(struct lane *lane, struct view *view, enum view_state state)
{
    lane->traffic.views_asked -= view->state == VIEW_ASKED;
    view->state = state;
}

static void free_ranges(struct lane *lane, struct view *view)
{
    if (view->count > 1)
        recycler_give(&lane->worker->host.recycler, view->ranges,
                      view->count * sizeof(view->ranges[0]));
    lane->traffic.view_keys -= view->count;
    view->count = view->filled = 0;
    view->size = 0;
}

void view_drop(struct lane *lane, struct view *view)
{
    set_state(lane, view, VIEW_REFUSED);
    free_ranges(lane, view);
    map_remove(&lane->traffic.views, &view->entry);
    list_remove(&view->link);
    lane->traffic.view_count--;
    recycler_give(&lane->worker->host.recycler, view, sizeof(*view));
}

static void let_go(struct lane *lane, uint64_t handle)
{
    lane_send(lane, &(struct frame){.type = FRAME_REVOKED, .handle = handle});
}

static bool is_idle(const struct view *view)
{
    return view->slices == 0 && view->state != VIEW_ASKED && view->state != VIEW_FILLING;
}

static bool has_live_keys(const struct lane *lane, const struct view *view)
{
    return view->state == VIEW_DIRECT &&
           !(lane->transport->key_is_dead &&
             lane->transport->key_is_dead(lane->channel, view->ranges->key));
}

/* So the views of grants that have ended never much outnumber the rest. */
static void sweep(struct lane *lane)
{
    for (int i = 0; i < SWEPT_AT_ONCE && lane->traffic.view_count > SPARE_VIEWS; i++) {
        struct view *view = LIST_FIRST(&lane->traffic.view_list, struct view, link);

        if (is_idle(view) && !has_live_keys(lane, view))
            view_drop(lane, view);
        else
            list_move_to_end(&lane->traffic.view_list, &view->link);
    }
}

/* The owner is told, so that it has room for the keys that are wanted now. */
static void trim(struct lane *lane, const struct view *spared)
{
    const struct lane_traffic *traffic = &lane->traffic;

    LIST_FOR_EACH (view, &traffic->view_list, struct view, link) {
        if (traffic->view_count <= MAX_VIEWS && traffic->view_keys <= MAX_VIEW_KEYS)
            return;
        if (view == spared || view->slices > 0 || view->state == VIEW_ASKED)
            continue;
        if (view->count > 0)
            let_go(lane, view->token.handle);
        view_drop(lane, view);
    }
}

/* A lane that cannot remember an answer fails, and its successor asks again. */
static struct view *add(struct lane *lane, const struct token *token)
{
    struct view *view = recycler_take(&lane->worker->host.recycler, sizeof(*view));

    if (!view) {
        lane_fail(lane, fail_with(QS_NO_RESOURCES));
        return NULL;
    }
    sweep(lane);
    *view = (struct view){.token = *token, .state = VIEW_ASKED};
    map_add(&lane->traffic.views, &view->entry, token->handle, token->secret[0] ^ token->secret[1]);
    list_append(&lane->traffic.view_list, &view->link);
    lane->traffic.view_count++;
    lane->traffic.views_asked++;
    trim(lane, view);
    return view;
}

bool view_ask(struct lane *lane, const struct token *token)
{
    return lane->traffic.views_asked < MAX_VIEWS_ASKED && add(lane, token) &&
           lane_send(lane, &(struct frame){.type = FRAME_ASK_KEYS, .token = *token});
}

const struct remote_range *view_range_at(const struct view *view, uint64_t offset)
{
    const struct remote_range *first = view->ranges;

    for (uint32_t count = view->count; count > 1; count -= count / 2) {
        if (first[count / 2].offset <= offset)
            first += count / 2;
    }
    return first;
}

static void start_filling(struct lane *lane, struct view *view, const struct frame *frame)
{
    uint32_t count = (uint32_t)frame->keys.count;

    free_ranges(lane, view);
    view->access = (unsigned)frame->keys.access;
    view->ranges =
        count > 1 ? recycler_take(&lane->worker->host.recycler, count * sizeof(view->ranges[0]))
                  : &view->only_range;
    view->count = view->ranges ? count : 0;
    lane->traffic.view_keys += view->count;
    set_state(lane, view, view->count > 0 ? VIEW_FILLING : VIEW_STREAMED);
    trim(lane, view);
}

static bool fill(struct view *view, const uint8_t *entry, uint32_t count)
{
    for (; count > 0; count--, entry += WIRE_KEY_BYTES) {
        struct remote_range range = {view->size, wire_load(entry + 8), wire_load(entry),
                                     wire_load(entry + 16)};

        if (view->filled == view->count || range.size == 0 || range.size > QS_MAX_SIZE - view->size)
            return false;
        view->ranges[view->filled++] = range;
        view->size += range.size;
    }
    return true;
}

static void refuse(struct lane *lane, struct view *view, qs_status status)
{
    bool about_access = status == QS_WITHDRAWN || status == QS_EXPIRED || status == QS_DENIED;

    free_ranges(lane, view);
    view->refusal = about_access ? status : QS_REVOKED;
    set_state(lane, view, VIEW_REFUSED);
}

void take_keys(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    struct view *view = view_find(lane, &frame->keys.token);

    if (frame->keys.count > QS_MAX_RANGES || frame->payload_size % WIRE_KEY_BYTES != 0) {
        lane_violation(lane, "malformed keys");
        return;
    }
    if (!view && frame->keys.first == 0)
        view = add(lane, &frame->keys.token);
    if (!view)
        return;
    protocol_unpark(lane->peer);
    if (frame->status != QS_OK)
        refuse(lane, view, frame->status);
    else if (frame->keys.first == 0 && view->state != VIEW_DIRECT && !view->owes_revoked &&
             !view->is_forgotten)
        start_filling(lane, view, frame);
    if (view->state != VIEW_FILLING || frame->keys.first != view->filled)
        return;
    if (!fill(view, payload, frame->payload_size / WIRE_KEY_BYTES))
        lane_violation(lane, "malformed keys");
    else if (view->filled == view->count)
        set_state(lane, view, VIEW_DIRECT);
}

void take_revoke(struct lane *lane, const struct frame *frame)
{
    struct view *view = lookup(lane, &frame->token);

    if (view) {
        refuse(lane, view, frame->status);
        view->owes_revoked = view->slices > 0;
        protocol_unpark(lane->peer);
    }
    if (!view || !view->owes_revoked)
        let_go(lane, frame->token.handle);
}

void view_slice_ended(struct lane *lane, struct view *view)
{
    if (--view->slices == 0 && view->owes_revoked) {
        view->owes_revoked = false;
        let_go(lane, view->token.handle);
    }
}

void views_forget_offer(struct peer *peer, uint64_t handle)
{
    LIST_FOR_EACH (lane, &peer->lanes, struct lane, link) {
        struct view *view = lookup(lane, &(struct token){.handle = handle});
        if (view && view->slices == 0)
            view_drop(lane, view);
    }
}

/* Keys may still be on their way, so the view stays, to refuse them. Any later use goes by the
 * stream. */
static void forget(struct lane *lane, const struct token *token)
{
    struct view *view = lookup(lane, token);

    if (view && (view->slices > 0 || view->is_forgotten || view->state == VIEW_REFUSED))
        return;
    if (!lane->transport->holder_must_let_go) {
        if (view && view->state == VIEW_DIRECT)
            view_drop(lane, view);
        return;
    }
    view = view ? view : add(lane, token);
    if (!view)
        return;
    free_ranges(lane, view);
    set_state(lane, view, VIEW_STREAMED);
    view->is_forgotten = true;
    protocol_unpark(lane->peer);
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
    LIST_FOR_EACH (lane, &owner->lanes, struct lane, link) {
        if (lane->state == LANE_READY)
            forget(lane, &token);
    }
    return QS_OK;
}

void views_drop_all(struct lane *lane)
{
    LIST_DRAIN (view, &lane->traffic.view_list, struct view, link)
        view_drop(lane, view);
}
