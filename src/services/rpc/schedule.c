/*
 * Takes requests to their handlers. One peer's requests ask for their share of `max_bytes` in order
 * and run in order, so a later one never holds what an earlier one waits for. Their attachments
 * arrive in parallel.
 */
#include "services/rpc/server.h"

static struct request *first_in_turn(const qs_server *server, qs_peer peer)
{
    return MAP_FIND(&server->schedule.turns, peer.id, 0, struct request, order.in_turn);
}

static uint64_t cost_of(const struct request *request)
{
    const struct request_head *head = &request->head;

    /* A call that needs more than the limit takes all of it, and so runs alone. */
    return min_u64(request->server->options.max_bytes,
                   head->reply_attachment_capacity +
                       (request->is_lazy ? 0 : head->attachment_size));
}

static bool must_fetch(const struct request *request)
{
    return has_long_attachment(&request->head) && !request->is_lazy;
}

static void wait_for_bytes(struct request *request)
{
    qs_server *server = request->server;

    request->stage = REQUEST_WAITING;
    request->bytes_portion.amount = cost_of(request);
    budget_wait(&server->bytes, &request->caller->bytes, &request->bytes_portion);
    overload_note_wait(
        request, LIST_FIRST(&request->caller->bytes.needs, struct request, bytes_portion.link));
    monitor_start(server);
}

/* Moves a peer's requests along, as far as their order allows. */
static void advance(qs_server *server, qs_peer peer)
{
    struct request *request = NULL;

    while ((request = MAP_FIND(&server->schedule.arrivals, peer.id, 0, struct request,
                               order.in_arrival)) &&
           request->stage == REQUEST_READ) {
        map_remove(&server->schedule.arrivals, &request->order.in_arrival);
        if (cost_of(request) > 0)
            wait_for_bytes(request);
        else
            request->stage = REQUEST_READY;
    }
    while ((request = first_in_turn(server, peer)) && request->stage == REQUEST_READY) {
        map_remove(&server->schedule.turns, &request->order.in_turn);
        list_append(&server->schedule.runnable, &request->order.in_runnable);
    }
}

void schedule_hold_place(struct request *request)
{
    qs_server *server = request->server;

    request->order.has_waited = true;
    map_add(&server->schedule.arrivals, &request->order.in_arrival, request->incoming.peer.id, 0);
    map_add(&server->schedule.turns, &request->order.in_turn, request->incoming.peer.id, 0);
}

void schedule_remove(struct request *request)
{
    qs_server *server = request->server;

    list_remove_if_linked(&request->order.in_runnable);
    budget_stop_waiting(&server->calls, &request->caller->calls, &request->call_portion);
    budget_stop_waiting(&server->bytes, &request->caller->bytes, &request->bytes_portion);
    if (map_holds(&request->order.in_arrival))
        map_remove(&server->schedule.arrivals, &request->order.in_arrival);
    if (map_holds(&request->order.in_turn)) {
        map_remove(&server->schedule.turns, &request->order.in_turn);
        advance(server, request->incoming.peer);
    }
}

static bool can_run_at_once(const struct request *request)
{
    const qs_server *server = request->server;

    return !first_in_turn(server, request->incoming.peer) && !must_fetch(request) &&
           (cost_of(request) == 0 || budget_is_open(&server->bytes, cost_of(request)));
}

static qs_status read_request(struct request *request, struct failure *failure)
{
    qs_status status = request_head_decode(request->bytes, request->size, &request->head, failure);

    if (LIKELY(status == QS_OK))
        status = method_check(request, failure);
    if (LIKELY(status == QS_OK))
        request->is_lazy = request->method->options.flags & QS_LAZY_ATTACHMENT;
    return status;
}

NOINLINE void schedule_read(struct request *request)
{
    qs_server *server = request->server;
    struct failure failure;

    if (UNLIKELY(read_request(request, &failure) != QS_OK)) {
        reply_refuse(request, &failure);
        return;
    }
    if (LIKELY(can_run_at_once(request))) {
        request->bytes_portion.amount = cost_of(request);
        budget_take(&server->bytes, &request->caller->bytes, &request->bytes_portion);
        request->stage = REQUEST_READY;
        request->order.has_waited = !list_empty(&server->schedule.runnable);
        list_append(&server->schedule.runnable, &request->order.in_runnable);
        return;
    }
    if (!map_holds(&request->order.in_turn))
        schedule_hold_place(request);
    request->stage = REQUEST_READ;
    advance(server, request->incoming.peer);
}

static void make_ready(struct request *request)
{
    request->stage = REQUEST_READY;
    advance(request->server, request->incoming.peer);
}

static void attachment_came(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;

    (void)worker;
    if (event->status != QS_OK)
        reply_refuse(request,
                     FAILURE(event->status, "the attachment did not arrive: %s", event->detail));
    else if (event->size != request->head.attachment_size)
        reply_refuse(request, FAILURE(QS_BROKEN,
                                      "the attachment is not of the size that its request gives"));
    else
        make_ready(request);
    server_serve(request->server);
}

static void fetch_attachment(struct request *request)
{
    qs_op_options part = request_part(request, SPACE_ATTACHMENT, attachment_came);

    if (!attachment_allocate(request)) {
        reply_refuse(request, OUT_OF_MEMORY);
        return;
    }
    request->stage = REQUEST_FETCHING;
    monitor_note_transfer(request);
    qs_status status =
        qs_recv(request->server->worker, request->incoming.peer, request->id,
                request->incoming.attachment, request->head.attachment_size, &part, NULL);
    if (status != QS_OK)
        reply_refuse(request, FAILURE_OF_REFUSAL(status));
}

NOINLINE void schedule_admit(qs_server *server)
{
    for (struct portion *portion = NULL; (portion = budget_next(&server->bytes));) {
        struct request *request = CONTAINER_OF(portion, struct request, bytes_portion);

        if (must_fetch(request))
            fetch_attachment(request);
        else
            make_ready(request);
    }
}

/* Time has passed, in which the method may have been replaced. */
static NOINLINE qs_status check_again(struct request *request, struct failure *failure)
{
    qs_status status = method_check(request, failure);

    if (status == QS_OK &&
        request->is_lazy != ((request->method->options.flags & QS_LAZY_ATTACHMENT) != 0))
        return FAIL_INTO(failure, QS_AGAIN,
                         "the method was replaced while the call waited; call again");
    if (status == QS_OK && qs_now_ns() >= request->incoming.deadline_ns)
        qs_task_end(request->server->worker, request->task, QS_TIMED_OUT, NULL);
    return status;
}

static void call_handler(struct request *request)
{
    qs_server *server = request->server;
    const struct request_head *head = &request->head;
    qs_incoming *incoming = &request->incoming;

    incoming->user = request->method->options.user;
    incoming->body = request->bytes + body_offset(head);
    incoming->size = head->body_size;
    if (head->attachment_size > 0 && !has_long_attachment(head) && !request->is_lazy)
        incoming->attachment = request->bytes + attachment_offset(head);
    incoming->attachment_size = head->attachment_size;
    incoming->response_capacity = head->response_capacity;
    incoming->reply_attachment_capacity = head->reply_attachment_capacity;
    request->abandoned = request->method->options.abandoned;
    request->stage = REQUEST_HELD;
    server->stats.handled++;
    server->schedule.running_handlers++;
    request->method->handler(server, incoming);
    server->schedule.running_handlers--;
}

void schedule_run(struct request *request)
{
    struct failure failure;
    qs_status status = request->order.has_waited ? check_again(request, &failure) : QS_OK;

    list_remove(&request->order.in_runnable);
    if (UNLIKELY(status != QS_OK))
        reply_refuse(request, &failure);
    else if (LIKELY(request_ending(request) == QS_OK))
        call_handler(request);
}

/*
 * The wakeup is set off before the handler runs. So server_serve() posts the next receive after the
 * reply, or while the handler waits.
 */
bool schedule_run_at_once(struct request *request)
{
    qs_server *server = request->server;
    struct failure ignored; /* The general case finds it again. */

    if (UNLIKELY(!list_empty(&server->schedule.runnable) || !server_can_run_handler(server) ||
                 read_request(request, &ignored) != QS_OK || request->method->options.abandoned ||
                 !can_run_at_once(request) || qs_has_passed(request->incoming.deadline_ns) ||
                 !callers_keep_spare(server) || server_serve_soon(server) != QS_OK))
        return false;
    request->reserved_bytes = cost_of(request);
    server->untracked = request;
    call_handler(request);
    return true;
}
