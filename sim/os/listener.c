#include "os/listener.h"

#include <errno.h>

struct list sim_listeners = {{&sim_listeners.ends, &sim_listeners.ends}};

static void close_listener(struct sim_file *file)
{
    struct sim_listener *listener = CONTAINER_OF(file, struct sim_listener, file);

    list_remove(&listener->link);
    LIST_DRAIN (waiting, &listener->backlog, struct sim_file, in_owner) {
        sim_count("reached: a listener closes on a waiting connection");
        sim_file_close(waiting);
    }
    sim_free(listener);
}

static const struct sim_file_kind listener_kind = {"a listening socket", close_listener};

struct sim_listener *sim_listener_open(void)
{
    struct sim_listener *listener = sim_alloc(sizeof(*listener));

    list_init(&listener->backlog);
    list_append(&sim_listeners, &listener->link);
    sim_file_install(&listener->file, &listener_kind);
    return listener;
}

void sim_listener_offer(struct sim_listener *listener, struct sim_file *file)
{
    list_append(&listener->backlog, &file->in_owner);
    sim_file_set_readiness(&listener->file, OS_READABLE);
}

int sim_listener_accept(int fd)
{
    sim_preempt();
    struct sim_listener *listener =
        CONTAINER_OF(sim_file_of(fd, &listener_kind), struct sim_listener, file);
    struct sim_file *file = LIST_FIRST(&listener->backlog, struct sim_file, in_owner);

    if (!file)
        return -EAGAIN;
    if (sim_call_fails("fault: accept fails"))
        return -EMFILE;
    list_remove(&file->in_owner);
    sim_file_set_readiness(&listener->file, list_empty(&listener->backlog) ? 0 : OS_READABLE);
    sim_trace("accepts descriptor %d", sim_file_install(file, file->kind));
    return file->fd;
}

void os_socket_close(int fd)
{
    if (fd < 0)
        return;
    struct sim_file *file = sim_file_of(fd, NULL);

    sim_trace("closes socket %d", fd);
    if (file->kind->drain)
        file->kind->drain(file);
    os_close(fd); /* More may arrive in between, as in the real one. */
}
