/* The calls that make a queue pair, change its state and describe it. */
#include "verbs/model.h"

#define SEQUENCE_MASK 0xffffffU

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (!nic_enter_context(pd->context, __func__) || NIC_STEP_FAILS("ibv_create_qp"))
        return NULL;
    struct ibv_qp *created = nic_queue_pair_create(pd, qp_init_attr);
    if (created)
        NIC_OF(created, nic_queue_pair)->state = IBV_QPS_RESET;
    return created;
}

static bool may_enter(enum ibv_qp_state from, enum ibv_qp_state to)
{
    if (to == IBV_QPS_INIT)
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    return (to == IBV_QPS_RTR && from == IBV_QPS_INIT) ||
           (to == IBV_QPS_RTS && from == IBV_QPS_RTR);
}

int nic_queue_pair_advance(struct nic_queue_pair *queue_pair, const struct ibv_qp_attr *attributes)
{
    struct nic_connection *connection = &queue_pair->connection;

    if (!may_enter(queue_pair->state, attributes->qp_state))
        return EINVAL;
    if (attributes->qp_state == IBV_QPS_RTR) {
        if (attributes->path_mtu < IBV_MTU_256 || attributes->path_mtu > IBV_MTU_4096)
            return EINVAL;
        connection->peer = nic_queue_pair_numbered(attributes->dest_qp_num);
        connection->mtu = attributes->path_mtu;
        connection->first_sequence = attributes->rq_psn;
    } else if (attributes->qp_state == IBV_QPS_RTS) {
        if (attributes->max_rd_atomic > queue_pair->device->traits->reads)
            return EINVAL;
        connection->reads = attributes->max_rd_atomic;
        connection->ack_timeout = attributes->timeout;
        connection->retries = attributes->retry_cnt;
        connection->not_ready_retries = attributes->rnr_retry;
        sim_trace("qp %u: on device %u.%u, connected to qp %u", queue_pair->verbs.qp_num,
                  queue_pair->device->host, queue_pair->device->link,
                  connection->peer->verbs.qp_num);
    }
    queue_pair->state = attributes->qp_state;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct nic_queue_pair *queue_pair = NIC_OF(qp, nic_queue_pair);

    nic_enter(&queue_pair->object, __func__);
    if (!(attr_mask & IBV_QP_STATE))
        sim_fail("ibv_modify_qp is modelled only for a change of state");
    if (queue_pair->device->removed)
        return EIO;
    if (attr->qp_state != IBV_QPS_ERR)
        return NIC_STEP_FAILS("ibv_modify_qp") ? errno : nic_queue_pair_advance(queue_pair, attr);
    nic_queue_pair_stop(queue_pair);
    sim_preempt();
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    struct nic_queue_pair *queue_pair = NIC_OF(qp, nic_queue_pair);

    (void)attr_mask;
    nic_enter(&queue_pair->object, __func__);
    enum sim_counting counting = nic_host_counting(queue_pair->device->host);
    uint64_t count = max_u64(queue_pair->expected_sequence, queue_pair->landed_sequence);

    if (queue_pair->device->removed)
        return EIO;
    if (counting == SIM_COUNTS_UNTIL_STOPPED && queue_pair->state == IBV_QPS_ERR) {
        sim_count("fault: a stopped queue pair cannot be queried");
        return EIO;
    }
    if (counting == SIM_COUNTS_NOTHING) {
        sim_count("fault: a device does not count packets");
        count = 0;
    }
    *attr = (struct ibv_qp_attr){
        .qp_state = queue_pair->state,
        .path_mtu = queue_pair->connection.mtu,
        .rq_psn = (uint32_t)(queue_pair->connection.first_sequence + count) & SEQUENCE_MASK,
        .cap = queue_pair->limits};
    *init_attr = (struct ibv_qp_init_attr){.cap = queue_pair->limits, .qp_type = IBV_QPT_RC};
    sim_preempt();
    return 0;
}
