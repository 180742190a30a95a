#include "wire/address.h"

#include "base/bytes.h"

#include <arpa/inet.h>
#include <quiesce/system.h>
#include <stdio.h>
#include <strings.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define DIGITS "0123456789"

const char *qs_transport_name(qs_transport transport)
{
    static const char *const names[] = {"none", "shm", "rdma", "tcp"};

    return names[(unsigned)transport < COUNT_OF(names) ? transport : QS_TRANSPORT_NONE];
}

/* Each of these parsers returns what is wrong, or NULL. */

static const char *parse_scheme(const char **text, qs_transport *transport)
{
    const char *end = strstr(*text, "://");

    *transport = QS_TRANSPORT_NONE;
    if (!end)
        return NULL;
    for (qs_transport kind = QS_TRANSPORT_SHM; kind <= LAST_TRANSPORT; kind++) {
        const char *name = qs_transport_name(kind);
        if (*text + strlen(name) == end && strncasecmp(*text, name, strlen(name)) == 0) {
            *transport = kind;
            *text = end + 3;
            return NULL;
        }
    }
    return "the scheme is unknown";
}

static const char *parse_name(const char *text, struct address *address)
{
    size_t length = strlen(text);

    if (length == 0 || length > ADDRESS_MAX_NAME_BYTES || strspn(text, NAME_CHARACTERS) != length)
        return "a name is 1 to 80 letters, digits, dots, dashes and underscores";
    memcpy(address->host, text, length + 1);
    return NULL;
}

static const char *parse_port(const char *text, uint16_t *port)
{
    size_t length = strlen(text);
    unsigned value = 0;

    if (length == 0 || length > 5 || strspn(text, DIGITS) != length)
        return "the port is not a number from 0 to 65535";
    for (size_t i = 0; i < length; i++)
        value = value * 10 + (unsigned)(text[i] - '0');
    *port = (uint16_t)value;
    return value > UINT16_MAX ? "the port is not a number from 0 to 65535" : NULL;
}

static const char *parse_host_and_port(const char *text, struct address *address)
{
    bool bracketed = text[0] == '[';
    const char *host = text + bracketed;
    size_t length = strspn(host, bracketed ? NAME_CHARACTERS ":%" : NAME_CHARACTERS);
    const char *rest = host + length;

    if (bracketed && (*rest++ != ']' || !memchr(host, ':', length)))
        return "brackets must hold an IPv6 address";
    if (*rest != ':')
        return *rest ? "the host has a character that no host has" : "the port is missing";
    if (strchr(rest + 1, ':'))
        return "an IPv6 address needs brackets";
    if (length == 0 || length > ADDRESS_MAX_HOST_BYTES)
        return length ? "the host is longer than 253 bytes" : "the host is missing";
    memcpy(address->host, host, length);
    address->host[length] = '\0';
    return parse_port(rest + 1, &address->port);
}

static qs_status parse_one(const char *start, size_t length, struct address *address)
{
    char copy[QS_ADDRESS_BYTES];
    const char *text = copy;

    for (; length > 0 && start[0] == ' '; length--)
        start++;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    memcpy(copy, start, length);
    copy[length] = '\0';
    *address = (struct address){0};
    const char *problem = length ? parse_scheme(&text, &address->transport) : "it is empty";
    if (!problem)
        problem = address->transport == QS_TRANSPORT_SHM ? parse_name(text, address)
                                                         : parse_host_and_port(text, address);
    if (!problem)
        return QS_OK;
    return FAIL(QS_BAD_ADDRESS,
                "bad address \"%.100s\": %s; use HOST:PORT, tcp://HOST:PORT, rdma://HOST:PORT or "
                "shm://NAME",
                copy, problem);
}

qs_status address_parse_list(const char *text, struct address addresses[QS_MAX_LANES],
                             unsigned *count)
{
    if (!text)
        return FAIL(QS_INVALID, "the address is NULL; pass one");
    if (strnlen(text, QS_ADDRESS_BYTES) == QS_ADDRESS_BYTES)
        return FAIL(QS_BAD_ADDRESS, "the address is over %d bytes; shorten it",
                    QS_ADDRESS_BYTES - 1);
    for (*count = 0; *count < QS_MAX_LANES;) {
        size_t length = strcspn(text, ",");
        qs_status status = parse_one(text, length, &addresses[(*count)++]);
        if (status != QS_OK || text[length] == '\0')
            return status;
        text += length + 1;
    }
    return FAIL(QS_BAD_ADDRESS, "the list has too many addresses; give at most %d", QS_MAX_LANES);
}

qs_status qs_address_check(const char *address)
{
    struct address addresses[QS_MAX_LANES];
    unsigned count = 0;

    return address_parse_list(address, addresses, &count);
}

uint16_t ip_port(const union ip_address *ip)
{
    return ntohs(ip->any.sa_family == AF_INET ? ip->v4.sin_port : ip->v6.sin6_port);
}

void ip_set_port(union ip_address *ip, uint16_t port)
{
    *(ip->any.sa_family == AF_INET ? &ip->v4.sin_port : &ip->v6.sin6_port) = htons(port);
}

bool ip_is_loopback(const union ip_address *ip)
{
    if (ip->any.sa_family == AF_INET)
        return ntohl(ip->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&ip->v6.sin6_addr);
}

bool ip_is_wildcard(const union ip_address *ip)
{
    if (ip->any.sa_family == AF_INET)
        return ip->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&ip->v6.sin6_addr);
}

void ip_encode(const union ip_address *ip, uint8_t bytes[IP_WIRE_BYTES])
{
    static const uint8_t mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

    if (ip->any.sa_family == AF_INET) {
        memcpy(bytes, mapped_prefix, sizeof(mapped_prefix));
        memcpy(bytes + sizeof(mapped_prefix), &ip->v4.sin_addr, sizeof(ip->v4.sin_addr));
    } else {
        memcpy(bytes, &ip->v6.sin6_addr, sizeof(ip->v6.sin6_addr));
    }
    wire_store(bytes + sizeof(ip->v6.sin6_addr), ip_port(ip));
}

union ip_address ip_decode(const uint8_t bytes[IP_WIRE_BYTES])
{
    union ip_address ip = {.v6.sin6_family = AF_INET6};

    memcpy(&ip.v6.sin6_addr, bytes, sizeof(ip.v6.sin6_addr));
    if (IN6_IS_ADDR_V4MAPPED(&ip.v6.sin6_addr)) {
        ip = (union ip_address){.v6.sin6_family = AF_INET};
        memcpy(&ip.v4.sin_addr, bytes + 12, sizeof(ip.v4.sin_addr));
    }
    ip_set_port(&ip, (uint16_t)wire_load(bytes + sizeof(ip.v6.sin6_addr)));
    return ip;
}

bool ip_shares_prefix(const union ip_address *a, const union ip_address *b, unsigned bits)
{
    uint8_t first[IP_WIRE_BYTES];
    uint8_t second[IP_WIRE_BYTES];

    if (a->any.sa_family != b->any.sa_family)
        return false;
    ip_encode(a, first);
    ip_encode(b, second);
    bits = (unsigned)min_u64(a->any.sa_family == AF_INET ? bits + 96 : bits, IP_ALL_BITS);
    return memcmp(first, second, bits / 8) == 0 &&
           (bits % 8 == 0 || (first[bits / 8] ^ second[bits / 8]) >> (8 - bits % 8) == 0);
}

static void format_ip(const union ip_address *ip, char *text, size_t size)
{
    char host[INET6_ADDRSTRLEN] = "";

    if (ip->any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &ip->v4.sin_addr, host, sizeof(host));
        (void)snprintf(text, size, "%s:%u", host, ip_port(ip));
        return;
    }
    inet_ntop(AF_INET6, &ip->v6.sin6_addr, host, sizeof(host));
    if (ip->v6.sin6_scope_id)
        (void)snprintf(text, size, "[%s%%%u]:%u", host, ip->v6.sin6_scope_id, ip_port(ip));
    else
        (void)snprintf(text, size, "[%s]:%u", host, ip_port(ip));
}

struct endpoint endpoint_at(qs_transport transport, const union ip_address *ip)
{
    struct endpoint endpoint = {.transport = transport, .ip = *ip};

    /* The colon keeps these names apart from any that a person can choose. */
    format_ip(ip, endpoint.name, sizeof(endpoint.name));
    return endpoint;
}

struct endpoint endpoint_named(const char *name)
{
    struct endpoint endpoint = {.transport = QS_TRANSPORT_SHM};

    memcpy(endpoint.name, name, strnlen(name, ADDRESS_MAX_NAME_BYTES));
    return endpoint;
}

const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_BYTES])
{
    bool best = endpoint->transport == QS_TRANSPORT_NONE;

    (void)snprintf(text, ENDPOINT_TEXT_BYTES, "%s%s%s",
                   best ? "" : qs_transport_name(endpoint->transport), best ? "" : "://",
                   endpoint->name);
    return text;
}
