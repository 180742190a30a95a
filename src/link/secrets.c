/* A worker's own secrets: its random numbers, and the tokens of its grants. */
#include "link/private.h"
#include "os/memory.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

/* Both are AES of a block that holds a number and one of these, under a key of the worker's. */
enum purpose {
    FOR_RANDOM,
    FOR_TOKEN
};

struct failure *crypto_failure(struct failure *failure, const char *action)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return failure_format(failure, QS_NO_RESOURCES,
                          "OpenSSL cannot %s: %s; check its configuration, and the memory", action,
                          reason ? reason : "it gives no reason");
}

qs_status secrets_open(struct secrets *secrets)
{
    uint8_t key[16];

    if (os_random(key, sizeof(key)) != 0)
        return FAIL(QS_NO_RESOURCES, "the system gives no random numbers; allow getrandom()");
    /* By default OpenSSL frees its state at exit, while a runner's thread may still use it. */
    bool is_open = OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) &&
                   (secrets->cipher = EVP_CIPHER_CTX_new()) != NULL &&
                   EVP_EncryptInit(secrets->cipher, EVP_aes_128_ecb(), key, NULL);
    OPENSSL_cleanse(key, sizeof(key));
    return is_open ? QS_OK : fail_as(crypto_failure(&(struct failure){0}, "start"));
}

void secrets_close(struct secrets *secrets)
{
    EVP_CIPHER_CTX_free(secrets->cipher);
}

/* A whole block in this mode needs no memory, so it cannot fail. */
static void scramble(const struct secrets *secrets, enum purpose purpose, uint64_t number,
                     uint64_t result[2])
{
    const uint64_t block[2] = {number, purpose};

    EVP_Cipher(secrets->cipher, (uint8_t *)result, (const uint8_t *)block, sizeof(block));
}

uint64_t secrets_random(qs_worker *worker)
{
    struct secrets *secrets = &worker->links->secrets;
    uint64_t words[2];

    scramble(secrets, FOR_RANDOM, secrets->randoms_drawn++, words);
    return max_u64(words[0], 1);
}

struct token secrets_token(const qs_worker *worker, uint64_t handle)
{
    struct token token = {.handle = handle};

    scramble(&worker->links->secrets, FOR_TOKEN, handle, token.secret);
    token.secret[0] |= 1; /* Zero marks an offer. */
    return token;
}

bool secrets_equal(const uint64_t a[2], const uint64_t b[2])
{
    return CRYPTO_memcmp(a, b, 2 * sizeof(a[0])) == 0;
}
