/* An operation's start and its slot. Its end is in fence.c. */
#include "engine/op.h"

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

static COLD qs_status check_room(qs_worker *worker, uint32_t flags)
{
    if (worker_is_stopped(worker))
        return fail_stopped();
    if ((flags & QS_URGENT) ||
        worker->ops.table.count - worker->ops.exempt_count < worker->ops.limit)
        return QS_OK;
    worker_log(worker, QS_LOG_INFO, "limit reached: all %u operation slots are in use",
               worker->ops.limit);
    return FAIL(QS_AGAIN, "all %u operation slots are in use; poll, or raise max_operations",
                worker->ops.limit);
}

static qs_status find_running_task(const qs_worker *worker, qs_op handle, struct op **task)
{
    qs_status status = op_find(worker, handle, task);

    if (status != QS_OK)
        return status;
    if ((*task)->completion.kind != QS_EVENT_TASK)
        return FAIL(QS_INVALID, "the options' task is not a task; pass a handle from qs_task()");
    if ((*task)->state == OP_RUNNING)
        return worker_is_stopped(worker) ? fail_stopped() : QS_OK;
    return (*task)->status == QS_OK ? FAIL(QS_STALE, "that task has ended; stop using its handle")
                                    : fail_with((*task)->status);
}

static void op_init(struct op *op, qs_worker *worker, qs_event_kind kind,
                    const qs_op_options *options, struct op *task)
{
    const qs_op_options given = *options;
    bool is_exempt = task || (given.flags & QS_URGENT);

    /* A free slot has no links, holds, segments, timer or detail. */
    op->completion.kind = kind;
    op->state = OP_RUNNING;
    op->stage = STAGE_NONE;
    op->effect = QS_EFFECT_NONE;
    op->fence.forcing = false;
    op->space = (uint8_t)given.space;
    op->calls_back = given.callback || task;
    op->family.is_exempt = is_exempt;
    op->timing.has_used_timer = false;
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
        worker->ops.exempt_count++;
}

static struct op *op_take(qs_worker *worker, qs_event_kind kind, const qs_op_options *options,
                          struct op *task)
{
    ops_expand(worker);
    if (UNLIKELY(!worker->ops.table.free) && !table_grow(&worker->ops.table))
        return NULL;
    struct op *op = table_take(&worker->ops.table);
    op_init(op, worker, kind, options, task);
    return op;
}

struct op *op_new_part(struct op *whole, qs_event_kind kind, const qs_op_options *options)
{
    return op_take(whole->worker, kind, options, whole);
}

struct op *op_revive(qs_worker *worker, uint64_t handle, qs_event_kind kind,
                     const qs_op_options *options)
{
    struct op *op = table_revive(&worker->ops.table, handle);

    op_init(op, worker, kind, options, NULL);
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
    else if (UNLIKELY(worker->ops.table.count >= worker->ops.limit))
        status = check_room(worker, options->flags);
    if (UNLIKELY(status != QS_OK))
        return status;
    *made = op_take(worker, kind, options, task);
    return LIKELY(*made) ? QS_OK : fail_with(QS_NO_RESOURCES);
}

void op_free(qs_worker *worker, struct op *op)
{
    if (UNLIKELY(op->family.is_exempt))
        worker->ops.exempt_count--;
    table_remove(&worker->ops.table, &op->slot);
}

/*
 * A task that succeeds does not hurry a part that has too, and only waits for its keys to die. A
 * receive that is full or closed lets the messages that it has matched arrive.
 */
static void stop_part(struct hold *hold)
{
    struct op *part = CONTAINER_OF(hold, struct op, family.part);

    bool goes_on = part->flags & OP_ONE_OF_MANY
                       ? hold->op->status == QS_OK || hold->op->status == QS_CLOSED
                       : hold->op->status == QS_OK && part->state != OP_RUNNING;

    if (!(part->flags & OP_SURE_TO_LAND) && (!goes_on || hold->op->fence.forcing))
        op_cancel(part);
}

void op_start(struct op *op, qs_op *handle)
{
    if (UNLIKELY(op->task)) {
        hold_take(&op->family.part, op->task, NULL, stop_part);
        if (op->timeout_ns == 0)
            op->timeout_ns = QS_FOREVER;
    }
    if (handle)
        handle->id = op->slot.handle;
    worker_touch(op->worker);
}

void op_enter(struct op *op, enum op_stage stage)
{
    /* The stages that may follow each. A write's notification is a message that waits. */
    static const unsigned next_stages[STAGES] = {
        [STAGE_NONE] = ~(1U << STAGE_UNCONFIRMED | 1U << STAGE_OFFERED),
        [STAGE_WAITING] = 1U << STAGE_UNSENT,
        [STAGE_UNSENT] = 1U << STAGE_UNCONFIRMED | 1U << STAGE_OFFERED,
        [STAGE_OFFERED] = 1U << STAGE_NONE,
        [STAGE_POSTED] = 1U << STAGE_NONE,
        [STAGE_MOVING] = 1U << STAGE_WAITING,
    };

    (void)next_stages;
    assert(next_stages[op->stage] & 1U << stage);
    op->stage = (uint8_t)stage;
}

static struct op *op_lookup(const qs_worker *worker, qs_op handle)
{
    struct op *op = table_find(&worker->ops.table, handle.id);

    if (LIKELY(op))
        return op;
    worker->handlers->expand((qs_worker *)worker, true); /* No caller can tell the difference. */
    return table_find(&worker->ops.table, handle.id);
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
    op_end(op, op->completion.kind == QS_EVENT_GRANT ? QS_REVOKED : QS_CANCELLED);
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

void ops_stop(qs_worker *worker)
{
    worker_touch(worker);
    worker->ops.limit = 0;
    ops_expand(worker);
}

/* A close that is still running belongs to a peer that lingers, and ends with it. */
void ops_end_all(qs_worker *worker, bool spares_services)
{
    struct op *op = NULL;

    for (uint32_t index = 0; (op = table_next(&worker->ops.table, &index));) {
        if (!spares_services ||
            (!(op->flags & QS_SERVICE) && op->completion.kind != QS_EVENT_CLOSE))
            op_end(op, QS_CLOSED);
    }
}
