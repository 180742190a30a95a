/**
 * @file
 * A *group* is several runners (see qs_runner) that serve one address, for a server on many cores.
 * Every function here may be called from any thread, from callbacks, and while the thread has
 * entered a runner. A forked child must not use a group.
 */
#ifndef QUIESCE_GROUP_H
#define QUIESCE_GROUP_H

#include <quiesce/rpc.h>
#include <quiesce/runner.h>

QS_BEGIN_DECLS

/** Runners that open, listen and close together. They are numbered from zero. */
typedef struct qs_group qs_group;

typedef struct qs_group_options {
    uint32_t struct_size;            /**< sizeof(qs_group_options). */
    uint32_t count;                  /**< Default 1, at most QS_MAX_SHARING_WORKERS. */
    const qs_runner_options *runner; /**< For each runner, so limits add up. May be NULL. */
} qs_group_options;

#define QS_GROUP_OPTIONS(...)                                                                      \
    ((qs_group_options){.struct_size = sizeof(qs_group_options), __VA_ARGS__})

/**
 * Opens a group, which the caller must free with qs_group_free(). If it has several runners, and
 * the process may use the CPUs and memory of several NUMA nodes, the workers are assigned to those
 * nodes in turn. No nodes are assigned if the options set a `numa_node`, or if the calling thread
 * has a memory policy, as under `numactl --membind`.
 */
QS_API qs_status qs_group_open(const qs_group_options *options, qs_group **group);

/**
 * Returns a runner, or NULL past the last. The caller may close it, but only the group frees it.
 */
QS_API qs_runner *qs_group_runner(qs_group *group, unsigned number);

/**
 * Enters every runner, and stores their `count` workers in @p workers, in order. Entries nest. If
 * this thread has already entered only some of the runners, other threads may take a turn in those
 * while this call blocks.
 *
 * @retval QS_CLOSED  A runner is closing, and none is entered.
 */
QS_API qs_status qs_group_enter(qs_group *group, qs_worker **workers);

/** Undoes one qs_group_enter() that succeeded on this thread. */
QS_API void qs_group_leave(qs_group *group);

/**
 * qs_server_open() on each worker, or on none if one fails. It is needed only to set options, and
 * must come before qs_group_method(). The group closes the servers.
 */
QS_API qs_status qs_group_serve(qs_group *group, const qs_server_options *options);

/**
 * qs_server_method() for each worker's server, which it opens if need be. The handler runs on all
 * the group's threads at once, with the same `user`.
 */
QS_API qs_status qs_group_method(qs_group *group, const char *name, qs_handler handler,
                                 const qs_method_options *options);

/** Gives a worker's server, to use while its runner is entered, or NULL if there is none. */
QS_API qs_server *qs_group_server(qs_group *group, unsigned number);

/**
 * qs_server_drain() for all the servers at once. Blocks until they are done, or for @p timeout_ns,
 * where zero is the workers' default. Close the group next. Do not call this from the group's own
 * threads.
 *
 * @retval QS_TIMED_OUT  Some calls are still under way.
 */
QS_API qs_status qs_group_drain(qs_group *group, uint64_t timeout_ns);

/** qs_listen_shared() for the group's workers. */
QS_API qs_status qs_group_listen(qs_group *group, const char *address, char *bound);

/**
 * As qs_runner_close(), for all the runners at the same time. On one of the runners' own threads,
 * it returns without waiting for the closes to finish.
 *
 * @retval QS_STUCK        A runner's close is stuck, and that runner keeps trying.
 * @retval QS_UNCONFIRMED  A runner's sends may be lost. All the runners are closed.
 */
QS_API qs_status qs_group_close(qs_group *group);

/**
 * Closes the group, and then frees it and its runners. No thread may use them again. NULL is
 * allowed.
 */
QS_API void qs_group_free(qs_group *group);

QS_END_DECLS

#endif
