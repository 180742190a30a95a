/*
 * The owner's side of writes on a lane that dies. Once its end is quiet, the owner sends a receipt
 * that says how far they got. The writer's side is in strays.c.
 */
#include "access/private.h"

#include <stdlib.h>

/* An association that waits to hear that a lane of some other one is quiet. */
struct fence_asker {
    struct link link;
    uint64_t peer_handle;
    uint64_t association;
};

void receipt_note(struct lane *lane, uint64_t number, qs_status status)
{
    uint64_t *word = &traffic_of(lane)->receipt.refused[number % WIRE_MAX_SLICES / 64];
    uint64_t bit = UINT64_C(1) << number % 64;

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
    const struct served *write = traffic_of(lane)->in.payload.served;
    struct receipt receipt = traffic_of(lane)->receipt;

    if (write && lane->input.payload_left > 0 && write->status == QS_OK && !write->stage)
        receipt.part_bytes = write->size - lane->input.payload_left;
    receipt.packets = lane->transport->count_packets
                          ? lane->transport->count_packets(lane->channel).carried_out
                          : PACKETS_UNKNOWN;
    send_fenced(lane_peer(lane), lane_name(lane, false), receipt);
}

void receipt_send(struct lane *lane)
{
    if (traffic_of(lane)->owes_receipt && !peer_lane_of(lane)->retired)
        send_to_writer(lane);
    LIST_FOR_EACH (asker, &traffic_of(lane)->fence_askers, struct fence_asker, link) {
        struct peer *peer = peer_lookup(lane->worker, asker->peer_handle);

        if (peer && peer->association.id == asker->association)
            send_fenced_alone(peer, lane_name(lane, false));
        free(asker);
    }
}

static void add_asker(struct lane *lane, struct peer *peer)
{
    LIST_FOR_EACH (asker, &traffic_of(lane)->fence_askers, struct fence_asker, link) {
        if (asker->peer_handle == peer->slot.handle) {
            asker->association = peer->association.id;
            return;
        }
    }
    struct fence_asker *asker = malloc(sizeof(*asker));
    if (!asker) {
        peer_doom(peer, OUT_OF_MEMORY);
        return;
    }
    *asker =
        (struct fence_asker){.peer_handle = peer->slot.handle, .association = peer->association.id};
    list_append(&traffic_of(lane)->fence_askers, &asker->link);
}

void take_fence(struct peer *peer, struct lane_name name)
{
    struct lane *lane = lane_find(peer->worker, name);

    if (!lane) {
        send_fenced_alone(peer, name);
        return;
    }
    if (lane->set == &peer->lanes && !peer_lane_of(lane)->retired)
        traffic_of(lane)->owes_receipt = true;
    else
        add_asker(lane, peer);
    lane_fail(lane, FAILURE(QS_UNREACHABLE, "the peer lost a lane; check the network"));
}
