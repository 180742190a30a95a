/*
 * The map of which server has each group of keys. A single Redis counts as a cluster of one, whose
 * map never changes.
 */
#ifndef SERVICES_CACHE_REDIS_CLUSTER_H
#define SERVICES_CACHE_REDIS_CLUSTER_H

#include "services/cache/redis/keys.h"
#include "services/cache/redis/servers.h"

enum cluster_kind {
    CLUSTER_UNKNOWN, /* There is no map yet. */
    CLUSTER_SINGLE,
    CLUSTER_SHARDED
};

struct cluster {
    struct servers servers;
    enum cluster_kind kind;
    struct server *masters[GROUP_COUNT];
    uint64_t asked_ns; /* When it last asked for a map. */
    bool has_moved;    /* A redirection has shown that the map is out of date. */
    size_t turn;       /* Where the search for servers to ask starts. */
};

/* cluster.c */
bool cluster_wants_map(const struct cluster *cluster);
/* Asks for the map. It keeps the old one if it gets none, but fails if that cost it a timeout. */
qs_status cluster_fetch_map(struct cluster *cluster, struct failure *failure);

/* exchange.c */
/*
 * Sends each command to its master, follows redirections, and returns when all have ended. None
 * then has an error for a reply: that has become its failure. A command for the roster must be the
 * first. It fails as a whole only if it could not get a map, or lacks memory.
 */
qs_status cluster_exchange(struct cluster *cluster, struct batch *batch, struct failure *failure);

#endif
