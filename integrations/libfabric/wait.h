/* The wait object of a completion or event queue: an eventfd that the program can sleep on. */
#ifndef WAIT_H
#define WAIT_H

#include "provider.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define NO_WAIT_FD (-1)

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

/* Answers fi_control() for a queue. */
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
    uint64_t left_ns = deadline_ns - now_ns;
    struct timespec left = {(time_t)(left_ns / QS_SECOND), (long)(left_ns % QS_SECOND)};
    return ppoll(&watched, 1, deadline_ns == QS_FOREVER ? NULL : &left, NULL) > 0;
}

#endif
