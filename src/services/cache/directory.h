/*
 * The directory, where nodes list their blocks. A listing is only a hint, and the node's own answer
 * decides. Each directory request is an operation that takes the usual options. The implementation
 * is in src/services/cache/redis/.
 */
#ifndef SERVICES_CACHE_DIRECTORY_H
#define SERVICES_CACHE_DIRECTORY_H

#include "base/service.h"

#define DIRECTORY_SCHEME "redis://"
#define DIRECTORY_TLS_SCHEME "rediss://"
#define DIRECTORY_MAX_NODES 256
#define DIRECTORY_HOST_BYTES 256

struct directory;

struct listed_node {
    const char *address;
    const uint8_t *holds; /* A bit for each digest that was asked about. */
    size_t held_count;
};

/* One block from malloc(). */
struct holders {
    size_t count;
    struct listed_node nodes[];
};

static inline bool node_holds(const struct listed_node *node, size_t index)
{
    return node->holds[index / 8] >> index % 8 & 1;
}

/*
 * A step in one node's listing. It fails as QS_STALE if the directory lacks the step before it. A
 * first step fails as qs_cache_server_listed() says if the node may not have its address.
 */
struct listing_update {
    const char *address;
    uint64_t listing;     /* Names the listing. A new one replaces the node's last. */
    uint64_t version;     /* Counts its steps from zero. */
    uint64_t lifetime_ns; /* Zero withdraws it. */
    const uint64_t *digests;
    const bool *is_present; /* NULL if all are. */
    size_t count;
};

qs_status directory_host(const char *address, char host[DIRECTORY_HOST_BYTES]);
/* Refuses a node's address that the directory's users cannot reach. It may look up a host. */
qs_status directory_check_node(const char *address, const char *node_address);

/* The directory's own operations are parts of `owner`. Each exchange has `timeout_ns`. */
qs_status directory_open(qs_worker *worker, qs_op owner, const char *address, uint64_t timeout_ns,
                         struct directory **directory);
/* No request may be pending but a withdrawal, for which it blocks briefly. NULL is allowed. */
void directory_close(struct directory *directory);
/* These copy their arguments. After a success, *holders is the caller's. */
qs_status directory_find(struct directory *directory, const uint64_t *digests, size_t count,
                         struct holders **holders, const qs_op_options *options,
                         struct failure *failure);
/* A withdrawal takes no options and has no completion. */
qs_status directory_update(struct directory *directory, const struct listing_update *update,
                           const qs_op_options *options, struct failure *failure);

#endif
