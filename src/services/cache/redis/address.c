/* redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] */
#include "services/cache/redis/redis.h"

#include <ctype.h>
#include <stdlib.h>

#define DEFAULT_PORT 6379

/* Undoes percent escapes. Returns false if the text is too long or holds a zero. */
static bool copy_part(char *out, const char *start, const char *end)
{
    for (size_t used = 0; start < end; used++) {
        char byte = *start++;

        if (byte == '%' && end - start >= 2 && isxdigit((unsigned char)start[0]) &&
            isxdigit((unsigned char)start[1])) {
            byte = (char)strtoul((char[]){start[0], start[1], '\0'}, NULL, 16);
            start += 2;
        }
        if (byte == '\0' || used + 1 == REDIS_TEXT_BYTES)
            return false;
        out[used] = byte;
    }
    return true;
}

static bool take_number(const char **text, char lead, unsigned *number)
{
    if (**text != lead)
        return true;
    const char *start = ++*text;
    for (*number = 0; isdigit((unsigned char)**text) && *number <= UINT16_MAX; ++*text)
        *number = *number * 10 + (unsigned)(**text - '0');
    return *number <= UINT16_MAX && (*text > start || lead == '/');
}

static bool take_login(const char **text, struct redis_address *address)
{
    const char *start = *text;
    const char *end = strrchr(start, '@');

    if (!end)
        return true;
    const char *colon = memchr(start, ':', (size_t)(end - start));
    *text = end + 1;
    address->has_password = true;
    return (!colon || copy_part(address->user, start, colon)) &&
           copy_part(address->password, colon ? colon + 1 : start, end);
}

static bool take_host(const char **text, struct redis_address *address)
{
    bool is_bracketed = **text == '[';
    const char *start = *text + is_bracketed;
    const char *end = start + strcspn(start, is_bracketed ? "]" : ":/, ");

    if (end == start || (is_bracketed && *end != ']'))
        return false;
    *text = end + is_bracketed;
    return copy_part(address->host, start, end);
}

qs_status redis_address_parse(const char *text, struct redis_address *address)
{
    bool wants_tls = strncmp(text, DIRECTORY_TLS_SCHEME, strlen(DIRECTORY_TLS_SCHEME)) == 0;

    *address = (struct redis_address){.port = DEFAULT_PORT};
    if (strncmp(text, DIRECTORY_SCHEME, strlen(DIRECTORY_SCHEME)) == 0) {
        text += strlen(DIRECTORY_SCHEME);
        if (take_login(&text, address) && take_host(&text, address) &&
            take_number(&text, ':', &address->port) &&
            take_number(&text, '/', &address->database) && *text == '\0' && address->port != 0)
            return QS_OK;
    }
    /* The text may hold a password, so it is not repeated. */
    return FAIL(QS_BAD_ADDRESS, "%s; write redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]",
                wants_tls ? "TLS is not supported for the directory"
                          : "the directory's address is malformed");
}
