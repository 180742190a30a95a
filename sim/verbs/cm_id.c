/* rdma_cm's ids: their life, their addresses and ports, and resolving. */
#include "verbs/cm.h"

#define FIRST_FREE_PORT 32768
#define FREE_PORTS 28000
#define DEFAULT_ACK_TIMEOUT 17
#define MAX_ACK_TIMEOUT 31
#define MAX_RESOLVE_NS 20000
#define NS_PER_MS UINT64_C(1000000)

static struct list all_ids;

void nic_cm_open(void)
{
    list_init(&all_ids);
}

struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context, unsigned host)
{
    struct cm_id *id = nic_keep(sizeof(*id));

    id->verbs = (struct rdma_cm_id){
        .channel = channel, .context = context, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC};
    id->number = nic_next_number();
    id->host = host;
    id->ack_timeout = DEFAULT_ACK_TIMEOUT;
    list_append(&all_ids, &id->link);
    return id;
}

void cm_id_end(struct cm_id *id)
{
    cm_hang_up(id);
    id->state = CM_ENDED;
    sim_unschedule(&id->task);
    list_remove(&id->link);
    cm_events_drop(id);
}

static void release_id(struct sim_resource *resource)
{
    struct cm_id *id = CONTAINER_OF(resource, struct cm_id, object.resource);

    cm_id_end(id);
    if (id->verbs.verbs)
        nic_context_unshare(NIC_OF(id->verbs.verbs, nic_context));
    NIC_OF(id->verbs.channel, cm_channel)->object.users--;
    nic_object_remove(resource);
}

static void attach(struct cm_id *id, struct nic_device *device)
{
    id->device = device;
    if (!device || id->verbs.verbs)
        return;
    id->verbs.verbs = &nic_context_share(device)->verbs;
    id->verbs.port_num = 1;
}

void cm_id_adopt(struct cm_id *id)
{
    nic_object_add(&id->object, NULL, "rdma_cm id", release_id);
    NIC_OF(id->verbs.channel, cm_channel)->object.users++;
    attach(id, id->device);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    if (!channel || ps != RDMA_PS_TCP)
        sim_fail("rdma_create_id is modelled only with an event channel and RDMA_PS_TCP");
    nic_enter(&NIC_OF(channel, cm_channel)->object, __func__);
    if (NIC_STEP_FAILS("rdma_create_id"))
        return -1;
    struct cm_id *created = cm_id_new(channel, context, nic_current_host());
    cm_id_adopt(created);
    *id = &created->verbs;
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    struct cm_id *ending = NIC_OF(id, cm_id);

    nic_enter(&ending->object, __func__);
    if (ending->events_unacknowledged > 0)
        sim_fail("rdma_destroy_id would block for ever: an event is not acknowledged");
    release_id(&ending->object.resource);
    return 0;
}

bool cm_enter(struct cm_id *id, enum cm_state state, const char *call)
{
    nic_enter(&id->object, call);
    if (id->device && id->device->removed)
        return cm_result(ENODEV) == 0;
    return cm_result(id->state == state ? 0 : EINVAL) == 0;
}

/* A request that no process has taken goes unseen. */
void nic_cm_remove_device(const struct nic_device *device)
{
    LIST_FOR_EACH (id, &all_ids, struct cm_id, link) {
        if (id->device != device)
            continue;
        id->state = CM_ENDED;
        id->holds_port = false;
        sim_unschedule(&id->task);
        if (id->object.alive)
            cm_raise(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL);
        else
            cm_id_end(id);
    }
}

/* A device of NULL stands for all of the host's. */
static struct cm_id *port_holder(unsigned host, const struct nic_device *device, in_port_t port)
{
    LIST_FOR_EACH (id, &all_ids, struct cm_id, link) {
        if (id->holds_port && id->host == host && cm_local(id)->v4.sin_port == port &&
            (!device || !id->device || id->device == device))
            return id;
    }
    return NULL;
}

struct cm_id *cm_find_listener(const struct nic_device *device, in_port_t port)
{
    struct cm_id *id = port_holder(device->host, device, port);

    return id && id->state == CM_LISTENING ? id : NULL;
}

/* Returns 0 or an errno value. Both families keep their port in the same place. */
static int bind_to(struct cm_id *id, struct nic_device *device, union ip_address address)
{
    if (address.v4.sin_port && port_holder(id->host, device, address.v4.sin_port))
        return EADDRINUSE;
    while (!address.v4.sin_port) {
        in_port_t port = htons((uint16_t)(FIRST_FREE_PORT + sim_random_below(FREE_PORTS)));
        if (!port_holder(id->host, NULL, port))
            address.v4.sin_port = port;
    }
    *cm_local(id) = address;
    id->holds_port = true;
    attach(id, device);
    return 0;
}

static union ip_address copy_address(const struct sockaddr *from)
{
    union ip_address address = {0};

    memcpy(&address, from, from->sa_family == AF_INET6 ? sizeof(address.v6) : sizeof(address.v4));
    return address;
}

/* rdma_cm takes loopback to mean every device too. */
static bool is_wildcard(const union ip_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr) ||
               IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return address->v4.sin_addr.s_addr == htonl(INADDR_ANY) ||
           address->v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    struct cm_id *binding = NIC_OF(id, cm_id);
    union ip_address address = copy_address(addr);
    struct nic_device *device = NULL;
    unsigned host = 0;
    unsigned link = 0;

    if (!cm_enter(binding, CM_IDLE, __func__) || NIC_STEP_FAILS("rdma_bind_addr"))
        return -1;
    if (!is_wildcard(&address)) {
        if (!sim_locate(&address, &host, &link) || host != binding->host)
            return cm_result(EADDRNOTAVAIL);
        device = nic_device_at(host, link);
        if (!device)
            return cm_result(ENODEV);
    }
    int error = bind_to(binding, device, address);
    if (!error)
        binding->state = CM_BOUND;
    return cm_result(error);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    struct cm_id *listener = NIC_OF(id, cm_id);

    (void)backlog;
    if (!cm_enter(listener, CM_BOUND, __func__) || NIC_STEP_FAILS("rdma_listen"))
        return -1;
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        const struct nic_device *device = nic_device_at(listener->host, link);
        if (device && device->verbs.transport_type == IBV_TRANSPORT_IWARP &&
            (!listener->device || listener->device == device))
            sim_fail("rdma_listen on iWARP took a TCP port");
    }
    sim_trace("cm %u: listens on port %u", listener->number, ntohs(rdma_get_src_port(id)));
    listener->state = CM_LISTENING;
    return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return cm_local(NIC_OF(id, cm_id))->v4.sin_port;
}

static void end_resolving(struct timer *task, enum cm_state state, enum rdma_cm_event_type type,
                          int error)
{
    struct cm_id *id = CONTAINER_OF(task, struct cm_id, task);

    id->state = state;
    cm_raise(id, type, -error, NULL);
}

static void address_resolved(struct timer *task)
{
    end_resolving(task, CM_ADDRESS_RESOLVED, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static void address_has_no_device(struct timer *task)
{
    end_resolving(task, CM_ENDED, RDMA_CM_EVENT_ADDR_ERROR, ENODEV);
}

static void address_unanswered(struct timer *task)
{
    end_resolving(task, CM_ENDED, RDMA_CM_EVENT_ADDR_ERROR, ETIMEDOUT);
}

static void route_resolved(struct timer *task)
{
    end_resolving(task, CM_ROUTE_RESOLVED, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

static void route_unanswered(struct timer *task)
{
    end_resolving(task, CM_ADDRESS_RESOLVED, RDMA_CM_EVENT_ROUTE_ERROR, ETIMEDOUT);
}

/* The link that a connection leaves by: its source address's, or else the route's. */
static unsigned source_link(const struct cm_id *id, const struct sockaddr *source)
{
    unsigned host = 0;
    unsigned link = 0;

    if (!source)
        return sim_subnet_is_shared() ? 0 : id->remote_link;
    union ip_address address = copy_address(source);
    if (!sim_locate(&address, &host, &link) || host != id->host)
        sim_fail("rdma_resolve_addr was given another host's address as its source");
    return link;
}

/* Neighbours are cached, so a cut path resolves, and is a black hole for the connect request. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
                      int timeout_ms)
{
    struct cm_id *resolving = NIC_OF(id, cm_id);
    timer_function *outcome = address_resolved;
    uint64_t delay_ns = sim_random_below(MAX_RESOLVE_NS);

    if (!cm_enter(resolving, CM_IDLE, __func__) || NIC_STEP_FAILS("rdma_resolve_addr"))
        return -1;
    *cm_destination(resolving) = copy_address(dst_addr);
    bool exists =
        sim_locate(cm_destination(resolving), &resolving->remote_host, &resolving->remote_link);
    unsigned link = source_link(resolving, src_addr);
    if (!exists || (link != resolving->remote_link && !sim_subnet_is_shared())) {
        outcome = address_unanswered;
        delay_ns = (unsigned)timeout_ms * NS_PER_MS;
    } else if (!nic_device_at(resolving->host, link)) {
        outcome = address_has_no_device;
    } else if (NIC_STEP_FAILS("address resolution")) {
        outcome = address_unanswered;
    } else {
        bind_to(resolving, nic_device_at(resolving->host, link),
                sim_address(resolving->host, link));
    }
    resolving->state = CM_RESOLVING;
    sim_schedule(&resolving->task, delay_ns, outcome);
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    struct cm_id *resolving = NIC_OF(id, cm_id);

    (void)timeout_ms;
    if (!cm_enter(resolving, CM_ADDRESS_RESOLVED, __func__) || NIC_STEP_FAILS("rdma_resolve_route"))
        return -1;
    timer_function *outcome =
        NIC_STEP_FAILS("route resolution") ? route_unanswered : route_resolved;
    resolving->state = CM_RESOLVING;
    sim_schedule(&resolving->task, sim_random_below(MAX_RESOLVE_NS), outcome);
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    struct cm_id *target = NIC_OF(id, cm_id);
    const uint8_t *exponent = optval;

    nic_enter(&target->object, __func__);
    if (level != RDMA_OPTION_ID || optname != RDMA_OPTION_ID_ACK_TIMEOUT)
        return cm_result(ENOSYS);
    if (optlen != sizeof(*exponent) || *exponent > MAX_ACK_TIMEOUT)
        return cm_result(EINVAL);
    target->ack_timeout = *exponent;
    return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    nic_object_check(&NIC_OF(id, cm_id)->object, __func__);
    if (id->qp || !pd || pd->context != id->verbs)
        return cm_result(EINVAL);
    if (!nic_enter_context(pd->context, __func__))
        return -1;
    id->qp = nic_queue_pair_create(pd, qp_init_attr);
    return id->qp ? 0 : -1;
}
