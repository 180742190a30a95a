/** @file A node of a cache on its own threads. Any thread may ask about it. */
#ifndef CLI_CACHE_NODE_H
#define CLI_CACHE_NODE_H

#include "common/options.h"

#include <quiesce/quiesce.h>

struct node {
    unsigned count; /**< Of threads. Set it before node_open(). */
    qs_group *group;
    qs_cache_server *servers[QS_MAX_SHARING_WORKERS];
    char bound[QS_ADDRESS_BYTES];
};

typedef const char *node_trouble_function(const qs_cache_server *server);

/** Listens at the first operand, and starts serving. node_close() follows whatever the result. */
bool node_open(struct node *node, const struct arguments *arguments,
               qs_cache_server_options options);

/** The sums over its threads. */
qs_cache_stats node_stats(const struct node *node);

/** For the pages of http.h. A node serves from memory whatever its disk and its directory do. */
qs_status node_add_metrics(qs_metrics *metrics, void *subject);
qs_status node_check_health(void *subject);

void node_reload_key(const struct node *node);

/** As qs_cache_server_listed(), for the first thread that is not. */
qs_status node_listed(const struct node *node);

/** Stores what @p ask says of the first thread that has trouble, or else empty text. */
void node_trouble(const struct node *node, node_trouble_function *ask, char text[QS_TEXT_BYTES]);

/** Drains all threads at once, and waits for that. */
bool node_drain(const struct node *node);

bool node_close(struct node *node);

#endif
