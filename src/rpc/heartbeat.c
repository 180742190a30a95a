/*
 * A caller's signs of life while it fetches a reply's attachment. The server sees nothing of a
 * direct read, and on a slow link its probes queue behind the reply, so without these it would take
 * a slow caller for a frozen one.
 */
#include "rpc/wire.h"

#define HEARTBEAT_NS (400 * QS_MS)

static void beat(qs_worker *worker, const qs_event *event)
{
    struct heartbeat *heartbeat = event->user;

    if (event->status != QS_OK)
        return;
    heartbeat_start(worker, heartbeat);
    qs_inject(worker, heartbeat->peer, RPC_NO_CALL, NULL, 0,
              &QS_OP_OPTIONS(.flags = QS_IF_EXPECTED, .space = SPACE_CANCEL));
}

void heartbeat_start(qs_worker *worker, struct heartbeat *heartbeat)
{
    qs_timer(worker,
             &QS_OP_OPTIONS(.timeout_ns = HEARTBEAT_NS, .user = heartbeat, .callback = beat,
                            .task = heartbeat->task),
             NULL);
}
