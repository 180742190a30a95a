/* What the services share. */
#ifndef BASE_SERVICE_H
#define BASE_SERVICE_H

#include "base/error.h"

#include <quiesce/operation.h>

/* A callback for a completion that changes nothing. */
static inline void ignore_completion(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    (void)event;
}

/* The options of the task that stands for a service's life. */
static inline qs_op_options service_options(uint32_t flags)
{
    return QS_OP_OPTIONS(.flags = QS_SERVICE | flags, .timeout_ns = QS_FOREVER,
                         .callback = ignore_completion);
}

/* Why a public call has just refused with this status. */
#define FAILURE_OF_REFUSAL(status) FAILURE(status, "%s", qs_last_error())

/* Passes on a public call's result, and fills in the failure if it refused. */
static inline qs_status keep_refusal(struct failure *failure, qs_status status)
{
    return status == QS_OK ? QS_OK : FAIL_INTO(failure, status, "%s", qs_last_error());
}

/*
 * Formats the detail that a task's finish function gives its completion. The worker copies that
 * after the function has freed its state, so it is kept in the thread's buffer until then.
 */
#define COMPLETION_DETAIL(...) (set_error(__VA_ARGS__), qs_last_error())

/* On the wire a status is negated. */
static inline qs_status status_from_code(uint64_t code)
{
    return code <= -STATUS_LOWEST ? (qs_status) - (int)code : QS_BROKEN;
}

/* The status of a call to one of the library's services, whose handlers fail with such a code. */
static inline qs_status service_status(const qs_event *call)
{
    if (call->status != QS_FAILED)
        return call->status;
    return call->data == 0 ? QS_BROKEN : status_from_code(call->data);
}

#endif
