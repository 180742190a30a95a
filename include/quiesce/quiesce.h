/**
 * @file
 * Quiesce moves data between processes and hands every buffer back safely, whatever fails.
 *
 * Terms (the glossary in architecture.md has more):
 * - A *worker* is one thread's endpoint. A *peer* is another worker, as this one knows it.
 * - A *lane* is one connection to a peer, over shared memory, RDMA or TCP.
 * - An *association* is the session that two workers share. It survives the loss of a lane.
 * - An *operation* is work that has a deadline and ends with exactly one *completion*.
 * - A *grant* is an operation that lets peers read or write some of this process's memory.
 * - Memory is *quiet* once nothing can touch it on an operation's behalf. The *fence* is the step
 *   that stops an operation and waits until its memory is quiet.
 * - A call *refuses* when it returns a failure and starts nothing.
 *
 * Ownership, failure and threading follow these rules, unless a function says otherwise:
 * - A call that can fail returns a qs_status, and after a failure qs_last_error() names the cause
 *   and the cure. Any call may refuse with QS_INVALID, QS_STALE or QS_NO_RESOURCES.
 * - A call that starts an operation either returns QS_OK, and exactly one completion follows, or
 *   refuses and starts nothing.
 * - An operation's buffers belong to the library until its completion, even after a cancel or a
 *   deadline. Option structs, lists and strings are copied by the call.
 * - One thread at a time calls a worker and whatever was opened on it. Only qs_wake() may be called
 *   from any thread at any time. A qs_runner lets threads take turns with a worker. Any thread may
 *   make a call that needs no worker.
 * - No call blocks unless it says so.
 * - Times are nanoseconds and sizes are bytes. Arguments come in the order: object, peer, remote
 *   location, local buffer, options, results.
 * - A struct that begins with `struct_size` can grow in later versions, so initialise it with
 *   QS_INIT() or its own macro. Zero means the default in every option, and NULL in place of
 *   options means all defaults. Fields named `reserved` must be zero. A valid field that a call
 *   does not use is ignored, but a flag that the call does not take is refused. Later versions may
 *   add statuses, flags and kinds of event.
 */
#ifndef QUIESCE_QUIESCE_H
#define QUIESCE_QUIESCE_H

#include <quiesce/access.h>
#include <quiesce/atomic.h>
#include <quiesce/cache.h>
#include <quiesce/channel.h>
#include <quiesce/event.h>
#include <quiesce/group.h>
#include <quiesce/memory.h>
#include <quiesce/message.h>
#include <quiesce/metrics.h>
#include <quiesce/operation.h>
#include <quiesce/pages.h>
#include <quiesce/peer.h>
#include <quiesce/rpc.h>
#include <quiesce/runner.h>
#include <quiesce/status.h>
#include <quiesce/system.h>
#include <quiesce/task.h>
#include <quiesce/types.h>
#include <quiesce/volume.h>
#include <quiesce/worker.h>

#endif
