#include "transport/acceptor.h"

#include "os/clock.h"
#include "transport/context.h"

#include <errno.h>
#include <stdlib.h>

#define ACCEPTS_PER_POLL 16
#define PAUSE_NS (100 * QS_MS)

struct acceptor {
    struct listener listener;
    struct watch watch;
    struct timer pause;
    qs_worker *worker;
    accept_function *accept_one;
    int fd;
};

static void resume(struct timer *timer)
{
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, pause);

    os_poller_change(acceptor->worker->poller, acceptor->fd, OS_READABLE, &acceptor->watch);
}

static void ready(struct watch *watch, unsigned readiness)
{
    struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, watch);
    qs_worker *worker = acceptor->worker;
    int error = 0;

    (void)readiness;
    for (int i = 0; i < ACCEPTS_PER_POLL && !error; i++)
        error = -acceptor->accept_one(worker, acceptor->fd);
    if (!error || error == EAGAIN)
        return;
    const struct failure *failure = FAILURE_OF_ERRNO(error, "accept a connection");
    worker_log(worker, QS_LOG_WARNING, "%s", failure->text);
    if (failure->status == QS_NO_RESOURCES) {
        /* The connection stays queued, so without a pause the worker would spin on it. */
        os_poller_change(worker->poller, acceptor->fd, 0, watch);
        timer_set(&worker->timers, &acceptor->pause, os_now_ns() + PAUSE_NS, resume);
    }
}

static void acceptor_close(struct listener *listener)
{
    struct acceptor *acceptor = CONTAINER_OF(listener, struct acceptor, listener);

    timer_clear(&acceptor->worker->timers, &acceptor->pause);
    os_poller_remove(acceptor->worker->poller, acceptor->fd);
    os_socket_close(acceptor->fd);
    free(acceptor);
}

qs_status acceptor_open(qs_worker *worker, const struct endpoint *endpoint, int fd,
                        accept_function *accept_one, struct listener **listener,
                        struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct acceptor *acceptor = malloc(sizeof(*acceptor));
    int error = fd < 0 ? fd : -ENOMEM;

    if (acceptor && fd >= 0) {
        *acceptor = (struct acceptor){.listener.unlisten = acceptor_close,
                                      .watch.ready = ready,
                                      .worker = worker,
                                      .accept_one = accept_one,
                                      .fd = fd};
        error = os_poller_add(worker->poller, fd, OS_READABLE, &acceptor->watch);
        if (!error) {
            *listener = &acceptor->listener;
            return QS_OK;
        }
    }
    free(acceptor);
    os_close(fd);
    return FAIL_ERRNO_INTO(failure, -error, "listen on %s", endpoint_format(endpoint, text));
}
