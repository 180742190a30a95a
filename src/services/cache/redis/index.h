/*
 * Reading and writing the index. Each `add` function puts commands in a batch, and its `take`
 * function reads those after the exchange. What they could not do goes in `trouble`, unless that
 * has a failure already.
 */
#ifndef SERVICES_CACHE_REDIS_INDEX_H
#define SERVICES_CACHE_REDIS_INDEX_H

#include "services/cache/directory.h"
#include "services/cache/redis/command.h"

/* The most digests in one lookup, which is twice a client's largest batch. */
#define INDEX_MAX_LOOKUP 131072
/* The most changes in one exchange. */
#define INDEX_MAX_CHANGES 65536

void index_add_lookup(struct batch *batch, const uint64_t *digests, size_t count);
/* Gives a new answer with the holders. NULL if out of memory. */
struct directory_answer *index_take_lookup(const struct command *commands, size_t command_count,
                                           const uint64_t *digests, size_t count);

void index_add_changes(struct batch *batch, uint64_t holder, const uint64_t *digests,
                       const bool *is_present, size_t count);
void index_take_changes(const struct command *commands, size_t count, struct failure *trouble);

/* Adds one command for each group. With `creates` they make the marks that are missing. */
void index_add_marks(struct batch *batch, bool creates);
/* Gives the index's epoch, or zero if a mark is missing or there is trouble. */
uint64_t index_take_marks(const struct command *commands, struct failure *trouble);

#endif
