/* Local sockets, which carry short messages and shared-memory descriptors. */
#include "os/listener.h"
#include "os/pages.h"

#include <errno.h>

#define MAX_QUEUED_MESSAGES 278 /* What Linux's usual socket buffer holds. */

struct message {
    struct link link;
    struct sim_pages *passed[OS_MAX_PASSED_FDS];
    size_t size;
    size_t taken;
    char bytes[];
};

struct local_socket {
    struct sim_file file;
    struct local_socket *other; /* NULL once that has closed. */
    pid_t remote;
    struct list input;
    unsigned queued;
};

static void update_readiness(struct local_socket *socket)
{
    bool readable = !socket->other || socket->queued > 0;
    bool writable = !socket->other || socket->other->queued < MAX_QUEUED_MESSAGES;

    sim_file_set_readiness(&socket->file,
                           (readable ? OS_READABLE : 0U) | (writable ? OS_WRITABLE : 0U));
}

static void update_both(struct local_socket *socket)
{
    update_readiness(socket);
    if (socket->other)
        update_readiness(socket->other);
}

static void discard(struct local_socket *socket, struct message *message)
{
    for (size_t i = 0; i < OS_MAX_PASSED_FDS; i++) {
        if (message->passed[i])
            sim_pages_drop(message->passed[i]);
    }
    list_remove(&message->link);
    socket->queued--;
    sim_free(message);
}

static void close_local(struct sim_file *file)
{
    struct local_socket *socket = CONTAINER_OF(file, struct local_socket, file);

    LIST_FOR_EACH (message, &socket->input, struct message, link)
        discard(socket, message);
    if (socket->other) {
        socket->other->other = NULL;
        update_readiness(socket->other);
    }
    sim_free(socket);
}

static const struct sim_file_kind local_kind = {"a local socket", close_local};

static struct local_socket *local_of(int fd)
{
    return CONTAINER_OF(sim_file_of(fd, &local_kind), struct local_socket, file);
}

static struct sim_listener *find_listener(const char *name)
{
    LIST_FOR_EACH (listener, &sim_listeners, struct sim_listener, link) {
        if (listener->address.any.sa_family == AF_UNSPEC &&
            listener->file.owner->host == sim_caller()->host &&
            strncmp(listener->name, name, sizeof(listener->name) - 1) == 0)
            return listener;
    }
    return NULL;
}

int os_local_listen(const char *name)
{
    sim_preempt();
    if (sim_call_fails("fault: listening on a local socket fails"))
        return -EMFILE;
    if (find_listener(name))
        return -EADDRINUSE;
    struct sim_listener *listener = sim_listener_open();
    snprintf(listener->name, sizeof(listener->name), "%s", name);
    sim_trace("listens on %s with descriptor %d", name, listener->file.fd);
    return listener->file.fd;
}

int os_local_accept(int listener, pid_t *remote)
{
    int fd = sim_listener_accept(listener);

    if (fd >= 0)
        *remote = local_of(fd)->remote;
    return fd;
}

static struct local_socket *new_socket(const struct sim_process *remote)
{
    struct local_socket *socket = sim_alloc(sizeof(*socket));

    socket->file.kind = &local_kind;
    socket->remote = sim_process_id(remote);
    list_init(&socket->input);
    return socket;
}

int os_local_connect(const char *name, pid_t *remote)
{
    sim_preempt();
    if (sim_call_fails("fault: connecting a local socket fails"))
        return -EMFILE;
    struct sim_listener *listener = find_listener(name);
    if (!listener) {
        sim_note("reached: a local connect is refused");
        return -ECONNREFUSED;
    }
    struct local_socket *socket = new_socket(listener->file.owner);
    socket->other = new_socket(sim_caller());
    socket->other->other = socket;
    update_both(socket);
    sim_listener_offer(listener, &socket->other->file);
    *remote = socket->remote;
    sim_trace("connects to %s with descriptor %d", name,
              sim_file_install(&socket->file, &local_kind));
    return socket->file.fd;
}

int os_send_fds(int fd, const void *bytes, size_t size, const int fds[OS_MAX_PASSED_FDS])
{
    sim_preempt();
    if (fd < 0)
        return -EBADF;
    struct local_socket *socket = local_of(fd);
    if (!socket->other)
        return -EPIPE;
    if (socket->other->queued == MAX_QUEUED_MESSAGES)
        return -EAGAIN;
    if (fds[0] >= 0 && sim_call_fails("fault: passing a descriptor fails"))
        return -ETOOMANYREFS;
    struct message *message = sim_alloc(sizeof(*message) + size);
    message->size = size;
    memcpy(message->bytes, bytes, size);
    for (size_t i = 0; i < OS_MAX_PASSED_FDS && fds[i] >= 0; i++)
        message->passed[i] = sim_pages_of_fd(fds[i]);
    list_append(&socket->other->input, &message->link);
    socket->other->queued++;
    update_both(socket);
    sim_trace("sends %zu bytes on local socket %d", size, fd);
    sim_preempt();
    return 0;
}

ssize_t os_receive_fds(int fd, void *bytes, size_t size, int fds[OS_MAX_PASSED_FDS])
{
    memset(fds, -1, OS_MAX_PASSED_FDS * sizeof(int));
    sim_preempt();
    if (fd < 0)
        return -EBADF;
    struct local_socket *socket = local_of(fd);
    struct message *message = LIST_FIRST(&socket->input, struct message, link);
    if (!message)
        return socket->other ? -EAGAIN : 0;
    bool lost = message->passed[0] && sim_call_fails("fault: receiving a descriptor fails");
    for (size_t i = 0; i < OS_MAX_PASSED_FDS && message->passed[i] && !lost; i++) {
        fds[i] = sim_pages_to_fd(message->passed[i]);
        message->passed[i] = NULL;
    }
    size = min_u64(size, message->size - message->taken);
    memcpy(bytes, message->bytes + message->taken, size);
    message->taken += size;
    if (message->taken == message->size)
        discard(socket, message);
    update_both(socket);
    sim_preempt();
    return lost ? -EMFILE : (ssize_t)size;
}
