/* A request's life: pending on its endpoint, then in a queue if it is reported, then spare. */
#include "objects.h"

#define MAX_COPIES 16384

ssize_t transfer_start(struct fid_ep *handle, const struct transfer *transfer,
                       int (*start)(struct endpoint *, const struct transfer *))
{
    struct endpoint *endpoint = OBJECT_OF(endpoint, handle);

    domain_lock(endpoint->domain);
    int error = start(endpoint, transfer);
    if (error == -FI_EAGAIN)
        progress_make_aside(endpoint->domain);
    domain_unlock(endpoint->domain);
    return error;
}

int transfer_check(const struct endpoint *endpoint, const struct direction *direction,
                   const struct transfer *transfer, qs_range ranges[MAX_IOV], size_t *size)
{
    if (!endpoint->is_enabled)
        return -FI_EOPBADSTATE;
    if (!direction->is_bound)
        return -FI_ENOCQ;
    if (transfer->count > MAX_IOV)
        return -FI_EINVAL;
    *size = 0;
    ranges[0] = (qs_range){0};
    for (size_t i = 0; i < transfer->count; i++) {
        ranges[i] = (qs_range){transfer->iov[i].iov_base, transfer->iov[i].iov_len};
        if (ranges[i].size > QS_MAX_SIZE - *size)
            return -FI_EMSGSIZE;
        if (ranges[i].size > 0 && !ranges[i].address)
            return -FI_EINVAL;
        *size += ranges[i].size;
    }
    return (transfer->flags & FI_INJECT) && *size > MAX_INJECT_BYTES ? -FI_EMSGSIZE : 0;
}

struct request *request_new(struct endpoint *endpoint, struct queue *queue, void *context,
                            uint64_t flags)
{
    struct domain *domain = endpoint->domain;
    struct request *request = TAILQ_FIRST(&domain->spare_requests);

    if (request)
        TAILQ_REMOVE(&domain->spare_requests, request, link);
    else
        request = calloc(1, sizeof(*request));
    if (!request)
        return NULL;
    domain->request_count++;
    request->entry = (struct fi_cq_tagged_entry){.op_context = context, .flags = flags};
    request->source = FI_ADDR_NOTAVAIL;
    request->endpoint = endpoint;
    request->queue = queue;
    request->counter = NULL;
    request->op.id = 0;
    request->reports_success = true;
    request->is_cancelled = request->is_injected = false;
    request->status = QS_OK;
    request->overflow = 0;
    TAILQ_INSERT_TAIL(&endpoint->pending, request, link);
    return request;
}

struct request *request_begin(struct endpoint *endpoint, const struct direction *direction,
                              const struct transfer *transfer, uint64_t flags)
{
    if (endpoint->domain->request_count >= MAX_REQUESTS)
        return NULL;
    struct request *request = request_new(endpoint, direction->queue, transfer->context, flags);
    if (request)
        request->reports_success = ((transfer->flags | direction->forced_flags) &
                                    (FI_COMPLETION | SILENT)) == FI_COMPLETION;
    return request;
}

bool ranges_are_host(const struct endpoint *endpoint, const qs_range *ranges, size_t count)
{
    for (size_t i = 0; endpoint->domain->takes_gpu_memory && i < count; i++) {
        if (qs_memory_kind_of(endpoint->worker, ranges[i].address, ranges[i].size) !=
            QS_MEMORY_HOST) {
            WARN("a GPU's memory cannot be injected, or be a list of an atomic operation\n");
            return false;
        }
    }
    return true;
}

void *ranges_gather(void *place, size_t size, const qs_range *ranges, size_t count)
{
    size_t done = 0;

    for (size_t i = 0; i < count; i++) {
        size_t part = smaller(ranges[i].size, size - done);

        if (part > 0)
            memcpy((char *)place + done, ranges[i].address, part);
        done += part;
    }
    return place;
}

void *request_make_room(struct request *request, size_t size)
{
    struct domain *domain = request->endpoint->domain;

    request->copy = domain->copy_count < MAX_COPIES ? malloc(size + 1) : NULL;
    request->is_injected = request->outgoing.flags & FI_INJECT;
    domain->copy_count += request->copy != NULL;
    return request->copy;
}

OUT_OF_LINE int request_copy_if_injected(struct request *request, size_t size)
{
    struct outgoing *outgoing = &request->outgoing;

    if (!(outgoing->flags & FI_INJECT))
        return 0;
    if (!ranges_are_host(request->endpoint, outgoing->ranges, outgoing->count))
        return request_refuse(request, -FI_EINVAL);
    if (!request_make_room(request, size))
        return request_refuse(request, -FI_EAGAIN);
    outgoing->ranges[0] =
        (qs_range){ranges_gather(request->copy, size, outgoing->ranges, outgoing->count), size};
    outgoing->count = 1;
    return 0;
}

void request_free(struct domain *domain, struct request *request)
{
    if (request->error) {
        free(request->error_data);
        request->error = 0;
        request->error_data = NULL;
        request->error_data_size = 0;
    }
    domain->request_count--;
    TAILQ_INSERT_HEAD(&domain->spare_requests, request, link);
}

static void retire(struct request *request, bool is_reported)
{
    struct endpoint *endpoint = request->endpoint;

    TAILQ_REMOVE(&endpoint->pending, request, link);
    if (request->copy) {
        if (request->error && request->is_injected && endpoint->is_closing)
            WARN("injected bytes may not have arrived before the endpoint closed: %s\n",
                 qs_status_name(request->status));
        free(request->copy);
        request->copy = NULL;
        endpoint->domain->copy_count--;
    }
    if (request->counter && !endpoint->is_closing)
        counter_count(request->counter, !request->error);
    if (is_reported && request->queue && !endpoint->is_closing)
        queue_add(request->queue, request);
    else
        request_free(endpoint->domain, request);
}

void request_drop(struct request *request)
{
    request->counter = NULL;
    retire(request, false);
}

int request_refuse(struct request *request, int error)
{
    request_drop(request);
    return error;
}

OUT_OF_LINE void request_fail(struct request *request, int error, const void *data, size_t size)
{
    request->error = error;
    request->error_data = size > 0 ? malloc(size) : NULL;
    if (request->error_data) {
        memcpy(request->error_data, data, size);
        request->error_data_size = size;
    }
    retire(request, true);
}

void request_finish(struct request *request, qs_status status, const char *detail)
{
    request->status = status;
    if (status == QS_OK)
        retire(request, request->reports_success);
    else
        request_fail(request, error_of(status), detail, detail ? strlen(detail) + 1 : 0);
}

/* A peer's trouble is a completion whenever it is found, so programs have one place to look. */
int request_started(struct request *request, qs_status status)
{
    if (status == QS_OK)
        return 0;
    if (status == QS_AGAIN || status == QS_INVALID || status == QS_NO_RESOURCES)
        return request_refuse(request, report_refusal(status));
    request_finish(request, status, qs_last_error());
    return 0;
}
