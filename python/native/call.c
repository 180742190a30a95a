/* Making calls. */
#include "native.h"

/* The operation's ranges are the request, the attachment and then the room for the reply's. */
struct call {
    const char *method;
    size_t attachment_count;
    char response[QS_MAX_BODY_BYTES];
};

static qs_status start_call(struct operation *operation, qs_worker *worker)
{
    struct call *call = operation->room;
    const qs_range *ranges = operation->views.ranges;
    size_t sent_count = 1 + call->attachment_count;

    return qs_call(worker, operation->peer,
                   &QS_CALL(.method = call->method, .body = ranges->address,
                            .body_size = ranges->size, .response = call->response,
                            .response_capacity = sizeof(call->response), .attachment = ranges + 1,
                            .attachment_count = call->attachment_count,
                            .reply_attachment = ranges + sent_count,
                            .reply_attachment_count = operation->views.range_count - sent_count),
                   &operation->options, &operation->handle);
}

static PyObject *prepare_call(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    const char *method = NULL;
    PyObject *body = NULL;
    PyObject *attachment = NULL;
    PyObject *into = NULL;
    qs_peer peer = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKsOOOO&", engine_type, &engine, &options.timeout_ns,
                          &peer.id, &method, &body, &attachment, &into, to_fail_fast, &options))
        return NULL;
    struct operation *operation = operation_new(engine, &options, start_call);
    struct call *call = operation ? operation_make_room(operation, sizeof(*call)) : NULL;
    if (!call || !operation_keep(operation, arguments) ||
        !views_add_body(&operation->views, body) ||
        !views_add(&operation->views, attachment, false))
        return operation_prepared(operation, false);
    operation->peer = peer;
    call->method = method;
    call->attachment_count = operation->views.range_count - 1;
    return operation_prepared(operation, views_add(&operation->views, into, true));
}

static PyObject *response_of(PyObject *module, PyObject *arguments)
{
    struct operation *operation = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!", operation_type, &operation))
        return NULL;
    const struct call *call = operation->room;
    return PyBytes_FromStringAndSize(call->response, (Py_ssize_t)operation->event.size);
}

PyMethodDef call_functions[] = {
    {"call", prepare_call, METH_VARARGS}, {"response_of", response_of, METH_VARARGS}, {0}};
