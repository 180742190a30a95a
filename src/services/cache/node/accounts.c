/* The node's record of each client that has leases or puts. */
#include "services/cache/node/server.h"

#include <stdlib.h>

struct account *account_use(qs_cache_server *server, qs_peer peer)
{
    struct account *account = MAP_FIND(&server->accounts, peer.id, 0, struct account, by_peer);

    if (account) {
        account->uses++;
        return account;
    }
    account = malloc(sizeof(*account));
    if (!account)
        return NULL;
    *account = (struct account){.server = server, .peer = peer, .uses = 1};
    list_init(&account->leases);
    list_init(&account->waiting);
    list_init(&account->reading);
    list_init(&account->ended);
    map_add(&server->accounts, &account->by_peer, peer.id, 0);
    return account;
}

void account_drop(struct account *account)
{
    if (--account->uses > 0)
        return;
    map_remove(&account->server->accounts, &account->by_peer);
    free(account);
}
