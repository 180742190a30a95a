/* A put's life. One client's puts ask for memory in their order, and clients take turns. */
#include "cache/put.h"

#include <stdlib.h>

void put_end(struct put *put, qs_status status)
{
    qs_cache_server *server = put->server;

    for (size_t i = put->cursor.index; i < put->order.count; i++) {
        if (answer_status(put->answer, i) == STATUS_OPEN)
            answer_set(put->answer, i, status, 0);
    }
    qs_grant_forget(server->worker, put->account->peer, &put->source);
    listing_answer(server, put->request, put->answer, ANSWER_BYTES(put->order.count));
    list_remove(&put->link);
    if (list_empty(&put->account->waiting))
        list_remove_if_linked(&put->account->link);
    account_drop(put->account);
    free(put);
}

static void read_ended(qs_worker *worker, const qs_event *event);

static void read_on(struct put *put)
{
    qs_status status = round_read(put, read_ended);

    if (status == QS_OK)
        return;
    round_abandon(put);
    put_end(put, status);
}

/* Returns false if the put must go on waiting. */
static bool start_round(struct put *put)
{
    qs_cache_server *server = put->server;
    qs_status status = server->calls ? qs_request_status(server->calls, put->request) : QS_CLOSED;

    if (status == QS_OK && (put->account->has_yielded || !round_reserve(put)))
        return false;
    if (status != QS_OK || put->count == 0) {
        put_end(put, status);
        return true;
    }
    list_move_to_end(&put->account->reading, &put->link);
    read_on(put);
    return true;
}

/* An account that has had a turn goes to the back of the queue. */
static void serve_account(struct account *account)
{
    bool has_had_turn = false;

    account->uses++;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed one leave the list. */
    LIST_DRAIN (put, &account->waiting, struct put, link) {
        if (!start_round(put))
            break;
        has_had_turn = true;
    }
    if (list_empty(&account->waiting))
        list_remove_if_linked(&account->link);
    else if (has_had_turn || !is_linked(&account->link))
        list_move_to_end(&account->server->waiting_accounts, &account->link);
    account_drop(account);
}

void puts_resume(qs_cache_server *server)
{
    const struct link *last = server->waiting_accounts.ends.previous;

    LIST_FOR_EACH (account, &server->waiting_accounts, struct account, link) {
        bool is_last = &account->link == last;

        serve_account(account);
        if (is_last)
            return;
    }
}

static void await_next_round(struct put *put)
{
    struct account *account = put->account;

    list_remove(&put->link);
    list_prepend(&account->waiting, &put->link);
    if (!is_linked(&account->link))
        list_append(&put->server->waiting_accounts, &account->link);
}

static void read_ended(qs_worker *worker, const qs_event *event)
{
    struct put *put = event->user;
    qs_cache_server *server = put->server;
    qs_status interruption = event->status == QS_CANCELLED ? put->interruption : QS_OK;

    (void)worker;
    put->interruption = QS_OK;
    if (event->status == QS_OK)
        round_settle(put);
    else
        round_abandon(put);
    if (event->status != QS_OK && interruption != QS_AGAIN)
        put_end(put, interruption != QS_OK ? interruption : event->status);
    else if (put->settled < put->count)
        read_on(put);
    else if (put->cursor.index < put->order.count)
        await_next_round(put);
    else
        put_end(put, QS_OK);
    puts_resume(server);
}

static qs_status put_new(const struct put *head, qs_peer peer, struct put **made)
{
    size_t size = sizeof(*head) + min_u64(head->order.count, STEP_PIECES) * sizeof(struct arrival);
    struct account *account = account_use(head->server, peer);
    struct put *put = account ? calloc(1, size + ANSWER_BYTES(head->order.count)) : NULL;
    qs_status status = put ? stalls_watch(account, lease_lifetime_ns(head->server, &head->order))
                           : fail_with(QS_NO_RESOURCES);

    if (!put || status != QS_OK) {
        if (account)
            account_drop(account);
        free(put);
        return status;
    }
    *put = *head;
    put->account = account;
    put->began = account->checks;
    put->answer = (uint8_t *)put + size;
    for (size_t i = 0; i < put->order.count; i++)
        answer_set(put->answer, i, STATUS_OPEN, 0);
    *made = put;
    return QS_OK;
}

void serve_put(qs_server *calls, const qs_incoming *call)
{
    qs_cache_server *server = call->user;
    struct put head = {.server = server,
                       .request = call->request,
                       .awaited_leases = server->ended_leases + server->ending_leases};
    struct put *put = NULL;

    (void)calls;
    if (!node_read_order(call, true, &head.order, &head.cursor.keys))
        return;
    qs_status status =
        qs_grant_import((const uint8_t *)call->body + ORDER_BYTES, QS_GRANT_BYTES, &head.source);
    if (status == QS_OK)
        status = put_new(&head, call->peer, &put);
    if (!put) {
        node_refuse(server, call->request, status);
        return;
    }
    list_append(&put->account->waiting, &put->link);
    serve_account(put->account);
}
