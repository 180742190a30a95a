/* Describing this machine's RDMA ports, and what it can use. */
#include "base/sized.h"
#include "transport/verbs/verbs.h"

#include <arpa/inet.h>
#include <quiesce/system.h>
#include <stdio.h>

static void add_address(qs_port_info *info, const union ibv_gid *gid)
{
    struct in6_addr address;

    memcpy(&address, gid->raw, sizeof(address));
    if (IN6_IS_ADDR_UNSPECIFIED(&address) || IN6_IS_ADDR_LINKLOCAL(&address) ||
        ++info->address_count > QS_MAX_PORT_ADDRESSES)
        return;
    char *text = info->addresses[info->address_count - 1];
    if (IN6_IS_ADDR_V4MAPPED(&address))
        inet_ntop(AF_INET, &gid->raw[12], text, sizeof(info->addresses[0]));
    else
        inet_ntop(AF_INET6, &address, text, sizeof(info->addresses[0]));
}

/* RoCE lists each address once for each of its versions, side by side. */
static void add_addresses(struct ibv_context *context, uint8_t port, int gid_count,
                          qs_port_info *info)
{
    union ibv_gid last = {0};
    union ibv_gid gid;

    for (int i = 0; i < gid_count; i++) {
        if (ibv_query_gid(context, port, i, &gid) != 0 ||
            memcmp(gid.raw, last.raw, sizeof(gid.raw)) == 0)
            continue;
        add_address(info, &gid);
        last = gid;
    }
}

static void describe_port(struct ibv_context *context, const struct ibv_device_attr *device,
                          uint8_t number, bool with_addresses, qs_port_info *info)
{
    struct ibv_port_attr port = {0};
    struct ibv_pd *domain = ibv_alloc_pd(context);

    ibv_query_port(context, number, &port);
    bool is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    info->port = number;
    info->active = port.state == IBV_PORT_ACTIVE;
    info->mtu_bytes = 128U << port.active_mtu;
    info->windows = domain && verbs_windows_are_sound(domain, device);
    (void)snprintf(info->device, sizeof(info->device), "%s", ibv_get_device_name(context->device));
    (void)snprintf(info->link_layer, sizeof(info->link_layer),
                   is_iwarp   ? "iWARP"
                   : ethernet ? "Ethernet"
                              : "InfiniBand");
    if (ethernet && !is_iwarp && with_addresses)
        add_addresses(context, number, port.gid_tbl_len, info);
    if (domain)
        ibv_dealloc_pd(domain);
}

/* Describes the port if this device has it, and otherwise counts past the device's ports. */
static bool find_port(struct ibv_device *device, unsigned *index, bool with_addresses,
                      qs_port_info *info)
{
    struct ibv_device_attr attributes = {0};
    struct ibv_context *context = ibv_open_device(device);

    if (!context)
        return false;
    ibv_query_device(context, &attributes);
    bool found = *index < attributes.phys_port_cnt;
    if (found)
        describe_port(context, &attributes, (uint8_t)(*index + 1), with_addresses, info);
    else
        *index -= attributes.phys_port_cnt;
    ibv_close_device(context);
    return found;
}

/* Addresses cost a system call for each of up to a thousand entries. */
static bool query_port(unsigned index, bool with_addresses, qs_port_info *info)
{
    qs_port_info full = {0};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    bool found = false;

    for (size_t i = 0; devices && devices[i] && !found; i++)
        found = find_port(devices[i], &index, with_addresses, &full);
    if (devices)
        ibv_free_device_list(devices);
    *info = full;
    return found;
}

qs_status qs_port_query(unsigned index, qs_port_info *info)
{
    struct failure failure;
    qs_port_info full;

    if (query_port(index, true, &full))
        return sized_write(info, &full, sizeof(full), "qs_port_info");
    verbs_fail_no_device(&failure);
    return fail_as(&failure);
}

qs_status verbs_check(struct failure *failure)
{
    qs_port_info port = QS_INIT(qs_port_info);
    struct rdma_event_channel *events = rdma_create_event_channel();

    if (!events)
        return verbs_fail_no_device(failure);
    rdma_destroy_event_channel(events);
    for (unsigned index = 0; query_port(index, false, &port); index++) {
        if (port.active && strcmp(port.link_layer, "iWARP") != 0)
            return QS_OK;
    }
    return FAIL_INTO(failure, QS_NO_DEVICE,
                     "no InfiniBand or RoCE port is active; check the cable and the link");
}
