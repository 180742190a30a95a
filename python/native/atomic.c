/* Atomic operations. */
#include "native.h"

struct atomic {
    qs_remote remote;
    uint64_t offset;
    uint64_t value, expected;      /* Of one that acts on a word. */
    qs_atomic_arguments arguments; /* That one has only the function. */
};

static qs_status start_on_word(struct operation *operation, qs_worker *worker)
{
    const struct atomic *atomic = operation->room;

    if (atomic->arguments.function == QS_ATOMIC_STORE_IF_EQUAL)
        return qs_compare_swap(worker, operation->peer, &atomic->remote, atomic->offset,
                               atomic->expected, atomic->value, &operation->options,
                               &operation->handle);
    return (atomic->arguments.function == QS_ATOMIC_STORE ? qs_swap : qs_fetch_add)(
        worker, operation->peer, &atomic->remote, atomic->offset, atomic->value,
        &operation->options, &operation->handle);
}

static qs_status start_on_run(struct operation *operation, qs_worker *worker)
{
    const struct atomic *atomic = operation->room;

    return qs_atomic(worker, operation->peer, &atomic->remote, atomic->offset, &atomic->arguments,
                     &operation->options, &operation->handle);
}

/* Returns one with a copy of `atomic` as its room, or raises. */
static struct operation *atomic_new(struct engine *engine, qs_peer peer,
                                    const qs_op_options *options, start_function start,
                                    const struct atomic *atomic)
{
    struct operation *operation = operation_new(engine, options, start);

    if (!operation || !operation_make_room(operation, sizeof(*atomic))) {
        operation_prepared(operation, false);
        return NULL;
    }
    operation->peer = peer;
    memcpy(operation->room, atomic, sizeof(*atomic));
    return operation;
}

static PyObject *prepare_on_word(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    struct atomic atomic = {0};
    qs_peer peer = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&O&O&IKK", engine_type, &engine, &options.timeout_ns,
                          &peer.id, to_remote, &atomic.remote, to_u64, &atomic.offset, to_fail_fast,
                          &options, &atomic.arguments.function, &atomic.value, &atomic.expected))
        return NULL;
    return (PyObject *)atomic_new(engine, peer, &options, start_on_word, &atomic);
}

/* The buffer may be None. Python has checked it, but another thread could have resized it since. */
static bool add_list(struct operation *operation, PyObject *buffer, bool is_written, void **address)
{
    const qs_atomic_arguments *arguments = &((struct atomic *)operation->room)->arguments;
    struct views *views = &operation->views;
    size_t first = views->range_count;

    if (buffer == Py_None)
        return true;
    if (!views_add(views, buffer, is_written))
        return false;
    if (views->range_count != first + 1 ||
        views->ranges[first].size !=
            arguments->count * qs_atomic_size(QS_ATOMIC_LOAD, arguments->type)) {
        PyErr_SetString(PyExc_ValueError, "a buffer changed while its atomic was starting");
        return false;
    }
    *address = views->ranges[first].address;
    return true;
}

static PyObject *prepare_on_run(PyObject *module, PyObject *arguments)
{
    qs_op_options options = QS_OP_OPTIONS();
    struct engine *engine = NULL;
    struct atomic atomic = {.arguments = QS_ATOMIC()};
    PyObject *buffers[3] = {NULL};
    void *lists[3] = {NULL};
    qs_peer peer = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!KKO&O&O&IIkOOO", engine_type, &engine, &options.timeout_ns,
                          &peer.id, to_remote, &atomic.remote, to_u64, &atomic.offset, to_fail_fast,
                          &options, &atomic.arguments.function, &atomic.arguments.type,
                          &atomic.arguments.count, &buffers[0], &buffers[1], &buffers[2]))
        return NULL;
    struct operation *operation = atomic_new(engine, peer, &options, start_on_run, &atomic);
    if (!operation || !add_list(operation, buffers[0], false, &lists[0]) ||
        !add_list(operation, buffers[1], false, &lists[1]) ||
        !add_list(operation, buffers[2], true, &lists[2]))
        return operation_prepared(operation, false);
    qs_atomic_arguments *kept = &((struct atomic *)operation->room)->arguments;
    kept->operand = lists[0];
    kept->compare = lists[1];
    kept->result = lists[2];
    return (PyObject *)operation;
}

PyMethodDef atomic_functions[] = {{"atomic_on_word", prepare_on_word, METH_VARARGS},
                                  {"atomic", prepare_on_run, METH_VARARGS},
                                  {0}};
