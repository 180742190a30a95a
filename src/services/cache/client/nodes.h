/* The nodes that a client knows, its connections to them, and which of them are down. */
#ifndef SERVICES_CACHE_CLIENT_NODES_H
#define SERVICES_CACHE_CLIENT_NODES_H

#include "base/map.h"
#include "base/silence.h"
#include "services/cache/directory.h"
#include "services/cache/wire.h"

/* One of a node's workers. */
struct node_worker {
    qs_peer peer;        /* Zero, or perhaps stale, until it is needed. */
    uint64_t horizon_ns; /* From its latest answer, */
    uint64_t heard_ns;   /* which came then. */
};

/* health.c */
struct health {
    bool is_down; /* By this client's own findings. */
    bool is_away; /* By the roster. */
    bool is_probed;
    unsigned probed_worker;
    uint64_t pause_ns;
    struct silence silence;
    struct error_text *cause;
};

struct node {
    struct map_entry by_id;
    struct link link;
    qs_cache *cache;
    uint32_t uses;
    bool is_in_view; /* In the client's latest. */
    uint64_t incarnation;
    uint64_t dropped_ns;
    uint64_t longest_lease_ns; /* QS_FOREVER until it has granted less than was asked. */
    unsigned worker_count;
    unsigned worker_room; /* Never shrinks, since a request may name any earlier worker. */
    struct node_worker *workers;
    struct health health;
    char address[];
};

/* The nodes that a batch may use. It never changes, and a batch keeps the one that it began with.
 */
struct view {
    uint32_t uses;
    struct roster_version version;
    size_t kept_count; /* The first so many are from before the directory lost its roster. */
    uint64_t kept_until_ns;
    size_t count;
    struct node **nodes;
    struct member members[]; /* In the order in which they joined. */
};

/* If so, no request goes to it. */
static inline bool node_is_down(const struct node *node)
{
    return node->health.is_down || node->health.is_away;
}

static inline const char *node_down_cause(const struct node *node)
{
    return node->health.is_away ? "it has shut down, and may come back with its disk"
                                : error_text_of(node->health.cause);
}

/* nodes.c */
/* Each use of a node ends with node_drop(). NULL if out of memory. */
struct node *node_use(qs_cache *cache, const struct member *member);
void node_drop(struct node *node);
/* Frees the nodes that nothing has used for a while, or with `all` every one. */
void nodes_prune(qs_cache *cache, bool all);
bool node_set_worker_count(struct node *node, unsigned count);
/* Gives the worker a new peer, which reconnects by itself unless its first try fails. */
qs_status node_connect(struct node *node, unsigned worker);
/* Returns false if some peer could not be closed now. */
bool node_disconnect(struct node *node);
/* Starts a call that asks for nothing, to see whether the peer's node serves. */
qs_status node_ping(qs_worker *worker, qs_peer peer, const qs_op_options *options);

/* view.c */
/* Makes a view of the roster the client's latest. */
qs_status view_adopt(qs_cache *cache, const struct roster *roster);
/* The version of the roster that the client need not be sent. */
struct roster_version view_known(const struct view *view);
/* NULL is allowed. */
void view_drop(struct view *view);

/* health.c */
/* Whether a request's failure says that its node is out of reach. */
bool health_is_absence(qs_status status);
/* Probes the worker until it answers. A cause marks the node down now; with NULL the probe decides.
 */
void health_doubt(struct node *node, unsigned worker, const char *cause);

#endif
