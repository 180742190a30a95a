#include "os/poller.h"

#include "world/kernel.h"

#include <errno.h>

struct os_poller {
    struct sim_watcher watcher;
    /* These two have no descriptors. Their readiness is OS_ALARM and OS_WOKEN. */
    struct sim_file alarm;
    struct sim_file wake;
    struct timer alarm_task;
};

static void close_poller(struct sim_file *file)
{
    struct os_poller *poller = CONTAINER_OF(file, struct os_poller, watcher.file);

    LIST_DRAIN (watched, &poller->watcher.watched, struct sim_file, in_watched)
        sim_file_watch(watched, NULL, 0, NULL);
    sim_unschedule(&poller->alarm_task);
    sim_free(poller);
}

int os_poller_open(struct os_poller **poller)
{
    static const struct sim_file_kind kind = {"a poller", close_poller};

    if (sim_call_fails("fault: opening a poller fails"))
        return -EMFILE;
    struct os_poller *opened = sim_alloc(sizeof(*opened));
    list_init(&opened->watcher.watched);
    list_init(&opened->watcher.ready);
    sim_file_install(&opened->watcher.file, &kind);
    sim_file_watch(&opened->alarm, &opened->watcher, OS_ALARM, NULL);
    sim_file_watch(&opened->wake, &opened->watcher, OS_WOKEN, NULL);
    *poller = opened;
    return 0;
}

void os_poller_close(struct os_poller *poller)
{
    os_close(os_poller_fd(poller));
}

int os_poller_fd(const struct os_poller *poller)
{
    return poller->watcher.file.fd;
}

int os_poller_add(struct os_poller *poller, int fd, unsigned readiness, void *token)
{
    sim_preempt();
    if (fd < 0)
        return -EBADF;
    struct sim_file *file = sim_file_of(fd, NULL);
    if (sim_file_for(file, &poller->watcher))
        return -EEXIST;
    if (sim_call_fails("fault: adding to a poller fails"))
        return -ENOMEM;
    sim_file_watch(sim_file_for(file, NULL), &poller->watcher, readiness, token);
    return 0;
}

static int change(struct os_poller *poller, int fd, struct sim_watcher *watcher, unsigned readiness,
                  void *token)
{
    sim_preempt();
    if (fd < 0)
        return -EBADF;
    struct sim_file *file = sim_file_for(sim_file_of(fd, NULL), &poller->watcher);
    if (!file)
        return -ENOENT;
    sim_file_watch(file, watcher, readiness, token);
    return 0;
}

int os_poller_change(struct os_poller *poller, int fd, unsigned readiness, void *token)
{
    return change(poller, fd, &poller->watcher, readiness, token);
}

void os_poller_remove(struct os_poller *poller, int fd)
{
    change(poller, fd, NULL, 0, NULL);
}

static void ring(struct timer *task)
{
    sim_file_set_readiness(&CONTAINER_OF(task, struct os_poller, alarm_task)->alarm, OS_ALARM);
}

void os_poller_set_alarm(struct os_poller *poller, uint64_t due_ns)
{
    sim_preempt();
    sim_file_set_readiness(&poller->alarm, 0);
    sim_schedule(&poller->alarm_task, due_ns - min_u64(due_ns, sim_now_ns()), ring);
    sim_preempt();
}

void os_poller_wake(struct os_poller *poller)
{
    sim_file_set_readiness(&poller->wake, OS_WOKEN);
}

/* As in epoll, what is reported and still ready goes to the back. */
static int collect(struct sim_watcher *watcher, struct os_ready ready[OS_READY_MAX])
{
    const struct link *last = watcher->ready.ends.previous;
    int count = 0;

    LIST_DRAIN (file, &watcher->ready, struct sim_file, in_ready) {
        ready[count++] = (struct os_ready){file->token, file->readiness & file->interest};
        list_move_to_end(&watcher->ready, &file->in_ready);
        if (file->readiness & (OS_ALARM | OS_WOKEN))
            sim_file_set_readiness(file, 0);
        if (&file->in_ready == last || count == OS_READY_MAX)
            break;
    }
    return count;
}

int os_poller_wait(struct os_poller *poller, struct os_ready ready[OS_READY_MAX], bool block)
{
    sim_preempt();
    if (block && list_empty(&poller->watcher.ready)) {
        if (sim_call_fails("fault: a signal interrupts a sleep"))
            return -EINTR;
        sim_trace("sleeps");
        sim_block_on(os_poller_fd(poller));
        sim_trace("wakes");
    }
    int count = collect(&poller->watcher, ready);
    sim_preempt();
    return count;
}

int os_event_open(void)
{
    return sim_call_fails("fault: opening an event fails") ? -EMFILE : sim_fd_open();
}

void os_event_set(int fd)
{
    sim_file_set_readiness(sim_file_of(fd, NULL), OS_READABLE);
}

void os_event_clear(int fd)
{
    sim_file_set_readiness(sim_file_of(fd, NULL), 0);
}

int os_set_nonblocking(int fd)
{
    if (fd < 0)
        return -EBADF;
    sim_file_of(fd, NULL);
    return sim_call_fails("fault: fcntl fails") ? -ENOMEM : 0;
}

void os_close(int fd)
{
    if (fd < 0)
        return;
    sim_preempt();
    sim_file_close(sim_file_of(fd, NULL));
}
