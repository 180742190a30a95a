/* What this folder's files share. */
#ifndef ACCESS_PRIVATE_H
#define ACCESS_PRIVATE_H

#include "access/access.h"

/* The most grants and offers to which a lane's holder keeps keys. The rest of the room is slack. */
#define MAX_IMPORTS (CHANNEL_MAX_EXPOSURES - 1024)

#define EXPIRED_GRANTS_KEPT 256

/* One range of a peer's granted memory, as a lane reaches it. */
struct remote_range {
    uint64_t offset;
    uint64_t size;
    uint64_t address;
    uint64_t key;
};

enum import_state {
    IMPORT_ASKED,
    IMPORT_STALE, /* Its keys are dead for no known reason. It goes with its last slice. */
    IMPORT_FILLING,
    IMPORT_DIRECT,
    IMPORT_STREAMED, /* The owner has no keys to give. */
    IMPORT_REFUSED
};

/* What a lane knows of one of the peer's grants or offers. It is only a cache. */
struct imported_key {
    struct map_entry entry;
    struct link link;
    struct token token;
    enum import_state state;
    qs_status refusal;
    unsigned access;
    bool owes_revoked;
    bool is_forgotten;
    uint32_t slices; /* Posted with its keys and not finished. */
    uint32_t count;
    uint32_t filled;
    uint64_t size;
    struct guard guard;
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
    struct imported_key *imported; /* Set if it is direct. */
    struct link unproven;          /* Its bytes have come, and count only if its guard lasts. */
    uint64_t offset;               /* In its operation's memory. */
    uint32_t size;
    bool is_write;
    bool started;
    bool is_orphan;  /* A write that has started, and whose operation has ended. */
    bool was_direct; /* For one that waits for its dead lane's receipt. */
    uint64_t number; /* A write's on its lane: of its WRITE frame, or of its first packet. */
    struct bulk_job job;
};

/* The bulk frame that is going out. */
struct bulk_out {
    struct list jobs;
    bool is_next;     /* Its turn comes before the log's. */
    uint32_t replies; /* Among the jobs. */
    struct hold hold;
    uint64_t offset; /* In the operation, or in the copy. */
    uint32_t left;
    uint32_t head_size;
    uint32_t head_left;
    uint8_t head[FRAME_HEADER_BYTES + 5 * 8];
    uint8_t *copy; /* The rest of the payload, once its memory has been handed back. */
};

/* The one coming in. With no hold, the payload is dropped. */
struct bulk_in {
    uint32_t size;
    bool is_write;
    qs_status status;
    uint64_t slice;
    uint64_t offset;
    struct hold hold;
};

/* What this folder adds to a lane. */
struct lane_traffic {
    struct peer_lane base;
    struct list slices;
    uint32_t slice_count;
    uint64_t slice_bytes;    /* Still to move. */
    bool full;               /* The transport takes no more requests for now. */
    struct list unproven;    /* Slices whose guard has yet to be read, */
    struct list proving;     /* and those for which that is under way. */
    uint32_t unproven_count; /* In both. */
    uint64_t offered_bytes;  /* Of the offers that the peer has keys to. */
    struct map exports;      /* This side's memory that the peer has keys to, by operation. */
    struct list export_list;
    uint32_t export_count;
    uint32_t keys_owed;      /* Of exports that are still being exposed. */
    struct map imports;      /* The peer's memory that this side has keys to, by token. */
    struct list import_list; /* The next to be swept or trimmed first. */
    uint32_t import_count;
    uint32_t import_keys;
    uint32_t imports_asked;
    struct bulk_out out;
    struct bulk_in in;
    struct strays *strays;   /* NULL until this side first writes over the lane. */
    uint64_t writes_started; /* WRITE frames. */
    struct receipt receipt;  /* For the peer's writes. */
    bool owes_receipt;
    struct list fence_askers; /* Peers that wait to hear that the lane is quiet. */
};

/* Writes that may still land, though nobody waits for them. */
struct stray_index {
    struct map by_owner;     /* By the id of the worker whose memory they go to. */
    struct map held_writers; /* Peers whose writes wait for those, by the same. */
    struct list ownerless;   /* Those whose association has ended, oldest first. */
    uint32_t ownerless_count;
    uint64_t changes; /* Counts the times that one became worth asking about. */
};

struct accesses {
    struct table slices;
    struct stray_index strays;
    const struct access_handlers *handlers;
    uint64_t expired_grants[EXPIRED_GRANTS_KEPT]; /* Recent ones, to tell holders why they ended. */
};

static inline struct lane_traffic *traffic_of(const struct lane *lane)
{
    return CONTAINER_OF(lane, struct lane_traffic, base.lane);
}

static inline struct access_peer *access_of(const struct peer *peer)
{
    return CONTAINER_OF(peer, struct access_peer, peer);
}

static inline uint32_t lane_slice_bytes(const struct lane *lane)
{
    uint32_t chosen = lane->worker->options.slice_bytes;

    return chosen ? chosen : lane->transport->slice_bytes;
}

/* How much in flight keeps it busy. */
static inline uint64_t lane_window_bytes(const struct lane *lane)
{
    return (uint64_t)lane->transport->window_slices * lane_slice_bytes(lane);
}

/* Orders lanes that carry this many bytes. A NIC far from the memory waits until near ones are
 * busy. */
static inline uint64_t lane_load(const struct lane *lane, uint64_t bytes,
                                 const struct segment *segment)
{
    bool is_near = !lane->transport->is_near ||
                   lane->transport->is_near(lane->channel, segment_region(segment));

    return bytes + (is_near ? 0 : lane_window_bytes(lane));
}

/* grant.c */
/* grant_find(), and checks that the grant allows the access. */
qs_status grant_check(const struct peer *peer, const struct target *target, uint64_t size,
                      unsigned access, struct op **op);
unsigned grant_access(const struct op *op);
/* What a holder hears of a grant or an offer that is ending. */
qs_status grant_refusal(const struct op *op);

/* exports.c */
void take_ask_keys(struct lane *lane, const struct token *token);
void take_revoked(struct lane *lane, uint64_t handle);
void exports_drop_all(struct lane *lane);

/* imports.c */
struct imported_key *import_find(struct lane *lane, const struct token *token);
/* Returns false if the lane has asked for too many already. */
bool import_ask(struct lane *lane, const struct token *token);
/* The offset is within the import. */
const struct remote_range *import_range_at(const struct imported_key *imported, uint64_t offset);
void import_mark_stale(struct lane *lane, struct imported_key *imported);
/* May drop the import. */
void import_slice_ended(struct lane *lane, struct imported_key *imported);
void import_drop(struct lane *lane, struct imported_key *imported);
void imports_drop_all(struct lane *lane);
void take_keys(struct lane *lane, const struct frame *frame, const uint8_t *payload);
void take_revoke(struct lane *lane, const struct frame *frame);

/* slice.c */
/* This many more bytes of the transfer are in place. It ends when all are. */
void transfer_advance(struct op *op, uint64_t size);
/* NULL if out of memory. It is on no lane yet. */
struct slice *slice_new(struct op *op, uint64_t offset, uint32_t size);
void slice_free(qs_worker *worker, struct slice *slice);
void slice_launch(struct slice *slice, struct op *op, struct lane *lane,
                  struct imported_key *imported);
/* The streamed slice that a peer's reply names, or NULL if it has no right to name it. */
struct slice *slice_find(const struct lane *lane, uint64_t token, bool is_write);
void slice_end(struct slice *slice, qs_status status);
/* Reads the guards of the slices that wait for that. */
void slices_prove(struct lane *lane);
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

#endif
