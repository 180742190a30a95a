/*
 * Stray writes: those that have left this side and may still land, though their operation has
 * ended or their lane has died. Two rules follow.
 *
 * No write to the same worker is issued meanwhile, through any peer, so a stray never lands over a
 * later write. It stops being one when it is answered, or when the owner says that its end of the
 * lane is quiet. Any association with the owner can ask for that.
 *
 * And a write whose lane died goes on only from where the owner's receipt says that it stopped, so
 * none of its bytes lands twice. The owner's side is in receipt.c.
 */
#include "access/private.h"

#include <stdlib.h>

/* Lanes that are remembered after their association has ended. Most lead to a dead owner. */
#define MAX_OWNERLESS 16384

/* The stray writes of one lane. This outlives the lane, and perhaps its peer. */
struct strays {
    struct map_entry by_owner; /* While they hold back other writes. */
    struct link link;          /* In the peer's strays, or the worker's ownerless ones. */
    struct peer *peer;         /* NULL once the association has ended. */
    uint64_t owner;
    struct lane_name name; /* Of the owner's end. */
    uint32_t orphans;      /* Slices on the lane whose operations have ended. */
    bool is_unanswered;    /* The lane died with writes on it. */
    bool lane_is_gone;
    bool has_receipt;
    uint64_t change;    /* The index's count of changes when the lane went. */
    struct list slices; /* Of running operations. They wait for the receipt. */
    struct receipt receipt;
    struct packet_counts packets;
};

void strays_open(struct stray_index *index, uint64_t seed)
{
    map_init(&index->by_owner, seed);
    map_init(&index->held_writers, seed);
    list_init(&index->ownerless);
}

void strays_close(struct stray_index *index)
{
    LIST_FOR_EACH (strays, &index->ownerless, struct strays, link)
        free(strays);
    map_destroy(&index->by_owner);
    map_destroy(&index->held_writers);
}

bool strays_prepare(struct lane *lane)
{
    if (LIKELY(traffic_of(lane)->strays))
        return true;
    struct strays *strays = traffic_of(lane)->strays = malloc(sizeof(*strays));
    if (!strays)
        return false;
    *strays = (struct strays){.peer = lane_peer(lane),
                              .owner = lane_peer(lane)->association.remote_worker,
                              .name = lane_name(lane, true)};
    list_init(&strays->slices);
    return true;
}

static void wake_writers(struct stray_index *index, uint64_t owner)
{
    struct access_peer *held = NULL;

    while ((held = MAP_FIND(&index->held_writers, owner, 0, struct access_peer, held_writer))) {
        map_remove(&index->held_writers, &held->held_writer);
        transfers_unpark(&held->peer);
    }
}

static void start_holding_back(struct lane *lane)
{
    struct strays *strays = traffic_of(lane)->strays;

    if (!map_holds(&strays->by_owner))
        map_add(&lane->worker->accesses->strays.by_owner, &strays->by_owner, strays->owner, 0);
    if (!peer_lane_of(lane)->retired && !is_linked(&strays->link))
        list_append(&access_of(strays->peer)->strays, &strays->link);
}

static void stop_holding_back(struct stray_index *index, struct strays *strays)
{
    if (!map_holds(&strays->by_owner))
        return;
    map_remove(&index->by_owner, &strays->by_owner);
    wake_writers(index, strays->owner);
}

static void discard(struct stray_index *index, struct strays *strays)
{
    stop_holding_back(index, strays);
    index->ownerless_count -= !strays->peer && is_linked(&strays->link);
    list_remove_if_linked(&strays->link);
    free(strays);
}

static void ask(struct peer *peer, const struct strays *strays)
{
    association_send(peer, &(struct frame){.type = FRAME_FENCE, .fence.lane = strays->name});
}

bool strays_hold_back(struct peer *peer)
{
    struct stray_index *index = &peer->worker->accesses->strays;
    struct association *association = &peer->association;
    struct map_entry *first = map_first(&index->by_owner, association->remote_worker, 0);

    if (LIKELY(!first))
        return false;
    if (!map_holds(&access_of(peer)->held_writer))
        map_add(&index->held_writers, &access_of(peer)->held_writer, association->remote_worker, 0);
    for (struct map_entry *entry = first; entry && access_of(peer)->strays_seen != index->changes;
         entry = map_next(first, entry)) {
        const struct strays *strays = CONTAINER_OF(entry, struct strays, by_owner);

        if (strays->change > access_of(peer)->strays_seen && strays->peer != peer)
            ask(peer, strays);
    }
    access_of(peer)->strays_seen = index->changes;
    return true;
}

void strays_add_orphan(struct lane *lane)
{
    traffic_of(lane)->strays->orphans++;
    start_holding_back(lane);
}

void strays_remove_orphan(struct lane *lane)
{
    struct strays *strays = traffic_of(lane)->strays;

    if (--strays->orphans > 0 || strays->is_unanswered)
        return;
    stop_holding_back(&lane->worker->accesses->strays, strays);
    list_remove_if_linked(&strays->link);
}

struct strays *strays_new_for_log(struct peer *peer)
{
    struct strays *strays = malloc(sizeof(*strays));

    if (strays)
        *strays = (struct strays){.peer = peer, .owner = peer->association.remote_worker};
    return strays;
}

void strays_set_for_log(struct strays *strays, bool has_orphans)
{
    struct stray_index *index = &strays->peer->worker->accesses->strays;

    if (!has_orphans)
        stop_holding_back(index, strays);
    else if (!map_holds(&strays->by_owner))
        map_add(&index->by_owner, &strays->by_owner, strays->owner, 0);
}

void strays_free_for_log(struct strays *strays)
{
    discard(&strays->peer->worker->accesses->strays, strays);
}

void strays_note_unanswered(struct lane *lane)
{
    traffic_of(lane)->strays->is_unanswered = true;
    start_holding_back(lane);
}

void strays_await_receipt(struct lane *lane, struct slice *slice)
{
    list_append(&traffic_of(lane)->strays->slices, &slice->link);
}

static uint32_t packets_between(uint64_t earlier, uint64_t later)
{
    return (uint32_t)((later - earlier) % PACKET_NUMBERS);
}

static bool has_packet_count(const struct strays *strays)
{
    const struct packet_counts *ours = &strays->packets;

    return strays->receipt.packets < PACKET_NUMBERS &&
           packets_between(ours->acknowledged, strays->receipt.packets) <=
               packets_between(ours->acknowledged, ours->posted);
}

static uint64_t landed_directly(const struct strays *strays, const struct slice *slice)
{
    uint32_t packets = packets_between(slice->number, strays->receipt.packets);

    return packets < PACKET_NUMBERS / 2 ? (uint64_t)packets * strays->packets.packet_bytes : 0;
}

/* One that was refused is sent again, to hear why. */
static uint64_t landed_by_stream(const struct receipt *receipt, const struct slice *slice)
{
    if (slice->number >= receipt->writes)
        return slice->number == receipt->writes ? receipt->part_bytes : 0;
    return receipt->refused[slice->number % WIRE_MAX_SLICES / 64] >> slice->number % 64 & 1
               ? 0
               : slice->size;
}

/* Writing it again could undo what the owner has stored since, so failing is the lesser harm. */
static void fail_uncounted(struct op *op)
{
    op->detail =
        error_text_new("a lane was lost during the write, and the owner's RDMA device cannot say "
                       "how much had landed; write again if that is safe");
    op_end(op, QS_BROKEN);
}

static void settle(struct stray_index *index, struct strays *strays)
{
    LIST_DRAIN (slice, &strays->slices, struct slice, link) {
        uint64_t landed = slice->was_direct ? landed_directly(strays, slice)
                                            : landed_by_stream(&strays->receipt, slice);

        if (slice->was_direct && !has_packet_count(strays))
            fail_uncounted(slice->hold.op);
        else
            slice_resume(slice, (uint32_t)min_u64(landed, slice->size));
    }
    discard(index, strays);
}

static void keep_ownerless(struct stray_index *index, struct strays *strays)
{
    strays->peer = NULL;
    list_move_to_end(&index->ownerless, &strays->link);
    if (++index->ownerless_count > MAX_OWNERLESS)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed one leave the list. */
        discard(index, LIST_FIRST(&index->ownerless, struct strays, link));
}

/* Every association with the owner may now ask about them. */
static void announce(struct stray_index *index, struct strays *strays)
{
    strays->change = ++index->changes;
    wake_writers(index, strays->owner);
}

void strays_leave_lane(struct lane *lane)
{
    struct stray_index *index = &lane->worker->accesses->strays;
    struct strays *strays = traffic_of(lane)->strays;

    if (!strays)
        return;
    strays->lane_is_gone = true;
    if (lane->transport->count_packets)
        strays->packets = lane->transport->count_packets(lane->channel);
    if (!strays->is_unanswered || strays->has_receipt) {
        settle(index, strays);
        return;
    }
    announce(index, strays);
    if (peer_lane_of(lane)->retired)
        keep_ownerless(index, strays);
    else
        ask(lane_peer(lane), strays);
}

bool peer_has_strays(const struct peer *peer)
{
    return !list_empty(&access_of(peer)->strays);
}

void strays_disown(struct peer *peer)
{
    struct stray_index *index = &peer->worker->accesses->strays;

    access_of(peer)->strays_seen = 0;
    if (map_holds(&access_of(peer)->held_writer))
        map_remove(&index->held_writers, &access_of(peer)->held_writer);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed one leave the list. */
    LIST_DRAIN (strays, &access_of(peer)->strays, struct strays, link) {
        assert(list_empty(&strays->slices));
        list_remove(&strays->link);
        if (!map_holds(&strays->by_owner))
            discard(index, strays);
        else if (strays->lane_is_gone)
            keep_ownerless(index, strays);
    }
}

static bool has_name(struct lane_name name, const struct frame *fenced)
{
    return memcmp(&name, &fenced->fence.lane, sizeof(name)) == 0;
}

/* The owner may be the first to know that a lane is dead. */
static bool take_early_receipt(struct peer *peer, const struct frame *fenced)
{
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link) {
        struct strays *strays = traffic_of(lane)->strays;

        if (peer_lane_of(lane)->retired || !has_name(lane_name(lane, true), fenced))
            continue;
        if (strays && !strays->has_receipt) {
            strays->has_receipt = true;
            strays->receipt = fenced->fence.receipt;
        }
        lane_fail(lane, FAILURE(QS_UNREACHABLE, "the peer lost a lane; check the network"));
        return true;
    }
    return false;
}

/* Only the association that had the lane is sure to be sent its receipt. */
static bool take_receipt(struct peer *peer, const struct frame *fenced)
{
    LIST_FOR_EACH (strays, &access_of(peer)->strays, struct strays, link) {
        if (strays->lane_is_gone && has_name(strays->name, fenced)) {
            strays->receipt = fenced->fence.receipt;
            settle(&peer->worker->accesses->strays, strays);
            peer_serve_soon(peer);
            return true;
        }
    }
    return false;
}

void take_fenced(struct peer *peer, const struct frame *frame)
{
    struct stray_index *index = &peer->worker->accesses->strays;

    if (take_early_receipt(peer, frame) || take_receipt(peer, frame))
        return;
    struct map_entry *first = map_first(&index->by_owner, peer->association.remote_worker, 0);
    for (struct map_entry *entry = first; entry; entry = map_next(first, entry)) {
        struct strays *strays = CONTAINER_OF(entry, struct strays, by_owner);

        if (strays->lane_is_gone && has_name(strays->name, frame)) {
            (strays->peer ? stop_holding_back : discard)(index, strays);
            return;
        }
    }
}
