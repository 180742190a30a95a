/*
 * Moving a connection request from a dispatcher to the worker that it asks for. That happens before
 * it is accepted, since a queue pair belongs to one worker's context on the device.
 */
#include "transport/verbs/verbs.h"

#include <stdlib.h>

struct request_handover {
    struct handover handover;
    struct rdma_cm_event request;
    uint8_t private_data[VERBS_PRIVATE_DATA_BYTES];
};

/* If the dialer gives up or the device goes while a request waits, accepting it fails. */
static void ignore_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    (void)owner, (void)event;
}

/* It outlives every request, since the dispatcher may take an event while a worker takes the id. */
static struct cm_owner owner_while_waiting = {ignore_event};

static void finish(struct handover *handover, qs_worker *worker, bool is_wanted)
{
    struct request_handover *moving = CONTAINER_OF(handover, struct request_handover, handover);
    struct verbs_driver *driver = NULL;

    if (is_wanted && verbs_driver_get(worker, &driver, &(struct failure){0}) != QS_OK)
        driver = NULL;
    if (driver && rdma_migrate_id(moving->request.id, driver->events) == 0)
        verbs_accept(driver, &moving->request);
    else
        verbs_turn_away(moving->request.id, is_wanted ? QS_OK : QS_CLOSED);
    if (driver)
        verbs_driver_put(driver);
    free(moving);
}

void verbs_hand_over(qs_worker *worker, const struct rdma_cm_event *request)
{
    struct dispatcher *dispatcher = worker->transports->dispatcher;
    struct request_handover *moving = malloc(sizeof(*moving));
    struct failure failure = *FAILURE(QS_AGAIN, "%s", qs_status_text(QS_NO_RESOURCES));

    if (moving) {
        *moving = (struct request_handover){.handover.finish = finish, .request = *request};
        memcpy(moving->private_data, request->param.conn.private_data,
               sizeof(moving->private_data));
        moving->request.param.conn.private_data = moving->private_data;
        request->id->context = &owner_while_waiting;
        if (dispatcher->take(dispatcher, verbs_choice_of(request), &moving->handover, &failure) ==
            QS_OK)
            return;
    }
    worker->stats.refused_lanes++;
    worker_log(worker, QS_LOG_WARNING, "turned away a connection on RDMA: %s", failure.text);
    verbs_turn_away(request->id, failure.status);
    free(moving);
}
