/* Taking calls for Python's handlers, and answering them. */
#include "native.h"

#include <sched.h>

/* A close waits for at most this much of a copy. */
#define COPY_STEP_BYTES ((size_t)256 << 10)

void requests_stop_copying(struct engine *engine)
{
    atomic_store(&engine->stops_copiers, true);
    while (atomic_load(&engine->copier_count) > 0)
        sched_yield();
    atomic_store(&engine->stops_copiers, false);
}

/* A close takes back the answers that wait for the next poll, so that poll comes first. */
static void close_server(struct service *service, qs_worker *worker)
{
    qs_server *server = service->handle;
    qs_op poll;

    service->handle = NULL;
    requests_stop_copying(service->engine);
    if (qs_timer(worker, &QS_OP_OPTIONS(.timeout_ns = 1, .task = service->task), &poll) == QS_OK)
        qs_runner_await(service->engine->runner, poll, NULL);
    qs_server_close(server);
    mailbox_empty(&service->engine->calls);
    mailbox_wake(&service->engine->calls, worker, QS_CLOSED);
    qs_task_end(worker, service->task, QS_CLOSED, NULL);
}

static bool read_method(struct engine *engine, PyObject *text, struct method *method)
{
    const char *name = NULL;

    if (!PyArg_Parse(text, "s", &name))
        return false;
    if (strlen(name) > QS_MAX_METHOD_BYTES)
        return raise_refusal(refuse(QS_INVALID, "a method's name is over 64 bytes; shorten it"));
    method->engine = engine;
    memcpy(method->name, name, strlen(name) + 1);
    return true;
}

/* The list ends with a method that has no engine. */
static struct method *read_methods(struct engine *engine, PyObject *names)
{
    struct method *methods = calloc((size_t)PyTuple_Size(names) + 1, sizeof(*methods));

    if (!methods)
        return (struct method *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_Size(names); i++) {
        if (!read_method(engine, PyTuple_GetItem(names, i), &methods[i])) {
            free(methods);
            return NULL;
        }
    }
    return methods;
}

/* Leaves in `methods` a list that nothing uses: the same one, or else the previous server's. */
static qs_status start_server(struct service *service, qs_worker *worker,
                              const qs_server_options *options, struct method **methods)
{
    struct method *method = *methods;
    qs_server *server = NULL;
    qs_status status = qs_server_open(worker, options, &server);

    if (status != QS_OK)
        return status;
    service->handle = service->engine->server = server;
    *methods = service->engine->methods;
    service->engine->methods = method;
    for (; method->engine && status == QS_OK; method++)
        status = qs_server_method(server, method->name, backlog_add,
                                  &QS_METHOD_OPTIONS(.user = method, .abandoned = backlog_drop));
    if (status != QS_OK)
        return status;
    status = qs_task(worker, QS_ANY_PEER, NULL, NULL,
                     &QS_OP_OPTIONS(.flags = QS_SERVICE, .timeout_ns = QS_FOREVER), &service->task);
    service->engine->backlog = (struct backlog){.task = service->task};
    return status;
}

static PyObject *open_server(PyObject *module, PyObject *arguments)
{
    qs_server_options options = QS_SERVER_OPTIONS();
    struct engine *engine = NULL;
    PyObject *names = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O!O&O&KK", engine_type, &engine, &PyTuple_Type, &names,
                          to_u32, &options.max_calls, to_u64, &options.max_bytes,
                          &options.transfer_timeout_ns, &options.max_wait_ns))
        return NULL;
    struct method *methods = read_methods(engine, names);
    struct service *service = methods ? service_new(engine, close_server) : NULL;
    if (!service) {
        free(methods);
        return NULL;
    }
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = start_server(service, turn.worker, &options, &methods);
    free(methods);
    return service_opened(service, &turn);
}

static qs_status start_call_wait(struct operation *operation, qs_worker *worker)
{
    return mailbox_wait(&operation->engine->calls, worker, operation);
}

static PyObject *await_call(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!", service_type, &service))
        return NULL;
    return (PyObject *)service_operation_new(service, &QS_OP_OPTIONS(.task = service->task),
                                             start_call_wait);
}

/* Ends the turn first, so that the worker goes on meanwhile. Fails if the server closes. */
static qs_status copy_attachment(struct turn *turn, const qs_incoming *call, char *bytes)
{
    struct engine *engine = turn->engine;
    size_t done = 0;

    atomic_fetch_add(&engine->copier_count, 1);
    qs_runner_leave(engine->runner);
    turn->worker = NULL;
    while (done < call->attachment_size && !atomic_load(&engine->stops_copiers)) {
        size_t left = call->attachment_size - done;
        size_t size = left < COPY_STEP_BYTES ? left : COPY_STEP_BYTES;

        memcpy(bytes + done, (const char *)call->attachment + done, size);
        done += size;
    }
    atomic_fetch_sub(&engine->copier_count, 1);
    return done == call->attachment_size ? QS_OK
                                         : refuse(QS_CLOSED, "the server is closed; open another");
}

/*
 * Python may keep the bytes for ever, and the server's own go with the answer, so they are copied.
 */
static PyObject *describe_call(struct service *service, const struct letter *letter)
{
    const qs_incoming *call = &letter->call;
    PyObject *body = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)call->size);
    PyObject *attachment =
        body ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)call->attachment_size) : NULL;
    char *body_bytes = attachment ? PyBytes_AsString(body) : NULL;
    char *attachment_bytes = attachment ? PyBytes_AsString(attachment) : NULL;
    PyObject *fields = NULL;
    struct turn turn = service_turn_begin(service);

    if (turn.status == QS_OK && !attachment)
        qs_reply_error(service->handle, call->request, 0, "the server is out of memory");
    if (turn.status == QS_OK && attachment && call->size > 0)
        memcpy(body_bytes, call->body, call->size);
    if (turn.status == QS_OK && attachment && call->attachment_size > 0)
        turn.status = copy_attachment(&turn, call, attachment_bytes);
    if (turn_end(&turn) == QS_OK && attachment)
        fields = Py_BuildValue("KKsOOK", call->request.id, call->peer.id, letter->text, body,
                               attachment, call->deadline_ns);
    else if (attachment)
        raise_refusal(turn.status);
    Py_XDECREF(body);
    Py_XDECREF(attachment);
    return fields;
}

/* An interrupt can come between a call and the use of its result, so the request joins a set. */
static PyObject *take_call(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;
    PyObject *unanswered = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O!", service_type, &service, &PySet_Type, &unanswered))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK && service->engine->backlog.is_drained)
        turn.status = refuse(QS_CLOSED, "the server is drained; open another");
    struct letter *letter = turn.status == QS_OK ? backlog_take(service->engine) : NULL;
    if (turn.status == QS_OK)
        service->engine->calls.has_news = false;
    turn_end(&turn);
    PyObject *fields = letter ? describe_call(service, letter) : none_or_raise(turn.status);
    if (letter && fields && PySet_Add(unanswered, PyTuple_GetItem(fields, 0)) != 0)
        Py_CLEAR(fields);
    free(letter);
    return fields;
}

static PyObject *caller_waits(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;
    qs_request request = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", service_type, &service, &request.id))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK)
        turn.status = qs_request_status(service->handle, request);
    return PyBool_FromLong(turn_end(&turn) == QS_OK);
}

/* The response is copied, so a reply with no attachment is complete at once. */
static qs_status start_reply(struct operation *operation, qs_worker *worker)
{
    const qs_range *ranges = operation->views.ranges;
    size_t attachment_count = operation->views.range_count - 1;
    qs_status status =
        qs_reply(operation->service->handle, (qs_request){operation->subject},
                 &QS_REPLY(.response = ranges->address, .response_size = ranges->size,
                           .attachment = ranges + 1, .attachment_count = attachment_count,
                           .done = attachment_count > 0 ? operation_complete : NULL,
                           .user = operation, .flags = operation->options.flags));

    if (status == QS_OK && attachment_count == 0)
        operation_complete(worker, &(qs_event){.user = operation});
    return status;
}

/* A reply has no cancel of its own. */
static void stop_reply(struct operation *operation, qs_worker *worker)
{
    service_close(operation->service, worker);
}

/* Whoever serves next lets go of the attachment. */
static void announce_reply(struct operation *operation, qs_worker *worker)
{
    if (operation->views.range_count == 1) /* It has no attachment, and ends as it starts. */
        return;
    operation->engine->calls.has_news = true;
    mailbox_wake(&operation->engine->calls, worker, QS_OK);
}

static PyObject *prepare_reply(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;
    PyObject *body = NULL;
    PyObject *attachment = NULL;
    uint64_t request = 0;
    int announces = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KOOp", service_type, &service, &request, &body, &attachment,
                          &announces))
        return NULL;
    struct operation *operation = service_operation_new(service, &QS_OP_OPTIONS(), start_reply);
    if (!operation)
        return NULL;
    operation->subject = request;
    operation->stop = stop_reply;
    operation->on_completion = announces ? announce_reply : NULL;
    return operation_prepared(operation, views_add_body(&operation->views, body) &&
                                             views_add(&operation->views, attachment, false));
}

/* Gives the bytes of a buffer, or of several, in the order of their memory. */
static PyObject *copy_of(PyObject *module, PyObject *buffers)
{
    struct views views = {0};
    PyObject *copy = NULL;
    size_t size = 0;

    (void)module;
    if (views_add(&views, buffers, false) && views.has_gpu_memory)
        PyErr_SetString(
            PyExc_ValueError,
            "a reply does not copy a GPU's memory; pass copy=False, and leave it unchanged");
    if (!PyErr_Occurred()) {
        for (size_t i = 0; i < views.range_count; i++)
            size += views.ranges[i].size;
        copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    }
    char *bytes = copy ? PyBytes_AsString(copy) : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t i = 0; bytes && i < views.range_count; i++) {
        if (views.ranges[i].size > 0)
            bytes = mempcpy(bytes, views.ranges[i].address, views.ranges[i].size);
    }
    PyEval_RestoreThread(thread);
    views_release(&views);
    return copy;
}

/* A caller that has gone needs no answer. */
static PyObject *reply_error(PyObject *module, PyObject *arguments)
{
    struct service *service = NULL;
    qs_request request = {0};
    const char *text = NULL;
    uint32_t code = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KO&s", service_type, &service, &request.id, to_u32, &code,
                          &text))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK)
        qs_reply_error(service->handle, request, code, text);
    turn_end(&turn);
    Py_RETURN_NONE;
}

static qs_status start_drain(struct operation *operation, qs_worker *worker)
{
    (void)worker;
    return qs_server_drain(operation->service->handle, &operation->options, &operation->handle);
}

static void end_serving(struct operation *operation, qs_worker *worker)
{
    if (!operation->service->handle)
        return;
    operation->engine->backlog.is_drained = operation->engine->calls.has_news = true;
    mailbox_wake(&operation->engine->calls, worker, QS_OK);
}

static PyObject *prepare_drain(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct service *service = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", service_type, &service, &options.timeout_ns))
        return NULL;
    struct operation *operation = service_operation_new(service, &options, start_drain);
    if (operation)
        operation->on_completion = end_serving;
    return (PyObject *)operation;
}

PyMethodDef server_functions[] = {{"drain_server", prepare_drain, METH_VARARGS},
                                  {"open_server", open_server, METH_VARARGS},
                                  {"await_call", await_call, METH_VARARGS},
                                  {"take_call", take_call, METH_VARARGS},
                                  {"caller_waits", caller_waits, METH_VARARGS},
                                  {"reply", prepare_reply, METH_VARARGS},
                                  {"reply_error", reply_error, METH_VARARGS},
                                  {"copy_of", copy_of, METH_O},
                                  {0}};
