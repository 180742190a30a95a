/**
 * @file
 * Tasks: operations made of other operations, for building services. A task has one deadline, one
 * cancel and one completion, which comes only after those of all its parts. So it keeps the
 * promises with no care from its author.
 *
 * An operation becomes a part by naming the task in its options. A part has no deadline unless it
 * sets one, and does not count against `max_operations`. When the task ends, its parts are
 * cancelled and new ones are refused with its status. A part yields no event: with no callback, it
 * ends the task if it fails. A part's callback must not wait for its own task.
 */
#ifndef QUIESCE_TASK_H
#define QUIESCE_TASK_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * Runs once, as a callback does, after the callbacks of all parts. It frees @p state, and may
 * change the completion's kind, status, effect, tag, data, sizes and detail. A new kind is
 * QS_EVENT_USER or above: those below are the library's.
 */
typedef void (*qs_finish_function)(qs_worker *worker, void *state, qs_event *completion);

/**
 * Starts a task. It ends by qs_task_end(), its deadline, a cancel, or the end of the association
 * with @p peer, which is not evicted meanwhile. Pass QS_ANY_PEER for no such tie.
 * Takes QS_UNIQUE and QS_SERVICE.
 *
 * @param finish  May be NULL.
 * @retval QS_TIMED_OUT  The options' `deadline_ns` has passed.
 */
QS_API qs_status qs_task(qs_worker *worker, qs_peer peer, qs_finish_function finish, void *state,
                         const qs_op_options *options, qs_op *task);

/**
 * Ends a task with @p status, unless it is ending already. The effect of a failure is unknown
 * unless the finish function says otherwise.
 *
 * @param detail  NULL, or the failure's cause and cure, which is copied.
 * @retval QS_STALE  The completion has been delivered already.
 */
QS_API qs_status qs_task_end(qs_worker *worker, qs_op task, qs_status status, const char *detail);

/**
 * Gives the state of a running task that has this finish function, or NULL. It goes through all
 * operations. With QS_UNIQUE, that lets a service find its one instance on a worker.
 */
QS_API void *qs_task_find(const qs_worker *worker, qs_finish_function finish);

/**
 * Sets a *farewell*, which is the RPC server's to use: for the present association with @p peer, or
 * with QS_ANY_PEER for all that have none of their own. When the worker stops, each peer that has
 * had all its messages gets this too. The tasks that this ends there, as QS_PEER_CLOSED, have it in
 * their completion's `data`. Otherwise that is zero.
 */
QS_API qs_status qs_worker_set_farewell(qs_worker *worker, qs_peer peer, uint8_t farewell);

QS_END_DECLS

#endif
