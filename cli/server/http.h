/**
 * @file
 * Serves /metrics and /healthz. It has a thread of its own, so a slow scraper costs only a
 * connection.
 */
#ifndef CLI_SERVER_HTTP_H
#define CLI_SERVER_HTTP_H

#include "common/options.h"
#include "server/listener.h"

#include <quiesce/quiesce.h>

/** The rule for --metrics, whose value goes to @p place. */
#define METRICS_OPTION(place)                                                                      \
    {                                                                                              \
        "metrics", "HOST:PORT", "serve /metrics and /healthz, to anyone who can reach it",         \
            .text = (place)                                                                        \
    }

/** What the pages are about. Its functions run on any thread. */
struct subject {
    void *server;
    qs_status (*add_metrics)(qs_metrics *metrics, void *server);
    /** After a failure qs_last_error() says why. */
    qs_status (*check_health)(void *server);
};

/** All zero, it serves nothing. */
struct http {
    int listener;
    struct MHD_Daemon *daemon;
    char address[LISTENER_NAME_BYTES];
    struct subject subject;
};

/** Starts listening, unless @p address is NULL. No request is answered until http_start(). */
bool http_open(struct http *http, const char *address);

bool http_start(struct http *http, struct subject subject);

/** Prints the line that has its address. */
void http_announce(const struct http *http);

/** Call before the subject closes. */
void http_close(struct http *http);

#endif
