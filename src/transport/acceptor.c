#include "transport/acceptor.h"

#include "os/clock.h"
#include "transport/upcalls.h"

#include <errno.h>
#include <stdlib.h>

#define ACCEPTS_PER_POLL 16
#define PAUSE_NS (100 * QS_MS)

struct acceptor {
    struct listener listener;
    struct watch watch;
    struct timer pause;
    struct host *host;
    accept_function *accept_one;
    int fd;
};

static void resume(struct timer *timer)
{
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, pause);

    os_poller_change(acceptor->host->poller, acceptor->fd, OS_READABLE, &acceptor->watch);
}

static void ready(struct watch *watch, unsigned readiness)
{
    struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, watch);
    struct host *host = acceptor->host;
    int error = 0;

    (void)readiness;
    for (int i = 0; i < ACCEPTS_PER_POLL && !error; i++)
        error = -acceptor->accept_one(host, acceptor->fd);
    if (!error || error == EAGAIN)
        return;
    qs_status status = fail_errno(error, "accept a connection");
    host_log(host, QS_LOG_WARNING, "%s", qs_last_error());
    if (status == QS_NO_RESOURCES) {
        /* The connection stays queued, so without a pause the worker would spin on it. */
        os_poller_change(host->poller, acceptor->fd, 0, watch);
        timer_set(&host->timers, &acceptor->pause, os_now_ns() + PAUSE_NS, resume);
    }
}

qs_status acceptor_open(struct host *host, const struct endpoint *endpoint, int fd,
                        accept_function *accept_one, struct listener **listener)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct acceptor *acceptor = malloc(sizeof(*acceptor));
    int error = fd < 0 ? fd : -ENOMEM;

    if (acceptor && fd >= 0) {
        *acceptor = (struct acceptor){.listener.transport = transport_of(endpoint->transport),
                                      .watch.ready = ready,
                                      .host = host,
                                      .accept_one = accept_one,
                                      .fd = fd};
        error = os_poller_add(host->poller, fd, OS_READABLE, &acceptor->watch);
        if (!error) {
            *listener = &acceptor->listener;
            return QS_OK;
        }
    }
    free(acceptor);
    os_close(fd);
    return fail_errno(-error, "listen on %s", endpoint_format(endpoint, text));
}

void acceptor_close(struct listener *listener)
{
    struct acceptor *acceptor = CONTAINER_OF(listener, struct acceptor, listener);

    timer_clear(&acceptor->host->timers, &acceptor->pause);
    os_poller_remove(acceptor->host->poller, acceptor->fd);
    os_socket_close(acceptor->fd);
    free(acceptor);
}
