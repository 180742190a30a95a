/* The worker's secrets, and the keyed hashes made from them. */
#include "link/private.h"
#include "os/memory.h"

#include <errno.h>
#include <sodium.h>

#define KEY_MIN_BYTES 16
#define KEY_MAX_BYTES 4096
#define KEY_MAX_GIVEN_BYTES 8192 /* With its blank space. */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define KEY_FILE_VARIABLE "QUIESCE_KEY_FILE"

static bool is_blank(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_text(const char *key, size_t size)
{
    while (size > 0 && (is_blank(key[size - 1]) || (key[size - 1] > ' ' && key[size - 1] <= '~')))
        size--;
    return size == 0;
}

/*
 * Copies a key without what editors add: a byte order mark, blank lines, and blanks around a line.
 * Every key gets this, binary or not and from a file or not, so the same bytes are the same key.
 */
static size_t trim_key(char *key, const char *given, size_t given_size)
{
    const size_t mark_size = strlen(BYTE_ORDER_MARK);
    bool has_mark = given_size >= mark_size && memcmp(given, BYTE_ORDER_MARK, mark_size) == 0;
    size_t kept = 0; /* Up to the last byte that is not blank. */
    size_t size = 0;

    for (size_t i = has_mark ? mark_size : 0; i < given_size; i++) {
        if (given[i] == '\n' || given[i] == '\r') {
            size = kept;
            if (kept > 0)
                key[size++] = '\n';
        } else if (!is_blank(given[i])) {
            key[size++] = given[i];
            kept = size;
        } else if (size > 0 && key[size - 1] != '\n') {
            key[size++] = given[i];
        }
    }
    return kept;
}

static qs_status use_key(struct secrets *secrets, const char *given, size_t given_size,
                         const char *origin)
{
    char key[KEY_MAX_GIVEN_BYTES];
    size_t size = given_size <= sizeof(key) ? trim_key(key, given, given_size) : 0;
    bool is_long = given_size > sizeof(key) || size > KEY_MAX_BYTES;
    /* Sixteen random bytes are enough even if some happen to be blanks. */
    bool is_short = !is_long && (is_text(key, size) ? size : given_size) < KEY_MIN_BYTES;

    crypto_generichash(secrets->shared_key, sizeof(secrets->shared_key), (uint8_t *)key, size, NULL,
                       0);
    sodium_memzero(key, sizeof(key));
    if (is_short || is_long)
        return FAIL(QS_INVALID, "the key in %.200s is %s %d bytes; make one with quiesce keygen",
                    origin, is_short ? "shorter than" : "longer than",
                    is_short ? KEY_MIN_BYTES : KEY_MAX_BYTES);
    secrets->keyed = true;
    return QS_OK;
}

static qs_status fail_key_file(int error, const char *path, const char *origin)
{
    char cause[128];
    qs_status status = QS_INVALID;

    if (error == EMFILE || error == ENFILE || error == ENOMEM)
        return fail_errno(error, "read the key file %.200s", path);
    if (error == ENOENT)
        status = QS_NOT_FOUND;
    else if (error == EACCES || error == EPERM)
        status = QS_DENIED;
    return FAIL(status, "cannot read the key file %.200s: %s; check %s and its rights", path,
                strerror_r(error, cause, sizeof(cause)), origin);
}

static qs_status use_key_file(struct secrets *secrets, const char *given)
{
    char key[KEY_MAX_GIVEN_BYTES + 1];
    const char *path = given ? given : os_variable(KEY_FILE_VARIABLE);

    if (!path || !*path)
        return QS_OK;
    ssize_t size = os_read_file(path, key, sizeof(key));
    if (size < 0)
        return fail_key_file((int)-size, path,
                             given ? "the path" : "the path in " KEY_FILE_VARIABLE);
    qs_status status = use_key(secrets, key, (size_t)size, path);
    sodium_memzero(key, sizeof(key));
    return status;
}

qs_status secrets_open(struct secrets *secrets, const qs_worker_options *options)
{
    int error = os_random(secrets->grant_key, sizeof(secrets->grant_key));

    if (!error)
        error = os_random(secrets->random_key, sizeof(secrets->random_key));
    if (error || sodium_init() < 0)
        return FAIL(QS_NO_RESOURCES, "the system gives no random numbers; allow getrandom()");
    if (!options->key && !options->key_size)
        return use_key_file(secrets, options->key_file);
    if (options->key_file && *options->key_file)
        return FAIL(QS_INVALID, "both key and key_file are set; set one");
    return use_key(secrets, options->key, options->key ? options->key_size : 0, "the options");
}

void secrets_close(struct secrets *secrets)
{
    sodium_memzero(secrets, sizeof(*secrets));
}

static void hash_number(const uint8_t key[16], uint64_t number, uint64_t hash[2])
{
    crypto_shorthash_siphashx24((uint8_t *)hash, (const uint8_t *)&number, sizeof(number), key);
}

uint64_t secrets_random(qs_worker *worker)
{
    struct secrets *secrets = &worker->links->secrets;
    uint64_t hash[2];

    hash_number(secrets->random_key, secrets->randoms_drawn++, hash);
    return max_u64(hash[0], 1);
}

struct token secrets_token(const qs_worker *worker, uint64_t handle)
{
    struct token token = {.handle = handle};

    hash_number(worker->links->secrets.grant_key, handle, token.secret);
    token.secret[0] |= 1; /* Zero marks an offer. */
    return token;
}

/* The first number says what the hash is for, so that no use can stand in for another. */
static void hash_handshake(const struct lane *lane, uint64_t purpose, const uint64_t *fields,
                           size_t count, uint64_t out[2])
{
    const struct secrets *secrets = &lane->worker->links->secrets;
    const struct nonces *nonces = &lane->greeting.nonces;
    uint64_t numbers[5 + FRAME_MAX_FIELDS] = {purpose, nonces->dialer[0], nonces->dialer[1],
                                              nonces->acceptor[0], nonces->acceptor[1]};
    uint8_t text[sizeof(numbers)];
    uint8_t hash[16];

    copy_bytes(numbers + 5, fields, count * sizeof(numbers[0]));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        wire_store(text + 8 * i, numbers[i]);
    crypto_generichash(hash, sizeof(hash), text, sizeof(text), secrets->shared_key,
                       sizeof(secrets->shared_key));
    out[0] = wire_load(hash);
    out[1] = wire_load(hash + 8);
}

void secrets_prove(const struct lane *lane, const struct frame *frame, uint64_t proof[2])
{
    hash_handshake(lane, frame_header(frame->type, frame->flags, QS_OK, WIRE_VERSION),
                   frame->fields + 2, frame_shapes[frame->type].field_count - 2U, proof);
}

void secrets_mask(const struct lane *lane, uint64_t secret[2])
{
    uint64_t pad[2];

    hash_handshake(lane, 0, NULL, 0, pad);
    secret[0] ^= pad[0];
    secret[1] ^= pad[1];
}

void secrets_prove_secret(const struct lane *lane, const uint64_t secret[2], uint64_t proof[2])
{
    hash_handshake(lane, 1, secret, 2, proof);
}

bool secrets_equal(const uint64_t a[2], const uint64_t b[2])
{
    return sodium_memcmp(a, b, 2 * sizeof(a[0])) == 0;
}
