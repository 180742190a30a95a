/* A queue pair's life: its states, its completions, the flush and the end. */
#include "verbs/model.h"

#define MAX_FLUSH_DELAY_NS 20000

static void count_uses(struct nic_queue_pair *queue_pair, int change)
{
    NIC_OF(queue_pair->verbs.pd, nic_domain)->object.users += (unsigned)change;
    NIC_OF(queue_pair->verbs.send_cq, nic_completion_queue)->object.users += (unsigned)change;
    NIC_OF(queue_pair->verbs.recv_cq, nic_completion_queue)->object.users += (unsigned)change;
}

void nic_queue_pair_halt(struct nic_queue_pair *queue_pair)
{
    nic_inbox_close(&queue_pair->requests);
    nic_inbox_close(&queue_pair->responses);
    nic_place_writes(queue_pair);
    nic_requester_stop(queue_pair);
    sim_unschedule(&queue_pair->flush_task);
    queue_pair->state = IBV_QPS_ERR;
}

static void release_queue_pair(struct sim_resource *resource)
{
    struct nic_queue_pair *queue_pair =
        CONTAINER_OF(resource, struct nic_queue_pair, object.resource);

    nic_queue_pair_halt(queue_pair);
    sim_trace("qp %u: destroyed", queue_pair->verbs.qp_num);
    nic_events_drop(queue_pair->object.context, &queue_pair->verbs);
    if (!nic_is_soft(queue_pair->device)) {
        nic_completions_purge(queue_pair->verbs.send_cq, queue_pair);
        nic_completions_purge(queue_pair->verbs.recv_cq, queue_pair);
    }
    for (uint64_t number = queue_pair->completed; number < queue_pair->posted; number++)
        sim_free(nic_work_at(queue_pair, number)->inline_bytes);
    sim_free(queue_pair->works);
    sim_free(queue_pair->receives);
    list_remove(&queue_pair->in_device);
    count_uses(queue_pair, -1);
    nic_object_remove(resource);
}

static bool is_supported(const struct nic_traits *traits, const struct ibv_qp_init_attr *attributes)
{
    const struct ibv_qp_cap *limits = &attributes->cap;

    return attributes->qp_type == IBV_QPT_RC && !attributes->srq && attributes->send_cq &&
           attributes->recv_cq && limits->max_send_wr > 0 && limits->max_recv_wr > 0 &&
           max_u64(limits->max_send_wr, limits->max_recv_wr) <= NIC_MAX_QUEUE_DEPTH &&
           limits->max_send_sge <= min_u64(traits->pieces, NIC_MAX_PIECES) &&
           limits->max_recv_sge <= 1;
}

struct ibv_qp *nic_queue_pair_create(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes)
{
    struct nic_context *context = NIC_OF(domain->context, nic_context);

    if (attributes->cap.max_inline_data > context->device->traits->inline_bytes) {
        errno = context->device->traits->refuses_without_errno ? errno : EINVAL;
        return NULL;
    }
    if (!is_supported(context->device->traits, attributes)) {
        errno = EINVAL;
        return NULL;
    }
    nic_object_check(&NIC_OF(domain, nic_domain)->object, "ibv_create_qp");
    nic_object_check(&NIC_OF(attributes->send_cq, nic_completion_queue)->object, "ibv_create_qp");
    nic_object_check(&NIC_OF(attributes->recv_cq, nic_completion_queue)->object, "ibv_create_qp");
    struct nic_queue_pair *queue_pair = nic_keep(sizeof(*queue_pair));
    queue_pair->verbs = (struct ibv_qp){.context = domain->context,
                                        .qp_context = attributes->qp_context,
                                        .pd = domain,
                                        .send_cq = attributes->send_cq,
                                        .recv_cq = attributes->recv_cq,
                                        .qp_num = nic_number_queue_pair(queue_pair),
                                        .qp_type = IBV_QPT_RC};
    queue_pair->device = context->device;
    queue_pair->limits = attributes->cap;
    queue_pair->signal_all = attributes->sq_sig_all;
    queue_pair->state = IBV_QPS_INIT;
    queue_pair->works = sim_alloc(attributes->cap.max_send_wr * sizeof(struct nic_work));
    queue_pair->receives = sim_alloc(attributes->cap.max_recv_wr * sizeof(struct nic_receive));
    nic_requester_open(queue_pair);
    nic_responder_open(queue_pair);
    list_append(&context->device->queue_pairs, &queue_pair->in_device);
    count_uses(queue_pair, 1);
    nic_object_add(&queue_pair->object, context, "queue pair", release_queue_pair);
    return &queue_pair->verbs;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct nic_queue_pair *queue_pair = NIC_OF(qp, nic_queue_pair);

    nic_enter(&queue_pair->object, __func__);
    if (queue_pair->device->driver == SIM_DRIVER_STUCK && !queue_pair->device->removed) {
        sim_trace("qp %u: the driver will not destroy it", qp->qp_num);
        sim_count("fault: a stuck driver keeps a queue pair");
        return EBUSY;
    }
    return nic_object_destroy(&queue_pair->object);
}

/* A failed completion has nothing but its id, its status and its queue pair's number. */
static void report(struct nic_queue_pair *queue_pair, struct ibv_cq *queue, struct ibv_wc verbs,
                   uint64_t frees_through)
{
    if (verbs.status != IBV_WC_SUCCESS)
        verbs = (struct ibv_wc){verbs.wr_id, verbs.status, .byte_len = UINT32_MAX};
    verbs.qp_num = queue_pair->verbs.qp_num;
    if (!queue_pair->stop_ignored)
        nic_complete(queue, &(struct nic_completion){verbs, queue_pair, frees_through});
}

void nic_complete_work(struct nic_queue_pair *queue_pair, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,    [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,   [IBV_WR_BIND_MW] = IBV_WC_BIND_MW};
    struct nic_work *work = nic_work_at(queue_pair, queue_pair->completed++);
    struct ibv_wc verbs = {work->id, status, opcodes[work->message.opcode],
                           .byte_len = work->message.size};

    sim_free(work->inline_bytes);
    /* Hardware frees entries only when a later completion is polled. */
    if (nic_is_soft(queue_pair->device))
        queue_pair->freed = queue_pair->completed;
    if (!work->signalled && status == IBV_WC_SUCCESS)
        return;
    sim_trace("qp %u: work %llu ends: %s", queue_pair->verbs.qp_num,
              (unsigned long long)queue_pair->completed - 1, ibv_wc_status_str(status));
    report(queue_pair, queue_pair->verbs.send_cq, verbs, queue_pair->completed);
}

void nic_complete_receive(struct nic_queue_pair *queue_pair, enum ibv_wc_status status,
                          const struct nic_message *message)
{
    uint64_t index = queue_pair->receives_completed++ % queue_pair->limits.max_recv_wr;
    struct ibv_wc verbs = {queue_pair->receives[index].id, status, IBV_WC_RECV};

    if (message) {
        sim_trace("qp %u: received %u bytes", queue_pair->verbs.qp_num, message->size);
        verbs.byte_len = message->size;
        verbs.imm_data = message->immediate;
        verbs.wc_flags = message->opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0;
    }
    report(queue_pair, queue_pair->verbs.recv_cq, verbs, 0);
}

/* Each queue waits for its own engine alone, so a send marker says nothing of the peer's WRITEs. */
static void flush(struct timer *task)
{
    struct nic_queue_pair *queue_pair = CONTAINER_OF(task, struct nic_queue_pair, flush_task);

    if (queue_pair->device->driver != SIM_DRIVER_SOUND) {
        sim_count("fault: a driver withholds a flush");
        return;
    }
    while (!queue_pair->responses.placing && queue_pair->completed < queue_pair->posted) {
        if (nic_work_at(queue_pair, queue_pair->completed)->message.size > 0)
            sim_count("reached: flush of work that had bytes to move");
        nic_complete_work(queue_pair, IBV_WC_WR_FLUSH_ERR);
    }
    while (!queue_pair->requests.placing &&
           queue_pair->receives_completed < queue_pair->receives_posted)
        nic_complete_receive(queue_pair, IBV_WC_WR_FLUSH_ERR, NULL);
}

void nic_flush_soon(struct nic_queue_pair *queue_pair)
{
    if (queue_pair->state == IBV_QPS_ERR && !queue_pair->device->removed &&
        !timer_is_set(&queue_pair->flush_task))
        sim_schedule(&queue_pair->flush_task, sim_random_below(MAX_FLUSH_DELAY_NS), flush);
}

void nic_queue_pair_fail(struct nic_queue_pair *queue_pair)
{
    if (queue_pair->state == IBV_QPS_ERR)
        return;
    sim_trace("qp %u: in the error state", queue_pair->verbs.qp_num);
    queue_pair->state = IBV_QPS_ERR;
    nic_requester_stop(queue_pair);
    nic_flush_soon(queue_pair);
}

void nic_queue_pair_stop(struct nic_queue_pair *queue_pair)
{
    queue_pair->stop_ignored = queue_pair->device->driver == SIM_DRIVER_STUCK;
    if (queue_pair->stop_ignored)
        sim_count("fault: a stuck driver lets a queue pair run");
    else
        nic_queue_pair_fail(queue_pair);
}
