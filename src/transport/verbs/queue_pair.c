/*
 * Making a channel's queues, and taking its queue pair to the state in which it sends. rdma_cm
 * could do both, but would give both ends the connecting port's MTU, whatever the other port can
 * take. A function that can fail returns 0 or an errno value, and leaves what it made for the
 * teardown.
 */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>

#include <stdlib.h>

#define INLINE_STEP_BYTES 16

/*
 * Its buffers fill one page, and its queues are as small as drivers make them. They round a queue
 * up to a power of two after adding a slot.
 */
static const struct verbs_shape narrow = {.receives = 11,
                                          .receive_bytes = VERBS_LEAST_RECEIVE_BYTES,
                                          .ring_bytes = 1152,
                                          .depth = 15,
                                          .chain = 4,
                                          .signal_every = 6,
                                          .inline_bytes = 48,
                                          .pieces = 2};

/* A receive holds the longest eager message. The ring holds 6 us at 400 Gb/s. */
static const struct verbs_shape wide = {.is_wide = true,
                                        .receives = VERBS_MAX_DEPTH,
                                        .receive_bytes = 8 * KIB + 512,
                                        .ring_bytes = 320 * KIB,
                                        .depth = 255,
                                        .chain = 32,
                                        .signal_every = 16,
                                        .inline_bytes = 128,
                                        .pieces = VERBS_MAX_PIECES};

struct verbs_channel *verbs_channel_new(const qs_worker *worker, bool is_wide)
{
    const struct verbs_shape *shape = is_wide ? &wide : &narrow;
    size_t part_count = (size_t)shape->chain * shape->pieces;
    struct verbs_channel *verbs = calloc(
        1, sizeof(*verbs) + (shape->depth + 1) * sizeof(struct work) +
               shape->chain * sizeof(struct ibv_send_wr) + part_count * sizeof(struct ibv_sge));

    if (!verbs)
        return NULL;
    verbs->shape = *shape;
    verbs->shape.receives = (uint32_t)min_u64(shape->receives, worker->options.queue_depth);
    verbs->sends.works = (struct work *)(verbs + 1);
    verbs->sends.chain = (struct ibv_send_wr *)(verbs->sends.works + shape->depth + 1);
    verbs->sends.chain_parts = (struct ibv_sge *)(verbs->sends.chain + shape->chain);
    return verbs;
}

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
        .qp_context = verbs,
        .send_cq = verbs->completions,
        .recv_cq = verbs->completions,
        .cap = {.max_send_wr = verbs->shape.depth,
                .max_recv_wr = verbs->shape.receives + VERBS_MARKER_RECEIVES,
                .max_send_sge = verbs->shape.pieces,
                .max_recv_sge = 1,
                .max_inline_data = inline_bytes},
        .qp_type = IBV_QPT_RC,
    };

    errno = EINVAL; /* Some drivers refuse a size of inline data without setting it. */
    verbs->queue_pair = ibv_create_qp(verbs->device->domain, &attributes);
    if (!verbs->queue_pair)
        return errno;
    verbs->shape.inline_bytes = attributes.cap.max_inline_data;
    return 0;
}

/* No call says how much inline data a device takes, so this tries less until it does. */
static int create_with_most_inline(struct verbs_channel *verbs)
{
    struct verbs_abilities *can = &verbs->device->can;
    uint32_t wanted = (uint32_t)min_u64(verbs->shape.inline_bytes, can->inline_bytes);
    uint32_t tried = wanted;
    int error = create_queue_pair(verbs, tried);

    while (error == EINVAL && tried > 0) {
        tried -= INLINE_STEP_BYTES;
        error = create_queue_pair(verbs, tried);
    }
    if (!error && tried < wanted)
        can->inline_bytes = tried;
    return error;
}

int verbs_queues_create(struct verbs_channel *verbs)
{
    struct verbs_device *device = verbs->device;
    uint32_t entries = verbs->shape.depth + verbs->shape.receives + VERBS_MARKER_RECEIVES;
    uint64_t vector =
        device->next_vector++ % max_u64((unsigned)device->context->num_comp_vectors, 1);

    verbs->shape.pieces = (uint32_t)min_u64(verbs->shape.pieces, device->can.pieces);

    verbs->buffers = os_map_private(verbs_buffers_size(verbs));
    if (!verbs->buffers)
        return ENOMEM;
    verbs->buffers_key = ibv_reg_mr(device->domain, verbs->buffers, verbs_buffers_size(verbs),
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    if (!verbs->buffers_key)
        return errno;
    verbs->completions =
        ibv_create_cq(device->context, (int)entries, verbs, device->completions, (int)vector);
    if (!verbs->completions)
        return errno;
    int error = create_with_most_inline(verbs);
    if (!error)
        error = enter_state(verbs, IBV_QPS_INIT, NULL);
    for (uint32_t index = 0; index < verbs->shape.receives && !error; index++)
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
    verbs->shape.inline_bytes =
        (uint32_t)min_u64(verbs->shape.inline_bytes, verbs_mtu_bytes(verbs->mtu));
    verbs_packets_start(verbs);
    return 0;
}
