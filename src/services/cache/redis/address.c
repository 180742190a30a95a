/* redis[s]://[[USER:]PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE] */
#include "services/cache/redis/address.h"

#include <ctype.h>
#include <stdlib.h>

#define DEFAULT_PORT 6379

/* Undoes percent escapes. Returns false if the text is too long or holds a zero. */
static bool copy_part(char *out, size_t room, const char *start, const char *end)
{
    for (size_t used = 0; start < end; used++) {
        char byte = *start++;

        if (byte == '%' && end - start >= 2 && isxdigit((unsigned char)start[0]) &&
            isxdigit((unsigned char)start[1])) {
            byte = (char)strtoul((char[]){start[0], start[1], '\0'}, NULL, 16);
            start += 2;
        }
        if (byte == '\0' || used + 1 == room)
            return false;
        out[used] = byte;
    }
    return true;
}

static bool take_prefix(const char **text, const char *prefix)
{
    bool is_there = strncmp(*text, prefix, strlen(prefix)) == 0;

    *text += is_there ? strlen(prefix) : 0;
    return is_there;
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
    return (!colon || copy_part(address->user, sizeof(address->user), start, colon)) &&
           copy_part(address->password, sizeof(address->password), colon ? colon + 1 : start, end);
}

static bool take_seed(const char **text, struct redis_endpoint *seed)
{
    bool is_bracketed = **text == '[';
    const char *start = *text + is_bracketed;
    const char *end = start + strcspn(start, is_bracketed ? "]" : ":/, ");

    if (end == start || (is_bracketed && *end != ']'))
        return false;
    *text = end + is_bracketed;
    seed->port = DEFAULT_PORT;
    return copy_part(seed->host, sizeof(seed->host), start, end) &&
           take_number(text, ':', &seed->port) && seed->port != 0;
}

static bool take_seeds(const char **text, struct redis_address *address)
{
    do {
        if (address->seed_count == REDIS_MAX_SEEDS ||
            !take_seed(text, &address->seeds[address->seed_count++]))
            return false;
    } while (take_prefix(text, ","));
    return true;
}

qs_status redis_address_parse(const char *text, struct redis_address *address)
{
    *address = (struct redis_address){.uses_tls = take_prefix(&text, DIRECTORY_TLS_SCHEME)};
    if ((address->uses_tls || take_prefix(&text, DIRECTORY_SCHEME)) && take_login(&text, address) &&
        take_seeds(&text, address) && take_number(&text, '/', &address->database) && *text == '\0')
        return QS_OK;
    /* The text may hold a password, so it is not repeated. */
    return FAIL(QS_BAD_ADDRESS,
                "the directory's address is malformed; write "
                "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS, with "
                "commas between up to %d hosts of a cluster",
                REDIS_MAX_SEEDS);
}

bool redis_endpoint_set(struct redis_endpoint *endpoint, const char *host, size_t host_size,
                        long long port)
{
    if (host_size >= sizeof(endpoint->host) || port < 1 || port > UINT16_MAX)
        return false;
    *endpoint = (struct redis_endpoint){.port = (unsigned)port};
    copy_bytes(endpoint->host, host, host_size);
    return strspn(endpoint->host, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789.-_:%") == host_size;
}

bool redis_endpoint_parse(const char *text, struct redis_endpoint *endpoint)
{
    const char *colon = strrchr(text, ':');
    const char *rest = colon;
    unsigned port = 0;

    return colon && take_number(&rest, ':', &port) && *rest == '\0' &&
           redis_endpoint_set(endpoint, text, (size_t)(colon - text), port);
}
