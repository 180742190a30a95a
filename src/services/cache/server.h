/* What a node's files share. */
#ifndef SERVICES_CACHE_SERVER_H
#define SERVICES_CACHE_SERVER_H

#include "base/silence.h"
#include "services/cache/directory.h"
#include "services/cache/store.h"

/* A reply that waits until the directory has the changes that its call made. */
struct held_reply {
    struct link link;
    qs_request request;
    uint64_t needs; /* A count of changes. */
    size_t size;
    uint8_t answer[];
};

struct listing {
    struct directory *directory; /* NULL if the node stands alone. */
    char address[QS_ADDRESS_BYTES];
    uint64_t id;
    uint64_t version;       /* Zero while the directory lacks the listing. */
    struct failure outcome; /* Of the latest update. Its text is empty unless that failed. */
    bool is_failing;        /* No reply waits, and no change hurries the next try. */
    qs_op pause;
    uint64_t *digests; /* Changes that wait for the next update. */
    bool *is_present;
    size_t count;
    bool has_overflowed;
    uint64_t changes_made;
    uint64_t changes_sent;
    struct list replies;
};

/* An amount of the store. */
struct load {
    uint64_t bytes;
    uint64_t blocks;
};

/* What one client has at the node. */
struct account {
    struct map_entry by_peer;
    qs_cache_server *server;
    qs_peer peer;
    uint32_t uses;

    struct list leases;
    uint64_t lease_count;
    uint64_t lease_entries;

    struct link link;     /* In `waiting_accounts`, while it has puts that wait. */
    struct list waiting;  /* Puts that have no memory for their next block. */
    struct list reading;  /* The others. */
    struct load reserved; /* For blocks that are not whole yet. */
    bool is_starved;      /* It has none, and other clients hold what it needs. */

    /* stalls.c */
    bool is_watched;
    bool has_yielded; /* It has given its memory up, and gets none until it is heard again. */
    uint32_t yields;
    uint64_t period_ns;
    uint64_t checks;
    struct silence silence;
};

/* A client's call, decoded and checked. It lasts until its serve_ function returns. */
struct cache_call {
    qs_cache_server *server;
    const qs_incoming *incoming;
    struct call_header header;
    struct key_reader keys;
};

/* A method's `user`. */
struct cache_method {
    qs_cache_server *server;
    void (*serve)(struct cache_call *call);
};

#define CACHE_METHODS 7

struct qs_cache_server {
    qs_worker *worker;
    qs_op task;
    qs_server *calls; /* NULL once the node is closed. */
    struct cache_method methods[CACHE_METHODS];
    qs_cache_server_options options;
    void *memory;
    struct store store;
    struct map leases;
    uint64_t lease_entries; /* Blocks and ranges, in all leases. */
    uint32_t ending_leases; /* Released, and not quiet yet. */
    uint64_t ended_leases;
    struct map accounts;
    struct list waiting_accounts;
    struct load reserved; /* By all accounts. */
    struct listing listing;
    uint8_t answer[ANSWER_BYTES(CALL_MAX_BLOCKS)];
};

static inline uint64_t lease_lifetime_ns(const qs_cache_server *server,
                                         const struct call_header *header)
{
    return max_u64(1, min_u64(header->lease_ns, server->options.max_lease_ns));
}

/* These two do nothing once the node is closed. */
static inline qs_status node_answer(qs_cache_server *server, qs_request request, const void *answer,
                                    size_t size)
{
    const qs_reply_arguments reply = QS_REPLY(.response = answer, .response_size = size);

    return server->calls ? qs_reply(server->calls, request, &reply) : QS_CLOSED;
}

static inline void node_refuse(const struct cache_call *call, const struct failure *failure)
{
    if (call->server->calls)
        qs_reply_error(call->server->calls, call->incoming->request, (uint32_t)-failure->status,
                       failure->text);
}

/* accounts.c */
/* Finds or makes the account, which account_drop() lets go. NULL if out of memory. */
struct account *account_use(qs_cache_server *server, qs_peer peer);
void account_drop(struct account *account);

/* leases.c */
void leases_renew_all(const struct account *account);
void serve_lease(struct cache_call *call);
void serve_renew(struct cache_call *call);
void serve_release(struct cache_call *call);

/* puts.c */
void serve_put(struct cache_call *call);
/* Starts the waiting puts that can. Call when memory has been given back. */
void puts_resume(qs_cache_server *server);

/* listing.c */
qs_status listing_open(qs_cache_server *server);
void listing_close(struct listing *listing);
void listing_note_change(struct store *store, uint64_t digest, bool is_visible);
/* Answers once the directory has all changes so far, or has failed. */
void listing_answer(qs_cache_server *server, qs_request request, const uint8_t *answer,
                    size_t size);

#endif
