/* Packets: leaving, crossing a path, and landing in memory. */
#include "verbs/model.h"

#define MIN_PACKET_TIME_NS 20
#define PACKET_TIME_SPREAD_NS 300
#define STALL_ODDS 64
#define MAX_STALL_NS 30000
#define SLOW_PLACING_ODDS 3

uint64_t nic_packet_time_ns(void)
{
    return MIN_PACKET_TIME_NS +
           sim_random_below(sim_one_in(STALL_ODDS) ? MAX_STALL_NS : PACKET_TIME_SPREAD_NS);
}

uint32_t nic_packet_offset(const struct nic_packet *packet)
{
    const struct nic_message *message = &packet->message;
    uint64_t index = packet->sequence - message->first_sequence + message->rotation;

    return (uint32_t)(index % (message->end_sequence - message->first_sequence)) *
           message->packet_bytes;
}

static struct nic_packet *first_packet(const struct nic_inbox *inbox)
{
    return LIST_FIRST(&inbox->packets, struct nic_packet, link);
}

void nic_inbox_settle(struct nic_inbox *inbox)
{
    const struct nic_packet *packet = first_packet(inbox);

    if (inbox->placing && packet->kind == PACKET_REQUEST)
        inbox->queue_pair->landed_sequence = packet->sequence + 1;
    if (!inbox->placing || !inbox->target.bytes)
        return;
    memcpy(inbox->target.bytes + nic_packet_offset(packet), packet->bytes, packet->size);
    inbox->target = (struct nic_access){0};
    if (inbox->queue_pair->state == IBV_QPS_ERR) {
        sim_trace("qp %u: %u bytes land late", inbox->queue_pair->verbs.qp_num, packet->size);
        sim_count("reached: late landing after ERR");
    }
    if (packet->message.opcode == IBV_WR_RDMA_WRITE && packet->source->state == IBV_QPS_ERR) {
        sim_trace("qp %u: %u bytes of a flushed WRITE land", inbox->queue_pair->verbs.qp_num,
                  packet->size);
        sim_count("reached: flushed WRITE landed");
    }
}

static void drop_packet(struct nic_packet *packet)
{
    list_remove(&packet->link);
    sim_free(packet);
}

void nic_inbox_close(struct nic_inbox *inbox)
{
    nic_inbox_settle(inbox);
    inbox->placing = false;
    sim_unschedule(&inbox->task);
    LIST_FOR_EACH (packet, &inbox->packets, struct nic_packet, link)
        drop_packet(packet);
}

static void finish_placing(struct nic_inbox *inbox)
{
    nic_inbox_settle(inbox);
    inbox->placing = false;
    if (inbox->queue_pair->state == IBV_QPS_RTS)
        inbox->placed(inbox->queue_pair, first_packet(inbox));
    else
        nic_flush_soon(inbox->queue_pair);
}

static void run_inbox(struct timer *task);

static void await_packet(struct nic_inbox *inbox)
{
    const struct nic_packet *packet = first_packet(inbox);
    uint64_t now_ns = sim_now_ns();

    if (packet && !timer_is_set(&inbox->task))
        sim_schedule(&inbox->task, max_u64(packet->arrival_ns, now_ns) - now_ns, run_inbox);
}

static void run_inbox(struct timer *task)
{
    struct nic_inbox *inbox = CONTAINER_OF(task, struct nic_inbox, task);
    struct nic_packet *packet = first_packet(inbox);

    if (!inbox->placing && inbox->queue_pair->state == IBV_QPS_RTS) {
        enum nic_verdict verdict = inbox->take(inbox->queue_pair, packet);

        inbox->placing = verdict == VERDICT_PLACE;
        if (verdict == VERDICT_AGAIN || (inbox->placing && sim_one_in(SLOW_PLACING_ODDS))) {
            sim_schedule(task, nic_packet_time_ns(), run_inbox);
            return;
        }
    }
    if (inbox->placing)
        finish_placing(inbox);
    drop_packet(packet);
    await_packet(inbox);
}

void nic_transmit(const struct nic_queue_pair *from, const struct nic_packet *header,
                  const uint8_t *bytes)
{
    struct nic_queue_pair *to = from->connection.peer;
    const struct sim_path *path =
        sim_path(from->device->host, to->device->host, from->device->link);
    bool is_request = header->kind == PACKET_REQUEST;

    if (path->cut && header->kind == PACKET_ACK)
        sim_count("reached: lost ACK after the data landed");
    if (path->cut || !to->object.alive || to->device->removed)
        return;
    uint32_t offset = bytes ? nic_packet_offset(header) : 0;
    uint32_t size =
        bytes ? (uint32_t)min_u64(header->message.size - offset, header->message.packet_bytes) : 0;

    if (!nic_packet_fits(from->device->host, to->device->host, size)) {
        sim_count("fault: a packet is too large for its path");
        return;
    }
    if (to->connection.peer && to->connection.mtu != from->connection.mtu)
        sim_fail("the two ends of a connection have different MTUs");
    struct nic_packet *packet = sim_alloc(sizeof(*packet) + size);
    struct nic_inbox *inbox = is_request ? &to->requests : &to->responses;

    *packet = *header;
    packet->link = (struct link){0};
    packet->source = from;
    packet->arrival_ns =
        sim_now_ns() + path->delay_ns + (is_request ? 0 : to->device->response_delay_ns);
    packet->size = size;
    if (bytes)
        memcpy(packet->bytes, bytes + offset, size);
    list_append(&inbox->packets, &packet->link);
    await_packet(inbox);
}
