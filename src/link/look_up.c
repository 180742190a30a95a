/* The operation that turns a host's name into its addresses, on the worker's thread pool. */
#include "link/private.h"

#include <stdio.h>
#include <stdlib.h>

/* It outlives an operation that ends first, since the system's lookup cannot be stopped. */
struct lookup {
    struct thread_job job;
    struct hold hold;
    struct address address;
    char *text;
    size_t capacity;
    const char *why;
    unsigned count;
    union ip_address ips[QS_MAX_SERVERS];
};

static void run(struct thread_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);

    lookup->count =
        os_resolve(lookup->address.host, false, lookup->ips, QS_MAX_SERVERS, &lookup->why);
}

/* Returns the length of the whole list, and writes the addresses that fit. */
static size_t write_list(struct lookup *lookup)
{
    char one[ENDPOINT_TEXT_BYTES];
    size_t length = 0;

    for (unsigned i = 0; i < lookup->count; i++) {
        struct endpoint endpoint = endpoint_named(lookup->address.host);

        if (lookup->address.transport != QS_TRANSPORT_SHM) {
            ip_set_port(&lookup->ips[i], lookup->address.port);
            endpoint = endpoint_at(lookup->address.transport, &lookup->ips[i]);
        }
        size_t end = length + (i > 0) + strlen(endpoint_format(&endpoint, one));
        if (end < lookup->capacity)
            (void)snprintf(lookup->text + length, lookup->capacity - length, "%s%s",
                           i > 0 ? "," : "", one);
        length = end;
    }
    return length;
}

static void deliver(struct thread_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    struct op *op = lookup->hold.op;

    if (op && lookup->count == 0) {
        op_fail(op, FAILURE(QS_NO_ADDRESS, "cannot find the host %s: %s; check its name",
                            lookup->address.host, lookup->why));
    } else if (op) {
        op->size = write_list(lookup);
        op_end(op, op->size < lookup->capacity ? QS_OK : QS_TRUNCATED);
    }
    free(lookup);
}

qs_status qs_look_up(qs_worker *worker, const char *address, char *found, size_t capacity,
                     const qs_op_options *options, qs_op *op)
{
    struct address addresses[QS_MAX_LANES];
    qs_op_options room;
    struct op *started = NULL;
    unsigned count = 0;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = found && capacity > 0 ? address_parse_list(address, addresses, &count)
                                       : fail_null("the place for the addresses");
    if (status == QS_OK && count > 1)
        status = FAIL(QS_BAD_ADDRESS, "a lookup takes one address; split the list");
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_LOOKUP, options, &started);
    if (status != QS_OK)
        return status;
    struct lookup *lookup = malloc(sizeof(*lookup));
    if (!lookup) {
        op_free(worker, started);
        return fail_with(QS_NO_RESOURCES);
    }
    memset(lookup, 0, offsetof(struct lookup, ips));
    lookup->address = addresses[0];
    lookup->text = found;
    lookup->capacity = capacity;
    found[0] = '\0';
    op_start(started, op);
    hold_take(&lookup->hold, started, NULL, hold_drop);
    op_start_deadline(started);
    lookup->count = addresses[0].transport == QS_TRANSPORT_SHM
                        ? 1
                        : os_resolve(addresses[0].host, true, lookup->ips, 1, &lookup->why);
    if (lookup->count > 0)
        deliver(&lookup->job);
    else
        worker_offload(worker, &lookup->job, run, deliver, false);
    return QS_OK;
}
