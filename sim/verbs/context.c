/* Listing, opening and describing devices, and the life that all their objects share. */
#include "verbs/model.h"

#undef ibv_query_port

struct device_list {
    struct nic_object object;
    struct ibv_device *devices[SIM_LINKS + 1];
};

void nic_object_add(struct nic_object *object, struct nic_context *context, const char *name,
                    void (*release)(struct sim_resource *resource))
{
    *object = (struct nic_object){.process = sim_current(), .context = context, .alive = true};
    sim_resource_add(&object->resource, name, release);
}

void nic_object_remove(struct sim_resource *resource)
{
    CONTAINER_OF(resource, struct nic_object, resource)->alive = false;
    sim_resource_remove(resource);
}

static void check_context(const struct nic_context *context, const char *call)
{
    if (context->closed)
        sim_fail("%s used a device context that is closed", call);
}

void nic_object_check(const struct nic_object *object, const char *call)
{
    if (!object->alive)
        sim_fail("%s used a destroyed %s", call, object->resource.name);
    if (object->process != sim_current())
        sim_fail("%s used another process's %s", call, object->resource.name);
    if (object->context)
        check_context(object->context, call);
}

void nic_enter(const struct nic_object *object, const char *call)
{
    sim_preempt();
    nic_object_check(object, call);
}

bool nic_enter_context(struct ibv_context *context, const char *call)
{
    const struct nic_context *opened = NIC_OF(context, nic_context);

    sim_preempt();
    check_context(opened, call);
    if (opened->is_shared && opened->process_number != sim_process_number(sim_current()))
        sim_fail("%s used a device context that came from the parent of a fork", call);
    if (opened->device->removed)
        errno = EIO;
    return !opened->device->removed;
}

int nic_object_destroy(struct nic_object *object)
{
    bool removed = object->context->device->removed;

    if (object->users > 0 && !removed) {
        sim_trace("a busy %s is not destroyed", object->resource.name);
        sim_count("reached: refusal to free a busy object");
        return EBUSY;
    }
    object->resource.release(&object->resource);
    if (removed)
        sim_count("reached: destroy after device removal");
    sim_preempt();
    return removed ? EIO : 0;
}

static struct nic_context *new_context(struct nic_device *device)
{
    struct nic_context *context = nic_keep(sizeof(*context));

    context->device = device;
    context->verbs = (struct ibv_context){.device = &device->verbs,
                                          .ops = {.alloc_mw = nic_alloc_window,
                                                  .dealloc_mw = nic_dealloc_window,
                                                  .poll_cq = nic_poll,
                                                  .req_notify_cq = nic_arm,
                                                  .post_send = nic_post_send,
                                                  .post_recv = nic_post_receive},
                                          .cmd_fd = -1,
                                          .async_fd = -1,
                                          .num_comp_vectors = NIC_COMPLETION_VECTORS};
    list_init(&context->events);
    return context;
}

struct nic_context *nic_context_share(struct nic_device *device)
{
    unsigned process_number = sim_process_number(sim_current());
    struct nic_context *context = LIST_FIRST(&device->shared_contexts, struct nic_context, link);

    while (context && context->process_number != process_number &&
           context->heir_number != process_number)
        context = LIST_NEXT(&device->shared_contexts, context, struct nic_context, link);
    if (!context) {
        context = new_context(device);
        context->is_shared = true;
        context->process_number = process_number;
        list_append(&device->shared_contexts, &context->link);
    }
    context->ids++;
    return context;
}

void sim_nics_inherit(const struct sim_process *child, const struct sim_process *parent)
{
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        struct nic_device *device = nic_device_at(sim_process_host(parent), link);
        LIST_FOR_EACH (context, &device->shared_contexts, struct nic_context, link) {
            if (context->process_number == sim_process_number(parent)) {
                context->heir_number = sim_process_number(child);
                sim_count("reached: a child inherits a device context");
            }
        }
    }
}

void nic_context_unshare(struct nic_context *context)
{
    context->closed = --context->ids == 0 && context->device->removed;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    int count = 0;

    sim_preempt();
    if (NIC_STEP_FAILS("ibv_get_device_list"))
        return NULL;
    struct device_list *list = nic_keep(sizeof(*list));
    nic_object_add(&list->object, NULL, "device list", nic_object_remove);
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        struct nic_device *device = nic_device_at(nic_current_host(), link);
        if (device)
            list->devices[count++] = &device->verbs;
    }
    if (num_devices)
        *num_devices = count;
    return list->devices;
}

void ibv_free_device_list(struct ibv_device **list)
{
    struct nic_object *object = &CONTAINER_OF(list, struct device_list, devices)->object;

    nic_enter(object, __func__);
    nic_object_remove(&object->resource);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

static void release_context(struct sim_resource *resource)
{
    nic_events_close(CONTAINER_OF(resource, struct nic_context, object.resource));
    nic_object_remove(resource);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct nic_context *context = new_context(NIC_OF(device, nic_device));

    if (!nic_enter_context(&context->verbs, __func__) || NIC_STEP_FAILS("ibv_open_device"))
        return NULL;
    nic_object_add(&context->object, context, "device context", release_context);
    nic_events_open(context);
    return &context->verbs;
}

int ibv_close_device(struct ibv_context *context)
{
    struct nic_context *closing = NIC_OF(context, nic_context);

    if (closing->is_shared)
        sim_fail("ibv_close_device closed a context that belongs to rdma_cm");
    nic_enter(&closing->object, __func__);
    release_context(&closing->object.resource);
    closing->closed = true;
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct nic_device *device = NIC_OF(context, nic_context)->device;

    if (!nic_enter_context(context, __func__) || NIC_STEP_FAILS("ibv_query_device"))
        return errno;
    *device_attr = (struct ibv_device_attr){
        .vendor_id = device->traits->vendor,
        .device_cap_flags = device->traits->claims_windows
                                ? IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B
                                : 0,
        .max_mr_size = UINT64_MAX,
        .max_qp_wr = NIC_MAX_QUEUE_DEPTH,
        .max_sge = device->traits->pieces,
        .max_sge_rd = device->traits->read_pieces,
        .max_qp_rd_atom = device->traits->reads,
        .max_qp_init_rd_atom = device->traits->reads,
        .phys_port_cnt = 1,
    };
    return 0;
}

/* The header's inline function has zeroed the attributes, and passes them under an older type. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    struct ibv_port_attr *port = (struct ibv_port_attr *)port_attr;

    if (!nic_enter_context(context, __func__))
        return errno;
    if (port_num != 1)
        return EINVAL;
    port->state = IBV_PORT_ACTIVE;
    port->max_mtu = IBV_MTU_4096;
    port->active_mtu = nic_host_mtu(NIC_OF(context, nic_context)->device->host);
    port->gid_tbl_len = 1;
    port->link_layer = IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    const struct nic_device *device = NIC_OF(context, nic_context)->device;
    union ip_address address = sim_address(device->host, device->link);

    if (!nic_enter_context(context, __func__) || port_num != 1 || index != 0)
        return -1;
    *gid = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(&gid->raw[12], &address.v4.sin_addr, sizeof(address.v4.sin_addr));
    return 0;
}
