/* A runner's life, and turns with its worker. */
#include "native.h"

#include <time.h>

#define STUCK_AFTER_NS (15 * QS_SECOND)

bool engine_is_inherited(const struct engine *engine)
{
    return engine->fork_count != fork_count;
}

struct turn turn_begin(struct engine *engine)
{
    struct turn turn = {.engine = engine, .thread = PyEval_SaveThread()};

    if (engine_is_inherited(engine))
        turn.status = refuse(QS_CLOSED, "the worker is the parent process's; open another here");
    else if (qs_runner_enter(engine->runner, &turn.worker) != QS_OK || engine->is_closed)
        turn.status = refuse(QS_CLOSED, "the worker is closed; open another");
    else
        turn.status = refuse(QS_OK, NULL);
    return turn;
}

struct turn service_turn_begin(struct service *service)
{
    struct turn turn = turn_begin(service->engine);

    if (turn.status == QS_OK && !service->handle)
        turn.status = refuse(QS_CLOSED, "that client or server is closed; open another");
    return turn;
}

qs_status turn_end(struct turn *turn)
{
    if (turn->worker)
        qs_runner_leave(turn->engine->runner);
    PyEval_RestoreThread(turn->thread);
    return turn->status;
}

qs_status engine_close_if_unused(struct engine *engine)
{
    return engine->is_closed && engine->buffer_count == 0 ? qs_runner_close(engine->runner) : QS_OK;
}

static qs_status await_completions(struct turn *turn)
{
    struct engine *engine = turn->engine;
    uint64_t until_ns = qs_now_ns() + STUCK_AFTER_NS;

    while (engine->operation_count > 0) {
        if (qs_now_ns() > until_ns)
            return refuse(QS_STUCK, qs_status_text(QS_STUCK));
        qs_runner_leave(engine->runner);
        nanosleep(&(struct timespec){.tv_nsec = 200 * QS_US}, NULL);
        turn->worker = NULL;
        if (qs_runner_enter(engine->runner, &turn->worker) != QS_OK)
            return qs_runner_close(engine->runner);
    }
    return QS_OK;
}

/* Closing the runner unmaps the pool, so while Python has buffers the worker only stops. */
static PyObject *engine_close(PyObject *self, PyObject *unused)
{
    struct engine *engine = (struct engine *)self;

    (void)unused;
    if (engine_is_inherited(engine))
        Py_RETURN_NONE;
    struct turn turn = turn_begin(engine);
    refuse(QS_OK, NULL);
    if (turn.worker) {
        engine->is_closed = true;
        qs_worker_stop(turn.worker);
    }
    turn.status = turn.worker && engine->buffer_count > 0 ? await_completions(&turn)
                                                          : qs_runner_close(engine->runner);
    return none_or_raise(turn_end(&turn));
}

/* A runner that is stuck still posts events to its engine, which therefore stays. */
static void engine_free(PyObject *self)
{
    struct engine *engine = (struct engine *)self;

    if (!engine_is_inherited(engine)) {
        PyThreadState *thread = PyEval_SaveThread();
        bool is_stuck = qs_runner_close(engine->runner) != QS_OK;

        qs_runner_free(engine->runner);
        PyEval_RestoreThread(thread);
        if (is_stuck)
            return;
        mailbox_empty(&engine->events);
        mailbox_empty(&engine->calls);
        free(engine->methods);
    }
    object_free(engine);
}

static PyObject *open_engine(PyObject *module, PyObject *arguments)
{
    qs_worker_options options = QS_WORKER_OPTIONS();
    Py_ssize_t key_size = 0;
    PyObject *key_file = NULL;
    int no_auth = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "pO&O&O&O&O&O&O&z#O", &no_auth, to_u64, &options.timeout_ns,
                          to_u64, &options.peer_timeout_ns, to_u64, &options.lane_timeout_ns,
                          to_u64, &options.spin_ns, to_u64, &options.pool_bytes, to_u32,
                          &options.max_operations, to_u32, &options.max_peers, &options.key,
                          &key_size, &key_file) ||
        (key_file != Py_None && !PyArg_Parse(key_file, "y", &options.key_file)))
        return NULL;
    options.flags = no_auth ? QS_NO_AUTH : 0;
    struct engine *engine = object_new(engine_type);
    if (!engine)
        return NULL;
    options.key_size = (size_t)key_size;
    engine->fork_count = fork_count;
    mailbox_init(&engine->events);
    mailbox_init(&engine->calls);

    PyThreadState *thread = PyEval_SaveThread();
    qs_status status = qs_runner_open(
        &QS_RUNNER_OPTIONS(.worker = &options, .on_event = mailbox_post_event, .user = engine),
        &engine->runner);
    PyEval_RestoreThread(thread);
    if (status == QS_OK)
        return (PyObject *)engine;
    object_free(engine);
    return raise_refusal(refuse(status, NULL));
}

static PyObject *engine_listen(PyObject *self, PyObject *arguments)
{
    char bound[QS_ADDRESS_BYTES];
    const char *address = NULL;

    if (!PyArg_ParseTuple(arguments, "s", &address))
        return NULL;
    struct turn turn = turn_begin((struct engine *)self);
    if (turn.status == QS_OK)
        turn.status = qs_listen(turn.worker, address, bound);
    return turn_end(&turn) == QS_OK ? PyUnicode_FromString(bound) : raise_refusal(turn.status);
}

static PyObject *engine_query(PyObject *self, PyObject *unused)
{
    qs_worker_stats stats = QS_INIT(qs_worker_stats);
    struct turn turn = turn_begin((struct engine *)self);

    (void)unused;
    if (turn.status == QS_OK)
        turn.status = qs_worker_query(turn.worker, &stats);
    return turn_end(&turn) == QS_OK ? PyBytes_FromStringAndSize((char *)&stats, sizeof(stats))
                                    : raise_refusal(turn.status);
}

PyMethodDef engine_functions[] = {{"open_engine", open_engine, METH_VARARGS}, {0}};

static PyMethodDef engine_methods[] = {{"close", engine_close, METH_NOARGS},
                                       {"listen", engine_listen, METH_VARARGS},
                                       {"query", engine_query, METH_NOARGS},
                                       {0}};

PyType_Spec engine_spec = {
    "quiesce._native.Engine", sizeof(struct engine), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, engine_free}, {Py_tp_methods, engine_methods}, {0}}};
