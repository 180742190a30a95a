/* Grants, reads and writes. */
#include "native.h"

static qs_status start_grant(struct operation *operation, qs_worker *worker)
{
    const unsigned *access = operation->room;

    return qs_grant_arrays(worker, operation->peer, operation->views.arrays,
                           operation->views.array_count, *access, &operation->options,
                           &operation->handle);
}

static void stop_grant(struct operation *operation, qs_worker *worker)
{
    qs_revoke(worker, operation->handle);
}

static PyObject *prepare_grant(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    PyObject *buffers = NULL;
    qs_peer peer = {0};
    int reads = 0;
    int writes = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKOpp", engine_type, &engine, &options.timeout_ns, &peer.id,
                          &buffers, &reads, &writes))
        return NULL;
    struct operation *operation = operation_new(engine, &options, start_grant);
    unsigned *access = operation ? operation_make_room(operation, sizeof(*access)) : NULL;
    if (access) {
        *access = (reads ? QS_ACCESS_READ : 0U) | (writes ? QS_ACCESS_WRITE : 0U);
        operation->peer = peer;
        operation->stop = stop_grant;
        operation->is_grant = true;
    }
    return operation_prepared(
        operation, access && views_set_arrays(&operation->views, buffers, writes, false));
}

/* A grant that has ended refuses with the reason. */
static struct turn grant_turn_begin(struct operation *grant)
{
    struct turn turn = turn_begin(grant->engine);

    if (turn.status == QS_OK && atomic_load(&grant->state) == OPERATION_DONE)
        turn.status = refuse(grant->event.status, qs_status_text(grant->event.status));
    return turn;
}

static PyObject *export_grant(PyObject *module, PyObject *arguments)
{
    struct operation *grant = NULL;
    uint8_t bytes[QS_GRANT_BYTES];

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!", operation_type, &grant))
        return NULL;
    struct turn turn = grant_turn_begin(grant);
    if (turn.status == QS_OK)
        turn.status = qs_grant_export(turn.worker, grant->handle, bytes);
    return turn_end(&turn) == QS_OK ? PyBytes_FromStringAndSize((char *)bytes, sizeof(bytes))
                                    : raise_refusal(turn.status);
}

static PyObject *renew_grant(PyObject *module, PyObject *arguments)
{
    struct operation *grant = NULL;
    uint64_t lifetime_ns = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", operation_type, &grant, &lifetime_ns))
        return NULL;
    struct turn turn = grant_turn_begin(grant);
    if (turn.status == QS_OK)
        turn.status = qs_grant_renew(turn.worker, grant->handle, lifetime_ns);
    return none_or_raise(turn_end(&turn));
}

static PyObject *import_grant(PyObject *module, PyObject *arguments)
{
    qs_remote remote;
    Py_buffer view;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*", &view))
        return NULL;
    qs_status status = qs_grant_import(view.buf, (size_t)view.len, &remote);
    PyBuffer_Release(&view);
    if (status != QS_OK)
        return raise_refusal(refuse(status, NULL));
    return Py_BuildValue("y#KNN", (char *)&remote, (Py_ssize_t)sizeof(remote), remote.size,
                         PyBool_FromLong(remote.access & QS_ACCESS_READ),
                         PyBool_FromLong(remote.access & QS_ACCESS_WRITE));
}

struct transfer {
    qs_remote remote;
    qs_piece pieces[];
};

static qs_status start_read(struct operation *operation, qs_worker *worker)
{
    const struct transfer *transfer = operation->room;

    return qs_readv(worker, operation->peer, transfer->pieces, operation->views.range_count,
                    &operation->options, &operation->handle);
}

static qs_status start_write(struct operation *operation, qs_worker *worker)
{
    const struct transfer *transfer = operation->room;

    return qs_writev(worker, operation->peer, transfer->pieces, operation->views.range_count,
                     &operation->options, &operation->handle);
}

/* `offsets` is a tuple with one for each buffer, or the number at which they follow each other. */
static bool lay_out(struct transfer *transfer, const struct views *views, PyObject *offsets)
{
    bool is_each = PyTuple_Check(offsets);
    const struct view *view = NULL;
    Py_ssize_t count = 0;
    uint64_t offset = 0;
    size_t next = 0;

    if (!is_each && !to_u64(offsets, &offset))
        return false;
    STAILQ_FOREACH(view, &views->all, link)
    {
        if (is_each && count < PyTuple_Size(offsets) &&
            !to_u64(PyTuple_GetItem(offsets, count), &offset))
            return false;
        for (size_t end = next + view->range_count; next < end;
             offset += views->ranges[next++].size)
            transfer->pieces[next] = (qs_piece){
                &transfer->remote, offset, views->ranges[next].address, views->ranges[next].size};
        count++;
    }
    if (is_each && count != PyTuple_Size(offsets))
        PyErr_Format(PyExc_ValueError, "there are %zd offsets for %zd buffers",
                     PyTuple_Size(offsets), count);
    return !PyErr_Occurred();
}

int to_remote(PyObject *imported, void *remote)
{
    if (!PyBytes_Check(imported) || PyBytes_Size(imported) != sizeof(qs_remote)) {
        PyErr_SetString(PyExc_ValueError, "that is not an imported grant");
        return false;
    }
    memcpy(remote, PyBytes_AsString(imported), sizeof(qs_remote));
    return true;
}

static PyObject *prepare_transfer(PyObject *arguments, bool is_read)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    PyObject *buffers = NULL;
    PyObject *offsets = NULL;
    PyObject *notify = Py_None;
    qs_remote remote;
    qs_peer peer = {0};

    if (!PyArg_ParseTuple(arguments, "O!KKO&OOO&|O", engine_type, &engine, &options.timeout_ns,
                          &peer.id, to_remote, &remote, &buffers, &offsets, to_fail_fast, &options,
                          &notify) ||
        (notify != Py_None && !to_u64(notify, &options.notify_tag)))
        return NULL;

    options.flags |= notify != Py_None ? QS_NOTIFY : 0;
    struct operation *operation =
        operation_new(engine, &options, is_read ? start_read : start_write);
    if (!operation || !views_add(&operation->views, buffers, is_read))
        return operation_prepared(operation, false);
    operation->peer = peer;
    struct transfer *transfer = operation_make_room(
        operation, sizeof(*transfer) + operation->views.range_count * sizeof(qs_piece));
    if (transfer)
        transfer->remote = remote;
    return operation_prepared(operation, transfer && lay_out(transfer, &operation->views, offsets));
}

static PyObject *prepare_read(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_transfer(arguments, true);
}

static PyObject *prepare_write(PyObject *module, PyObject *arguments)
{
    (void)module;
    return prepare_transfer(arguments, false);
}

PyMethodDef access_functions[] = {{"grant", prepare_grant, METH_VARARGS},
                                  {"export_grant", export_grant, METH_VARARGS},
                                  {"renew_grant", renew_grant, METH_VARARGS},
                                  {"import_grant", import_grant, METH_VARARGS},
                                  {"read", prepare_read, METH_VARARGS},
                                  {"write", prepare_write, METH_VARARGS},
                                  {0}};
