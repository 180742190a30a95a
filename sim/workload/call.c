/* The record of one operation, from its call to its completion. */
#include "workload/model.h"

const char *kind_name(qs_event_kind kind)
{
    static const char *const names[] = {"",      "send",  "receive", "probe",   "read",
                                        "write", "grant", "flush",   "connect", "close",
                                        "timer", "task",  "call"};

    if (kind == QS_EVENT_ATOMIC)
        return "atomic";
    return kind < COUNT_OF(names) ? names[kind] : "notice";
}

struct call *call_new(struct app *app, qs_event_kind kind, struct connection *connection)
{
    if (run.call_count == MAX_CALLS)
        broken(PROMISE_ON_TIME, "the work never ends: %d operations were not enough", MAX_CALLS);
    struct call *call = &run.calls[run.call_count++];
    *call = (struct call){.kind = kind,
                          .app = app,
                          .life = app->life,
                          .connection = connection,
                          .association = connection ? connection->association : 0};
    return call;
}

static uint64_t deadline_from_now(const struct call *call, uint64_t timeout_ns)
{
    uint64_t usual_ns = call->kind == QS_EVENT_GRANT ? QS_FOREVER : DEFAULT_TIMEOUT_NS;

    return add_saturating(sim_now_ns(), timeout_ns ? timeout_ns : usual_ns);
}

static bool only_reads_its_buffer(const struct call *call)
{
    return call->kind == QS_EVENT_SEND || call->kind == QS_EVENT_WRITE ||
           call->kind == QS_EVENT_CALL ||
           (call->kind == QS_EVENT_GRANT && call->access == QS_ACCESS_READ);
}

qs_op_options call_options(struct call *call, uint64_t timeout_ns)
{
    if (call->buffer.kind == MEMORY_GPU && only_reads_its_buffer(call) && sim_one_in(3))
        buffer_fill_late(&call->buffer);
    call->started_ns = sim_now_ns();
    call->earliest_deadline_ns = deadline_from_now(call, timeout_ns);
    return QS_OP_OPTIONS(.flags = call->flags | (call->buffer.late_bytes ? QS_AFTER_STREAM : 0),
                         .timeout_ns = timeout_ns, .user = call, .tag_ignore = call->tag_ignore,
                         .data = call_number(call), .notify_tag = call->tag);
}

static bool may_be_refused(const struct call *call, qs_status status)
{
    const struct connection *connection = call->connection;

    if (status == QS_AGAIN)
        return call->is_injected || app_may_be_full(call->app) ||
               (run.crowded && connection && !connection->kept);
    if (status == QS_EVICTED)
        return run.crowded && connection && !connection->dials;
    if (status == QS_EXPIRED)
        return call->grant && call->grant->earliest_deadline_ns != QS_FOREVER;
    if (status == QS_TIMED_OUT && call->rpc)
        return call->earliest_deadline_ns <= sim_now_ns();
    if (status == QS_NO_RESOURCES)
        return run.calls_have_failed;
    return association_may_end(connection);
}

static unsigned messages_it_may_match(const struct call *call)
{
    if (call->least_room > 0)
        return call->app->options.max_operations;
    return call->kind == QS_EVENT_RECV || call->kind == QS_EVENT_PROBE;
}

bool call_started(struct call *call, qs_status status, uint64_t timeout_ns)
{
    struct app *app = call->app;

    sim_trace("app %u starts %s %u of %zu bytes, tag 0x%llx, flags %u, timeout %llu: %s",
              app->number, kind_name(call->kind), call_number(call), call->buffer.size,
              (unsigned long long)call->tag, call->flags, (unsigned long long)timeout_ns,
              qs_status_name(status));
    if (status != QS_OK) {
        if (!may_be_refused(call, status))
            broken(PROMISE_ALONE, "%s %u was refused for no reason: %s", kind_name(call->kind),
                   call_number(call), qs_last_error());
        app->unseen_operations += call->rpc != NULL;
        call->done = true;
        call->status = status;
        call->effect = QS_EFFECT_NONE;
        buffer_close(app, &call->buffer);
        return false;
    }
    call->due_ns = call->latest_deadline_ns = deadline_from_now(call, timeout_ns);
    run.next_check_ns = min_u64(run.next_check_ns, call->due_ns);
    list_append(&app->pending, &call->link);
    app->pending_count++;
    app->pending_receives += messages_it_may_match(call);
    return true;
}

void call_hurry(struct call *call)
{
    call->due_ns = min_u64(call->due_ns, sim_now_ns());
    run.next_check_ns = min_u64(run.next_check_ns, call->due_ns);
}

void call_forget(struct call *call)
{
    list_remove(&call->link);
    call->app->pending_count--;
    call->app->pending_receives -= messages_it_may_match(call);
    call->done = true;
    if (call->grant && call->kind == QS_EVENT_WRITE)
        call->grant->cells[call->cell].writer = NULL;
}
