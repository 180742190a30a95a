/*
 * The extension behind the Python package. Two rules keep the GIL and the runner's lock apart: a
 * thread gives up the GIL before it enters the runner, and nothing that runs entered touches a
 * Python object's count or calls Python.
 */
#ifndef QUIESCE_PYTHON_NATIVE_H
#define QUIESCE_PYTHON_NATIVE_H

#include "stable_abi.h"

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
    message_functions[], access_functions[], atomic_functions[], page_functions[], call_functions[],
    server_functions[], channel_functions[], cache_functions[], log_functions[];

#define PRIVATE_TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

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

/* log.c */

/* Empties the queue, at the start and in a forked child. */
void log_reset(void);
void log_take_line(void *user, qs_log_level level, const char *text);

/* mailbox.c: what the runner's thread has for Python, which takes it when it is ready. */

struct letter {
    STAILQ_ENTRY(letter) link;
    union {
        qs_event event;
        qs_incoming call;
    };
    uint64_t round; /* Of a call: see backlog.c. */
    char text[QS_TEXT_BYTES];
};

/* It is under the runner's lock. */
struct mailbox {
    STAILQ_HEAD(, letter) letters;
    size_t count;
    bool has_news; /* There is something to do besides the letters, so a wait ends at once. */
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

/* backlog.c: the order of the calls in the engine's mailbox. It is under the runner's lock. */

/* Callers beyond this many share their turns. */
#define BACKLOG_CALLERS 256

struct backlog {
    qs_op task;                            /* The server's. */
    uint64_t round;                        /* Of the call that was taken last. */
    uint64_t last_round;                   /* Of any call, */
    uint64_t last_rounds[BACKLOG_CALLERS]; /* and of each caller's. */
    bool will_sweep;
    bool is_drained; /* So serving ends. */
};

/* The `user` of a method. */
struct method {
    struct engine *engine;
    char name[QS_MAX_METHOD_BYTES + 1];
};

/* The handler of every method, and its `abandoned`, which skips a call that Python has not taken.
 */
void backlog_add(qs_server *server, const qs_incoming *call);
void backlog_drop(qs_server *server, const qs_incoming *call);
/* Returns the next call that still has a caller, or NULL, for the caller to free. */
struct letter *backlog_take(struct engine *engine);

/* engine.c: a runner. Whatever uses it holds a reference to it. */

struct engine {
    PyObject ob_base;
    qs_runner *runner;
    unsigned fork_count;

    /* Threads that copy from a request's memory without the lock, and a sign for them to stop. */
    atomic_uint copier_count;
    atomic_bool stops_copiers;
    /* The rest is under the runner's lock. */
    bool is_closed;
    bool is_finished; /* Its sends are delivered or given up, so the runner may close. */
    LIST_HEAD(, operation) pending;
    size_t buffer_count;
    SLIST_HEAD(, retired_buffer) retired_buffers;
    struct mailbox events;
    struct mailbox calls;
    struct backlog backlog;
    size_t missed_events; /* Dropped since one was last taken. */
    uint64_t told_losses; /* Of the worker's `unconfirmed_sends`, those that Python has heard of. */
    char loss_detail[QS_TEXT_BYTES]; /* Why a peer with unconfirmed sends last went down. */
    /* Of the latest server. A closed worker's thread may use them after Python has dropped that. */
    struct method *methods;
    /* Those that are open. */
    LIST_HEAD(, service) channels;
    qs_server *server;
    qs_cache_server *node;
};

/* A cache's client or server, a server for calls, or a channel. */
struct service {
    PyObject ob_base;
    struct engine *engine;
    void *handle; /* NULL once it is closed. Under the runner's lock. */
    void (*close)(struct service *service, qs_worker *worker);
    qs_op task; /* Waits for calls are its parts, so that a full worker does not refuse them. */
    LIST_ENTRY(service) in_channels;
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
/* The status is QS_OK if the engine is open. A closed one may still be entered, to clean up. */
struct turn turn_begin(struct engine *engine);
/* As turn_begin(), and the service must be open too. */
struct turn service_turn_begin(struct service *service);
qs_status turn_end(struct turn *turn);

struct service *service_new(struct engine *engine, void (*close)(struct service *, qs_worker *));
/* Ends the turn in which the service was opened, and returns it or raises. */
PyObject *service_opened(struct service *service, struct turn *turn);
/* Gives the bytes of `stats`, once `query` has filled it for the service in the arguments. */
PyObject *service_query(PyObject *arguments, qs_status (*query)(void *handle, void *stats),
                        void *stats, Py_ssize_t size);
void service_close(struct service *service, qs_worker *worker);

/* close.c */

PyObject *engine_stop(PyObject *self, PyObject *unused);
PyObject *engine_finish(PyObject *self, PyObject *unused);
void engine_free(PyObject *self);
/* Closes the runner if the engine is finished and its last buffer is gone. Call it entered. */
void engine_close_if_unused(struct engine *engine);
/* Python is about to hear of this many unconfirmed messages, so the close need not tell again. */
void engine_tell_of_losses(struct engine *engine, qs_worker *worker, uint64_t count);

/* server.c: call it entered, before anything that frees the requests of a server. */
void requests_stop_copying(struct engine *engine);

/* messages.c: deals with a message that a claim or a receive still has when it is collected. */
void message_let_go(struct operation *operation);

/* pool.c */

#define POOL_PAGE_BYTES 4096

/* A run of this process's forks, by their numbers, which start at 1. */
struct forks {
    uint64_t first;
    uint64_t last;
};

/* Every view holds a reference, so the memory goes back only after the last. */
struct buffer {
    PyObject ob_base;
    struct engine *engine;
    char *address;
    size_t size;
    struct chunk *chunk;
    struct forks shared; /* Their children see this very memory, and not a copy. */
    TAILQ_ENTRY(buffer) link;
};

/* Forgets the buffers that were kept for children. The pool is gone. */
void pool_forget_retired(struct engine *engine);

/* fork.c */

/* The number of forks between the process that loaded the module and this one. */
extern unsigned fork_count;

/* Returns false if out of memory. */
bool fork_watch(void);
/* Returns false if out of memory. */
bool fork_add_buffer(struct buffer *buffer, const qs_pool_info *chunk);
void fork_remove_buffer(struct buffer *buffer);
/* Whether a child of one of these forks may still be running. */
bool fork_has_child_among(struct forks forks);

/* tensor.c: an export of a buffer or a DLPack tensor, which keeps it from being freed. */

#define TENSOR_MAX_AXES 64

/* A Py_buffer may point into itself, so this never moves. */
struct export
{
    Py_buffer buffer;
    PyObject *capsule; /* In its place. */
    qs_range span;     /* From the first byte to the last. */
    bool is_on_gpu;
};

/* Where a tensor's bytes lie. */
struct tensor {
    char *address;
    uint64_t item_bytes;
    int axis_count;
    qs_repeat axes[TENSOR_MAX_AXES]; /* Outermost first. A count of zero means none here. */
    bool is_in_memory_order;         /* It is a buffer in Fortran's order, and counts as it lies. */
};

/* These raise when they return false. A failed export needs no release. */
bool tensor_export(PyObject *object, bool is_written, struct export *export, struct tensor *tensor);
void export_release(struct export *export);
/* Joins the axes from `first` on wherever they are contiguous. Returns the size of a run. */
uint64_t tensor_simplify(struct tensor *tensor, int first);
/* Describes it as pages along its first axis. */
bool tensor_to_array(struct tensor *tensor, size_t number, qs_array *array);

/* views.c: the memory of one operation. */

struct view {
    STAILQ_ENTRY(view) link;
    struct export export;
    size_t range_count;
    qs_region region; /* That was made for it, or zero. */
};

/* It has ranges or arrays. All zeros is an empty one. */
struct views {
    STAILQ_HEAD(, view) all;
    bool has_gpu_memory;
    qs_range *ranges;
    size_t range_count;
    size_t range_capacity;
    qs_array *arrays;
    size_t array_count;
};

/* Adds the runs of a buffer, or of each in a list or tuple. These raise when they return false. */
bool views_add(struct views *views, PyObject *buffers, bool is_written);
/* Adds the one range of a request or a response. */
bool views_add_body(struct views *views, PyObject *body);
/* Gives it arrays: one buffer, or each in a list or tuple. */
bool views_set_arrays(struct views *views, PyObject *buffers, bool is_written, bool is_paged);
/*
 * These two run entered. They register GPU memory, and end that. A grant lasts long enough to be
 * worth pinning for NICs. Any other operation's is staged, unless the program has registered it.
 */
qs_status views_register(struct views *views, qs_worker *worker, bool is_for_grant);
void views_deregister(struct views *views, qs_worker *worker);
void views_release(struct views *views);

/* pages.c */

/* Reads a list of indexes, which must be below the page count of each of the views' arrays. */
bool read_indexes(PyObject *list, const struct views *views, uint32_t *indexes);

/* access.c: a converter for "O&" from the bytes of an imported grant to a qs_remote. */
int to_remote(PyObject *imported, void *remote);

/* bell.c: tells event loops of completions. */

SLIST_HEAD(listeners, listener);

/* Around a fork, and between checking that an operation is pending and bell_listen(). */
void bells_lock(void);
void bells_unlock(void);
/* Call these with the bells locked. The bell must outlive the listener. */
bool bell_listen(PyObject *bell, uint64_t token, struct listeners *listeners);
void bells_ring(struct listeners *listeners);
void bells_close_inherited(void);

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
    void (*on_completion)(struct operation *operation, qs_worker *worker);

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
    LIST_ENTRY(operation) in_engine;
    bool is_grant;
    bool is_closed_out; /* It was cancelled because its peer is closing. */
};

struct operation *operation_new(struct engine *engine, const qs_op_options *options,
                                start_function start);
struct operation *service_operation_new(struct service *service, const qs_op_options *options,
                                        start_function start);
/* A converter for "O&" that adds QS_FAIL_FAST to a qs_op_options if the object is true. */
int to_fail_fast(PyObject *choice, void *options);
/* Has its timeout count from now, for one that takes long to prepare. */
void operation_start_clock(struct operation *operation);
/* These raise when they fail. The room is zeroed. */
bool operation_keep(struct operation *operation, PyObject *object);
void *operation_make_room(struct operation *operation, size_t size);
/* Makes another operation its room, and keeps that. */
bool operation_borrow_room(struct operation *operation, struct operation *other);
/* Returns the operation if it was prepared whole, and otherwise drops it. It may be NULL. */
PyObject *operation_prepared(struct operation *operation, bool is_whole);
/* The callback of every operation, which is its `user`. */
void operation_complete(qs_worker *worker, const qs_event *event);

#endif
