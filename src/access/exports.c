/*
 * An exported key lets one lane reach a grant or an offer of this side's. It is a hold: the
 * memory is not quiet until the keys are dead, or the lane is. A NIC's key that dies while it is in
 * use costs the lane, so the holder is first asked to let go, and has the fence's grace for that.
 */
#include "access/private.h"

#define LONG_KEYS_BACKLOG_BYTES (2 * MIB)
/* A service's peer polls. Up to this size, copying its message costs less than registering it. */
#define MAX_COPIED_OFFER_BYTES (512 * KIB)

enum export_state {
    EXPORT_EXPOSING,
    EXPORT_PUBLISHED,
    EXPORT_REVOKING, /* Waiting for the holder's word. */
    EXPORT_CONCEALING,
    EXPORT_DEAD /* It is no hold any more, and waits for the holder's word before its keys are
                   reused. */
};

struct exported_key {
    struct hold hold;
    struct map_entry entry;
    struct link link;
    struct exposure exposure;
    struct token token;
    enum export_state state;
    uint64_t offered_bytes;
    uint64_t patience_ends_ns; /* Zero until concealing it has outlasted a grace. */
    bool is_wanted_again;      /* Its holder let go, and asked again before the keys were dead. */
};

static struct exported_key *find(const struct lane *lane, uint64_t handle)
{
    return MAP_FIND(&traffic_of(lane)->exports, handle, 0, struct exported_key, entry);
}

static unsigned keys_flags(const struct exposure *exposure)
{
    return exposure->segments->shape ? FRAME_SHAPED : 0;
}

static uint32_t keys_size(const struct exposure *exposure)
{
    return exposure->count * wire_key_bytes(keys_flags(exposure));
}

static void set_state(struct exported_key *exported, enum export_state state)
{
    if (exported->state == EXPORT_EXPOSING)
        traffic_of(exported->hold.lane)->keys_owed -= keys_size(&exported->exposure);
    exported->state = state;
}

static void drop(struct exported_key *exported)
{
    struct lane *lane = exported->hold.lane;

    set_state(exported, EXPORT_CONCEALING);
    map_remove(&traffic_of(lane)->exports, &exported->entry);
    list_remove(&exported->link);
    traffic_of(lane)->export_count--;
    traffic_of(lane)->offered_bytes -= exported->offered_bytes;
    if (exported->hold.op)
        hold_drop(&exported->hold);
    recycler_give(&lane->worker->recycler, exported, sizeof(*exported));
}

/* With QS_OK, this tells the holder to use the stream. */
static void send_no_keys(struct lane *lane, const struct token *token, qs_status status)
{
    lane_send(lane, &(struct frame){.type = FRAME_KEYS, .status = status, .keys.token = *token});
}

static void encode_key(const struct lane *lane, const struct exposure *exposure, uint32_t number,
                       uint8_t *entry)
{
    const struct segment *segment = &exposure->segments[number];
    struct remote_key key = lane->transport->key(exposure, number);

    wire_store(entry, key.address);
    wire_store(entry + 8, segment->size);
    wire_store(entry + 16, key.key);
    if (segment->shape)
        shape_encode(segment->shape, entry + WIRE_KEY_BYTES);
}

static void publish(struct exported_key *exported)
{
    struct lane *lane = exported->hold.lane;
    const struct exposure *exposure = &exported->exposure;
    unsigned flags = keys_flags(exposure);
    uint32_t entry_bytes = wire_key_bytes(flags);

    set_state(exported, EXPORT_PUBLISHED);
    if (lane->transport->direct_writes && (exposure->access & QS_ACCESS_WRITE))
        traffic_of(lane)->owes_receipt = true;
    for (uint32_t first = 0, count = 0; first < exposure->count; first += count) {
        count = (uint32_t)min_u64(exposure->count - first, WIRE_MAX_KEYS_BYTES / entry_bytes);
        struct frame frame = {
            .type = FRAME_KEYS,
            .flags = (uint8_t)flags,
            .payload_size = count * entry_bytes,
            .keys = {exported->token,
                     exposure->access,
                     exposure->count,
                     first,
                     {exposure->guard.address, exposure->guard.key, exposure->guard.value}}};
        uint8_t *entry = lane_send(lane, &frame);

        for (uint32_t i = 0; entry && i < count; i++, entry += entry_bytes)
            encode_key(lane, exposure, first + i, entry);
    }
}

static void finish_concealing(struct exported_key *exported)
{
    if (!exported->exposure.is_held) {
        drop(exported);
        return;
    }
    set_state(exported, EXPORT_DEAD);
    hold_drop(&exported->hold);
}

static void conceal(struct exported_key *exported)
{
    struct lane *lane = exported->hold.lane;
    const struct op *op = exported->hold.op;
    qs_status reason = op && op->state != OP_RUNNING ? grant_refusal(op) : QS_AGAIN;

    set_state(exported, EXPORT_CONCEALING);
    if (lane->state == LANE_READY &&
        lane->transport->conceal(lane->channel, &exported->exposure, reason))
        finish_concealing(exported);
}

static void stop(struct hold *hold)
{
    struct exported_key *exported = CONTAINER_OF(hold, struct exported_key, hold);
    qs_status refusal = grant_refusal(hold->op);

    if (exported->state == EXPORT_CONCEALING)
        return;
    if (exported->state == EXPORT_EXPOSING) {
        send_no_keys(hold->lane, &exported->token, refusal);
    } else if (hold->lane->transport->has_nic && !(hold->op->flags & OP_HOLDER_LET_GO)) {
        set_state(exported, EXPORT_REVOKING);
        lane_send(
            hold->lane,
            &(struct frame){.type = FRAME_REVOKE, .status = refusal, .token = exported->token});
        if (!exported->exposure.guard.value)
            return;
    }
    conceal(exported);
}

/* Resetting the lane hurries only what waits for the path. Anything else gets a lane timeout. */
uint64_t export_force(struct hold *hold)
{
    struct exported_key *exported = CONTAINER_OF(hold, struct exported_key, hold);
    const qs_worker_options *options = &hold->lane->worker->options;

    if (hold->stop != stop)
        return 0;
    if (exported->state == EXPORT_REVOKING) {
        exported->exposure.is_held = true;
        conceal(exported);
        return options->fence_grace_ns;
    }
    if (exported->exposure.awaits_path)
        return 0;
    if (exported->patience_ends_ns == 0)
        exported->patience_ends_ns = hold->lane->worker->now_ns + options->lane_timeout_ns;
    return exported->patience_ends_ns -
           min_u64(exported->patience_ends_ns, hold->lane->worker->now_ns);
}

void take_revoked(struct lane *lane, uint64_t handle)
{
    struct exported_key *exported = find(lane, handle);

    if (!exported)
        return;
    exported->exposure.is_held = false;
    if (exported->state != EXPORT_CONCEALING)
        conceal(exported);
}

void export_take_concealed(struct channel *channel, struct exposure *exposure)
{
    struct exported_key *exported = CONTAINER_OF(exposure, struct exported_key, exposure);
    struct lane *lane = channel->owner;
    const struct token token = exported->token;
    bool is_wanted_again = exported->is_wanted_again;

    finish_concealing(exported);
    if (is_wanted_again && lane->state == LANE_READY)
        take_ask_keys(lane, &token);
}

void export_take_exposed(struct channel *channel, struct exposure *exposure, bool available)
{
    struct exported_key *exported = CONTAINER_OF(exposure, struct exported_key, exposure);

    if (available) {
        publish(exported);
        return;
    }
    send_no_keys(channel->owner, &exported->token, QS_OK);
    drop(exported);
}

static void export_keys(struct lane *lane, struct op *op, const struct token *token)
{
    struct exported_key *exported = NULL;

    if (op_bytes(op)->count > 0 && traffic_of(lane)->export_count < CHANNEL_MAX_EXPOSURES)
        exported = recycler_take(&lane->worker->recycler, sizeof(*exported));
    if (!exported) {
        send_no_keys(lane, token, QS_OK);
        return;
    }
    bool is_offer = op->completion.kind == QS_EVENT_SEND;
    bool prefers_stream =
        is_offer && op->space >= QS_USER_SPACES && op_bytes(op)->size <= MAX_COPIED_OFFER_BYTES;
    *exported = (struct exported_key){
        .exposure = {op_bytes(op)->segments, op_bytes(op)->count, grant_access(op),
                     prefers_stream && !(op->flags & OP_ON_GPU), op->flags & OP_ON_GPU},
        .token = *token,
        .offered_bytes = is_offer ? op_bytes(op)->size : 0};
    traffic_of(lane)->offered_bytes += exported->offered_bytes;
    hold_take(&exported->hold, op, lane, stop);
    map_add(&traffic_of(lane)->exports, &exported->entry, token->handle, 0);
    list_append(&traffic_of(lane)->export_list, &exported->link);
    traffic_of(lane)->export_count++;
    traffic_of(lane)->keys_owed += keys_size(&exported->exposure);
    enum expose_result result = lane->transport->expose(lane->channel, &exported->exposure);
    if (result != EXPOSE_PENDING)
        export_take_exposed(lane->channel, &exported->exposure, result == EXPOSE_DONE);
}

/* A lone long offer is shared out among the lanes. In a stream of them, each has one lane. */
unsigned exports_plan(const struct op *offer)
{
    struct lane *primary = op_peer(offer)->primary;
    const struct scatter_list *bytes = op_bytes(offer);
    const struct lane *best = NULL;
    uint64_t least = UINT64_MAX;
    uint64_t offered_bytes = 0;

    if (!primary || bytes->count != 1 || bytes->size > lane_window_bytes(primary))
        return 0;
    LIST_FOR_EACH (lane, &op_peer(offer)->lanes.all, struct lane, link) {
        if (lane->state != LANE_READY || lane_rank(lane) != lane_rank(primary))
            continue;
        uint64_t load = lane_load(lane, traffic_of(lane)->offered_bytes, bytes->segments);
        offered_bytes += traffic_of(lane)->offered_bytes;
        if (load < least || (load == least && lane == primary)) {
            least = load;
            best = lane;
        }
    }
    return best && (offered_bytes > 0 || bytes->size <= lane_slice_bytes(best))
               ? lane_place(best) + 1
               : 0;
}

/*
 * Keys that nobody asked for go only where there is one range, and where they push out none. A
 * grant may outlive wide lanes, and its owner may not poll again, so it has keys on narrow ones
 * too.
 */
void exports_push(struct op *op, const struct token *token, unsigned keyed_lane)
{
    struct peer *peer = op_peer(op);
    bool is_offer = op->completion.kind == QS_EVENT_SEND;

    if (op_bytes(op)->count != 1 || op_awaits_stream(op))
        return;
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        if (lane->state != LANE_READY || !lane->transport->expose || !peer->primary ||
            lane->transport->rank < peer->primary->transport->rank ||
            traffic_of(lane)->export_count >= MAX_IMPORTS ||
            spool_unsent(&lane->output.control) > LONG_KEYS_BACKLOG_BYTES ||
            !(lane->transport->direct_writes || (grant_access(op) & QS_ACCESS_READ)))
            continue;
        if (is_offer && (keyed_lane ? lane_place(lane) + 1 != keyed_lane
                                    : lane_rank(lane) < lane_rank(peer->primary)))
            continue;
        export_keys(lane, op, token);
        /* A grant may travel by other means, and an offer does by the primary lane. */
        if (!is_offer || lane != peer->primary)
            lane_flush(lane);
    }
}

void take_ask_keys(struct lane *lane, const struct token *token)
{
    struct op *op = NULL;
    qs_status status = grant_find(lane_peer(lane), token, &op);
    struct exported_key *exported = find(lane, token->handle);

    if (status != QS_OK || !lane->transport->expose ||
        (op_bytes(op)->count > 1 &&
         spool_unsent(&lane->output.control) + traffic_of(lane)->keys_owed >
             LONG_KEYS_BACKLOG_BYTES))
        send_no_keys(lane, token, status);
    else if (!exported)
        export_keys(lane, op, token);
    else if (exported->state == EXPORT_PUBLISHED)
        publish(exported);
    else if (exported->state == EXPORT_CONCEALING)
        exported->is_wanted_again = true;
}

void exports_drop_all(struct lane *lane)
{
    LIST_DRAIN (exported, &traffic_of(lane)->export_list, struct exported_key, link)
        drop(exported);
}
