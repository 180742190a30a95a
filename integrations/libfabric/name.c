#include "name.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>

#define SHM_SCHEME "shm://"
#define SHM_PREFIX SHM_SCHEME "libfabric-"
#define FIRST_PICKED_PORT 1024

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Every host has the same loopback addresses, so ours say in their spare bytes whose they are. */
struct stamp {
    char magic[4];
    uint32_t host;
};

static struct stamp own_stamp(const struct parameters *parameters)
{
    return (struct stamp){{'q', 'h', 's', 't'}, parameters->host};
}

static int family_of(const struct parameters *parameters)
{
    return parameters->format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
}

static bool find_interface(const struct parameters *parameters, char host[NI_MAXHOST])
{
    struct ifaddrs *all = NULL;
    bool found = false;

    if (getifaddrs(&all) != 0)
        return false;
    for (const struct ifaddrs *one = all; one && !found; one = one->ifa_next) {
        found = one->ifa_addr && one->ifa_addr->sa_family == family_of(parameters) &&
                strcmp(one->ifa_name, parameters->interface) == 0 &&
                getnameinfo(one->ifa_addr, (socklen_t)address_size(parameters), host, NI_MAXHOST,
                            NULL, 0, NI_NUMERICHOST) == 0 &&
                !strchr(host, '%');
    }
    freeifaddrs(all);
    return found;
}

static bool compose(const char *scheme, const struct sockaddr *address, socklen_t size,
                    struct name *name)
{
    char host[INET6_ADDRSTRLEN];
    char port[sizeof("65535")];
    char text[2 * NAME_BYTES];

    if (getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    if (strcmp(scheme, SHM_SCHEME) == 0)
        (void)snprintf(text, sizeof(text), SHM_PREFIX "%s", port);
    else if (address->sa_family == AF_INET6)
        (void)snprintf(text, sizeof(text), "%s[%s]:%s", scheme, host, port);
    else
        (void)snprintf(text, sizeof(text), "%s%s:%s", scheme, host, port);
    return name_from_text(text, name);
}

/* Names are compared as text, so hosts are always numeric. */
bool name_resolve(const struct parameters *parameters, const char *node, const char *service,
                  struct name *name)
{
    char host[NI_MAXHOST];
    struct addrinfo *found = NULL;
    bool is_own = !node || strcmp(node, "0.0.0.0") == 0 || strcmp(node, "::") == 0;

    if (is_own)
        node = find_interface(parameters, host) ? host : parameters->interface;
    struct addrinfo hints = {.ai_family = family_of(parameters),
                             .ai_socktype = SOCK_STREAM,
                             .ai_flags = is_own ? AI_NUMERICHOST : 0};
    int error = getaddrinfo(node, service ? service : "0", &hints, &found);
    if (error != 0) {
        WARN("cannot resolve the %s \"%s\" with the service \"%s\": %s\n",
             is_own ? "interface" : "node", node, service ? service : "", gai_strerror(error));
        return false;
    }
    bool fits = compose(parameters->scheme, found->ai_addr, found->ai_addrlen, name);
    freeaddrinfo(found);
    return fits;
}

bool name_from_text(const char *text, struct name *name)
{
    size_t length = strnlen(text, NAME_BYTES);

    if (length == NAME_BYTES || !memchr(text, ':', length))
        return false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] <= ' ' || text[i] > '~')
            return false;
    }
    *name = (struct name){0};
    memcpy(name->text, text, length);
    return true;
}

bool name_from_address(const struct parameters *parameters, const void *address, struct name *name)
{
    union socket_address ip;
    char port[sizeof("65535")];

    memcpy(&ip, address, address_size(parameters));
    if (ip.any.sa_family != family_of(parameters))
        return false;
    if (ip.any.sa_family == AF_INET ? ip.v4.sin_addr.s_addr != htonl(INADDR_ANY)
                                    : !IN6_IS_ADDR_UNSPECIFIED(&ip.v6.sin6_addr))
        return compose(parameters->scheme, &ip.any, (socklen_t)address_size(parameters), name);
    (void)snprintf(port, sizeof(port), "%u", ntohs(ip.v4.sin_port));
    return name_resolve(parameters, NULL, port, name);
}

/* Cuts the name in two, and gives its host and its port. */
static bool split(const struct parameters *parameters, struct name *name, const char **host,
                  const char **port)
{
    if (strncmp(name->text, SHM_PREFIX, strlen(SHM_PREFIX)) == 0) {
        *host = family_of(parameters) == AF_INET ? "127.0.0.1" : "::1";
        *port = name->text + strlen(SHM_PREFIX);
        return true;
    }
    char *slash = strrchr(name->text, '/');
    char *start = slash ? slash + 1 : name->text;
    char *colon = strrchr(start, ':');
    if (!colon)
        return false;
    *port = colon + 1;
    *colon = '\0';
    *host = start + (*start == '[');
    start[strcspn(start, "]")] = '\0';
    return true;
}

static bool name_to_ip(const struct parameters *parameters, struct name name,
                       union socket_address *ip)
{
    const struct stamp stamp = own_stamp(parameters);
    const char *host = NULL;
    const char *port = NULL;

    if (!split(parameters, &name, &host, &port))
        return false;
    memset(ip, 0, sizeof(*ip));
    ip->any.sa_family = (sa_family_t)family_of(parameters);
    ip->v4.sin_port = htons((uint16_t)strtoul(port, NULL, 10)); /* It is there in both. */
    if (ip->any.sa_family == AF_INET6)
        return inet_pton(AF_INET6, host, &ip->v6.sin6_addr) == 1;
    if (inet_pton(AF_INET, host, &ip->v4.sin_addr) != 1)
        return false;
    if (ntohl(ip->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        memcpy(ip->v4.sin_zero, &stamp, sizeof(stamp));
    return true;
}

bool name_to_address(const struct parameters *parameters, const struct name *name, void *address,
                     size_t *size)
{
    union socket_address ip;

    if (!name_to_ip(parameters, *name, &ip))
        return false;
    if (address)
        memcpy(address, &ip, smaller(*size, address_size(parameters)));
    *size = address_size(parameters);
    return true;
}

bool name_pick_port(const struct name *asked, struct name *picked)
{
    *picked = *asked;
    if (strcmp(asked->text, SHM_PREFIX "0") != 0)
        return false;
    (void)snprintf(picked->text, NAME_BYTES, SHM_PREFIX "%u",
                   FIRST_PICKED_PORT + (unsigned)(qs_now_ns() % (UINT16_MAX - FIRST_PICKED_PORT)));
    return true;
}

size_t address_size(const struct parameters *parameters)
{
    return family_of(parameters) == AF_INET ? sizeof(struct sockaddr_in)
                                            : sizeof(struct sockaddr_in6);
}

bool address_is_out_of_reach(const struct parameters *parameters, const void *address)
{
    const struct stamp own = own_stamp(parameters);
    struct stamp stamp;

    memcpy(&stamp, (const char *)address + offsetof(struct sockaddr_in, sin_zero), sizeof(stamp));
    return family_of(parameters) == AF_INET &&
           memcmp(stamp.magic, own.magic, sizeof(own.magic)) == 0 && stamp.host != own.host;
}
