#include "services/cache/redis/stream.h"

#include "base/private_fd.h"
#include "services/cache/redis/reach.h"
#include "services/cache/redis/tls.h"

#include <quiesce/system.h>

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>

#define CURE "; check Redis and its address"
/* A port for TLS hangs up on a client that does not use it. */
#define HANG_UP_CURE CURE ", and use rediss:// if the port is for TLS"

static qs_status fail_by_errno(int error, struct failure *failure)
{
    char cause[128];

    if (error == EMFILE || error == ENFILE)
        return FAIL_ERRNO_INTO(failure, error, "make a socket");
    return FAIL_INTO(failure, QS_UNREACHABLE, "%s%s", strerror_r(error, cause, sizeof(cause)),
                     error == ECONNRESET ? HANG_UP_CURE : CURE);
}

void stream_restart_clock(struct stream *stream)
{
    stream->deadline_ns = qs_now_ns() + stream->settings->timeout_ns;
}

qs_status stream_check_clock(const struct stream *stream, struct failure *failure)
{
    if (qs_now_ns() < stream->deadline_ns)
        return QS_AGAIN;
    return FAIL_INTO(failure, QS_TIMED_OUT, "it did not answer in time" CURE "%s",
                     stream->state == STREAM_HANDSHAKING ? ", and that the port is for TLS" : "");
}

static void forget_addresses(struct stream *stream)
{
    if (stream->addresses)
        freeaddrinfo(stream->addresses);
    stream->addresses = stream->next_address = NULL;
}

void stream_close(struct stream *stream)
{
    if (stream->tls)
        SSL_free(stream->tls);
    stream->tls = NULL;
    if (stream->state != STREAM_CLOSED)
        private_fd_close(stream->fd);
    forget_addresses(stream);
    stream->state = STREAM_CLOSED;
}

/* Starts connecting to the next of the host's addresses that does not fail at once. */
static qs_status dial_next(struct stream *stream, int error, struct failure *failure)
{
    while (stream->next_address) {
        const struct addrinfo *address = stream->next_address;

        stream->next_address = address->ai_next;
        private_fd_close(stream->fd);
        stream->fd =
            PRIVATE_FD(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (stream->fd >= 0 &&
            setsockopt(stream->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
            (connect(stream->fd, address->ai_addr, address->ai_addrlen) == 0 ||
             errno == EINPROGRESS)) {
            /* The addresses before the last share one more timeout between them. */
            uint64_t shares = 1;

            for (const struct addrinfo *other = stream->addresses->ai_next;
                 other && stream->next_address; other = other->ai_next)
                shares++;
            stream->deadline_ns = qs_now_ns() + stream->settings->timeout_ns / shares;
            stream->events |= POLLOUT;
            return QS_AGAIN;
        }
        error = errno;
    }
    return fail_by_errno(error, failure);
}

/* The name is looked up for each connection, since it may have moved. */
static qs_status start_connecting(struct stream *stream, struct failure *failure)
{
    int error = reach_look_up(&stream->endpoint, SOCK_STREAM, &stream->addresses);

    if (error)
        return FAIL_INTO(failure, QS_UNREACHABLE, "%s" CURE, gai_strerror(error));
    stream->state = STREAM_CONNECTING;
    stream->fd = -1;
    stream->next_address = stream->addresses;
    return dial_next(stream, ENOENT, failure);
}

static qs_status finish_connecting(struct stream *stream, struct failure *failure)
{
    int error = 0;

    if (poll(&(struct pollfd){.fd = stream->fd, .events = POLLOUT}, 1, 0) <= 0) {
        if (stream->next_address && qs_now_ns() >= stream->deadline_ns)
            return dial_next(stream, ETIMEDOUT, failure);
        stream->events |= POLLOUT;
        return QS_AGAIN;
    }
    if (getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}) != 0)
        error = errno;
    if (error)
        return dial_next(stream, error, failure);
    forget_addresses(stream);
    stream_restart_clock(stream);
    stream->is_remote = reach_is_remote(stream->fd);
    stream->state = stream->settings->tls ? STREAM_HANDSHAKING : STREAM_OPEN;
    if (!stream->settings->tls)
        return QS_OK;
    stream->tls = tls_session_open(stream->settings->tls, stream->fd, stream->endpoint.host);
    return stream->tls ? QS_OK : out_of_memory(failure);
}

static void clear_errors(void)
{
    ERR_clear_error();
    errno = 0;
}

static qs_status finish_tls_call(struct stream *stream, int result, struct failure *failure)
{
    if (result != 1)
        return tls_explain(stream->tls, result, &stream->events, failure);
    stream_restart_clock(stream);
    return QS_OK;
}

qs_status stream_open(struct stream *stream, struct failure *failure)
{
    if (stream->state == STREAM_CLOSED)
        return start_connecting(stream, failure);
    qs_status status =
        stream->state == STREAM_CONNECTING ? finish_connecting(stream, failure) : QS_OK;
    if (status != QS_OK || stream->state == STREAM_OPEN)
        return status;
    clear_errors();
    status = finish_tls_call(stream, SSL_connect(stream->tls), failure);
    if (status == QS_OK)
        stream->state = STREAM_OPEN;
    return status;
}

static qs_status finish_socket_call(struct stream *stream, ssize_t result, short event,
                                    size_t *size, struct failure *failure)
{
    if (result == 0)
        return FAIL_INTO(failure, QS_UNREACHABLE, "it closed the connection" HANG_UP_CURE);
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        return fail_by_errno(errno, failure);
    if (result < 0) {
        stream->events |= event;
        return QS_AGAIN;
    }
    *size = (size_t)result;
    stream_restart_clock(stream);
    return QS_OK;
}

qs_status stream_write(struct stream *stream, const char *bytes, size_t size, size_t *written,
                       struct failure *failure)
{
    if (!stream->tls)
        return finish_socket_call(stream, send(stream->fd, bytes, size, MSG_NOSIGNAL), POLLOUT,
                                  written, failure);
    clear_errors();
    return finish_tls_call(stream, SSL_write_ex(stream->tls, bytes, size, written), failure);
}

qs_status stream_read(struct stream *stream, char *bytes, size_t room, size_t *size,
                      struct failure *failure)
{
    if (!stream->tls)
        return finish_socket_call(stream, recv(stream->fd, bytes, room, 0), POLLIN, size, failure);
    clear_errors();
    return finish_tls_call(stream, SSL_read_ex(stream->tls, bytes, room, size), failure);
}
