/* Completion queues, and the channels that carry their events. */
#include "verbs/model.h"

struct nic_channel {
    struct ibv_comp_channel verbs;
    struct nic_object object;
    struct list signalled; /* Queues that have events waiting. */
};

static struct nic_channel *channel_of(const struct nic_completion_queue *queue)
{
    return queue->verbs.channel ? NIC_OF(queue->verbs.channel, nic_channel) : NULL;
}

static void update_readiness(struct nic_channel *channel)
{
    if (channel->object.alive)
        sim_fd_set_readable(channel->verbs.fd, !list_empty(&channel->signalled));
}

static void release_channel(struct sim_resource *resource)
{
    sim_fd_close(CONTAINER_OF(resource, struct nic_channel, object.resource)->verbs.fd);
    nic_object_remove(resource);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    if (!nic_enter_context(context, __func__) || NIC_STEP_FAILS("ibv_create_comp_channel"))
        return NULL;
    struct nic_channel *channel = nic_keep(sizeof(*channel));
    channel->verbs = (struct ibv_comp_channel){.context = context, .fd = sim_fd_open()};
    list_init(&channel->signalled);
    nic_object_add(&channel->object, NIC_OF(context, nic_context), "completion channel",
                   release_channel);
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    struct nic_object *object = &NIC_OF(channel, nic_channel)->object;

    nic_enter(object, __func__);
    return nic_object_destroy(object);
}

static void release_queue(struct sim_resource *resource)
{
    struct nic_completion_queue *queue =
        CONTAINER_OF(resource, struct nic_completion_queue, object.resource);
    struct nic_channel *channel = channel_of(queue);

    if (channel) {
        list_remove_if_linked(&queue->in_channel);
        update_readiness(channel);
        channel->object.users--;
    }
    sim_free(queue->ring);
    queue->taken = queue->added;
    nic_object_remove(resource);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    if (!nic_enter_context(context, __func__) || NIC_STEP_FAILS("ibv_create_cq"))
        return NULL;
    if (cqe < 1 || (unsigned)comp_vector >= NIC_COMPLETION_VECTORS) {
        errno = EINVAL;
        return NULL;
    }
    nic_usage_of(NIC_OF(context, nic_context)->device)->completion_vectors |= 1U << comp_vector;
    struct nic_completion_queue *queue = nic_keep(sizeof(*queue));
    queue->verbs = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    queue->ring = sim_alloc((size_t)cqe * sizeof(*queue->ring));
    if (channel) {
        nic_object_check(&channel_of(queue)->object, __func__);
        channel_of(queue)->object.users++;
    }
    nic_object_add(&queue->object, NIC_OF(context, nic_context), "completion queue", release_queue);
    return &queue->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    struct nic_completion_queue *queue = NIC_OF(cq, nic_completion_queue);

    nic_enter(&queue->object, __func__);
    if (queue->object.users == 0 && queue->events_unacknowledged > 0)
        sim_fail("ibv_destroy_cq would block for ever: an event is not acknowledged");
    return nic_object_destroy(&queue->object);
}

static struct nic_completion *entry_at(const struct nic_completion_queue *queue, uint64_t number)
{
    return &queue->ring[number % (unsigned)queue->verbs.cqe];
}

void nic_complete(struct ibv_cq *queue, const struct nic_completion *completion)
{
    struct nic_completion_queue *target = NIC_OF(queue, nic_completion_queue);
    struct nic_channel *channel = channel_of(target);

    if (target->added - target->taken == (unsigned)queue->cqe) {
        sim_trace("qp %u: its completion queue overruns", completion->verbs.qp_num);
        nic_abuses.overruns++;
        nic_queue_pair_fail(completion->queue_pair);
        return;
    }
    *entry_at(target, target->added++) = *completion;
    if (!target->armed || !channel)
        return;
    target->armed = false;
    if (target->events_waiting++ == 0)
        list_append(&channel->signalled, &target->in_channel);
    update_readiness(channel);
}

void nic_completions_purge(struct ibv_cq *queue, const struct nic_queue_pair *queue_pair)
{
    struct nic_completion_queue *target = NIC_OF(queue, nic_completion_queue);
    uint64_t end = target->added;

    target->added = target->taken;
    for (uint64_t number = target->taken; number < end; number++) {
        if (entry_at(target, number)->queue_pair != queue_pair)
            *entry_at(target, target->added++) = *entry_at(target, number);
    }
}

int nic_poll(struct ibv_cq *queue, int capacity, struct ibv_wc *completions)
{
    struct nic_completion_queue *source = NIC_OF(queue, nic_completion_queue);
    int count = 0;

    nic_enter(&source->object, "ibv_poll_cq");
    sim_spend(nic_costs.poll_ns);
    while (count < capacity && source->taken < source->added) {
        const struct nic_completion *entry = entry_at(source, source->taken++);
        entry->queue_pair->freed = max_u64(entry->queue_pair->freed, entry->frees_through);
        completions[count++] = entry->verbs;
    }
    source->polled_empty = count == 0;
    if (count == 0)
        sim_preempt();
    return count;
}

int nic_arm(struct ibv_cq *queue, int solicited_only)
{
    struct nic_completion_queue *target = NIC_OF(queue, nic_completion_queue);

    nic_enter(&target->object, "ibv_req_notify_cq");
    if (solicited_only)
        return EOPNOTSUPP;
    if (target->polled_empty && target->taken < target->added)
        sim_count("reached: completion between empty poll and arm");
    target->armed = true;
    return 0;
}

/*
 * No time passes from here to the acknowledgement. A helper thread that destroyed the queue then
 * would only wait for it, but one thread cannot wait for itself.
 */
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct nic_channel *source = NIC_OF(channel, nic_channel);

    nic_enter(&source->object, __func__);
    struct nic_completion_queue *queue =
        LIST_FIRST(&source->signalled, struct nic_completion_queue, in_channel);
    if (!queue) {
        errno = EAGAIN;
        return -1;
    }
    if (--queue->events_waiting == 0)
        list_remove(&queue->in_channel);
    update_readiness(source);
    queue->events_unacknowledged++;
    *cq = &queue->verbs;
    *cq_context = queue->verbs.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
    struct nic_completion_queue *queue = NIC_OF(cq, nic_completion_queue);

    nic_object_check(&queue->object, __func__);
    if (nevents > queue->events_unacknowledged)
        sim_fail("ibv_ack_cq_events acknowledged an event that was never taken");
    queue->events_unacknowledged -= nevents;
    sim_preempt();
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    static const char *const names[] = {
        [IBV_WC_SUCCESS] = "success",
        [IBV_WC_LOC_LEN_ERR] = "local length error",
        [IBV_WC_LOC_PROT_ERR] = "local protection error",
        [IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
        [IBV_WC_MW_BIND_ERR] = "memory management operation error",
        [IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
        [IBV_WC_REM_ACCESS_ERR] = "remote access error",
        [IBV_WC_REM_OP_ERR] = "remote operation error",
        [IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
        [IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
        [IBV_WC_FATAL_ERR] = "fatal error",
    };

    return (size_t)status < COUNT_OF(names) && names[status] ? names[status] : "unknown";
}
