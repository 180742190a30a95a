/*
 * Counting packets, so that a write that was cut off goes on from its first byte that did not land.
 * The sender numbers the packets of its work as its NIC does. The receiver's CPU sees nothing of a
 * WRITE, so it asks its NIC for the sequence number that it expects next, at the start and the end.
 */
#include "transport/verbs/verbs.h"

static uint32_t wrapped(uint32_t count)
{
    return count % PACKET_NUMBERS;
}

static uint32_t expected_sequence(const struct verbs_channel *verbs)
{
    struct ibv_qp_attr attributes = {0};
    struct ibv_qp_init_attr initial;

    if (ibv_query_qp(verbs->queue_pair, &attributes, IBV_QP_RQ_PSN, &initial) != 0)
        return PACKETS_UNKNOWN;
    return wrapped(attributes.rq_psn);
}

/* A handshake has come before anyone needs this, so a device that says "none" does not count. */
static uint32_t count_received(const struct verbs_channel *verbs)
{
    uint32_t first = verbs->packets.first_sequence;
    uint32_t next = first == PACKETS_UNKNOWN ? first : expected_sequence(verbs);

    return next == PACKETS_UNKNOWN || next == first ? PACKETS_UNKNOWN : wrapped(next - first);
}

/* The number of the first packet of some work, which may be the next to be prepared. */
static uint32_t first_packet_of(const struct verbs_channel *verbs, uint64_t work)
{
    const struct verbs_packets *packets = &verbs->packets;

    return wrapped(work == verbs->sends.prepared ? packets->next
                                                 : verbs_work(verbs, work)->first_packet);
}

void verbs_packets_start(struct verbs_channel *verbs)
{
    verbs->packets.first_sequence = expected_sequence(verbs);
}

bool verbs_device_counts_packets(struct verbs_channel *verbs)
{
    struct verbs_device *device = verbs->device;

    device->can.counts_packets =
        device->can.counts_packets || count_received(verbs) != PACKETS_UNKNOWN;
    return device->can.counts_packets;
}

void verbs_packets_drop(struct verbs_channel *verbs, uint64_t work)
{
    if (verbs->packets.first_dropped == PACKETS_UNKNOWN)
        verbs->packets.first_dropped = first_packet_of(verbs, work);
}

void verbs_packets_stop(struct verbs_channel *verbs)
{
    verbs->packets.acknowledged = first_packet_of(verbs, verbs->sends.retired);
}

void verbs_packets_finish(struct verbs_channel *verbs, bool has_stopped)
{
    verbs->packets.carried_out = has_stopped ? count_received(verbs) : PACKETS_UNKNOWN;
}

uint32_t verbs_next_packet(const struct channel *channel)
{
    return wrapped(CONTAINER_OF(channel, const struct verbs_channel, channel)->packets.next);
}

/*
 * A marker that follows dropped work takes that work's first number on the wire. It is left out of
 * `posted`, so that a count which includes it is out of bounds, and is not taken for the work's.
 */
struct packet_counts verbs_count_packets(const struct channel *channel)
{
    const struct verbs_channel *verbs = CONTAINER_OF(channel, const struct verbs_channel, channel);
    const struct verbs_packets *packets = &verbs->packets;
    bool dropped = packets->first_dropped != PACKETS_UNKNOWN;

    return (struct packet_counts){.packet_bytes = verbs_mtu_bytes(verbs->mtu),
                                  .acknowledged = packets->acknowledged,
                                  .posted =
                                      dropped ? packets->first_dropped : wrapped(packets->next),
                                  .carried_out = packets->carried_out};
}
