/*
 * Completion queues. A blocked reader sleeps only on the queue's wait object. The thread that adds
 * an entry signals it under the domain's lock, so no wake-up can be lost.
 */
#include "objects.h"

/* The error entry as it is from version 1.20 on, whichever headers these are. */
#define SOURCE_OFFSET (offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t))

bool queue_is_empty(const struct queue *queue)
{
    return TAILQ_EMPTY(&queue->entries) && !queue->has_overrun;
}

void queue_add(struct queue *queue, struct request *request)
{
    TAILQ_INSERT_TAIL(&queue->entries, request, link);
    wait_wake(&queue->wait);
}

void queue_overrun(struct queue *queue)
{
    queue->has_overrun = true;
    wait_wake(&queue->wait);
}

static void remove_entry(struct queue *queue, struct request *request)
{
    TAILQ_REMOVE(&queue->entries, request, link);
    request_free(queue->domain, request);
}

/* Each format is the start of the next. */
static ssize_t take_entries(struct queue *queue, char *entries, size_t capacity, fi_addr_t *sources)
{
    size_t count = 0;

    if (queue_is_empty(queue) || capacity == 0)
        progress_make(queue->domain);
    struct request *request = TAILQ_FIRST(&queue->entries);
    for (; request && !request->error && count < capacity; count++) {
        memcpy(entries + count * queue->entry_size, &request->entry, queue->entry_size);
        if (sources)
            sources[count] = request->source;
        remove_entry(queue, request);
        request = TAILQ_FIRST(&queue->entries);
    }
    if (count > 0 || (request && !request->error))
        return (ssize_t)count;
    return queue_is_empty(queue) ? -FI_EAGAIN : -FI_EAVAIL;
}

static ssize_t read_from(struct fid_cq *handle, void *entries, size_t capacity, fi_addr_t *sources)
{
    struct queue *queue = OBJECT_OF(queue, handle);

    domain_lock(queue->domain);
    ssize_t result = take_entries(queue, entries, capacity, sources);
    domain_unlock(queue->domain);
    return result;
}

static FLATTENED ssize_t read_entries(struct fid_cq *handle, void *entries, size_t capacity)
{
    return read_from(handle, entries, capacity, NULL);
}

/* The data goes to the program's buffer if it has one, and is otherwise lent until the next. */
static void give_error_data(struct queue *queue, struct request *request,
                            struct fi_cq_err_entry *entry)
{
    bool has_size = queue->domain->fabric->handle.api_version >= FI_VERSION(1, 5);

    if (has_size && entry->err_data_size > 0 && entry->err_data &&
        entry->err_data != queue->lent_error_data) {
        size_t room = entry->err_data_size;
        char *bytes = entry->err_data;

        entry->err_data_size = smaller(room, request->error_data_size);
        if (request->error_data)
            memcpy(bytes, request->error_data, entry->err_data_size);
        if (request->status != QS_OK) /* It is text, and may have been cut short. */
            bytes[entry->err_data_size ? entry->err_data_size - 1 : 0] = '\0';
        return;
    }
    if (request->error_data) {
        free(queue->lent_error_data);
        queue->lent_error_data = request->error_data;
    }
    entry->err_data = request->error_data;
    request->error_data = NULL;
    if (has_size)
        entry->err_data_size = request->error_data_size;
}

static void describe_failure(struct queue *queue, struct request *request,
                             struct fi_cq_err_entry *entry)
{
    memcpy(entry, &request->entry, sizeof(request->entry));
    entry->olen = request->overflow;
    entry->err = request->error;
    entry->prov_errno = request->status;
    give_error_data(queue, request, entry);
    if (queue->domain->fabric->handle.api_version >= FI_VERSION(1, 20))
        memcpy((char *)entry + SOURCE_OFFSET, &request->source, sizeof(request->source));
}

static ssize_t read_error(struct fid_cq *handle, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct queue *queue = OBJECT_OF(queue, handle);
    ssize_t result = 1;

    domain_lock(queue->domain);
    struct request *request = TAILQ_FIRST(&queue->entries);
    if (request && request->error) {
        describe_failure(queue, request, entry);
        remove_entry(queue, request);
    } else if (!request && queue->has_overrun) {
        describe_failure(queue,
                         &(struct request){.error = FI_EOVERRUN,
                                           .status = QS_NO_RESOURCES,
                                           .source = FI_ADDR_NOTAVAIL},
                         entry);
        queue->has_overrun = false;
    } else {
        result = -FI_EAGAIN;
    }
    domain_unlock(queue->domain);
    return result;
}

static void prepare_to_sleep(struct queue *queue)
{
    wait_prepare(&queue->wait);
    progress_hand_over(queue->domain);
}

int queue_try_wait(struct fid *handle)
{
    struct queue *queue = OBJECT_OF(queue, handle);

    if (queue->wait.fd == NO_WAIT_FD)
        return -FI_EINVAL;
    domain_lock(queue->domain);
    bool may_sleep = queue_is_empty(queue) && !queue->is_signalled;
    if (may_sleep)
        prepare_to_sleep(queue);
    if (queue->waiters == 0)
        queue->is_signalled = false;
    domain_unlock(queue->domain);
    return may_sleep ? 0 : -FI_EAGAIN;
}

static ssize_t await_from(struct fid_cq *handle, void *entries, size_t capacity, fi_addr_t *sources,
                          const void *condition, int timeout_ms)
{
    struct queue *queue = OBJECT_OF(queue, handle);
    uint64_t deadline_ns = deadline_after(timeout_ms);
    uint64_t spin_until_ns = timeout_ms == 0 ? 0 : qs_now_ns() + WAIT_SPIN_NS;
    ssize_t result = 0;
    bool may_wait = true;

    if (queue->wait.fd == NO_WAIT_FD)
        return -FI_EINVAL;
    domain_lock(queue->domain);
    queue->waiters++;
    while ((result = take_entries(queue, entries, capacity, sources)) == -FI_EAGAIN && may_wait &&
           !queue->is_signalled) {
        bool sleeps = qs_has_passed(spin_until_ns);

        if (sleeps)
            prepare_to_sleep(queue);
        domain_unlock(queue->domain);
        may_wait = !sleeps || wait_until(queue->wait.fd, deadline_ns);
        domain_lock(queue->domain);
    }
    /* A signal is for every waiter, so the last to leave uses it up. */
    if (--queue->waiters == 0 && result == -FI_EAGAIN)
        queue->is_signalled = false;
    domain_unlock(queue->domain);
    return result;
}

static ssize_t await_entries(struct fid_cq *handle, void *entries, size_t capacity,
                             const void *condition, int timeout_ms)
{
    return await_from(handle, entries, capacity, NULL, condition, timeout_ms);
}

static int signal_waiters(struct fid_cq *handle)
{
    struct queue *queue = OBJECT_OF(queue, handle);

    if (queue->wait.fd == NO_WAIT_FD)
        return -FI_EINVAL;
    domain_lock(queue->domain);
    queue->is_signalled = true;
    wait_wake(&queue->wait);
    domain_unlock(queue->domain);
    return 0;
}

static const char *describe_error(struct fid_cq *handle, int status, const void *data, char *buffer,
                                  size_t size)
{
    if (status == QS_OK)
        return give_text("no detail beyond the error's number", buffer, size);
    return give_text(data && *(const char *)data ? data : qs_status_text((qs_status)status), buffer,
                     size);
}

static int control(struct fid *handle, int command, void *argument)
{
    return wait_control(OBJECT_OF(queue, handle)->wait.fd, command, argument);
}

static int close_queue(struct fid *handle)
{
    struct queue *queue = OBJECT_OF(queue, handle);

    domain_lock(queue->domain);
    if (queue->users > 0) {
        domain_unlock(queue->domain);
        return -FI_EBUSY;
    }
    while (!TAILQ_EMPTY(&queue->entries))
        remove_entry(queue, TAILQ_FIRST(&queue->entries));
    queue->domain->users--;
    domain_unlock(queue->domain);
    wait_close(queue->wait.fd);
    free(queue->lent_error_data);
    free(queue);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_queue), .bind = UNSUPPORTED,
                                     .control = control};

static struct fi_ops_cq queue_calls = {
    .size = sizeof(queue_calls),
    .read = read_entries,
    .readfrom = read_from,
    .readerr = read_error,
    .sread = await_entries,
    .sreadfrom = await_from,
    .signal = signal_waiters,
    .strerror = describe_error,
};

int queue_open(struct fid_domain *handle, struct fi_cq_attr *attributes, struct fid_cq **result,
               void *context)
{
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };

    if ((unsigned)attributes->format > FI_CQ_FORMAT_TAGGED || (attributes->flags & ~FI_AFFINITY))
        return -FI_EINVAL;
    struct queue *queue = malloc(sizeof(*queue));
    if (!queue)
        return -FI_ENOMEM;
    *queue = (struct queue){
        .handle = {{FI_CLASS_CQ, context, &object_calls}, &queue_calls},
        .domain = OBJECT_OF(domain, handle),
        .entry_size = entry_sizes[attributes->format],
        .wait.is_awaited = true,
    };
    TAILQ_INIT(&queue->entries);
    int error = wait_open(attributes->wait_obj, &queue->wait.fd);
    if (error) {
        free(queue);
        return error;
    }
    if (attributes->format == FI_CQ_FORMAT_UNSPEC)
        attributes->format = FI_CQ_FORMAT_CONTEXT;
    domain_lock(queue->domain);
    queue->domain->users++;
    domain_unlock(queue->domain);
    *result = &queue->handle;
    return 0;
}
