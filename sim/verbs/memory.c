/* Protection domains, regions and windows, and the checks that their keys stand for. */
#include "verbs/model.h"

#undef ibv_reg_mr

/* A key is an index in its device's table, and then a tag. */
#define TAG_BITS 8
#define TAG_MASK 0xffU
#define FIRST_KEY_CAPACITY 32
#define PAGE_BYTES 4096

struct nic_key_slot {
    struct nic_key *key;
    uint32_t last_value;
    uint32_t next_free;
};

static uint32_t free_key_index(struct nic_device *device)
{
    uint32_t index = device->free_index;

    if (index) {
        device->free_index = device->keys[index].next_free;
        return index;
    }
    index = ++device->keys_used;
    if (index >= device->key_capacity) {
        uint32_t capacity = (uint32_t)max_u64(2 * device->key_capacity, FIRST_KEY_CAPACITY);
        struct nic_key_slot *keys = nic_keep(capacity * sizeof(*keys));
        copy_bytes(keys, device->keys, device->key_capacity * sizeof(*keys));
        device->keys = keys;
        device->key_capacity = capacity;
    }
    return index;
}

static void unbind(struct nic_key *window)
{
    window->region->object.users--;
    window->queue_pair->object.users--;
    window->region = NULL;
    window->queue_pair = NULL;
}

static void release_key(struct sim_resource *resource)
{
    struct nic_key *key = CONTAINER_OF(resource, struct nic_key, object.resource);
    struct nic_device *device = key->object.context->device;

    device->keys[key->value >> TAG_BITS] =
        (struct nic_key_slot){NULL, key->value, device->free_index};
    device->free_index = key->value >> TAG_BITS;
    if (key->queue_pair)
        unbind(key);
    else if (key->region)
        nic_usage_of(device)->pinned_bytes -= key->size;
    key->domain->object.users--;
    nic_object_remove(resource);
}

/* A real device repeats a key once in 256 times. This one does so half the time. */
static struct nic_key *new_key(struct nic_domain *domain, const char *name)
{
    struct nic_device *device = domain->object.context->device;
    struct nic_key *key = nic_keep(sizeof(*key));
    uint32_t index = free_key_index(device);
    struct nic_key_slot *slot = &device->keys[index];

    if (slot->last_value && sim_one_in(2)) {
        sim_count("reached: key reuse");
        key->value = slot->last_value;
    } else {
        key->value = ibv_inc_rkey(index << TAG_BITS | slot->last_value);
    }
    slot->key = key;
    key->domain = domain;
    domain->object.users++;
    nic_object_add(&key->object, domain->object.context, name, release_key);
    return key;
}

static struct nic_key *find_key(const struct nic_queue_pair *queue_pair, uint32_t value)
{
    const struct nic_device *device = queue_pair->device;
    uint32_t index = value >> TAG_BITS;
    struct nic_key *key = index < device->key_capacity ? device->keys[index].key : NULL;

    return key && key->value == value && &key->domain->verbs == queue_pair->verbs.pd ? key : NULL;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    if (!nic_enter_context(context, __func__) || NIC_STEP_FAILS("ibv_alloc_pd"))
        return NULL;
    struct nic_domain *domain = nic_keep(sizeof(*domain));
    domain->verbs.context = context;
    nic_object_add(&domain->object, NIC_OF(context, nic_context), "protection domain",
                   nic_object_remove);
    return &domain->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct nic_object *object = &NIC_OF(pd, nic_domain)->object;

    nic_enter(object, __func__);
    return nic_object_destroy(object);
}

static bool enter_domain(struct ibv_pd *domain, const char *call)
{
    bool present = nic_enter_context(domain->context, call);

    nic_object_check(&NIC_OF(domain, nic_domain)->object, call);
    return present;
}

static uint64_t registration_ns(uint64_t size)
{
    return nic_costs.register_ns + size / PAGE_BYTES * nic_costs.register_page_ns;
}

static void note_registration(const struct nic_key *key)
{
    struct sim_nic_usage *usage = nic_usage_of(key->object.context->device);

    usage->registrations++;
    usage->registered_bytes += key->size;
    usage->relaxed_bytes += key->access & IBV_ACCESS_RELAXED_ORDERING ? key->size : 0;
    usage->pinned_bytes += key->size;
    sim_spend(registration_ns(key->size));
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                 unsigned access)
{
    if (length == 0 || (iova - (uintptr_t)addr) % PAGE_BYTES != 0 ||
        (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE))) {
        errno = EINVAL;
        return NULL;
    }
    if (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND) && nic_is_protected(addr, length)) {
        sim_count("fault: read-only memory cannot be pinned for writing");
        errno = EFAULT;
        return NULL;
    }
    struct nic_key *key = new_key(NIC_OF(pd, nic_domain), "memory region");
    key->region = key;
    key->gpu = is_gpu_address(addr) ? sim_gpu_of(sim_current()) : NULL;
    key->start = gpu_backing(addr);
    key->address = iova;
    key->size = length;
    key->access = access;
    key->region_verbs = (struct ibv_mr){pd->context, pd, addr, length, 0, key->value, key->value};
    note_registration(key);
    sim_trace("key %x: registered, %zu bytes, access %x", key->value, length, access);
    return &key->region_verbs;
}

static bool takes_gpu_memory(const struct ibv_pd *domain, enum gpu_nic_path path)
{
    return sim_gpu_of(sim_current())->traits.nic_path == path &&
           !nic_is_soft(NIC_OF(domain->context, nic_context)->device);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    if (!enter_domain(pd, "ibv_reg_mr") || NIC_STEP_FAILS("ibv_reg_mr"))
        return NULL;
    if (is_gpu_address(addr) && !takes_gpu_memory(pd, GPU_PEER_MEMORY)) {
        errno = EFAULT;
        return NULL;
    }
    if (is_gpu_address(addr))
        sim_count("reached: GPU memory is registered as peer memory");
    return add_region(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    if (!enter_domain(pd, "ibv_reg_dmabuf_mr") || NIC_STEP_FAILS("ibv_reg_dmabuf_mr"))
        return NULL;
    void *address = sim_gpu_dma_buf(fd, offset, length);
    if (!address || (access & IBV_ACCESS_MW_BIND) || !takes_gpu_memory(pd, GPU_DMA_BUF)) {
        errno = address ? EOPNOTSUPP : EINVAL;
        return NULL;
    }
    sim_count("reached: GPU memory is registered by its dma-buf");
    return add_region(pd, address, length, iova, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

static void settle_within(struct nic_inbox *inbox, const struct nic_key *region)
{
    for (unsigned i = 0; i < inbox->target.count; i++) {
        if (inbox->target.pieces[i].region == region)
            nic_inbox_settle(inbox);
    }
}

/* Unlike freeing a window, this waits for packets that are being placed. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct nic_key *key = CONTAINER_OF(mr, struct nic_key, region_verbs);
    struct nic_device *device = key->object.context->device;

    nic_enter(&key->object, __func__);
    LIST_FOR_EACH (queue_pair, &device->queue_pairs, struct nic_queue_pair, in_device) {
        settle_within(&queue_pair->requests, key);
        settle_within(&queue_pair->responses, key);
        if (key->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND))
            nic_place_writes(queue_pair);
    }
    sim_spend(registration_ns(key->size) / 2);

    sim_trace("key %x: deregister", key->value);
    return nic_object_destroy(&key->object);
}

struct ibv_mw *nic_alloc_window(struct ibv_pd *domain, enum ibv_mw_type type)
{
    if (!enter_domain(domain, "ibv_alloc_mw") || NIC_STEP_FAILS("ibv_alloc_mw"))
        return NULL;
    if (type != IBV_MW_TYPE_2 ||
        NIC_OF(domain->context, nic_context)->device->traits->windows == WINDOWS_NONE) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    struct nic_key *key = new_key(NIC_OF(domain, nic_domain), "memory window");
    sim_spend(registration_ns(0));
    key->window_verbs = (struct ibv_mw){domain->context, domain, key->value, 0, type};
    return &key->window_verbs;
}

int nic_dealloc_window(struct ibv_mw *window)
{
    struct nic_key *key = CONTAINER_OF(window, struct nic_key, window_verbs);

    nic_enter(&key->object, "ibv_dealloc_mw");
    sim_trace("key %x: window freed", key->value);
    return nic_object_destroy(&key->object);
}

static bool covers(const struct nic_key *key, uint64_t address, uint64_t size)
{
    return span_fits(address - key->address, size, key->size);
}

static bool can_bind(const struct nic_queue_pair *queue_pair, const struct nic_work *work)
{
    const struct nic_key *window = work->window;
    const struct nic_key *region = work->window_region;
    unsigned needed = IBV_ACCESS_MW_BIND;

    if (work->binding.mw_access_flags & IBV_ACCESS_REMOTE_WRITE)
        needed |= IBV_ACCESS_LOCAL_WRITE;
    return window->object.alive && region->object.alive && !window->region &&
           work->window_name == window->value && window->domain == region->domain &&
           &window->domain->verbs == queue_pair->verbs.pd && (region->access & needed) == needed &&
           covers(region, work->binding.addr, work->binding.length);
}

enum ibv_wc_status nic_bind_window(struct nic_queue_pair *queue_pair, const struct nic_work *work)
{
    struct nic_key *window = work->window;
    struct nic_key *region = work->window_region;

    if (!can_bind(queue_pair, work) ||
        nic_host_refuses(queue_pair->device->host, "binding a window", "fault: a bind fails"))
        return IBV_WC_MW_BIND_ERR;
    window->value = (window->value & ~TAG_MASK) | (work->message.remote_key & TAG_MASK);
    window->region = region;
    window->queue_pair = queue_pair;
    window->start = region->start + (work->binding.addr - region->address);
    window->address = work->binding.addr;
    window->size = work->binding.length;
    window->access = work->binding.mw_access_flags;
    region->object.users++;
    queue_pair->object.users++;
    if (++window->binds > TAG_MASK + 1)
        sim_count("reached: a window's key repeats");
    sim_trace("key %x: bound through qp %u", window->value, queue_pair->verbs.qp_num);
    return IBV_WC_SUCCESS;
}

enum ibv_wc_status nic_invalidate_window(struct nic_queue_pair *queue_pair, uint32_t value)
{
    struct nic_key *window = find_key(queue_pair, value);
    bool soft = nic_is_soft(queue_pair->device);

    if (window && !window->region && soft)
        sim_fail("window %x was invalidated twice, which panics a kernel with Soft-RoCE", value);
    if (!window || !window->region || !window->queue_pair ||
        (window->queue_pair != queue_pair && !soft))
        return IBV_WC_MW_BIND_ERR;
    sim_trace("key %x: invalidated", value);
    if (!soft) {
        settle_within(&queue_pair->requests, window->region);
        nic_place_writes(queue_pair);
    }
    unbind(window);
    return IBV_WC_SUCCESS;
}

static bool open_memory(const struct nic_key *bounds, uint64_t address, uint64_t size,
                        struct nic_access *access)
{
    if (!covers(bounds, address, size))
        return false;
    access->pieces[access->count++] = (struct nic_piece){
        bounds->start + (address - bounds->address), (uint32_t)size, bounds->region};
    return true;
}

bool nic_access_local(const struct nic_queue_pair *queue_pair, const struct ibv_sge *parts,
                      unsigned count, unsigned rights, struct nic_access *access)
{
    access->count = 0;
    for (const struct ibv_sge *part = parts; part < parts + count; part++) {
        const struct nic_key *key = find_key(queue_pair, part->lkey);
        if (part->length > 0 && !(key && key->region == key && (key->access & rights) == rights &&
                                  open_memory(key, part->addr, part->length, access)))
            return false;
    }
    return true;
}

bool nic_access_remote(const struct nic_queue_pair *queue_pair, const struct nic_message *message,
                       unsigned rights, struct nic_access *access)
{
    const struct nic_key *key = find_key(queue_pair, message->remote_key);

    access->count = 0;
    if (message->size == 0)
        return true;
    if (!key || !key->region || (key->access & rights) != rights ||
        (key->queue_pair && key->queue_pair != queue_pair))
        return false;
    return open_memory(nic_is_soft(queue_pair->device) ? key->region : key, message->remote_address,
                       message->size, access);
}
