/* Listening. A HOST:PORT address listens on every transport that the machine has. */
#include "link/private.h"

#include <quiesce/cache.h>
#include <stdio.h>

#define MAX_LISTENERS 64
#define FREE_PORT_TRIES 16

static void listeners_close_after(qs_worker *worker, uint32_t kept)
{
    for (; worker->links->listener_count > kept; worker->links->listener_count--) {
        struct listener *last =
            CONTAINER_OF(worker->links->listeners.ends.previous, struct listener, link);

        list_remove(&last->link);
        last->unlisten(last);
    }
}

void listening_stop(qs_worker *worker)
{
    listeners_close_after(worker, 0);
    LIST_DRAIN (lane, &worker->links->strangers, struct lane, link)
        lane_stop(lane, false);
}

const char *listening_name(const qs_worker *worker)
{
    return worker->links->has_listened ? worker->links->name : NULL;
}

void listening_offer_name(qs_worker *worker, const char *list)
{
    if (!worker->links->has_listened && strlen(list) <= QS_MAX_NAME_BYTES)
        memcpy(worker->links->name, list, strlen(list) + 1);
    worker->links->has_listened = true;
}

bool listening_may_be_public(const qs_worker *worker)
{
    return worker->links->keys.count > 0 || (worker->options.flags & QS_NO_AUTH);
}

qs_status listening_check_room(const qs_worker *worker, struct failure *failure)
{
    if (worker->links->listener_count < MAX_LISTENERS)
        return QS_OK;
    return FAIL_INTO(failure, QS_TOO_BIG,
                     "a worker listens in at most %d places; use another worker", MAX_LISTENERS);
}

void listening_add(qs_worker *worker, struct listener *listener)
{
    list_append(&worker->links->listeners, &listener->link);
    worker->links->listener_count++;
}

unsigned listening_ports(qs_worker *worker, union ip_address ports[QS_MAX_LANES])
{
    unsigned count = 0;

    LIST_FOR_EACH (listener, &worker->links->listeners, struct listener, link) {
        if (listener->list_ports && count < QS_MAX_LANES)
            count += listener->list_ports(listener, ports + count, QS_MAX_LANES - count);
    }
    return count;
}

static qs_status listen_at(qs_worker *worker, struct endpoint *endpoint, struct failure *failure)
{
    struct listener *listener = NULL;
    qs_status status = listening_check_room(worker, failure);

    if (status == QS_OK)
        status = privacy_check_transport(worker, endpoint->transport, failure);
    if (status == QS_OK)
        status = transport_of(endpoint->transport)->listen(worker, endpoint, &listener, failure);
    if (status == QS_OK)
        listening_add(worker, listener);
    return status;
}

/* A faster transport that is missing is no failure. One that leads elsewhere is. */
static qs_status listen_on_faster(qs_worker *worker, const union ip_address *ip,
                                  struct failure *failure)
{
    for (qs_transport kind = QS_TRANSPORT_SHM; kind <= QS_TRANSPORT_RDMA; kind++) {
        struct endpoint endpoint = endpoint_at(kind, ip);
        qs_status status = listen_at(worker, &endpoint, failure);

        if (status == QS_ADDRESS_IN_USE || status == QS_TOO_BIG)
            return status;
        if (status != QS_OK)
            worker_log(worker, QS_LOG_INFO, "%s", failure->text);
    }
    return QS_OK;
}

/* TCP comes last where it can, so that a client which is already trying is offered the rest. */
static qs_status listen_on_all(qs_worker *worker, struct endpoint *endpoint,
                               struct failure *failure)
{
    const struct endpoint asked = endpoint_at(QS_TRANSPORT_TCP, &endpoint->ip);
    uint32_t before = worker->links->listener_count;
    qs_status status = QS_ADDRESS_IN_USE;

    *endpoint = asked;
    if (ip_port(&asked.ip) != 0) {
        status = listen_on_faster(worker, &asked.ip, failure);
        qs_status tcp_status = status == QS_TOO_BIG ? status : listen_at(worker, endpoint, failure);
        return tcp_status != QS_OK ? tcp_status : status;
    }
    for (int i = 0; i < FREE_PORT_TRIES && status == QS_ADDRESS_IN_USE; i++) {
        listeners_close_after(worker, before);
        *endpoint = asked;
        status = listen_at(worker, endpoint, failure);
        if (status == QS_OK)
            status = listen_on_faster(worker, &endpoint->ip, failure);
    }
    return status;
}

/* Only an RDMA port's address can be bound by itself on that transport. */
static bool is_rdma_port(qs_worker *worker, const union ip_address *ip)
{
    struct endpoint endpoint = endpoint_at(QS_TRANSPORT_RDMA, ip);
    struct listener *listener = NULL;

    if (transport_of(QS_TRANSPORT_RDMA)
            ->listen(worker, &endpoint, &listener, &(struct failure){0}) != QS_OK)
        return false;
    listener->unlisten(listener);
    return true;
}

/* Nobody can connect to a wildcard, so name the best of the addresses that it covers. */
static union ip_address choose_for_wildcard(qs_worker *worker, qs_transport transport, int family,
                                            const char *host)
{
    union ip_address outward[OS_MAX_OUTWARD_ADDRESSES];
    union ip_address near;
    const char *why = NULL;
    bool has_host = host && os_resolve(host, false, &near, 1, &why) > 0;
    unsigned count = os_outward_addresses(family, has_host ? &near : NULL, outward);

    if (count == 0)
        os_resolve(family == AF_INET ? "127.0.0.1" : "::1", true, outward, 1, &why);
    for (unsigned i = 0; count > 1 && i < count && transport != QS_TRANSPORT_TCP; i++) {
        if (is_rdma_port(worker, &outward[i]))
            return outward[i];
    }
    return outward[0];
}

static struct endpoint for_clients(qs_worker *worker, qs_transport transport,
                                   const union ip_address *bound, const char *host)
{
    union ip_address ip = ip_is_wildcard(bound)
                              ? choose_for_wildcard(worker, transport, bound->any.sa_family, host)
                              : *bound;

    ip_set_port(&ip, ip_port(bound));
    return endpoint_at(transport, &ip);
}

static qs_status listen_on(qs_worker *worker, const struct address *address, const char *host,
                           struct endpoint *endpoint)
{
    struct failure failure;
    union ip_address ip;
    const char *why = NULL;

    if (address->transport == QS_TRANSPORT_SHM) {
        *endpoint = endpoint_named(address->host);
        return listen_at(worker, endpoint, &failure) == QS_OK ? QS_OK : fail_as(&failure);
    }
    if (os_resolve(address->host, false, &ip, 1, &why) == 0)
        return FAIL(QS_NO_ADDRESS, "cannot find the host %s: %s; check its name", address->host,
                    why);
    if (!ip_is_loopback(&ip) && !listening_may_be_public(worker))
        return FAIL(QS_REFUSED,
                    "listening on %s lets other machines in; set a shared key, or QS_NO_AUTH",
                    address->host);
    ip_set_port(&ip, address->port);
    *endpoint = endpoint_at(address->transport, &ip);
    if ((address->transport == QS_TRANSPORT_NONE ? listen_on_all : listen_at)(worker, endpoint,
                                                                              &failure) != QS_OK)
        return fail_as(&failure);
    *endpoint = for_clients(worker, address->transport, &endpoint->ip, host);
    return QS_OK;
}

qs_status qs_listen_near(qs_worker *worker, const char *address, const char *host, char *bound)
{
    struct address addresses[QS_MAX_LANES];
    char list[QS_ADDRESS_BYTES] = "";
    char text[ENDPOINT_TEXT_BYTES];
    unsigned count = 0;

    if (!worker)
        return fail_null("the worker");
    if (worker_is_stopped(worker))
        return fail_stopped();
    uint32_t before = worker->links->listener_count;
    qs_status status = address_parse_list(address, addresses, &count);
    for (unsigned i = 0; i < count && status == QS_OK; i++) {
        struct endpoint endpoint;
        size_t used = strlen(list);

        status = listen_on(worker, &addresses[i], host, &endpoint);
        if (status == QS_OK)
            (void)snprintf(list + used, sizeof(list) - used, "%s%s", i ? "," : "",
                           endpoint_format(&endpoint, text));
    }
    if (status != QS_OK) {
        listeners_close_after(worker, before);
        return status;
    }
    if (bound)
        memcpy(bound, list, strlen(list) + 1);
    listening_offer_name(worker, list);
    return QS_OK;
}

qs_status qs_listen(qs_worker *worker, const char *address, char *bound)
{
    return qs_listen_near(worker, address, NULL, bound);
}
