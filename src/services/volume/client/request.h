/* One request of a client, with its retries. Its calls and pauses are parts of a task. */
#ifndef SERVICES_VOLUME_CLIENT_REQUEST_H
#define SERVICES_VOLUME_CLIENT_REQUEST_H

#include "services/volume/client/route.h"
#include "services/volume/protocol.h"

struct request;

/* Takes the outcome, unless the task is ending. A NULL failure is a success. */
typedef void request_function(struct request *request, const struct failure *failure);

struct request {
    /* The owner sets these, and may change them between requests. */
    struct route *route;
    qs_op task;
    uint64_t deadline_ns;
    struct volume_request message;
    const struct volume_claimant *claimant; /* For a claim. */
    qs_range data;                          /* The attachment of a write, or of a read's reply. */
    qs_range response;
    request_function *done;
    bool is_first;      /* No volume server has answered the client yet. */
    bool is_background; /* Nobody waits for it, so it is not counted and retries seldom. */

    /* Results. */
    uint64_t response_size;
    bool may_have_run; /* Some call so far may have reached a handler. */

    qs_peer used;
    /* The latest reason to retry that says more than a timeout would. It is on the heap. */
    struct failure *obstacle;
};

/* Sends it until it is answered or its deadline comes. `done` may run in this call. */
void request_start(struct request *request);

/* Says why the request has not been answered, for when its time is up. */
const struct failure *request_explain_timeout(const struct request *request, struct failure *room);

/* Frees what it holds, once its task has no parts. */
void request_clear(struct request *request);

/* Fills in the failure for a server that breaks the protocol, and returns it. */
const struct failure *request_blame_server(struct failure *room, const char *fault);

#endif
