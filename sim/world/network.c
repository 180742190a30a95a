/* Paths and addresses. */
#include "world/kernel.h"

#define NETWORK UINT32_C(0x0A000000)

static struct sim_path paths[SIM_MAX_HOSTS][SIM_MAX_HOSTS][SIM_LINKS];

static bool subnet_is_shared;

void sim_share_subnet(void)
{
    subnet_is_shared = true;
}

bool sim_subnet_is_shared(void)
{
    return subnet_is_shared;
}

void sim_network_open(void)
{
    subnet_is_shared = false;
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        struct sim_path whole = {.delay_ns = SIM_US + sim_random_below(4 * SIM_US)};
        for (unsigned from = 0; from < SIM_MAX_HOSTS; from++) {
            for (unsigned to = 0; to < SIM_MAX_HOSTS; to++)
                paths[from][to][link] = whole;
        }
    }
}

struct sim_path *sim_path(unsigned from_host, unsigned to_host, unsigned link)
{
    if (from_host >= SIM_MAX_HOSTS || to_host >= SIM_MAX_HOSTS || link >= SIM_LINKS)
        sim_fail("there is no path from host %u to host %u on link %u", from_host, to_host, link);
    return &paths[from_host][to_host][link];
}

union ip_address sim_address(unsigned host, unsigned link)
{
    union ip_address address;

    memset(&address, 0, sizeof(address));
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(NETWORK | link << 8 | (host + 1));
    return address;
}

bool sim_locate(const union ip_address *address, unsigned *host, unsigned *link)
{
    uint32_t offset = ntohl(address->v4.sin_addr.s_addr) - NETWORK;

    if (address->any.sa_family != AF_INET || offset >> 8 >= SIM_LINKS ||
        (offset & 0xFF) - 1 >= SIM_MAX_HOSTS)
        return false;
    *host = (offset & 0xFF) - 1;
    *link = offset >> 8;
    return true;
}

bool sim_is_loopback(const union ip_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}
