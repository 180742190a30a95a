/**
 * @file
 * Serves a node's figures as Prometheus text. It runs in the worker's own loop, on sockets that
 * never block, so it needs no lock and a slow scraper costs only a connection.
 */
#ifndef CLI_CACHE_METRICS_H
#define CLI_CACHE_METRICS_H

#include "cache/listener.h"

#include <quiesce/quiesce.h>
#include <stdbool.h>

/** All zero, it serves nothing. */
struct metrics {
    struct MHD_Daemon *daemon;
    char address[LISTENER_NAME_BYTES];
    qs_worker *worker;
    const qs_cache_server *node;
    bool is_watching;
    uint64_t due_ns; /**< When the daemon must run, even if no socket is ready. */
};

/** Starts listening. No request is answered until the first metrics_poll(). */
bool metrics_open(struct metrics *metrics, const char *address);

/** Runs the HTTP server if it is due. Call it before each wait, which may last as long as it says.
 */
uint64_t metrics_poll(struct metrics *metrics, qs_worker *worker, const qs_cache_server *node);

/** Call after the worker has closed. */
void metrics_close(struct metrics *metrics);

#endif
