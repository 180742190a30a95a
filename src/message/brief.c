/* The rings of briefs: their completions, their deadlines, and expanding them. */
#include "message/private.h"

static uint64_t timeout_of(const qs_worker *worker, const struct briefs *briefs)
{
    return briefs->timeout_ns ? briefs->timeout_ns : worker->options.timeout_ns;
}

static void set_timeout(qs_worker *worker, struct briefs *briefs, uint64_t timeout_ns)
{
    briefs->timeout_ns = timeout_ns;
    briefs->clock = clock_for(timeout_of(worker, briefs));
    timer_clear(&worker->timers, &briefs->timer);
}

bool briefs_suit(const qs_op_options *options)
{
    return options->struct_size == sizeof(*options) &&
           !(options->flags | options->deadline_ns | (uintptr_t)options->callback |
             options->task.id | options->space / QS_SPACES | options->reserved);
}

static bool is_full(const struct briefs *briefs)
{
    return briefs->started - briefs->delivered == BRIEFS_IN_RING;
}

struct brief *briefs_next(const qs_worker *worker, struct briefs *briefs, uint64_t timeout_ns)
{
    struct brief *brief = brief_at(briefs, briefs->started);

    if (UNLIKELY(timeout_ns != briefs->timeout_ns || is_full(briefs) || worker->loop.armed ||
                 worker->ops.table.count >= worker->ops.limit ||
                 !handle_is_usable(brief->handle, HANDLE_OP)))
        return NULL;
    return brief;
}

struct brief *briefs_prepare(qs_worker *worker, struct briefs *briefs, uint64_t timeout_ns)
{
    worker_touch(worker);
    if (briefs_running(briefs) > 0 && (timeout_ns != briefs->timeout_ns || is_full(briefs)))
        ops_expand(worker);
    if (is_full(briefs))
        return NULL;
    if (timeout_ns != briefs->timeout_ns)
        set_timeout(worker, briefs, timeout_ns);
    struct brief *brief = brief_at(briefs, briefs->started);
    if (!handle_is_usable(brief->handle, HANDLE_OP))
        brief->handle = table_set_aside(&worker->ops.table);
    return briefs_next(worker, briefs, timeout_ns);
}

void brief_commit(qs_worker *worker, struct briefs *briefs, const struct brief *brief,
                  qs_op *handle)
{
    briefs->started++;
    ops_count_compact(worker);
    if (handle)
        handle->id = brief->handle;
}

qs_status brief_stamp(const struct briefs *briefs, struct brief *brief)
{
    _Static_assert(QS_OK == 0, "as os_stamp() returns");
    return (qs_status)os_stamp(briefs->clock, &brief->started);
}

static struct op *take_op(qs_worker *worker, const struct briefs *briefs, struct brief *brief)
{

    const qs_op_options options = {
        .timeout_ns = briefs->timeout_ns, .user = brief->user, .space = brief->space};
    struct op *op = op_revive(worker, brief->handle, briefs->kind, &options);

    brief->handle = 0;

    op->tag = brief->tag;
    op->size = brief->size;
    return op;
}

/* Their own completions take the place of the one that stood for them all. */
static NOINLINE void expand_succeeded(qs_worker *worker, struct briefs *briefs)
{
    if (!is_linked(&briefs->announcement.completion.link))
        return;
    for (; briefs->delivered != briefs->succeeded; briefs->delivered++) {
        struct brief *brief = brief_at(briefs, briefs->delivered);
        struct op *op = take_op(worker, briefs, brief);

        op->peer_handle = brief->peer_handle;
        op->data = brief->data;
        op->flags = brief->flags;
        op_mark_succeeded(op);
        link_before(&briefs->announcement.completion.link, &op->completion.link);
    }
    list_remove(&briefs->announcement.completion.link);
}

void briefs_succeed(qs_worker *worker, struct briefs *briefs, uint32_t count)
{
    if (count == 0)
        return;
    /* They join the run that is queued only if that lets them pass no other completion. */
    if (UNLIKELY(is_linked(&briefs->announcement.completion.link)) &&
        (briefs->announcement.completion.link.next != &worker->completions.events.ends ||
         !list_empty(&worker->completions.callbacks)))
        expand_succeeded(worker, briefs);
    if (!is_linked(&briefs->announcement.completion.link))
        worker_post(worker, &briefs->announcement.completion, false);
    briefs->succeeded += count;
    worker->stats.completions += count;
}

static HOT_PATH int deliver(struct announcement *announcement, qs_event *events, int capacity)
{
    struct briefs *briefs = CONTAINER_OF(announcement, struct briefs, announcement);
    uint32_t count = (uint32_t)min_u64(briefs->succeeded - briefs->delivered, (uint64_t)capacity);
    uint32_t delivered = briefs->delivered;
    qs_event_kind kind = briefs->kind;

    for (qs_event *event = events; event < events + count; event++) {
        struct brief *brief = brief_at(briefs, delivered++);

        event_start_success(event, kind, brief->flags);
        event->op.id = brief->handle;
        event->peer.id = brief->peer_handle;
        event->user = brief->user;
        event->tag = brief->tag;
        event->data = brief->data;
        event->size = brief->size;
        brief->handle = handle_after(brief->handle);
    }
    ops_uncount_compact(briefs->worker, count);
    briefs->delivered = delivered;
    if (delivered == briefs->succeeded)
        list_remove(&briefs->announcement.completion.link);
    if (delivered == briefs->started) /* So that a short queue keeps to a few cache lines. */
        briefs->delivered = briefs->succeeded = briefs->started = 0;
    return (int)count;
}

static void ring_init(qs_worker *worker, struct briefs *briefs, qs_event_kind kind)
{
    briefs->worker = worker;
    briefs->kind = kind;
    briefs->announcement = (struct announcement){{.kind = ANNOUNCEMENT}, deliver};
    set_timeout(worker, briefs, 0);
}

void briefs_init(qs_worker *worker)
{
    ring_init(worker, &worker->messages->brief_sends, QS_EVENT_SEND);
    ring_init(worker, &worker->messages->brief_receives, QS_EVENT_RECV);
}

void briefs_take_written(struct peer *peer)
{
    struct briefs *sends = &peer->worker->messages->brief_sends;
    uint32_t count = sends->peer == peer ? briefs_running(sends) : 0;

    while (count > 0 &&
           brief_at(sends, sends->succeeded + count - 1)->logged.end > peer->association.written)
        count--;
    if (count == 0)
        return;
    peer_note_event(peer);
    briefs_succeed(peer->worker, sends, count);
}

/* None started after a later one, whose stamp a tick may have brought forward. */
static void tighten_stamps(struct briefs *briefs)
{
    for (uint32_t older = briefs_running(briefs); older > 1; older--) {
        const struct brief *later = brief_at(briefs, briefs->succeeded + older - 1);
        struct brief *brief = brief_at(briefs, briefs->succeeded + older - 2);

        if (stamp_ns(&brief->started) > stamp_ns(&later->started))
            brief->started = later->started;
    }
}

static uint64_t deadline_of(const qs_worker *worker, const struct briefs *briefs,
                            const struct brief *brief)
{
    return add_saturating(stamp_ns(&brief->started) + clock_lag_ns(briefs->clock),
                          timeout_of(worker, briefs));
}

static void expand_running(qs_worker *worker, struct briefs *briefs)
{
    tighten_stamps(briefs);
    for (uint32_t count = briefs->succeeded; count != briefs->started; count++) {
        struct brief *brief = brief_at(briefs, count);
        struct op *op = take_op(worker, briefs, brief);

        if (brief->peer_handle)
            op_bind_peer(op, peer_lookup(worker, brief->peer_handle));
        if (briefs->kind == QS_EVENT_SEND) {
            association_track_at(op, brief->logged.frame, brief->logged.end,
                                 wire_load(brief->logged.frame) >> 32);
        } else {
            op->size = 0;
            op_adopt_range(op, brief->buffer.address, brief->size, brief->buffer.extent);
            matcher_post(&worker->messages->matcher, op, brief->tag, brief->tag_ignore);
        }
        op_resume_deadline(op, deadline_of(worker, briefs, brief));
    }
    briefs->started = briefs->succeeded;
}

HOT_PATH void briefs_expand(qs_worker *worker, bool all)
{
    expand_running(worker, &worker->messages->brief_receives);
    expand_running(worker, &worker->messages->brief_sends);
    if (LIKELY(!all))
        return;
    expand_succeeded(worker, &worker->messages->brief_receives);
    expand_succeeded(worker, &worker->messages->brief_sends);
}

static void oldest_may_be_due(struct timer *timer)
{
    ops_time_fresh(CONTAINER_OF(timer, struct briefs, timer)->worker);
}

void briefs_time(qs_worker *worker)
{
    struct briefs *receives = &worker->messages->brief_receives;
    uint64_t lag_ns = clock_lag_ns(receives->clock);

    /* Sends that a poll has left behind are waiting for their lane, which may take long. */
    if (UNLIKELY(briefs_running(&worker->messages->brief_sends) > 0))
        ops_expand(worker);
    if (briefs_running(receives) == 0)
        return;
    struct brief *youngest = brief_at(receives, receives->started - 1);
    if (stamp_ns(&youngest->started) + lag_ns > worker->now_ns)
        youngest->started = stamp_at(worker->now_ns - min_u64(worker->now_ns, lag_ns));
    if (timer_is_set(&receives->timer))
        return;
    uint64_t latest_ns = deadline_of(worker, receives, brief_at(receives, receives->succeeded));
    if (latest_ns - lag_ns <= worker->now_ns)
        ops_expand(worker);
    else if (latest_ns != QS_FOREVER)
        timer_set(&worker->timers, &receives->timer, latest_ns - lag_ns, oldest_may_be_due);
}
