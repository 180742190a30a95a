/* A peer, and the association that it has with this worker. */
#ifndef CORE_PEER_H
#define CORE_PEER_H

#include "base/spool.h"
#include "core/op.h"

/* What every peer may always have unmatched, whatever the others use. */
#define CREDIT_FLOOR_COUNT 8
#define CREDIT_FLOOR_BYTES KIB

struct lane;

enum peer_state {
    PEER_CONNECTING,
    PEER_UP,
    PEER_RESTING, /* It is not needed yet, or agreed to be evicted, which is no news. */
    PEER_ENDING,  /* The association is over, and its lanes and operations are being fenced. */
    PEER_DOWN,    /* They are done, and the application has been told. */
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
    bool has_hung_up;     /* The peer's own kernel closed the last lane that was lost. */
    bool has_died;        /* Certainly. What its other lanes hold is still read. */
    uint64_t strays_seen; /* The worker's count of changes to them, when this side last asked. */
};

struct log_walk {
    struct spool_block *block;
    uint8_t *bytes;
    uint64_t end;       /* The position after the frame. */
    struct frame frame; /* Its header only. */
};

/* One address of the connecting side, and the lanes that have served it. */
struct place {
    struct lane *lane;
    struct dial *dial; /* NULL on the side that listens. */
    uint64_t last_lane_id;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t failures;
};

struct peer {
    struct slot slot;
    qs_worker *worker;
    qs_status refusal; /* Why it takes no operation just now, or QS_OK. */
    uint8_t state;
    bool watches_ops; /* A flush, a close or the end waits for operations to complete. */
    bool dials;       /* This side opens the lanes of the present association. */
    bool kept;
    struct lane *primary; /* Carries the log. */
    uint32_t eager_bytes;
    uint32_t pool_eager_bytes;
    uint32_t batch_bytes;
    struct association association;
    uint64_t event_round; /* When it last gave the application something. */
    struct credit held;   /* Unmatched here. These outlive the association. */
    struct credit share;  /* Of the worker's budget, beyond the floor. */

    /* These leave out briefs, so expand those first. */
    struct list outgoing_ops; /* Sends, writes and flushes, oldest first. */
    struct list other_ops;
    struct list tasks; /* Those of the others that are running tasks. */
    struct list unsent;
    struct list unconfirmed;
    struct link dirty;
    /* The protocol's queues. */
    struct list laneless; /* Messages of every kind, for a lane. */
    struct list waiting;  /* Those that have had one, for credit. */
    struct list passing;  /* Those that need none, for room in the log. */
    struct list urgent;   /* Those that go without, for their turn. */
    uint32_t urgent_sent;
    uint32_t urgent_held;
    struct list moving;   /* Transfers with slices to issue. */
    struct list parked;   /* The same, waiting for keys or for old writes to be fenced. */
    struct list messages; /* Unmatched or claimed. */
    struct list strays;   /* Of this association's lanes. */
    struct map_entry held_writer;
    uint32_t backlog_count; /* Messages that have yet to meet the posted receives. */
    bool awaits_backlog;    /* It has ended, and its receives stay until they have met those. */

    struct list lanes; /* All of them, until they are quiet. */
    struct place places[QS_MAX_LANES];
    uint64_t lanes_dialled;
    uint64_t previous_association;
    uint64_t previous_secret[2];
    struct map_entry by_association;
    struct note *name;
    struct map_entry by_name;
    struct link credit_holder;
    struct link starved;
    uint64_t credit_used_ns;
    struct timer ack_timer;
    struct timer timeout;

    struct link evictable;
    struct map_entry making_room; /* While it is being evicted: by the newcomer's association. */
    struct timer eviction_timer;
    bool has_rested;
    bool has_departed; /* It is only what is left of a peer that connected unasked. */

    bool is_refusing;
    bool has_impatient_ops; /* With QS_FAIL_FAST, perhaps. */
    struct timer refusal_timer;
    /* Counts the times that tasks with QS_RECONNECT got their lane, or waited in vain. */
    uint64_t reconnects;
    bool lingers; /* The worker has stopped, and this still delivers. */
    struct timer linger_timer;

    uint32_t flush_count;
    struct op *connector;
    struct hold closer;   /* On the operation whose completion frees the peer. */
    qs_status doomed;     /* Set where it is not safe to end the association on the spot. */
    qs_status cause;      /* Of the last end. */
    qs_status lost_sends; /* The same, if sends went unconfirmed and no flush has said so. */
    struct note *cause_detail;
    struct note *last_failure;
    uint32_t unconfirmed_count;
    uint32_t unreported_sends; /* The program's own among those. */
    uint32_t dropped_count;
    struct notice up;
    struct notice down;
    struct notice stuck;
    void *user;
    qs_transport transport;
    uint64_t messages_sent;
    uint64_t messages_received;
};

/* peer.c */
struct peer *peer_new(qs_worker *worker, bool dials, enum peer_state state);
void peer_free(struct peer *peer);
qs_status peer_find(const qs_worker *worker, qs_peer handle, struct peer **peer);
/* The slow half of peer_admit(). */
qs_status peer_admit_slowly(struct peer *peer, const qs_op_options *options);
void peer_establish(struct peer *peer);
/* A peer with no association is about to have one that the other side has started. */
void peer_yield(struct peer *peer);
/* Ends the association, with the cause in qs_last_error(). */
void peer_end(struct peer *peer, qs_status cause);
/* The same, at the next safe moment. */
void peer_doom(struct peer *peer, qs_status cause);
/* Ends the operations of a peer whose association has ended, but not those that outlast that. */
void peer_end_ops(struct peer *peer);
void peer_lanes_changed(struct peer *peer);
/* Does whatever has become possible. Only a poll calls it. */
void peer_serve(struct peer *peer);
void peer_down_delivered(struct peer *peer);
/* The other side is alive and has no room yet, which is no reason to give up on it. */
void peer_be_patient(struct peer *peer);
/* Leaves the association quietly. The next operation starts another. */
void peer_rest(struct peer *peer);
/* Drops the messages that are all that is left of a peer, and tells the application. */
void peer_evict_remains(struct peer *peer);

/* NULL if there is no such peer. Calls tend to name the same one again. */
static inline struct peer *peer_recall(qs_worker *worker, qs_peer handle)
{
    if (UNLIKELY(!worker->last_peer || worker->last_peer->slot.handle != handle.id))
        worker->last_peer = table_find(&worker->peers, handle.id);
    return worker->last_peer;
}

/* Whether the peer takes a new operation. One that is down starts connecting again for it. */
static inline qs_status peer_admit(struct peer *peer, const qs_op_options *options)
{
    return LIKELY(peer->refusal == QS_OK) ? QS_OK : peer_admit_slowly(peer, options);
}

static inline bool peer_has_ops(const struct peer *peer)
{
    briefs_expand(peer->worker);
    return !list_empty(&peer->outgoing_ops) || !list_empty(&peer->other_ops);
}

static inline void peer_mark_dirty(struct peer *peer)
{
    if (!is_linked(&peer->dirty))
        list_append(&peer->worker->dirty_peers, &peer->dirty);
    peer->worker->has_chores = true;
}

/* peer_ops.c */
/* A connect or a close is ending. */
void peer_op_ending(struct op *op);
/* Moves flushes and a graceful close along. */
void peer_serve_waiters(struct peer *peer);
/* Ends the association from this side, and tells the peer if that can be done at once. */
void peer_shut(struct peer *peer, qs_status cause);
/* Sends what is queued and then a goodbye, as far as the lane takes them at once. */
void peer_say_goodbye(struct peer *peer, qs_status status);

/* reconnect.c */
/* Looks for news of a peer's lanes before a task with QS_RECONNECT starts. */
void reconnect_catch_up(qs_worker *worker);
/* Whether the operation waits for the peer's next lane, whichever association that belongs to. */
bool reconnect_awaited_by(const struct op *op, const struct peer *peer);
/* The same, for one that is about to start with these options. */
bool reconnect_admits(const struct peer *peer, const qs_op_options *options);

/* refusal.c */
/* The peer has no lane, and is most likely gone. */
void refusal_found(struct peer *peer);
/* The last lane of a peer that connects to this side has gone. */
void refusal_expect(struct peer *peer);
void refusal_clear(struct peer *peer);
/* An operation with QS_FAIL_FAST has started. */
void refusal_watch(struct peer *peer);

/* linger.c */
/* The worker is stopping. Closes the peer now, or once it has what was sent to it. */
void linger_start(struct peer *peer);
void linger_serve(struct peer *peer);
/* The association has ended, while the worker is stopping. */
void linger_end(struct peer *peer);
/* Closes the listeners of a stopped worker, unless a lingering peer may need them. */
void linger_release_listeners(qs_worker *worker);

/* names.c */
/* The peer whose turn it is to have an association under the name, or NULL. */
struct peer *name_holder(const qs_worker *worker, const char *name);
/* Returns false if out of memory. Without `is_sole`, the name is only a description. */
bool name_give(struct peer *peer, const char *name, bool is_sole);
void name_withdraw(struct peer *peer);

/* eviction.c */
/*
 * Whether there is a place for a newcomer, which may be a departed peer that returns. If not, it
 * starts evicting a peer, unless one is on its way out for this newcomer already.
 */
qs_status eviction_find_room(qs_worker *worker, uint64_t newcomer, const struct peer *returning);
/* A peer's association is over and its lanes are quiet, or that is no longer so. */
void eviction_set_departed(struct peer *peer, bool has_departed);
void eviction_note_use(struct peer *peer);
void eviction_take_request(struct lane *lane, uint64_t received_there);
void eviction_call_off(struct peer *peer);

/* association.c */
/* Room for a frame of this size in the log, or NULL if the association is ending or must. */
uint8_t *association_append(struct peer *peer, size_t size);
/* Logs a frame with no payload, for the next poll to send. */
void association_send(struct peer *peer, const struct frame *frame);
/* Has the operation wait for the frame that was just logged to leave. */
void association_track(struct op *op, uint8_t *frame, size_t size);
/* The same for an earlier frame, behind which no other operation waits. */
void association_track_at(struct op *op, uint8_t *frame, uint64_t end, size_t size);
/* The operation is ending with its frame not all sent. */
void association_recall(struct op *op);
void association_written(struct peer *peer);
/* Returns false if the position is not one that the peer can have reached. */
bool association_acknowledge(struct peer *peer, uint64_t position);
void association_ack_soon(struct peer *peer);
void association_ack_now(struct peer *peer);
void association_ask_for_ack(struct peer *peer);
void association_serve(struct peer *peer);
/* Steps to the log's next frame, and returns false after the last. Start with a zeroed walk. */
bool association_walk(const struct peer *peer, struct log_walk *walk);
/* Counts messages that were accepted and not acknowledged, in the spaces below the limit. */
uint32_t association_count_unconfirmed(const struct peer *peer, unsigned spaces);
void association_clear(struct peer *peer);

/* peer_clock.c: a frame has just come that the peer stamped with this time. */
void peer_note_clock(struct peer *peer, uint64_t their_ns);

/* credit.c */
enum credit_demand {
    CREDIT_FIRST, /* The peer has sent nothing yet. */
    CREDIT_ACTIVE,
    CREDIT_SAME,
    CREDIT_IDLE
};

/* Raises `granted` as far as the budgets allow, and returns whether that is worth a frame. */
bool credit_refresh(struct peer *peer, enum credit_demand demand);
void credit_raise_limit(struct peer *peer, struct credit limit);
void credit_forfeit(struct peer *peer);
/* Counts credit as used. Returns false if the peer did not have it. */
bool credit_take(struct peer *peer, struct credit amount);
/* An unmatched message with this much payload has gone. */
void credit_release(struct peer *peer, uint64_t payload_size);

static inline bool credit_is_low(const struct association *association)
{
    return association->granted.count - association->arrived.count <=
               association->low_water.count ||
           association->granted.bytes - association->arrived.bytes <= association->low_water.bytes;
}

/* dial.c */
qs_status dials_create(struct peer *peer, const struct address *addresses, unsigned count);
void dials_start(struct peer *peer);
/* Has each address that waits for its next try make it now. */
void dials_hurry(struct peer *peer);
void dials_stop(struct peer *peer);
void dials_destroy(struct peer *peer);
void dial_succeeded(struct dial *dial);
/* Its lane is gone, with the cause in qs_last_error(). */
void dial_failed(struct dial *dial, qs_status status, bool was_ready);
const char *dial_choice(const struct dial *dial);

#endif
