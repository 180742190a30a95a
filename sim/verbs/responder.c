/* The engine that serves the peer's requests. It needs no help from its process. */
#include "verbs/model.h"

#define ACK_EVERY_PACKETS 16

static void respond(const struct nic_queue_pair *queue_pair, enum nic_packet_kind kind,
                    uint64_t sequence)
{
    nic_transmit(queue_pair, &(struct nic_packet){.kind = kind, .sequence = sequence}, NULL);
}

static bool is_last(const struct nic_packet *packet)
{
    return packet->sequence + 1 == packet->message.end_sequence;
}

static void acknowledge(const struct nic_queue_pair *queue_pair, const struct nic_packet *packet)
{
    if (is_last(packet) || (packet->sequence + 1) % ACK_EVERY_PACKETS == 0)
        respond(queue_pair, PACKET_ACK, packet->sequence + 1);
}

/* Soft-RoCE tells the process here nothing but the flush of its queues. */
static enum nic_verdict refuse(struct nic_queue_pair *queue_pair, const struct nic_packet *packet,
                               enum ibv_wc_status status)
{
    struct nic_packet refusal = {
        .kind = PACKET_REFUSAL, .sequence = packet->sequence, .refusal = status};

    sim_trace("qp %u: refuses a request with key %x: %s", queue_pair->verbs.qp_num,
              packet->message.remote_key, ibv_wc_status_str(status));
    sim_count("reached: a responder refuses a request");
    nic_transmit(queue_pair, &refusal, NULL);
    if (!nic_is_soft(queue_pair->device) && status == IBV_WC_REM_ACCESS_ERR)
        nic_raise(queue_pair->object.context, IBV_EVENT_QP_ACCESS_ERR, &queue_pair->verbs);
    nic_queue_pair_fail(queue_pair);
    return VERDICT_DONE;
}

/* Sends one packet of it. A READ that comes again is served again, from memory as it is now. */
static enum nic_verdict serve_read(struct nic_queue_pair *queue_pair, struct nic_packet *packet)
{
    struct nic_packet data = {
        .kind = PACKET_READ_DATA, .sequence = packet->sequence, .message = packet->message};
    struct nic_access source;

    if (!nic_access_remote(queue_pair, &packet->message, IBV_ACCESS_REMOTE_READ, &source))
        return refuse(queue_pair, packet, IBV_WC_REM_ACCESS_ERR);
    queue_pair->expected_sequence =
        max_u64(queue_pair->expected_sequence, packet->message.end_sequence);
    if (packet->message.size > 0)
        nic_place_writes(queue_pair);
    nic_transmit(queue_pair, &data, &source);
    return ++packet->sequence < packet->message.end_sequence ? VERDICT_AGAIN : VERDICT_DONE;
}

static enum nic_verdict take_send(struct nic_queue_pair *queue_pair,
                                  const struct nic_packet *packet)
{
    if (queue_pair->receives_completed == queue_pair->receives_posted) {
        sim_trace("qp %u: a SEND finds no receive", queue_pair->verbs.qp_num);
        nic_abuses.not_ready++;
        queue_pair->gap_reported = true;
        respond(queue_pair, PACKET_NOT_READY, packet->sequence);
        return VERDICT_DONE;
    }
    uint64_t index = queue_pair->receives_completed % queue_pair->limits.max_recv_wr;
    const struct ibv_sge *local = &queue_pair->receives[index].local;
    bool fits = packet->message.size <= local->length;

    if (fits && nic_access_local(queue_pair, local, 1, IBV_ACCESS_LOCAL_WRITE,
                                 &queue_pair->requests.target))
        return VERDICT_PLACE;
    nic_complete_receive(queue_pair, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR, NULL);
    return refuse(queue_pair, packet, fits ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
}

static enum nic_verdict take_request(struct nic_queue_pair *queue_pair, struct nic_packet *packet)
{
    if (packet->sequence > queue_pair->expected_sequence) {
        if (!queue_pair->gap_reported)
            respond(queue_pair, PACKET_OUT_OF_SEQUENCE, queue_pair->expected_sequence);
        queue_pair->gap_reported = true;
        return VERDICT_DONE;
    }
    if (packet->sequence == queue_pair->expected_sequence)
        queue_pair->gap_reported = false;
    if (packet->message.opcode == IBV_WR_RDMA_READ)
        return serve_read(queue_pair, packet);
    if (packet->sequence < queue_pair->expected_sequence) {
        sim_count("reached: duplicate packet");
        acknowledge(queue_pair, packet);
        return VERDICT_DONE;
    }
    if (packet->message.opcode != IBV_WR_RDMA_WRITE)
        return take_send(queue_pair, packet);
    if (nic_access_remote(queue_pair, &packet->message, IBV_ACCESS_REMOTE_WRITE,
                          &queue_pair->requests.target))
        return VERDICT_PLACE;
    return refuse(queue_pair, packet, IBV_WC_REM_ACCESS_ERR);
}

static void request_placed(struct nic_queue_pair *queue_pair, const struct nic_packet *packet)
{
    queue_pair->expected_sequence++;
    acknowledge(queue_pair, packet);
    if (is_last(packet) && packet->message.opcode != IBV_WR_RDMA_WRITE) {
        nic_place_writes(queue_pair);
        nic_complete_receive(queue_pair, IBV_WC_SUCCESS, &packet->message);
    }
}

void nic_responder_open(struct nic_queue_pair *queue_pair)
{
    queue_pair->requests = (struct nic_inbox){queue_pair, take_request, request_placed};
    list_init(&queue_pair->requests.packets);
    list_init(&queue_pair->unplaced);
}
