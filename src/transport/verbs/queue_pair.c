/*
 * Making a channel's queues, and taking its queue pair to the state in which it sends. rdma_cm
 * could do both, but would give both ends the connecting port's MTU, whatever the other port can
 * take. Each function returns 0 or an errno value, and leaves what it made for the teardown.
 */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>

#define WANTED_INLINE_BYTES 128

/* rdma_cm supplies the attributes. With `limits`, they are the accepting side's. */
static int enter_state(struct verbs_channel *verbs, enum ibv_qp_state state,
                       const struct rdma_conn_param *limits)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask = 0;

    if (rdma_init_qp_attr(verbs->id, &attributes, &mask) != 0)
        return errno;
    if (mask & IBV_QP_PATH_MTU) {
        if (attributes.path_mtu < verbs->mtu)
            verbs->mtu = attributes.path_mtu;
        attributes.path_mtu = verbs->mtu;
    }
    if (limits) {
        attributes.max_dest_rd_atomic = limits->responder_resources;
        attributes.max_rd_atomic = limits->initiator_depth;
    }
    return ibv_modify_qp(verbs->queue_pair, &attributes, mask);
}

static int create_queue_pair(struct verbs_channel *verbs, uint32_t inline_bytes)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = verbs->completions,
        .recv_cq = verbs->completions,
        .cap = {.max_send_wr = VERBS_SEND_DEPTH,
                .max_recv_wr = verbs->depth + VERBS_MARKER_RECEIVES,
                .max_send_sge = verbs->device->checks_reads ? 2 : 1,
                .max_recv_sge = 1,
                .max_inline_data = inline_bytes},
        .qp_type = IBV_QPT_RC,
    };

    errno = EINVAL; /* Some drivers refuse a size of inline data without setting it. */
    verbs->queue_pair = ibv_create_qp(verbs->device->domain, &attributes);
    if (!verbs->queue_pair)
        return errno;
    verbs->inline_bytes = attributes.cap.max_inline_data;
    return 0;
}

int verbs_queues_create(struct verbs_channel *verbs)
{
    struct verbs_device *device = verbs->device;
    uint32_t entries = VERBS_SEND_DEPTH + verbs->depth + VERBS_MARKER_RECEIVES;

    verbs->buffers = os_map_private(verbs_buffers_size(verbs));
    if (!verbs->buffers)
        return ENOMEM;
    verbs->buffers_key = ibv_reg_mr(device->domain, verbs->buffers, verbs_buffers_size(verbs),
                                    IBV_ACCESS_LOCAL_WRITE);
    if (!verbs->buffers_key)
        return errno;
    verbs->completions =
        ibv_create_cq(device->context, (int)entries, verbs, device->completions, 0);
    if (!verbs->completions)
        return errno;
    int error = create_queue_pair(verbs, WANTED_INLINE_BYTES);
    if (error == EINVAL)
        error = create_queue_pair(verbs, 0);
    if (!error)
        error = enter_state(verbs, IBV_QPS_INIT, NULL);
    for (uint32_t index = 0; index < verbs->depth && !error; index++)
        error = verbs_post_receives(verbs, &index, 1);
    return error;
}

int verbs_queues_start(struct verbs_channel *verbs, const struct rdma_conn_param *limits)
{
    /* The rights that the other side gets are known only now, so the first state is set again. */
    int error = limits ? 0 : enter_state(verbs, IBV_QPS_INIT, NULL);

    if (!error)
        error = enter_state(verbs, IBV_QPS_RTR, limits);
    if (!error)
        error = enter_state(verbs, IBV_QPS_RTS, limits);
    if (error)
        return error;
    /* An inline send is then always one packet. */
    verbs->inline_bytes = (uint32_t)min_u64(verbs->inline_bytes, verbs_mtu_bytes(verbs->mtu));
    verbs_packets_start(verbs);
    return 0;
}
