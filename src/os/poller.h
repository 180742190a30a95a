/* One level-triggered wait for descriptors, an alarm and a wake-up. Failures are -errno. */
#ifndef OS_POLLER_H
#define OS_POLLER_H

#include "base/basics.h"

enum os_readiness {
    OS_READABLE = 1 << 0, /* Also on an error or a hang-up. */
    OS_WRITABLE = 1 << 1,
    OS_ALARM = 1 << 2, /* These two come with a NULL token, once for each cause. */
    OS_WOKEN = 1 << 3
};

struct os_ready {
    void *token;
    unsigned readiness;
};

#define OS_READY_MAX 64

struct os_poller;

int os_poller_open(struct os_poller **poller);
void os_poller_close(struct os_poller *poller);
/* Readable whenever os_poller_wait() has something. */
int os_poller_fd(const struct os_poller *poller);
int os_poller_add(struct os_poller *poller, int fd, unsigned readiness, void *token);
int os_poller_change(struct os_poller *poller, int fd, unsigned readiness, void *token);
void os_poller_remove(struct os_poller *poller, int fd);
/* Replaces the alarm, which is a time by os_now_ns(). */
void os_poller_set_alarm(struct os_poller *poller, uint64_t due_ns);
/* Safe from any thread and from a signal handler. */
void os_poller_wake(struct os_poller *poller);
/* Returns the number of entries, or -EINTR. */
int os_poller_wait(struct os_poller *poller, struct os_ready ready[OS_READY_MAX], bool block);

/* Returns a descriptor that is readable from when any thread sets it until it is cleared. */
int os_event_open(void);
void os_event_set(int fd);
void os_event_clear(int fd);

int os_set_nonblocking(int fd);
void os_close(int fd);

#endif
