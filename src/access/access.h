/*
 * Access to memory across workers: grants, the keys that let a lane reach them, and *transfers*.
 * A transfer is a read, a write, or the fetch of a long message. Atomic operations are here too. It
 * knows nothing of tags.
 */
#ifndef ACCESS_ACCESS_H
#define ACCESS_ACCESS_H

#include "peer/log.h"

/* In an operation's flags: its receiver has finished, so no holder of its keys will use them. */
#define OP_HOLDER_LET_GO (UINT32_C(1) << 31)

/* A place in a peer's grant or offer. */
struct target {
    struct token token;
    uint64_t offset;
};

/* What a transfer has at the start of its room. */
struct transfer {
    uint64_t issued, finished, total;
    uint16_t access_errors;
    uint16_t keyed_lane;  /* As in an OFFER: see exports_plan(). */
    struct list retries;  /* Slices whose lane died. */
    struct target target; /* For all the segments, unless the extras say where each goes. */
};

/* The latest ATOMIC frames that a peer has had answered, up to a window of them. */
struct atomics_served {
    uint32_t frames;
    uint32_t bytes;
    uint64_t first_answer_end; /* In the log. */
    uint64_t round;            /* Of the last. */
};

/* What this folder adds to a peer. */
struct access_peer {
    struct peer peer;
    struct list moving;      /* Transfers with slices to issue. */
    struct list parked;      /* The same, waiting for keys or for old writes to be fenced. */
    struct list unstaged;    /* The same, waiting for room among the stages. */
    uint64_t staged_bytes;   /* In the stages of its slices. */
    struct list strays;      /* Of this association's lanes. */
    bool has_guards_to_read; /* Perhaps. */
    struct list atomics;     /* Those with frames to log, oldest first. */
    struct atomic_window *atomic_window;
    struct atomics_served atomics_served;
    struct map_entry held_writer;
    uint64_t strays_seen; /* The worker's count of changes to strays, when this last asked. */
};

struct access_handlers {
    /* A write with QS_NOTIFY is in place. The operation goes on as a message. */
    void (*notify)(struct op *write);
};

static inline struct transfer *transfer_of(const struct op *op)
{
    return OP_ROOM(op, struct transfer);
}

/* access.c */
qs_status accesses_open(qs_worker *worker, const struct access_handlers *handlers, uint32_t salt);
void accesses_close(qs_worker *worker);
void access_peer_opened(struct peer *peer);
size_t access_lane_size(void);
void access_lane_opened(struct lane *lane);
/* Takes back what the lane carried, and drops its holds. */
void access_lane_quiet(struct lane *lane);
void access_lane_writable(struct lane *lane);
bool access_lane_is_busy(const struct lane *lane);
/* Whether a GPU still copies for a lane that has stopped. Copies that have not begun are dropped.
 */
bool access_lane_is_held(struct lane *lane);
/* Whether it carries nothing, and nobody has keys through it. */
bool access_lane_is_spare(const struct lane *lane);
/* Takes a frame about keys, transfers or fences. Of a bulk frame, only the head has come. */
void access_take_frame(struct lane *lane, const struct frame *frame, const uint8_t *payload);
/*
 * The fast case of input: takes a whole ATOMIC or ATOMIC_REPLY that is next in the log, and has no
 * flag or status. Returns its size, or zero with nothing done.
 */
size_t access_take_plain_atomic(struct lane *lane, const uint8_t *bytes, size_t at_hand);

/* grant.c */
/* Finds the running grant or offer that a peer's token names, or says why there is none. */
qs_status grant_find(const struct peer *peer, const struct token *token, struct op **found);
void grant_ending(struct op *op);

/* exports.c */
/* The place, plus one, of the only lane that an offer's keys should go to. Zero for all of them. */
unsigned exports_plan(const struct op *offer);
/* Sends the keys ahead, where that is cheap, to save the holder asking. */
void exports_push(struct op *op, const struct token *token, unsigned keyed_lane);
/* The engine's force(), for an exported key's hold. Zero means that only a reset of the lane will
 * do. */
uint64_t export_force(struct hold *hold);
/* Channel handlers. */
void export_take_exposed(struct channel *channel, struct exposure *exposure, bool available);
void export_take_concealed(struct channel *channel, struct exposure *exposure);

/* imports.c */
void imports_forget_offer(struct peer *peer, uint64_t handle);

/* transfer.c */
/* Starts moving the first `total` bytes of the operation's memory. Its targets are set. */
void transfer_start(struct op *op, uint64_t total, unsigned keyed_lane);
/* Issues as many of the peer's slices as its lanes have room and keys for. */
void transfers_issue(struct peer *peer);

/* slice.c */
/* Retries the transfers that wait for a lane, a remote key or a fence. Call when one arrives. */
void transfers_unpark(struct peer *peer);
void transfer_ending(struct op *op);
void slice_take_posted(struct channel *channel, uint64_t token, qs_status status);
void slice_take_guard(struct channel *channel, uint64_t token, qs_status status);

/* atomic.c */
/* Logs as many of the peer's atomic operations as there is room for. */
void atomics_issue(struct peer *peer);
void atomic_ending(struct op *op);
/* Whether some that have ended may still take effect. */
bool atomics_have_orphans(const struct peer *peer);
void atomics_end_association(struct peer *peer);

/* paged.c: a paged transfer has no holds left, so what has not arrived never will. */
void paged_finish(struct op *op);

/* bulk_out.c */
/* The link's handler: writes the log and bulk frames in turn. */
bool bulk_write_more(struct lane *lane);

/* bulk_in.c */
/* Some of a bulk frame's payload. */
void bulk_take_payload(struct lane *lane, const uint8_t *bytes, size_t size);
/* Channel handlers. */
size_t bulk_sink(struct channel *channel, struct iovec *items, size_t capacity, size_t *size);
void bulk_take_sunk(struct channel *channel, size_t size);

/* strays.c */
bool peer_has_strays(const struct peer *peer);
/* The peer's association is ending. */
void strays_disown(struct peer *peer);

#endif
