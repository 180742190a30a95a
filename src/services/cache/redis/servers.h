/* The Redis servers that a directory knows of, and waiting for several of them at once. */
#ifndef SERVICES_CACHE_REDIS_SERVERS_H
#define SERVICES_CACHE_REDIS_SERVERS_H

#include "services/cache/redis/connection.h"

/* Room for the seeds, for each group's master and two replicas, and for redirections. */
#define MAX_SERVERS 96

struct server {
    struct connection connection;
    bool is_listed;            /* The cluster has named it since its latest map. */
    bool is_failing;           /* It did not serve the last commands that it was sent. */
    uint64_t skipped_until_ns; /* Commands that can be done without fail at once until then. */
    struct failure failure;    /* Why it is skipped. */
};

struct servers {
    const struct redis_settings *settings;
    struct server *all[MAX_SERVERS]; /* The seeds come first. */
    size_t count;
};

/* Adds the seeds. Close it even after a failure. */
qs_status servers_open(struct servers *servers, const struct redis_settings *settings,
                       struct failure *failure);
void servers_close(struct servers *servers);
/*
 * Finds or adds a server that `informant` has named, and lists it. An empty host stands for the
 * informant's own. NULL if there is no room.
 */
struct server *servers_list(struct servers *servers, const struct redis_endpoint *endpoint,
                            const struct server *informant);
/*
 * Waits until some server has ended all its queued commands, and gives it. NULL if none has any.
 * Silence is counted for each server from when its commands were queued, so it does not add up.
 */
struct server *servers_wait(struct servers *servers);

#endif
