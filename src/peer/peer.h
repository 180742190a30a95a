/*
 * A peer: its states, its lanes, and the *association* that it has with this worker across them.
 * That is an ordered log of frames in each direction, and credit. It knows nothing of tags.
 */
#ifndef PEER_PEER_H
#define PEER_PEER_H

#include "link/lane.h"

/* What every peer may always have unmatched, whatever the others use. */
#define CREDIT_FLOOR_COUNT 8
#define CREDIT_FLOOR_BYTES KIB

/* The functions below the struct rely on this order. Each "closing" state has a close under way. */
enum peer_state {
    PEER_CONNECTING,
    PEER_CLOSING_UNCONNECTED,
    PEER_UP,
    PEER_EVICTING, /* It is up, and has been chosen to make room for another. */
    PEER_CLOSING,
    PEER_RESTING, /* It is not needed yet, or agreed to be evicted, which is no news. */
    PEER_CLOSING_RESTED,
    PEER_ENDING, /* The association is over, and its lanes and operations are being fenced. */
    PEER_DOWN,   /* They are done, and the application has been told. */
    PEER_CLOSED, /* As ENDING, and it is freed once they are done. */
    PEER_STATES
};

/* How far this side's clock is ahead of the peer's, at most. */
struct clock_lead {
    int64_t lead_ns;
    uint64_t measured_ns;
    uint64_t counted_ns;   /* When a sample last counted. */
    uint32_t samples_left; /* Worse ones that it outlasts. */
};

/* What two workers share. All of it starts again from zero with the next one. */
struct association {
    /*
     * The log holds this side's sequenced frames until they are acknowledged. A frame's sequence
     * number is its position there. One lane at a time carries the log, and a new one starts from
     * the last acknowledgement, so a receiver only ever has duplicates to drop and never a gap.
     */
    struct spool log;
    uint64_t written;  /* The furthest that any lane has taken. */
    uint64_t injected; /* The end of the last message that counts as accepted before that. */
    uint64_t acknowledged;
    uint64_t ack_asked;    /* The end of the last frame that asked for an acknowledgement. */
    uint64_t messages_end; /* The end of the last message. */
    struct credit used;
    struct credit limit;

    uint64_t received;
    uint64_t ack_sent;
    struct credit arrived;
    struct credit granted;
    struct credit told; /* What the sender has heard of that. */
    uint64_t arrived_at_refresh;
    struct credit low_water; /* With less than this left, the sender needs more. */
    bool ack_due;
    bool reclaim_due;

    uint64_t id;
    uint64_t secret[2];
    uint64_t epoch; /* The acceptor's number for it. */
    uint64_t remote_worker;
    uint64_t joined_ns; /* On the side that listens: when it began, by the other side's clock. */
    struct clock_lead clock;
    bool has_own_farewell;
    uint8_t farewell;
    bool has_died; /* Certainly. What its other lanes hold is still read. */
};

/* How long a message may be and still go whole, and how many may wait to leave together. */
struct peer_limits {
    uint32_t eager_bytes;
    uint32_t pool_eager_bytes;
    uint32_t batch_bytes;
};

/* Its operations. The lists leave out compact ones: see ops_expand(). */
struct peer_ops {
    bool is_watched;      /* A flush, a close or the end waits for some to complete. */
    uint64_t event_round; /* When it last gave the application something. */
    struct list outgoing; /* Sends, writes, atomics and flushes, oldest first. */
    struct list others;
    struct list tasks;       /* Those of the others that are running tasks. */
    struct list unsent;      /* Those whose frames are in the log, */
    struct list unconfirmed; /* and then those that wait for an acknowledgement. */
    uint32_t flush_count;
    struct op *connector;
    struct hold closer; /* On the operation whose completion frees the peer. */
};

/* Its part of the worker's budget for unmatched messages. This outlives an association. */
struct peer_credit {
    struct credit held;  /* Unmatched here. */
    struct credit share; /* Beyond the floor. */
    uint32_t urgent_held;
    struct link holder;
    struct link starved;
    uint64_t used_ns;
};

struct peer_identity {
    struct error_text *name;
    struct map_entry by_name;
    struct map_entry by_association;
    uint64_t previous_association;
    uint64_t previous_secret[2];
    uint64_t last_lanes[LANE_PLACES]; /* The number of the newest lane to join at each. */
};

struct peer_eviction {
    struct link candidate;
    struct map_entry making_room; /* Until it has gone: by the newcomer's association. */
    struct timer timer;
    bool has_rested;
    bool has_departed; /* It is only what is left of a peer that connected unasked. */
};

/* What is known of it while it has no lane. */
struct peer_absence {
    struct timer timeout;
    bool is_refusing;
    bool has_impatient_ops; /* With QS_FAIL_FAST, perhaps. */
    struct timer refusal_timer;
    /* Counts the times that tasks with QS_RECONNECT got their lane, or waited in vain. */
    uint64_t reconnects;
};

/* How its last association ended. */
struct peer_ending {
    qs_status doomed; /* Set where it is not safe to end the association on the spot. */
    qs_status cause;
    qs_status lost_sends; /* The same, if sends went unconfirmed and no flush has said so. */
    struct error_text *cause_detail;
    uint32_t unconfirmed_count;
    uint32_t unreported_sends; /* The program's own among those. */
    uint32_t dropped_count;
    bool awaits_backlog; /* Its receives stay until its last messages have met them. */
    bool lingers;        /* The worker has stopped, and this still delivers. */
    struct timer linger_timer;
};

struct peer_events {
    struct announcement up;
    struct announcement down;
    struct announcement stuck;
};

struct peer {
    struct slot slot;
    qs_worker *worker;
    qs_status refusal; /* Why it takes no operation just now, or QS_OK. */
    uint8_t state;
    bool kept;
    bool outranked;       /* A better lane takes the log once the primary one ends its frame. */
    struct lane *primary; /* Carries the log. */
    struct peer_limits limits;
    struct association association;
    uint64_t messages_sent;
    uint64_t messages_received;
    struct timer ack_timer;
    struct chore chore;
    struct peer_ops ops;
    struct peer_credit credit;
    struct peer_ending ending;
    struct lane_set lanes;
    struct peer_identity identity;
    struct peer_eviction eviction;
    struct peer_absence absence;
    struct peer_events events;
    void *user;
    qs_transport transport;
};

/* What this folder adds to a lane, */
struct peer_lane {
    struct lane lane;
    uint64_t position; /* In the peer's log, of the next sequenced frame. */
    bool resumed;      /* The peer has said where in its log this lane starts. */
    bool retired;      /* Its association has ended. */
    bool has_carried_log;
};

/* and to an operation. */
struct peer_op {
    struct memory_op base;
    struct peer *peer; /* NULL for any peer, and once done. */
    struct link in_peer;
    uint64_t reconnect; /* A task's: the peer's count of them, plus one; or 0 if it awaits none. */
};

/* What the folders above keep for a peer. */
enum peer_holding {
    HOLDS_MESSAGES, /* Unmatched or claimed. */
    HOLDS_CLAIMS,
    HOLDS_BACKLOG, /* Messages that have yet to meet the posted receives. */
    HOLDS_STRAYS   /* Writes that may still land. */
};

enum drop_scope {
    DROP_OFFERS,
    DROP_UNCLAIMED, /* And claimed offers. */
    DROP_ALL
};

struct peer_handlers {
    size_t (*peer_size)(void); /* With what the folders above add to a peer. */
    void (*opened)(struct peer *peer);
    /* Sends and issues whatever it now has credit, lanes and keys for. */
    void (*serve)(struct peer *peer);
    /* A lane has taken more of the log, while some operations are compact. */
    void (*written)(struct peer *peer);
    void (*lanes_changed)(struct peer *peer);
    void (*association_ended)(struct peer *peer);
    bool (*holds)(const struct peer *peer, enum peer_holding what);
    /* Returns how many messages can no longer be received. */
    uint32_t (*drop_messages)(struct peer *peer, enum drop_scope scope);
};

static inline bool peer_is_connecting(const struct peer *peer)
{
    return peer->state < PEER_UP;
}

static inline bool peer_is_up(const struct peer *peer)
{
    return peer->state >= PEER_UP && peer->state < PEER_RESTING;
}

static inline bool peer_has_ended(const struct peer *peer)
{
    return peer->state >= PEER_ENDING;
}

static inline bool peer_is_closing(const struct peer *peer)
{
    return peer->state == PEER_CLOSING_UNCONNECTED || peer->state == PEER_CLOSING ||
           peer->state == PEER_CLOSING_RESTED || peer->state == PEER_CLOSED;
}

static inline struct peer_lane *peer_lane_of(const struct lane *lane)
{
    return CONTAINER_OF(lane, struct peer_lane, lane);
}

/* The lane must be in a set. */
static inline struct peer *lane_peer(const struct lane *lane)
{
    return CONTAINER_OF(lane->set, struct peer, lanes);
}

static inline struct peer_op *peer_op_of(const struct op *op)
{
    return CONTAINER_OF(op, struct peer_op, base.op);
}

static inline struct peer *op_peer(const struct op *op)
{
    return peer_op_of(op)->peer;
}

/* Has the next poll do whatever has become possible for the peer. */
static inline void peer_serve_soon(struct peer *peer)
{
    chore_schedule(peer->worker, CHORE_SERVE, &peer->chore);
}

/* The application is about to hear from it, and gets the chance to keep it from eviction. */
static inline void peer_note_event(struct peer *peer)
{
    peer->ops.event_round = peer->worker->round;
}

/* state.c */
/* NULL if there is no such peer. It is quickest for the one that was asked for last. */
struct peer *peer_lookup(const qs_worker *worker, uint64_t handle);
qs_status peer_find(const qs_worker *worker, qs_peer handle, struct peer **peer);
/* It has been active, so it is the last to be evicted. */
void peer_note_use(struct peer *peer);
/* Ends the association at the next safe moment. */
void peer_doom(struct peer *peer, const struct failure *failure);

/* life.c */
/* The slow half of peer_admit(). */
qs_status peer_admit_slowly(struct peer *peer, const qs_op_options *options);

/* Whether the peer takes a new operation. One that is down starts connecting again for it. */
static inline qs_status peer_admit(struct peer *peer, const qs_op_options *options)
{
    return LIKELY(peer->refusal == QS_OK) ? QS_OK : peer_admit_slowly(peer, options);
}

/* table.c */
qs_status peers_open(qs_worker *worker, const struct peer_handlers *handlers, uint32_t salt);
/* Closes each peer now, or once it has what was sent to it. */
void peers_stop(qs_worker *worker);
/* Waits for those, and says whether any send may be lost. */
void peers_linger(qs_worker *worker, struct failure *loss);
/* Frees them all. Their lanes and operations are quiet. */
void peers_empty(qs_worker *worker);
void peers_close(qs_worker *worker);
void peers_count(const qs_worker *worker, qs_worker_stats *stats);

/* ops.c */
/* op_new(), if the peer is there and takes it. *peer starts as NULL, and stays so for any peer. */
qs_status op_new_on_peer(qs_worker *worker, qs_event_kind kind, qs_peer handle,
                         const qs_op_options *options, struct peer **peer, struct op **op);
/* op_start(), for an operation on this peer, or on none if that is NULL. */
void op_commit(struct op *op, struct peer *peer, qs_op *handle);
/* Ties a running operation to a peer, so that it ends with the association. */
void op_bind_peer(struct op *op, struct peer *peer);
/* Engine handlers. */
void peer_op_quiet(struct op *op);
void peer_part_returned(struct op *task);
struct error_text *peer_timeout_cause(const struct op *op);

/* close.c: a connect or a close is ending. */
void peer_op_ending(struct op *op);

/* lanes.c: link and channel handlers. */
void peer_lane_stopping(struct lane *lane);
void peer_lane_stuck(struct lane *lane);
/* Sends the JOIN of a lane that this side has dialled. */
void join_start(struct lane *lane);
void peer_lane_unusable(struct lane *lane, const struct failure *failure);
enum lane_activity peer_lane_activity(struct lane *lane);
bool peer_lane_is_spare(const struct lane *lane);
bool peer_is_established(const struct lane_set *set);
void peer_dial_failed(struct lane_set *set, const struct failure *failure,
                      enum dial_verdict verdict);
void peer_take_lost(struct channel *channel, const struct failure *failure);
void peer_take_died(struct channel *channel);

/* input.c */
/* Returns true if the frame is for the folders above. A sequenced one is once, and in order. */
bool peer_take_frame(struct lane *lane, const struct frame *frame, const uint8_t *payload);
/* There is no memory for the message that just came. The lane fails, and the next replays it. */
void peer_untake_message(struct lane *lane, const struct frame *frame, struct credit cost);
/* Whether the lane's next bytes are the next of the peer's log, and start a frame. */
bool peer_log_comes_next(const struct lane *lane);
/* The caller has taken this many of those, which held this many messages. */
void peer_skip_messages(struct lane *lane, size_t size, uint32_t count);
/* A message has been taken. */
void peer_count_message(struct peer *peer);
/* Call after a run of input, to see to acknowledgements and credit. */
void peer_end_input(struct peer *peer);

/* credit.c */
/* Counts credit as used. Returns false if the peer did not have it. */
bool credit_take(struct peer *peer, struct credit amount);
/* An unmatched message with this much payload has come, or has gone. */
void credit_hold(struct peer *peer, uint64_t payload_size, bool is_urgent);
void credit_release(struct peer *peer, uint64_t payload_size, bool is_urgent);

/* eviction.c: the peer has sent a message, so it will not agree to leave and may be answered. */
void eviction_expect_stay(struct peer *peer);

#endif
