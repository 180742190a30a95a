/* An endpoint is one worker, which listens from the start. */
#include "objects.h"

#define EVENTS_AT_ONCE 32
/* How long a close waits for a peer that refuses connections, and so is most likely gone. */
#define GONE_PEER_PATIENCE_NS (2 * QS_SECOND)
#define DEFAULT_LEAST_MULTI_RECEIVE 64
#define MAX_PORT_PICKS 1000
#define MIB (UINT64_C(1) << 20)

static OUT_OF_LINE void take_news(struct endpoint *endpoint, const qs_event *event)
{
    if (event->kind == QS_EVENT_STUCK)
        WARN("%s\n", event->detail);
    if (event->kind != QS_EVENT_PEER_DOWN)
        return;
    if (event->unconfirmed > 0)
        WARN("a peer went with %u messages unconfirmed: %s\n", event->unconfirmed, event->detail);
    contact_went_down(endpoint, event->peer);
}

/* Sends and plain receives complete as events, which is the library's fastest way. */
void endpoint_poll(struct endpoint *endpoint)
{
    qs_event events[EVENTS_AT_ONCE];
    int count = qs_poll(endpoint->worker, events, EVENTS_AT_ONCE);

    for (const qs_event *event = events; event < events + count; event++) {
        if (event->kind == QS_EVENT_RECV)
            receive_finish(event->user, event);
        else if (event->kind == QS_EVENT_SEND)
            request_finish(event->user, event->status, event->detail);
        else
            take_news(endpoint, event);
    }
    if (!LIST_EMPTY(&endpoint->under_review) && count < EVENTS_AT_ONCE)
        contacts_review(endpoint);
    if (endpoint->lacks_contacts)
        contacts_add_all(endpoint);
    if (endpoint->lacks_notice_receive)
        notice_await(endpoint);
}

static void cancel_request(struct request *request)
{
    request->is_cancelled = true;
    if (request->held_in)
        order_cancel(request);
    else
        qs_cancel(request->endpoint->worker, request->op);
}

static ssize_t cancel(struct fid *handle, void *context)
{
    struct endpoint *endpoint = OBJECT_OF(endpoint, handle);

    if (!context)
        return -FI_EINVAL;
    domain_lock(endpoint->domain);
    struct request *request = TAILQ_FIRST(&endpoint->pending);
    while (request && (request->entry.op_context != context || request->is_cancelled))
        request = TAILQ_NEXT(request, link);
    if (request) {
        cancel_request(request);
        progress_make(endpoint->domain);
    }
    domain_unlock(endpoint->domain);
    return 0; /* With no such request its completion is on its way, which is all that was asked. */
}

/* The other side may be in this same domain, so these two poll every worker. */
static void await_contacts(struct endpoint *endpoint, uint64_t started_ns)
{
    uint64_t give_up_ns = started_ns + endpoint->domain->parameters.peer_timeout_ns;

    progress_make(endpoint->domain);
    while (contacts_are_busy(endpoint, !qs_has_passed(started_ns + GONE_PEER_PATIENCE_NS)) &&
           !qs_has_passed(give_up_ns))
        progress_make_later(endpoint->domain);
}

/* Also waits until the runner no longer watches the worker's descriptor, which is about to close.
 */
static void await_lingering_peers(struct endpoint *endpoint)
{
    qs_worker_stats stats = {.struct_size = sizeof(stats)};

    while ((qs_worker_query(endpoint->worker, &stats) == QS_OK && stats.lingering_peers > 0) ||
           endpoint->is_watched)
        progress_make_later(endpoint->domain);
}

/* The program was told that injected bytes had left, so they get time to. The rest is cancelled. */
static void say_goodbye(struct endpoint *endpoint)
{
    uint64_t started_ns = qs_now_ns();

    endpoint->is_closing = true;
    endpoint->is_enabled = endpoint->lacks_contacts = endpoint->lacks_notice_receive = false;
    for (struct request *one = TAILQ_FIRST(&endpoint->pending), *next = NULL; one; one = next) {
        next = TAILQ_NEXT(one, link);
        if (!one->is_injected)
            cancel_request(one);
    }
    /* A write may have to ask for its key first, and a closing peer would then refuse it. */
    await_contacts(endpoint, started_ns);
    contacts_close(endpoint);
    await_contacts(endpoint, started_ns);
    qs_worker_stop(endpoint->worker);
    await_lingering_peers(endpoint);
}

static int close_endpoint(struct fid *handle)
{
    struct endpoint *endpoint = OBJECT_OF(endpoint, handle);
    struct domain *domain = endpoint->domain;

    domain_lock(domain);
    say_goodbye(endpoint);
    qs_status status = qs_worker_close(endpoint->worker);
    if (status == QS_STUCK) {
        domain_unlock(domain);
        return report_refusal(status);
    }
    /* A program takes an error from fi_close() to mean that the endpoint is still open. */
    if (status != QS_OK)
        WARN("%s\n", qs_last_error());
    while (!TAILQ_EMPTY(&endpoint->pending)) /* The close stands for their events. */
        request_drop(TAILQ_FIRST(&endpoint->pending));
    contacts_free(endpoint);
    regions_forget_pins(endpoint);
    if (endpoint->transmit.queue)
        endpoint->transmit.queue->users--;
    if (endpoint->receive.queue)
        endpoint->receive.queue->users--;
    for (size_t i = 0; i < COUNTED_KINDS; i++)
        counter_detach(&endpoint->counters[i]);
    if (endpoint->vector)
        endpoint->vector->users--;
    LIST_REMOVE(endpoint, link);
    domain->endpoint_count--;
    domain_unlock(domain);
    free(endpoint);
    return 0;
}

static void bind_direction(struct direction *direction, struct queue *queue, uint64_t flags)
{
    direction->queue = queue;
    direction->is_bound = true;
    direction->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    queue->users++;
}

static int bind_queue(struct endpoint *endpoint, struct queue *queue, uint64_t flags)
{
    if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
        (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
        return -FI_EBADFLAGS;
    if (queue->domain != endpoint->domain || ((flags & FI_TRANSMIT) && endpoint->transmit.queue) ||
        ((flags & FI_RECV) && endpoint->receive.queue))
        return -FI_EINVAL;
    if (flags & FI_TRANSMIT)
        bind_direction(&endpoint->transmit, queue, flags);
    if (flags & FI_RECV)
        bind_direction(&endpoint->receive, queue, flags);
    return 0;
}

static int bind_counter(struct endpoint *endpoint, struct fid *counter, uint64_t flags)
{
    static const uint64_t bits[COUNTED_KINDS] = {
        [COUNT_SEND] = FI_SEND,   [COUNT_RECEIVE] = FI_RECV,
        [COUNT_READ] = FI_READ,   [COUNT_REMOTE_READ] = FI_REMOTE_READ,
        [COUNT_WRITE] = FI_WRITE, [COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
    };
    const uint64_t outward = FI_SEND | FI_READ | FI_WRITE;
    int error = flags & ~(outward | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE) ? -FI_EBADFLAGS : 0;

    for (size_t i = 0; i < COUNTED_KINDS && !error; i++)
        error = (flags & bits[i]) && endpoint->counters[i] ? -FI_EINVAL : 0;
    for (size_t i = 0; i < COUNTED_KINDS && !error; i++) {
        if (flags & bits[i])
            error = counter_attach(&endpoint->counters[i], counter, endpoint->domain);
    }
    endpoint->transmit.is_bound |= !error && (flags & outward);
    endpoint->receive.is_bound |= !error && (flags & ~outward);
    return error;
}

static int bind_vector(struct endpoint *endpoint, struct vector *vector)
{
    if (vector->domain != endpoint->domain || endpoint->vector)
        return -FI_EINVAL;
    endpoint->vector = vector;
    vector->users++;
    contacts_add_all(endpoint);
    return 0;
}

static int bind_endpoint(struct fid *handle, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = OBJECT_OF(endpoint, handle);
    int error = 0;

    domain_lock(endpoint->domain);
    if (endpoint->is_enabled)
        error = -FI_EOPBADSTATE;
    else if (other->fclass == FI_CLASS_CQ)
        error = bind_queue(endpoint, OBJECT_OF(queue, other), flags);
    else if (other->fclass == FI_CLASS_CNTR)
        error = bind_counter(endpoint, other, flags);
    else if (other->fclass == FI_CLASS_AV)
        error = bind_vector(endpoint, OBJECT_OF(vector, other));
    else if (other->fclass != FI_CLASS_EQ)
        error = -FI_EINVAL;
    domain_unlock(endpoint->domain);
    return error;
}

static int enable(struct endpoint *endpoint)
{
    if (!endpoint->vector)
        return -FI_ENOAV;
    if (!endpoint->transmit.is_bound && !endpoint->receive.is_bound)
        return -FI_ENOCQ;
    if (!endpoint->is_enabled && (endpoint->capabilities & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
        notice_await(endpoint);
    endpoint->is_enabled = true;
    return 0;
}

static int exchange_flags(struct endpoint *endpoint, int command, uint64_t *flags)
{
    uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);
    struct direction *direction = side == FI_RECV ? &endpoint->receive : &endpoint->transmit;

    if (side != FI_TRANSMIT && side != FI_RECV)
        return -FI_EINVAL;
    if (command == FI_GETOPSFLAG)
        *flags = direction->flags;
    else if (*flags & ~side & ~(side == FI_RECV ? RECEIVE_FLAGS : TRANSMIT_FLAGS))
        return -FI_EBADFLAGS;
    else
        direction->flags = *flags & ~side;
    return 0;
}

static int control(struct fid *handle, int command, void *argument)
{
    struct endpoint *endpoint = OBJECT_OF(endpoint, handle);
    int error = -FI_ENOSYS;

    domain_lock(endpoint->domain);
    if (command == FI_ENABLE)
        error = enable(endpoint);
    else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        error = exchange_flags(endpoint, command, argument);
    domain_unlock(endpoint->domain);
    return error;
}

static int get_option(struct fid *handle, int level, int option, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (*size < sizeof(size_t))
        return -FI_ETOOSMALL;
    *(size_t *)value = OBJECT_OF(endpoint, handle)->least_multi_receive;
    *size = sizeof(size_t);
    return 0;
}

static int set_option(struct fid *handle, int level, int option, const void *value, size_t size)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (size != sizeof(size_t))
        return -FI_EINVAL;
    OBJECT_OF(endpoint, handle)->least_multi_receive = *(const size_t *)value;
    return 0;
}

static int get_name(struct fid *handle, void *address, size_t *size)
{
    const struct endpoint *endpoint = OBJECT_OF(endpoint, handle);
    size_t room = *size;

    if (!name_to_address(&endpoint->domain->parameters, &endpoint->name, address, size))
        return -FI_EADDRNOTAVAIL;
    return room < *size ? -FI_ETOOSMALL : 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_endpoint), .bind = bind_endpoint,
                                     .control = control};

static struct fi_ops_ep endpoint_calls = {
    .size = sizeof(endpoint_calls),
    .cancel = cancel,
    .getopt = get_option,
    .setopt = set_option,
    .tx_ctx = UNSUPPORTED,
    .rx_ctx = UNSUPPORTED,
    .rx_size_left = UNSUPPORTED,
    .tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm connection_calls = {
    .size = sizeof(connection_calls),
    .getname = get_name,
    .setname = UNSUPPORTED,
    .getpeer = UNSUPPORTED,
    .connect = UNSUPPORTED,
    .listen = UNSUPPORTED,
    .accept = UNSUPPORTED,
    .reject = UNSUPPORTED,
    .shutdown = UNSUPPORTED,
    .join = UNSUPPORTED,
};

static void log_line(void *user, qs_log_level level, const char *line)
{
    FI_LOG(&provider, level == QS_LOG_WARNING ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_EP_CTRL, "%s\n",
           line);
}

static qs_status listen_at(qs_worker *worker, const struct name *place, char *bound)
{
    struct name picked;
    qs_status status = QS_ADDRESS_IN_USE;
    bool may_pick_again = true;

    for (int i = 0; i < MAX_PORT_PICKS && may_pick_again && status == QS_ADDRESS_IN_USE; i++) {
        may_pick_again = name_pick_port(place, &picked);
        status = qs_listen(worker, picked.text, bound);
    }
    if (status == QS_REFUSED)
        explain_loopback("there is no key, so an endpoint may listen on loopback alone");
    return status;
}

/* MPI programs count on far more unmatched messages than the library's defaults allow. */
static int open_worker(struct endpoint *endpoint, const struct name *place)
{
    const struct parameters *parameters = &endpoint->domain->parameters;
    const qs_worker_options options =
        QS_WORKER_OPTIONS(.timeout_ns = parameters->timeout_ns,
                          .peer_timeout_ns = parameters->peer_timeout_ns,
                          .linger_ns = GONE_PEER_PATIENCE_NS, .key_file = parameters->key_file,
                          .max_operations = 2 * MAX_REQUESTS, .peer_unexpected_count = MAX_REQUESTS,
                          .unexpected_count = 4 * MAX_REQUESTS, .peer_unexpected_bytes = 64 * MIB,
                          .unexpected_bytes = 1024 * MIB, .log = log_line);
    char bound[QS_ADDRESS_BYTES];
    qs_status status = qs_worker_open(&options, &endpoint->worker);

    if (status == QS_OK)
        status = listen_at(endpoint->worker, place, bound);
    if (status == QS_OK)
        status = regions_serve(endpoint);
    if (status != QS_OK)
        return report_refusal(status);
    if (name_from_text(bound, &endpoint->name))
        return 0;
    WARN("the name \"%s\" is over %d bytes; choose another interface\n", bound, NAME_BYTES - 1);
    return -FI_EADDRNOTAVAIL;
}

static bool choose_place(const struct domain *domain, const struct fi_info *info,
                         struct name *place)
{
    if (!info->src_addr)
        return name_resolve(&domain->parameters, NULL, NULL, place);
    return info->src_addrlen >= address_size(&domain->parameters) &&
           name_from_address(&domain->parameters, info->src_addr, place);
}

static int join_domain(struct endpoint *endpoint)
{
    struct domain *domain = endpoint->domain;

    domain_lock(domain);
    int error = domain->endpoint_count < MAX_ENDPOINTS ? regions_pin(endpoint) : -FI_ENOSPC;
    if (error) {
        regions_forget_pins(endpoint);
    } else {
        domain->endpoint_count++;
        LIST_INSERT_HEAD(&domain->endpoints, endpoint, link);
        progress_rearm(domain);
    }
    domain_unlock(domain);
    return error;
}

int endpoint_open(struct fid_domain *handle, struct fi_info *info, struct fid_ep **result,
                  void *context)
{
    struct domain *domain = OBJECT_OF(domain, handle);
    struct name place;

    if (!info || !info->ep_attr || info->ep_attr->type != FI_EP_RDM ||
        !choose_place(domain, info, &place))
        return -FI_EINVAL;
    struct endpoint *endpoint = malloc(sizeof(*endpoint));
    if (!endpoint)
        return -FI_ENOMEM;
    *endpoint = (struct endpoint){
        .handle = {{FI_CLASS_EP, context, &object_calls},
                   &endpoint_calls,
                   &connection_calls,
                   &message_calls,
                   &access_calls,
                   &tagged_calls,
                   &atomic_calls},
        .domain = domain,
        .capabilities = capabilities_complete(info->caps),
        .transmit.flags = info->tx_attr ? info->tx_attr->op_flags & TRANSMIT_FLAGS : 0,
        .receive.flags = info->rx_attr ? info->rx_attr->op_flags & RECEIVE_FLAGS : 0,
        .order_rules = order_rules_of(info->tx_attr ? info->tx_attr->msg_order : 0),
        .least_multi_receive = DEFAULT_LEAST_MULTI_RECEIVE,
    };
    TAILQ_INIT(&endpoint->pending);
    int error = open_worker(endpoint, &place);
    if (!error)
        error = join_domain(endpoint);
    if (error) {
        qs_worker_close(endpoint->worker);
        free(endpoint);
        return error;
    }
    *result = &endpoint->handle;
    return 0;
}
