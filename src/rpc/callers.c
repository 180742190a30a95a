/* The server's record of each peer that has calls, notices or a probe under way. */
#include "rpc/server.h"

#include <stdlib.h>

struct caller *caller_use(qs_server *server, qs_peer peer)
{
    struct caller *caller = MAP_FIND(&server->callers_by_peer, peer.id, 0, struct caller, by_peer);

    if (caller) {
        caller->uses++;
        return caller;
    }
    caller = server->spare_caller ? server->spare_caller : malloc(sizeof(*caller));
    server->spare_caller = NULL;
    if (!caller)
        return NULL;
    *caller = (struct caller){.server = server, .peer = peer, .uses = 1};
    share_init(&caller->calls);
    share_init(&caller->bytes);
    list_init(&caller->transfers);
    map_add(&server->callers_by_peer, &caller->by_peer, peer.id, 0);
    list_append(&server->callers, &caller->link);
    return caller;
}

void caller_drop(struct caller *caller)
{
    qs_server *server = caller->server;

    if (--caller->uses > 0)
        return;
    map_remove(&server->callers_by_peer, &caller->by_peer);
    list_remove(&caller->link);
    if (server->spare_caller)
        free(caller);
    else
        server->spare_caller = caller;
}

bool callers_keep_spare(qs_server *server)
{
    if (UNLIKELY(!server->spare_caller))
        server->spare_caller = malloc(sizeof(*server->spare_caller));
    return server->spare_caller != NULL;
}
