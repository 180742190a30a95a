/* Making a call to one peer, for qs_call() and for channels. */
#ifndef SERVICES_RPC_CLIENT_H
#define SERVICES_RPC_CLIENT_H

#include "services/rpc/wire.h"

/* A call whose arguments have been checked. */
struct call_plan {
    const qs_call_arguments *arguments; /* With no method, it is a ping. */
    struct request_head head;
    enum patience patience;
    uint64_t deadline_ns; /* To tell the server, if that is not the call's own. Otherwise zero. */
    bool is_urgent;       /* It was made with QS_NOW. */
};

/*
 * Checks what a program gave, and fills in the plan and the options of the call's task. The plan
 * may point to `room`.
 */
qs_status call_prepare(qs_worker *worker, const qs_call_arguments *arguments,
                       const qs_op_options *options, qs_call_arguments *room,
                       struct call_plan *plan, qs_op_options *task_options);

/* The options must have QS_RECONNECT. */
qs_status call_start(qs_worker *worker, qs_peer peer, const struct call_plan *plan,
                     const qs_op_options *task_options, qs_op *op);

/* The event that a blocking call gives for the refusal that has just happened. */
static inline qs_event call_refusal(qs_status status, qs_peer peer)
{
    return (qs_event){.kind = QS_EVENT_CALL,
                      .status = status,
                      .effect = QS_EFFECT_NONE,
                      .peer = peer,
                      .detail = qs_last_error()};
}

#endif
