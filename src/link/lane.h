/*
 * A lane is one disposable connection to another worker: a transport's channel, with a handshake,
 * framing and checks that it is alive. This folder dials lanes, accepts them and replaces them. It
 * knows nothing of what their frames mean.
 */
#ifndef LINK_LANE_H
#define LINK_LANE_H

#include "base/map.h"
#include "base/spool.h"
#include "transport/transport.h"
#include "wire/frame.h"

enum lane_state {
    LANE_CONNECTING,
    LANE_GREETING,
    LANE_READY,
    LANE_DRAINING,
    LANE_QUIET,
    LANE_STATES
};

/* Who is writing to a lane. Frames do not interleave, so one that is part way goes on first. */
enum lane_writer {
    WRITER_NONE,
    WRITER_CONTROL,
    WRITER_LOG,
    WRITER_BULK
};

/* What a lane's owner has under way, which sets how often the lane is checked. */
enum lane_activity {
    LANE_IDLE,
    LANE_AWAITS_PEER, /* Some operation waits for the peer to act. */
    LANE_AWAITS_ACK,
    LANE_BUSY
};

/* How a round of tries at one address has left all of a set's addresses. */
enum dial_verdict {
    DIAL_SILENT,
    DIAL_SOME_REFUSED,
    DIAL_ALL_REFUSED,
    DIAL_HOPELESS /* Trying again is unlikely to help. */
};

/* Why a lane was opened. */
enum lane_role {
    ROLE_MAIN,   /* For an address that the application gave. */
    ROLE_BETTER, /* On RDMA, because the main one has fallen back to TCP. */
    ROLE_WIDE,   /* On RDMA, for as long as there is heavy traffic. */
    LANE_ROLES
};

/* One address of the side that connects, or one further NIC, and the lanes that have served it. */
struct lane_slot {
    struct lane *lanes[LANE_ROLES];
    struct dial *dial; /* NULL on the side that listens, and for a further NIC. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t failures;
};

/* The lanes to one other worker. */
struct lane_set {
    qs_worker *worker;
    bool dials;       /* This side opens them. */
    bool has_hung_up; /* The other side's own kernel closed the last that was lost. */
    uint8_t refusals; /* In a row, that came before TLS. */
    struct list all;  /* Until they are quiet. */
    uint64_t dialled_count;
    uint64_t choice; /* What its lanes ask for, among workers that share an address. */
    struct error_text *last_failure;
    struct extras *extras; /* NULL until the side that connects knows of an RDMA port. */
    struct lane_slot slots[QS_MAX_LANES];
};

struct lane_greeting {
    uint8_t expected; /* The next frame of the handshake. */
    bool is_scout;    /* Of a stranger, by its HELLO. */
    uint64_t key_id;  /* Zero if there is no key. */
    uint64_t remote_worker;
    /* Each end's fresh number. */
    uint64_t dialer_nonce;
    uint64_t acceptor_nonce;
    /* Both from when the nonces are known. */
    struct map_entry by_name;
    struct link among_keyed;
};

struct lane_input {
    uint32_t payload_left; /* Of a bulk frame, whose bytes are passed on as they come. */
    uint32_t partial_used; /* Any other frame that comes in parts is gathered here. */
    uint32_t partial_size;
    uint8_t *partial;
    uint8_t partial_header[FRAME_HEADER_BYTES];
};

struct lane_output {
    uint8_t unfinished; /* The writer that is in the middle of a frame. */
    bool blocked;       /* The channel has no room. */
    bool owes_finish;   /* The transport's finish_kept() is due. */
    uint32_t unfinished_bytes;
    uint64_t flushed_round; /* The poll after which it last sent something at once. */
    struct spool control;   /* Frames that die with the lane. */
};

struct lane_liveness {
    bool used;     /* Since the last check, for work that this side started. */
    int64_t heard; /* Above zero if anything but a PING has come since the last check. */
    uint64_t used_ns;
    uint32_t strain;          /* Times since the last check that it has held work back. */
    uint64_t silent_since_ns; /* Zero if the last check found that the peer had answered. */
    uint32_t scouts_answered; /* Since then, in a row, */
    uint64_t scouts_answerer; /* and by the worker with this id. */
    struct lane *scout;       /* See liveness.c. */
    struct lane *suspect;     /* Set in a scout. */
};

struct lane {
    struct channel *channel;
    const struct transport *transport;
    qs_worker *worker;
    struct lane_set *set; /* NULL for a scout, and for a *stranger*: one accepted and not joined. */
    struct lane_slot *slot;
    uint8_t state;
    uint8_t role;
    bool dialled;    /* This side opened it. */
    bool is_direct;  /* No proxy stands between its two ends. */
    uint8_t privacy; /* A qs_privacy, once it is ready. */
    struct tls *tls; /* Its input is TLS records while it has this. See tls.h. */
    struct lane_input input;
    struct lane_output output;
    struct lane_liveness liveness;
    struct source source;
    struct chore chore; /* To flush it, or once it is quiet to free it. */
    struct link link;   /* In its set, or among the strangers. */
    uint64_t number;    /* Of one that was dialled, within its set. */
    struct timer timer;
    struct lane_greeting greeting;
};

struct link_handlers {
    size_t (*lane_size)(
        void); /* With what the folders above add to a lane. That starts as zeros. */
    void (*opened)(struct lane *lane);
    /* A lane that this side dialled is ready for its JOIN. */
    void (*may_join)(struct lane *lane);
    /* Writes some more to a ready lane. Returns false if there is nothing more for now. */
    bool (*write_more)(struct lane *lane);
    enum lane_activity (*activity)(struct lane *lane);
    /* Whether nothing would be lost or delayed if it closed. */
    bool (*is_spare)(const struct lane *lane);
    /* The other end breaks the protocol, or is no worker that this one can talk to. */
    void (*unusable)(struct lane *lane, const struct failure *failure);
    /* These two come only for a lane of a set. A stuck one is taking too long to stop. */
    void (*stopping)(struct lane *lane);
    void (*stuck)(struct lane *lane);
    /* Whether bytes that came over a stopped lane are still on their way to memory. */
    bool (*is_held)(struct lane *lane);
    /* It is quiet, and is freed next. */
    void (*quiet)(struct lane *lane);
    bool (*is_established)(const struct lane_set *set);
    void (*dial_failed)(struct lane_set *set, const struct failure *failure,
                        enum dial_verdict verdict);
};

/* lane.c */
qs_status links_open(qs_worker *worker, const struct link_handlers *handlers);
void links_close(qs_worker *worker);
/* The `is_held` handler may have a new answer. */
void lane_let_go(struct lane *lane);
/* Channel handlers. */
bool lane_take_accepted(struct channel *channel);
void lane_take_connected(struct channel *channel);
void lane_take_signal(struct channel *channel);
void lane_take_quiet(struct channel *channel);
/* The handshake has ended well. A stranger, whose role is set, now enters the set. */
void lane_join(struct lane *lane, struct lane_set *set, struct lane_slot *slot,
               uint64_t remote_worker, bool is_direct);
/* These two are safe anywhere, and more than once: what the lane carried is dealt with later. */
void lane_stop(struct lane *lane, bool linger);
/* Stops a lane, and has it replaced. */
void lane_fail(struct lane *lane, const struct failure *failure);
/* Tells the other end that the lane is closing on purpose. The caller then stops it, to linger. */
void lane_say_gone(struct lane *lane);
/* Stops it at the other end's word, which is no failure. */
void lane_take_gone(struct lane *lane);
/* The other end broke the protocol. */
void lane_violation(struct lane *lane, const char *what);
/* The lane has work, so each poll must look at it. */
void lane_warm(struct lane *lane);
/* NULL if this worker has no such lane any more. */
struct lane *lane_find(const qs_worker *worker, struct lane_name name);

static inline bool lane_is_open(const struct lane *lane)
{
    return lane->state == LANE_READY || lane->state == LANE_GREETING;
}

static inline bool lane_is_encrypted(const struct lane *lane)
{
    return lane->privacy == QS_PRIVACY_ENCRYPTED;
}

/* Traffic takes the lanes of the highest rank that are ready. */
static inline unsigned lane_rank(const struct lane *lane)
{
    return 2U * lane->transport->rank + (lane->role == ROLE_WIDE);
}

/* The slot's ready lane of the highest rank, or NULL. */
static inline struct lane *slot_best_lane(const struct lane_slot *slot)
{
    struct lane *best = NULL;

    for (size_t role = 0; role < LANE_ROLES; role++) {
        struct lane *lane = slot->lanes[role];
        if (lane && lane->state == LANE_READY && (!best || lane_rank(lane) > lane_rank(best)))
            best = lane;
    }
    return best;
}

/* Its slot and its role as one number, which is the same at both ends. */
static inline unsigned lane_place(const struct lane *lane)
{
    return (unsigned)(lane->slot - lane->set->slots) + (unsigned)QS_MAX_LANES * lane->role;
}

#define LANE_PLACES ((unsigned)QS_MAX_LANES * LANE_ROLES)

/* The name of this end of the lane, or of the other. */
static inline struct lane_name lane_name(const struct lane *lane, bool of_other_end)
{
    return (struct lane_name){{lane->greeting.dialer_nonce,
                               lane->greeting.acceptor_nonce ^ (lane->dialled != of_other_end)}};
}

/* secrets.c */
/* Unpredictable, and never zero. */
uint64_t secrets_random(qs_worker *worker);
struct token secrets_token(const qs_worker *worker, uint64_t handle);
/* Takes the same time wherever the two differ. */
bool secrets_equal(const uint64_t a[2], const uint64_t b[2]);

/* handshake.c */

/* Returns true for a frame that the caller must act on: JOIN, WELCOME or a REJECT. */
bool handshake_take(struct lane *lane, const struct frame *frame, const uint8_t *payload);
/* Sends a frame of the handshake, inside TLS if that has begun. The payload may be NULL. */
void handshake_send(struct lane *lane, const struct frame *frame, const void *payload);
/* Call once WELCOME is sent or received. All that follows is encrypted, or none of it. */
void handshake_finish(struct lane *lane, uint8_t their_offer, bool is_direct);
void handshake_reject(struct lane *lane, const struct failure *failure);
/* A number for the lane's two ends. If the other side has the same, no proxy is between them. */
uint64_t lane_path(const struct lane *lane);

/* privacy.c */
/* The flags for this side's JOIN or WELCOME. */
uint8_t privacy_offer(const struct lane *lane);
/* For a dispatcher, which has no key, of workers that require encryption. */
void privacy_bar_rdma(qs_worker *worker);

/* records.c */
/*
 * For a lane that has `tls`. Takes input, and gives some of what it held, in `room` or if that is
 * NULL in memory of the worker's. Call it until it gives nothing. It gives only authentic bytes.
 */
struct iovec lane_decrypt(struct lane *lane, struct iovec *input, struct iovec room);

/* liveness.c */
/* The lane has new work, so its next check must be soon. */
void lane_watch(struct lane *lane);
void lane_take_ping(struct lane *lane, bool wants_filler);
/* The other end has no more use for a wide lane. It closes if this end has none either. */
void lane_take_spare(struct lane *lane);
/* Work has had to wait for the lane, or share it. Enough of that opens wide ones. */
void lane_note_strain(struct lane *lane);

/* Bytes have come in the stream. They count at once, so that a slow link is seen to move. */
static inline void lane_count_input(struct lane *lane, size_t size)
{
    lane->worker->stats.bytes_received += size;
    if (LIKELY(lane->slot))
        lane->slot->bytes_received += size;
}

static inline void lane_count_output(struct lane *lane, size_t size)
{
    lane->worker->stats.bytes_sent += size;
    if (LIKELY(lane->slot))
        lane->slot->bytes_sent += size;
}

/* Bytes of frames have come. On an encrypted lane, only those of whole records show that it works.
 */
static inline void lane_note_input(struct lane *lane, size_t size)
{
    lane->liveness.heard += (int64_t)size;
}

/* A direct read or write is over. An answer from the other end's NIC shows that it is alive. */
static inline void lane_note_direct(struct lane *lane, bool is_write, size_t size, bool is_answer)
{
    lane->liveness.heard += is_answer;
    *(is_write ? &lane->slot->bytes_sent : &lane->slot->bytes_received) += size;
    *(is_write ? &lane->worker->stats.bytes_sent : &lane->worker->stats.bytes_received) += size;
}

/* framing.c */
/* A frame that is at hand: all of it, or for a bulk frame all but its payload. */
struct whole_frame {
    struct frame frame;   /* Its header only. */
    const uint8_t *bytes; /* NULL if no frame is whole yet. */
    size_t size;
};

/* Takes input towards the next frame, and returns how much. Follow it with lane_release_frame(). */
size_t lane_cut_frame(struct lane *lane, const uint8_t *bytes, size_t size,
                      struct whole_frame *whole);
void lane_release_frame(struct lane *lane);

/* This many of the next bytes are a bulk frame's payload. */
static inline void lane_expect_payload(struct lane *lane, uint32_t size)
{
    lane->input.payload_left = size;
}

static inline bool lane_is_mid_frame(const struct lane *lane)
{
    return lane->input.payload_left > 0 || lane->input.partial_used > 0;
}

/* output.c */
/* Queues a frame and returns where its payload goes; NULL if the lane has stopped, or now does. */
uint8_t *lane_send(struct lane *lane, const struct frame *frame);
/* Writes all that waits, as far as the channel takes it. */
void lane_flush(struct lane *lane);
/* The channel handler for room to write. Returns whether the lane now takes more. */
bool lane_unblock(struct lane *lane);
/* Whether all that was written is where the other end can read it, even once this one stops. */
bool lane_has_delivered(const struct lane *lane);
/* Gives bytes to the channel, and returns how many it took. `rest` more belong to the same frame.
 */
size_t lane_write(struct lane *lane, enum lane_writer writer, const struct iovec *parts,
                  size_t count, size_t size, size_t rest);
/* Writes the spool's next run of frames, or the rest of the last. */
void lane_write_spool(struct lane *lane, struct spool *spool, enum lane_writer writer);
/* Writes the spool's one unsent frame, if nothing waits before it. Returns whether it all left. */
bool lane_write_at_once(struct lane *lane, struct spool *spool, struct iovec frame);
/* Offers the log's unsent bytes, if they are one run and nothing is in their way. Else false. */
bool lane_write_tail(struct lane *lane, struct spool *spool);
/* The transport's write_kept(). If it may wait, the next poll makes sure that the peer wakes. */
uint64_t lane_write_kept(struct lane *lane, struct iovec head, struct iovec payload, bool may_wait);

/* Whether a frame that is written now goes straight out. */
static inline bool lane_output_is_clear(const struct lane *lane)
{
    return !lane->output.blocked && !lane->output.unfinished &&
           spool_unsent(&lane->output.control) == 0;
}

static inline bool lane_has_sent_this_round(const struct lane *lane)
{
    return lane->output.flushed_round == lane->worker->round;
}

/* Whether nothing has left since the last poll. It counts the caller's output as having left. */
static inline bool lane_take_first_turn(struct lane *lane)
{
    bool is_first = !lane_has_sent_this_round(lane);

    lane->output.flushed_round = lane->worker->round;
    return is_first;
}

/* Output is about to leave at once. Its cache line changes hands while the frame is being made. */
static inline void lane_claim_output(const struct lane *lane)
{
    if (lane && !lane_has_sent_this_round(lane) && lane->channel->next_output)
        *lane->channel->next_output = 0;
}

static inline void lane_flush_soon(struct lane *lane)
{
    chore_schedule(lane->worker, CHORE_OUTPUT, &lane->chore);
}

/* The first output after a poll leaves at once. The rest waits for the next, unless it is a batch.
 */
static inline void lane_flush_or_batch(struct lane *lane, bool is_full_batch)
{
    if (lane_has_sent_this_round(lane) && !is_full_batch) {
        lane_flush_soon(lane);
        return;
    }
    lane->output.flushed_round = lane->worker->round;
    lane_flush(lane);
}

/* dial.c */
void lane_set_open(struct lane_set *set, qs_worker *worker, bool dials);
qs_status dials_create(struct lane_set *set, const struct address *addresses, unsigned count);
/* Keeps a lane to each address from now on. */
void dials_start(struct lane_set *set);
/* Has each address that waits for its next try make it now. */
void dials_hurry(struct lane_set *set);
/* With `yields`, the other side opens the lanes from now on. */
void dials_stop(struct lane_set *set, bool yields);
void dials_destroy(struct lane_set *set);
/* Writes why the slot's address passed over transports that are better than the one in use. */
void dial_choice(const struct lane_slot *slot, qs_transport in_use, char text[QS_TEXT_BYTES]);

/* extra.c */
/* A main lane is ready, and its listener has these RDMA ports, as ip_encode() wrote them. */
void extras_take_offer(struct lane *lane, const uint8_t *ports, unsigned count);
/* Opens the wide lanes that are missing. It does nothing on the side that listens. */
void extras_widen(struct lane_set *set);

/* listen.c */
/* The first list that the worker listened on; "" if that is too long, and NULL if it has none. */
const char *listening_name(const qs_worker *worker);
/* The worker has listened on this list, which becomes its name unless it has one. */
void listening_offer_name(qs_worker *worker, const char *list);
/* Whether the worker may let in other machines: it has a key, or QS_NO_AUTH. */
bool listening_may_be_public(const qs_worker *worker);
/* Refuses if the worker has as many listeners as it may. */
qs_status listening_check_room(const qs_worker *worker, struct failure *failure);
/* Takes over a listener, for which there is room. */
void listening_add(qs_worker *worker, struct listener *listener);
/* Lists the RDMA ports that the worker listens on, and returns their number. */
unsigned listening_ports(qs_worker *worker, union ip_address ports[QS_MAX_LANES]);
/* Closes the listeners, and the lanes that they accepted and that have not joined. */
void listening_stop(qs_worker *worker);

#endif
