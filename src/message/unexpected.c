/* Keeping messages that came before their receives. One function frees them, in any state. */
#include "message/private.h"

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
        message->long_payload = recycler_take(&worker->recycler, message->size);
        if (UNLIKELY(!message->long_payload))
            return NULL;
    }
    worker->stats.unexpected_bytes += wire_cost(message->size);
    return (uint8_t *)message_payload(message);
}

struct message *message_store(struct peer *peer, const struct frame *frame, const uint8_t *payload,
                              bool is_optional)
{
    qs_worker *worker = peer->worker;
    struct message *message = table_add(&worker->messages->stored);

    if (UNLIKELY(!message))
        return NULL;
    message->arrival = ++worker->messages->matcher.arrivals;
    message->arrived_ns = worker->now_ns;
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
        message->keyed_lane = (uint8_t)frame->message.keyed_lane;
        message->offer = (struct map_entry){0};
        map_add(&worker->messages->matcher.offers, &message->offer, peer->slot.handle,
                frame->message.handle);
    } else {
        uint8_t *room = message_make_room(message);

        if (UNLIKELY(!room)) {
            table_remove(&worker->messages->stored, &message->slot);
            return NULL;
        }
        copy_bytes(room, payload, message->size);
    }
    list_append(&mail_of(peer)->messages, &message->in_peer);
    if (LIKELY(message->holds_credit))
        credit_hold(peer, message_payload_size(message), message->urgent);
    return message;
}

qs_status message_find_claimed(qs_worker *worker, qs_message handle, struct message **message)
{
    *message = table_find(&worker->messages->stored, handle.id);
    if (*message && !is_linked(&(*message)->in_order) && (*message)->delivery != DELIVERY_FETCHING)
        return QS_OK;
    return FAIL(QS_STALE,
                "that message is received, put back, discarded or closed; stop using its handle");
}

void message_release_credit(struct message *message)
{
    if (UNLIKELY(!message->holds_credit)) {
        if (!peer_is_up(message->peer)) /* This may be all that keeps it. */
            peer_serve_soon(message->peer);
    } else {
        credit_release(message->peer, message_payload_size(message), message->urgent);
    }
    message->holds_credit = false;
}

void message_free(struct message *message)
{
    qs_worker *worker = message->peer->worker;

    if (is_linked(&message->in_order))
        matcher_unqueue(&worker->messages->matcher, message);
    if (message->offered && map_holds(&message->offer))
        map_remove(&worker->messages->matcher.offers, &message->offer);
    if (message_payload_size(message) > WIRE_FREE_BYTES)
        recycler_give(&worker->recycler, message->long_payload, message->size);
    list_remove(&message->in_peer);
    worker->stats.unexpected_bytes -= wire_cost(message_payload_size(message));
    message_release_credit(message);
    table_remove(&worker->messages->stored, &message->slot);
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
    map_remove(&message->peer->worker->messages->matcher.offers, &message->offer);
}

void take_withdraw(struct peer *peer, uint64_t handle)
{
    struct matcher *matcher = &peer->worker->messages->matcher;
    struct message *message =
        MAP_FIND(&matcher->offers, peer->slot.handle, handle, struct message, offer);
    struct op *op =
        op_of_room(MAP_FIND(&matcher->fetches, peer->slot.handle, handle, struct fetch, entry));

    if (message)
        void_offer(message, QS_WITHDRAWN);
    if (op)
        op_end(op, QS_WITHDRAWN);
    imports_forget_offer(peer, handle);
}

uint32_t messages_drop(struct peer *peer, enum drop_scope scope)
{
    uint32_t dropped = 0;

    LIST_FOR_EACH (message, &mail_of(peer)->messages, struct message, in_peer) {
        bool goes = scope == DROP_ALL || (scope == DROP_UNCLAIMED && is_linked(&message->in_order));

        /* A service's message belongs to a task of its sender's, which has ended and says so. */
        bool is_dead = message->space >= QS_USER_SPACES && is_linked(&message->in_order);

        dropped += message->status == QS_OK && (goes || message->offered) && !is_dead &&
                   message->delivery == DELIVERY_NONE;
        if (goes || is_dead)
            message_free(message);
        else if (message->offered && message->status == QS_OK)
            void_offer(message, peer->ending.cause);
    }
    return dropped;
}

bool messages_are_held(const struct peer *peer, enum peer_holding what)
{
    if (what != HOLDS_CLAIMS)
        return what == HOLDS_BACKLOG ? mail_of(peer)->backlog_count > 0
                                     : !list_empty(&mail_of(peer)->messages);
    LIST_FOR_EACH (message, &mail_of(peer)->messages, struct message, in_peer) {
        /* A service's message is as good as claimed: its sender waits for an answer. */
        if (!is_linked(&message->in_order) || message->space >= QS_USER_SPACES)
            return true;
    }
    return false;
}

void decline_offer(struct peer *peer, uint64_t handle)
{
    imports_forget_offer(peer, handle);
    association_send(
        peer, &(struct frame){.type = FRAME_FINISH, .status = QS_DISCARDED, .handle = handle});
}
