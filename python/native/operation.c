/* An operation from its start to its completion, before which it never lets go of its buffers. */
#include "native.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

/* A signal that another thread took, or that came just before the sleep, does not end it. */
#define SIGNAL_CHECK_NS (100 * QS_MS)

struct operation *operation_new(struct engine *engine, const qs_op_options *options,
                                start_function start)
{
    struct operation *operation = object_new(operation_type);

    if (!operation)
        return NULL;
    operation->engine = (struct engine *)Py_NewRef((PyObject *)engine);
    operation->start = start;
    operation->free_room = free;
    operation->options = *options;
    operation->options.callback = operation_complete;
    operation->options.user = operation;
    return operation;
}

struct operation *service_operation_new(struct service *service, const qs_op_options *options,
                                        start_function start)
{
    struct operation *operation = operation_new(service->engine, options, start);

    if (operation)
        operation->service = (struct service *)Py_NewRef((PyObject *)service);
    return operation;
}

int to_fail_fast(PyObject *choice, void *options)
{
    int is_chosen = PyObject_IsTrue(choice);

    if (is_chosen > 0)
        ((qs_op_options *)options)->flags |= QS_FAIL_FAST;
    return is_chosen >= 0;
}

void operation_start_clock(struct operation *operation)
{
    uint64_t timeout_ns = operation->options.timeout_ns;

    if (timeout_ns != 0 && timeout_ns != QS_FOREVER)
        operation->options.deadline_ns = qs_now_ns() + timeout_ns;
}

bool operation_keep(struct operation *operation, PyObject *object)
{
    if (!operation->kept)
        operation->kept = PyList_New(0);
    return operation->kept && PyList_Append(operation->kept, object) == 0;
}

void *operation_make_room(struct operation *operation, size_t size)
{
    operation->room = calloc(1, size);
    return operation->room ? operation->room : PyErr_NoMemory();
}

static void leave_room(void *room)
{
    (void)room;
}

bool operation_borrow_room(struct operation *operation, struct operation *other)
{
    operation->room = other;
    operation->free_room = leave_room;
    return operation_keep(operation, (PyObject *)other);
}

PyObject *operation_prepared(struct operation *operation, bool is_whole)
{
    if (is_whole)
        return (PyObject *)operation;
    Py_XDECREF((PyObject *)operation);
    return NULL;
}

static void record(struct operation *operation, const qs_event *event)
{
    operation->event = *event;
    (void)snprintf(operation->detail, sizeof(operation->detail), "%s",
                   event->detail ? event->detail : "");
}

/* Once it is done another thread may free it. Waking a futex does not touch its memory. */
static void announce(struct operation *operation)
{
    bells_lock();
    bells_ring(&operation->listeners);
    atomic_store(&operation->state, OPERATION_DONE);
    bells_unlock();
    syscall(SYS_futex, &operation->state, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void operation_complete(qs_worker *worker, const qs_event *event)
{
    struct operation *operation = event->user;

    record(operation, event);
    views_deregister(&operation->views, worker);
    if (operation->on_completion)
        operation->on_completion(operation, worker);
    if (operation->is_closed_out && event->status == QS_CANCELLED) {
        operation->event.status = QS_CLOSED;
        (void)snprintf(operation->detail, sizeof(operation->detail), "%s",
                       qs_status_text(QS_CLOSED));
    }
    LIST_REMOVE(operation, in_engine);
    announce(operation);
}

/* In a forked child nothing runs, so nothing is pending. */
static bool is_pending(const struct operation *operation)
{
    return atomic_load(&operation->state) == OPERATION_PENDING &&
           !engine_is_inherited(operation->engine);
}

/* A refusal becomes a completion with no effect. The caller ends the turn. */
static struct turn start(struct operation *operation)
{
    atomic_store(&operation->state, OPERATION_PENDING);
    struct turn turn =
        operation->service ? service_turn_begin(operation->service) : turn_begin(operation->engine);

    if (turn.status == QS_OK) {
        LIST_INSERT_HEAD(&operation->engine->pending, operation, in_engine);
        operation->options.flags |= operation->views.has_gpu_memory ? QS_AFTER_STREAM : 0;
        turn.status = views_register(&operation->views, turn.worker, operation->is_grant);
        if (turn.status == QS_OK)
            turn.status = operation->start(operation, turn.worker);
        if (turn.status != QS_OK) {
            views_deregister(&operation->views, turn.worker);
            LIST_REMOVE(operation, in_engine);
        }
    }
    if (turn.status != QS_OK) {
        record(operation, &(qs_event){.status = turn.status,
                                      .effect = QS_EFFECT_NONE,
                                      .detail = refusal_text(turn.status)});
        announce(operation);
    }
    return turn;
}

/* Ends a turn if there is one, and sleeps until the completion, a signal or the next check. */
static void doze(struct operation *operation, struct turn *turn)
{
    const struct timespec limit = {.tv_nsec = SIGNAL_CHECK_NS};
    PyThreadState *thread = turn ? turn->thread : PyEval_SaveThread();

    if (turn && turn->worker)
        qs_runner_leave(operation->engine->runner);
    syscall(SYS_futex, &operation->state, FUTEX_WAIT_PRIVATE, OPERATION_PENDING, &limit);
    PyEval_RestoreThread(thread);
}

/* A closed worker has stopped its operations already, but for closes that are still delivering. */
static void cancel(struct operation *operation)
{
    if (!is_pending(operation))
        return;
    struct turn turn = turn_begin(operation->engine);
    if (turn.worker && is_pending(operation)) {
        if (!operation->stop)
            qs_cancel(turn.worker, operation->handle);
        else if (turn.status == QS_OK)
            operation->stop(operation, turn.worker);
    }
    turn_end(&turn);
}

/* No signal ends this wait: its handler runs afterwards. */
static void settle(struct operation *operation)
{
    cancel(operation);
    while (is_pending(operation))
        doze(operation, NULL);
    views_release(&operation->views);
    Py_CLEAR(operation->kept);
}

static bool check_prepared(const struct operation *operation)
{
    if (atomic_load(&operation->state) == OPERATION_PREPARED)
        return true;
    PyErr_SetString(PyExc_RuntimeError, "the operation has started already");
    return false;
}

/* Starting and waiting are one call, so that no exception can come between them. */
static PyObject *run_method(PyObject *self, PyObject *unused)
{
    struct operation *operation = (struct operation *)self;

    (void)unused;
    if (!check_prepared(operation))
        return NULL;
    struct turn turn = start(operation);
    doze(operation, &turn);
    while (is_pending(operation) && PyErr_CheckSignals() == 0 && is_pending(operation))
        doze(operation, NULL);
    settle(operation);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *start_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    if (!check_prepared((struct operation *)self))
        return NULL;
    struct turn turn = start((struct operation *)self);
    return PyBool_FromLong(turn_end(&turn) == QS_OK);
}

static PyObject *cancel_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    cancel((struct operation *)self);
    Py_RETURN_NONE;
}

static PyObject *settle_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    settle((struct operation *)self);
    Py_RETURN_NONE;
}

static PyObject *notify_method(PyObject *self, PyObject *arguments)
{
    struct operation *operation = (struct operation *)self;
    PyObject *bell = NULL;
    uint64_t token = 0;

    if (!PyArg_ParseTuple(arguments, "O!O&", bell_type, &bell, to_u64, &token) ||
        !operation_keep(operation, bell))
        return NULL;
    bells_lock();
    bool waits = is_pending(operation);
    bool has_failed = waits && !bell_listen(bell, token, &operation->listeners);
    bells_unlock();
    return has_failed ? PyErr_NoMemory() : PyBool_FromLong(waits);
}

static PyObject *pending_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(is_pending((struct operation *)self));
}

static PyObject *subject_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromUnsignedLongLong(((struct operation *)self)->subject);
}

static PyObject *completion_method(PyObject *self, PyObject *unused)
{
    struct operation *operation = (struct operation *)self;
    const qs_event *event = &operation->event;

    (void)unused;
    if (atomic_load(&operation->state) != OPERATION_DONE)
        return raise_refusal(refuse(QS_CLOSED, "the operation does not run in this process"));
    return Py_BuildValue("iisKKKKKK", event->status, event->effect, operation->detail,
                         event->peer.id, event->tag, event->data, event->size,
                         event->attachment_size, event->arrays);
}

static void operation_free(PyObject *self)
{
    struct operation *operation = (struct operation *)self;

    settle(operation);
    message_let_go(operation);
    /* A fork may have caught the runner's thread half way through the room. */
    if (!engine_is_inherited(operation->engine))
        operation->free_room(operation->room);
    Py_XDECREF((PyObject *)operation->service);
    Py_DECREF(operation->engine);
    object_free(operation);
}

static PyMethodDef methods[] = {{"run", run_method, METH_NOARGS},
                                {"start", start_method, METH_NOARGS},
                                {"cancel", cancel_method, METH_NOARGS},
                                {"settle", settle_method, METH_NOARGS},
                                {"notify", notify_method, METH_VARARGS},
                                {"is_pending", pending_method, METH_NOARGS},
                                {"subject", subject_method, METH_NOARGS},
                                {"completion", completion_method, METH_NOARGS},
                                {0}};

PyType_Spec operation_spec = {
    "quiesce._native.Operation", sizeof(struct operation), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, operation_free}, {Py_tp_methods, methods}, {0}}};
