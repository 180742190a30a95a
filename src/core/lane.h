/* A lane: one disposable connection to a peer. */
#ifndef CORE_LANE_H
#define CORE_LANE_H

#include "core/peer.h"

enum lane_state {
    LANE_CONNECTING,
    LANE_GREETING,
    LANE_READY,
    LANE_DRAINING,
    LANE_QUIET,
    LANE_STATES
};

enum lane_source {
    SOURCE_NONE,
    SOURCE_CONTROL,
    SOURCE_LOG,
    SOURCE_BULK
};

/* The protocol's state for the bulk frame that is going out. */
struct bulk_out {
    struct list jobs;
    uint32_t replies; /* Among the jobs. */
    struct hold hold;
    uint64_t offset; /* In the operation, or in the copy. */
    uint32_t left;
    uint32_t head_size;
    uint32_t head_left;
    uint8_t head[FRAME_HEADER_BYTES + 5 * 8];
    uint8_t *copy; /* The rest of the payload, once its memory has been handed back. */
};

/* The same for the one coming in. With no hold, the payload is dropped. */
struct bulk_in {
    uint32_t size;
    uint32_t left;
    bool is_write;
    qs_status status;
    uint64_t slice;
    uint64_t offset;
    struct hold hold;
};

/* The protocol's state for transfers over the lane. */
struct lane_traffic {
    struct list slices;
    uint32_t slice_count;
    uint64_t slice_bytes;
    bool full;           /* The transport takes no more requests for now. */
    struct map bindings; /* This side's memory that the peer has keys to, by operation. */
    struct list binding_list;
    uint32_t binding_count;
    uint32_t keys_owed;    /* Of bindings that are still being exposed. */
    struct map views;      /* The peer's memory that this side has keys to, by token. */
    struct list view_list; /* The next to be swept or trimmed first. */
    uint32_t view_count;
    uint32_t view_keys;
    uint32_t views_asked;
    struct bulk_out out;
    struct strays *strays;   /* NULL until this side first writes over the lane. */
    uint64_t writes_started; /* WRITE frames. */
    struct receipt receipt;  /* For the peer's writes. */
    bool owes_receipt;
    struct list fence_askers; /* Peers that wait to hear that the lane is quiet. */
};

struct lane {
    struct channel *channel;
    const struct transport *transport;
    qs_worker *worker;
    struct peer *peer; /* NULL for a stranger or a scout. */
    struct place *place;
    uint8_t state;
    uint8_t expected;   /* The next frame of the handshake. */
    uint8_t unfinished; /* The source that is in the middle of a frame. */
    bool blocked;       /* The channel has no room. */
    bool bulk_is_next;
    bool resumed;   /* The peer has said where in its log this lane starts. */
    bool retired;   /* Its association has ended. */
    bool dialled;   /* This side opened it. */
    bool is_direct; /* No proxy stands between its two ends. */
    bool used;      /* Since the last check, for work that this side started. */
    bool worked;    /* Since the hot lanes were last cooled. */
    uint32_t unfinished_bytes;
    int64_t heard;          /* Above zero if anything but a PING has come since the last check. */
    uint64_t position;      /* In the peer's log, of the next sequenced frame. */
    uint64_t flushed_round; /* The poll after which it last sent something at once. */
    struct link hot;
    struct link dirty;    /* In the worker's dirty lanes, or its quiet ones. */
    struct spool control; /* Frames that die with the lane. */

    /* A frame that came in parts. */
    uint8_t *partial;
    uint32_t partial_size;
    uint32_t partial_used;
    uint8_t partial_header[FRAME_HEADER_BYTES];
    struct bulk_in in;

    struct lane_traffic traffic;
    struct link link; /* In the peer's lanes, or the worker's strangers. */
    uint64_t id;
    uint64_t used_ns;
    uint64_t silent_since_ns; /* Zero if the last check found that the peer had answered. */
    uint32_t scouts_answered; /* Since then, in a row, */
    uint64_t scouts_answerer; /* and by the worker with this id. */
    struct lane *scout;       /* See liveness.c. */
    struct lane *suspect;     /* Set in a scout. */
    struct timer timer;
    struct nonces nonces;
    struct map_entry by_name; /* Once both nonces are known. */
};

/* The name of this end of the lane, or of the other. */
static inline struct lane_name lane_name(const struct lane *lane, bool of_other_end)
{
    return (struct lane_name){
        {lane->nonces.dialer[0], lane->nonces.acceptor[0] ^ (lane->dialled != of_other_end)}};
}

/* lane.c */
/* Starts a lane for a place. The handshake must end within the time. */
qs_status lane_dial(struct peer *peer, struct place *place, const struct endpoint *endpoint,
                    uint64_t within_ns);
/* Starts a scout for the lane, if that can be done. */
void lane_dial_scout(struct lane *suspect, uint64_t within_ns);
/* The handshake has ended well. */
void lane_join(struct lane *lane, struct peer *peer, struct place *place);
/* These two are safe anywhere, and more than once: what the lane carried is dealt with later. */
void lane_stop(struct lane *lane, bool linger);
/* Stops a lane for the cause in qs_last_error(), and has it replaced. */
void lane_fail(struct lane *lane, qs_status status);
/* The peer broke the protocol, which ends the association. */
void lane_violation(struct lane *lane, const char *what);
void lane_reap(struct lane *lane);
void lane_warm(struct lane *lane);
void lane_cool(struct lane *lane);

static inline bool lane_is_open(const struct lane *lane)
{
    return lane->state == LANE_READY || lane->state == LANE_GREETING;
}

/* liveness.c */
/* The lane has new work, so its next check must be soon. */
void lane_watch(struct lane *lane);
void lane_take_ping(struct lane *lane);
/* The worker with this id has answered a scout. */
void scout_take_answer(struct lane *scout, uint64_t answerer);

/* output.c */
/* Queues a frame and returns where its payload goes; NULL if the lane has stopped, or now does. */
uint8_t *lane_send(struct lane *lane, const struct frame *frame);
/* Gives bytes to the channel, and returns how many it took. */
size_t lane_write(struct lane *lane, const struct iovec *parts, size_t count, size_t size);
void lane_note_output(struct lane *lane, size_t size);
void lane_flush(struct lane *lane);
/*
 * Writes the frame that was just logged, if nothing waits before it.
 * Returns whether all of it left. The caller follows with association_written().
 */
bool lane_send_at_once(struct lane *lane, uint8_t *frame, size_t size);

/* Output is about to leave at once. Its cache line changes hands while the frame is being made. */
static inline void lane_claim_output(const struct lane *lane)
{
    if (lane && lane->flushed_round != lane->worker->round && lane->channel->next_output)
        *lane->channel->next_output = 0;
}

static inline void lane_mark_dirty(struct lane *lane)
{
    if (is_linked(&lane->dirty))
        return;
    list_append(&lane->worker->dirty_lanes, &lane->dirty);
    lane->worker->has_chores = true;
}

/*
 * The first output after a poll leaves at once. The rest waits for company, or for the next poll.
 */
static inline void lane_kick(struct lane *lane)
{
    const struct peer *peer = lane->peer;

    if (lane->flushed_round != lane->worker->round ||
        spool_unsent(&peer->association.log) >= peer->batch_bytes) {
        lane->flushed_round = lane->worker->round;
        lane_flush(lane);
    } else {
        lane_mark_dirty(lane);
    }
}

/* kept.c */
enum keeping {
    KEEPING_NOW,
    KEEPING_LATER, /* The peer is served again when the lane has room. */
    KEEPING_NEVER
};

/* Whether the primary lane can take a message's frame of this size with no copy in the log. */
enum keeping lane_keeping(struct lane *lane, size_t size);
/* Writes the frame whose head was just logged. The caller follows with association_written(). */
void lane_write_kept(struct lane *lane, uint8_t *frame, size_t head_size, struct iovec payload);
/* The primary lane is about to stop. */
void lane_recover_kept(struct lane *lane);

/* input.c */
/* There is no memory for the message that just came. The lane fails, and the next replays it. */
void lane_untake(struct lane *lane, const struct frame *frame, struct credit cost);
void lane_drop_partial(struct lane *lane);

/* handshake.c */
void handshake_start(struct lane *lane);
void handshake_input(struct lane *lane, const struct frame *frame, const uint8_t *payload);
/* The other end is not a worker that this one can talk to; the cause is in qs_last_error(). */
void handshake_give_up(struct lane *lane, qs_status status);

#endif
