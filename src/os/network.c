/* Host names, and this machine's addresses. */
#include "os/socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

static void copy_address(union ip_address *to, const struct sockaddr *from)
{
    memset(to, 0, sizeof(*to));
    memcpy(to, from, from->sa_family == AF_INET ? sizeof(to->v4) : sizeof(to->v6));
}

unsigned os_resolve(const char *host, bool numeric_only, union ip_address *addresses,
                    unsigned capacity, const char **why)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = numeric_only ? AI_NUMERICHOST : 0};
    struct addrinfo *found = NULL;
    unsigned count = 0;
    int error = getaddrinfo(host, NULL, &hints, &found);

    *why = gai_strerror(error ? error : EAI_NONAME);
    if (error)
        return 0;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (struct addrinfo *entry = found; entry && count < capacity; entry = entry->ai_next) {
            if (entry->ai_family == families[i])
                copy_address(&addresses[count++], entry->ai_addr);
        }
    }
    freeaddrinfo(found);
    return count;
}

/* Only a route to one of this machine's own addresses has that address as its source. */
bool os_address_is_local(const union ip_address *address)
{
    union ip_address source = {0};
    socklen_t size = sizeof(source);
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    bool routed = connect(fd, &address->any, size) == 0 && getsockname(fd, &source.any, &size) == 0;
    close(fd);
    if (!routed)
        return false;
    if (address->any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&source.v6.sin6_addr, &address->v6.sin6_addr) ||
               IN6_IS_ADDR_LOOPBACK(&source.v6.sin6_addr);
    return source.v4.sin_addr.s_addr == address->v4.sin_addr.s_addr ||
           source.v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

static bool is_outward(const struct ifaddrs *entry, int family)
{
    union ip_address address;

    if (!entry->ifa_addr || entry->ifa_addr->sa_family != family ||
        (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
        return false;
    copy_address(&address, entry->ifa_addr);
    return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
}

bool os_outward_address(int family, union ip_address *address)
{
    struct ifaddrs *all = NULL;

    if (getifaddrs(&all) != 0)
        return false;
    const struct ifaddrs *entry = all;
    while (entry && !is_outward(entry, family))
        entry = entry->ifa_next;
    bool found = entry != NULL;
    if (found)
        copy_address(address, entry->ifa_addr);
    freeifaddrs(all);
    return found;
}
