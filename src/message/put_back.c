/*
 * Receives that can be undone. With QS_RETURNABLE a message stays stored, as a claimed one does,
 * while it is fetched and after it has been received. It so keeps its place in the order and pins
 * its peer. Its credit goes back when it matches, as for any receive.
 */
#include "base/ranges.h"
#include "message/private.h"

/* Whoever had the message's handle no longer has a say. */
static void renew_handle(struct message *message)
{
    if (handle_is_usable(handle_after(message->slot.handle), HANDLE_MESSAGE))
        message->slot.handle = handle_after(message->slot.handle);
}

static void put_back(struct message *message)
{
    renew_handle(message);
    message->delivery = DELIVERY_NONE;
    backlog_put_back(message);
}

static void hand_to_caller(struct op *op, struct message *message, enum delivery delivery)
{
    message->delivery = (uint8_t)delivery;
    op->flags |= QS_CLAIM;
    op->extra.claimed = message->slot.handle;
}

void returnable_match(struct op *op, struct message *message)
{
    if (is_linked(&message->in_order))
        matcher_unqueue(&op->worker->messages->matcher, message);
    message_release_credit(message);
    renew_handle(message);
    if (message->offered) {
        message->delivery = DELIVERY_FETCHING;
        OP_ROOM(op, struct fetch)->message = message->slot.handle;
    } else {
        hand_to_caller(op, message, DELIVERY_COPIED);
    }
}

static bool leaves_offer_standing(const struct op *op)
{
    return peer_is_up(op_peer(op)) &&
           (op->status == QS_CANCELLED || op->status == QS_TIMED_OUT ||
            op->status == QS_NO_RESOURCES || op->status == QS_UNREACHABLE);
}

bool returnable_finish(struct op *op)
{
    struct message *message =
        table_find(&op->worker->messages->stored, OP_ROOM(op, struct fetch)->message);

    if (!message) /* Its sender has withdrawn it, or gone. */
        return false;
    if (leaves_offer_standing(op)) {
        op->effect = QS_EFFECT_NONE;
        put_back(message);
        return true;
    }
    if (op->status != QS_OK) {
        message_free(message);
        return false;
    }
    map_remove(&op->worker->messages->matcher.offers, &message->offer);
    message->offered = false;
    hand_to_caller(op, message, DELIVERY_FETCHED);
    return false;
}

void returnable_undo_copy(struct op *op)
{
    struct message *message = table_find(&op->worker->messages->stored, op->extra.claimed);

    if (!message) /* Its peer has been closed. */
        return;
    op->effect = QS_EFFECT_NONE;
    put_back(message);
}

/* The sender has let go of a message that was fetched, so its bytes come from the receiver. */
static qs_status refill(struct message *message, const qs_range *ranges, size_t count)
{
    uint64_t size = 0;
    qs_status status = ranges_measure(ranges, count, &size);

    if (status != QS_OK)
        return status;
    if (size < message->size)
        return FAIL(QS_INVALID, "the message has %llu bytes; give the ranges that received them",
                    (unsigned long long)message->size);
    for (const qs_range *range = ranges; range < ranges + count; range++) {
        struct extent *extent = NULL;

        if (range->size > 0 &&
            !memory_lookup(message->peer->worker, range->address, range->size, &extent))
            return FAIL(QS_INVALID, "the memory that received the message has been freed or "
                                    "deregistered; keep it until the message is put back");
    }
    uint8_t *room = message_make_room(message);
    if (!room)
        return fail_with(QS_NO_RESOURCES);
    for (uint64_t left = message->size; left > 0 && status == QS_OK; ranges++) {
        size = min_u64(left, ranges->size);
        status = memory_read_now(message->peer->worker, (qs_range){ranges->address, size}, room);
        room += size;
        left -= size;
    }
    if (status != QS_OK) {
        message->delivery = DELIVERY_COPIED; /* So that its room is freed with it. */
        message_free(message);
    }
    return status;
}

qs_status qs_put_back(qs_worker *worker, qs_message message, const qs_range *ranges, size_t count)
{
    struct message *claimed = NULL;
    qs_status status =
        worker ? message_find_claimed(worker, message, &claimed) : fail_null("the worker");

    if (status != QS_OK)
        return status;
    worker_touch(worker);
    if (claimed->status != QS_OK) {
        status = claimed->status;
        message_free(claimed);
        return fail_with(status);
    }
    if (claimed->delivery == DELIVERY_FETCHED && (status = refill(claimed, ranges, count)) != QS_OK)
        return status;
    struct match_space *space = &worker->messages->matcher.spaces[claimed->space];
    put_back(claimed);
    backlog_settle_put_back(space);
    return QS_OK;
}
