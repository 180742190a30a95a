/* Listing this machine's addresses, and ranking them by how likely other machines are to reach
 * them. */
#include "os/socket.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/*
 * A higher merit outweighs all lower ones. A bridge mostly leads only to the machine's own
 * containers or guests, under an address that every such machine has.
 */
enum merit {
    IS_USABLE = 1 << 0,
    HAS_ASKED_FAMILY = 1 << 1,
    LEADS_TO_HOST = 1 << 2,
    IS_NO_BRIDGE = 1 << 3,
    HAS_DEFAULT_ROUTE = 1 << 4,
    LEADS_TO_HOST_BY_NO_BRIDGE = 1 << 5,
    IS_ROUTABLE = 1 << 6
};

#define LINK_LOCAL_V4_PREFIX 0xa9fe /* 169.254 */

/* The kernel's two tables of routes, and how each writes a line's interface and prefix length. */
static bool has_default_route(const char *interface, int family)
{
    bool is_v4 = family == AF_INET;
    FILE *routes =
        fopen(is_v4 ? "/proc/thread-self/net/route" : "/proc/thread-self/net/ipv6_route", "re");
    bool found = false;
    char line[256];

    while (routes && !found && fgets(line, sizeof(line), routes)) {
        char name[IF_NAMESIZE];
        char prefix[9];
        int fields = is_v4 ? sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", name, prefix)
                           : sscanf(line, "%*s %8s %*s %*s %*s %*s %*s %*s %*s %15s", prefix, name);

        found = fields == 2 && strtoul(prefix, NULL, 16) == 0 && strcmp(name, interface) == 0;
    }
    if (routes)
        (void)fclose(routes);
    return found;
}

/* It asks the driver, since /sys may show another network namespace than this one. */
static bool is_bridge(const char *interface)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = {.ifr_data = (void *)&driver};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    (void)snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    bool answered = ioctl(fd, SIOCETHTOOL, &request) == 0;
    close(fd);
    return answered && strcmp(driver.driver, "bridge") == 0;
}

static bool is_same_host(const union ip_address *a, const union ip_address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

/* Returns zero if the entry has no address to give out. */
static unsigned merit_of(const struct ifaddrs *entry, int family, const union ip_address *source,
                         union ip_address *address)
{
    int own_family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;

    if ((own_family != family && own_family != AF_INET) ||
        (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
        return 0;
    os_copy_address(address, entry->ifa_addr);
    if (own_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
        return 0;
    unsigned merit = IS_USABLE | (own_family == family ? HAS_ASKED_FAMILY : 0);
    bool leads_to_host = is_same_host(address, source);

    if (own_family == AF_INET6 || ntohl(address->v4.sin_addr.s_addr) >> 16 != LINK_LOCAL_V4_PREFIX)
        merit |= IS_ROUTABLE;
    if (has_default_route(entry->ifa_name, own_family))
        merit |= HAS_DEFAULT_ROUTE;
    if (!is_bridge(entry->ifa_name))
        merit |= IS_NO_BRIDGE | (leads_to_host ? LEADS_TO_HOST_BY_NO_BRIDGE : 0);
    return merit | (leads_to_host ? LEADS_TO_HOST : 0);
}

unsigned os_outward_addresses(int family, const union ip_address *host,
                              union ip_address addresses[OS_MAX_OUTWARD_ADDRESSES])
{
    unsigned merits[OS_MAX_OUTWARD_ADDRESSES];
    union ip_address source = {0};
    struct ifaddrs *all = NULL;
    unsigned count = 0;

    if (getifaddrs(&all) != 0)
        return 0;
    if (host)
        os_route_source(host, &source);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        union ip_address address;
        unsigned merit = merit_of(entry, family, &source, &address);

        if (merit == 0 || (count == OS_MAX_OUTWARD_ADDRESSES && merit <= merits[count - 1]))
            continue;
        count += count < OS_MAX_OUTWARD_ADDRESSES;
        unsigned place = count - 1;
        for (; place > 0 && merits[place - 1] < merit; place--) {
            merits[place] = merits[place - 1];
            addresses[place] = addresses[place - 1];
        }
        merits[place] = merit;
        addresses[place] = address;
    }
    freeifaddrs(all);
    return count;
}

static unsigned count_bits(const void *bytes, size_t size)
{
    unsigned count = 0;

    for (size_t i = 0; i < size; i++)
        count += (unsigned)__builtin_popcount(((const uint8_t *)bytes)[i]);
    return count;
}

static bool read_entry(const struct ifaddrs *entry, int family,
                       struct os_interface_address *address)
{
    union ip_address mask;

    if (!entry->ifa_addr || entry->ifa_addr->sa_family != family || !entry->ifa_netmask ||
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
        return false;
    os_copy_address(&address->ip, entry->ifa_addr);
    os_copy_address(&mask, entry->ifa_netmask);
    address->prefix_bits = family == AF_INET
                               ? count_bits(&mask.v4.sin_addr, sizeof(mask.v4.sin_addr))
                               : count_bits(&mask.v6.sin6_addr, sizeof(mask.v6.sin6_addr));
    return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address->ip.v6.sin6_addr);
}

unsigned os_interface_addresses(struct os_interface_address addresses[OS_MAX_INTERFACE_ADDRESSES])
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all = NULL;
    unsigned count = 0;

    if (getifaddrs(&all) != 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (const struct ifaddrs *entry = all; entry && count < OS_MAX_INTERFACE_ADDRESSES;
             entry = entry->ifa_next)
            count += read_entry(entry, families[i], &addresses[count]);
    }
    freeifaddrs(all);
    return count;
}
