/* A 128-bit BLAKE2b hash of a list of facts. What it gives is stored, so it must never change. */
#ifndef SERVICES_VOLUME_DIGEST_H
#define SERVICES_VOLUME_DIGEST_H

#include "base/bytes.h"

#include <sodium.h>

#define DIGEST_BYTES 16

struct digest {
    uint8_t bytes[DIGEST_BYTES];
};

/* Replaces the digest with the hash of these bytes, keyed with what it was. Start from zeroes. */
static inline void digest_add(struct digest *digest, const void *bytes, size_t size)
{
    const struct digest before = *digest;

    crypto_generichash(digest->bytes, DIGEST_BYTES, bytes, size, before.bytes, DIGEST_BYTES);
}

static inline void digest_add_text(struct digest *digest, const char *text)
{
    digest_add(digest, text, strlen(text));
}

static inline void digest_add_number(struct digest *digest, uint64_t number)
{
    uint8_t bytes[sizeof(number)];

    wire_store(bytes, number);
    digest_add(digest, bytes, sizeof(bytes));
}

#endif
