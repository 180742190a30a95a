/* An operation's start and its slot. Its end is in fence.c. */
#include "core/op.h"

#include "core/peer.h"

const qs_op_options op_defaults = {.struct_size = sizeof(op_defaults)};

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

static COLD qs_status check_room(const qs_worker *worker, uint32_t flags)
{
    if (worker->op_limit == 0)
        return fail_stopped();
    if (!(flags & QS_URGENT) && worker->ops.count - worker->exempt_count >= worker->op_limit)
        return FAIL(QS_AGAIN, "all %u operation slots are in use; poll, or raise max_operations",
                    worker->op_limit);
    return QS_OK;
}

static qs_status find_running_task(const qs_worker *worker, qs_op handle, struct op **task)
{
    qs_status status = op_find(worker, handle, task);

    if (status != QS_OK)
        return status;
    if ((*task)->notice.kind != QS_EVENT_TASK)
        return FAIL(QS_INVALID, "the options' task is not a task; pass a handle from qs_task()");
    if ((*task)->state == OP_RUNNING)
        return worker->op_limit == 0 ? fail_stopped() : QS_OK;
    return (*task)->status == QS_OK ? FAIL(QS_STALE, "that task has ended; stop using its handle")
                                    : fail_with((*task)->status);
}

bool op_can_start(const qs_worker *worker, const qs_op_options **options, uint32_t allowed_flags,
                  struct op **task)
{
    const qs_op_options *given = *options = *options ? *options : &op_defaults;

    *task = NULL;
    if (UNLIKELY(given->struct_size != sizeof(*given) || (given->flags & ~allowed_flags) ||
                 !op_space_is_valid(given) || !worker->ops.free))
        return false;
    if (LIKELY(given->task.id == 0))
        return worker->ops.count < worker->op_limit;
    *task = table_find(&worker->ops, given->task.id);
    return *task && (*task)->stage == STAGE_TASK && (*task)->state == OP_RUNNING &&
           worker->op_limit > 0;
}

void op_init(struct op *op, qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
             struct op *task)
{
    const qs_op_options given = *options;
    bool is_exempt = task || (given.flags & QS_URGENT);

    /* A free slot has no links, holds, segments, timer or detail. */
    op->notice.kind = kind;
    op->state = OP_RUNNING;
    op->stage = STAGE_NONE;
    op->effect = QS_EFFECT_NONE;
    op->forcing = false;
    op->space = (uint8_t)given.space;
    op->calls_back = given.callback || task;
    op->is_exempt = is_exempt;
    op->is_timed = false;
    op->flags = given.flags;
    op->peer_handle = 0;
    op->user = given.user;
    op->tag = 0;
    op->data = 0;
    op->size = 0;
    op->worker = worker;
    op->callback = given.callback;
    op->task = task;
    op->timeout_ns = given.timeout_ns;
    op->deadline_ns = given.deadline_ns;
    if (UNLIKELY(is_exempt))
        worker->exempt_count++;
}

struct op *op_take(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                   struct op *task)
{
    briefs_expand(worker);
    struct op *op = table_take(&worker->ops);
    op_init(op, worker, kind, options, task);
    return op;
}

qs_status op_new(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                 struct op **made)
{
    struct op *task = NULL;
    qs_status status = op_check_space(options);

    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY(options->task.id))
        status = find_running_task(worker, options->task, &task);
    else if (UNLIKELY(worker->ops.count >= worker->op_limit))
        status = check_room(worker, options->flags);
    if (UNLIKELY(status != QS_OK))
        return status;
    if (UNLIKELY(!worker->ops.free) && !table_grow(&worker->ops))
        return fail_with(QS_NO_RESOURCES);
    *made = op_take(worker, kind, options, task);
    return QS_OK;
}

void op_free(qs_worker *worker, struct op *op)
{
    if (UNLIKELY(op->is_exempt))
        worker->exempt_count--;
    table_remove(&worker->ops, &op->slot);
}

COLD qs_status op_abandon(struct op *op, qs_status refusal)
{
    op_release_segments(op);
    op_free(op->worker, op);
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

/*
 * A task that succeeds does not hurry a part that has too, and only waits for its keys to die. A
 * receive that is full or closed lets the messages that it has matched arrive.
 */
static void stop_part(struct hold *hold)
{
    struct op *part = CONTAINER_OF(hold, struct op, part);

    bool goes_on = part->flags & OP_ONE_OF_MANY
                       ? hold->op->status == QS_OK || hold->op->status == QS_CLOSED
                       : hold->op->status == QS_OK && part->state != OP_RUNNING;

    if (!goes_on || hold->op->forcing)
        op_cancel(part);
}

static void join_task(struct op *op)
{

    hold_take(&op->part, op->task, NULL, stop_part);
    if (op->timeout_ns == 0)
        op->timeout_ns = QS_FOREVER;
}

void op_commit(struct op *op, struct peer *peer, qs_op *handle)
{
    qs_worker *worker = op->worker;

    if (UNLIKELY(op->task))
        join_task(op);
    if (peer)
        op_bind_peer(op, peer);
    if (UNLIKELY(op->flags & QS_FAIL_FAST) && peer)
        refusal_watch(peer);
    if (handle)
        handle->id = op->slot.handle;
    worker_touch(worker);
}

static struct op *op_lookup(const qs_worker *worker, qs_op handle)
{
    struct op *op = table_find(&worker->ops, handle.id);

    if (LIKELY(op))
        return op;
    briefs_expand_all((qs_worker *)worker); /* No caller can tell the difference. */
    return table_find(&worker->ops, handle.id);
}

qs_status op_find(const qs_worker *worker, qs_op handle, struct op **op)
{
    if (UNLIKELY(!worker))
        return fail_null("the worker");
    *op = op_lookup(worker, handle);
    if (UNLIKELY(!*op))
        return FAIL(QS_STALE, "that operation has completed already; stop using its handle");
    return QS_OK;
}

void op_cancel(struct op *op)
{
    op_end(op, op->notice.kind == QS_EVENT_GRANT ? QS_REVOKED : QS_CANCELLED);
}

qs_status qs_cancel(qs_worker *worker, qs_op op)
{
    struct op *found = NULL;
    qs_status status = op_find(worker, op, &found);

    if (status != QS_OK)
        return status;
    worker_touch(worker);
    op_cancel(found);
    return QS_OK;
}

uint64_t qs_deadline_ns(const qs_worker *worker, qs_op op)
{
    const struct op *found = worker ? op_lookup(worker, op) : NULL;

    return found && found->state == OP_RUNNING ? found->deadline_ns : 0;
}
