/* The shared keys, read as people save them. */
#include "link/private.h"
#include "os/memory.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <stdlib.h>

#define KEY_MIN_BYTES 16
#define KEY_MAX_BYTES 4096
#define KEY_MAX_GIVEN_BYTES 16384 /* Of two, with their blank space. */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define KEY_FILE_VARIABLE "QUIESCE_KEY_FILE"
#define SEPARATOR "\n---\n"
/* The length of what `quiesce keygen` writes. */
#define MADE_KEY_DIGITS 64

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
 * Copies keys without what editors add: byte order marks, blank lines, and blanks around a line.
 * Every key gets this, binary or not and from a file or not, so the same bytes are the same key.
 */
static size_t trim(char *text, const char *given, size_t given_size)
{
    const size_t mark_size = strlen(BYTE_ORDER_MARK);
    size_t kept = 0; /* Up to the last byte that is not blank. */
    size_t size = 0;

    for (size_t i = 0; i < given_size; i++) {
        bool starts_line = size == 0 || text[size - 1] == '\n';

        if (starts_line && given_size - i >= mark_size &&
            memcmp(given + i, BYTE_ORDER_MARK, mark_size) == 0) {
            i += mark_size - 1;
        } else if (given[i] == '\n' || given[i] == '\r') {
            size = kept;
            if (kept > 0)
                text[size++] = '\n';
        } else if (!is_blank(given[i])) {
            text[size++] = given[i];
            kept = size;
        } else if (!starts_line) {
            text[size++] = given[i];
        }
    }
    return kept;
}

static bool has_only_made_keys(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool is_digit = text[i] && strchr("0123456789abcdef", text[i]);

        if ((i + 1) % (MADE_KEY_DIGITS + 1) == 0 ? text[i] != '\n' : !is_digit)
            return false;
    }
    return (size + 1) % (MADE_KEY_DIGITS + 1) == 0;
}

/*
 * Returns the size of the first key, and that of what parts it from the next. Not every line is a
 * key: one may be a comment, or the short end of a key that was wrapped.
 */
static size_t first_key_size(const char *text, size_t size, size_t *gap)
{
    const char *separator = memmem(text, size, SEPARATOR, strlen(SEPARATOR));

    *gap = separator ? strlen(SEPARATOR) : size > MADE_KEY_DIGITS && has_only_made_keys(text, size);
    if (separator)
        return (size_t)(separator - text);
    return *gap ? MADE_KEY_DIGITS : size;
}

static bool derive(const char *key, size_t size, const char *purpose, uint8_t hash[SECRET_BYTES])
{
    return HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)purpose, strlen(purpose), hash,
                NULL) != NULL;
}

static qs_status add_key(struct keys *keys, const char *key, size_t size)
{
    struct shared_key *added = &keys->held[keys->count++];
    uint8_t id[SECRET_BYTES];

    if (!derive(key, size, "quiesce key id", id) ||
        !derive(key, size, "quiesce psk", added->secret))
        return fail_as(crypto_failure(&(struct failure){0}, "hash the key"));
    added->id = wire_load(id) | 1;
    return QS_OK;
}

static qs_status fail_size(const char *origin, bool is_short)
{
    return FAIL(QS_INVALID, "the key in %.200s is %s %d bytes; make one with quiesce keygen",
                origin, is_short ? "shorter than" : "longer than",
                is_short ? KEY_MIN_BYTES : KEY_MAX_BYTES);
}

static qs_status split(struct keys *keys, const char *text, size_t size, size_t given_size,
                       const char *origin)
{
    qs_status status = QS_OK;
    size_t gap = 0;

    do {
        size_t key_size = first_key_size(text, size, &gap);
        /* Sixteen random bytes are enough even if some happen to be blanks. */
        bool counts_blanks = keys->count == 0 && gap == 0 && !is_text(text, key_size);
        bool is_short = (counts_blanks ? given_size : key_size) < KEY_MIN_BYTES;

        if (keys->count == COUNT_OF(keys->held))
            return FAIL(QS_INVALID, "%.200s has more than two keys; remove the oldest", origin);
        if (is_short || key_size > KEY_MAX_BYTES)
            return fail_size(origin, is_short);
        status = add_key(keys, text, key_size);
        text += key_size + gap;
        size -= key_size + gap;
    } while (status == QS_OK && gap > 0);
    return status;
}

qs_status keys_parse(struct keys *keys, const char *given, size_t given_size, const char *origin)
{
    char text[KEY_MAX_GIVEN_BYTES];

    if (given_size > sizeof(text))
        return fail_size(origin, false);
    size_t size = trim(text, given, given_size);
    /* A separator may be left over, once the key on one side of it has been deleted. */
    const size_t edge = strlen(SEPARATOR) - 1;
    size_t start = size > edge && memcmp(text, &SEPARATOR[1], edge) == 0 ? edge : 0;
    size_t end = size > start + edge && memcmp(text + size - edge, SEPARATOR, edge) == 0
                     ? size - edge
                     : size;
    qs_status status = split(keys, text + start, end - start, given_size, origin);
    OPENSSL_cleanse(text, sizeof(text));
    return status;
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

qs_status keys_read_file(struct keys *keys, const char *path, const char *origin)
{
    char given[KEY_MAX_GIVEN_BYTES + 1];
    ssize_t size = os_read_file(path, given, sizeof(given));

    if (size < 0)
        return fail_key_file((int)-size, path, origin);
    qs_status status = keys_parse(keys, given, (size_t)size, path);
    OPENSSL_cleanse(given, sizeof(given));
    return status;
}

qs_status keys_open(struct links *links, const qs_worker_options *options)
{
    if (options->key || options->key_size) {
        if (options->key_file && *options->key_file)
            return FAIL(QS_INVALID, "both key and key_file are set; set one");
        return keys_parse(&links->keys, options->key, options->key ? options->key_size : 0,
                          "the options");
    }
    const char *path = options->key_file ? options->key_file : os_variable(KEY_FILE_VARIABLE);
    if (!path || !*path)
        return QS_OK;
    links->key_file = malloc(strlen(path) + 1);
    if (!links->key_file)
        return fail_with(QS_NO_RESOURCES);
    memcpy(links->key_file, path, strlen(path) + 1);
    return keys_read_file(&links->keys, path,
                          options->key_file ? "the path" : "the path in " KEY_FILE_VARIABLE);
}

void keys_close(struct links *links)
{
    OPENSSL_cleanse(&links->keys, sizeof(links->keys));
    free(links->key_file);
}

const struct shared_key *keys_find(const struct keys *keys, uint64_t id)
{
    for (unsigned i = 0; i < keys->count; i++) {
        if (keys->held[i].id == id)
            return &keys->held[i];
    }
    return NULL;
}
