/* The worker's secrets, and the keyed hashes made from them. */
#ifndef CORE_AUTH_H
#define CORE_AUTH_H

#include "wire/frame.h"

#include <quiesce/worker.h>

struct secrets {
    uint8_t shared_key[32]; /* A hash of the user's key, or zeros if there is none. */
    uint8_t grant_key[16];
    uint8_t random_key[16];
    uint64_t randoms_drawn;
    bool keyed;
};

/* Both ends' fresh numbers for one handshake. */
struct nonces {
    uint64_t dialer[2];
    uint64_t acceptor[2];
};

qs_status secrets_open(struct secrets *secrets, const qs_worker_options *options);
void secrets_close(struct secrets *secrets);
/* Unpredictable, and never zero. */
uint64_t secrets_random(struct secrets *secrets);
struct token secrets_token(const struct secrets *secrets, uint64_t handle);
/* The proof for a JOIN or a WELCOME. It covers the frame's type, flags and other fields. */
void secrets_prove(const struct secrets *secrets, const struct nonces *nonces,
                   const struct frame *frame, uint64_t proof[2]);
/* Hides or reveals an association's secret for one handshake. */
void secrets_mask(const struct secrets *secrets, const struct nonces *nonces, uint64_t secret[2]);
/* Shows that the dialer has an earlier association's secret, without giving it away. */
void secrets_prove_secret(const struct secrets *secrets, const struct nonces *nonces,
                          const uint64_t secret[2], uint64_t proof[2]);
/* Takes the same time wherever the two differ. */
bool secrets_equal(const uint64_t a[2], const uint64_t b[2]);

#endif
