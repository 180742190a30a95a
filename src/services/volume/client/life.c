/*
 * A client's life: connect, describe, claim, and at the close release.
 *
 * A server counts its writer as gone when it has no connection from it. So for as long as the
 * client has a claim, one operation of its own shows the term on each new association.
 */
#include "base/random.h"
#include "base/service.h"
#include "base/sized.h"
#include "services/volume/client/client.h"

#include <quiesce/system.h>
#include <quiesce/task.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_TIMEOUT_NS (30 * QS_SECOND)
#define RELEASE_TIMEOUT_NS QS_SECOND
#define UPKEEP_RETRY_NS (250 * QS_MS)

static void watch_association(struct request *request, const struct failure *failure);

static void show_term(qs_worker *worker, const qs_event *event)
{
    struct operation *upkeep = event->user;

    if (qs_deadline_ns(worker, upkeep->request.task) == 0)
        return;
    if (upkeep->client->fence.status != QS_OK) {
        operation_end(upkeep, NULL);
        return;
    }
    operation_prepare(upkeep, VOLUME_DESCRIBE, VOLUME_DESCRIPTION_BYTES, watch_association);
    request_start(&upkeep->request);
}

/* A task that is tied to the peer ends when the association does. */
static void watch_association(struct request *request, const struct failure *failure)
{
    const struct route *route = request->route;
    qs_op_options part =
        QS_OP_OPTIONS(.user = operation_of(request), .callback = show_term, .task = request->task);

    if (!failure && qs_task(route->worker, route->server, NULL, NULL, &part, NULL) == QS_OK)
        return;
    part.timeout_ns = UPKEEP_RETRY_NS;
    if (qs_timer(route->worker, &part, NULL) != QS_OK)
        operation_end(operation_of(request), NULL); /* Other requests show the term too. */
}

static qs_status start_upkeep(qs_volume_client *client)
{
    const qs_op_options part = QS_OP_OPTIONS(.timeout_ns = QS_FOREVER,
                                             .callback = ignore_completion, .task = client->life);
    struct operation *upkeep = NULL;
    qs_status status = operation_new(client, &part, VOLUME_DESCRIPTION_BYTES, &upkeep);

    if (status != QS_OK)
        return status;
    upkeep->request.is_background = true;
    operation_renew_deadline(upkeep);
    watch_association(&upkeep->request, NULL);
    return QS_OK;
}

static void take_description(struct operation *opening)
{
    qs_volume_client *client = opening->client;

    client->description = volume_description_decode(opening->response);
    client->account.epoch = client->description.epoch.number;
}

static void claimed(struct request *request, const struct failure *failure)
{
    struct operation *opening = operation_of(request);
    qs_volume_client *client = opening->client;

    if (failure) {
        operation_end(opening, failure);
        return;
    }
    take_description(opening);
    client->term = client->description.term;
    qs_status status = client->term == VOLUME_NO_TERM ? QS_OK : start_upkeep(client);
    client->is_open = status == QS_OK;
    operation_end(opening, client->is_open ? NULL : FAILURE_OF_REFUSAL(status));
}

/* A takeover names the term that it ends, so that its retry cannot end a later one. */
static void described(struct request *request, const struct failure *failure)
{
    struct operation *opening = operation_of(request);
    qs_volume_client *client = opening->client;

    if (!failure)
        take_description(opening);
    if (failure || (client->flags & QS_VOLUME_READ_ONLY)) {
        client->is_open = !failure;
        operation_end(opening, failure);
        return;
    }
    operation_prepare(opening, VOLUME_CLAIM, VOLUME_DESCRIPTION_BYTES, claimed);
    request->is_first = false;
    request->claimant = &client->claimant;
    if (client->flags & QS_VOLUME_TAKE_OVER)
        request->message.term = client->description.term;
    request_start(request);
}

static void connected(qs_worker *worker, const qs_event *event)
{
    struct operation *opening = event->user;

    if (qs_deadline_ns(worker, opening->request.task) == 0)
        return;
    if (event->status == QS_OK)
        request_start(&opening->request);
    else
        operation_end(opening, FAILURE(event->status, "%s", event->detail));
}

static qs_status start_opening(qs_volume_client *client, const qs_op_options *options, qs_op *op)
{
    struct operation *opening = NULL;
    qs_status status = operation_new(client, options, VOLUME_DESCRIPTION_BYTES, &opening);

    if (status != QS_OK)
        return status;
    operation_renew_deadline(opening);
    operation_prepare(opening, VOLUME_DESCRIBE, VOLUME_DESCRIPTION_BYTES, described);
    opening->request.is_first = true;
    const qs_op_options part =
        QS_OP_OPTIONS(.user = opening, .deadline_ns = opening->request.deadline_ns,
                      .callback = connected, .task = opening->request.task);
    status = route_connect(&client->route, &part);
    if (status != QS_OK)
        operation_end(opening, FAILURE_OF_REFUSAL(status));
    if (op)
        *op = opening->request.task;
    return QS_OK;
}

static void end_life(qs_worker *worker, void *state, qs_event *completion)
{
    qs_volume_client *client = state;

    (void)worker;
    (void)completion;
    client->life.id = 0;
    client_free_if_idle(client);
}

static qs_status check_settings(const char *address, const qs_volume_options *settings)
{
    if (settings->reserved)
        return fail_reserved("qs_volume_options");
    if (settings->flags != 0 && settings->flags != QS_VOLUME_READ_ONLY &&
        settings->flags != QS_VOLUME_TAKE_OVER)
        return FAIL(QS_INVALID, "a volume's client takes the flag QS_VOLUME_READ_ONLY or "
                                "QS_VOLUME_TAKE_OVER, and not both; clear the others");
    if (strlen(address) >= QS_ADDRESS_BYTES)
        return FAIL(QS_BAD_ADDRESS, "the address has over %d bytes; shorten it",
                    QS_ADDRESS_BYTES - 1);
    return qs_address_check(address);
}

qs_status volume_client_open(qs_worker *worker, const char *address,
                             const qs_volume_options *settings, const char *name,
                             const qs_op_options *options, qs_volume_client **result, qs_op *op)
{
    const qs_op_options service = service_options(0);
    qs_status status = check_settings(address, settings);

    if (status != QS_OK)
        return status;
    qs_volume_client *client = calloc(1, sizeof(*client));
    if (!client)
        return fail_with(QS_NO_RESOURCES);
    client->route.worker = worker;
    memcpy(client->route.address, address, strlen(address) + 1);
    list_init(&client->operations);
    client->timeout_ns = settings->timeout_ns ? settings->timeout_ns : DEFAULT_TIMEOUT_NS;
    client->flags = settings->flags;
    client->claimant.number = random_word();
    (void)snprintf(client->claimant.name, sizeof(client->claimant.name), "%s", name);
    if (settings->id)
        status = volume_id_read(client->description.id, settings->id);
    if (status == QS_OK)
        status = qs_task(worker, QS_ANY_PEER, end_life, client, &service, &client->life);
    if (status != QS_OK) {
        free(client);
        return status;
    }
    status = start_opening(client, options, op);
    if (status == QS_OK)
        *result = client;
    else
        qs_task_end(worker, client->life, QS_CLOSED, NULL);
    return status;
}

static void released(struct request *request, const struct failure *failure)
{
    operation_end(operation_of(request), failure);
}

qs_status qs_volume_client_close(qs_volume_client *client, const qs_op_options *options, qs_op *op)
{
    struct operation *closing = NULL;

    if (!client)
        return fail_null("the client");
    qs_worker *worker = client->route.worker;
    LIST_FOR_EACH (operation, &client->operations, struct operation, link)
        qs_task_end(worker, operation->request.task, QS_CLOSED,
                    "the volume's client was closed; open another");
    qs_task_end(worker, client->life, QS_CLOSED, NULL);
    client->is_open = false;
    client->timeout_ns = min_u64(client->timeout_ns, RELEASE_TIMEOUT_NS);
    qs_status status = operation_new(client, options, VOLUME_DESCRIPTION_BYTES, &closing);
    if (status != QS_OK)
        return status;
    if (op)
        *op = closing->request.task;
    /* A server that is out of reach sees for itself that its writer has gone. */
    if (client->term == VOLUME_NO_TERM || client->fence.status != QS_OK ||
        route_query(&client->route).lanes == 0) {
        operation_end(closing, NULL);
        return QS_OK;
    }
    operation_renew_deadline(closing);
    operation_prepare(closing, VOLUME_RELEASE, VOLUME_DESCRIPTION_BYTES, released);
    request_start(&closing->request);
    return QS_OK;
}

qs_status qs_volume_client_query(const qs_volume_client *client, qs_volume_info *given)
{
    const uint32_t known = QS_VOLUME_READ_ONLY | QS_VOLUME_TEMPORARY_ID | QS_VOLUME_SHARED;

    if (!client)
        return fail_null("the client");
    const qs_peer_info peer = route_query(&client->route);
    qs_volume_info info = {
        .flags = (client->description.flags | (uint32_t)client->flags) & known,
        .size = client->description.size,
        .transport = peer.transport,
        .lanes = peer.lanes,
        .lane_failures = client->route.earlier_lane_failures + peer.lane_failures,
        .requests = client->route.requests,
        .retries = client->route.retries,
    };
    memcpy(info.id, client->description.id, sizeof(info.id));
    memcpy(info.writer, client->description.writer, sizeof(info.writer));
    return sized_write(given, &info, sizeof(info), "qs_volume_info");
}
