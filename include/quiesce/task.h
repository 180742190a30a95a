/**
 * @file
 * Tasks: operations made of other operations, for building services. A task has one deadline, one
 * cancel and one completion, which comes only after those of all its parts. So a task keeps the
 * same guarantees as any operation, with no teardown code from its author.
 *
 * An operation becomes a part by naming the task in its options. A part has no deadline unless it
 * sets one, and does not count against `max_operations`. When the task ends, its parts are
 * cancelled and new ones are refused with its status. A part yields no event. If a part that has no
 * callback fails, the task ends. A part's callback must not wait for its own task.
 */
#ifndef QUIESCE_TASK_H
#define QUIESCE_TASK_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * A task's finish function. It runs once, as a qs_callback does, after the callbacks of all the
 * parts. It is responsible for freeing @p state, and may change the completion's kind, status,
 * effect, tag, data, sizes and detail. A new kind must be QS_EVENT_USER or above: lower kinds are
 * the library's.
 */
typedef void (*qs_finish_function)(qs_worker *worker, void *state, qs_event *completion);

/**
 * Starts a task. It ends by qs_task_end(), its deadline, a cancel, or the end of the association
 * with @p peer, which is not evicted meanwhile. Pass QS_ANY_PEER for a task that is tied to no
 * peer. Takes QS_UNIQUE, QS_SERVICE and QS_RECONNECT.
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
 * Gives the state of a running task that has this finish function, or NULL. The call searches all
 * the worker's operations. With QS_UNIQUE, it lets a service find its one instance on a worker.
 */
QS_API void *qs_task_find(const qs_worker *worker, qs_finish_function finish);

/**
 * Sets a *farewell*: a byte that a stopping worker sends to each peer that has received all its
 * messages. It is meant for the RPC server's use. The byte applies to the current association with
 * @p peer or, with QS_ANY_PEER, to every association that has no farewell of its own.
 *
 * At the peer, tasks that the stop ends as QS_PEER_CLOSED have the farewell in their completion's
 * `data`. With no farewell, `data` is zero.
 */
QS_API qs_status qs_worker_set_farewell(qs_worker *worker, qs_peer peer, uint8_t farewell);

QS_END_DECLS

#endif
