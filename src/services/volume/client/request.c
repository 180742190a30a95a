/*
 * A retry cannot disturb the order of changes. It is made only while its caller still waits, so any
 * change that it passes is a concurrent one. The attempt before it has ended: either that reached
 * the server's queue, ahead of all that follows, or it never will, or its server is dead, since the
 * next one holds the lock on the image.
 */
#include "services/volume/client/request.h"

#include "base/service.h"

#include <quiesce/rpc.h>
#include <quiesce/system.h>
#include <stdlib.h>

/* A call waits for a lost server by itself. This only keeps a refusal from spinning. */
#define RETRY_PAUSE_NS (2 * QS_MS)
/* While the server waits to see whether its writer comes back. */
#define CLAIM_PAUSE_NS (20 * QS_MS)
/* Each try at a server of another volume costs a lookup and a connection. */
#define WRONG_SERVER_PAUSE_NS (100 * QS_MS)
#define BACKGROUND_PAUSE_FACTOR 5

static void attempt(struct request *request);

/* Whether the same call could succeed later. The server gives up on a transfer that stalls. */
static bool is_transient(qs_status status)
{
    switch (status) {
    case QS_AGAIN:
    case QS_TIMED_OUT:
    case QS_WITHDRAWN:
    case QS_DISCARDED:
    case QS_PEER_CLOSED:
    case QS_PEER_RESTARTED:
    case QS_UNREACHABLE:
    case QS_EVICTED:
    case QS_NO_ADDRESS:
    case QS_OVERLOADED:
    case QS_DRAINING:
    case QS_CLOSED: /* Another request replaced the peer handle. */
        return true;
    default:
        return false;
    }
}

void request_clear(struct request *request)
{
    free(request->obstacle);
    request->obstacle = NULL;
}

/* Without memory for it, the request ends as a plain timeout. */
static void note_obstacle(struct request *request, const struct failure *obstacle)
{
    if (!request->obstacle)
        request->obstacle = malloc(sizeof(*obstacle));
    if (request->obstacle)
        *request->obstacle = *obstacle;
}

const struct failure *request_explain_timeout(const struct request *request, struct failure *room)
{
    const char *verb = volume_rules[request->message.action].verb;
    const qs_peer_info peer = route_query(request->route);

    if (request->obstacle)
        *room = *request->obstacle;
    else if (peer.lanes > 0)
        failure_format(room, QS_TIMED_OUT,
                       "cannot %s the volume: timed out while connected; check that the other side "
                       "is a volume server and that neither it nor its disk is stuck, or raise the "
                       "timeout",
                       verb);
    else
        failure_format(room, QS_TIMED_OUT,
                       "cannot %s the volume: timed out with its server out of reach; check it and "
                       "the network, or raise the timeout%s%s",
                       verb, peer.last_failure[0] ? ". Last failure: " : "", peer.last_failure);
    return room;
}

const struct failure *request_blame_server(struct failure *room, const char *fault)
{
    return failure_format(room, QS_INCOMPATIBLE,
                          "the server %s; use a volume server of this version", fault);
}

static bool is_wanted(const struct request *request)
{
    return qs_deadline_ns(request->route->worker, request->task) != 0;
}

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    struct failure room;

    (void)worker;
    if (!is_wanted(request))
        return;
    if (qs_now_ns() >= request->deadline_ns) {
        request->done(request, request_explain_timeout(request, &room));
        return;
    }
    request->route->retries += !request->is_background;
    attempt(request);
}

static void retry_after(struct request *request, uint64_t pause_ns)
{
    uint64_t now_ns = qs_now_ns();
    struct failure room;

    if (now_ns >= request->deadline_ns) {
        request->done(request, request_explain_timeout(request, &room));
        return;
    }
    pause_ns *= request->is_background ? BACKGROUND_PAUSE_FACTOR : 1;
    const qs_op_options pause =
        QS_OP_OPTIONS(.timeout_ns = min_u64(pause_ns, request->deadline_ns - now_ns),
                      .user = request, .callback = pause_ended, .task = request->task);
    qs_status status = qs_timer(request->route->worker, &pause, NULL);
    if (status != QS_OK)
        request->done(request, FAILURE_OF_REFUSAL(status));
}

/* A server of anything else counts as none, since the name may soon lead to the right one. */
static void wait_out_wrong_server(struct request *request, const char *kind, const char *name)
{
    note_obstacle(request, FAILURE(request->is_first ? QS_NOT_FOUND : QS_STALE,
                                   "the server has %s %.63s, not %s; check the address, or if the "
                                   "image was moved, serve it with its old id (--id)",
                                   kind, name, request->message.id));
    retry_after(request, WRONG_SERVER_PAUSE_NS);
}

/* The handler failed it. A server of another volume closes its end, which renews the lookup. */
static void take_error(struct request *request, qs_status status, const char *text)
{
    if (status == QS_NOT_FOUND) {
        wait_out_wrong_server(request, "the volume", text);
    } else if (status == QS_AGAIN) {
        note_obstacle(request, FAILURE(QS_BUSY, "%s", text));
        retry_after(request, CLAIM_PAUSE_NS);
    } else {
        request->done(request, FAILURE(status, "%s", text));
    }
}

static COLD void take_failed_call(struct request *request, qs_status status, const char *text)
{
    struct failure room;

    if (status == QS_NO_METHOD && request->is_first) {
        request->done(request, request_blame_server(&room, "does not know a volume's requests"));
    } else if (status == QS_NO_METHOD) {
        route_replace(request->route, request->used);
        wait_out_wrong_server(request, "another", "service");
    } else if (status == QS_STALE) { /* That is a new handle that could not connect. */
        route_replace(request->route, request->used);
        retry_after(request, WRONG_SERVER_PAUSE_NS);
    } else if (status == QS_TRUNCATED) {
        request->done(request, request_blame_server(&room, "gave a reply that is too long"));
    } else if (is_transient(status)) {
        retry_after(request, RETRY_PAUSE_NS);
    } else {
        request->done(request, FAILURE(status, "%s", text));
    }
}

static bool has_right_sizes(const struct request *request, const qs_event *reply)
{
    enum volume_action action = request->message.action;

    return (reply->size == request->response.size || action == VOLUME_EXTENTS) &&
           reply->attachment_size == (action == VOLUME_READ ? request->data.size : 0);
}

static void call_ended(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;
    const char *text = event->detail ? event->detail : "";
    struct failure room;

    (void)worker;
    request->may_have_run |= event->effect != QS_EFFECT_NONE;
    request->response_size = event->size;
    if (UNLIKELY(!is_wanted(request)))
        return;
    if (UNLIKELY(event->status == QS_FAILED))
        take_error(request, service_status(event), text);
    else if (UNLIKELY(event->status != QS_OK))
        take_failed_call(request, event->status, text);
    else if (UNLIKELY(!has_right_sizes(request, event)))
        request->done(request, request_blame_server(&room, "gave a reply of the wrong size"));
    else
        request->done(request, NULL);
}

static void attempt(struct request *request)
{
    struct route *route = request->route;
    enum volume_action action = request->message.action;
    uint8_t body[VOLUME_MAX_BODY_BYTES];
    const qs_call_arguments call =
        QS_CALL(.method = volume_rules[action].method, .body = body,
                .body_size = action == VOLUME_CLAIM ? VOLUME_MAX_BODY_BYTES : VOLUME_REQUEST_BYTES,
                .response = request->response.address, .response_capacity = request->response.size,
                .attachment = &request->data, .attachment_count = action == VOLUME_WRITE,
                .reply_attachment = &request->data,
                .reply_attachment_count = action == VOLUME_READ && request->data.size > 0);
    const qs_op_options part = QS_OP_OPTIONS(.user = request, .deadline_ns = request->deadline_ns,
                                             .callback = call_ended, .task = request->task);

    volume_request_encode(&request->message, body);
    if (action == VOLUME_CLAIM)
        volume_claimant_encode(request->claimant, body + VOLUME_REQUEST_BYTES);
    request->used = route->server;
    qs_status status = qs_call(route->worker, route->server, &call, &part, NULL);
    if (LIKELY(status == QS_OK))
        route->requests += !request->is_background;
    else
        take_failed_call(request, status, qs_last_error());
}

void request_start(struct request *request)
{
    if (UNLIKELY(request->obstacle))
        request_clear(request);
    attempt(request);
}
