/* What this folder's files share. */
#ifndef ACCESS_PRIVATE_H
#define ACCESS_PRIVATE_H

#include "access/access.h"
#include "os/clock.h"

/* The most grants and offers to which a lane's holder keeps keys. The rest of the room is slack. */
#define MAX_IMPORTS (CHANNEL_MAX_EXPOSURES - 1024)

#define EXPIRED_GRANTS_KEPT 256
/* What each contiguous part of a copy counts as against a poll's budget, beside its bytes. */
#define PART_COST_BYTES 256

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
    struct shape *shapes; /* One for each range, or NULL if all are plain bytes. */
};

/* The places in one grant that a run of a transfer's bytes go to or come from, in order. */
struct piece_list {
    struct token token;
    uint32_t capacity;
    uint32_t count;
    uint64_t size;
    struct piece items[WIRE_MAX_PIECES];
};

/* A bulk frame that waits its turn. It is part of a slice that writes, or else of a served READ. */
struct bulk_job {
    struct link link;
    bool is_write;
};

/* A READ or a WRITE of the peer's, or a question for keys, until this side has answered it. */
struct served {
    struct bulk_job job;
    struct lane *lane;
    uint64_t slice;
    struct token token;
    qs_status status;
    uint32_t size;
    uint64_t number;     /* A WRITE's on its lane. */
    struct stage *stage; /* Set if the grant is a GPU's memory. */
    struct copy copy;
    uint32_t piece_count;
    struct piece pieces[];
};

struct lane_served {
    uint32_t count;
    uint64_t read_bytes, write_bytes; /* In stages. */
    struct list unstaged;             /* READs of a GPU's memory that wait for room there. */
    struct list copying;
};

/* What a slice of a GPU's memory has besides. It outlives the slice while its copy runs. */
struct staging {
    struct copy copy;
    uint64_t offset;       /* Of the copy, in the operation's memory. */
    struct stage *stage;   /* NULL if a NIC reaches the memory itself. */
    uint64_t stage_offset; /* Of the stage's first byte, in the same. */
};

/* Part of a transfer that is on one lane, or that waits for another because its lane died. */
struct slice {
    struct slot slot;
    struct link link;
    struct hold hold; /* It has none once its operation has ended. */
    struct lane *lane;
    struct imported_key *imported; /* Set if it is direct. */
    struct link unproven;          /* Its bytes have come, and count only if its guard lasts. */
    struct staging *staging;       /* NULL unless its operation has memory on a GPU. */
    uint64_t offset;               /* In its operation's memory. */
    uint32_t size;
    bool is_write;
    bool started;
    bool is_relayed; /* See relay.c. It takes none of the lane's window. */
    bool is_orphan;  /* A write that has started, and whose operation has ended. */
    bool is_wiping;  /* A GPU clears its bytes, and they are read again only after that. */
    bool was_direct; /* For one that waits for its dead lane's receipt. */
    uint64_t number; /* A write's on its lane: of its WRITE frame, or of its first packet. */
    struct bulk_job job;
};

/* Where the rest of a bulk frame's payload is, or goes. */
struct payload {
    struct hold hold;      /* If it is in an operation's memory, */
    struct cursor at;      /* and where. */
    uint8_t *bytes;        /* Otherwise. With neither, what comes in is dropped. */
    struct served *served; /* The peer's frame that this is, or answers. */
};

/* The bulk frame that is going out. */
struct bulk_out {
    struct list jobs;
    bool is_next; /* Its turn comes before the log's. */
    uint32_t left;
    uint32_t head_size;
    uint32_t head_left;
    uint8_t *head; /* The next field, unless a PIECES frame comes first. */
    uint8_t short_head[FRAME_HEADER_BYTES + 5 * 8];
    struct payload payload;
    struct stage *stage; /* A write's. */
    uint8_t *copy;       /* The rest of the payload, once its memory has been handed back. */
};

/* The one coming in: a WRITE, if it is served, and else a reply. */
struct bulk_in {
    struct payload payload;
    qs_status status;
    uint64_t slice;
};

/* How the arrays of one of the peer's grants are laid out in its bytes. It is only a cache. */
struct layout {
    struct link link;
    struct token token;
    qs_status status; /* QS_AGAIN until the owner has answered. */
    uint64_t count;
    uint8_t *entries; /* As they came. NULL if there are none, or too many for a paged transfer. */
};

struct lane_layouts {
    struct list list; /* Longest unused first. */
    uint16_t count;
    uint16_t asked;
};

/* What a paged transfer knows of one array. */
struct paged_array {
    uint64_t start; /* In the grant's bytes; with offsets, after each of those. */
    uint64_t left;
    struct list waiters; /* For this array and all before it. */
};

/* A paged transfer's extras. The list of the owner's pages follows them. */
struct paged {
    uint32_t array_count;
    uint32_t page_count;
    bool has_offsets;      /* The list is of those, and not of indexes. */
    bool is_placed;        /* The arrays have their starts. */
    uint64_t pages_needed; /* Of each of the owner's arrays. */
    struct paged_array arrays[];
};

/* relay.c */
struct relay {
    struct timer timer;
    uint64_t chosen_ns;     /* When the latest slice that could be relayed had its turn. */
    uint64_t launched_ns;   /* When the latest was relayed. */
    uint64_t emptied_ns;    /* When the last one on the lane had come. */
    uint64_t sleeps;        /* The worker's count of them, at the latest choice. */
    uint64_t direct_mib_ns; /* What it takes to read 1 MiB directly. Zero until that is known. */
    uint64_t lap_began_ns;
    uint32_t lap_bytes;
    uint16_t lap_slices;
    uint16_t slices; /* On the lane. */
    uint16_t streak; /* Since the last pause. */
    uint16_t pause_slices;
    uint16_t slices_to_skip;
    bool is_stalled; /* Those on the lane were late. */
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
    uint32_t keys_owed;      /* In bytes, of exports that are still being exposed. */
    struct map imports;      /* The peer's memory that this side has keys to, by token. */
    struct list import_list; /* The next to be swept or trimmed first. */
    uint32_t import_count;
    uint32_t import_keys;
    uint32_t imports_asked;
    struct relay relay;
    struct bulk_out out;
    struct bulk_in in;
    struct lane_served served;
    struct lane_layouts layouts;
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

static inline struct paged *paged_of(const struct op *op)
{
    return op_bytes(op)->extras;
}

static inline void *paged_list(struct paged *paged)
{
    return paged->arrays + paged->array_count;
}

/* Where the slice's bytes are in its stage, or NULL if it has none. */
static inline uint8_t *slice_staged(const struct slice *slice)
{
    const struct staging *staging = slice->staging;

    return UNLIKELY(staging) && staging->stage
               ? staging->stage->bytes + (slice->offset - staging->stage_offset)
               : NULL;
}

static inline void payload_advance(struct payload *payload, size_t size)
{
    if (payload->bytes)
        payload->bytes += size;
    else if (payload->hold.op)
        cursor_advance(&payload->at, size);
}

/* Adds the next bytes, or as many as have room. */
static inline void payload_list(const struct payload *payload, size_t size, struct parts *parts)
{
    if (payload->bytes && size > 0)
        parts_add(parts, (char *)payload->bytes, size);
    else if (payload->hold.op)
        op_list_parts_at(payload->hold.op, payload->at, size, parts);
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
unsigned grant_access(const struct op *op);
/* What a holder hears of a grant or an offer that is ending. */
qs_status grant_refusal(const struct op *op);

/* read_write.c */
/* Whether the holder's view of the grant allows this. It reads the clock into *now_ns if that is 0.
 */
qs_status remote_check(const qs_piece *piece, unsigned access, uint64_t *now_ns);
struct target remote_target(const qs_remote *remote, uint64_t offset);

/* atomic.c and atomic_owner.c */
struct atomic_reply {
    qs_status status;
    uint32_t flags;
    uint32_t payload_size;
};

void take_atomic(struct lane *lane, const struct atomic_fields *fields, const uint8_t *payload,
                 uint32_t payload_size);
void take_atomic_reply(struct lane *lane, struct atomic_reply reply, const uint8_t *payload);
/* The lane is quiet. */
void atomics_leave_lane(struct lane *lane);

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
/* Has every lane ask again before it uses keys to this grant or offer. */
void imports_doubt(struct peer *peer, const struct token *token);
/* May drop the import. */
void import_slice_ended(struct lane *lane, struct imported_key *imported);
void import_drop(struct lane *lane, struct imported_key *imported);
void imports_drop_all(struct lane *lane);
void take_keys(struct lane *lane, const struct frame *frame, const uint8_t *payload);
void take_revoke(struct lane *lane, const struct frame *frame);

/* relay.c */
enum relay_choice {
    RELAY_NEVER,
    RELAY_NOT_NOW, /* It is read directly, and relay_note_direct() follows if that succeeds. */
    RELAY_NOW,
    RELAY_LATER /* Once a relayed slice has come, or has been taken back. */
};

/* How to fetch the slice at this offset, which the keys would allow to be read directly. */
enum relay_choice relay_choose(const struct op *op, struct lane *lane,
                               const struct imported_key *imported, uint64_t offset);
/* Call it for a slice that is about to be launched as RELAY_NOW said. It may shorten the slice. */
void relay_prepare(struct lane *lane, struct slice *slice);
void relay_note_direct(struct lane *lane, uint32_t size);

/* slice.c */
/* This run of the transfer's bytes is in place. It ends when all are. */
void transfer_advance(struct op *op, uint64_t offset, uint64_t size);
/* Has the transfer's turn come next. */
void transfer_hurry(struct op *op);
/* NULL if out of memory. It is on no lane yet. */
struct slice *slice_new(struct op *op, uint64_t offset, uint32_t size);
void slice_free(qs_worker *worker, struct slice *slice);
void slice_launch(struct slice *slice, struct op *op, struct lane *lane,
                  struct imported_key *imported);
/* The streamed slice that a peer's reply names, or NULL if it has no right to name it. */
struct slice *slice_find(const struct lane *lane, uint64_t token, bool is_write);
void slice_end(struct slice *slice, qs_status status);
/* The peer has done its part of a slice that is on no lane. Frees it. */
void slice_succeed(struct slice *slice, struct op *op);
/* Reads the guards of the slices that wait for that. */
void slices_prove(struct lane *lane);
void slices_take_back(struct lane *lane);
/* Has a slice that has no lane and no hold be issued, before the transfer's fresh bytes. */
void slice_queue(struct slice *slice, struct op *op);
/* This much of a slice had landed before its lane died. The rest goes to another. */
void slice_resume(struct slice *slice, uint32_t landed);

/* staging.c */

/* Gives the slice what it needs for a GPU, with a share in the stage of `from`, which may be NULL.
 */
bool staging_open(qs_worker *worker, struct slice *slice, const struct staging *from);
void staging_close(qs_worker *worker, struct staging *staging);
/* False if no memory can be pinned. */
bool staging_add_stage(struct slice *slice, struct op *op);
/*
 * Takes the slice's staging, and starts a copy of its bytes. When that is over, a COPY_IN counts
 * them as in place, a COPY_NONE has the transfer go on, and the others have them issued.
 */
void staging_copy(struct slice *slice, struct op *op, enum copy_kind kind);

/* pieces.c */

/* Lists at most `capacity` pieces for the first bytes of the run, of which there are some. */
void pieces_list(const struct op *op, struct piece run, uint32_t capacity, struct piece_list *list);
/* The grant that this byte of the transfer is in. */
const struct token *pieces_token_at(const struct op *op, uint64_t offset);
void pieces_encode(const struct piece_list *list, uint8_t *bytes);

/* request.c: makes a request of the slice's first bytes, and posts it. It lowers the slice's size.
 */
enum post_result request_post(struct op *op, struct slice *slice, struct lane *lane,
                              const struct imported_key *imported, qs_status *reason);

/* paged.c */

/* Gives a read or a write its pages, which it checks. Its target is set. */
qs_status paged_prepare(struct op *op, const qs_pages *given, uint64_t grant_size);
/* Returns false if the transfer must wait for its owner's layout. It may end the transfer. */
bool paged_place(struct op *op);
/* It may end the transfer. */
void paged_advance(struct op *op, uint64_t offset, uint64_t size);

/* layouts.c */

/* NULL until the owner has answered, which unparks the transfers. */
const struct layout *layout_find(struct lane *lane, const struct token *token);
/* Returns true if it was an answer that transfers wait for. */
bool take_layout(struct lane *lane, const struct frame *frame, const uint8_t *payload);
void take_ask_layout(struct lane *lane, const struct token *token);
void layouts_drop_all(struct lane *lane);

/* served.c */

/* For a frame with this list of pieces, or with none. NULL if the lane has stopped over it. */
struct served *served_new(struct lane *lane, const uint8_t *list, uint32_t list_size);
/* Takes the rest from a READ or a WRITE. Returns false if the lane has stopped over it. */
bool served_describe(struct served *served, const struct frame *frame, uint64_t size);
/* The grant, if it allows the access now. Otherwise NULL, and the status says why. */
struct op *served_grant(struct served *served, unsigned access);
struct cursor served_cursor(const struct served *served);
void served_free(struct served *served);
void take_read(struct lane *lane, const struct frame *frame, const uint8_t *payload);
/* Gives a WRITE to a GPU's memory its stage. Returns false if the lane has stopped over it. */
bool served_stage_write(struct served *served);
/* A WRITE has arrived whole. It is answered once it is in place. */
void served_finish_write(struct served *served);
/* Returns true if the keys must wait for the grant's stream. They are asked for again then. */
bool served_defer_keys(struct lane *lane, const struct token *token);
void served_drop_all(struct lane *lane);

/* strays.c */
void strays_open(struct stray_index *index, uint64_t seed);
void strays_close(struct stray_index *index);
/* Before a write is issued on the lane. Returns false if out of memory. */
bool strays_prepare(struct lane *lane);
/* Whether the peer's writes must wait. If so, it is unparked when that may have changed. */
bool strays_hold_back(struct peer *peer);
void strays_add_orphan(struct lane *lane);
void strays_remove_orphan(struct lane *lane);
/* The same for frames in the peer's log, which belong to no one lane. NULL if out of memory. */
struct strays *strays_new_for_log(struct peer *peer);
void strays_set_for_log(struct strays *strays, bool has_orphans);
void strays_free_for_log(struct strays *strays);
/* The lane has died with a write on it. */
void strays_note_unanswered(struct lane *lane);
/* Takes such a write's slice, if its operation goes on. */
void strays_await_receipt(struct lane *lane, struct slice *slice);
/* The lane is quiet, and has no slices left. */
void strays_leave_lane(struct lane *lane);
void take_fenced(struct peer *peer, const struct frame *frame);

/* receipt.c */
/* The WRITE frame with this number has landed, or has been refused. */
void receipt_note(struct lane *lane, uint64_t number, qs_status status);
/* The lane is quiet. */
void receipt_send(struct lane *lane);
void take_fence(struct peer *peer, struct lane_name name);

/* bulk_out.c */

void bulk_out_drop(struct lane *lane);

/* bulk_in.c */

void take_read_reply(struct lane *lane, const struct frame *frame);
void take_pieces(struct lane *lane, const struct frame *frame, const uint8_t *payload);
void take_write(struct lane *lane, const struct frame *frame);
void take_write_reply(struct lane *lane, const struct frame *frame);
void bulk_in_drop(struct lane *lane);

#endif
