/* Memory regions. Each endpoint's worker registers them. A peer that asks for a key is given a
 * grant. */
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
    LIST_HEAD(, grant) grants;
    LIST_HEAD(, pin) pins;
    LIST_ENTRY(region) link; /* In a domain that pins them. */
};

/* The trees hold pointers to keys. */
int compare_keys(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static struct region *find_region(const struct domain *domain, uint64_t key)
{
    char **found = tfind(&key, &domain->regions, compare_keys);

    return found ? OBJECT_OF(region, *found - offsetof(struct fid_mr, key)) : NULL;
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
    struct key_answer answer = {.base = htole64(region->base)};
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

/* Memory that cannot be registered still works, through copies. */
static void pin_region(struct region *region, const struct endpoint *endpoint)
{
    for (const qs_range *range = region->ranges; range < region->ranges + region->count; range++) {
        struct pin *pin = malloc(sizeof(*pin));
        if (!pin || qs_register(endpoint->worker, range->address, range->size, NULL,
                                &pin->handle) != QS_OK) {
            free(pin);
            continue;
        }
        pin->endpoint = endpoint;
        LIST_INSERT_HEAD(&region->pins, pin, link);
    }
}

void regions_pin(const struct endpoint *endpoint)
{
    for (struct region *region = LIST_FIRST(&endpoint->domain->pinned_regions); region;
         region = LIST_NEXT(region, link))
        pin_region(region, endpoint);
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
    if (domain->pins_regions)
        unpin_region(region);
    domain->region_count--;
    domain_unlock(domain);
    free(region);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_region), .bind = UNSUPPORTED,
                                     .control = UNSUPPORTED};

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
    if (region->access && !tsearch(&region->handle.key, &domain->regions, compare_keys))
        return -FI_ENOMEM;
    domain->region_count++;
    if (!domain->pins_regions)
        return 0;
    LIST_INSERT_HEAD(&domain->pinned_regions, region, link);
    for (struct endpoint *one = LIST_FIRST(&domain->endpoints); one; one = LIST_NEXT(one, link))
        pin_region(region, one);
    return 0;
}

static int register_ranges(struct fid *handle, const struct iovec *iov, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **result, void *context)
{
    struct domain *domain = OBJECT_OF(domain, handle);

    if (flags)
        return -FI_EBADFLAGS;
    if (count > MAX_IOV || (count > 0 && !iov) || offset != 0)
        return -FI_EINVAL;
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return -FI_ENOMEM;
    *region = (struct region){
        .handle = {{FI_CLASS_MR, context, &object_calls}, region, key},
        .domain = domain,
        .count = count,
        .access = access_of(access),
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
    uint32_t version = OBJECT_OF(domain, handle)->fabric->handle.api_version;

    if (version >= FI_VERSION(1, 5) && attributes->auth_key_size > 0)
        return -FI_ENOSYS;
    return register_ranges(handle, attributes->mr_iov, attributes->iov_count, attributes->access,
                           attributes->offset, attributes->requested_key, flags, result,
                           attributes->context);
}

struct fi_ops_mr region_calls = {
    .size = sizeof(region_calls),
    .reg = register_buffer,
    .regv = register_ranges,
    .regattr = register_attributes,
};
