/* Posting work. Only inline data is read now; keys and other memory are left for the engines. */
#include "verbs/model.h"

static const char *opcode_name(enum ibv_wr_opcode opcode)
{
    static const char *const names[] = {
        [IBV_WR_RDMA_WRITE] = "WRITE",     [IBV_WR_SEND] = "SEND",
        [IBV_WR_SEND_WITH_IMM] = "SEND",   [IBV_WR_RDMA_READ] = "READ",
        [IBV_WR_LOCAL_INV] = "INVALIDATE", [IBV_WR_BIND_MW] = "BIND"};

    return (size_t)opcode < COUNT_OF(names) ? names[opcode] : NULL;
}

static void describe_bind(struct nic_work *work, const struct ibv_send_wr *request)
{
    work->window = CONTAINER_OF(request->bind_mw.mw, struct nic_key, window_verbs);
    work->window_region = CONTAINER_OF(request->bind_mw.bind_info.mr, struct nic_key, region_verbs);
    work->window_name = request->bind_mw.mw->rkey;
    work->binding = request->bind_mw.bind_info;
    work->message.remote_key = request->bind_mw.rkey;
    nic_object_check(&work->window->object, "ibv_post_send");
    nic_object_check(&work->window_region->object, "ibv_post_send");
}

static void describe_transfer(const struct nic_queue_pair *queue_pair, struct nic_work *work,
                              const struct ibv_send_wr *request)
{
    struct nic_message *message = &work->message;

    struct sim_nic_usage *usage = nic_usage_of(queue_pair->device);

    for (; work->local_count < (unsigned)request->num_sge; work->local_count++) {
        work->local[work->local_count] = request->sg_list[work->local_count];
        message->size += request->sg_list[work->local_count].length;
    }
    usage->most_pieces = max_u64(usage->most_pieces, work->local_count);
    message->packet_bytes = nic_mtu_bytes(queue_pair->connection.mtu);
    uint64_t packets = message->size ? (message->size - 1) / message->packet_bytes + 1 : 1;

    message->end_sequence += packets;

    /* What a stopped queue pair has counted of a WRITE is always its start. */
    if (packets > 1 && queue_pair->device->traits->places_out_of_order &&
        request->opcode != IBV_WR_RDMA_WRITE)
        message->rotation = (uint32_t)sim_random_below(packets);
    if (request->opcode == IBV_WR_SEND_WITH_IMM) {
        message->immediate = request->imm_data;
    } else if (request->opcode != IBV_WR_SEND) {
        message->remote_address = request->wr.rdma.remote_addr;
        message->remote_key = request->wr.rdma.rkey;
    }
    if (request->send_flags & IBV_SEND_INLINE && message->size > 0) {
        work->inline_bytes = sim_alloc(message->size);
        memcpy(work->inline_bytes, (const void *)(uintptr_t)work->local->addr, message->size);
        usage->inline_sends++;
    }
}

static bool is_valid(const struct nic_queue_pair *queue_pair, const struct ibv_send_wr *request)
{
    if (queue_pair->state < IBV_QPS_RTS || !opcode_name(request->opcode) ||
        (unsigned)request->num_sge > queue_pair->limits.max_send_sge ||
        (request->opcode == IBV_WR_RDMA_READ &&
         request->num_sge > queue_pair->device->traits->read_pieces) ||
        request->send_flags & ~(unsigned)(IBV_SEND_SIGNALED | IBV_SEND_INLINE))
        return false;
    if (!(request->send_flags & IBV_SEND_INLINE) || request->num_sge == 0)
        return true;
    return request->opcode != IBV_WR_RDMA_READ && request->num_sge == 1 &&
           request->sg_list[0].length <= queue_pair->limits.max_inline_data;
}

static int refuse_as_full(const struct nic_queue_pair *queue_pair)
{
    sim_trace("qp %u: a queue is full", queue_pair->verbs.qp_num);
    nic_abuses.queues_full++;
    return ENOMEM;
}

static int add_work(struct nic_queue_pair *queue_pair, const struct ibv_send_wr *request)
{
    if (!is_valid(queue_pair, request))
        return EINVAL;
    if (queue_pair->posted - queue_pair->freed == queue_pair->limits.max_send_wr)
        return refuse_as_full(queue_pair);
    struct nic_work *work = nic_work_at(queue_pair, queue_pair->posted);
    *work = (struct nic_work){
        .id = request->wr_id,
        .ready_ns = sim_process_free_ns(queue_pair->object.process),
        .message = {request->opcode, queue_pair->posted_sequence, queue_pair->posted_sequence},
        .signalled = queue_pair->signal_all || request->send_flags & IBV_SEND_SIGNALED};
    if (request->opcode == IBV_WR_BIND_MW)
        describe_bind(work, request);
    else if (request->opcode == IBV_WR_LOCAL_INV)
        work->message.remote_key = request->invalidate_rkey;
    else
        describe_transfer(queue_pair, work, request);
    sim_trace("qp %u: work %llu is a %s of %u bytes, key %x", queue_pair->verbs.qp_num,
              (unsigned long long)queue_pair->posted, opcode_name(request->opcode),
              work->message.size, work->message.remote_key);
    queue_pair->posted_sequence = work->message.end_sequence;
    queue_pair->posted++;
    return 0;
}

int nic_post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    struct nic_queue_pair *queue_pair = NIC_OF(verbs, nic_queue_pair);
    int error = 0;

    nic_enter(&queue_pair->object, "ibv_post_send");
    for (const struct ibv_send_wr *each = request; each; each = each->next)
        sim_spend(nic_costs.work_request_ns);
    sim_spend(nic_costs.doorbell_ns);
    while (request && (error = add_work(queue_pair, request)) == 0)
        request = request->next;
    if (error)
        *refused = request;
    nic_requester_wake(queue_pair);
    nic_flush_soon(queue_pair);
    sim_preempt();
    return error;
}

static int add_receive(struct nic_queue_pair *queue_pair, const struct ibv_recv_wr *request)
{
    uint32_t depth = queue_pair->limits.max_recv_wr;

    if (queue_pair->state == IBV_QPS_RESET ||
        (unsigned)request->num_sge > queue_pair->limits.max_recv_sge)
        return EINVAL;
    if (queue_pair->receives_posted - queue_pair->receives_completed == depth)
        return refuse_as_full(queue_pair);
    sim_spend(nic_costs.work_request_ns);
    queue_pair->receives[queue_pair->receives_posted++ % depth] = (struct nic_receive){
        request->wr_id, request->num_sge ? request->sg_list[0] : (struct ibv_sge){0}};
    return 0;
}

int nic_post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request,
                     struct ibv_recv_wr **refused)
{
    struct nic_queue_pair *queue_pair = NIC_OF(verbs, nic_queue_pair);
    int error = 0;

    nic_enter(&queue_pair->object, "ibv_post_recv");
    while (request && (error = add_receive(queue_pair, request)) == 0)
        request = request->next;
    if (error)
        *refused = request;
    /* Soft-RoCE flushes a late receive only once a send follows. */
    if (!nic_is_soft(queue_pair->device))
        nic_flush_soon(queue_pair);
    return error;
}
