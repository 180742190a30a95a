/* What every operation of a client has: a task, a deadline, and one request at a time. */
#include "base/service.h"
#include "base/sized.h"
#include "services/volume/client/client.h"

#include <quiesce/system.h>
#include <quiesce/task.h>
#include <stdlib.h>

void client_free_if_idle(qs_volume_client *client)
{
    if (client->life.id != 0 || !list_empty(&client->operations))
        return;
    route_close(&client->route);
    free(client);
}

static void finish(qs_worker *worker, void *state, qs_event *completion)
{
    struct operation *operation = state;
    qs_volume_client *client = operation->client;
    struct request *request = &operation->request;
    struct failure failure;
    bool is_late = completion->status == QS_TIMED_OUT && !operation->is_explained;

    (void)worker;
    if (LIKELY(completion->status == QS_OK))
        completion->size = operation->result;
    else if (!request->may_have_run)
        completion->effect = QS_EFFECT_NONE;
    if (UNLIKELY(is_late))
        request_explain_timeout(request, &failure);
    request_clear(request);
    list_remove(&operation->link);
    free(operation);
    client_free_if_idle(client);
    if (UNLIKELY(is_late)) {
        completion->status = failure.status;
        completion->detail = COMPLETION_DETAIL("%s", failure.text);
    }
}

qs_status operation_new(qs_volume_client *client, const qs_op_options *options,
                        size_t response_bytes, struct operation **made)
{
    qs_op_options room;

    if (UNLIKELY(SIZED_VIEW(options, room, "qs_op_options") != QS_OK))
        return QS_INVALID;
    if (UNLIKELY(options->flags))
        return FAIL(QS_INVALID, "an operation on a volume takes no flags; clear them");
    struct operation *operation = malloc(sizeof(*operation) + response_bytes);
    if (UNLIKELY(!operation))
        return fail_with(QS_NO_RESOURCES);
    qs_op_options whole = *options;
    *operation = (struct operation){
        .client = client,
        .request.route = &client->route,
        .has_own_deadline = whole.timeout_ns != 0 || whole.deadline_ns != 0,
    };
    whole.struct_size = sizeof(whole);
    if (!operation->has_own_deadline)
        whole.timeout_ns = QS_FOREVER;
    qs_status status = qs_task(client->route.worker, QS_ANY_PEER, finish, operation, &whole,
                               &operation->request.task);
    if (UNLIKELY(status != QS_OK)) {
        free(operation);
        return status;
    }
    list_append(&client->operations, &operation->link);
    *made = operation;
    return QS_OK;
}

void operation_renew_deadline(struct operation *operation)
{
    const qs_volume_client *client = operation->client;

    operation->request.deadline_ns =
        operation->has_own_deadline ? qs_deadline_ns(client->route.worker, operation->request.task)
                                    : add_saturating(qs_now_ns(), client->timeout_ns);
}

void operation_prepare(struct operation *operation, enum volume_action action,
                       size_t response_bytes, request_function *done)
{
    const qs_volume_client *client = operation->client;
    struct request *request = &operation->request;

    request->message = (struct volume_request){
        .action = action, .volume_size = client->description.size, .term = client->term};
    memcpy(request->message.id, client->description.id, sizeof(request->message.id));
    request->data = (qs_range){NULL, 0};
    request->response = (qs_range){operation->response, response_bytes};
    request->done = done;
}

void operation_end(struct operation *operation, const struct failure *failure)
{
    operation->is_explained = true;
    qs_task_end(operation->client->route.worker, operation->request.task,
                failure ? failure->status : QS_OK, failure ? failure->text : NULL);
}
