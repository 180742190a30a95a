/**
 * @file
 * A *runner* is a worker for threaded programs. The runner's own thread polls the worker. Any other
 * thread may use the worker between qs_runner_enter() and qs_runner_leave(), and is then *entered*.
 * Every function here may be called from any thread, from callbacks, and while entered. A forked
 * child must not use a runner.
 */
#ifndef QUIESCE_RUNNER_H
#define QUIESCE_RUNNER_H

#include <quiesce/event.h>
#include <quiesce/worker.h>

QS_BEGIN_DECLS

/** A worker, the thread that polls it, and a lock. */
typedef struct qs_runner qs_runner;

typedef struct qs_runner_options {
    uint32_t struct_size; /**< sizeof(qs_runner_options). */
    uint32_t reserved;
    const qs_worker_options *worker; /**< May be NULL. */
    /**
     * Receives every event, on the runner's thread. The thread is not entered meanwhile, so this
     * function may take the program's own locks. Operations' callbacks and RPC handlers run on the
     * same thread, but entered. If `on_event` is NULL, events are dropped.
     */
    void (*on_event)(qs_runner *runner, const qs_event *event, void *user);
    void *user;
} qs_runner_options;

#define QS_RUNNER_OPTIONS(...)                                                                     \
    ((qs_runner_options){.struct_size = sizeof(qs_runner_options), __VA_ARGS__})

/**
 * Opens a worker and starts its thread, with every signal masked. The caller must free the runner
 * with qs_runner_free().
 */
QS_API qs_status qs_runner_open(const qs_runner_options *options, qs_runner **runner);

/**
 * Blocks until this thread has sole use of the worker, and gives it in @p worker. Leave soon:
 * nothing is polled meanwhile. Entries nest. Use the runner's functions to wait and to close, not
 * the worker's.
 *
 * @retval QS_CLOSED  The runner is closing, and is not entered.
 */
QS_API qs_status qs_runner_enter(qs_runner *runner, qs_worker **worker);

/** Undoes one qs_runner_enter() that succeeded on this thread. */
QS_API void qs_runner_leave(qs_runner *runner);

/**
 * As qs_await(), but other threads may enter while it blocks. Do not leave the runner or await
 * anything else between starting @p op and this call, or the completion may already have gone to
 * `on_event`. To wait for several operations, make them parts of a task. The operation's own
 * callback never runs.
 */
QS_API qs_status qs_runner_await(qs_runner *runner, qs_op op, qs_event *event);

/**
 * Refuses new entries, ends every operation as QS_CLOSED and closes the worker. Each completion is
 * still delivered, once. Blocks until all that is done, except on the runner's own thread. There
 * the call returns at once, and the close happens when the current callback returns. A thread that
 * calls this while entered may do nothing more with the worker, and must leave.
 *
 * @retval QS_UNCONFIRMED  As qs_worker_close(). The runner is closed.
 * @retval QS_STUCK        As qs_worker_close(). The runner keeps trying.
 */
QS_API qs_status qs_runner_close(qs_runner *runner);

/** Closes the runner, and then frees it. No thread may use it again. NULL is allowed. */
QS_API void qs_runner_free(qs_runner *runner);

QS_END_DECLS

#endif
