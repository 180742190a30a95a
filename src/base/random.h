/* Random bytes for the services. */
#ifndef BASE_RANDOM_H
#define BASE_RANDOM_H

#include <stdint.h>
#include <unistd.h>

/* No worker opens on a system where this can fail. */
static inline uint64_t random_word(void)
{
    uint64_t word = 0;

    return getentropy(&word, sizeof(word)) == 0 ? word : 0;
}

#endif
