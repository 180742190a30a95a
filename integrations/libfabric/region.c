/* Memory regions. Each endpoint's worker registers them, and grants them to peers that ask. */
#include "objects.h"

#include <endian.h>
#include <search.h>

struct grant {
    LIST_ENTRY(grant) link;
    qs_worker *worker;
    qs_peer peer;
    qs_op op;
};

/* One range's registration with one endpoint's worker. */
struct pin {
    LIST_ENTRY(pin) link;
    const struct endpoint *endpoint;
    qs_region handle;
};

struct region {
    struct fid_mr handle;
    struct domain *domain;
    qs_range ranges[MAX_IOV];
    size_t count;
    uint64_t base;
    unsigned access;
    qs_memory_kind kind;
    struct counter *counter;
    LIST_HEAD(, grant) grants;
    LIST_HEAD(, pin) pins;
    LIST_ENTRY(region) link; /* If it is pinned. */
};

static struct region *find_region(const struct domain *domain, uint64_t key)
{
    char **found = tfind(&key, &domain->regions, compare_keys);

    return found ? OBJECT_OF(region, *found - offsetof(struct fid_mr, key)) : NULL;
}

void regions_count_change(const struct domain *domain, uint64_t key)
{
    const struct region *region = find_region(domain, key);

    if (region && region->counter)
        counter_count(region->counter, true);
}

static void grant_ended(qs_worker *worker, const qs_event *event)
{
    struct grant *grant = event->user;

    LIST_REMOVE(grant, link);
    free(grant);
}

static qs_status export_grant(struct region *region, const struct endpoint *endpoint, qs_peer peer,
                              unsigned access, uint8_t bytes[QS_GRANT_BYTES])
{
    qs_worker *worker = endpoint->worker;
    struct grant *grant = NULL;

    for (grant = LIST_FIRST(&region->grants); grant; grant = LIST_NEXT(grant, link)) {
        if (grant->worker == worker && grant->peer.id == peer.id &&
            qs_grant_export(worker, grant->op, bytes) == QS_OK)
            return QS_OK;
    }
    grant = malloc(sizeof(*grant));
    if (!grant)
        return QS_NO_RESOURCES;
    *grant = (struct grant){.worker = worker, .peer = peer};
    const qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .callback = grant_ended, .user = grant);
    qs_status status =
        qs_grant(worker, peer, region->ranges, region->count, access, &options, &grant->op);
    if (status != QS_OK) {
        free(grant);
        return status;
    }
    LIST_INSERT_HEAD(&region->grants, grant, link);
    return qs_grant_export(worker, grant->op, bytes);
}

static unsigned access_of(uint64_t flags)
{
    return (flags & FI_REMOTE_READ ? QS_ACCESS_READ : 0U) |
           (flags & FI_REMOTE_WRITE ? QS_ACCESS_WRITE : 0U);
}

static void answer_for_key(qs_server *server, const qs_incoming *call)
{
    const struct endpoint *endpoint = call->user;
    struct region *region =
        call->size == sizeof(uint64_t)
            ? find_region(endpoint->domain, le64toh(*(const uint64_t *)call->body))
            : NULL;
    unsigned access = region ? region->access & access_of(endpoint->capabilities) : 0;

    if (!access) {
        qs_reply_error(server, call->request, 0, "no region there has this key and remote access");
        return;
    }
    struct key_answer answer = {.base = htole64(region->base),
                                .wants_notices =
                                    htole64((endpoint->capabilities & FI_RMA_EVENT) != 0)};
    qs_status status = export_grant(region, endpoint, call->peer, access, answer.grant);
    if (status == QS_OK)
        qs_reply(server, call->request,
                 &QS_REPLY(.response = &answer, .response_size = sizeof(answer)));
    else
        qs_reply_error(server, call->request, 0, qs_status_text(status));
}

qs_status regions_serve(struct endpoint *endpoint)
{
    qs_server *server = NULL;
    qs_status status = qs_server_open(endpoint->worker, NULL, &server);

    if (status != QS_OK)
        return status;
    return qs_server_method(server, KEY_METHOD, answer_for_key,
                            &QS_METHOD_OPTIONS(.user = endpoint, .max_body_bytes = sizeof(uint64_t),
                                               .max_attachment_bytes = 1));
}

static bool is_pinned(const struct region *region)
{
    return region->domain->pins_regions || region->kind != QS_MEMORY_HOST;
}

/* Host memory that cannot be registered still works, through copies. A GPU's does not. */
static int pin_region(struct region *region, const struct endpoint *endpoint)
{
    for (const qs_range *range = region->ranges; range < region->ranges + region->count; range++) {
        struct pin *pin = malloc(sizeof(*pin));
        qs_status status = pin ? qs_register(endpoint->worker, range->address, range->size,
                                             &QS_REGION_OPTIONS(.kind = region->kind), &pin->handle)
                               : QS_NO_RESOURCES;

        if (status == QS_OK) {
            pin->endpoint = endpoint;
            LIST_INSERT_HEAD(&region->pins, pin, link);
            continue;
        }
        free(pin);
        if (region->kind != QS_MEMORY_HOST)
            return report_refusal(status);
    }
    return 0;
}

int regions_pin(const struct endpoint *endpoint)
{
    int error = 0;

    for (struct region *region = LIST_FIRST(&endpoint->domain->pinned_regions); region && !error;
         region = LIST_NEXT(region, link))
        error = pin_region(region, endpoint);
    return error;
}

void regions_forget_pins(const struct endpoint *endpoint)
{
    for (struct region *region = LIST_FIRST(&endpoint->domain->pinned_regions); region;
         region = LIST_NEXT(region, link)) {
        for (struct pin *pin = LIST_FIRST(&region->pins), *next = NULL; pin; pin = next) {
            next = LIST_NEXT(pin, link);
            if (pin->endpoint == endpoint) {
                LIST_REMOVE(pin, link);
                free(pin);
            }
        }
    }
}

/* Operations find a registration by address, so one that another region covers may be using it. */
static void unpin_region(struct region *region)
{
    for (struct pin *pin = LIST_FIRST(&region->pins), *next = NULL; pin; pin = next) {
        next = LIST_NEXT(pin, link);
        qs_deregister_when_idle(pin->endpoint->worker, pin->handle);
        free(pin);
    }
    LIST_REMOVE(region, link);
}

/* No holder has to help a grant end, so this waits for no peer beyond the fence's grace. */
static int close_region(struct fid *handle)
{
    struct region *region = OBJECT_OF(region, handle);
    struct domain *domain = region->domain;

    domain_lock(domain);
    if (region->access)
        tdelete(&region->handle.key, &domain->regions, compare_keys);
    for (struct grant *grant = LIST_FIRST(&region->grants); grant; grant = LIST_NEXT(grant, link))
        qs_revoke(grant->worker, grant->op);
    if (!LIST_EMPTY(&region->grants))
        progress_make(domain);
    while (!LIST_EMPTY(&region->grants))
        progress_make_later(domain);
    if (is_pinned(region))
        unpin_region(region);
    counter_detach(&region->counter);
    domain->region_count--;
    domain_unlock(domain);
    free(region);
    return 0;
}

/* A region belongs to every endpoint of its domain, so binding it to one changes nothing. */
static int bind_region(struct fid *handle, struct fid *other, uint64_t flags)
{
    struct region *region = OBJECT_OF(region, handle);

    if (other->fclass != FI_CLASS_CNTR)
        return other->fclass == FI_CLASS_EP ? 0 : -FI_EINVAL;
    if (flags != FI_REMOTE_WRITE)
        return -FI_EBADFLAGS;
    domain_lock(region->domain);
    int error = counter_attach(&region->counter, other, region->domain);
    domain_unlock(region->domain);
    return error;
}

/* It is enabled from the start. */
static int control(struct fid *handle, int command, void *argument)
{
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops object_calls = {CLOSED_BY(close_region), .bind = bind_region,
                                     .control = control};

static int pin_everywhere(struct region *region)
{
    struct domain *domain = region->domain;
    int error = 0;

    LIST_INSERT_HEAD(&domain->pinned_regions, region, link);
    for (struct endpoint *one = LIST_FIRST(&domain->endpoints); one && !error;
         one = LIST_NEXT(one, link))
        error = pin_region(region, one);
    return error;
}

static int enter_region(struct domain *domain, struct region *region)
{
    if (domain->has_basic_regions) {
        region->handle.key = ++domain->last_key;
        region->base = (uintptr_t)region->ranges[0].address;
    }
    if (domain->region_count == MAX_REGIONS)
        return -FI_ENOSPC;
    /* A key matters only for remote access, and programs give the same one to all other regions. */
    if (region->access && find_region(domain, region->handle.key))
        return -FI_ENOKEY;
    int error = is_pinned(region) ? pin_everywhere(region) : 0;
    if (!error && region->access && !tsearch(&region->handle.key, &domain->regions, compare_keys))
        error = -FI_ENOMEM;
    if (error && is_pinned(region))
        unpin_region(region);
    domain->region_count += !error;
    return error;
}

static int register_memory(struct domain *domain, const struct fi_mr_attr *attributes,
                           qs_memory_kind kind, uint64_t flags, struct fid_mr **result)
{
    const struct iovec *iov = attributes->mr_iov;
    size_t count = attributes->iov_count;

    if (flags & ~(FI_RMA_EVENT | FI_HMEM_DEVICE_ONLY))
        return -FI_EBADFLAGS;
    if (count > MAX_IOV || (count > 0 && !iov) || attributes->offset != 0)
        return -FI_EINVAL;
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return -FI_ENOMEM;
    *region = (struct region){
        .handle = {{FI_CLASS_MR, attributes->context, &object_calls},
                   region,
                   attributes->requested_key},
        .domain = domain,
        .count = count,
        .access = access_of(attributes->access),
        .kind = kind,
    };
    for (size_t i = 0; i < count; i++)
        region->ranges[i] = (qs_range){iov[i].iov_base, iov[i].iov_len};
    domain_lock(domain);
    int error = enter_region(domain, region);
    domain_unlock(domain);
    if (error)
        free(region);
    else
        *result = &region->handle;
    return error;
}

static int register_ranges(struct fid *handle, const struct iovec *iov, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **result, void *context)
{
    return register_memory(OBJECT_OF(domain, handle),
                           &(struct fi_mr_attr){iov, count, access, offset, key, context},
                           QS_MEMORY_HOST, flags, result);
}

static int register_buffer(struct fid *handle, const void *buffer, size_t size, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result,
                           void *context)
{
    return register_ranges(handle, &(struct iovec){(void *)buffer, size}, 1, access, offset, key,
                           flags, result, context);
}

static int register_attributes(struct fid *handle, const struct fi_mr_attr *attributes,
                               uint64_t flags, struct fid_mr **result)
{
    struct domain *domain = OBJECT_OF(domain, handle);
    enum fi_hmem_iface device = domain->takes_gpu_memory ? attributes->iface : FI_HMEM_SYSTEM;

    if (domain->fabric->handle.api_version >= FI_VERSION(1, 5) && attributes->auth_key_size > 0)
        return -FI_ENOSYS;
    if (device != FI_HMEM_SYSTEM && device != FI_HMEM_CUDA) {
        WARN("the only device memory that can be registered is CUDA's\n");
        return -FI_ENOSYS;
    }
    return register_memory(domain, attributes,
                           device == FI_HMEM_CUDA ? QS_MEMORY_CUDA : QS_MEMORY_HOST, flags, result);
}

struct fi_ops_mr region_calls = {
    .size = sizeof(region_calls),
    .reg = register_buffer,
    .regv = register_ranges,
    .regattr = register_attributes,
};
