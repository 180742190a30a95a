/*
 * A request's way to its handler. One peer's requests ask for bytes in their order and run in their
 * order, so a later one never holds what an earlier one waits for. Attachments move side by side.
 */
#include "rpc/server.h"

#include <stdlib.h>

#define PAGE_BYTES 4096

static struct request *first_in_turn(const qs_server *server, qs_peer peer)
{
    return MAP_FIND(&server->turns, peer.id, 0, struct request, in_turn);
}

static uint64_t cost_of(const struct request *request)
{
    const struct request_head *head = &request->head;

    /* A call with more room than the limit goes alone. */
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
    patrol_start(server);
}

/* Moves a peer's requests along, as far as their order allows. */
static void advance(qs_server *server, qs_peer peer)
{
    struct request *request = NULL;

    while ((request = MAP_FIND(&server->arrivals, peer.id, 0, struct request, in_arrival)) &&
           request->stage == REQUEST_READ) {
        map_remove(&server->arrivals, &request->in_arrival);
        if (cost_of(request) > 0)
            wait_for_bytes(request);
        else
            request->stage = REQUEST_READY;
    }
    while ((request = first_in_turn(server, peer)) && request->stage == REQUEST_READY) {
        map_remove(&server->turns, &request->in_turn);
        list_append(&server->runnable, &request->link);
    }
}

void schedule_hold_place(struct request *request)
{
    qs_server *server = request->server;

    request->has_waited = true;
    map_add(&server->arrivals, &request->in_arrival, request->incoming.peer.id, 0);
    map_add(&server->turns, &request->in_turn, request->incoming.peer.id, 0);
}

void schedule_remove(struct request *request)
{
    qs_server *server = request->server;

    list_remove_if_linked(&request->link);
    budget_stop_waiting(&server->calls, &request->caller->calls, &request->call_portion);
    budget_stop_waiting(&server->bytes, &request->caller->bytes, &request->bytes_portion);
    if (map_holds(&request->in_arrival))
        map_remove(&server->arrivals, &request->in_arrival);
    if (map_holds(&request->in_turn)) {
        map_remove(&server->turns, &request->in_turn);
        advance(server, request->incoming.peer);
    }
}

static bool can_run_at_once(const struct request *request)
{
    const qs_server *server = request->server;

    return !first_in_turn(server, request->incoming.peer) && !must_fetch(request) &&
           (cost_of(request) == 0 || budget_is_open(&server->bytes, cost_of(request)));
}

static qs_status read_request(struct request *request)
{
    qs_status status = request_head_decode(request->bytes, request->size, &request->head);

    if (LIKELY(status == QS_OK))
        status = method_vet(request);
    if (LIKELY(status == QS_OK))
        request->is_lazy = request->method->options.flags & QS_LAZY_ATTACHMENT;
    return status;
}

NOINLINE void schedule_read(struct request *request)
{
    qs_server *server = request->server;
    qs_status status = read_request(request);
    if (UNLIKELY(status != QS_OK)) {
        reply_refuse(request, status);
        return;
    }
    if (LIKELY(can_run_at_once(request))) {
        request->bytes_portion.amount = cost_of(request);
        budget_take(&server->bytes, &request->caller->bytes, &request->bytes_portion);
        request->stage = REQUEST_READY;
        request->has_waited = !list_empty(&server->runnable);
        list_append(&server->runnable, &request->link);
        return;
    }
    if (!map_holds(&request->in_turn))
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
                     FAIL(event->status, "the attachment did not arrive: %s", event->detail));
    else if (event->size != request->head.attachment_size)
        reply_refuse(request,
                     FAIL(QS_BROKEN, "the attachment is not of the size that its request gives"));
    else
        make_ready(request);
    server_serve(request->server);
}

/*
 * The heap serves when the pool cannot, so that `max_bytes` is the only limit. It also takes what
 * passes that limit because of slow callers, so that they do not use up the application's pool.
 */
static qs_status fetch_attachment(struct request *request)
{
    qs_server *server = request->server;
    qs_worker *worker = server->worker;
    size_t size = request->head.attachment_size;
    qs_op_options part = request_part(request, SPACE_ATTACHMENT, attachment_came);

    request->attachment_in_pool = server->pool_bytes + size <= server->options.max_bytes &&
                                  qs_alloc(worker, size, &request->attachment_block) == QS_OK;
    if (request->attachment_in_pool)
        server->pool_bytes += size;
    else
        request->attachment_block = malloc(size + PAGE_BYTES - 1);
    if (!request->attachment_block)
        return fail_with(QS_NO_RESOURCES);
    uintptr_t start = (uintptr_t)request->attachment_block;
    request->incoming.attachment =
        (char *)request->attachment_block + (round_up(start, PAGE_BYTES) - start);
    request->stage = REQUEST_FETCHING;
    patrol_note_transfer(request);
    return qs_recv(worker, request->incoming.peer, request->id, request->incoming.attachment, size,
                   &part, NULL);
}

NOINLINE void schedule_admit(qs_server *server)
{
    for (struct portion *portion = NULL; (portion = budget_next(&server->bytes));) {
        struct request *request = CONTAINER_OF(portion, struct request, bytes_portion);

        if (!must_fetch(request)) {
            make_ready(request);
            continue;
        }
        qs_status status = fetch_attachment(request);
        if (status != QS_OK)
            reply_refuse(request, status);
    }
}

/* Time has passed, in which the method may have been replaced. */
static NOINLINE qs_status vet_again(struct request *request)
{
    qs_status status = method_vet(request);

    if (status == QS_OK &&
        request->is_lazy != ((request->method->options.flags & QS_LAZY_ATTACHMENT) != 0))
        return FAIL(QS_AGAIN, "the method was replaced while the call waited; call again");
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
    server->running_handlers++;
    request->method->handler(server, incoming);
    server->running_handlers--;
}

void schedule_run(struct request *request)
{
    qs_status status = request->has_waited ? vet_again(request) : QS_OK;

    list_remove(&request->link);
    if (UNLIKELY(status != QS_OK))
        reply_refuse(request, status);
    else if (LIKELY(request_ending(request) == QS_OK))
        call_handler(request);
}

/* The bell rings first, so the rest of the work is done after the reply or in the handler's own
 * wait. */
bool schedule_run_at_once(struct request *request)
{
    qs_server *server = request->server;

    if (UNLIKELY(!list_empty(&server->runnable) || !server_can_run_handler(server) ||
                 read_request(request) != QS_OK || request->method->options.abandoned ||
                 !can_run_at_once(request) || qs_has_passed(request->incoming.deadline_ns) ||
                 !callers_keep_spare(server) || server_serve_soon(server) != QS_OK))
        return false;
    request->reserved_bytes = cost_of(request);
    server->untracked = request;
    call_handler(request);
    return true;
}
