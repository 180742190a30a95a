/* Keeping messages that came before their receives. One function frees them, in any state. */
#include "protocol/protocol.h"

uint64_t message_payload_size(const struct message *message)
{
    return message->offered || message->delivery == DELIVERY_FETCHED ? 0 : message->size;
}

const uint8_t *message_payload(const struct message *message)
{
    return message->size > WIRE_FREE_BYTES ? message->long_payload : message->short_payload;
}

uint8_t *message_make_room(struct message *message)
{
    qs_worker *worker = message->peer->worker;

    if (message->size > WIRE_FREE_BYTES) {
        message->long_payload = recycler_take(&worker->host.recycler, message->size);
        if (UNLIKELY(!message->long_payload))
            return NULL;
    }
    worker->stats.unexpected_bytes += wire_cost(message->size);
    return (uint8_t *)message_payload(message);
}

static void hold_credit(struct message *message)
{
    struct peer *peer = message->peer;

    peer->urgent_held += message->urgent;
    peer->held.count += !message->urgent;
    peer->held.bytes += wire_cost(message_payload_size(message));
}

struct message *message_store(struct peer *peer, const struct frame *frame, const uint8_t *payload,
                              bool is_optional)
{
    qs_worker *worker = peer->worker;
    struct message *message = table_add(&worker->messages);

    if (UNLIKELY(!message))
        return NULL;
    message->arrival = ++worker->matcher.arrivals;
    message->peer = peer;
    message->tag = frame->message.tag;
    message->data = frame->message.data;
    message->size = frame->message.size;
    message->space = frame->space;
    message->status = QS_OK;
    message->with_data = frame->flags & FRAME_WITH_DATA;
    message->offered = frame->type == FRAME_OFFER;
    message->urgent = frame->flags & FRAME_URGENT;
    message->holds_credit = !is_optional;
    message->is_optional = is_optional;
    message->was_put_back = false;
    message->delivery = DELIVERY_NONE;
    if (message->offered) {
        message->offer = (struct map_entry){0};
        map_add(&worker->matcher.offers, &message->offer, peer->slot.handle, frame->message.handle);
    } else {
        uint8_t *room = message_make_room(message);

        if (UNLIKELY(!room)) {
            table_remove(&worker->messages, &message->slot);
            return NULL;
        }
        copy_bytes(room, payload, message->size);
    }
    list_append(&peer->messages, &message->in_peer);
    if (LIKELY(message->holds_credit))
        hold_credit(message);
    return message;
}

qs_status message_find_claimed(qs_worker *worker, qs_message handle, struct message **message)
{
    *message = table_find(&worker->messages, handle.id);
    if (*message && !is_linked(&(*message)->in_order) && (*message)->delivery != DELIVERY_FETCHING)
        return QS_OK;
    return FAIL(QS_STALE,
                "that message is received, put back, discarded or closed; stop using its handle");
}

void message_release_credit(struct message *message)
{
    if (UNLIKELY(!message->holds_credit)) {
        if (message->peer->state != PEER_UP) /* This may be all that keeps it. */
            peer_mark_dirty(message->peer);
    } else if (UNLIKELY(message->urgent)) {
        message->peer->urgent_held--;
        peer_mark_dirty(message->peer);
    } else {
        credit_release(message->peer, message_payload_size(message));
    }
    message->holds_credit = false;
}

void message_free(struct message *message)
{
    qs_worker *worker = message->peer->worker;

    if (is_linked(&message->in_order))
        matcher_unqueue(&worker->matcher, message);
    if (message->offered && map_holds(&message->offer))
        map_remove(&worker->matcher.offers, &message->offer);
    if (message_payload_size(message) > WIRE_FREE_BYTES)
        recycler_give(&worker->host.recycler, message->long_payload, message->size);
    list_remove(&message->in_peer);
    worker->stats.unexpected_bytes -= wire_cost(message_payload_size(message));
    message_release_credit(message);
    table_remove(&worker->messages, &message->slot);
}

void message_discard(struct message *message)
{
    if (message->offered && message->status == QS_OK)
        decline_offer(message->peer, message->offer.key[1]);
    message_free(message);
}

/* A claimed one stays, so that whoever claimed it hears why it is gone. */
static void void_offer(struct message *message, qs_status why)
{
    if (is_linked(&message->in_order) || message->delivery == DELIVERY_FETCHING) {
        message_free(message);
        return;
    }
    message->status = why;
    map_remove(&message->peer->worker->matcher.offers, &message->offer);
}

void take_withdraw(struct peer *peer, uint64_t handle)
{
    struct matcher *matcher = &peer->worker->matcher;
    struct message *message =
        MAP_FIND(&matcher->offers, peer->slot.handle, handle, struct message, offer);
    struct op *op = MAP_FIND(&matcher->fetches, peer->slot.handle, handle, struct op, moving.fetch);

    if (message)
        void_offer(message, QS_WITHDRAWN);
    if (op)
        op_end(op, QS_WITHDRAWN);
    views_forget_offer(peer, handle);
}

uint32_t protocol_drop_messages(struct peer *peer, enum drop_scope scope)
{
    uint32_t dropped = 0;

    LIST_FOR_EACH (message, &peer->messages, struct message, in_peer) {
        bool goes = scope == DROP_ALL || (scope == DROP_UNCLAIMED && is_linked(&message->in_order));

        /* A service's message belongs to a task of its sender's, which has ended and says so. */
        bool is_dead = message->space >= QS_USER_SPACES && is_linked(&message->in_order);

        dropped += message->status == QS_OK && (goes || message->offered) && !is_dead &&
                   message->delivery == DELIVERY_NONE;
        if (goes || is_dead)
            message_free(message);
        else if (message->offered && message->status == QS_OK)
            void_offer(message, peer->cause);
    }
    return dropped;
}

bool protocol_has_claims(const struct peer *peer)
{
    LIST_FOR_EACH (message, &peer->messages, struct message, in_peer) {
        /* A service's message is as good as claimed: its sender waits for an answer. */
        if (!is_linked(&message->in_order) || message->space >= QS_USER_SPACES)
            return true;
    }
    return false;
}
