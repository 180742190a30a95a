/*
 * A binding is one lane's keys to a grant or an offer, on the owner's side. It is a hold: the
 * memory is not quiet until the holder has let go and the keys are dead, or the lane is.
 */
#include "protocol/protocol.h"

#define LONG_KEYS_BACKLOG_BYTES (2 * MIB)

enum binding_state {
    BINDING_EXPOSING,
    BINDING_PUBLISHED,
    BINDING_REVOKING, /* Waiting for the holder's word. */
    BINDING_CONCEALING
};

struct binding {
    struct hold hold;
    struct map_entry entry;
    struct link link;
    struct exposure exposure;
    struct token token;
    enum binding_state state;
    bool is_wanted_again; /* Its holder let go, and asked again before the keys were dead. */
};

static struct binding *find(const struct lane *lane, uint64_t handle)
{
    return MAP_FIND(&lane->traffic.bindings, handle, 0, struct binding, entry);
}

static void set_state(struct binding *binding, enum binding_state state)
{
    if (binding->state == BINDING_EXPOSING)
        binding->hold.lane->traffic.keys_owed -= binding->exposure.count;
    binding->state = state;
}

static void drop(struct binding *binding)
{
    struct lane *lane = binding->hold.lane;

    set_state(binding, BINDING_CONCEALING);
    map_remove(&lane->traffic.bindings, &binding->entry);
    list_remove(&binding->link);
    lane->traffic.binding_count--;
    hold_drop(&binding->hold);
    recycler_give(&lane->worker->host.recycler, binding, sizeof(*binding));
}

/* With QS_OK, this tells the holder to use the stream. */
static void send_no_keys(struct lane *lane, const struct token *token, qs_status status)
{
    lane_send(lane, &(struct frame){.type = FRAME_KEYS, .status = status, .keys.token = *token});
}

static void publish(struct binding *binding)
{
    struct lane *lane = binding->hold.lane;
    const struct exposure *exposure = &binding->exposure;

    set_state(binding, BINDING_PUBLISHED);
    if (lane->transport->direct_writes && (exposure->access & QS_ACCESS_WRITE))
        lane->traffic.owes_receipt = true;
    for (uint32_t first = 0; first < exposure->count; first += WIRE_KEYS_PER_FRAME) {
        uint32_t count = (uint32_t)min_u64(exposure->count - first, WIRE_KEYS_PER_FRAME);
        struct frame frame = {.type = FRAME_KEYS,
                              .payload_size = count * WIRE_KEY_BYTES,
                              .keys = {binding->token, exposure->access, exposure->count, first}};
        uint8_t *entry = lane_send(lane, &frame);

        for (uint32_t i = 0; entry && i < count; i++, entry += WIRE_KEY_BYTES) {
            const struct segment *segment = &exposure->segments[first + i];
            wire_store(entry, (uintptr_t)segment->address);
            wire_store(entry + 8, segment->size);
            wire_store(entry + 16, lane->transport->key(exposure, segment));
        }
    }
}

static void conceal(struct binding *binding)
{
    struct lane *lane = binding->hold.lane;

    set_state(binding, BINDING_CONCEALING);
    if (lane->state == LANE_READY && lane->transport->conceal(lane->channel, &binding->exposure,
                                                              grant_refusal(binding->hold.op)))
        drop(binding);
}

static void stop(struct hold *hold)
{
    struct binding *binding = CONTAINER_OF(hold, struct binding, hold);
    qs_status refusal = grant_refusal(hold->op);

    if (binding->state == BINDING_CONCEALING)
        return;
    if (binding->state == BINDING_EXPOSING) {
        send_no_keys(hold->lane, &binding->token, refusal);
    } else if (hold->lane->transport->holder_must_let_go && !(hold->op->flags & OP_HOLDER_LET_GO)) {
        set_state(binding, BINDING_REVOKING);
        lane_send(
            hold->lane,
            &(struct frame){.type = FRAME_REVOKE, .status = refusal, .token = binding->token});
        return;
    }
    conceal(binding);
}

void take_revoked(struct lane *lane, uint64_t handle)
{
    struct binding *binding = find(lane, handle);

    if (binding && binding->state != BINDING_CONCEALING)
        conceal(binding);
}

void on_concealed(struct exposure *exposure)
{
    struct binding *binding = CONTAINER_OF(exposure, struct binding, exposure);
    struct lane *lane = binding->hold.lane;
    const struct token token = binding->token;
    bool is_wanted_again = binding->is_wanted_again;

    drop(binding);
    if (is_wanted_again && lane->state == LANE_READY)
        take_ask_keys(lane, &token);
}

void on_exposed(struct exposure *exposure, bool available)
{
    struct binding *binding = CONTAINER_OF(exposure, struct binding, exposure);

    if (available) {
        publish(binding);
        return;
    }
    send_no_keys(binding->hold.lane, &binding->token, QS_OK);
    drop(binding);
}

static void bind_keys(struct lane *lane, struct op *op, const struct token *token)
{
    struct binding *binding = NULL;

    if (op->segment_count > 0 && lane->traffic.binding_count < CHANNEL_MAX_EXPOSURES)
        binding = recycler_take(&lane->worker->host.recycler, sizeof(*binding));
    if (!binding) {
        send_no_keys(lane, token, QS_OK);
        return;
    }
    *binding = (struct binding){.exposure = {op->segments, op->segment_count, grant_access(op)},
                                .token = *token};
    hold_take(&binding->hold, op, lane, stop);
    map_add(&lane->traffic.bindings, &binding->entry, token->handle, 0);
    list_append(&lane->traffic.binding_list, &binding->link);
    lane->traffic.binding_count++;
    lane->traffic.keys_owed += op->segment_count;
    enum expose_result result = lane->transport->expose(lane->channel, &binding->exposure);
    if (result != EXPOSE_PENDING)
        on_exposed(&binding->exposure, result == EXPOSE_DONE);
}

/* Keys that nobody asked for go only where there is one range, and where they push out none. */
void bindings_push(struct op *op, const struct token *token)
{
    struct peer *peer = op->peer;
    bool is_offer = op->notice.kind == QS_EVENT_SEND;

    if (op->segment_count != 1)
        return;
    LIST_FOR_EACH (lane, &peer->lanes, struct lane, link) {
        if (lane->state != LANE_READY || !lane->transport->expose ||
            lane->traffic.binding_count >= MAX_VIEWS ||
            !(lane->transport->direct_writes || (grant_access(op) & QS_ACCESS_READ)))
            continue;
        /* An offer of one slice has no use for a second lane. */
        if (is_offer && lane != peer->primary && op->capacity <= lane_slice_bytes(lane))
            continue;
        bind_keys(lane, op, token);
        if (!is_offer)
            lane_flush(lane); /* The grant itself may travel by other means. */
    }
}

void take_ask_keys(struct lane *lane, const struct token *token)
{
    struct op *op = NULL;
    qs_status status = grant_find(lane->peer, token, &op);
    struct binding *binding = find(lane, token->handle);

    if (status != QS_OK || !lane->transport->expose ||
        (op->segment_count > 1 &&
         spool_unsent(&lane->control) + (uint64_t)lane->traffic.keys_owed * WIRE_KEY_BYTES >
             LONG_KEYS_BACKLOG_BYTES))
        send_no_keys(lane, token, status);
    else if (!binding)
        bind_keys(lane, op, token);
    else if (binding->state == BINDING_PUBLISHED)
        publish(binding);
    else if (binding->state == BINDING_CONCEALING)
        binding->is_wanted_again = true;
}

void bindings_drop_all(struct lane *lane)
{
    LIST_DRAIN (binding, &lane->traffic.binding_list, struct binding, link)
        drop(binding);
}
