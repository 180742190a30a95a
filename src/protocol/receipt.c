/*
 * The owner's side of writes on a lane that dies. Once its end is quiet, the owner sends a receipt
 * that says how far they got. The writer's side is in strays.c.
 */
#include "protocol/protocol.h"

#include <stdlib.h>

/* An association that waits to hear that a lane of some other one is quiet. */
struct fence_asker {
    struct link link;
    uint64_t peer_handle;
    uint64_t association;
};

void receipt_count(struct lane *lane, qs_status status)
{
    struct receipt *receipt = &lane->traffic.receipt;
    uint64_t *word = &receipt->refused[receipt->writes % WIRE_MAX_SLICES / 64];
    uint64_t bit = UINT64_C(1) << receipt->writes++ % 64;

    *word = status == QS_OK ? *word & ~bit : *word | bit;
}

static void send_fenced(struct peer *peer, struct lane_name name, struct receipt receipt)
{
    association_send(peer, &(struct frame){.type = FRAME_FENCED, .fence = {name, receipt}});
}

/* Any receipt for a lane that is gone was logged earlier, so the writer has that one first. */
static void send_fenced_alone(struct peer *peer, struct lane_name name)
{
    send_fenced(peer, name, (struct receipt){.packets = PACKETS_UNKNOWN});
}

/* It goes unasked, so that nothing of the lane need be remembered until the writer asks. */
static void send_to_writer(struct lane *lane)
{
    const struct bulk_in *in = &lane->in;
    struct receipt receipt = lane->traffic.receipt;

    if (in->is_write && in->left > 0 && in->status == QS_OK)
        receipt.part_bytes = in->size - in->left;
    receipt.packets = lane->transport->count_packets
                          ? lane->transport->count_packets(lane->channel).carried_out
                          : PACKETS_UNKNOWN;
    send_fenced(lane->peer, lane_name(lane, false), receipt);
}

void receipt_send(struct lane *lane)
{
    if (lane->traffic.owes_receipt && !lane->retired)
        send_to_writer(lane);
    LIST_FOR_EACH (asker, &lane->traffic.fence_askers, struct fence_asker, link) {
        struct peer *peer = table_find(&lane->worker->peers, asker->peer_handle);

        if (peer && peer->association.id == asker->association)
            send_fenced_alone(peer, lane_name(lane, false));
        free(asker);
    }
}

static void add_asker(struct lane *lane, struct peer *peer)
{
    LIST_FOR_EACH (asker, &lane->traffic.fence_askers, struct fence_asker, link) {
        if (asker->peer_handle == peer->slot.handle) {
            asker->association = peer->association.id;
            return;
        }
    }
    struct fence_asker *asker = malloc(sizeof(*asker));
    if (!asker) {
        peer_doom(peer, fail_with(QS_NO_RESOURCES));
        return;
    }
    *asker =
        (struct fence_asker){.peer_handle = peer->slot.handle, .association = peer->association.id};
    list_append(&lane->traffic.fence_askers, &asker->link);
}

void take_fence(struct peer *peer, struct lane_name name)
{
    struct lane *lane =
        MAP_FIND(&peer->worker->lanes_by_name, name.words[0], name.words[1], struct lane, by_name);

    if (!lane) {
        send_fenced_alone(peer, name);
        return;
    }
    if (lane->peer == peer && !lane->retired)
        lane->traffic.owes_receipt = true;
    else
        add_asker(lane, peer);
    lane_fail(lane, FAIL(QS_UNREACHABLE, "the peer lost a lane; check the network"));
}
