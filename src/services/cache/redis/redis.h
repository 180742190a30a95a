/*
 * The directory, in Redis or Valkey. hiredis blocks, so it runs on a thread of its own.
 *
 *     {quiesce:1}:nodes          A hash from each node's address to the name of its listing.
 *     {quiesce:1}:blocks:NAME    A set of the node's 8-byte digests, and a mark of its version.
 *     {quiesce:1}:owner:ADDRESS  The identity of the one node that may be listed at the address.
 *
 * A listing is one key with a lifetime, so all of a node's entries expire together. A lookup asks
 * each listing about each key.
 */
#ifndef SERVICES_CACHE_REDIS_REDIS_H
#define SERVICES_CACHE_REDIS_REDIS_H

#include "services/cache/directory.h"

#include <hiredis.h>

#define REDIS_TEXT_BYTES DIRECTORY_HOST_BYTES
#define CLAIM_PREFIX "{quiesce:1}:owner:"
#define CLAIM_IDENTITY_BYTES 80
#define COMMAND_DIGESTS 1024 /* The most in one command. */

struct addrinfo;

struct redis_address {
    char host[REDIS_TEXT_BYTES];
    char user[REDIS_TEXT_BYTES];
    char password[REDIS_TEXT_BYTES];
    bool has_password;
    unsigned port;
    unsigned database;
};

/* A node's claim to its address. */
struct claim {
    char identity[CLAIM_IDENTITY_BYTES];
    int liveness_socket; /* A socket, or -1 before the first claim. */
    bool was_won;
    uint64_t rival_lapses_ns; /* Zero unless another node's claim has been seen. */
};

/* Used by one thread. A function that takes it and fails fills in `failure`. */
struct connection {
    struct redis_address address;
    uint64_t timeout_ns;
    redisContext *context; /* NULL until it is needed, and after any failure. */
    bool is_remote;        /* Redis is on another machine. */
    struct claim claim;
    struct failure failure;
};

/* address.c */
qs_status redis_address_parse(const char *text, struct redis_address *address);

/* connection.c */
/* As getaddrinfo(). */
int redis_look_up(const struct redis_address *address, int socket_type,
                  struct addrinfo **endpoints);
qs_status connection_ready(struct connection *connection);
void connection_drop(struct connection *connection);
/* These queue a command. A failure to do so shows in the next reply. */
void connection_send(struct connection *connection, const char *format, ...);
void connection_send_digests(struct connection *connection, const char *command, const char *key,
                             const uint64_t *digests, size_t count);
/* Takes the next reply, which must be of this type. The caller frees it, unless `reply` is NULL. */
qs_status connection_take(struct connection *connection, int type, redisReply **reply);
/* Ends a transaction of so many commands, and takes their results, none of which is an error. */
qs_status connection_commit(struct connection *connection, size_t commands, redisReply **results);

/* reach.c */
/* Whether a connected socket leads to another machine. */
bool reach_is_remote(int fd);
qs_status reach_check(const char *node_address, bool directory_is_remote, struct failure *failure);

/* claim.c */
qs_status claim_address(struct connection *connection, const struct listing_update *update);
bool claim_is_own(const struct claim *claim, const redisReply *owner);
qs_status claim_withdraw(struct connection *connection, const char *address);

/* schema.c */
qs_status schema_find(struct connection *connection, const uint64_t *digests, size_t count,
                      struct holders **holders);
qs_status schema_update(struct connection *connection, const struct listing_update *update);

#endif
