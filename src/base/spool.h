/*
 * A queue of bytes on their way out, which can be sent again until they are trimmed. Positions
 * count from the first byte ever appended. One append is never split, and an empty spool holds no
 * memory.
 */
#ifndef BASE_SPOOL_H
#define BASE_SPOOL_H

#include "base/recycler.h"

struct spool_block {
    struct spool_block *next;
    uint64_t position; /* Of bytes[0]. */
    uint32_t used;
    uint32_t capacity;
    uint8_t bytes[];
};

struct spool {
    struct spool_block *head;
    struct spool_block *tail;
    struct spool_block *cursor; /* Holds `sent`, or ends there. */
    uint64_t sent;
    uint64_t end;
};

bool spool_grow(struct spool *spool, struct recycler *recycler, size_t size);

/* Room for the caller to fill at once, or NULL if out of memory. */
static inline uint8_t *spool_append(struct spool *spool, struct recycler *recycler, size_t size)
{
    if (UNLIKELY(!spool->tail || spool->tail->capacity - spool->tail->used < size) &&
        !spool_grow(spool, recycler, size))
        return NULL;
    uint8_t *room = spool->tail->bytes + spool->tail->used;
    spool->tail->used += (uint32_t)size;
    spool->end += size;
    return room;
}

static inline uint64_t spool_unsent(const struct spool *spool)
{
    return spool->end - spool->sent;
}

/* The next run of unsent bytes, of which there must be some. It ends where an append ended. */
static inline size_t spool_next_run(struct spool *spool, uint8_t **bytes)
{
    if (spool->sent == spool->cursor->position + spool->cursor->used)
        spool->cursor = spool->cursor->next;
    size_t offset = spool->sent - spool->cursor->position;
    *bytes = spool->cursor->bytes + offset;
    return spool->cursor->used - offset;
}

/* Moves `sent` to a position that has not been trimmed. */
void spool_seek(struct spool *spool, uint64_t position);
/* Frees what lies before both the position and `sent`. */
void spool_trim(struct spool *spool, struct recycler *recycler, uint64_t position);
/* Frees everything, and counts from zero again. */
void spool_clear(struct spool *spool, struct recycler *recycler);

#endif
