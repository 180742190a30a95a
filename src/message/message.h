/* Sends, receives and probes: matching them by tag, and keeping messages that come early. */
#ifndef MESSAGE_MESSAGE_H
#define MESSAGE_MESSAGE_H

#include "access/access.h"

/* messages.c */
qs_status messages_open(qs_worker *worker, uint32_t salt);
void messages_close(qs_worker *worker);
size_t message_peer_size(void);
void message_peer_opened(struct peer *peer);
uint32_t messages_stored(const qs_worker *worker);
uint32_t receives_waiting(const qs_worker *worker);
/* Takes a MESSAGE, a DATA_MESSAGE, an OFFER, a WITHDRAW or a FINISH. */
void message_take_frame(struct lane *lane, struct frame *frame, const uint8_t *payload);

/* send.c */
/* Queues a send, or the notification of a write that has finished. */
void send_in_turn(struct op *op);
/* Logs the peer's queued sends, as far as it has a lane, credit and room. */
void send_waiting(struct peer *peer);
/* An offer is ending unfetched. */
void send_withdraw(struct op *op);

/* match.c: a posted receive or probe is ending. */
void receive_unpost(struct op *op);

/* arrival.c: a receive has no slice or copy left, so a sender may have its memory back. */
void receive_finish(struct op *op);

/* unexpected.c: peer handlers. */
bool messages_are_held(const struct peer *peer, enum peer_holding what);
uint32_t messages_drop(struct peer *peer, enum drop_scope scope);

/* brief.c: the engine's and the peers' handlers for compact operations. */
void briefs_expand(qs_worker *worker, bool all);
void briefs_time(qs_worker *worker);
void briefs_take_written(struct peer *peer);

/*
 * expected.c: the fast case of input. Takes the whole short messages at the start of a lane's next
 * bytes for which receives wait, and returns their size.
 */
size_t messages_take_expected(struct lane *lane, const uint8_t *bytes, size_t size);

#endif
