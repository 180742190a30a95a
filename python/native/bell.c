/* A descriptor that an event loop watches, and the tokens of the operations that have rung it. */
#include "native.h"

#include <pthread.h>
#include <sys/eventfd.h>

struct listener {
    SLIST_ENTRY(listener) link;
    struct bell *bell;
    uint64_t token;
};

struct bell {
    PyObject ob_base;
    int fd;
    struct listeners rung;
    LIST_ENTRY(bell) link;
};

/* Its holder waits for nothing else, so it may be taken with the GIL or the runner's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, bell) bells;

void bells_lock(void)
{
    pthread_mutex_lock(&lock);
}

void bells_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool bell_listen(PyObject *bell, uint64_t token, struct listeners *listeners)
{
    struct listener *listener = malloc(sizeof(*listener));

    if (!listener)
        return false;
    *listener = (struct listener){.bell = (struct bell *)bell, .token = token};
    SLIST_INSERT_HEAD(listeners, listener, link);
    return true;
}

void bells_ring(struct listeners *listeners)
{
    while (!SLIST_EMPTY(listeners)) {
        struct listener *listener = SLIST_FIRST(listeners);
        struct bell *bell = listener->bell;

        SLIST_REMOVE_HEAD(listeners, link);
        if (SLIST_EMPTY(&bell->rung))
            eventfd_write(bell->fd, 1);
        SLIST_INSERT_HEAD(&bell->rung, listener, link);
    }
}

void bells_close_inherited(void)
{
    for (struct bell *bell = LIST_FIRST(&bells); bell; bell = LIST_NEXT(bell, link)) {
        close(bell->fd);
        bell->fd = -1;
    }
}

/* Returns the tokens of what has completed since the last call, newest first. */
static PyObject *bell_take(PyObject *self, PyObject *unused)
{
    struct bell *bell = (struct bell *)self;
    PyObject *tokens = PyList_New(0);
    eventfd_t count = 0;

    (void)unused;
    bells_lock();
    struct listener *listener = SLIST_FIRST(&bell->rung);
    SLIST_INIT(&bell->rung);
    eventfd_read(bell->fd, &count);
    bells_unlock();
    while (listener) {
        struct listener *next = SLIST_NEXT(listener, link);
        PyObject *token = tokens ? PyLong_FromUnsignedLongLong(listener->token) : NULL;

        if (!token || PyList_Append(tokens, token) != 0)
            Py_CLEAR(tokens);
        Py_XDECREF(token);
        free(listener);
        listener = next;
    }
    return tokens;
}

static PyObject *bell_fileno(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(((struct bell *)self)->fd);
}

static PyObject *bell_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    struct bell *bell = object_new(type);

    (void)arguments;
    (void)keywords;
    if (!bell)
        return NULL;
    bells_lock();
    LIST_INSERT_HEAD(&bells, bell, link);
    bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bells_unlock();
    if (bell->fd >= 0)
        return (PyObject *)bell;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(bell);
    return NULL;
}

static void bell_free(PyObject *self)
{
    struct bell *bell = (struct bell *)self;

    while (!SLIST_EMPTY(&bell->rung)) {
        struct listener *listener = SLIST_FIRST(&bell->rung);

        SLIST_REMOVE_HEAD(&bell->rung, link);
        free(listener);
    }
    bells_lock();
    LIST_REMOVE(bell, link);
    close(bell->fd);
    bells_unlock();
    object_free(bell);
}

static PyMethodDef methods[] = {
    {"take", bell_take, METH_NOARGS}, {"fileno", bell_fileno, METH_NOARGS}, {0}};

PyType_Spec bell_spec = {
    "quiesce._native.Bell", sizeof(struct bell), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, bell_new}, {Py_tp_dealloc, bell_free}, {Py_tp_methods, methods}, {0}}};
