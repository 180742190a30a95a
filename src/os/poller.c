#include "os/poller.h"

#include "base/private_fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct os_poller {
    int epoll;
    int alarm;
    int wake;
};

static int control(struct os_poller *poller, int action, int fd, unsigned readiness, void *token)
{
    struct epoll_event event = {.data.ptr = token};

    if (readiness & OS_READABLE)
        event.events |= EPOLLIN;
    if (readiness & OS_WRITABLE)
        event.events |= EPOLLOUT;
    return epoll_ctl(poller->epoll, action, fd, &event) == 0 ? 0 : -errno;
}

static int open_descriptors(struct os_poller *poller)
{
    poller->epoll = PRIVATE_FD(epoll_create1(EPOLL_CLOEXEC));
    if (poller->epoll < 0)
        return -errno;
    poller->alarm = PRIVATE_FD(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (poller->alarm < 0)
        return -errno;
    poller->wake = PRIVATE_FD(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (poller->wake < 0)
        return -errno;
    int error = os_poller_add(poller, poller->alarm, OS_READABLE, &poller->alarm);
    return error ? error : os_poller_add(poller, poller->wake, OS_READABLE, &poller->wake);
}

int os_poller_open(struct os_poller **poller)
{
    struct os_poller *opened = malloc(sizeof(*opened));

    if (!opened)
        return -ENOMEM;
    *opened = (struct os_poller){-1, -1, -1};
    int error = open_descriptors(opened);
    if (error)
        os_poller_close(opened);
    else
        *poller = opened;
    return error;
}

void os_poller_close(struct os_poller *poller)
{
    os_close(poller->wake);
    os_close(poller->alarm);
    os_close(poller->epoll);
    free(poller);
}

int os_poller_fd(const struct os_poller *poller)
{
    return poller->epoll;
}

int os_poller_add(struct os_poller *poller, int fd, unsigned readiness, void *token)
{
    return control(poller, EPOLL_CTL_ADD, fd, readiness, token);
}

int os_poller_change(struct os_poller *poller, int fd, unsigned readiness, void *token)
{
    return control(poller, EPOLL_CTL_MOD, fd, readiness, token);
}

void os_poller_remove(struct os_poller *poller, int fd)
{
    control(poller, EPOLL_CTL_DEL, fd, 0, NULL);
}

void os_poller_set_alarm(struct os_poller *poller, uint64_t due_ns)
{
    due_ns = max_u64(due_ns, 1); /* Zero would switch it off. */
    struct itimerspec when = {
        .it_value = {(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)}};

    timerfd_settime(poller->alarm, TFD_TIMER_ABSTIME, &when, NULL);
}

void os_poller_wake(struct os_poller *poller)
{
    int saved = errno;

    eventfd_write(poller->wake, 1);
    errno = saved;
}

static struct os_ready translate(struct os_poller *poller, const struct epoll_event *event)
{
    struct os_ready ready = {event->data.ptr, 0};
    eventfd_t count = 0;

    if (ready.token == &poller->alarm || ready.token == &poller->wake) {
        eventfd_read(*(int *)ready.token, &count);
        return (struct os_ready){NULL, ready.token == &poller->alarm ? OS_ALARM : OS_WOKEN};
    }
    if (event->events & (EPOLLIN | EPOLLERR | EPOLLHUP))
        ready.readiness |= OS_READABLE;
    if (event->events & EPOLLOUT)
        ready.readiness |= OS_WRITABLE;
    return ready;
}

int os_poller_wait(struct os_poller *poller, struct os_ready ready[OS_READY_MAX], bool block)
{
    struct epoll_event events[OS_READY_MAX];
    int count = epoll_wait(poller->epoll, events, OS_READY_MAX, block ? -1 : 0);

    for (int i = 0; i < count; i++)
        ready[i] = translate(poller, &events[i]);
    return count < 0 ? -EINTR : count;
}

int os_event_open(void)
{
    int fd = PRIVATE_FD(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));

    return fd < 0 ? -errno : fd;
}

void os_event_set(int fd)
{
    eventfd_write(fd, 1);
}

void os_event_clear(int fd)
{
    eventfd_t count = 0;

    eventfd_read(fd, &count);
}

int os_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0 ? 0 : -errno;
}

void os_close(int fd)
{
    private_fd_close(fd);
}
