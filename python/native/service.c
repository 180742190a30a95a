/* The life of a client or a server. Closing the worker closes those that are left. */
#include "native.h"

struct service *service_new(struct engine *engine, void (*close)(struct service *, qs_worker *))
{
    struct service *service = object_new(service_type);

    if (service) {
        service->engine = (struct engine *)Py_NewRef((PyObject *)engine);
        service->close = close;
    }
    return service;
}

PyObject *service_opened(struct service *service, struct turn *turn)
{
    if (turn_end(turn) == QS_OK)
        return (PyObject *)service;
    raise_refusal(turn->status);
    Py_DECREF(service);
    return NULL;
}

void service_close(struct service *service, qs_worker *worker)
{
    if (service->handle == service->engine->server)
        service->engine->server = NULL;
    if (service->handle == service->engine->node)
        service->engine->node = NULL;
    if (service->handle)
        service->close(service, worker);
    service->handle = NULL;
}

static void close_in_turn(struct service *service)
{
    struct turn turn = turn_begin(service->engine);

    if (turn.status == QS_OK)
        service_close(service, turn.worker);
    turn_end(&turn);
}

static PyObject *close_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    close_in_turn((struct service *)self);
    Py_RETURN_NONE;
}

static void service_free(PyObject *self)
{
    struct service *service = (struct service *)self;

    close_in_turn(service);
    Py_DECREF(service->engine);
    object_free(service);
}

static PyMethodDef methods[] = {{"close", close_method, METH_NOARGS}, {0}};

PyType_Spec service_spec = {
    "quiesce._native.Service", sizeof(struct service), 0, PRIVATE_TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, service_free}, {Py_tp_methods, methods}, {0}}};

PyObject *service_query(PyObject *arguments, qs_status (*query)(void *handle, void *stats),
                        void *stats, Py_ssize_t size)
{
    struct service *service = NULL;

    if (!PyArg_ParseTuple(arguments, "O!", service_type, &service))
        return NULL;
    struct turn turn = service_turn_begin(service);
    if (turn.status == QS_OK)
        turn.status = query(service->handle, stats);
    return turn_end(&turn) == QS_OK ? PyBytes_FromStringAndSize(stats, size)
                                    : raise_refusal(turn.status);
}
