/* TCP. The kernel copies within each call, so a channel is quiet as soon as its socket is closed.
 */
#include "transport/acceptor.h"
#include "transport/context.h"
#include "transport/parts.h"

#include <errno.h>
#include <stdlib.h>

#define INPUT_BYTES (128 * KIB)
/* After a bulk payload another often follows, and what lands in the input buffer is copied again.
 */
#define INPUT_AFTER_BULK_BYTES 512

struct tcp_channel {
    struct channel channel;
    struct watch watch;
    int fd; /* -1 once stopped. */
    bool connecting;
    bool wants_room;
};

static struct tcp_channel *tcp_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct tcp_channel, channel);
}

static void lose(struct tcp_channel *tcp, int error, const char *action)
{
    char text[ENDPOINT_TEXT_BYTES];

    REPORT(&tcp->channel, lost,
           FAILURE_OF_ERRNO(error, "%s %s", action, endpoint_format(&tcp->channel.remote, text)));
}

static void want_room(struct tcp_channel *tcp, bool wanted)
{
    if (tcp->wants_room == wanted)
        return;
    tcp->wants_room = wanted;
    os_poller_change(tcp->channel.worker->poller, tcp->fd, OS_READABLE | (wanted ? OS_WRITABLE : 0),
                     &tcp->watch);
}

static void finish_connecting(struct tcp_channel *tcp)
{
    int error = os_socket_error(tcp->fd);

    if (error) {
        lose(tcp, -error, "connect to");
        return;
    }
    tcp->connecting = false;
    want_room(tcp, false);
    REPORT(&tcp->channel, connected);
}

static void ready(struct watch *watch, unsigned readiness)
{
    struct tcp_channel *tcp = CONTAINER_OF(watch, struct tcp_channel, watch);

    if (tcp->fd < 0)
        return;
    if (tcp->connecting) {
        finish_connecting(tcp);
        return;
    }
    if (readiness & OS_WRITABLE) {
        want_room(tcp, false);
        REPORT(&tcp->channel, writable);
    }
    if (readiness & OS_READABLE)
        REPORT(&tcp->channel, signal);
}

static size_t tcp_write(struct channel *channel, const struct iovec *parts, size_t count)
{
    struct tcp_channel *tcp = tcp_of(channel);
    ssize_t sent = os_send(tcp->fd, parts, count);

    /* An error is left for the input side to find, after the bytes that came before it. */
    if (sent < (ssize_t)parts_size(parts, count))
        want_room(tcp, true);
    return sent < 0 ? 0 : (size_t)sent;
}

static bool tcp_poll(struct channel *channel)
{
    struct tcp_channel *tcp = tcp_of(channel);
    uint8_t *input = channel->worker->transports->tcp_input;
    struct iovec parts[CHANNEL_MAX_PARTS];
    size_t direct = 0;

    if (tcp->fd < 0 || tcp->connecting)
        return false;
    size_t count = REPORT(channel, sink, parts, CHANNEL_MAX_PARTS - 1, &direct);
    parts[count] = (struct iovec){input, count ? INPUT_AFTER_BULK_BYTES : INPUT_BYTES};
    ssize_t received = os_receive(tcp->fd, parts, count + 1);
    if (received == -EAGAIN || received == -EINTR)
        return false;
    if (received <= 0) {
        lose(tcp, received ? (int)-received : ECONNRESET, "go on talking to");
        return true;
    }
    direct = min_u64(direct, (size_t)received);
    if (direct > 0)
        REPORT(channel, sunk, direct);
    if ((size_t)received > direct)
        REPORT(channel, input, input, (size_t)received - direct);
    return true;
}

static bool tcp_probe(struct channel *channel)
{
    struct tcp_channel *tcp = tcp_of(channel);

    if (!os_tcp_is_silent(tcp->fd, channel->worker->options.lane_timeout_ns))
        return true;
    lose(tcp, ETIMEDOUT, "go on talking to");
    return false;
}

/* A listener on an IPv6 socket sees an IPv4 address as the last four bytes of an IPv6 one. */
static uint64_t hash_end(const union ip_address *ip)
{
    uint32_t host = ip->v4.sin_addr.s_addr;

    if (ip->any.sa_family == AF_INET6)
        host = ip->v6.sin6_addr.s6_addr32[3];
    uint64_t hash = ((uint64_t)ntohl(host) << 16 | ip_port(ip)) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Loopback has the same addresses on every host, so a tunnel between two could look direct. */
static uint64_t tcp_path(const struct channel *channel)
{
    union ip_address ends[2];

    if (os_tcp_ends(CONTAINER_OF(channel, struct tcp_channel, channel)->fd, ends) != 0)
        return 0;
    return hash_end(&ends[0]) + hash_end(&ends[1]) +
           (ip_is_loopback(&channel->remote.ip) ? os_host_id() : 0);
}

/* Linux lets a process read what its kernel has acknowledged, even after a reset. */
static bool tcp_has_delivered(struct channel *channel)
{
    return os_tcp_has_delivered(tcp_of(channel)->fd);
}

static void tcp_stop(struct channel *channel, bool linger)
{
    struct tcp_channel *tcp = tcp_of(channel);

    (void)linger; /* The kernel goes on sending what it has. */
    os_poller_remove(channel->worker->poller, tcp->fd);
    os_socket_close(tcp->fd);
    tcp->fd = -1;
    REPORT(channel, quiet);
}

static void tcp_release(struct channel *channel)
{
    free(tcp_of(channel));
}

static void tcp_move_out(struct channel *channel)
{
    os_poller_remove(channel->worker->poller, tcp_of(channel)->fd);
}

static int tcp_move_in(struct channel *channel, qs_worker *worker)
{
    struct tcp_channel *tcp = tcp_of(channel);
    void **input = &worker->transports->tcp_input;

    channel->worker = worker;
    if (!*input)
        *input = malloc(INPUT_BYTES);
    return *input ? os_poller_add(worker->poller, tcp->fd,
                                  OS_READABLE | (tcp->wants_room ? OS_WRITABLE : 0), &tcp->watch)
                  : -ENOMEM;
}

/* Takes over the socket. Returns 0 or -errno. */
static int open_channel(qs_worker *worker, int fd, const struct endpoint *remote, bool connecting,
                        struct tcp_channel **opened)
{
    struct tcp_channel *tcp = malloc(sizeof(*tcp));
    int error = -ENOMEM;

    if (tcp) {
        *tcp = (struct tcp_channel){.channel = {&tcp_transport, worker, NULL, *remote},
                                    .watch.ready = ready,
                                    .fd = fd,
                                    .connecting = connecting,
                                    .wants_room = connecting};
        error = tcp_move_in(&tcp->channel, worker);
    }
    if (error) {
        free(tcp);
        os_socket_close(fd);
        return error;
    }
    *opened = tcp;
    return 0;
}

static qs_status tcp_connect(qs_worker *worker, const struct endpoint *endpoint,
                             struct channel **channel, struct failure *failure)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct tcp_channel *tcp = NULL;
    int fd = os_tcp_connect(&endpoint->ip);
    int error = fd < 0 ? fd : open_channel(worker, fd, endpoint, true, &tcp);

    if (error)
        return FAIL_ERRNO_INTO(failure, -error, "connect to %s", endpoint_format(endpoint, text));
    *channel = &tcp->channel;
    return QS_OK;
}

static int accept_one(qs_worker *worker, int listening_fd)
{
    union ip_address ip = {0};
    struct tcp_channel *tcp = NULL;
    int fd = os_tcp_accept(listening_fd, &ip);

    if (fd < 0)
        return fd;
    struct endpoint remote = endpoint_at(QS_TRANSPORT_TCP, &ip);
    int error = open_channel(worker, fd, &remote, false, &tcp);
    if (error || REPORT(&tcp->channel, accepted))
        return error;
    os_poller_remove(worker->poller, fd);
    os_socket_close(fd);
    free(tcp);
    return 0;
}

static qs_status tcp_listen(qs_worker *worker, struct endpoint *endpoint,
                            struct listener **listener, struct failure *failure)
{
    int fd = os_tcp_listen(&endpoint->ip);

    *endpoint = endpoint_at(QS_TRANSPORT_TCP, &endpoint->ip);
    return acceptor_open(worker, endpoint, fd, accept_one, listener, failure);
}

static void tcp_shut_down(qs_worker *worker)
{
    free(worker->transports->tcp_input);
    worker->transports->tcp_input = NULL;
}

const struct transport tcp_transport = {
    .kind = QS_TRANSPORT_TCP,
    .eager_bytes = 64 * KIB + 256,
    .batch_bytes = 32 * KIB,
    .slice_bytes = 1 * MIB,
    .window_slices = 4,
    .listen = tcp_listen,
    .connect = tcp_connect,
    .move_out = tcp_move_out,
    .move_in = tcp_move_in,
    .shut_down = tcp_shut_down,
    .write = tcp_write,
    .poll = tcp_poll,
    .probe = tcp_probe,
    .path = tcp_path,
    .has_delivered = tcp_has_delivered,
    .stop = tcp_stop,
    .release = tcp_release,
};
