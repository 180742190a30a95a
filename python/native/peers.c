/* Connecting, flushing and closing. */
#include "native.h"

static qs_status start_connect(struct operation *operation, qs_worker *worker)
{
    qs_peer peer = {0};
    qs_status status =
        qs_connect(worker, operation->room, &operation->options, &peer, &operation->handle);

    operation->subject = peer.id;
    return status;
}

static PyObject *prepare_connect(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    const char *address = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!Ks", engine_type, &engine, &options.timeout_ns, &address))
        return NULL;
    struct operation *operation = operation_new(engine, &options, start_connect);
    char *copy = operation ? operation_make_room(operation, strlen(address) + 1) : NULL;
    if (copy)
        memcpy(copy, address, strlen(address) + 1);
    return operation_prepared(operation, copy != NULL);
}

static PyObject *prepare_on_peer(PyObject *arguments, start_function start, uint32_t flags)
{
    qs_op_options options = QS_OP_OPTIONS(.flags = flags);
    struct engine *engine = NULL;
    qs_peer peer = {0};

    if (!PyArg_ParseTuple(arguments, "O!KK|O&", engine_type, &engine, &options.timeout_ns, &peer.id,
                          to_fail_fast, &options))
        return NULL;
    struct operation *operation = operation_new(engine, &options, start);
    if (operation)
        operation->peer = peer;
    return (PyObject *)operation;
}

static qs_status start_flush(struct operation *operation, qs_worker *worker)
{
    return qs_flush(worker, operation->peer, &operation->options, &operation->handle);
}

static PyObject *prepare_flush(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_on_peer(arguments, start_flush, 0);
}

/* A close that is cancelled tells its caller nothing, so the worker's close will. */
static void note_losses(struct operation *operation, qs_worker *worker)
{
    if (operation->event.status != QS_OK && operation->event.status != QS_CANCELLED)
        engine_tell_of_losses(operation->engine, worker, operation->event.unconfirmed);
}

static qs_status start_close(struct operation *operation, qs_worker *worker)
{
    operation->on_completion = note_losses;
    return qs_close(worker, operation->peer, &operation->options, &operation->handle);
}

static PyObject *prepare_close(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_on_peer(arguments, start_close, 0);
}

static PyObject *prepare_force_close(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_on_peer(arguments, start_close, QS_FORCE);
}

/* Ends the peer's operations as a forced close does, but delivers the sends that succeeded. */
static qs_status start_abort(struct operation *operation, qs_worker *worker)
{
    if (qs_peer_unconfirmed(worker, operation->peer) == 0)
        operation->options.flags |= QS_FORCE;
    qs_status status = start_close(operation, worker);

    for (struct operation *other = LIST_FIRST(&operation->engine->pending);
         other && status == QS_OK; other = LIST_NEXT(other, in_engine)) {
        if (other != operation && other->peer.id == operation->peer.id &&
            qs_deadline_ns(worker, other->handle) != 0) {
            other->is_closed_out = true;
            qs_cancel(worker, other->handle);
        }
    }
    return status;
}

static PyObject *prepare_abort(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_on_peer(arguments, start_abort, 0);
}

static PyObject *keep_peer(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    qs_peer peer = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", engine_type, &engine, &peer.id))
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_peer_keep(turn.worker, peer, NULL);
    return none_or_raise(turn_end(&turn));
}

static PyObject *query_peer(PyObject *module, PyObject *arguments)
{
    qs_peer_info info = QS_INIT(qs_peer_info);
    struct engine *engine = NULL;
    qs_peer peer = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", engine_type, &engine, &peer.id))
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_peer_query(turn.worker, peer, &info);
    if (turn_end(&turn) != QS_OK)
        return raise_refusal(turn.status);
    return Py_BuildValue("NsIKKKssNs", PyBool_FromLong(info.state == QS_PEER_STATE_UP),
                         qs_transport_name(info.transport), info.lanes, info.lane_failures,
                         info.messages_sent, info.messages_received, info.choice, info.last_failure,
                         PyBool_FromLong(info.refusing), qs_privacy_name(info.privacy));
}

PyMethodDef peer_functions[] = {
    {"connect", prepare_connect, METH_VARARGS}, {"flush", prepare_flush, METH_VARARGS},
    {"close", prepare_close, METH_VARARGS},     {"force_close", prepare_force_close, METH_VARARGS},
    {"abort", prepare_abort, METH_VARARGS},     {"keep_peer", keep_peer, METH_VARARGS},
    {"query_peer", query_peer, METH_VARARGS},   {0}};
