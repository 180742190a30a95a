/* Making calls. */
#include "native.h"

/* The operation's ranges are the request, the attachment and then the room for the reply's. */
struct call {
    const char *method;
    uint64_t flags;
    size_t attachment_count;
    char response[QS_MAX_BODY_BYTES];
};

static qs_status start_call(struct operation *operation, qs_worker *worker)
{
    struct call *call = operation->room;
    const qs_range *ranges = operation->views.ranges;
    size_t sent_count = 1 + call->attachment_count;
    const qs_call_arguments arguments =
        QS_CALL(.method = call->method, .body = ranges->address, .body_size = ranges->size,
                .response = call->response, .response_capacity = sizeof(call->response),
                .attachment = ranges + 1, .attachment_count = call->attachment_count,
                .reply_attachment = ranges + sent_count,
                .reply_attachment_count = operation->views.range_count - sent_count,
                .flags = call->flags);

    if (operation->service)
        return qs_channel_call(operation->service->handle, &arguments, &operation->options,
                               &operation->handle);
    return qs_call(worker, operation->peer, &arguments, &operation->options, &operation->handle);
}

/* It takes an engine and a peer, or in their places a channel and the call's flags. */
static PyObject *prepare_call(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    PyObject *through = NULL;
    const char *method = NULL;
    PyObject *body = NULL;
    PyObject *attachment = NULL;
    PyObject *into = NULL;
    uint64_t number = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "OKKsOOOO&", &through, &options.timeout_ns, &number, &method,
                          &body, &attachment, &into, to_fail_fast, &options))
        return NULL;
    bool is_channel = PyObject_TypeCheck(through, service_type);
    if (!is_channel && !PyObject_TypeCheck(through, engine_type))
        return PyErr_Format(PyExc_TypeError, "a call needs an engine or a channel");
    struct operation *operation =
        is_channel ? service_operation_new((struct service *)through, &options, start_call)
                   : operation_new((struct engine *)through, &options, start_call);
    struct call *call = operation ? operation_make_room(operation, sizeof(*call)) : NULL;
    if (!call || !operation_keep(operation, arguments) ||
        !views_add_body(&operation->views, body) ||
        !views_add(&operation->views, attachment, false))
        return operation_prepared(operation, false);
    operation->peer.id = is_channel ? 0 : number;
    call->flags = is_channel ? number : 0;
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
