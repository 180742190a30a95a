/* A 128-bit BLAKE2b hash of a list of facts. What it gives is stored, so it must never change. */
#ifndef SERVICES_VOLUME_DIGEST_H
#define SERVICES_VOLUME_DIGEST_H

#include "base/bytes.h"
#include "base/random.h"

#include <openssl/evp.h>
#include <stdio.h>

#define DIGEST_BYTES 16

struct digest {
    uint8_t bytes[DIGEST_BYTES];
};

static inline void digest_make_unique(struct digest *digest)
{
    for (size_t offset = 0; offset < DIGEST_BYTES; offset += 8)
        wire_store(digest->bytes + offset, random_word());
}

/*
 * Replaces the digest with the hash of these bytes, keyed with what it was. Start from zeroes. If
 * OpenSSL fails, this returns false and the digest matches no other.
 */
static inline bool digest_add(struct digest *digest, const void *bytes, size_t size)
{
    const struct digest before = *digest;
    size_t digest_size = DIGEST_BYTES;
    const OSSL_PARAM options[] = {OSSL_PARAM_size_t("size", &digest_size), OSSL_PARAM_END};

    if (EVP_Q_mac(NULL, "BLAKE2BMAC", NULL, NULL, options, before.bytes, DIGEST_BYTES, bytes, size,
                  digest->bytes, DIGEST_BYTES, NULL))
        return true;
    digest_make_unique(digest);
    return false;
}

static inline void digest_format(const struct digest *digest, char text[2 * DIGEST_BYTES + 1])
{
    for (size_t i = 0; i < DIGEST_BYTES; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", digest->bytes[i]);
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
