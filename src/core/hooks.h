/* What the core needs from the protocol layer, which defines these. */
#ifndef CORE_HOOKS_H
#define CORE_HOOKS_H

#include "core/lane.h"

void protocol_open(qs_worker *worker, uint32_t salt);
void protocol_close(qs_worker *worker);

/* Has a receive wait for its message, behind all that wait already. */
void protocol_post_receive(struct op *op, uint64_t tag, uint64_t tag_ignore);
/* A running operation is failing: stop issuing work for it. Its holds are the fence's business. */
void protocol_op_ending(struct op *op);
/* A transfer has no holds left, and completes next. */
void protocol_op_quiet(struct op *op);

/* Sends and issues whatever the peer now has credit, lanes and keys for. */
void protocol_serve(struct peer *peer);
/* Something that parked transfers wait for may have changed. */
void protocol_unpark(struct peer *peer);

void protocol_association_ends(struct peer *peer);

enum drop_scope {
    DROP_OFFERS,
    DROP_UNCLAIMED, /* And claimed offers. */
    DROP_ALL
};

/* Returns how many messages can no longer be received. */
uint32_t protocol_drop_messages(struct peer *peer, enum drop_scope scope);
bool protocol_has_claims(const struct peer *peer);

void protocol_lane_open(struct lane *lane);
/* Takes back what the lane carried, and drops its holds. */
void protocol_lane_quiet(struct lane *lane);

/*
 * The next bytes of the peer's log. Takes the whole messages at their start for which receives
 * wait, and returns their size. What it leaves comes to protocol_input().
 */
size_t protocol_take_expected(struct peer *peer, const uint8_t *bytes, size_t size);
/* A whole frame, or the head of a bulk one. A sequenced frame comes here once, and in order. */
void protocol_input(struct lane *lane, struct frame *frame, const uint8_t *payload);
/* Some of a bulk frame's payload. */
void protocol_bulk_input(struct lane *lane, const uint8_t *bytes, size_t size);
/* Writes some of the next bulk frame, and returns whether the frame is finished. */
bool protocol_bulk_output(struct lane *lane);

#endif
