#include "common/greeting.h"

#include "common/endpoint.h"
#include "common/output.h"

#include <string.h>

enum {
    ANSWER_ACCEPTED = 1,
    ANSWER_REFUSED = 2
};

static bool connect_to(qs_worker *worker, const char *address, qs_peer *peer, uint64_t timeout_ns)
{
    qs_op op;

    if (!is_accepted(
            qs_connect(worker, address, &QS_OP_OPTIONS(.timeout_ns = timeout_ns), peer, &op))) {
        return false;
    }
    qs_event event = endpoint_await(worker, op);
    return event.status == QS_OK || fail("%s", event.detail);
}

bool greet(qs_worker *worker, const char *address, const struct service *service,
           const void *request, void *answer, qs_peer *peer)
{
    return greet_within(worker, address, service, request, answer, peer, 0);
}

bool greet_within(qs_worker *worker, const char *address, const struct service *service,
                  const void *request, void *answer, qs_peer *peer, uint64_t timeout_ns)
{
    char reply[QS_TEXT_BYTES];
    qs_op op;

    if (!connect_to(worker, address, peer, timeout_ns)) {
        return false;
    }
    if (qs_recv(worker, *peer, TAG_ANSWER, reply, sizeof reply,
                &QS_OP_OPTIONS(.timeout_ns = timeout_ns), &op) != QS_OK) {
        return fail_refused();
    }
    if (qs_send(worker, *peer, TAG_GREETING, request, service->request_size,
                &QS_OP_OPTIONS(.flags = QS_WITH_DATA, .data = service->code), NULL) != QS_OK) {
        fail_refused();
        qs_cancel(worker, op);
    }
    qs_event event = endpoint_await(worker, op);
    if (event.status == QS_TIMED_OUT) {
        return fail(
            "timed out: the server at %s did not answer; check that it is not frozen, and is "
            "not a server for another command, such as a cache or a volume",
            address);
    }
    if (event.status != QS_OK) {
        return fail("the server at %s did not answer: %s", address, event.detail);
    }
    if (event.data != ANSWER_ACCEPTED || event.size != service->answer_size) {
        fail("the server at %s refused: %.*s", address, (int)event.size, reply);
        endpoint_hang_up(worker, *peer);
        return false;
    }
    memcpy(answer, reply, service->answer_size);
    return true;
}

bool acceptor_post(struct acceptor *acceptor)
{
    return qs_recv(acceptor->worker, QS_ANY_PEER, TAG_GREETING, acceptor->request,
                   acceptor->service->request_size,
                   &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .user = acceptor), NULL) == QS_OK ||
           fail_refused();
}

bool acceptor_has_client(struct acceptor *acceptor, const qs_event *event)
{
    if (event->status != QS_OK && event->status != QS_TRUNCATED) {
        return false;
    }
    if (endpoint_describe(acceptor->worker, event->peer).user) {
        return false; /* It was accepted before, and that conversation owns the peer. */
    }
    if (event->data != acceptor->service->code || event->size != acceptor->service->request_size) {
        acceptor_refuse(acceptor, event->peer, acceptor->service->mismatch);
        return false;
    }
    return true;
}

static qs_status answer_with(struct acceptor *acceptor, qs_peer peer, uint64_t code,
                             const void *bytes, size_t size)
{
    return qs_send(acceptor->worker, peer, TAG_ANSWER, bytes, size,
                   &QS_OP_OPTIONS(.flags = QS_WITH_DATA, .data = code), NULL);
}

bool acceptor_accept(struct acceptor *acceptor, qs_peer peer, const void *answer, void *user)
{
    return qs_peer_keep(acceptor->worker, peer, user) == QS_OK &&
           answer_with(acceptor, peer, ANSWER_ACCEPTED, answer, acceptor->service->answer_size) ==
               QS_OK;
}

void acceptor_refuse(struct acceptor *acceptor, qs_peer peer, const char *reason)
{
    /* Either call fails only if the client has gone, which needs no handling. */
    answer_with(acceptor, peer, ANSWER_REFUSED, reason, strlen(reason));
    qs_close(acceptor->worker, peer, NULL, NULL);
}
