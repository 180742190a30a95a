/* The server's record of each peer that has calls, status-only replies or a probe under way. */
#include "services/rpc/server.h"

#include <stdlib.h>

struct caller *caller_use(qs_server *server, qs_peer peer)
{
    struct caller *caller = MAP_FIND(&server->callers.by_peer, peer.id, 0, struct caller, by_peer);

    if (caller) {
        caller->uses++;
        return caller;
    }
    caller = server->callers.spare ? server->callers.spare : malloc(sizeof(*caller));
    server->callers.spare = NULL;
    if (!caller)
        return NULL;
    *caller = (struct caller){.server = server, .peer = peer, .uses = 1};
    share_init(&caller->calls);
    share_init(&caller->bytes);
    list_init(&caller->transfers);
    map_add(&server->callers.by_peer, &caller->by_peer, peer.id, 0);
    list_append(&server->callers.all, &caller->link);
    return caller;
}

void caller_drop(struct caller *caller)
{
    qs_server *server = caller->server;

    if (--caller->uses > 0)
        return;
    map_remove(&server->callers.by_peer, &caller->by_peer);
    list_remove(&caller->link);
    if (server->callers.spare)
        free(caller);
    else
        server->callers.spare = caller;
}

bool callers_keep_spare(qs_server *server)
{
    if (UNLIKELY(!server->callers.spare))
        server->callers.spare = malloc(sizeof(*server->callers.spare));
    return server->callers.spare != NULL;
}
