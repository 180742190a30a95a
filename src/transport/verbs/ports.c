/* This machine's RDMA ports, and choosing the one that a connection leaves by. */
#include "transport/verbs/verbs.h"

#define LANE_TIMEOUTS_REMEMBERED 10

static bool is_iwarp(const struct ibv_device *device)
{
    return device->transport_type == IBV_TRANSPORT_IWARP;
}

/* On iWARP a READ lands as a WRITE does, so all local memory would need a key for remote writes. */
qs_status verbs_check_protocol(const struct rdma_cm_id *id, struct failure *failure)
{
    if (!id->verbs || !is_iwarp(id->verbs->device))
        return QS_OK;
    return FAIL_INTO(failure, QS_NO_DEVICE,
                     "%s runs iWARP, where a peer could write to any memory that is read into; set "
                     "it to RoCE, or use tcp://",
                     ibv_get_device_name(id->verbs->device));
}

bool verbs_any_device_is_iwarp(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    bool found = false;

    for (size_t i = 0; devices && devices[i]; i++)
        found |= is_iwarp(devices[i]);
    if (devices)
        ibv_free_device_list(devices);
    return found;
}

static void port_event(struct cm_owner *owner, const struct rdma_cm_event *event)
{
    struct verbs_ports *ports = CONTAINER_OF(owner, struct verbs_ports, owner);

    ports->until_ns = 0;
    for (unsigned i = 0; i < ports->count && event->event == RDMA_CM_EVENT_DEVICE_REMOVAL; i++) {
        if (ports->ids[i] == event->id) {
            rdma_destroy_id(ports->ids[i]);
            ports->ids[i] = NULL;
        }
    }
}

/* Only an RDMA port's address can be bound. That holds for IPoIB too, whose GIDs show none. */
static void add_if_new_port(struct verbs_driver *driver, struct os_interface_address *address)
{
    struct verbs_ports *ports = &driver->ports;
    struct rdma_cm_id *id = NULL;

    if (rdma_create_id(driver->events, &id, &ports->owner, RDMA_PS_TCP) != 0)
        return;
    bool is_new =
        rdma_bind_addr(id, &address->ip.any) == 0 && id->verbs && !is_iwarp(id->verbs->device);
    for (unsigned i = 0; is_new && i < ports->count; i++)
        is_new = ports->ids[i]->verbs != id->verbs || ports->ids[i]->port_num != id->port_num;
    if (!is_new) {
        rdma_destroy_id(id);
        return;
    }
    ports->addresses[ports->count] = *address;
    ports->ids[ports->count++] = id;
}

void verbs_ports_forget(struct verbs_ports *ports)
{
    for (; ports->count > 0; ports->count--) {
        if (ports->ids[ports->count - 1])
            rdma_destroy_id(ports->ids[ports->count - 1]);
    }
}

const struct verbs_ports *verbs_ports_of(struct verbs_driver *driver)
{
    struct os_interface_address all[OS_MAX_INTERFACE_ADDRESSES];
    struct verbs_ports *ports = &driver->ports;

    if (os_now_ns() < ports->until_ns)
        return ports;
    verbs_ports_forget(ports);
    ports->owner.event = port_event;
    unsigned count = os_interface_addresses(all);
    for (unsigned i = 0; i < count && ports->count < COUNT_OF(ports->ids); i++)
        add_if_new_port(driver, &all[i]);
    ports->until_ns =
        os_now_ns() + LANE_TIMEOUTS_REMEMBERED * driver->worker->options.lane_timeout_ns;
    return ports;
}

/*
 * The route would give every connection the first of several ports in one subnet. It would do the
 * same for rails that go through a router.
 */
bool verbs_choose_source(struct verbs_driver *driver, const struct endpoint *endpoint,
                         union ip_address *source)
{
    const struct verbs_ports *ports = verbs_ports_of(driver);
    const union ip_address *fitting[COUNT_OF(ports->addresses)];
    unsigned count = 0;

    for (int routed = 0; routed <= (int)endpoint->is_rail && count == 0; routed++) {
        for (unsigned i = 0; i < ports->count; i++) {
            const struct os_interface_address *port = &ports->addresses[i];
            if (ip_shares_prefix(&port->ip, &endpoint->ip, IP_ALL_BITS))
                return false;
            if (ip_shares_prefix(&port->ip, &endpoint->ip, routed ? 0 : port->prefix_bits))
                fitting[count++] = &port->ip;
        }
    }
    if (count > 1)
        *source = *fitting[endpoint->turn % count];
    return count > 1;
}
