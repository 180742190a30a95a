/* The wait object of a queue or a counter: an eventfd that the program can sleep on. */
#ifndef WAIT_H
#define WAIT_H

#include "provider.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define NO_WAIT_FD (-1)
/* How long a call that blocks polls for itself, before it sleeps. */
#define WAIT_SPIN_NS (50 * QS_US)

/* A descriptor that is signalled only while someone may be asleep on it. */
struct wait_object {
    int fd;
    bool is_awaited;
};

/* Gives NO_WAIT_FD for FI_WAIT_NONE. Returns zero or a negative error. */
static inline int wait_open(enum fi_wait_obj kind, int *fd)
{
    *fd = NO_WAIT_FD;
    if (kind == FI_WAIT_NONE)
        return 0;
    if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD)
        return -FI_ENOSYS;
    *fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *fd < 0 ? -errno : 0;
}

/* Answers fi_control(). */
static inline int wait_control(int fd, int command, void *argument)
{
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = fd == NO_WAIT_FD ? FI_WAIT_NONE : FI_WAIT_FD;
    else if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    else if (fd == NO_WAIT_FD)
        return -FI_ENODATA;
    else
        *(int *)argument = fd;
    return 0;
}

static inline void wait_close(int fd)
{
    if (fd != NO_WAIT_FD)
        close(fd);
}

static inline void wait_signal(int fd)
{
    if (fd != NO_WAIT_FD)
        eventfd_write(fd, 1);
}

static inline void wait_reset(int fd)
{
    if (fd != NO_WAIT_FD)
        eventfd_read(fd, &(eventfd_t){0});
}

static inline void wait_wake(struct wait_object *object)
{
    if (object->is_awaited) {
        object->is_awaited = false;
        wait_signal(object->fd);
    }
}

static inline void wait_prepare(struct wait_object *object)
{
    if (!object->is_awaited)
        wait_reset(object->fd);
    object->is_awaited = true;
}

static inline struct timespec timespec_of(uint64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / QS_SECOND), (long)(time_ns % QS_SECOND)};
}

/* A negative timeout has no end. */
static inline uint64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? QS_FOREVER : qs_now_ns() + (uint64_t)timeout_ms * QS_MS;
}

/* Sleeps until wait_signal(). Returns false at the deadline, or if a signal's handler ran. */
static inline bool wait_until(int fd, uint64_t deadline_ns)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    uint64_t now_ns = qs_now_ns();

    if (now_ns >= deadline_ns)
        return false;
    const struct timespec left = timespec_of(deadline_ns - now_ns);
    return ppoll(&watched, 1, deadline_ns == QS_FOREVER ? NULL : &left, NULL) > 0;
}

#endif
