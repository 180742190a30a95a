/*
 * Tagged messages. Every receive can be undone until its operation is collected, which is after the
 * last point at which a cancel or an interrupt could keep the result from the caller.
 */
#include "native.h"

static PyObject *prepare(struct engine *engine, const qs_op_options *options, start_function start,
                         const qs_event *match, PyObject *buffers, bool is_written)
{
    struct operation *operation = operation_new(engine, options, start);

    if (!operation)
        return NULL;
    operation->peer = match->peer;
    operation->tag = match->tag;
    return operation_prepared(operation,
                              !buffers || views_add(&operation->views, buffers, is_written));
}

static qs_status start_send(struct operation *operation, qs_worker *worker)
{
    return qs_sendv(worker, operation->peer, operation->tag, operation->views.ranges,
                    operation->views.range_count, &operation->options, &operation->handle);
}

static PyObject *prepare_send(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    PyObject *buffers = NULL;
    qs_event match = {0};
    int confirms = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&OpO&", engine_type, &engine, &options.timeout_ns,
                          &match.peer.id, to_u64, &match.tag, &buffers, &confirms, to_fail_fast,
                          &options))
        return NULL;
    options.flags |= confirms ? QS_CONFIRM : 0;
    return prepare(engine, &options, start_send, &match, buffers, false);
}

static qs_status start_receive(struct operation *operation, qs_worker *worker)
{
    return qs_recvv(worker, operation->peer, operation->tag, operation->views.ranges,
                    operation->views.range_count, &operation->options, &operation->handle);
}

static PyObject *prepare_receive(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS(.flags = QS_RETURNABLE);
    struct engine *engine = NULL;
    PyObject *buffers = NULL;
    qs_event match = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&O&O|O&", engine_type, &engine, &options.timeout_ns,
                          &match.peer.id, to_u64, &match.tag, to_u64, &options.tag_ignore, &buffers,
                          to_fail_fast, &options))
        return NULL;
    return prepare(engine, &options, start_receive, &match, buffers, true);
}

static qs_status start_probe(struct operation *operation, qs_worker *worker)
{
    return qs_probe(worker, operation->peer, operation->tag, &operation->options,
                    &operation->handle);
}

static PyObject *prepare_probe(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    qs_event match = {0};
    int claims = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&O&pO&", engine_type, &engine, &options.timeout_ns,
                          &match.peer.id, to_u64, &match.tag, to_u64, &options.tag_ignore, &claims,
                          to_fail_fast, &options))
        return NULL;
    options.flags |= claims ? QS_CLAIM : 0;
    return prepare(engine, &options, start_probe, &match, NULL, false);
}

/* The operation's room is the probe that has the claim. */
static qs_status start_claimed(struct operation *operation, qs_worker *worker)
{
    struct operation *probe = operation->room;
    qs_status status =
        qs_recv_claimed(worker, probe->event.message, operation->views.ranges,
                        operation->views.range_count, &operation->options, &operation->handle);

    if (status == QS_OK)
        probe->event.message.id = 0;
    return status;
}

static PyObject *prepare_claimed(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS(.flags = QS_RETURNABLE);
    struct operation *probe = NULL;
    PyObject *buffers = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KO", operation_type, &probe, &options.timeout_ns, &buffers))
        return NULL;
    options.flags |= probe->options.flags & QS_FAIL_FAST;
    struct operation *operation = operation_new(probe->engine, &options, start_claimed);
    if (!operation)
        return NULL;
    return operation_prepared(operation, operation_borrow_room(operation, probe) &&
                                             views_add(&operation->views, buffers, true));
}

/* With no views it drops the message. One that has gone with its peer or worker needs nothing. */
static qs_status release(struct operation *operation, struct views *views)
{
    qs_message message = operation->event.message;

    if (message.id == 0)
        return QS_OK;
    operation->event.message.id = 0;
    struct turn turn = turn_begin(operation->engine);
    if (turn.status == QS_OK && views) {
        turn.status = views_register(views, turn.worker, false);
        if (turn.status == QS_OK)
            turn.status = qs_put_back(turn.worker, message, views->ranges, views->range_count);
        views_deregister(views, turn.worker);
    }
    if (turn.worker && (!views || turn.status != QS_OK))
        qs_discard(turn.worker, message);
    return turn_end(&turn);
}

void message_let_go(struct operation *operation)
{
    release(operation, operation->start == start_probe ? &(struct views){0} : NULL);
}

/* Returns false if the operation has used up a message that cannot go back. */
static PyObject *put_back(PyObject *module, PyObject *arguments)
{
    struct operation *operation = NULL;
    PyObject *buffers = NULL;
    struct views views = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O", operation_type, &operation, &buffers))
        return NULL;
    if (atomic_load(&operation->state) != OPERATION_DONE)
        Py_RETURN_TRUE;
    if (operation->event.message.id == 0)
        return PyBool_FromLong(operation->event.status != QS_TRUNCATED);
    bool has_views = views_add(&views, buffers, false);
    qs_status status = has_views ? release(operation, &views) : QS_OK;
    views_release(&views);
    return has_views ? PyBool_FromLong(status != QS_NO_RESOURCES && status != QS_INVALID) : NULL;
}

static PyObject *discard(PyObject *module, PyObject *arguments)
{
    struct operation *operation = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!", operation_type, &operation))
        return NULL;
    release(operation, NULL);
    Py_RETURN_NONE;
}

PyMethodDef message_functions[] = {{"send", prepare_send, METH_VARARGS},
                                   {"receive", prepare_receive, METH_VARARGS},
                                   {"probe", prepare_probe, METH_VARARGS},
                                   {"receive_claimed", prepare_claimed, METH_VARARGS},
                                   {"put_back", put_back, METH_VARARGS},
                                   {"discard", discard, METH_VARARGS},
                                   {0}};
