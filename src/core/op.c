/* An operation's start, its deadline and its slot. Its end is in fence.c. */
#include "core/op.h"

#include "base/sized.h"
#include "core/peer.h"
#include "os/clock.h"

/* From here up, the coarse clock is good enough until the next tick corrects it. */
#define LONG_TIMEOUT_NS QS_SECOND

COLD qs_status op_read_options_slowly(const qs_op_options **options, qs_op_options *room,
                                      uint32_t allowed_flags)
{
    if (sized_read(room, sizeof(*room), *options, "qs_op_options") != QS_OK)
        return QS_INVALID;
    *options = room;
    if (room->flags & ~allowed_flags)
        return FAIL(QS_INVALID, "this call does not take the flags 0x%x; clear them",
                    room->flags & ~allowed_flags);
    return QS_OK;
}

qs_status op_new(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                 struct op **made)
{
    if (UNLIKELY(worker->ops.count >= worker->host.options.max_operations))
        return FAIL(QS_AGAIN, "all %u operation slots are in use; poll, or raise max_operations",
                    worker->ops.count);
    struct op *op = table_add(&worker->ops);
    if (UNLIKELY(!op))
        return fail_with(QS_NO_RESOURCES);
    /* A free slot has no links, holds, segments, timer or detail. */
    op->notice.kind = kind;
    op->state = OP_RUNNING;
    op->stage = STAGE_NONE;
    op->effect = QS_EFFECT_NONE;
    op->forcing = false;
    op->flags = options->flags;
    op->worker = worker;
    op->peer_handle = 0;
    op->user = options->user;
    op->tag = 0;
    op->data = 0;
    op->size = 0;
    op->timeout_ns = options->timeout_ns;
    *made = op;
    return QS_OK;
}

void op_free(struct op *op)
{
    table_remove(&op->worker->ops, &op->slot);
}

COLD qs_status op_abandon(struct op *op, qs_status refusal)
{
    op_release_segments(op);
    op_free(op);
    return refusal;
}

void op_bind_peer(struct op *op, struct peer *peer)
{
    qs_event_kind kind = op->notice.kind;
    bool outgoing = kind == QS_EVENT_SEND || kind == QS_EVENT_WRITE || kind == QS_EVENT_FLUSH;

    op->peer = peer;
    op->peer_handle = peer->slot.handle;
    list_append(outgoing ? &peer->outgoing_ops : &peer->other_ops, &op->in_peer);
}

void op_commit(struct op *op, struct peer *peer, qs_op *handle)
{
    worker_touch(op->worker);
    if (handle)
        handle->id = op->slot.handle;
    if (peer)
        op_bind_peer(op, peer);
}

/* Most operations end before the next tick, and so never enter the heap of timers. */
void op_start_deadline(struct op *op)
{
    if (op->state != OP_RUNNING || op->timeout_ns == QS_FOREVER)
        return;
    if (op->timeout_ns == 0)
        op->timeout_ns = op->worker->host.options.timeout_ns;
    uint64_t latest_start_ns =
        op->timeout_ns < LONG_TIMEOUT_NS ? os_now_ns() : os_coarse_ns() + OS_COARSE_LAG_NS;
    op->deadline_ns = add_saturating(latest_start_ns, op->timeout_ns);
    list_append(&op->worker->fresh_ops, &op->fresh);
}

static void deadline_passed(struct timer *timer)
{
    struct op *op = CONTAINER_OF(timer, struct op, timer);
    const struct peer *peer = op->peer;

    if (op->notice.kind == QS_EVENT_GRANT)
        op_end(op, QS_EXPIRED);
    else /* With no lane, why there is none says more than the status does. */
        op_end_noted(op, QS_TIMED_OUT, peer && !peer->primary ? peer->last_failure : NULL);
}

void op_set_deadline(struct op *op, uint64_t deadline_ns)
{
    op->deadline_ns = deadline_ns;
    if (deadline_ns == QS_FOREVER)
        timer_clear(&op->worker->host.timers, &op->timer);
    else
        timer_set(&op->worker->host.timers, &op->timer, deadline_ns, deadline_passed);
}

void ops_time_fresh(qs_worker *worker)
{
    LIST_DRAIN (op, &worker->fresh_ops, struct op, fresh) {
        list_remove(&op->fresh);
        op_set_deadline(op,
                        min_u64(op->deadline_ns, add_saturating(worker->now_ns, op->timeout_ns)));
    }
}

qs_status qs_cancel(qs_worker *worker, qs_op op)
{
    if (!worker)
        return fail_null("the worker");
    struct op *found = table_find(&worker->ops, op.id);
    if (!found)
        return FAIL(QS_STALE, "that operation has completed already; stop using its handle");
    worker_touch(worker);
    op_end(found, found->notice.kind == QS_EVENT_GRANT ? QS_REVOKED : QS_CANCELLED);
    return QS_OK;
}
