/* Packets: leaving, crossing a path, and landing in memory. */
#include "verbs/model.h"

#define MIN_PACKET_TIME_NS 20
#define PACKET_TIME_SPREAD_NS 300
#define STALL_ODDS 64
#define MAX_STALL_NS 30000
#define SLOW_PLACING_ODDS 3

/* Bytes of a WRITE that the NIC has acknowledged, on their way to memory. */
struct unplaced {
    struct link link;
    uint8_t *to;
    uint32_t size;
    uint8_t bytes[];
};

uint64_t nic_packet_time_ns(const struct nic_device *device)
{
    if (nic_costs.gigabits_per_second > 0)
        return max_u64(device->port_free_ns, sim_now_ns()) - sim_now_ns();
    return MIN_PACKET_TIME_NS +
           sim_random_below(sim_one_in(STALL_ODDS) ? MAX_STALL_NS : PACKET_TIME_SPREAD_NS);
}

/* Returns when the packet will have left the port. */
static uint64_t occupy_port(struct nic_device *device, uint32_t size)
{
    uint64_t rate = nic_costs.gigabits_per_second;

    nic_usage_of(device)->bytes_sent[device->link] += size;
    if (rate == 0)
        return sim_now_ns();
    device->port_free_ns = max_u64(device->port_free_ns, sim_now_ns()) +
                           (8 * (size + nic_costs.packet_overhead_bytes) + rate - 1) / rate;
    return device->port_free_ns;
}

/* A NIC's read does not pass its own earlier writes. */
static void copy_on_gpu(struct gpu_model *gpu, uint8_t *memory, uint8_t *bytes, uint32_t size,
                        bool inward)
{
    sim_count(inward ? "reached: a NIC writes to a GPU" : "reached: a NIC reads from a GPU");
    if (inward) {
        gpu_take_nic_write(gpu, memory, bytes, size);
        return;
    }
    gpu_advance(gpu);
    gpu_drain(gpu, &gpu->nic_writes);
    copy_bytes(bytes, memory, size);
}

static void copy_pieces(const struct nic_access *memory, uint32_t offset, uint8_t *bytes,
                        uint32_t size, bool inward)
{
    for (const struct nic_piece *piece = memory->pieces; size > 0; piece++) {
        uint32_t skip = (uint32_t)min_u64(offset, piece->size);
        uint32_t run = (uint32_t)min_u64(size, piece->size - skip);
        if (piece->region && piece->region->gpu)
            copy_on_gpu(piece->region->gpu, piece->bytes + skip, bytes, run, inward);
        else
            copy_bytes(inward ? piece->bytes + skip : bytes, inward ? bytes : piece->bytes + skip,
                       run);
        offset -= skip;
        bytes += run;
        size -= run;
    }
}

void nic_place_writes(struct nic_queue_pair *queue_pair)
{
    sim_unschedule(&queue_pair->place_task);
    LIST_FOR_EACH (write, &queue_pair->unplaced, struct unplaced, link) {
        memcpy(write->to, write->bytes, write->size);
        sim_free(write);
    }
    list_init(&queue_pair->unplaced);
}

static void placement_is_due(struct timer *task)
{
    nic_place_writes(CONTAINER_OF(task, struct nic_queue_pair, place_task));
}

static void place_later(struct nic_queue_pair *queue_pair, uint8_t *to,
                        const struct nic_packet *packet)
{
    struct unplaced *write = sim_alloc(sizeof(*write) + packet->size);

    sim_count("fault: a WRITE is acknowledged before it is in memory");
    write->to = to;
    write->size = packet->size;
    memcpy(write->bytes, packet->bytes, packet->size);
    list_append(&queue_pair->unplaced, &write->link);
    if (!timer_is_set(&queue_pair->place_task))
        sim_schedule(&queue_pair->place_task, nic_placement_delay_ns(queue_pair->device),
                     placement_is_due);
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
    struct nic_packet *packet = first_packet(inbox);

    if (inbox->placing && packet->kind == PACKET_REQUEST)
        inbox->queue_pair->landed_sequence = packet->sequence + 1;
    if (!inbox->placing || inbox->target.count == 0)
        return;
    if (packet->message.opcode == IBV_WR_RDMA_WRITE && !inbox->target.pieces->region->gpu &&
        nic_placement_delay_ns(inbox->queue_pair->device) > 0)
        place_later(inbox->queue_pair, inbox->target.pieces->bytes + nic_packet_offset(packet),
                    packet);
    else
        copy_pieces(&inbox->target, nic_packet_offset(packet), packet->bytes, packet->size, true);
    inbox->target.count = 0;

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
        bool is_slow =
            inbox->placing && nic_costs.gigabits_per_second == 0 && sim_one_in(SLOW_PLACING_ODDS);
        if (verdict == VERDICT_AGAIN || is_slow) {
            sim_schedule(task, nic_packet_time_ns(inbox->queue_pair->device), run_inbox);
            return;
        }
    }
    if (inbox->placing)
        finish_placing(inbox);
    drop_packet(packet);
    await_packet(inbox);
}

void nic_transmit(const struct nic_queue_pair *from, const struct nic_packet *header,
                  const struct nic_access *source)
{
    struct nic_queue_pair *to = from->connection.peer;
    const struct sim_path path = nic_path(from->device->host, to->device->host, from->device->link);
    bool is_request = header->kind == PACKET_REQUEST;

    if (path.cut && header->kind == PACKET_ACK)
        sim_count("reached: lost ACK after the data landed");
    if (path.cut || !to->object.alive || to->device->removed)
        return;
    uint32_t offset = source ? nic_packet_offset(header) : 0;
    uint32_t size =
        source ? (uint32_t)min_u64(header->message.size - offset, header->message.packet_bytes) : 0;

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
    packet->arrival_ns = occupy_port(from->device, size) + path.delay_ns +
                         (is_request ? 0 : to->device->response_delay_ns);
    packet->size = size;
    if (source)
        copy_pieces(source, offset, packet->bytes, size, false);
    list_append(&inbox->packets, &packet->link);
    await_packet(inbox);
}
