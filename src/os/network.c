/* Host names, and this machine's addresses. */
#include "base/random.h"
#include "os/memory.h"
#include "os/socket.h"

#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

void os_copy_address(union ip_address *to, const struct sockaddr *from)
{
    memset(to, 0, sizeof(*to));
    memcpy(to, from, from->sa_family == AF_INET ? sizeof(to->v4) : sizeof(to->v6));
}

/* Without /proc, a host passes for another than itself. */
uint64_t os_host_id(void)
{
    char text[40] = "";

    if (os_read_file("/proc/sys/kernel/random/boot_id", text, sizeof(text) - 1) < 36)
        return random_word();
    return strtoull(text, NULL, 16) << 32 ^ strtoull(text + 24, NULL, 16);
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
                os_copy_address(&addresses[count++], entry->ai_addr);
        }
    }
    freeaddrinfo(found);
    return count;
}

/* Connecting a datagram socket picks a route, and sends nothing. */
bool os_route_source(const union ip_address *address, union ip_address *source)
{
    socklen_t size = sizeof(*source);
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    bool routed =
        connect(fd, &address->any, size) == 0 && getsockname(fd, &source->any, &size) == 0;
    close(fd);
    return routed;
}

/* Only a route to one of this machine's own addresses has that address as its source. */
bool os_address_is_local(const union ip_address *address)
{
    union ip_address source = {0};

    if (!os_route_source(address, &source))
        return false;
    if (address->any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&source.v6.sin6_addr, &address->v6.sin6_addr) ||
               IN6_IS_ADDR_LOOPBACK(&source.v6.sin6_addr);
    return source.v4.sin_addr.s_addr == address->v4.sin_addr.s_addr ||
           source.v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}
