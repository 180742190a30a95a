/* Buffers from the pool, and regions. */
#include "native.h"

/* A buffer that Python has dropped, and that a forked child may still read. */
struct retired_buffer {
    SLIST_ENTRY(retired_buffer) link;
    void *address;
    struct forks shared;
};

void pool_forget_retired(struct engine *engine)
{
    while (!SLIST_EMPTY(&engine->retired_buffers)) {
        struct retired_buffer *retired = SLIST_FIRST(&engine->retired_buffers);

        SLIST_REMOVE_HEAD(&engine->retired_buffers, link);
        free(retired);
    }
}

/* With no memory to note it, the buffer stays until the worker closes. */
static void retire(const struct buffer *buffer)
{
    struct retired_buffer *retired = malloc(sizeof(*retired));

    if (!retired)
        return;
    *retired = (struct retired_buffer){.address = buffer->address, .shared = buffer->shared};
    SLIST_INSERT_HEAD(&buffer->engine->retired_buffers, retired, link);
}

/* Buffers retire in runs with the same children, and one question serves a run. */
static void free_retired(struct engine *engine, qs_worker *worker)
{
    struct retired_buffer **place = &SLIST_FIRST(&engine->retired_buffers);
    struct forks asked = {0};
    bool is_in_use = false;

    while (*place) {
        struct retired_buffer *retired = *place;

        if (retired->shared.first != asked.first || retired->shared.last != asked.last)
            is_in_use = fork_has_child_among(asked = retired->shared);
        if (is_in_use) {
            place = &SLIST_NEXT(retired, link);
            continue;
        }
        *place = SLIST_NEXT(retired, link);
        qs_free(worker, retired->address);
        free(retired);
    }
}

static qs_status take_memory(struct engine *engine, qs_worker *worker, size_t size, char **address)
{
    void *taken = NULL;

    free_retired(engine, worker);
    qs_status status = qs_alloc(worker, size, &taken);
    if (status == QS_AGAIN && !SLIST_EMPTY(&engine->retired_buffers))
        return refuse(QS_AGAIN, "the pool is full, in part with views that a forked child still "
                                "has; end it, fork before allocating, or raise pool_bytes");
    *address = taken;
    engine->buffer_count += status == QS_OK;
    return status;
}

static int buffer_export(PyObject *self, Py_buffer *view, int flags)
{
    struct buffer *buffer = (struct buffer *)self;

    return PyBuffer_FillInfo(view, self, buffer->address, (Py_ssize_t)buffer->size, 0, flags);
}

static void buffer_free(PyObject *self)
{
    struct buffer *buffer = (struct buffer *)self;

    fork_remove_buffer(buffer);
    struct turn turn = turn_begin(buffer->engine);
    if (turn.worker) {
        if (fork_has_child_among(buffer->shared))
            retire(buffer);
        else
            qs_free(turn.worker, buffer->address);
        buffer->engine->buffer_count--;
        engine_close_if_unused(buffer->engine);
    }
    turn_end(&turn);
    Py_DECREF(buffer->engine);
    object_free(buffer);
}

static PyObject *allocate(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    uint64_t size = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O&", engine_type, &engine, to_u64, &size))
        return NULL;
    struct buffer *buffer = object_new(buffer_type);
    if (!buffer)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = take_memory(engine, turn.worker, size, &buffer->address);
    if (turn_end(&turn) != QS_OK) {
        object_free(buffer);
        return raise_refusal(turn.status);
    }
    buffer->engine = (struct engine *)Py_NewRef((PyObject *)engine);
    buffer->size = size;
    fork_add_buffer(buffer);
    return (PyObject *)buffer;
}

/* The caller keeps the memory exported until it is deregistered. */
static PyObject *register_region(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    PyObject *memory = NULL;
    qs_region region = {0};
    Py_buffer view;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O", engine_type, &engine, &memory) ||
        PyObject_GetBuffer(memory, &view, PyBUF_ANY_CONTIGUOUS) != 0)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_register(turn.worker, view.buf, (size_t)view.len, NULL, &region);
    PyObject *result = turn_end(&turn) == QS_OK ? PyLong_FromUnsignedLongLong(region.id)
                                                : raise_refusal(turn.status);
    PyBuffer_Release(&view);
    return result;
}

static PyObject *deregister_region(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    qs_region region = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!K", engine_type, &engine, &region.id))
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_deregister(turn.worker, region);
    return none_or_raise(turn_end(&turn));
}

PyMethodDef pool_functions[] = {{"allocate", allocate, METH_VARARGS},
                                {"register", register_region, METH_VARARGS},
                                {"deregister", deregister_region, METH_VARARGS},
                                {0}};

PyType_Spec buffer_spec = {
    "quiesce._native.Buffer", sizeof(struct buffer), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, buffer_free}, {Py_bf_getbuffer, buffer_export}, {0}}};
