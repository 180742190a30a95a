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

static qs_status take_memory(struct engine *engine, qs_worker *worker, size_t size, char **address,
                             qs_pool_info *chunk)
{
    void *taken = NULL;

    free_retired(engine, worker);
    qs_status status = qs_alloc(worker, size, &taken);
    if (status == QS_AGAIN && !SLIST_EMPTY(&engine->retired_buffers))
        return refuse(QS_AGAIN, "the pool is full, in part with views that a forked child still "
                                "has; end it, fork before allocating, or raise pool_bytes");
    *address = taken;
    engine->buffer_count += status == QS_OK;
    return status == QS_OK ? qs_pool_query(worker, taken, chunk) : status;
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
    qs_pool_info chunk = QS_INIT(qs_pool_info);
    uint64_t size = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O&", engine_type, &engine, to_u64, &size))
        return NULL;
    struct buffer *buffer = object_new(buffer_type);
    if (!buffer)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = take_memory(engine, turn.worker, size, &buffer->address, &chunk);
    if (turn_end(&turn) != QS_OK) {
        object_free(buffer);
        return raise_refusal(turn.status);
    }
    buffer->engine = (struct engine *)Py_NewRef((PyObject *)engine);
    buffer->size = size;
    if (fork_add_buffer(buffer, &chunk))
        return (PyObject *)buffer;
    Py_DECREF(buffer);
    return PyErr_NoMemory();
}

static void release_holder(PyObject *holder)
{
    struct export *export = PyCapsule_GetPointer(holder, NULL);

    export_release(export);
    free(export);
}

/* Gives an object that keeps the memory exported, for register_region(). */
static PyObject *hold_memory(PyObject *module, PyObject *memory)
{
    struct export *export = malloc(sizeof(*export));
    struct tensor tensor;

    (void)module;
    if (!export)
        return PyErr_NoMemory();
    bool is_exported = tensor_export(memory, false, export, &tensor);
    PyObject *holder = is_exported ? PyCapsule_New(export, NULL, release_holder) : NULL;
    if (is_exported && !holder)
        export_release(export);
    if (!holder)
        free(export);
    return holder;
}

/* The caller keeps the holder until the memory is deregistered. */
static PyObject *register_region(PyObject *module, PyObject *arguments)
{
    struct engine *engine = NULL;
    PyObject *holder = NULL;
    qs_region region = {0};

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O", engine_type, &engine, &holder))
        return NULL;
    const struct export *export = PyCapsule_GetPointer(holder, NULL);
    if (!export)
        return NULL;
    struct turn turn = turn_begin(engine);
    if (turn.status == QS_OK)
        turn.status = qs_register(
            turn.worker, export->span.address, export->span.size,
            &QS_REGION_OPTIONS(.kind = export->is_on_gpu ? QS_MEMORY_CUDA : QS_MEMORY_HOST),
            &region);
    return turn_end(&turn) == QS_OK ? PyLong_FromUnsignedLongLong(region.id)
                                    : raise_refusal(turn.status);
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
                                {"hold", hold_memory, METH_O},
                                {"register", register_region, METH_VARARGS},
                                {"deregister", deregister_region, METH_VARARGS},
                                {0}};

PyType_Spec buffer_spec = {
    "quiesce._native.Buffer", sizeof(struct buffer), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, buffer_free}, {Py_bf_getbuffer, buffer_export}, {0}}};
