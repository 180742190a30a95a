/* Opening a runner, and turns with its worker. */
#include "native.h"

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

static PyObject *open_engine(PyObject *module, PyObject *arguments)
{
    qs_worker_options options = QS_WORKER_OPTIONS(.log = log_take_line);
    Py_ssize_t key_size = 0;
    PyObject *key_file = NULL;
    int no_auth = 0;
    int fails_fast = 0;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "ppO&O&O&O&O&O&O&O&z#OI", &no_auth, &fails_fast, to_u64,
                          &options.linger_ns, to_u64, &options.timeout_ns, to_u64,
                          &options.peer_timeout_ns, to_u64, &options.lane_timeout_ns, to_u64,
                          &options.spin_ns, to_u64, &options.pool_bytes, to_u32,
                          &options.max_operations, to_u32, &options.max_peers, &options.key,
                          &key_size, &key_file, &options.encryption) ||
        (key_file != Py_None && !PyArg_Parse(key_file, "y", &options.key_file)))
        return NULL;
    options.flags = (no_auth ? QS_NO_AUTH : 0U) | (fails_fast ? QS_ALWAYS_FAIL_FAST : 0U);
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

static int compare_addresses(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t) * (struct engine *const *)a;
    uintptr_t second = (uintptr_t) * (struct engine *const *)b;

    return (first > second) - (first < second);
}

/* Runners are entered in one order, so that two such calls cannot wait for each other. */
static qs_status listen_in_turn(struct engine **engines, unsigned count, const char *address,
                                char *bound)
{
    qs_worker *workers[QS_MAX_SHARING_WORKERS];
    qs_status status = refuse(QS_OK, NULL);
    unsigned entered = 0;

    qsort(engines, count, sizeof(struct engine *), compare_addresses);
    while (entered < count && status == QS_OK) {
        struct engine *engine = engines[entered];
        bool is_entered = !engine_is_inherited(engine) &&
                          qs_runner_enter(engine->runner, &workers[entered]) == QS_OK;

        entered += is_entered;
        if (!is_entered || engine->is_closed)
            status = refuse(QS_CLOSED, "one of the workers is closed; open another");
    }
    if (status == QS_OK)
        status = qs_listen_shared(workers, count, address, NULL, bound);
    while (entered > 0)
        qs_runner_leave(engines[--entered]->runner);
    return status;
}

static PyObject *listen_shared(PyObject *module, PyObject *arguments)
{
    struct engine *engines[QS_MAX_SHARING_WORKERS];
    char bound[QS_ADDRESS_BYTES];
    const char *address = NULL;
    PyObject *given = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!s", &PyTuple_Type, &given, &address))
        return NULL;
    Py_ssize_t count = PyTuple_Size(given);
    if (count < 1 || count > QS_MAX_SHARING_WORKERS)
        return raise_refusal(refuse(QS_INVALID, "from 1 to 256 workers can share an address"));
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(given, i), "O!", engine_type, &engines[i]))
            return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    qs_status status = listen_in_turn(engines, (unsigned)count, address, bound);
    PyEval_RestoreThread(thread);
    return status == QS_OK ? PyUnicode_FromString(bound) : raise_refusal(status);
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

/* With None it reads the key file again. */
static PyObject *engine_set_key(PyObject *self, PyObject *arguments)
{
    const char *key = NULL;
    Py_ssize_t size = 0;

    if (!PyArg_ParseTuple(arguments, "z#", &key, &size))
        return NULL;
    struct turn turn = turn_begin((struct engine *)self);
    if (turn.status == QS_OK)
        turn.status = key ? qs_worker_set_key(turn.worker, key, (size_t)size)
                          : qs_worker_reload_key(turn.worker);
    return none_or_raise(turn_end(&turn));
}

static PyObject *engine_metrics(PyObject *self, PyObject *unused)
{
    struct engine *engine = (struct engine *)self;
    struct turn turn = turn_begin(engine);
    qs_metrics *metrics = NULL;
    const char *text = NULL;

    (void)unused;
    if (turn.status == QS_OK && (turn.status = qs_metrics_open(&metrics)) == QS_OK) {
        if (engine->node)
            qs_metrics_add_cache_server(metrics, engine->node);
        if (engine->server)
            qs_metrics_add_server(metrics, engine->server);
        for (const struct service *channel = LIST_FIRST(&engine->channels); channel;
             channel = LIST_NEXT(channel, in_channels))
            qs_metrics_add_channel(metrics, channel->handle);
        qs_metrics_add_worker(metrics, turn.worker);
        turn.status = qs_metrics_text(metrics, &text);
    }
    PyObject *page =
        turn_end(&turn) == QS_OK ? PyUnicode_FromString(text) : raise_refusal(turn.status);
    qs_metrics_close(metrics);
    return page;
}

PyMethodDef engine_functions[] = {{"open_engine", open_engine, METH_VARARGS},
                                  {"listen_shared", listen_shared, METH_VARARGS},
                                  {0}};

static PyMethodDef engine_methods[] = {{"stop", engine_stop, METH_NOARGS},
                                       {"finish", engine_finish, METH_NOARGS},
                                       {"listen", engine_listen, METH_VARARGS},
                                       {"query", engine_query, METH_NOARGS},
                                       {"set_key", engine_set_key, METH_VARARGS},
                                       {"metrics", engine_metrics, METH_NOARGS},
                                       {0}};

PyType_Spec engine_spec = {
    "quiesce._native.Engine", sizeof(struct engine), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, engine_free}, {Py_tp_methods, engine_methods}, {0}}};
