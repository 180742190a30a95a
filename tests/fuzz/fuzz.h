/* What a fuzz target defines, and the bytes that it reads and makes. Checks are cmocka's. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "rogue.h"

#define SEED_MAX_BYTES 2048

/* Past its end, it reads as zeros. */
struct input {
    const uint8_t *bytes;
    size_t left;
};

/* What does not fit is left off. */
struct seed {
    uint8_t bytes[SEED_MAX_BYTES];
    size_t size;
};

/* Returns whether the input got as far as a well-formed one does. */
bool target_run(struct input *input);
/* Makes an input that is well-formed or nearly so, from sim_random(). */
void target_seed(struct seed *seed);

uint8_t take_byte(struct input *input);
/* Moves up to `size` bytes, and returns how many. */
size_t take_bytes(struct input *input, void *bytes, size_t size);

void put_bytes(struct seed *seed, const void *bytes, size_t size);
void put_byte(struct seed *seed, uint64_t value);
/* Makes a failed check print itself and abort, as it does not outside a cmocka test. */
void abort_on_failure(void);

#endif
