/* Sending notifications. */
#include "private.h"

#include <stdlib.h>
#include <string.h>

/*
 * Notifications that belong to no transfer wait here while their receiver has no room. Each agent
 * has a budget of its own, so one that is frozen cannot take the memory or the operations of
 * others.
 */
#define OUTBOX_BYTES (32 << 20)
#define OVERHEAD_BYTES 1024

qs_status notification_new(const struct backend *backend, struct remote *remote,
                           struct bytes message, struct notification **notification)
{
    if (message.size > MAX_NOTIFICATION_BYTES)
        return REPORT(QS_TOO_BIG, "the notification has %zu bytes; send at most %d", message.size,
                      MAX_NOTIFICATION_BYTES);
    struct notification *made = malloc(sizeof(*made) + backend->name_size + message.size);
    if (!made)
        return report_no_memory();
    made->remote = remote;
    made->size = backend->name_size + message.size;
    memcpy(made->bytes, backend->name, backend->name_size);
    memcpy(made->bytes + backend->name_size, message.start, message.size);
    *notification = made;
    return QS_OK;
}

qs_status notification_start(struct backend *backend, const struct notification *notification,
                             qs_op_options options)
{
    options.flags = QS_WITH_DATA | QS_NOW | QS_FAIL_FAST;
    options.data = backend->name_size;
    return qs_send(backend->worker, notification->remote->peer, notification->remote->instance,
                   notification->bytes, notification->size, &options, NULL);
}

static void send_ended(qs_worker *worker, const qs_event *event)
{
    struct notification *notification = event->user;
    struct remote *remote = notification->remote;

    (void)worker;
    if (event->status != QS_OK)
        report_line("a notification to agent '%s' may be lost: %s", remote->name, event->detail);
    remote->outbox_bytes -= notification->size + OVERHEAD_BYTES;
    remote_release(remote);
    free(notification);
}

static qs_status enqueue(struct backend *backend, struct remote *remote, struct bytes message)
{
    struct notification *notification;

    if (remote->outbox_bytes >= OUTBOX_BYTES)
        return REPORT(QS_AGAIN, "agent '%s' has yet to take earlier notifications; try again later",
                      remote->name);
    qs_status status = notification_new(backend, remote, message, &notification);
    if (status != QS_OK)
        return status;
    status = notification_start(backend, notification,
                                QS_OP_OPTIONS(.callback = send_ended, .user = notification));
    if (status != QS_OK) {
        free(notification);
        return REPORT(status, "cannot notify agent '%s': %s", remote->name, qs_last_error());
    }
    remote->outbox_bytes += notification->size + OVERHEAD_BYTES;
    remote->references++;
    return QS_OK;
}

qs_status notification_send(struct backend *backend, struct bytes agent, struct bytes message)
{
    struct remote *remote;

    backend_enter(backend);
    qs_status status = remote_reach(backend, agent, &remote);
    if (status == QS_OK)
        status = enqueue(backend, remote, message);
    backend_leave(backend);
    return status;
}
