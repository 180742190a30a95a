/* What the protocol's files share. */
#ifndef PROTOCOL_PROTOCOL_H
#define PROTOCOL_PROTOCOL_H

#include "core/hooks.h"

/* In an operation's flags: its receiver has finished, so no holder of its keys will use them. */
#define OP_HOLDER_LET_GO (UINT32_C(1) << 31)
/* The same: it is an urgent offer that went without credit. */
#define OP_OVERDRAWN (UINT32_C(1) << 30)

/* The most grants and offers to which a lane's holder keeps keys. The rest of the room is slack. */
#define MAX_VIEWS (CHANNEL_MAX_EXPOSURES - 1024)

/* How far a receive with QS_RETURNABLE has come with a stored message. */
enum delivery {
    DELIVERY_NONE,
    DELIVERY_FETCHING,
    DELIVERY_FETCHED, /* Only the receiver's buffer has the bytes now. */
    DELIVERY_COPIED
};

/* A message that came before its receive. It is whole here, or only offered. */
struct message {
    struct slot slot;
    struct link in_order; /* In its space's queue or backlog. Unlinked while it is claimed. */
    struct map_entry by_tag;
    struct map_entry by_source;
    struct index_entry *entries; /* In the indexes of masks. */
    uint64_t arrival;            /* Its place in the order. */
    struct link in_peer;
    struct peer *peer;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    uint8_t space;
    qs_status status; /* Why a claimed offer can no longer be fetched. */
    bool with_data;
    bool offered;
    bool urgent;
    bool holds_credit;
    bool in_backlog;
    bool is_optional; /* It is dropped unless a posted receive takes its bytes. */
    bool was_put_back;
    uint8_t delivery;
    union {
        uint8_t short_payload[WIRE_FREE_BYTES];
        uint8_t *long_payload;
        struct map_entry offer; /* Its second key is the sender's handle. */
    };
};

/* One range of a peer's granted memory, as a lane reaches it. */
struct remote_range {
    uint64_t offset;
    uint64_t size;
    uint64_t address;
    uint64_t key;
};

enum view_state {
    VIEW_ASKED,
    VIEW_FILLING,
    VIEW_DIRECT,
    VIEW_STREAMED, /* The owner has no keys to give. */
    VIEW_REFUSED
};

/* What a lane knows of one of the peer's grants or offers. It is only a cache. */
struct view {
    struct map_entry entry;
    struct link link;
    struct token token;
    enum view_state state;
    qs_status refusal;
    unsigned access;
    bool owes_revoked;
    bool is_forgotten;
    uint32_t slices; /* Posted with its keys and not finished. */
    uint32_t count;
    uint32_t filled;
    uint64_t size;
    struct remote_range *ranges;
    struct remote_range only_range;
};

/* A bulk frame that waits its turn: a reply to a READ, or a slice of a write. */
struct bulk_job {
    struct link link;
    bool is_write;
    uint64_t slice;
    struct target target;
    uint32_t size;
};

/* Part of a transfer that is on one lane, or that waits for another because its lane died. */
struct slice {
    struct slot slot;
    struct link link;
    struct hold hold; /* It has none once its operation has ended. */
    struct lane *lane;
    struct view *view; /* Set if it is direct. */
    uint64_t offset;   /* In its operation's memory. */
    uint32_t size;
    bool is_write;
    bool started;
    bool is_orphan;  /* A write that has started, and whose operation has ended. */
    bool was_direct; /* For one that waits for its dead lane's receipt. */
    uint64_t number; /* A write's on its lane: of its WRITE frame, or of its first packet. */
    struct bulk_job job;
};

/* The result of a search for the oldest posted receive or probe that takes a message. */
struct match {
    struct op *op;   /* NULL if there is none, or if the search is not settled. */
    bool is_settled; /* If not, the message must go to the backlog. */
};

/* match.c */
void matcher_open(qs_worker *worker, uint64_t seed);
void matcher_close(struct matcher *matcher);
void matcher_post(struct matcher *matcher, struct op *op, uint64_t tag, uint64_t tag_ignore);
void matcher_unpost(struct matcher *matcher, struct op *op);
struct match matcher_find_receive(struct matcher *matcher, const struct peer *peer, unsigned space,
                                  uint64_t tag);
/* False only if no posted receive or probe takes it, whatever the peer. It looks nothing up. */
bool matcher_may_take(const struct matcher *matcher, unsigned space, uint64_t tag);

/* queue.c */
void matcher_queue(struct matcher *matcher, struct message *message);
/* Takes it out of the queue or the backlog. */
void matcher_unqueue(struct matcher *matcher, struct message *message);
/* The oldest queued message that such a receive takes. The peer is NULL for any. */
struct message *matcher_find_message(struct matcher *matcher, const struct peer *peer,
                                     unsigned space, uint64_t tag, uint64_t tag_ignore);

/* backlog.c */
/* Has a new message meet the posted receives and probes, now or in later polls. */
void backlog_add(struct message *message);
/* The same for an old one, in its place. It matches nothing yet, so op_end() may call it. */
void backlog_put_back(struct message *message);
/* Matches those now, before a new receive can take a younger one. The backlog is not empty. */
void backlog_settle_put_back(struct match_space *space);

/* put_back.c */
/* A receive with QS_RETURNABLE is about to copy or fetch the message. */
void returnable_match(struct op *op, struct message *message);
/* Its fetch is over. Returns whether the message has gone back, to be fetched again. */
bool returnable_finish(struct op *op);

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

/* send.c */
void send_waiting(struct peer *peer);
/* Queues a send, or the notification of a write that has finished. */
void send_in_turn(struct op *op);
void send_withdraw(struct op *op);
void take_finish(struct peer *peer, const struct frame *frame);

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
void receive_finish(struct op *op);
void decline_offer(struct peer *peer, uint64_t handle);

/* grant.c */
/* Finds the running grant or offer that a peer's token names, or says why there is none. */
qs_status grant_find(const struct peer *peer, const struct token *token, struct op **found);
/* The same, and checks that it allows the access. */
qs_status grant_check(const struct peer *peer, const struct target *target, uint64_t size,
                      unsigned access, struct op **op);
unsigned grant_access(const struct op *op);
/* What a holder hears of a grant or an offer that is ending. */
qs_status grant_refusal(const struct op *op);
void grant_ending(struct op *op);

/* binding.c */
/* Sends the keys ahead, where that is cheap, to save the holder asking. */
void bindings_push(struct op *op, const struct token *token);
void take_ask_keys(struct lane *lane, const struct token *token);
void take_revoked(struct lane *lane, uint64_t handle);
void bindings_drop_all(struct lane *lane);

/* view.c */
struct view *view_find(struct lane *lane, const struct token *token);
/* Returns false if the lane has asked for too many already. */
bool view_ask(struct lane *lane, const struct token *token);
/* The offset is within the view. */
const struct remote_range *view_range_at(const struct view *view, uint64_t offset);
void view_slice_ended(struct lane *lane, struct view *view);
void view_drop(struct lane *lane, struct view *view);
void views_forget_offer(struct peer *peer, uint64_t handle);
void views_drop_all(struct lane *lane);
void take_keys(struct lane *lane, const struct frame *frame, const uint8_t *payload);
void take_revoke(struct lane *lane, const struct frame *frame);

/* transfer.c */
/* Starts moving the first `total` bytes of the operation's memory. Its targets are set. */
void transfer_start(struct op *op, uint64_t total);
void transfer_advance(struct op *op, uint64_t size);
void transfers_issue(struct peer *peer);

/* slice.c */
/* NULL if out of memory. It is on no lane yet. */
struct slice *slice_new(struct op *op, uint64_t offset, uint32_t size);
void slice_free(qs_worker *worker, struct slice *slice);
void slice_launch(struct slice *slice, struct op *op, struct lane *lane, struct view *view);
/* The streamed slice that a peer's reply names, or NULL if it has no right to name it. */
struct slice *slice_find(const struct lane *lane, uint64_t token, bool is_write);
void slice_end(struct slice *slice, qs_status status);
void slices_drop_retries(struct op *op);
void slices_take_back(struct lane *lane);
/* This much of a slice had landed before its lane died. The rest goes to another. */
void slice_resume(struct slice *slice, uint32_t landed);

/* strays.c */
void strays_open(struct stray_index *index, uint64_t seed);
void strays_close(struct stray_index *index);
/* Before a write is issued on the lane. Returns false if out of memory. */
bool strays_prepare(struct lane *lane);
/* Whether the peer's writes must wait. If so, it is unparked when that may have changed. */
bool strays_hold_back(struct peer *peer);
void strays_add_orphan(struct lane *lane);
void strays_remove_orphan(struct lane *lane);
/* The lane has died with a write on it. */
void strays_note_unanswered(struct lane *lane);
/* Takes such a write's slice, if its operation goes on. */
void strays_await_receipt(struct lane *lane, struct slice *slice);
/* The lane is quiet, and has no slices left. */
void strays_leave_lane(struct lane *lane);
/* The peer's association is ending. */
void strays_disown(struct peer *peer);
void take_fenced(struct peer *peer, const struct frame *frame);

/* receipt.c */
/* A WRITE frame has arrived whole, and has landed or been refused. */
void receipt_count(struct lane *lane, qs_status status);
/* The lane is quiet. */
void receipt_send(struct lane *lane);
void take_fence(struct peer *peer, struct lane_name name);

/* bulk.c */
void take_read(struct lane *lane, const struct frame *frame);
void take_read_reply(struct lane *lane, const struct frame *frame);
void take_write(struct lane *lane, const struct frame *frame);
void take_write_reply(struct lane *lane, const struct frame *frame);
void bulk_drop_all(struct lane *lane);

static inline uint32_t lane_slice_bytes(const struct lane *lane)
{
    uint32_t chosen = lane->worker->host.options.slice_bytes;

    return chosen ? chosen : lane->transport->slice_bytes;
}

static inline void spend(uint64_t *budget, uint64_t size)
{
    /* Each call costs something, however little it copies. */
    *budget -= min_u64(*budget, max_u64(size, 2 * KIB));
}

#endif
