/* What a node's files share. A server is one worker's share of a node. */
#ifndef SERVICES_CACHE_NODE_SERVER_H
#define SERVICES_CACHE_NODE_SERVER_H

#include "base/map.h"
#include "base/silence.h"
#include "services/cache/node/chains.h"

/* What one client has at the node. */
struct account {
    struct map_entry by_peer;
    qs_cache_server *server;
    qs_peer peer;
    uint32_t uses;

    struct list leases;
    uint64_t lease_count;
    uint64_t lease_entries;

    struct link link;    /* In `waiting_accounts`, while it has puts that wait. */
    struct list waiting; /* Puts that have no memory for their next block. */
    struct list reading; /* The others. */
    struct list ended;   /* Puts that are not answered until an earlier one has been. */
    uint64_t put_count;
    struct amount reserved; /* For blocks that are not whole yet. */
    bool is_starved;        /* It has none, and other clients hold what it needs. */

    /* stalls.c */
    bool is_watched;
    bool has_yielded; /* It has given its memory up, and gets none until it is heard again. */
    uint32_t yields;
    uint64_t period_ns;
    uint64_t checks;
    struct silence silence;
};

/* A client's call, decoded and checked. What it points to lasts until it is answered. */
struct cache_call {
    qs_cache_server *server;
    const qs_incoming *incoming;
    struct call_header header;
    struct key_reader keys;
    uint64_t began_ns;
    uint64_t now_ns; /* When the latest try to serve it began. */
};

struct cache_answer {
    qs_request request;
    uint8_t *bytes;
    size_t size;
};

/* A method's `user`. */
struct cache_method {
    qs_cache_server *server;
    void (*serve)(const struct cache_call *call);
};

#define CACHE_METHODS 7

/* leases.c */
struct leases {
    struct map by_id;
    struct list all;
    uint64_t entries; /* Blocks and ranges, in all leases. */
    uint32_t ending;  /* Released, and not quiet yet. */
    uint64_t ended;
};

/* puts.c */
struct puts {
    struct list waiting_accounts;
    struct amount reserved; /* By all accounts. */
    uint32_t count;
};

/* How far a drain has got. */
enum service_stage {
    SERVING,
    LEAVING, /* It takes no new requests. */
    LEFT     /* It takes no new blocks from the puts that are under way. */
};

struct qs_cache_server {
    qs_worker *worker;
    qs_op task;
    qs_server *calls; /* NULL once the node is closed. */
    struct cache_method methods[CACHE_METHODS];
    uint32_t worker_number;
    uint32_t worker_count;
    uint64_t max_lease_ns;
    enum service_stage stage;
    bool resumes_soon;
    void *memory;
    struct store store;
    struct chains chains;
    struct map accounts;
    struct leases leases;
    struct puts puts;
    struct tier *tier;       /* NULL if the node has no disk. */
    struct listing *listing; /* NULL if it has no directory. */
    struct drain *drain;     /* NULL unless one is under way. */
    uint8_t answer[ANSWER_BYTES(CALL_MAX_BLOCKS)];
};

static inline uint64_t lease_lifetime_ns(const qs_cache_server *server,
                                         const struct call_header *header)
{
    return max_u64(1, min_u64(header->lease_ns, server->max_lease_ns));
}

/* Starts a timer that is a part of the server's task. Its callback also runs at the close. */
static inline qs_status node_timer(qs_cache_server *server, uint64_t timeout_ns,
                                   qs_callback callback, void *user, qs_op *op)
{
    return qs_timer(server->worker,
                    &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = user, .callback = callback,
                                   .task = server->task),
                    op);
}

/* server.c */
qs_cache_stats node_figures(const qs_cache_server *server);
/* A visible block that is in memory or still on the disk, or NULL. */
struct block *node_find(qs_cache_server *server, const struct key *key);
/* Goes on with whatever waits for memory. Call when some has been given back. */
void node_resume(qs_cache_server *server);
/* As store_give_memory(). After QS_BUSY, node_resume() runs when it is worth trying again. */
qs_status node_give_memory(qs_cache_server *server, struct block *block, bool spares_warm);

/* calls.c */
qs_status calls_open(qs_cache_server *server);

/* answers.c. Nothing is sent once the node is closed. */
/* Fills in the node's state, and sends the answer. */
qs_status node_answer(qs_cache_server *server, qs_request request, uint8_t *answer, size_t size);
void node_refuse(qs_cache_server *server, qs_request request, const struct failure *failure);
/* Counts the misses in the server's `answer` to a lookup. Only a fetch or a pin `is_use`. */
void node_count_misses(const struct cache_call *call, bool is_use);
/* Keeps a copy in the list until a count reaches `needs`, or sends it if out of memory. */
void answers_hold(qs_cache_server *server, struct list *held, const struct cache_answer *answer,
                  uint64_t needs, uint64_t due_ns);
/* Sends those whose `due_ns` has come. */
void answers_release_due(qs_cache_server *server, struct list *held);
/* Sends those that need no more than `count`, or with a failure refuses their calls instead. */
void answers_release(qs_cache_server *server, struct list *held, uint64_t count,
                     const struct failure *failure);

/* drain.c */
/* Ends any drain, which then leaves the server alone. */
void drain_abandon(qs_cache_server *server);

/* accounts.c */
/* Finds or makes the account, which account_drop() lets go. NULL if out of memory. */
struct account *account_use(qs_cache_server *server, qs_peer peer);
void account_drop(struct account *account);

/* leases.c */
void leases_renew_all(const struct account *account);
void leases_revoke_all(qs_cache_server *server);
void serve_lease(const struct cache_call *call);
/* Answers the call, or else returns false: all that it finds is on the disk, from `awaited` on. */
bool lease_try(const struct cache_call *call, struct key *awaited);
void serve_renew(const struct cache_call *call);
void serve_release(const struct cache_call *call);

/* puts.c */
void serve_put(const struct cache_call *call);
/* Starts the waiting puts that can. */
void puts_resume(qs_cache_server *server);

#endif
