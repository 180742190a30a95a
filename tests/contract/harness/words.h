/** @file Aligned buffers for atomic operations, and moving values to and from them. */
#ifndef CONTRACT_WORDS_H
#define CONTRACT_WORDS_H

#include "operation.h"

#define WORD_BYTES sizeof(uint64_t)

/** A view of host memory that is aligned, and holds zeros. */
struct buffer new_words(struct side *side, enum memory memory, size_t count);

/** Each copies the whole of a buffer in host memory. */
void store_bytes(struct buffer buffer, const void *bytes);
void load_bytes(struct buffer buffer, void *bytes);

uint64_t word_at(struct buffer buffer, size_t index);

#endif
