/*
 * The directory's keys in Redis.
 *
 *     quiesce:2:{roster}          A hash from each node's address to its record, and the version.
 *     quiesce:2:{roster}:lapses   A sorted set of those addresses, by when their time is up.
 *     quiesce:2:{TAG}:DIGEST      The ids of a block's holders, in 8 bytes each, the latest first.
 *     quiesce:2:{TAG}:mark        A random number, which is lost when the group's keys are.
 *
 * A *group* is the keys with one hash tag. A cluster keeps those on one server, so one command can
 * name many of them. The roster is one group, and the index is spread over the rest.
 */
#ifndef SERVICES_CACHE_REDIS_KEYS_H
#define SERVICES_CACHE_REDIS_KEYS_H

#include "base/basics.h"

#define INDEX_GROUPS 16
#define ROSTER_GROUP INDEX_GROUPS
#define GROUP_COUNT (INDEX_GROUPS + 1)

#define KEY_PREFIX "quiesce:2:"
#define ROSTER_TAG "roster"
#define ROSTER_KEY KEY_PREFIX "{" ROSTER_TAG "}"
#define LAPSES_KEY ROSTER_KEY ":lapses"
/* No node has this for an address, since it has no port. */
#define VERSION_FIELD "version"
#define INDEX_KEY_BYTES sizeof(KEY_PREFIX "{i000}:0123456789abcdef")

static inline unsigned group_of_digest(uint64_t digest)
{
    return (unsigned)(digest % INDEX_GROUPS);
}

/* The hash slot of a group's keys in a cluster. */
unsigned group_slot(unsigned group);
void key_of_digest(uint64_t digest, char key[INDEX_KEY_BYTES]);
void key_of_mark(unsigned group, char key[INDEX_KEY_BYTES]);

#endif
