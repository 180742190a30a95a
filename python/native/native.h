/*
 * The extension behind the Python package. Two rules keep the GIL and the runner's lock apart: a
 * thread gives up the GIL before it enters the runner, and nothing that runs entered touches a
 * Python object's count or calls Python.
 */
#ifndef QUIESCE_PYTHON_NATIVE_H
#define QUIESCE_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <quiesce/cache.h>
#include <quiesce/quiesce.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* module.c */

extern PyTypeObject *engine_type, *operation_type, *service_type, *buffer_type, *bell_type;
extern PyType_Spec engine_spec, operation_spec, service_spec, buffer_spec, bell_spec;
extern PyMethodDef engine_functions[], pool_functions[], mailbox_functions[], peer_functions[],
    message_functions[], access_functions[], call_functions[], server_functions[],
    cache_functions[];

#define PRIVATE_TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* The number of forks between the process that loaded the module and this one. */
extern unsigned fork_count;

/* Returns a zeroed object. */
void *object_new(PyTypeObject *type);
void object_free(void *object);
/* Converters for "O&" that refuse what does not fit, as "K" and "I" do not. */
int to_u64(PyObject *number, void *result);
int to_u32(PyObject *number, void *result);
/* The sentence for a refusal that has just happened on this thread. */
const char *refusal_text(qs_status status);
/* Refuses for a reason of the extension's own. `text` is a constant. */
qs_status refuse(qs_status status, const char *text);
/* Raises a refusal, and returns NULL. */
PyObject *raise_refusal(qs_status status);
PyObject *none_or_raise(qs_status status);

/* mailbox.c: what the runner's thread has for Python, which takes it when it is ready. */

struct letter {
    STAILQ_ENTRY(letter) link;
    union {
        qs_event event;
        qs_incoming call;
    };
    char text[QS_TEXT_BYTES];
};

/* It is under the runner's lock. */
struct mailbox {
    STAILQ_HEAD(, letter) letters;
    size_t count;
    LIST_HEAD(, operation) waiters;
};

void mailbox_init(struct mailbox *mailbox);
void mailbox_post(struct mailbox *mailbox, qs_worker *worker, struct letter *letter);
/* Returns the letter, which may be NULL, for the caller to free. */
struct letter *mailbox_remove(struct mailbox *mailbox, struct letter *letter);
void mailbox_empty(struct mailbox *mailbox);
void mailbox_wake(struct mailbox *mailbox, qs_worker *worker, qs_status status);
qs_status mailbox_wait(struct mailbox *mailbox, qs_worker *worker, struct operation *operation);
void mailbox_post_event(qs_runner *runner, const qs_event *event, void *user);

/* engine.c: a runner. Whatever uses it holds a reference to it. */

struct engine {
    PyObject ob_base;
    qs_runner *runner;
    unsigned fork_count;
    /* The rest is under the runner's lock. */
    bool is_closed;
    size_t operation_count;
    size_t buffer_count;
    struct mailbox events;
    struct mailbox calls;
    size_t missed_events; /* Dropped since one was last taken. */
    /* Of the latest server. A closed worker's thread may use them after Python has dropped that. */
    struct method *methods;
};

/* A cache's client or server, or a server for calls. */
struct service {
    PyObject ob_base;
    struct engine *engine;
    void *handle; /* NULL once it is closed. Under the runner's lock. */
    void (*close)(struct service *service, qs_worker *worker);
    qs_op task; /* Waits for calls are its parts, so that a full worker does not refuse them. */
};

/* A turn with the worker, and without the GIL. End it whatever its status. */
struct turn {
    qs_status status;
    qs_worker *worker; /* NULL unless the runner is entered. */
    struct engine *engine;
    PyThreadState *thread;
};

/* Whether the engine is a forked parent's, so that its thread and its pool are not here. */
bool engine_is_inherited(const struct engine *engine);
/* Closes the runner if the engine is closed and its last buffer is gone. Call it entered. */
qs_status engine_close_if_unused(struct engine *engine);
/* The status is QS_OK if the engine is open. A closed one may still be entered, to clean up. */
struct turn turn_begin(struct engine *engine);
/* As turn_begin(), and the service must be open too. */
struct turn service_turn_begin(struct service *service);
qs_status turn_end(struct turn *turn);

struct service *service_new(struct engine *engine, void (*close)(struct service *, qs_worker *));
/* Ends the turn in which the service was opened, and returns it or raises. */
PyObject *service_opened(struct service *service, struct turn *turn);
void service_close(struct service *service, qs_worker *worker);

/* pool.c */

/* In a forked child, puts zeroes where the parent's buffers were. */
void pool_cover_inherited(void);

/* views.c: exports of the caller's buffers, which keep them from being freed or resized. */

struct views {
    struct view_page *pages;
    qs_range *ranges;
    size_t range_count;
    size_t range_capacity;
};

/* Adds a range for a buffer, or for each in a list or tuple. These raise when they return false. */
bool views_add(struct views *views, PyObject *buffers, bool is_written);
/* Adds the one range of a request or a response. */
bool views_add_body(struct views *views, PyObject *body);
/* For each of `rows`, adds that row of every buffer. */
bool views_add_rows(struct views *views, PyObject *buffers, PyObject *rows, bool is_written);
void views_release(struct views *views);

/* bell.c: tells event loops of completions. */

SLIST_HEAD(listeners, listener);

/* Around a fork, and between checking that an operation is pending and bell_listen(). */
void bells_lock(void);
void bells_unlock(void);
/* Call these with the bells locked. The bell must outlive the listener. */
bool bell_listen(PyObject *bell, uint64_t token, struct listeners *listeners);
void bells_ring(struct listeners *listeners);

/* operation.c: it is prepared with the GIL, and started later, entered. */

struct operation;
typedef qs_status (*start_function)(struct operation *operation, qs_worker *worker);

enum operation_state {
    OPERATION_PREPARED,
    OPERATION_PENDING,
    OPERATION_DONE
};

struct operation {
    PyObject ob_base;
    struct engine *engine;
    struct service *service; /* May be NULL. */
    atomic_uint state;

    start_function start;
    /* These run entered, and may be NULL. The default way to stop is qs_cancel(). */
    void (*stop)(struct operation *operation, qs_worker *worker);
    void (*on_completion)(struct operation *operation);

    qs_op_options options;
    qs_peer peer;
    uint64_t tag;
    /* A message, request or lease that it names, or a peer, grant or lease that it makes. */
    uint64_t subject;
    struct views views;
    PyObject *kept; /* A list of objects that must outlive the completion, or NULL. */
    void *room;     /* For whatever else one kind of operation needs. */
    void (*free_room)(void *room);

    qs_op handle;
    qs_event event;
    char detail[QS_TEXT_BYTES];
    struct listeners listeners;
    LIST_ENTRY(operation) in_mailbox;
};

struct operation *operation_new(struct engine *engine, const qs_op_options *options,
                                start_function start);
struct operation *service_operation_new(struct service *service, const qs_op_options *options,
                                        start_function start);
/* These raise when they fail. The room is zeroed. */
bool operation_keep(struct operation *operation, PyObject *object);
void *operation_make_room(struct operation *operation, size_t size);
/* Returns the operation if it was prepared whole, and otherwise drops it. It may be NULL. */
PyObject *operation_prepared(struct operation *operation, bool is_whole);
/* The callback of every operation, which is its `user`. */
void operation_complete(qs_worker *worker, const qs_event *event);

#endif
