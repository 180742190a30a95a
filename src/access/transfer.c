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
/* Of a batch, in one slice. */
#define MAX_JOINED_PIECES 8

enum verdict {
    ISSUED,
    NO_ROOM, /* Nothing of this peer's can be issued for now. */
    PARKED,  /* This operation cannot, but another may. */
    PASSED   /* Its lane is full, and another operation may have keys on one that is not. */
};

/* The next slice, before it has a lane. */
struct cut {
    uint64_t offset;
    uint64_t size;
    const struct segment *segment;
    struct target target;
    struct lane *lane;
    struct imported_key *imported;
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
        transfer_advance(op, 0);
        return;
    }
    list_append(&access_of(op_peer(op))->moving, &op->completion.link);
    peer_serve_soon(op_peer(op));
}

/* Where the run of a batch's pieces that lie end to end in one grant ends, in the operation's
 * bytes. */
static uint64_t end_of_run(const struct op *op, const struct segment *first)
{
    const struct scatter_list *bytes = op_bytes(op);
    const struct target *target = (const struct target *)bytes->extras + (first - bytes->segments);
    const struct segment *last = first;

    while (last + 1 < bytes->segments + bytes->count && last - first + 1 < MAX_JOINED_PIECES &&
           target[1].offset == target->offset + last->size &&
           memcmp(&target[1].token, &target->token, sizeof(target->token)) == 0) {
        last++;
        target++;
    }
    return last->offset + last->size;
}

static struct cut next_cut(const struct op *op)
{
    const struct slice *retry = LIST_FIRST(&transfer_of(op)->retries, struct slice, link);
    struct cut cut = {.offset = retry ? retry->offset : transfer_of(op)->issued,
                      .size =
                          retry ? retry->size : transfer_of(op)->total - transfer_of(op)->issued};

    cut.segment = op_segment_at(op, cut.offset);
    const struct target *targets = op_bytes(op)->extras;
    if (targets) {
        uint64_t skip = cut.offset - cut.segment->offset;
        cut.target = targets[cut.segment - op_bytes(op)->segments];
        cut.target.offset += skip;
        cut.size = min_u64(cut.size, end_of_run(op, cut.segment) - cut.offset);
    } else {
        cut.target = transfer_of(op)->target;
        cut.target.offset += cut.offset;
    }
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
        struct imported_key *imported =
            needs_keys(lane, op) ? import_find(lane, &cut->target.token) : NULL;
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
        choice.asked |= import_ask(choice.keyless, &cut->target.token);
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
    slice_launch(slice, op, cut->lane, NULL);
    take_cut(op, slice->size);
    if (slice->is_write) {
        slice->job = (struct bulk_job){.is_write = true,
                                       .slice = slice->slot.handle,
                                       .target = cut->target,
                                       .size = slice->size};
        list_append(&traffic_of(cut->lane)->out.jobs, &slice->job.link);
        lane_flush_soon(cut->lane);
        return;
    }
    mark_started(op);
    lane_send(cut->lane, &(struct frame){.type = FRAME_READ,
                                         .access = {slice->slot.handle, cut->target.token,
                                                    cut->target.offset, slice->size}});
}

/* The keys, not the holder's copy of the grant, say what is allowed: some devices do not check. */
static qs_status make_request(const struct cut *cut, struct slice *slice, struct request *request)
{
    uint64_t skip = cut->offset - cut->segment->offset;

    if (!(cut->imported->access & (slice->is_write ? QS_ACCESS_WRITE : QS_ACCESS_READ)))
        return QS_DENIED;
    if (!span_fits(cut->target.offset, cut->size, cut->imported->size))
        return QS_OUT_OF_RANGE;
    const struct remote_range *range = import_range_at(cut->imported, cut->target.offset);
    uint64_t remote_skip = cut->target.offset - range->offset;
    slice->size = (uint32_t)min_u64(slice->size, range->size - remote_skip);
    if (!cut->lane->transport->has_nic)
        slice->size = (uint32_t)min_u64(slice->size, cut->segment->size - skip);
    *request = (struct request){.token = slice->slot.handle,
                                .local = cut->segment->address + skip,
                                .segment = cut->segment,
                                .remote = range->address + remote_skip,
                                .key = range->key,
                                .size = slice->size,
                                .write = slice->is_write};
    return QS_OK;
}

static void issue_direct(struct op *op, const struct cut *cut, struct slice *slice)
{
    struct lane *lane = cut->lane;
    struct request request = {0};
    qs_status reason = make_request(cut, slice, &request);

    if (slice->is_write)
        slice->number = lane->transport->next_packet(lane->channel);
    enum post_result result =
        reason == QS_OK ? lane->transport->post(lane->channel, &request, &reason) : POST_REFUSED;
    uint32_t size = request.size;

    if (result == POST_UNAVAILABLE) {
        issue_streamed(op, cut, slice);
        return;
    }
    if (result != POST_FULL && reason != QS_DENIED && reason != QS_OUT_OF_RANGE)
        mark_started(op);
    if (result == POST_PENDING) {
        slice->size = size;
        slice_launch(slice, op, lane, cut->imported);
        take_cut(op, size);
        return;
    }
    slice_free(op->worker, slice);
    if (result == POST_DONE) {
        lane_note_direct(lane, false, size, false);
        budget_spend(op->worker, CHORE_SERVE, size);
        take_cut(op, size);
        transfer_advance(op, size);
    } else if (result == POST_FULL) {
        traffic_of(lane)->full = true;
    } else if (reason == QS_AGAIN) {
        import_drop(lane, cut->imported);
    } else {
        op_end(op, reason);
    }
}

static enum verdict issue_one(struct op *op)
{
    bool is_write = op->completion.kind == QS_EVENT_WRITE;

    if (is_write && strays_hold_back(op_peer(op)))
        return PARKED;
    struct cut cut = next_cut(op);
    enum verdict verdict = choose_lane(op, &cut);
    if (verdict != ISSUED)
        return verdict;
    if (cut.imported && cut.imported->state == IMPORT_REFUSED) {
        op_end(op, cut.imported->refusal);
        return ISSUED;
    }
    uint32_t size = (uint32_t)min_u64(cut.size, lane_slice_bytes(cut.lane));
    struct slice *slice =
        !is_write || strays_prepare(cut.lane) ? slice_new(op, cut.offset, size) : NULL;
    if (!slice)
        op_end(op, QS_NO_RESOURCES);
    else if (cut.imported && cut.imported->state == IMPORT_DIRECT)
        issue_direct(op, &cut, slice);
    else
        issue_streamed(op, &cut, slice);
    return ISSUED;
}

static void issue_in_turn(struct peer *peer)
{
    struct list *moving = &access_of(peer)->moving;
    struct list passed;
    unsigned passed_count = 0;

    list_init(&passed);
    LIST_DRAIN (op, moving, struct op, completion.link) {
        if (budget_is_spent(peer->worker, CHORE_SERVE)) {
            peer_serve_soon(peer);
            break;
        }
        enum verdict verdict = issue_one(op);
        if (verdict == NO_ROOM || (verdict == PASSED && ++passed_count > MAX_PASSED))
            break;
        if (verdict != ISSUED)
            list_move_to_end(verdict == PARKED ? &access_of(peer)->parked : &passed,
                             &op->completion.link);
    }
    list_prepend_all(moving, &passed);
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
    if (list_empty(&access_of(peer)->moving) && !access_of(peer)->has_guards_to_read)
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
