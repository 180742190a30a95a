/*
 * Cutting fetches, reads and writes into slices. Of the best lanes, each slice goes to the one with
 * the least in flight, so a slower lane takes less; directly if that lane has keys, and else
 * through its stream.
 */
#include "access/private.h"

#define MAX_SLICES_ON_LANE (WIRE_MAX_SLICES / 2)
/* A long transfer goes to the back of the queue after this much, so that short ones get through. */
#define TURN_BYTES (8 * MIB)
#define MAX_PASSED 64
/* Of one peer's slices. It is twice the longest window, so that copies stay ahead of the lanes. */
#define MAX_STAGED_BYTES (16 * MIB)

enum verdict {
    ISSUED,
    NO_ROOM, /* Nothing of this peer's can be issued for now. */
    PARKED,  /* This operation cannot, but another may. */
    PASSED,  /* Its lane is full, and another operation may have keys on one that is not. */
    NO_STAGE /* It needs one, and the peer's slices have too many. */
};

/* The next slice, before it has a lane. */
struct cut {
    uint64_t offset;
    uint64_t size;
    const struct segment *segment;
    const struct token *token;
    const struct staging *staging; /* Of the slice that it is to repeat, or NULL. */
    struct lane *lane;
    struct imported_key *imported;
    enum relay_choice relay;
};

void transfer_start(struct op *op, uint64_t total, unsigned keyed_lane)
{
    op_enter(op, STAGE_MOVING);
    transfer_of(op)->issued = transfer_of(op)->finished = 0;
    transfer_of(op)->total = total;
    transfer_of(op)->access_errors = 0;
    transfer_of(op)->keyed_lane = (uint16_t)keyed_lane;
    list_init(&transfer_of(op)->retries);
    if (total == 0) {
        transfer_advance(op, 0, 0);
        return;
    }
    list_append(&access_of(op_peer(op))->moving, &op->completion.link);
    peer_serve_soon(op_peer(op));
}

static struct cut next_cut(const struct op *op)
{
    const struct slice *retry = LIST_FIRST(&transfer_of(op)->retries, struct slice, link);
    struct cut cut = {.offset = retry ? retry->offset : transfer_of(op)->issued,
                      .size =
                          retry ? retry->size : transfer_of(op)->total - transfer_of(op)->issued};

    cut.segment = op_segment_at(op, cut.offset);
    cut.token = pieces_token_at(op, cut.offset);
    cut.staging = retry ? retry->staging : NULL;
    return cut;
}

static void take_cut(struct op *op, uint64_t size)
{
    struct slice *retry = LIST_FIRST(&transfer_of(op)->retries, struct slice, link);

    op->worker->stats.slices++;
    if (!retry) {
        transfer_of(op)->issued += size;
    } else if (retry->size == size) {
        slice_free(op->worker, retry);
    } else {
        retry->offset += size;
        retry->size -= (uint32_t)size;
    }
    if (list_empty(&transfer_of(op)->retries) && transfer_of(op)->issued == transfer_of(op)->total)
        list_remove(&op->completion.link);
    else if (!retry && transfer_of(op)->issued % TURN_BYTES < size)
        list_move_to_end(&access_of(op_peer(op))->moving, &op->completion.link);
}

static bool has_room(const struct lane *lane)
{
    const struct lane_traffic *traffic = traffic_of(lane);

    return !traffic->full && traffic->slice_count - traffic->unproven_count < MAX_SLICES_ON_LANE &&
           traffic->slice_bytes < lane_window_bytes(lane);
}

static bool needs_keys(const struct lane *lane, const struct op *op)
{
    return op->completion.kind == QS_EVENT_WRITE ? lane->transport->direct_writes
                                                 : lane->transport->post != NULL;
}

/* What the lanes of the best transport have for a slice. */
struct choice {
    unsigned merit;       /* Of the best that could take it, were there room. Zero if none could. */
    uint64_t load;        /* Of the cut's lane. */
    struct lane *keyless; /* The best that has not asked for keys. */
    bool asked;
    bool has_unused_room; /* On a lane that has no keys for it. */
};

static void consider_usable(struct choice *choice, struct cut *cut, struct lane *lane,
                            struct imported_key *imported)
{
    unsigned merit =
        1U + (lane->role == ROLE_WIDE) + (imported && imported->state == IMPORT_DIRECT ? 2U : 0U);

    if (merit > choice->merit) {
        choice->merit = merit;
        cut->lane = NULL;
    }
    if (merit < choice->merit || !has_room(lane))
        return;
    uint64_t load = lane_load(lane, traffic_of(lane)->slice_bytes, cut->segment);
    if (!cut->lane || load < choice->load) {
        choice->load = load;
        cut->lane = lane;
        cut->imported = imported;
    }
}

static unsigned keyless_merit(const struct op *op, const struct cut *cut, const struct lane *lane)
{
    if (lane_place(lane) + 1 == transfer_of(op)->keyed_lane)
        return 4;
    return (lane->role == ROLE_WIDE ? 2U : 0U) + (lane_load(lane, 0, cut->segment) == 0);
}

/* Keys cost their owner something, so one lane with keys is enough unless there is much to share
 * out. */
static bool is_worth_asking(const struct op *op, const struct choice *choice, const struct cut *cut)
{
    const struct transfer *transfer = transfer_of(op);

    if (choice->merit == 0 && !choice->asked)
        return true;
    if (transfer->keyed_lane || lane_rank(choice->keyless) < lane_rank(op_peer(op)->primary))
        return false;
    return transfer->total - transfer->issued > lane_slice_bytes(choice->keyless) ||
           (!cut->lane && choice->merit > 0 && op->completion.kind != QS_EVENT_RECV);
}

/* Sets the cut's lane and import if it returns ISSUED. A refused import counts as a choice. */
static enum verdict choose_lane(struct op *op, struct cut *cut)
{
    const struct lane *primary = op_peer(op)->primary;
    struct choice choice = {0};

    LIST_FOR_EACH (lane, &op_peer(op)->lanes.all, struct lane, link) {
        if (lane->state != LANE_READY || lane->transport->rank < primary->transport->rank)
            continue;
        struct imported_key *imported = needs_keys(lane, op) ? import_find(lane, cut->token) : NULL;
        if (!imported && needs_keys(lane, op)) {
            choice.has_unused_room |= lane_rank(lane) == lane_rank(primary) && has_room(lane);
            if (!choice.keyless ||
                keyless_merit(op, cut, lane) > keyless_merit(op, cut, choice.keyless))
                choice.keyless = lane;
        } else if (imported && imported->state <= IMPORT_FILLING) {
            choice.asked = true;
        } else if (imported && imported->state == IMPORT_REFUSED) {
            cut->imported = imported;
            return ISSUED;
        } else {
            consider_usable(&choice, cut, lane, imported);
        }
    }
    if (choice.keyless && is_worth_asking(op, &choice, cut))
        choice.asked |= import_ask(choice.keyless, cut->token);
    if (cut->lane)
        return ISSUED;
    if (choice.merit == 0)
        return choice.asked ? PARKED : NO_ROOM;
    return choice.has_unused_room && transfer_of(op)->keyed_lane ? PASSED : NO_ROOM;
}

static void mark_started(struct op *op)
{
    if (op->completion.kind != QS_EVENT_RECV)
        op->effect = QS_EFFECT_UNKNOWN;
}

static void issue_streamed(struct op *op, const struct cut *cut, struct slice *slice)
{
    struct piece_list list;

    pieces_list(op, (struct piece){slice->offset, slice->size}, WIRE_MAX_PIECES, &list);
    slice->size = (uint32_t)list.size;
    slice_launch(slice, op, cut->lane, NULL);
    take_cut(op, slice->size);
    if (slice->is_write) {
        slice->job.is_write = true;
        list_append(&traffic_of(cut->lane)->out.jobs, &slice->job.link);
        lane_flush_soon(cut->lane);
        return;
    }
    mark_started(op);
    uint8_t *payload =
        lane_send(cut->lane,
                  &(struct frame){
                      .type = FRAME_READ,
                      .payload_size = list.count > 1 ? list.count * WIRE_PIECE_BYTES : 0,
                      .access = {slice->slot.handle, list.token, list.items->offset, slice->size}});
    if (payload && list.count > 1)
        pieces_encode(&list, payload);
}

/* Returns false, and leaves the slice as it was, if it must go through the stream. */
static bool issue_direct(struct op *op, const struct cut *cut, struct slice *slice)
{
    struct lane *lane = cut->lane;
    qs_status reason = QS_OK;
    enum post_result result = request_post(op, slice, lane, cut->imported, &reason);

    if (result == POST_UNAVAILABLE)
        return false;
    if (result != POST_FULL && reason != QS_DENIED && reason != QS_OUT_OF_RANGE)
        mark_started(op);
    if (result == POST_PENDING) {
        slice_launch(slice, op, lane, cut->imported);
        take_cut(op, slice->size);
        return true;
    }
    if (result == POST_DONE) {
        lane_note_direct(lane, false, slice->size, false);
        if (cut->relay == RELAY_NOT_NOW)
            relay_note_direct(lane, slice->size);
        take_cut(op, slice->size);
        slice_succeed(slice, op);
        return true;
    }
    slice_free(op->worker, slice);
    if (result == POST_FULL)
        traffic_of(lane)->full = true;
    else if (reason == QS_AGAIN)
        import_drop(lane, cut->imported);
    else
        op_end(op, reason);
    return true;
}

static bool has_keys(const struct cut *cut)
{
    return cut->imported && cut->imported->state == IMPORT_DIRECT;
}

static void issue_from_host(struct op *op, const struct cut *cut, struct slice *slice)
{
    if (cut->relay == RELAY_NOW)
        relay_prepare(cut->lane, slice);
    if (!has_keys(cut) || cut->relay == RELAY_NOW || !issue_direct(op, cut, slice))
        issue_streamed(op, cut, slice);
}

/* Returns false, and leaves the slice as it was, if the lane's NIC cannot reach its memory. */
static bool issue_from_gpu(struct op *op, const struct cut *cut, struct slice *slice)
{
    struct region *region = segment_region(cut->segment);
    const struct transport *transport = cut->lane->transport;

    if (!has_keys(cut) || !region || !region->gpu || !transport->reaches ||
        !transport->reaches(cut->lane->channel, region))
        return false;
    if (!slice->is_write)
        op_note_nic_writes(op);
    return issue_direct(op, cut, slice);
}

/* A read's stage is no larger than what one frame or request may bring. */
static void issue_staged(struct op *op, const struct cut *cut, struct slice *slice)
{
    if (!slice->is_write) {
        struct piece_list list;

        pieces_list(op, (struct piece){slice->offset, slice->size},
                    has_keys(cut) && cut->lane->transport->has_nic ? 1 : WIRE_MAX_PIECES, &list);
        slice->size = (uint32_t)list.size;
    }
    if (!staging_add_stage(slice, op)) {
        slice_free(op->worker, slice);
        op_end(op, QS_NO_RESOURCES);
    } else if (slice->is_write) {
        staging_copy(slice, op, COPY_OUT);
        take_cut(op, slice->size);
        slice_free(op->worker, slice);
    } else {
        issue_from_host(op, cut, slice);
    }
}

/* NULL, with the operation ended, if out of memory. */
static struct slice *make_slice(struct op *op, const struct cut *cut, uint64_t size)
{
    struct slice *slice = slice_new(op, cut->offset, (uint32_t)size);

    if (slice && UNLIKELY(op->flags & OP_ON_GPU) &&
        !staging_open(op->worker, slice, cut->staging)) {
        slice_free(op->worker, slice);
        slice = NULL;
    }
    if (!slice)
        op_end(op, QS_NO_RESOURCES);
    return slice;
}

/* The transfer leaves its queue until its stream has got there. */
static void await_stream(struct op *op)
{
    struct slice *slice = make_slice(op, &(struct cut){0}, 0);

    if (!slice)
        return;
    list_remove(&op->completion.link);
    staging_copy(slice, op, COPY_NONE);
    slice_free(op->worker, slice);
}

static void issue_cut(struct op *op, const struct cut *cut)
{
    if (op->completion.kind == QS_EVENT_WRITE && !strays_prepare(cut->lane)) {
        op_end(op, QS_NO_RESOURCES);
        return;
    }
    struct slice *slice = make_slice(op, cut, min_u64(cut->size, lane_slice_bytes(cut->lane)));
    if (!slice)
        return;
    if (LIKELY(!slice->staging) || slice_staged(slice))
        issue_from_host(op, cut, slice);
    else if (!issue_from_gpu(op, cut, slice))
        issue_staged(op, cut, slice);
}

static bool has_stage_room(const struct peer *peer)
{
    return access_of(peer)->staged_bytes < MAX_STAGED_BYTES;
}

/*
 * A write to a GPU can be answered after later ones. A receipt has a bit for only the last
 * WIRE_MAX_SLICES writes, so no more than that may follow one that is unanswered.
 */
static bool receipt_has_room(const struct lane *lane)
{
    const struct lane_traffic *traffic = traffic_of(lane);

    if (traffic->writes_started == 0)
        return true;
    LIST_FOR_EACH (slice, &traffic->slices, struct slice, link) {
        if (slice->is_write && !slice->imported)
            return !slice->started ||
                   traffic->writes_started - slice->number + MAX_SLICES_ON_LANE <= WIRE_MAX_SLICES;
    }
    return true;
}

static enum verdict issue_one(struct op *op)
{
    if (UNLIKELY(op->flags & OP_PAGED) && !paged_of(op)->is_placed)
        return paged_place(op) ? ISSUED : PARKED;
    if (op_awaits_stream(op)) {
        await_stream(op);
        return ISSUED;
    }
    if (op->completion.kind == QS_EVENT_WRITE && strays_hold_back(op_peer(op)))
        return PARKED;

    struct cut cut = next_cut(op);
    if (UNLIKELY(op->flags & OP_ON_GPU) && !(cut.staging && cut.staging->stage) &&
        !has_stage_room(op_peer(op)))
        return NO_STAGE;
    enum verdict verdict = choose_lane(op, &cut);
    if (verdict == ISSUED && has_keys(&cut))
        cut.relay = relay_choose(op, cut.lane, cut.imported, cut.offset);
    if (cut.relay == RELAY_LATER)
        return NO_ROOM;
    if (verdict == ISSUED && cut.imported && cut.imported->state == IMPORT_REFUSED)
        op_end(op, cut.imported->refusal);
    else if (verdict == ISSUED && op->completion.kind == QS_EVENT_WRITE &&
             !receipt_has_room(cut.lane))
        return NO_ROOM;
    else if (verdict == ISSUED)
        issue_cut(op, &cut);
    return verdict;
}

static struct op *next_in_turn(struct peer *peer)
{
    struct op *unstaged = LIST_FIRST(&access_of(peer)->unstaged, struct op, completion.link);

    if (UNLIKELY(unstaged) && has_stage_room(peer))
        transfer_hurry(unstaged);
    return LIST_FIRST(&access_of(peer)->moving, struct op, completion.link);
}

static void issue_in_turn(struct peer *peer)
{
    struct access_peer *own = access_of(peer);
    struct list passed;
    unsigned passed_count = 0;

    list_init(&passed);
    for (struct op *op = NULL; (op = next_in_turn(peer));) {
        if (budget_is_spent(peer->worker, CHORE_SERVE)) {
            peer_serve_soon(peer);
            break;
        }
        enum verdict verdict = issue_one(op);
        if (verdict == NO_ROOM || (verdict == PASSED && ++passed_count > MAX_PASSED))
            break;
        if (verdict == PASSED)
            list_move_to_end(&passed, &op->completion.link);
        else if (verdict != ISSUED)
            list_move_to_end(verdict == PARKED ? &own->parked : &own->unstaged,
                             &op->completion.link);
    }
    list_prepend_all(&own->moving, &passed);
}

static void read_guards(struct peer *peer)
{
    access_of(peer)->has_guards_to_read = false;
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        if (lane->state != LANE_READY)
            continue;
        slices_prove(lane);
        access_of(peer)->has_guards_to_read |= !list_empty(&traffic_of(lane)->unproven);
    }
}

void transfers_issue(struct peer *peer)
{
    if (list_empty(&access_of(peer)->moving) && list_empty(&access_of(peer)->unstaged) &&
        !access_of(peer)->has_guards_to_read)
        return;
    if (access_of(peer)->has_guards_to_read)
        read_guards(peer);
    issue_in_turn(peer);
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        if (lane->state == LANE_READY && lane->transport->commit &&
            traffic_of(lane)->slice_count > 0) {
            lane->transport->commit(lane->channel);
            lane_warm(lane);
        }
    }
}
