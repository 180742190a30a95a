/**
 * @file
 * A side's RPC server, which records each call that reaches a handler. Its methods are "echo",
 * which sends the request and the attachment back, and "hold" and "lazy", which leave the answer to
 * the test.
 */
#ifndef CONTRACT_SERVICE_H
#define CONTRACT_SERVICE_H

#include "operation.h"

/** In steps: this side's server, or NULL. */
extern PER_SIDE qs_server *service;

/** One run of a handler. They are numbered from zero on each side. */
struct visit {
    struct side *side;
    size_t number;
    qs_incoming call;
    struct buffer body;
    struct buffer attachment;
    unsigned abandoned; /**< Runs of the method's `abandoned`. */
    unsigned done;      /**< Runs of the reply's `done`. */
    qs_status done_status;
};

void open_service(struct side *side, qs_server_options options);

/**
 * Connects a pair, and opens a service on the server with the given fields of qs_server_options.
 */
#define connect_to_service(...) connect_to_service_with(QS_SERVER_OPTIONS(__VA_ARGS__))
void connect_to_service_with(qs_server_options options);

/** Closes the server, and waits until it has no operation left. The side must have no others. */
void close_service(struct side *side);

/** The name must be a constant. */
void set_method(struct side *side, const char *name, qs_handler handler, qs_method_options options);

/** Handlers. Others must call one of these. */
void hold_call(qs_server *caller, const qs_incoming *call);
void echo_call(qs_server *caller, const qs_incoming *call);

struct visit await_visit(struct side *side, size_t number);
struct visit await_abandoned(struct visit visit);
/** Returns the status that the reply's `done` got. */
qs_status await_done(struct visit visit);

qs_status request_status(struct visit visit);
qs_status reply(struct visit visit, struct buffer response, struct buffer attachment);
qs_status reply_empty(struct visit visit);
/** The text must be a constant. */
qs_status reply_error(struct visit visit, uint32_t code, const char *text);
/** Starts moving a lazy attachment, and checks what the call returns. */
struct op receive_attachment(struct visit visit, struct buffer buffer, qs_op_options options,
                             qs_status refusal);

qs_server_stats service_stats(struct side *side);

/** Waits until the server has no call under way, and checks that it then counts no bytes. */
void await_idle_service(struct side *side);

/** Calls "echo" on the server, and waits. Calls made earlier have then had their turn. */
void echo_once(struct side *side);

#endif
