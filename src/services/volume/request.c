/*
 * One request of a client, with its retries.
 *
 * A retry cannot disturb the order of changes. It is made only while its caller still waits, so any
 * change that it passes is a concurrent one. The attempt before it has ended: either that reached
 * the server's queue, ahead of all that follows, or it never will, or its server is dead, since the
 * next one holds the lock on the image.
 */
#include "base/service.h"
#include "services/volume/client.h"

#include <poll.h>
#include <quiesce/peer.h>
#include <quiesce/system.h>
#include <stdio.h>

/* A call waits for a lost server by itself. This only keeps a refusal from spinning. */
#define RETRY_PAUSE_MS 2
/* Each try at a server of another volume costs a lookup and a connection. */
#define WRONG_VOLUME_PAUSE_MS 100
#define OTHER_BYTES (16 + QS_VOLUME_ID_BYTES)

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
    case QS_CLOSED: /* Another request replaced the peer handle. */
        return true;
    default:
        return false;
    }
}

static qs_event attempt(qs_volume *volume, qs_worker *worker, const qs_call_arguments *call,
                        uint64_t deadline_ns)
{
    qs_event event = {0};
    qs_op op;
    qs_status status =
        qs_call(worker, volume->server, call, &QS_OP_OPTIONS(.deadline_ns = deadline_ns), &op);

    if (status == QS_OK) {
        volume->requests++;
        status = qs_runner_await(volume->runner, op, &event);
    }
    event.status = status;
    return event;
}

/* Makes a new peer handle, which looks the server's name up again, unless that has been done. */
static void replace_server(qs_volume *volume, qs_worker *worker, qs_peer used)
{
    qs_peer_info old = QS_INIT(qs_peer_info);
    qs_peer fresh;

    if (volume->server.id != used.id ||
        qs_connect(worker, volume->address, &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER), &fresh,
                   NULL) != QS_OK)
        return;
    qs_peer_query(worker, used, &old);
    qs_close(worker, used, &QS_OP_OPTIONS(.flags = QS_FORCE), NULL);
    volume->earlier_lane_failures += old.lane_failures;
    volume->server = fresh;
}

/*
 * Whether something else now answers at the volume's address. If so, this sees to it that the next
 * attempt connects afresh. A volume's server does that itself, by closing its end.
 */
static bool reached_wrong_server(qs_volume *volume, qs_worker *worker, qs_peer used,
                                 const qs_event *event, char other[OTHER_BYTES])
{
    if (event->status == QS_FAILED && service_status(event) == QS_NOT_FOUND) {
        (void)snprintf(other, OTHER_BYTES, "the volume %.63s", event->detail);
        return true;
    }
    if (event->status == QS_NO_METHOD && volume->is_open)
        (void)snprintf(other, OTHER_BYTES, "another service");
    else if (event->status != QS_STALE) /* That is a new handle that could not connect. */
        return false;
    replace_server(volume, worker, used);
    return true;
}

/*
 * A server of anything else counts as none, since the name may soon lead to the right one. If the
 * deadline comes first, `other` says what the latest such server had.
 */
static qs_event attempt_until_deadline(qs_volume *volume, qs_worker *worker,
                                       const qs_call_arguments *call, uint64_t deadline_ns,
                                       char other[OTHER_BYTES])
{
    for (;; volume->retries++) {
        const qs_peer used = volume->server;
        qs_event event = attempt(volume, worker, call, deadline_ns);
        bool is_other = reached_wrong_server(volume, worker, used, &event, other);
        if (is_other)
            event.status = QS_AGAIN;
        uint64_t now_ns = qs_now_ns();
        if (!is_transient(event.status) || now_ns >= deadline_ns)
            return event;
        qs_runner_leave(volume->runner);
        (void)poll(NULL, 0,
                   (int)min_u64(is_other ? WRONG_VOLUME_PAUSE_MS : RETRY_PAUSE_MS,
                                (deadline_ns - now_ns) / QS_MS + 1));
        (void)qs_runner_enter(volume->runner, &worker);
    }
}

static qs_status fail_other_volume(const struct volume_request *request, const char *other)
{
    return FAIL(request->action == VOLUME_DESCRIBE ? QS_NOT_FOUND : QS_STALE,
                "the server has %s, not %s; check the address, or if the image was "
                "moved, serve it with its old id (--id)",
                other, request->id);
}

static qs_status fail_timed_out(const qs_volume *volume, const qs_worker *worker, const char *verb)
{
    qs_peer_info peer = QS_INIT(qs_peer_info);

    qs_peer_query(worker, volume->server, &peer);
    if (peer.lanes > 0)
        return FAIL(QS_TIMED_OUT,
                    "cannot %s the volume: timed out while connected; check that the other side "
                    "is a volume server and that neither it nor its disk is stuck, or raise the "
                    "timeout",
                    verb);
    return FAIL(QS_TIMED_OUT,
                "cannot %s the volume: timed out with its server out of reach; check it and the "
                "network, or raise the timeout%s%s",
                verb, peer.last_failure[0] ? ". Last failure: " : "", peer.last_failure);
}

static qs_status fail_protocol(const char *fault)
{
    return FAIL(QS_INCOMPATIBLE, "the server %s; use a volume server of this version", fault);
}

static qs_status check_reply(const qs_event *event, const qs_call_arguments *call)
{
    uint64_t data_size = call->reply_attachment_count ? call->reply_attachment->size : 0;

    if (event->status == QS_FAILED)
        return service_status(event);
    if (event->status == QS_NO_METHOD)
        return fail_protocol("does not know a volume's requests");
    if (event->status == QS_TRUNCATED)
        return fail_protocol("gave a reply that is too long");
    if (event->status != QS_OK)
        return event->status;
    if (event->size != call->response_capacity || event->attachment_size != data_size)
        return fail_protocol("gave a reply of the wrong size");
    return QS_OK;
}

static qs_status take_reply(qs_volume *volume, const struct durability *before,
                            const struct volume_request *request, const uint8_t *reply)
{
    const struct volume_description description = volume_description_decode(reply);

    if (request->action == VOLUME_DESCRIBE) {
        volume->description = description;
        volume->is_open = true;
    }
    return durability_note(&volume->account, before, request, description.epoch);
}

qs_status request_run(qs_volume *volume, const struct volume_request *request, void *data,
                      uint64_t deadline_ns)
{
    const struct volume_rule *rule = &volume_rules[request->action];
    const bool is_read = request->action == VOLUME_READ;
    const qs_range range = {data, request->size};
    uint8_t body[VOLUME_REQUEST_BYTES];
    uint8_t reply[VOLUME_DESCRIPTION_BYTES];
    const qs_call_arguments call =
        QS_CALL(.method = rule->method, .body = body, .body_size = sizeof(body), .response = reply,
                .response_capacity = is_read ? 0 : sizeof(reply), .attachment = &range,
                .attachment_count = request->action == VOLUME_WRITE, .reply_attachment = &range,
                .reply_attachment_count = is_read);
    struct volume_request named = *request;
    char other[OTHER_BYTES] = "";
    qs_worker *worker = NULL;

    memcpy(named.id, volume->description.id, sizeof(named.id));
    volume_request_encode(&named, body);
    if (qs_runner_enter(volume->runner, &worker) != QS_OK)
        return QS_CLOSED;
    const struct durability before = volume->account;
    const qs_event event = attempt_until_deadline(volume, worker, &call, deadline_ns, other);
    qs_status status = !is_transient(event.status) ? check_reply(&event, &call)
                       : other[0]                  ? fail_other_volume(&named, other)
                                                   : fail_timed_out(volume, worker, rule->verb);
    if (status == QS_OK && !is_read)
        status = take_reply(volume, &before, request, reply);
    else if (request->action == VOLUME_FLUSH && (status == QS_IO_ERROR || status == QS_NO_SPACE))
        durability_note_failed_sync(&volume->account);
    qs_runner_leave(volume->runner);
    return status;
}
