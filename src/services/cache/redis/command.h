/* Commands for Redis, and batches of them that are sent together. */
#ifndef SERVICES_CACHE_REDIS_COMMAND_H
#define SERVICES_CACHE_REDIS_COMMAND_H

#include "services/cache/redis/reply.h"

struct server;

struct command {
    char *text; /* As it goes to Redis. */
    size_t size;
    unsigned group; /* Of all its keys. See keys.h. */

    /* Once it has ended, it has a reply or a failure. */
    redisReply *reply;
    struct failure failure;
    bool is_from_afar; /* The reply came from another machine. */

    /* For the exchange. */
    struct server *server; /* Where it went last, or with `is_asking` where it must go. */
    bool is_asking;        /* It follows an ASK redirection, so ASKING goes before it. */
    unsigned redirections;
    bool was_retried;
    bool is_in_round;

    /* For the connection. */
    struct command *next;
    bool awaits_asking; /* The next reply is that of its ASKING. */
};

struct batch {
    struct command *commands;
    size_t count;
    size_t capacity;
    bool lacks_memory; /* A command was left out, so the exchange will fail. */
};

/* Adds a command of so many words. With NULL for `sizes` they are C strings. */
void batch_add(struct batch *batch, unsigned group, size_t count, const char **words,
               const size_t *sizes);
/* Frees the commands and their replies, and leaves an empty batch. */
void batch_clear(struct batch *batch);

/* Gives an ended command's failure, or one of its own if the reply is not of this type. */
qs_status command_check(const struct command *command, int type, struct failure *failure);
/* Fails with the text for a reply that Redis would never give. */
qs_status command_refuse_reply(struct failure *failure);

#endif
