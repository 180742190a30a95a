/*
 * A channel's life, and above all its end. The error state alone does not stop a NIC that is in the
 * middle of a packet, so a channel is quiet only once its queue pair is destroyed and its remote
 * keys are gone. The order is: error state, flush, count of packets, windows, queue pair,
 * registrations.
 */
#include "os/clock.h"
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

#define FLUSHES_IN_LANE_TIMEOUT 100

#define ILLEGAL VERBS_STATES
/* clang-format off */
static const enum verbs_state verbs_next[VERBS_STATES][VERBS_STEPS] = {
    /*                     FORWARD           LINGER            STOP */
    [VERBS_RESOLVING]  = {VERBS_CONNECTING, ILLEGAL,          VERBS_DESTROYING},
    [VERBS_CONNECTING] = {VERBS_CHECKING,   ILLEGAL,          VERBS_DESTROYING},
    [VERBS_CHECKING]   = {VERBS_OPEN,       ILLEGAL,          VERBS_FLUSHING},
    [VERBS_OPEN]       = {ILLEGAL,          VERBS_LINGERING,  VERBS_FLUSHING},
    [VERBS_LINGERING]  = {VERBS_FLUSHING,   ILLEGAL,          ILLEGAL},
    [VERBS_FLUSHING]   = {VERBS_DESTROYING, ILLEGAL,          ILLEGAL},
    [VERBS_DESTROYING] = {VERBS_QUIET,      ILLEGAL,          ILLEGAL},
    [VERBS_QUIET]      = {ILLEGAL,          ILLEGAL,          ILLEGAL},
};
/* clang-format on */

static void wait_is_over(struct timer *timer)
{
    verbs_step(CONTAINER_OF(timer, struct verbs_channel, timer), VERBS_STEP_FORWARD);
}

/* A driver that never flushes only costs the grace: destroying the queue pair stops it too. */
static void await_marker(struct verbs_channel *verbs)
{
    qs_worker *worker = verbs->channel.worker;
    uint64_t wait_ns = worker->options.fence_grace_ns;

    /* Without the flush a write that was cut off may fail, which a short grace must not cause. */
    if (verbs->state == VERBS_FLUSHING)
        wait_ns = max_u64(wait_ns, worker->options.lane_timeout_ns / FLUSHES_IN_LANE_TIMEOUT);
    verbs_post_marker(verbs);
    timer_set(&worker->timers, &verbs->timer, add_saturating(os_now_ns(), wait_ns), wait_is_over);
    REPORT(&verbs->channel, signal);
}

static void start_flushing(struct verbs_channel *verbs)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

    verbs_post_receive_marker(verbs);
    ibv_modify_qp(verbs->queue_pair, &attributes, IBV_QP_STATE);
    rdma_disconnect(verbs->id);
    await_marker(verbs);
}

/*
 * Whether the last of the other side's packets has landed. The flush of a receive shows that. If it
 * is late, deregistering waits for such a packet too, though freeing a window does not.
 */
static bool has_stopped_receiving(struct verbs_channel *verbs)
{
    verbs_drain(verbs);
    return verbs->packets.receives_flushed ||
           (!verbs->exports.has_had_windows && verbs_exposures_deregister(verbs));
}

static void destroy(struct thread_job *job)
{
    struct verbs_channel *verbs = CONTAINER_OF(job, struct verbs_channel, job);

    if (verbs->queue_pair)
        verbs_packets_finish(verbs, has_stopped_receiving(verbs));
    bool windows_gone = verbs_exposures_free_windows(verbs);
    if (verbs->queue_pair && verbs_is_gone(ibv_destroy_qp(verbs->queue_pair)))
        verbs->queue_pair = NULL;
    verbs->destroyed = !verbs->queue_pair && windows_gone && verbs_exposures_deregister(verbs);
}

static void destroy_again(struct timer *timer)
{
    verbs_settle(CONTAINER_OF(timer, struct verbs_channel, timer));
}

static void destroy_returned(struct thread_job *job)
{
    struct verbs_channel *verbs = CONTAINER_OF(job, struct verbs_channel, job);

    if (verbs->destroyed)
        verbs_step(verbs, VERBS_STEP_FORWARD);
    else
        timer_set(&verbs->channel.worker->timers, &verbs->timer,
                  os_now_ns() + verbs->channel.worker->options.lane_timeout_ns / 2, destroy_again);
}

void verbs_settle(struct verbs_channel *verbs)
{
    if (verbs->state == VERBS_DESTROYING) {
        if (verbs->exports.deregistering == 0)
            worker_offload(verbs->channel.worker, &verbs->job, destroy, destroy_returned, true);
    } else if (verbs->sends.retired == verbs->sends.prepared &&
               (verbs->state == VERBS_LINGERING || verbs->packets.receives_flushed)) {
        verbs_step(verbs, VERBS_STEP_FORWARD);
    }
}

static void become_quiet(struct verbs_channel *verbs)
{
    list_remove_if_linked(&verbs->link);
    verbs_exposures_end_guards(verbs);
    if (verbs->stage)
        verbs_stage_give(verbs->stage);
    REPORT(&verbs->channel, quiet);
}

void verbs_step(struct verbs_channel *verbs, enum verbs_step step)
{
    assert(verbs_next[verbs->state][step] != ILLEGAL);
    verbs->state = verbs_next[verbs->state][step];
    timer_clear(&verbs->channel.worker->timers, &verbs->timer);
    switch (verbs->state) {
    case VERBS_OPEN:
        REPORT(&verbs->channel, signal); /* There is a queue to poll and arm now. */
        break;
    case VERBS_LINGERING:
        await_marker(verbs);
        break;
    case VERBS_FLUSHING:
        start_flushing(verbs);
        break;
    case VERBS_DESTROYING:
        verbs_settle(verbs);
        break;
    case VERBS_QUIET:
        become_quiet(verbs);
        break;
    default:
        break;
    }
}

void verbs_stop(struct channel *channel, bool linger)
{
    struct verbs_channel *verbs = verbs_of(channel);

    verbs_packets_stop(verbs);
    /* Work that is only prepared never starts. */
    if (verbs->sends.chained > 0)
        verbs_packets_drop(verbs, verbs->sends.chain->wr_id);
    verbs->sends.prepared -= verbs->sends.chained;
    verbs->sends.chained = 0;
    verbs->sends.has_writes = false;
    verbs_exposures_disown(verbs);
    verbs_step(verbs, linger ? VERBS_STEP_LINGER : VERBS_STEP_STOP);
}

static void destroy_the_rest(struct thread_job *job)
{
    struct verbs_channel *verbs = CONTAINER_OF(job, struct verbs_channel, job);

    verbs_exposures_free(verbs);
    if (verbs->completions)
        ibv_destroy_cq(verbs->completions);
    if (verbs->buffers_key)
        ibv_dereg_mr(verbs->buffers_key);
    os_unmap(verbs->buffers, verbs_buffers_size(verbs));
    rdma_destroy_id(verbs->id);
}

static void free_channel(struct thread_job *job)
{
    struct verbs_channel *verbs = CONTAINER_OF(job, struct verbs_channel, job);

    verbs->driver->wide_count -= verbs->shape.is_wide;
    if (verbs->device)
        verbs_device_put(verbs->device);
    verbs_driver_put(verbs->driver);
    free(verbs);
}

void verbs_release(struct channel *channel)
{
    worker_offload(channel->worker, &verbs_of(channel)->job, destroy_the_rest, free_channel, false);
}
