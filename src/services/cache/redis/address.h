/* Where Redis is, and how to log in there. */
#ifndef SERVICES_CACHE_REDIS_ADDRESS_H
#define SERVICES_CACHE_REDIS_ADDRESS_H

#include "services/cache/directory.h"

#define REDIS_MAX_SEEDS 16
#define REDIS_USER_BYTES 256
#define REDIS_PASSWORD_BYTES 4096

struct redis_endpoint {
    char host[DIRECTORY_HOST_BYTES];
    unsigned port;
};

struct redis_address {
    /* The servers to ask first. A cluster names its other servers itself. */
    struct redis_endpoint seeds[REDIS_MAX_SEEDS];
    size_t seed_count;
    char user[REDIS_USER_BYTES];         /* Empty for Redis's default user. */
    char password[REDIS_PASSWORD_BYTES]; /* Empty if there is none. */
    unsigned database;
    bool uses_tls;
};

/* address.c */
qs_status redis_address_parse(const char *text, struct redis_address *address);
/* Reads "HOST:PORT" as a redirection has it: an IPv6 host has no brackets, and it may be empty. */
bool redis_endpoint_parse(const char *text, struct redis_endpoint *endpoint);
/* Returns false unless these are a host, or an empty text, and a port. */
bool redis_endpoint_set(struct redis_endpoint *endpoint, const char *host, size_t host_size,
                        long long port);

/* password.c */
/* Gives an address with no password the one in `file`, or for NULL the environment's, if any. */
qs_status redis_password_find(struct redis_address *address, const char *file,
                              struct failure *failure);

/* The variable's value, or NULL if it is unset or empty or the program has raised privileges. */
const char *redis_variable(const char *name);

#endif
