/*
 * Grants, reads and writes. A read grant holds one pattern throughout. A write grant is a few
 * cells, each with one writer at a time, so the bytes that a cell must hold are known. During some
 * writes the owner stores over each byte as it lands, which shows any that lands again.
 */
#include "workload/model.h"

#define RECENT_CALLS 120
#define WATCH_EVERY_NS (20 * QS_US)

static void export_ticket(struct call *grant)
{
    qs_status status = qs_grant_export(grant->app->worker, grant->op, grant->ticket);

    if (status != QS_OK && grant->earliest_deadline_ns > sim_now_ns() && !grant->connection)
        broken(PROMISE_ALONE, "grant %u cannot be exported: %s", call_number(grant),
               qs_status_name(status));
}

void act_grant(struct app *app)
{
    struct connection *holder = sim_one_in(2) ? random_connection(app, NULL) : NULL;
    struct call *call = call_new(app, QS_EVENT_GRANT, holder);
    uint64_t lifetime_ns = sim_one_in(3) ? random_scale(100 * QS_US, 4 * LANE_TIMEOUT_NS) : 0;
    size_t size = GRANT_CELLS * random_scale(8, MAX_BUFFER_BYTES / 2);

    call->access = (unsigned)random_between(QS_ACCESS_READ, QS_ACCESS_READ | QS_ACCESS_WRITE);
    if (call->access != QS_ACCESS_WRITE && !sim_one_in(4))
        call->access = QS_ACCESS_READ;
    else if (sim_one_in(2))
        call->access |= QS_ACCESS_WRITE;
    if (!paged_open_grant(call))
        buffer_open(app, &call->buffer, size, random_range_count());
    buffer_fill(&call->buffer, call_number(call));
    qs_op_options options = call_options(call, lifetime_ns);
    qs_peer peer = holder ? holder->peer : QS_ANY_PEER;
    qs_status status = call->array_count > 0
                           ? paged_grant(call, peer, &options)
                           : qs_grant(app->worker, peer, call->buffer.ranges, call->buffer.count,
                                      call->access, &options, &call->op);
    if (call_started(call, status, lifetime_ns))
        export_ticket(call);
}

void act_renew(struct call *grant)
{
    uint64_t lifetime_ns = random_scale(100 * QS_US, 4 * LANE_TIMEOUT_NS);
    uint64_t before_ns = sim_now_ns();

    if (qs_grant_renew(grant->app->worker, grant->op, lifetime_ns) != QS_OK)
        return;
    sim_count("reached: a grant was renewed");
    grant->earliest_deadline_ns = before_ns + lifetime_ns;
    grant->due_ns = sim_now_ns() + lifetime_ns;
    run.next_check_ns = min_u64(run.next_check_ns, grant->due_ns);
    export_ticket(grant);
}

/* Mostly a live one, and now and then one that has ended. */
static struct call *random_grant(const struct app *app, bool writing)
{
    struct call *chosen = NULL;
    unsigned seen = 0;

    for (unsigned i = run.call_count - (unsigned)min_u64(run.call_count, RECENT_CALLS);
         i < run.call_count; i++) {
        struct call *grant = &run.calls[i];

        if (grant->ticket[0] && !grant->tally && grant->app != app &&
            writing == (grant->access != QS_ACCESS_READ) && (!grant->done || sim_one_in(8)) &&
            sim_one_in(++seen))
            chosen = grant;
    }
    return chosen;
}

static size_t cell_size(const struct call *grant)
{
    return grant->buffer.size / GRANT_CELLS;
}

void check_cells(const struct call *grant)
{
    for (size_t i = 0; i < GRANT_CELLS && !grant->done && call_is_alive(grant); i++) {
        const struct cell *cell = &grant->cells[i];

        if (cell->holds && !cell->writer &&
            !buffer_holds(&grant->buffer, i * cell_size(grant), cell_size(grant),
                          call_number(cell->holds), 0))
            broken(PROMISE_TRUE, "write %u succeeded, and its bytes are not in grant %u",
                   call_number(cell->holds), call_number(grant));
    }
}

/* Returns false if the grant's memory is no longer there to look at. */
static bool watch_cell(struct call *grant, unsigned index)
{
    struct cell *cell = &grant->cells[index];
    size_t size = cell_size(grant);

    if (!cell->is_watched || grant->done || !call_is_alive(grant))
        return false;
    size_t landed = buffer_take(&grant->buffer, index * size, size);
    cell->landed_bytes += landed;
    if (landed > 0 && cell->landed_bytes != buffer_count(&grant->buffer, index * size, size, TAKEN))
        broken(PROMISE_TRUE, "a write landed twice in grant %u", call_number(grant));
    return true;
}

void watch_cells(void)
{
    if (sim_now_ns() < run.next_watch_ns)
        return;
    run.next_watch_ns = QS_FOREVER;
    for (const struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        LIST_FOR_EACH (call, &app->pending, struct call, link) {
            if (call->kind == QS_EVENT_WRITE && watch_cell(call->grant, call->cell))
                run.next_watch_ns = sim_now_ns() + WATCH_EVERY_NS;
        }
    }
}

static void start_watching(struct call *grant, unsigned index)
{
    struct cell *cell = &grant->cells[index];

    cell->is_watched = !cell->is_unsettled && !grant->done && call_is_alive(grant) && sim_one_in(2);
    if (!cell->is_watched)
        return;
    cell->holds = NULL;
    cell->landed_bytes = 0;
    buffer_set(&grant->buffer, index * cell_size(grant), cell_size(grant), UNTOUCHED);
    run.next_watch_ns = 0;
}

/* They are in any order, so that a write too has pieces that do not touch. */
static void plan_pieces(struct call *call, const qs_remote *remote, qs_piece *pieces)
{
    const struct buffer *buffer = &call->buffer;
    uint32_t places[MAX_BUFFER_RANGES];
    uint64_t next = call->cell * cell_size(call->grant);

    shuffle(places, buffer->count);
    for (size_t i = 0; i < buffer->count; i++) {
        size_t size = buffer->ranges[i].size;

        call->offsets[i] =
            call->kind == QS_EVENT_READ ? random_between(0, remote->size - size) : next;
        pieces[places[i]] = (qs_piece){remote, call->offsets[i], buffer->ranges[i].address, size};
        next += size;
    }
}

static void start_access(struct connection *owner, qs_event_kind kind, struct call *grant,
                         unsigned cell)
{
    bool writing = kind == QS_EVENT_WRITE;
    struct app *app = owner->app;
    qs_piece pieces[MAX_BUFFER_RANGES];
    qs_remote remote;

    if (writing && grant->cells[cell].writer)
        return;
    struct call *call = call_new(app, kind, owner);
    uint64_t timeout_ns = random_timeout();
    size_t size = writing ? cell_size(grant) : random_scale(1, grant->buffer.size);
    call->grant = grant;
    call->cell = cell;
    call->grant_was_done = grant->done;
    if (!paged_open_access(call, cell_size(grant)))
        buffer_open(app, &call->buffer, size, random_range_count());
    if (writing) {
        buffer_fill(&call->buffer, call_number(call));
        call->flags = sim_one_in(5) ? QS_NOTIFY | QS_WITH_DATA : 0;
        check_cells(grant);
        start_watching(grant, cell);
    } else {
        buffer_set(&call->buffer, 0, call->buffer.size, UNTOUCHED);
    }
    qs_grant_import(grant->ticket, sizeof(grant->ticket), &remote);
    plan_pieces(call, &remote, pieces);
    qs_op_options options = call_options(call, timeout_ns);
    qs_status status =
        call->array_count > 0
            ? paged_access(call, &remote, &options)
            : (writing ? qs_writev : qs_readv)(app->worker, owner->peer, pieces, call->buffer.count,
                                               &options, &call->op);
    if (call_started(call, status, timeout_ns) && writing) {
        grant->first_write = grant->first_write ? grant->first_write : call;
        grant->cells[cell].writer = call;
    }
}

void act_access(struct app *app, qs_event_kind kind)
{
    struct call *grant = random_grant(app, kind == QS_EVENT_WRITE);
    struct connection *owner = grant ? random_connection(app, grant->app) : NULL;

    const struct call *first = grant ? grant->first_write : NULL;

    if (owner && (!first || (first->app == app && call_is_alive(first))))
        start_access(owner, kind, grant, (unsigned)sim_random_below(GRANT_CELLS));
}

void act_strand_write(struct app *app)
{
    uint64_t delays_ns[MAX_APPS];
    unsigned link = (unsigned)sim_random_below(run.lanes);
    uint64_t delay_ns = random_between(300 * QS_US, LANE_TIMEOUT_NS / 4);

    run.longest_delay_ns = max_u64(run.longest_delay_ns, delay_ns);
    for (unsigned host = 0; host < MAX_APPS; host++) {
        delays_ns[host] = sim_path(app->host, host, link)->delay_ns;
        sim_path(app->host, host, link)->delay_ns = delay_ns;
    }
    act_access(app, QS_EVENT_WRITE);
    app->asleep = false;
    qs_poll(app->worker, NULL, 0);
    LIST_FOR_EACH (call, &app->pending, struct call, link) {
        if (call->kind == QS_EVENT_WRITE && call->connection->open && !call->connection->closing) {
            act_close(call->connection, QS_FORCE, 0);
            break;
        }
    }
    for (unsigned host = 0; host < MAX_APPS; host++)
        sim_path(app->host, host, link)->delay_ns = delays_ns[host];
}

/* Through any handle, and through a new one if none is left. */
void act_write_again(const struct call *failed)
{
    struct app *app = failed->app;
    struct connection *owner = random_connection(app, failed->grant->app);

    if (!owner && failed->connection->is_first && !run.named && run.dialled < MAX_DIALLED)
        owner = act_connect(app, 0);
    if (!owner)
        return;
    if (owner != failed->connection)
        sim_count("reached: a failed write is made again through another handle");
    start_access(owner, QS_EVENT_WRITE, failed->grant, failed->cell);
}

void act_while_copied(struct sim_process *owner)
{
    for (struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        if (app->process != owner || !app_runs(app) || run.finishing || !sim_one_in(8))
            continue;
        sim_count("reached: memory is taken back during a copy");
        sim_enter(owner);
        LIST_FOR_EACH (call, &app->pending, struct call, link) {
            if ((call->kind == QS_EVENT_GRANT || call->kind == QS_EVENT_SEND) && sim_one_in(2))
                act_cancel(call);
        }
        sim_enter(NULL);
        app_serve(app);
    }
}

static void check_read(const struct call *call, size_t range_count)
{
    size_t start = 0;

    for (size_t i = 0; i < range_count; start += call->buffer.ranges[i++].size) {
        if (!buffer_holds(&call->buffer, start, call->buffer.ranges[i].size,
                          call_number(call->grant), call->offsets[i]))
            broken(PROMISE_TRUE, "read %u succeeded with bytes that are not grant %u's",
                   call_number(call), call_number(call->grant));
    }
}

void check_access(struct call *call, const qs_event *event)
{
    struct cell *cell = &call->grant->cells[call->cell];

    if (call->status == QS_OK && call->grant_was_done && call_is_alive(call->grant))
        broken(PROMISE_STALE, "%s %u succeeded with grant %u, which had ended",
               kind_name(call->kind), call_number(call), call_number(call->grant));
    if (call->status == QS_OK ? event->arrays != call->array_count
                              : event->arrays > call->array_count)
        broken(PROMISE_TRUE, "%s %u miscounts its arrays", kind_name(call->kind),
               call_number(call));
    if (call->status != QS_OK && event->arrays > 0)
        sim_count("reached: a transfer failed with some of its arrays whole");
    if (call->kind == QS_EVENT_READ) {
        check_read(call, call->status == QS_OK
                             ? call->buffer.count
                             : event->arrays * call->buffer.count / max_u64(call->array_count, 1));
        return;
    }
    if (watch_cell(call->grant, call->cell) && call->status == QS_OK &&
        cell->landed_bytes != cell_size(call->grant))
        broken(PROMISE_TRUE, "write %u succeeded, and not all of it landed", call_number(call));
    if (call->effect != QS_EFFECT_NONE) {
        cell->holds = call->status == QS_OK && !cell->is_watched ? call : NULL;
        cell->is_unsettled = call->status != QS_OK;
    }
    check_cells(call->grant);
}
