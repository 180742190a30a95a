/* A process's calls on TCP sockets. */
#include "os/tcp.h"
#include "transport/parts.h"

#include <errno.h>

#define FIRST_FREE_PORT 32768
#define FREE_PORTS 28000

/* It lasts as long as the world, since either end may yet have a packet to answer. */
struct connection {
    struct connection *older;
    struct tcp_end ends[2];
};

static struct connection *newest;
static unsigned ends_made;
static unsigned ports_taken;
static struct sim_path black_hole = {.cut = true};

void sim_tcp_close(void)
{
    while (newest) {
        struct connection *connection = newest;
        newest = connection->older;
        tcp_release(&connection->ends[0]);
        tcp_release(&connection->ends[1]);
        sim_free(connection);
    }
    ends_made = ports_taken = 0;
}

static void drain(struct sim_file *file)
{
    struct tcp_end *end = CONTAINER_OF(file, struct tcp_end, file);

    tcp_consume(end, tcp_unread_bytes(end));
}

static void close_end(struct sim_file *file)
{
    struct tcp_end *end = CONTAINER_OF(file, struct tcp_end, file);

    end->closed = true;
    if (end->state == TCP_OPEN && tcp_unread_bytes(end) == 0) {
        tcp_transmit(end);
    } else if (end->state != TCP_GONE) {
        if (end->state == TCP_OPEN)
            sim_count("reached: a TCP socket closes with unread input");
        tcp_abort(end, 0);
    }
}

static const struct sim_file_kind tcp_kind = {"a TCP socket", close_end, drain};

static struct tcp_end *end_of(int fd)
{
    return CONTAINER_OF(sim_file_of(fd, &tcp_kind), struct tcp_end, file);
}

static bool is_wildcard(const union ip_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

/* Both families keep the port in one place. The IPv6 wildcard covers IPv4 too. */
static bool covers(const union ip_address *bound, const union ip_address *address)
{
    if (bound->any.sa_family == AF_UNSPEC || bound->v4.sin_port != address->v4.sin_port)
        return false;
    if (bound->any.sa_family != address->any.sa_family)
        return bound->any.sa_family == AF_INET6 && is_wildcard(bound);
    if (bound->any.sa_family == AF_INET6)
        return is_wildcard(bound) ||
               IN6_ARE_ADDR_EQUAL(&bound->v6.sin6_addr, &address->v6.sin6_addr);
    return is_wildcard(bound) || bound->v4.sin_addr.s_addr == address->v4.sin_addr.s_addr;
}

struct sim_listener *tcp_find_listener(unsigned host, const union ip_address *address)
{
    LIST_FOR_EACH (listener, &sim_listeners, struct sim_listener, link) {
        if (listener->file.owner->host == host &&
            (covers(&listener->address, address) || covers(address, &listener->address)))
            return listener;
    }
    return NULL;
}

static void take_free_port(unsigned host, union ip_address *address)
{
    do
        address->v4.sin_port = htons((uint16_t)(FIRST_FREE_PORT + ports_taken++ % FREE_PORTS));
    while (tcp_find_listener(host, address));
}

int os_tcp_listen(union ip_address *address)
{
    unsigned host = sim_caller()->host;

    sim_preempt();
    if (sim_call_fails("fault: listening on TCP fails"))
        return -EMFILE;
    if (!is_wildcard(address) && !os_address_is_local(address))
        return -EADDRNOTAVAIL;
    if (address->v4.sin_port == 0)
        take_free_port(host, address);
    else if (tcp_find_listener(host, address))
        return -EADDRINUSE;
    struct sim_listener *listener = sim_listener_open();
    listener->address = *address;
    sim_trace("listens on TCP port %u with descriptor %d", ntohs(address->v4.sin_port),
              listener->file.fd);
    return listener->file.fd;
}

int os_tcp_accept(int listener, union ip_address *remote)
{
    int fd = sim_listener_accept(listener);

    if (fd >= 0)
        *remote = end_of(fd)->other->address;
    return fd;
}

/* Returns the end that connects. */
static struct tcp_end *new_connection(void)
{
    struct connection *connection = sim_alloc(sizeof(*connection));

    connection->older = newest;
    newest = connection;
    for (size_t i = 0; i < 2; i++) {
        struct tcp_end *end = &connection->ends[i];
        end->file.kind = &tcp_kind;
        end->other = &connection->ends[1 - i];
        end->number = ++ends_made;
        end->host = sim_caller()->host;
        list_init(&end->packets);
    }
    return &connection->ends[0];
}

/* What is sent to an address that no host has is lost. */
static void route(struct tcp_end *end, const union ip_address *address)
{
    struct tcp_end *other = end->other;
    unsigned link = 0;
    bool local = sim_is_loopback(address) || is_wildcard(address);
    bool known = local || sim_locate(address, &other->host, &link);

    other->address = *address;
    end->address = local ? *address : sim_address(end->host, link);
    take_free_port(end->host, &end->address);
    end->path = known ? sim_path(end->host, other->host, link) : &black_hole;
    other->path = known ? sim_path(other->host, end->host, link) : &black_hole;
}

int os_tcp_connect(const union ip_address *address)
{
    sim_preempt();
    if (sim_call_fails("fault: opening a TCP socket fails"))
        return -EMFILE;
    if (address->any.sa_family != AF_INET && !sim_is_loopback(address))
        return -ENETUNREACH;
    struct tcp_end *end = new_connection();
    int fd = sim_file_install(&end->file, &tcp_kind);
    route(end, address);
    sim_trace("tcp %u, descriptor %d, connects to port %u of host %u", end->number, fd,
              ntohs(address->v4.sin_port), end->other->host);
    tcp_request(end);
    sim_preempt();
    return fd;
}

static int take_error(struct tcp_end *end)
{
    int error = end->error;

    end->error = 0;
    return -error;
}

int os_socket_error(int fd)
{
    sim_preempt();
    return fd < 0 ? -EBADF : take_error(end_of(fd));
}

bool os_tcp_is_silent(int fd, uint64_t timeout_ns)
{
    sim_preempt();
    if (fd < 0)
        return false;
    const struct tcp_end *end = end_of(fd);
    bool silent = end->retries_lost >= 2 && sim_now_ns() - end->waiting_since_ns >= timeout_ns;
    if (silent)
        sim_note("reached: a TCP connection is silent");
    return silent;
}

bool os_tcp_has_delivered(int fd)
{
    sim_preempt();
    return fd >= 0 && end_of(fd)->acknowledged >= end_of(fd)->written;
}

int os_tcp_ends(int fd, union ip_address ends[2])
{
    if (fd < 0)
        return -EBADF;
    ends[0] = end_of(fd)->address;
    ends[1] = end_of(fd)->other->address;
    return 0;
}

unsigned sim_reset_connections(struct sim_process *process)
{
    unsigned count = 0;

    LIST_FOR_EACH (file, &process->files, struct sim_file, in_owner) {
        if (file->kind != &tcp_kind)
            continue;
        struct tcp_end *end = CONTAINER_OF(file, struct tcp_end, file);
        if (end->state != TCP_GONE) {
            sim_count("fault: a TCP connection is reset");
            tcp_abort(end, ECONNRESET);
            count++;
        }
    }
    return count;
}

static size_t maybe_shorten(size_t size, const char *fault)
{
    if (size < 2 || !sim_one_in(sim_traits.short_call_odds))
        return size;
    sim_count(fault);
    /* Half of the cuts fall near the start, where headers are. */
    return 1 + sim_random_below(sim_one_in(2) ? size - 1 : min_u64(size - 1, 64));
}

/* Returns where the next bytes of output go. */
static char *make_room(struct tcp_end *end, size_t size)
{
    if (end->written + size - end->buffer_start > end->buffer_bytes) {
        uint64_t start = end->other->consumed;
        size_t kept = end->written - start;
        end->buffer_bytes = max_u64(2 * (kept + size), 4 * KIB);
        char *buffer = sim_alloc(end->buffer_bytes);
        if (kept > 0)
            memcpy(buffer, end->buffer + (start - end->buffer_start), kept);
        sim_free(end->buffer);
        end->buffer = buffer;
        end->buffer_start = start;
    }
    return end->buffer + (end->written - end->buffer_start);
}

static void copy_parts(const struct iovec *parts, char *flat, size_t size, bool into_parts)
{
    for (; size > 0; parts++) {
        size_t piece = min_u64(parts->iov_len, size);
        copy_bytes(into_parts ? parts->iov_base : flat, into_parts ? flat : parts->iov_base, piece);
        flat += piece;
        size -= piece;
    }
}

static ssize_t send_now(struct tcp_end *end, const struct iovec *parts, size_t wanted)
{
    if (end->state == TCP_GONE)
        return end->error ? take_error(end) : -EPIPE;
    if (end->state != TCP_OPEN)
        return -EAGAIN;
    if (wanted == 0)
        return 0;
    if (tcp_room_bytes(end) < wanted)
        sim_count("reached: a TCP send buffer is full");
    size_t size = maybe_shorten(min_u64(wanted, tcp_room_bytes(end)), "fault: a short TCP write");
    if (size == 0)
        return -EAGAIN;
    copy_parts(parts, make_room(end, size), size, false);
    end->written += size;
    tcp_transmit(end);
    return (ssize_t)size;
}

/* What arrived before a reset can still be read. */
static ssize_t receive_now(struct tcp_end *end, const struct iovec *parts, size_t wanted)
{
    const struct tcp_end *other = end->other;

    if (tcp_unread_bytes(end) == 0)
        return tcp_input_has_ended(end) ? (end->error == EPIPE ? 0 : take_error(end)) : -EAGAIN;
    size_t size = maybe_shorten(min_u64(wanted, tcp_unread_bytes(end)), "fault: a short TCP read");
    copy_parts(parts, other->buffer + (end->consumed - other->buffer_start), size, true);
    tcp_consume(end, size);
    return (ssize_t)size;
}

static ssize_t move_bytes(int fd, const struct iovec *parts, size_t count, bool sending)
{
    sim_preempt();
    if (fd < 0)
        return -EBADF;
    struct tcp_end *end = end_of(fd);
    ssize_t result = (sending ? send_now : receive_now)(end, parts, parts_size(parts, count));

    if (result != -EAGAIN)
        sim_trace("tcp %u %s %zd", end->number, sending ? "sends" : "receives", result);
    sim_preempt();
    return result;
}

ssize_t os_send(int fd, const struct iovec *parts, size_t count)
{
    return move_bytes(fd, parts, count, true);
}

ssize_t os_receive(int fd, const struct iovec *parts, size_t count)
{
    return move_bytes(fd, parts, count, false);
}
