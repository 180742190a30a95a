/* Writing the roster. Each change is one script, so it is atomic. */
#ifndef SERVICES_CACHE_REDIS_HEARTBEAT_H
#define SERVICES_CACHE_REDIS_HEARTBEAT_H

#include "services/cache/redis/command.h"
#include "services/cache/redis/record.h"

enum heartbeat_outcome {
    HEARTBEAT_LISTED,
    HEARTBEAT_TAKEN, /* Another node has the address. */
    HEARTBEAT_FULL
};

struct heartbeat_result {
    enum heartbeat_outcome outcome;
    /* If it is listed. The entry is a random number, drawn each time that a node is entered. */
    struct roster_version version;
    uint64_t entry;
    /* If the address is taken. */
    char rival[IDENTITY_BYTES];
    long long rival_left_ms;
};

/* Enters or renews the update's member. It may replace a record with the identity `dead`. */
void heartbeat_add(struct batch *batch, const struct directory_update *update, const char *identity,
                   const char *dead);
qs_status heartbeat_take(const struct command *command, struct heartbeat_result *result,
                         struct failure *failure);
/* Removes the record at the address if it has this identity. The reply is an integer. */
void heartbeat_add_withdrawal(struct batch *batch, const char *address, const char *identity);

#endif
