/**
 * @file
 * Serves a node's figures as Prometheus text. It has a thread of its own, so a slow scraper costs
 * only a connection.
 */
#ifndef CLI_CACHE_METRICS_H
#define CLI_CACHE_METRICS_H

#include "cache/listener.h"
#include "cache/node.h"

/** All zero, it serves nothing. */
struct metrics {
    int listener;
    struct MHD_Daemon *daemon;
    char address[LISTENER_NAME_BYTES];
    const struct node *node;
};

/** Starts listening. No request is answered until metrics_start(). */
bool metrics_open(struct metrics *metrics, const char *address);

bool metrics_start(struct metrics *metrics, const struct node *node);

/** Call before the node closes. */
void metrics_close(struct metrics *metrics);

#endif
