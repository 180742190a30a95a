/* Paged transfers, and waits for their arrays. */
#include "native.h"

struct paged {
    qs_remote remote;
    bool is_write;
    size_t count;
    struct mailbox ending; /* It has news once the transfer has completed. */
    uint32_t indexes[];    /* Those here, and then the owner's. */
};

/* A mask of booleans is a mistake, though they count as numbers. */
static bool read_index(PyObject *item, uint32_t *index)
{
    if (PyBool_Check(item)) {
        PyErr_SetString(PyExc_TypeError, "pages are named by their numbers, and not by a mask");
        return false;
    }
    Py_ssize_t number = PyNumber_AsSsize_t(item, PyExc_IndexError);
    if (number == -1 && PyErr_Occurred())
        return false;
    if (number < 0 || number > UINT32_MAX) {
        PyErr_Format(PyExc_IndexError,
                     "there is no page %zd; they count from 0 to at most 2**32 - 1", number);
        return false;
    }
    *index = (uint32_t)number;
    return true;
}

bool read_indexes(PyObject *list, const struct views *views, uint32_t *indexes)
{
    Py_ssize_t count = PyTuple_Size(list);
    uint32_t highest = 0;

    for (Py_ssize_t i = 0; i < count; i++) {
        if (!read_index(PyTuple_GetItem(list, i), &indexes[i]))
            return false;
        highest = indexes[i] > highest ? indexes[i] : highest;
    }
    for (size_t i = 0; count > 0 && i < views->array_count; i++) {
        if (highest >= views->arrays[i].page_count) {
            PyErr_Format(PyExc_IndexError, "array %zu has %llu pages, and so no page %u", i,
                         (unsigned long long)views->arrays[i].page_count, highest);
            return false;
        }
    }
    return true;
}

static qs_status start_paged(struct operation *operation, qs_worker *worker)
{
    const struct paged *paged = operation->room;
    const qs_pages pages =
        QS_PAGES(.arrays = operation->views.arrays, .array_count = operation->views.array_count,
                 .count = paged->count, .indexes = paged->indexes,
                 .remote_indexes = paged->indexes + paged->count);

    return (paged->is_write ? qs_write_pages : qs_read_pages)(
        worker, operation->peer, &paged->remote, &pages, &operation->options, &operation->handle);
}

static void announce_end(struct operation *operation, qs_worker *worker)
{
    struct paged *paged = operation->room;

    paged->ending.has_news = true;
    mailbox_wake(&paged->ending, worker, QS_OK);
}

static PyObject *prepare_paged(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    PyObject *arrays = NULL;
    PyObject *here = NULL;
    PyObject *there = NULL;
    PyObject *notify = NULL;
    qs_remote remote;
    qs_peer peer = {0};
    int is_write = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&OO!O!pO&O", engine_type, &engine, &options.timeout_ns,
                          &peer.id, to_remote, &remote, &arrays, &PyTuple_Type, &here,
                          &PyTuple_Type, &there, &is_write, to_fail_fast, &options, &notify) ||
        (notify != Py_None && !to_u64(notify, &options.notify_tag)))
        return NULL;
    if (PyTuple_Size(here) != PyTuple_Size(there))
        return PyErr_Format(PyExc_ValueError, "there are %zd pages for %zd remote ones",
                            PyTuple_Size(here), PyTuple_Size(there));
    options.flags |= notify != Py_None ? QS_NOTIFY : 0;

    size_t count = (size_t)PyTuple_Size(here);
    struct operation *operation = operation_new(engine, &options, start_paged);
    struct paged *paged =
        operation ? operation_make_room(operation, sizeof(*paged) + 2 * count * sizeof(uint32_t))
                  : NULL;
    if (!paged)
        return operation_prepared(operation, false);
    operation_start_clock(operation);
    operation->peer = peer;
    operation->on_completion = announce_end;
    *paged = (struct paged){remote, is_write, count};
    mailbox_init(&paged->ending);
    return operation_prepared(operation,
                              views_set_arrays(&operation->views, arrays, !is_write, true) &&
                                  read_indexes(here, &operation->views, paged->indexes) &&
                                  read_indexes(there, &(struct views){0}, paged->indexes + count));
}

/* The operation's room is the transfer, and its tag is the count of arrays, or UINT64_MAX. */
static qs_status start_wait(struct operation *operation, qs_worker *worker)
{
    struct operation *transfer = operation->room;

    if (operation->tag != UINT64_MAX && atomic_load(&transfer->state) != OPERATION_DONE)
        return qs_await_arrays(worker, transfer->handle, operation->tag, &operation->options,
                               &operation->handle);
    return mailbox_wait(&((struct paged *)transfer->room)->ending, worker, operation);
}

static PyObject *prepare_wait(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct operation *transfer = NULL;
    uint64_t count = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KO&", operation_type, &transfer, &options.timeout_ns,
                          to_u64, &count))
        return NULL;
    if (transfer->start != start_paged)
        return PyErr_Format(PyExc_ValueError, "that is not a paged transfer");
    struct operation *operation = operation_new(transfer->engine, &options, start_wait);
    if (!operation)
        return NULL;
    operation->tag = count;
    return operation_prepared(operation, operation_borrow_room(operation, transfer));
}

PyMethodDef page_functions[] = {
    {"paged", prepare_paged, METH_VARARGS}, {"await_arrays", prepare_wait, METH_VARARGS}, {0}};
