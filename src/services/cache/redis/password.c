/* Finding the password when the address has none. */
#include "services/cache/redis/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define UTF8_MARK "\xEF\xBB\xBF"
#define MAX_PASSWORD (REDIS_PASSWORD_BYTES - 1)
/* Room for the longest password, with a byte order mark and some line ends. */
#define FILE_BYTES (REDIS_PASSWORD_BYTES + 64)

const char *redis_variable(const char *name)
{
    const char *value = secure_getenv(name);

    return value && *value ? value : NULL;
}

static qs_status read_file(const char *path, char text[FILE_BYTES], size_t *size,
                           struct failure *failure)
{
    FILE *file = fopen(path, "re");
    int error = file ? 0 : errno;
    char cause[128];

    if (file) {
        /* With no buffer, no copy of the password is left on the heap. */
        (void)setvbuf(file, NULL, _IONBF, 0);
        *size = fread(text, 1, FILE_BYTES, file);
        error = ferror(file) ? errno : 0;
        (void)fclose(file);
    }
    if (error == 0)
        return QS_OK;
    return FAIL_INTO(failure, QS_INVALID,
                     "cannot read the directory's password file %.160s: %s; check its name and "
                     "its permissions",
                     path, strerror_r(error, cause, sizeof(cause)));
}

/* Returns what is wrong with the file's contents, or NULL once it has copied the password. */
static const char *take_password(const char *text, size_t size, char password[REDIS_PASSWORD_BYTES])
{
    bool is_cut = size == FILE_BYTES;

    if (size >= 2 && (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0))
        return "is in UTF-16; save it as UTF-8";
    if (memchr(text, '\0', size))
        return "has zero bytes, as UTF-16 does; save it as UTF-8";
    if (size >= strlen(UTF8_MARK) && memcmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0) {
        text += strlen(UTF8_MARK);
        size -= strlen(UTF8_MARK);
    }
    while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == '\r'))
        size--;
    if (is_cut || size > MAX_PASSWORD)
        return "is too long; a password has at most 4095 bytes";
    if (size == 0)
        return "is empty; put the password in it";
    if (memchr(text, '\n', size))
        return "has several lines; leave only the password in it";
    memcpy(password, text, size);
    password[size] = '\0';
    return NULL;
}

static qs_status read_password(const char *path, char password[REDIS_PASSWORD_BYTES],
                               struct failure *failure)
{
    char text[FILE_BYTES];
    size_t size = 0;
    qs_status status = read_file(path, text, &size, failure);
    const char *fault = status == QS_OK ? take_password(text, size, password) : NULL;

    explicit_bzero(text, sizeof(text));
    return fault ? FAIL_INTO(failure, QS_INVALID, "the directory's password file %.160s %s", path,
                             fault)
                 : status;
}

qs_status redis_password_find(struct redis_address *address, const char *file,
                              struct failure *failure)
{
    const char *path = file ? file : redis_variable("QUIESCE_DIRECTORY_PASSWORD_FILE");
    const char *password = redis_variable("QUIESCE_DIRECTORY_PASSWORD");

    if (address->password[0])
        return QS_OK;
    if (path)
        return read_password(path, address->password, failure);
    if (password && strlen(password) > MAX_PASSWORD)
        return FAIL_INTO(failure, QS_INVALID,
                         "QUIESCE_DIRECTORY_PASSWORD is too long; a password has at most %d bytes",
                         MAX_PASSWORD);
    if (password)
        memcpy(address->password, password, strlen(password) + 1);
    return QS_OK;
}
