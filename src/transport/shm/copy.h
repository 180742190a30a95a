/*
 * Long copies into a ring, whose lines the reader's cache still has from their last use. Between
 * near cores plain stores are the faster, and between far ones those that pass the cache. Threads
 * move, so each writer times both now and then.
 */
#ifndef TRANSPORT_SHM_COPY_H
#define TRANSPORT_SHM_COPY_H

#include "base/basics.h"

/* All zero to begin with. */
struct copier {
    uint32_t plain_ns; /* Of the last plain copy that was timed. */
    uint32_t plain_bytes;
    uint8_t copies; /* It wraps. */
    uint8_t lead;   /* In recent trials, of passing the cache. */
};

void copier_copy(struct copier *copier, void *to, const void *from, size_t size);

/*
 * Copies bytes that no cache has, or is to have. The processor cannot guess where the next of many
 * scattered pages is, so this fetches that meanwhile unless it is NULL. Call finish_cold_copies()
 * after the last.
 */
void copy_cold(void *to, const void *from, size_t size, const void *next_from);
void finish_cold_copies(void);

#endif
