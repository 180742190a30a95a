/*
 * The roster's values, which are words with one space between them. Numbers are decimal.
 *
 *     A node's record   JOINED ENTRY IDENTITY INCARNATION ID MEMORY_BYTES WORKERS STATE DISK
 *     The version       EPOCH CHANGES
 *
 * The heartbeat's script writes the first two words of a record, and the node gives the rest. A
 * reader ignores further words, so that a later release can add some.
 */
#ifndef SERVICES_CACHE_REDIS_RECORD_H
#define SERVICES_CACHE_REDIS_RECORD_H

#include "services/cache/directory.h"

#define IDENTITY_BYTES 80
#define RECORD_BYTES 256
#define RECORD_MAX_WORKERS 65535

struct record {
    struct member member;
    char identity[IDENTITY_BYTES]; /* See claim.h. */
};

/* Formats the words from IDENTITY on. */
void record_format(const struct member *member, const char *identity, char text[RECORD_BYTES]);
/* Whether readers would accept this member. */
bool member_is_valid(const struct member *member);
/* Returns false for a malformed one. The member points to `address`, and has no nearness yet. */
bool record_parse(const char *address, const char *text, struct record *record);
/* Gives zeros for a malformed one. */
struct roster_version version_parse(const char *text);
/* Whether the text is one number and nothing else. */
bool number_parse(const char *text, uint64_t *number);

#endif
