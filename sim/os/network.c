/* Host names, and each host's addresses. */
#include "world/kernel.h"

#include <arpa/inet.h>

static bool parse_numeric(const char *text, union ip_address *address)
{
    memset(address, 0, sizeof(*address));
    if (inet_pton(AF_INET, text, &address->v4.sin_addr) == 1)
        address->any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1)
        address->any.sa_family = AF_INET6;
    return address->any.sa_family != AF_UNSPEC;
}

static unsigned aliased_host;

void sim_point_alias(unsigned host)
{
    aliased_host = host;
}

static unsigned fleet_hosts;

void sim_point_fleet(unsigned hosts)
{
    fleet_hosts = hosts;
}

static unsigned look_up_fleet(union ip_address *addresses, unsigned capacity)
{
    unsigned count = 0;

    for (unsigned host = 0; host < SIM_MAX_HOSTS && count < capacity; host++) {
        if (fleet_hosts >> host & 1)
            addresses[count++] = sim_address(host, 0);
    }
    return count;
}

static bool look_up(const char *name, union ip_address *address)
{
    char known[16];

    for (unsigned host = 0; host < SIM_MAX_HOSTS; host++) {
        snprintf(known, sizeof(known), "host%u", host);
        if (strcmp(name, known) == 0 || (host == aliased_host && strcmp(name, "alias") == 0)) {
            *address = sim_address(host, 0);
            return true;
        }
    }
    return strcmp(name, "localhost") == 0 && parse_numeric("127.0.0.1", address);
}

unsigned os_resolve(const char *host, bool numeric_only, union ip_address *addresses,
                    unsigned capacity, const char **why)
{
    union ip_address address;
    bool found = parse_numeric(host, &address);

    *why = "Name or service not known";
    if (!found && !numeric_only) {
        sim_count("reached: a name is looked up");
        sim_job_takes(sim_random_below(200 * SIM_US));
        if (sim_call_fails("fault: a name server fails"))
            *why = "Temporary failure in name resolution";
        else if (strcmp(host, "fleet") == 0)
            return look_up_fleet(addresses, capacity);
        else
            found = look_up(host, &address);
    }
    if (!found || capacity == 0)
        return 0;
    addresses[0] = address;
    return 1;
}

uint64_t os_host_id(void)
{
    return sim_caller()->host;
}

bool os_address_is_local(const union ip_address *address)
{
    unsigned host = 0;
    unsigned link = 0;

    return sim_is_loopback(address) ||
           (sim_locate(address, &host, &link) && host == sim_caller()->host);
}

unsigned os_outward_addresses(int family, const union ip_address *host,
                              union ip_address addresses[OS_MAX_OUTWARD_ADDRESSES])
{
    (void)family, (void)host;
    addresses[0] = sim_address(sim_caller()->host, 0);
    return 1;
}

unsigned os_interface_addresses(struct os_interface_address addresses[OS_MAX_INTERFACE_ADDRESSES])
{
    for (unsigned link = 0; link < SIM_LINKS; link++)
        addresses[link] = (struct os_interface_address){sim_address(sim_caller()->host, link),
                                                        sim_subnet_is_shared() ? 16 : 24};
    return SIM_LINKS;
}
