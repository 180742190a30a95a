/* Answering a call, now or once something else has happened. */
#include "services/cache/node/server.h"

#include <stdlib.h>

struct held_answer {
    struct link link;
    qs_request request;
    uint64_t needs;
    uint64_t due_ns;
    size_t size;
    uint8_t bytes[];
};

qs_status node_answer(qs_cache_server *server, qs_request request, uint8_t *answer, size_t size)
{
    if (!server->calls)
        return QS_CLOSED;
    if (size > 0)
        node_state_encode(
            &(struct node_state){server->worker_count, store_horizon_ns(&server->store)}, answer);
    return qs_reply(server->calls, request, &QS_REPLY(.response = answer, .response_size = size));
}

void node_refuse(qs_cache_server *server, qs_request request, const struct failure *failure)
{
    if (server->calls)
        qs_reply_error(server->calls, request, (uint32_t)-failure->status, failure->text);
}

void node_count_misses(const struct cache_call *call, bool is_use)
{
    qs_cache_server *server = call->server;
    uint64_t misses = 0;

    if (call->header.flags & CALL_HAS_FALLBACK)
        return;
    for (size_t i = 0; i < call->header.count; i++)
        misses += answer_status(server->answer, i) == QS_NOT_FOUND;
    server->store.stats.misses += is_use ? misses : 0;
    server->store.stats.unreachable += call->header.flags & CALL_STANDS_IN ? misses : 0;
}

void answers_hold(qs_cache_server *server, struct list *held, const struct cache_answer *answer,
                  uint64_t needs, uint64_t due_ns)
{
    struct held_answer *kept = malloc(sizeof(*kept) + answer->size);

    if (!kept) {
        node_answer(server, answer->request, answer->bytes, answer->size);
        return;
    }
    *kept = (struct held_answer){{0}, answer->request, needs, due_ns, answer->size};
    memcpy(kept->bytes, answer->bytes, answer->size);
    list_append(held, &kept->link);
}

static void release(qs_cache_server *server, struct held_answer *kept,
                    const struct failure *failure)
{
    list_remove(&kept->link);
    if (failure)
        node_refuse(server, kept->request, failure);
    else
        node_answer(server, kept->request, kept->bytes, kept->size);
    free(kept);
}

void answers_release(qs_cache_server *server, struct list *held, uint64_t count,
                     const struct failure *failure)
{
    LIST_FOR_EACH (kept, held, struct held_answer, link) {
        if (kept->needs > count)
            return;
        release(server, kept, failure);
    }
}

void answers_release_due(qs_cache_server *server, struct list *held)
{
    uint64_t now_ns = qs_now_ns();

    LIST_FOR_EACH (kept, held, struct held_answer, link) {
        if (kept->due_ns <= now_ns)
            release(server, kept, NULL);
    }
}
