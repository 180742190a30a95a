/* Reading the roster. It is one key with its version inside, so a read is atomic and no script. */
#ifndef SERVICES_CACHE_REDIS_ROSTER_H
#define SERVICES_CACHE_REDIS_ROSTER_H

#include "services/cache/redis/claim.h"
#include "services/cache/redis/command.h"

void roster_add_version_read(struct batch *batch);
qs_status roster_take_version(const struct command *command, struct roster_version *version,
                              struct failure *failure);

void roster_add_read(struct batch *batch);
/* Leaves out malformed records, and nodes that this reader cannot reach. */
qs_status roster_take(const struct command *command, const struct claim *reader,
                      struct roster **roster, struct failure *failure);

#endif
