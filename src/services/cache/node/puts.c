/* A put's life. One client's puts ask for memory in their order, and clients take turns. */
#include "services/cache/node/listing.h"
#include "services/cache/node/put.h"
#include "services/cache/node/tier.h"

#include <stdlib.h>

static void answer_put(struct put *put)
{
    qs_cache_server *server = put->server;
    size_t size = ANSWER_BYTES(put->header.count);

    /* The keys are the call's memory, which goes with the node's server for calls. */
    if (server->calls)
        chains_order(&server->chains, &server->store, put->keys, put->cursor.index,
                     put->header.earlier.last_digest);
    if (put->has_indexed)
        listing_answer(server->listing, &(struct cache_answer){put->request, put->answer, size},
                       put->deadline_ns);
    else
        node_answer(server, put->request, put->answer, size);
    server->puts.count--;
    list_remove(&put->link);
    account_drop(put->account);
    free(put);
}

/*
 * The calls of a long batch overlap, and a later one can end first. It then waits, since its blocks
 * take their places in the order of eviction after those of the call before it.
 */
static bool awaits_earlier_call(const struct put *put)
{
    const struct account *account = put->account;
    const struct list *lists[] = {&account->waiting, &account->reading, &account->ended};

    for (size_t i = 0; i < COUNT_OF(lists) && put->header.earlier.blocks > 0; i++) {
        LIST_FOR_EACH (other, lists[i], struct put, link) {
            if (other->number < put->number)
                return true;
        }
    }
    return false;
}

static struct put *next_to_answer(const struct account *account)
{
    LIST_FOR_EACH (put, &account->ended, struct put, link) {
        if (!awaits_earlier_call(put))
            return put;
    }
    return NULL;
}

void put_end(struct put *put, qs_status status)
{
    struct account *account = put->account;

    for (size_t i = put->cursor.index; i < put->header.count; i++) {
        if (answer_status(put->answer, i) == STATUS_OPEN)
            answer_set(put->answer, i, status, 0);
    }
    qs_grant_forget(put->server->worker, account->peer, &put->source);
    list_move_to_end(&account->ended, &put->link);
    if (list_empty(&account->waiting))
        list_remove_if_linked(&account->link);
    account->uses++;
    while ((put = next_to_answer(account)) != NULL)
        answer_put(put);
    account_drop(account);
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

    if (status == QS_OK && server->stage == LEFT)
        status = QS_PEER_CLOSED;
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
        list_move_to_end(&account->server->puts.waiting_accounts, &account->link);
    account_drop(account);
}

void puts_resume(qs_cache_server *server)
{
    const struct link *last = server->puts.waiting_accounts.ends.previous;

    LIST_FOR_EACH (account, &server->puts.waiting_accounts, struct account, link) {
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
        list_append(&put->server->puts.waiting_accounts, &account->link);
}

static void read_ended(qs_worker *worker, const qs_event *event)
{
    struct put *put = event->user;
    qs_cache_server *server = put->server;
    qs_status interruption = event->status == QS_CANCELLED ? put->interruption : QS_OK;
    qs_status status = server->stage == LEFT ? QS_PEER_CLOSED : event->status;

    (void)worker;
    put->interruption = QS_OK;
    if (status == QS_OK)
        round_settle(put);
    else
        round_abandon(put);
    if (status != QS_OK && interruption != QS_AGAIN)
        put_end(put, interruption != QS_OK ? interruption : status);
    else if (put->settled < put->count)
        read_on(put);
    else if (put->cursor.index < put->header.count)
        await_next_round(put);
    else
        put_end(put, QS_OK);
    node_resume(server);
}

static qs_status put_queue(const struct cache_call *call, struct account *account,
                           struct failure *failure)
{
    qs_cache_server *server = call->server;
    size_t count = call->header.count;
    size_t size = sizeof(struct put) + min_u64(count, STEP_PIECES) * sizeof(struct arrival);
    qs_remote source = {0};
    qs_status status = qs_grant_import((const uint8_t *)call->incoming->body + HEADER_BYTES,
                                       QS_GRANT_BYTES, &source);

    if (status == QS_OK)
        status = stalls_watch(account, lease_lifetime_ns(server, &call->header));
    if (keep_refusal(failure, status) != QS_OK)
        return status;
    struct put *put = calloc(1, size + ANSWER_BYTES(count));
    if (!put)
        return out_of_memory(failure);
    *put = (struct put){.server = server,
                        .account = account,
                        .number = account->put_count++,
                        .request = call->incoming->request,
                        .header = call->header,
                        .keys = call->keys,
                        .began_ns = call->began_ns,
                        .deadline_ns = call->incoming->deadline_ns,
                        .kept = {min_u64(call->header.earlier.bytes, QS_MAX_SIZE),
                                 min_u64(call->header.earlier.blocks, QS_MAX_BLOCKS)},
                        .source = source,
                        .answer = (uint8_t *)put + size,
                        .began = account->checks,
                        .awaited_leases = server->leases.ended + server->leases.ending,
                        .cursor.keys = call->keys};
    for (size_t i = 0; i < count; i++)
        answer_set(put->answer, i, STATUS_OPEN, 0);
    list_append(&account->waiting, &put->link);
    server->puts.count++;
    if (server->tier)
        tier_wake_at(server->tier, tier_waits_until_ns(put->began_ns, put->deadline_ns, 0));
    return QS_OK;
}

void serve_put(const struct cache_call *call)
{
    struct account *account = account_use(call->server, call->incoming->peer);
    struct failure failure;

    if (!account) {
        node_refuse(call->server, call->incoming->request, OUT_OF_MEMORY);
    } else if (put_queue(call, account, &failure) != QS_OK) {
        account_drop(account);
        node_refuse(call->server, call->incoming->request, &failure);
    } else {
        serve_account(account);
    }
}
