/*
 * Peers that are known by name, so that there is one for each other worker, whoever connects. One
 * that is closing holds its name until it is freed, and any that was added after it waits its turn.
 */
#include "peer/private.h"

static uint64_t name_hash(const char *name)
{
    uint64_t hash = 0;

    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
    return hash;
}

static struct peer *find_oldest(const qs_worker *worker, const char *name, bool may_be_closing)
{
    struct map_entry *first = map_first(&worker->peers->names, name_hash(name), 0);

    for (struct map_entry *entry = first; entry; entry = map_next(first, entry)) {
        struct peer *peer = CONTAINER_OF(entry, struct peer, identity.by_name);

        if (strcmp(peer->identity.name->text, name) == 0 &&
            (may_be_closing || !peer_is_closing(peer)))
            return peer;
    }
    return NULL;
}

struct peer *name_holder(const qs_worker *worker, const char *name)
{
    return find_oldest(worker, name, true);
}

bool name_give(struct peer *peer, const char *name, bool is_sole)
{
    peer->identity.name = error_text_new(name);
    if (peer->identity.name && is_sole)
        map_add(&peer->worker->peers->names, &peer->identity.by_name,
                name_hash(peer->identity.name->text), 0);
    return peer->identity.name != NULL;
}

void name_withdraw(struct peer *peer)
{
    if (map_holds(&peer->identity.by_name))
        map_remove(&peer->worker->peers->names, &peer->identity.by_name);
}

static qs_status add_new(qs_worker *worker, const char *name, const struct address *addresses,
                         unsigned count, struct peer **added)
{
    struct peer *peer = *added = peer_new(worker, true, PEER_RESTING);
    qs_status status = peer && name_give(peer, name, true)
                           ? dials_create(&peer->lanes, addresses, count)
                           : fail_with(QS_NO_RESOURCES);

    if (status != QS_OK && peer)
        peer_free(peer);
    return status;
}

static qs_status adopt(struct peer *peer, const struct address *addresses, unsigned count)
{
    qs_status status =
        peer->lanes.slots[0].dial ? QS_OK : dials_create(&peer->lanes, addresses, count);

    if (status == QS_OK)
        status = qs_peer_keep(peer->worker, (qs_peer){peer->slot.handle}, peer->user);
    if (status != QS_OK)
        dials_destroy(&peer->lanes);
    return status;
}

qs_status qs_peer_add(qs_worker *worker, const char *name, qs_peer *peer)
{
    struct address addresses[QS_MAX_LANES];
    unsigned count = 0;
    qs_status status = worker && peer ? address_parse_list(name, addresses, &count)
                                      : fail_null("the worker, or the slot for the peer,");

    if (status != QS_OK)
        return status;
    if (strlen(name) > QS_MAX_NAME_BYTES)
        return FAIL(QS_BAD_ADDRESS, "a name has at most %d bytes; use qs_connect()",
                    QS_MAX_NAME_BYTES);
    if (worker_is_stopped(worker))
        return fail_stopped();
    if (listening_name(worker) && !listening_name(worker)[0])
        return FAIL(QS_INVALID,
                    "this worker has no name, since the first list that it listened on is over %d "
                    "bytes; listen on a shorter one first, or use qs_connect()",
                    QS_MAX_NAME_BYTES);
    struct peer *found = find_oldest(worker, name, false);
    status =
        found ? adopt(found, addresses, count) : add_new(worker, name, addresses, count, &found);
    if (status == QS_OK)
        peer->id = found->slot.handle;
    return status;
}
