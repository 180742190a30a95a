/* What this folder's files share. */
#ifndef MESSAGE_PRIVATE_H
#define MESSAGE_PRIVATE_H

#include "message/brief.h"
#include "message/match.h"
#include "message/message.h"

/* Below this a copy in the log costs little. */
#define LEAST_KEPT_BYTES 512
/* Below this it costs less than going alone, if other messages leave in the same poll. */
#define ALWAYS_KEPT_BYTES (2 * KIB)

struct messages {
    struct table stored;
    struct matcher matcher;
    struct briefs brief_sends;
    struct briefs brief_receives;
};

/* What this folder adds to a peer. */
struct message_peer {
    struct access_peer base;
    struct list laneless; /* Sends of every kind, which wait for a lane. */
    struct list waiting;  /* Those that have had one, and wait for credit. */
    struct list passing;  /* Those that need none, and wait for room in the log. */
    struct list urgent;   /* Those that go without, and wait for their turn. */
    uint32_t urgent_sent;
    uint32_t backlog_count; /* Of its messages here, those yet to meet the posted receives. */
    struct list messages;   /* Unmatched or claimed. */
    struct link turn;       /* In the matcher's `turns`, */
    uint32_t turn_count;    /* for so many messages. */
};

/* What a receive has in its room while it fetches an offer. */
struct fetch {
    struct transfer transfer;
    struct map_entry entry;
    uint64_t message; /* With QS_RETURNABLE: the handle of the stored offer. */
};

static inline struct message_peer *mail_of(const struct peer *peer)
{
    return CONTAINER_OF(peer, struct message_peer, base.peer);
}

/* put_back.c */
/* A receive with QS_RETURNABLE is about to copy or fetch the message. */
void returnable_match(struct op *op, struct message *message);
/* Its fetch is over. Returns whether the message has gone back, to be fetched again. */
bool returnable_finish(struct op *op);

/* Its copy to a GPU has failed, so the message goes back. */
void returnable_undo_copy(struct op *op);

/* unexpected.c */
/* The message is in no queue yet. NULL if out of memory. */
struct message *message_store(struct peer *peer, const struct frame *frame, const uint8_t *payload,
                              bool is_optional);
/* Gives a message that has no payload here the room for it. NULL if out of memory. */
uint8_t *message_make_room(struct message *message);
const uint8_t *message_payload(const struct message *message);
uint64_t message_payload_size(const struct message *message);
qs_status message_find_claimed(qs_worker *worker, qs_message handle, struct message **message);
void message_release_credit(struct message *message);
void message_free(struct message *message);
/* The same, and tells a sender that still waits. */
void message_discard(struct message *message);
void take_withdraw(struct peer *peer, uint64_t handle);

/* Tells the sender of an offer that it will not be fetched. */
void decline_offer(struct peer *peer, uint64_t handle);

/* send.c */
/* The one way to send. It handles every refusal and every wait. */
qs_status send_ranges(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                      size_t count, const qs_op_options *options, qs_op *handle);
/* Whether a message with these flags would be logged now, and whole. */
bool can_go_whole_now(const struct peer *peer, uint32_t flags, uint64_t size);
/* Whether the peer would do better to read the buffer, which is in the pool. */
bool is_better_fetched(const struct peer *peer, const void *source, size_t size);
enum keeping keeping_for(struct peer *peer, uint32_t flags, size_t size);
void take_finish(struct peer *peer, const struct frame *frame);

/* receive.c: the one way to receive or probe. */
qs_status receive_ranges(qs_worker *worker, qs_event_kind kind, qs_peer source, uint64_t tag,
                         const qs_range *ranges, size_t count, const qs_op_options *options,
                         qs_op *handle);

/* arrival.c */
void take_message(struct lane *lane, struct frame *frame, const uint8_t *payload);
void receive_describe(struct op *op, struct peer *from, uint64_t tag, uint64_t data, uint64_t size,
                      bool with_data);
/* Whether it is a receive that would copy or fetch such a message. */
bool receive_takes_bytes(const struct op *op, bool offered, uint64_t size);
/* Gives a stored message to a receive, or shows it to a probe. The operation is not posted. */
void receive_meet(struct op *op, struct message *message);
void receive_meet_posted(struct op *op, struct message *message);
/*
 * Makes the receive for one message of a buffer that takes many, and ends the whole if that fills
 * it. NULL if out of memory.
 */
struct op *receive_carve(struct op *whole, uint64_t size);

#endif
