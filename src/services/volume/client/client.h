/*
 * A volume's client, on its caller's worker. It makes no system call, so the simulator runs it.
 *
 *   operation.c  what every operation has: a task, a deadline, and one request at a time
 *   life.c       the open, the claim and its upkeep, and the close
 *   io.c         reads, changes and the other operations of an open client
 */
#ifndef SERVICES_VOLUME_CLIENT_CLIENT_H
#define SERVICES_VOLUME_CLIENT_CLIENT_H

#include "base/list.h"
#include "services/volume/client/durability.h"
#include "services/volume/client/request.h"

struct qs_volume_client {
    struct route route;
    qs_op life;             /* A task that ends at the client's close, or at its worker's. */
    struct list operations; /* The client is freed once its life and all of these have ended. */
    uint64_t timeout_ns;
    uint64_t flags; /* From its options. */
    bool is_open;
    /* As at the open or the latest refresh. Before the open, only the id that was asked for. */
    struct volume_description description;
    struct volume_claimant claimant;
    uint64_t term;
    struct failure fence; /* Its status is QS_OK until a server has refused the term. */
    struct durability account;
};

struct operation {
    struct link link;
    qs_volume_client *client;
    struct request request;
    bool has_own_deadline; /* Otherwise each request has the client's timeout. */
    bool is_explained;     /* operation_end() ended it, and not a deadline or a cancel. */
    uint64_t result;       /* The completion's size. */
    qs_volume_io io;
    struct durability before; /* The account when the request began. */
    uint8_t response[];
};

/* Starts the task of an operation whose responses have up to `response_bytes`. */
qs_status operation_new(qs_volume_client *client, const qs_op_options *options,
                        size_t response_bytes, struct operation **made);

/* Starts the time for the requests that follow. */
void operation_renew_deadline(struct operation *operation);

/* Fills in the request for this action, with no range, flags or data. */
void operation_prepare(struct operation *operation, enum volume_action action,
                       size_t response_bytes, request_function *done);

/* A NULL failure is a success. */
void operation_end(struct operation *operation, const struct failure *failure);

static inline struct operation *operation_of(struct request *request)
{
    return CONTAINER_OF(request, struct operation, request);
}

/* Closes the connection and frees the client, if its life and all its operations have ended. */
void client_free_if_idle(qs_volume_client *client);

/* qs_volume_client_open(), with options at their full size and a name for the claim. */
qs_status volume_client_open(qs_worker *worker, const char *address,
                             const qs_volume_options *settings, const char *name,
                             const qs_op_options *options, qs_volume_client **result, qs_op *op);

#endif
