#include "services/cache/redis/reach.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

enum scope {
    SCOPE_WIDE,
    SCOPE_SHARED_MEMORY,
    SCOPE_LOOPBACK,
    SCOPE_WILDCARD
};

static enum scope scope_of_host(const char *host)
{
    struct in_addr v4;
    struct in6_addr v6;

    if (inet_pton(AF_INET, host, &v4) == 1) {
        if (v4.s_addr == htonl(INADDR_ANY))
            return SCOPE_WILDCARD;
        return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET ? SCOPE_LOOPBACK : SCOPE_WIDE;
    }
    if (inet_pton(AF_INET6, host, &v6) == 1) {
        if (IN6_IS_ADDR_UNSPECIFIED(&v6))
            return SCOPE_WILDCARD;
        return IN6_IS_ADDR_LOOPBACK(&v6) ? SCOPE_LOOPBACK : SCOPE_WIDE;
    }
    return strcasecmp(host, "localhost") == 0 ? SCOPE_LOOPBACK : SCOPE_WIDE;
}

/* Takes any text, up to its first comma. */
static enum scope scope_of_entry(const char *entry)
{
    char text[QS_ADDRESS_BYTES];

    (void)snprintf(text, sizeof(text), "%.*s", (int)strcspn(entry, ","), entry);
    if (strncmp(text, SHM_SCHEME, strlen(SHM_SCHEME)) == 0)
        return SCOPE_SHARED_MEMORY;
    char *scheme_end = strstr(text, "://");
    char *host = scheme_end ? scheme_end + strlen("://") : text;
    bool is_bracketed = *host == '[';

    host += is_bracketed;
    host[strcspn(host, is_bracketed ? "]" : ":")] = '\0';
    return scope_of_host(host);
}

/*
 * On another machine a lane on shared memory only fails to open, so the rest of its list still
 * works. One on loopback may lead to another node.
 */
static enum scope scope_of_list(const char *list)
{
    enum scope worst = SCOPE_WIDE;
    bool has_network = false;

    for (const char *entry = list; entry;) {
        enum scope scope = scope_of_entry(entry);
        const char *comma = strchr(entry, ',');

        has_network |= scope != SCOPE_SHARED_MEMORY;
        if (scope != SCOPE_SHARED_MEMORY && scope > worst)
            worst = scope;
        entry = comma ? comma + 1 : NULL;
    }
    return has_network ? worst : SCOPE_SHARED_MEMORY;
}

qs_status reach_check(const char *node_address, bool directory_is_remote, struct failure *failure)
{
    enum scope scope = scope_of_list(node_address);

    if (scope == SCOPE_WILDCARD)
        return FAIL_INTO(
            failure, QS_BAD_ADDRESS,
            "nobody can connect to the wildcard in %s; list the address that listening gave",
            node_address);
    if (scope != SCOPE_WIDE && directory_is_remote)
        return FAIL_INTO(
            failure, QS_BAD_ADDRESS,
            "only this machine can reach %s, and the directory is on another; listen on an "
            "address that others can reach",
            node_address);
    return QS_OK;
}

/* Only a route to this machine itself starts at loopback, or at the address where it ends. */
bool reach_is_remote(int fd)
{
    struct sockaddr_storage ends[2];
    socklen_t sizes[2] = {sizeof(ends[0]), sizeof(ends[1])};
    char hosts[2][NI_MAXHOST];

    if (getsockname(fd, (struct sockaddr *)&ends[0], &sizes[0]) != 0 ||
        getpeername(fd, (struct sockaddr *)&ends[1], &sizes[1]) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if (getnameinfo((struct sockaddr *)&ends[i], sizes[i], hosts[i], sizeof(hosts[i]), NULL, 0,
                        NI_NUMERICHOST) != 0)
            return false;
    }
    return scope_of_host(hosts[0]) != SCOPE_LOOPBACK && strcmp(hosts[0], hosts[1]) != 0;
}

int reach_look_up(const struct redis_endpoint *endpoint, int socket_type,
                  struct addrinfo **addresses)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = socket_type};
    char port[sizeof("4294967295")];

    (void)snprintf(port, sizeof(port), "%u", endpoint->port);
    return getaddrinfo(endpoint->host, port, &hints, addresses);
}

/* Connecting a datagram socket picks a route, and sends nothing. */
static bool will_be_remote(const struct redis_endpoint *seed)
{
    struct addrinfo *endpoints = NULL;

    if (reach_look_up(seed, SOCK_DGRAM, &endpoints) != 0)
        return false;
    int fd = socket(endpoints->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_remote = fd >= 0 && connect(fd, endpoints->ai_addr, endpoints->ai_addrlen) == 0 &&
                     reach_is_remote(fd);

    if (fd >= 0)
        close(fd);
    freeaddrinfo(endpoints);
    return is_remote;
}

qs_status directory_check_node(const char *address, const char *node_address)
{
    struct redis_address parsed;
    qs_status status = redis_address_parse(address, &parsed);

    if (status != QS_OK || scope_of_list(node_address) == SCOPE_WIDE)
        return status;
    struct failure failure;
    status = reach_check(node_address, will_be_remote(&parsed.seeds[0]), &failure);
    return status == QS_OK ? QS_OK : fail_as(&failure);
}

qs_status directory_host(const char *address, char host[DIRECTORY_HOST_BYTES])
{
    struct redis_address parsed;
    qs_status status = redis_address_parse(address, &parsed);

    if (status == QS_OK)
        memcpy(host, parsed.seeds[0].host, DIRECTORY_HOST_BYTES);
    return status;
}
