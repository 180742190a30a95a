/* Someone on the path of one lane, who records what passes and damages it once in each direction.
 */
#ifndef STRANGERS_TAMPER_H
#define STRANGERS_TAMPER_H

#include "rogue.h"

enum damage {
    DAMAGE_NONE,
    DAMAGE_FLIP,   /* One bit of the byte at `at`. */
    DAMAGE_DROP,   /* `size` bytes from there. */
    DAMAGE_REPEAT, /* The `size` bytes before it come again. */
    DAMAGES
};

struct tamper {
    enum damage damage;
    size_t at; /* Counted from when the tap began. */
    size_t size;
    uint8_t bit;
    bool has_hit;
    size_t passed;
    uint8_t seen[LARGE_BYTES]; /* The first bytes, as they were written. */
};

/* Taps what the lane writes. There is one tamper for lanes that were dialled, and one for others.
 */
struct tamper *tamper_with(struct lane *lane, enum damage damage, size_t at, size_t size,
                           uint8_t bit);
bool tamper_has_seen(const struct tamper *tamper, const void *bytes, size_t size);
/* Starts the silent dialer's handshake. */
void silence_break(struct node *client, const struct silence *silence);

#endif
