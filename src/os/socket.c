#include "os/socket.h"

#include "base/private_fd.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* Returns the descriptor after a successful step; otherwise closes it and returns -errno. */
static int keep_if(bool succeeded, int fd)
{
    int error = errno;

    if (succeeded)
        return fd;
    private_fd_close(fd);
    return -error;
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

int os_tcp_listen(union ip_address *address)
{
    socklen_t size = sizeof(*address);
    int fd = PRIVATE_FD(socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd < 0)
        return -errno;
    if (address->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    /* Accepted sockets inherit TCP_NODELAY. */
    return keep_if(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                       set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
                       bind(fd, &address->any, size) == 0 && listen(fd, INT32_MAX) == 0 &&
                       getsockname(fd, &address->any, &size) == 0,
                   fd);
}

int os_tcp_accept(int listener, union ip_address *remote)
{
    socklen_t size = sizeof(*remote);
    int fd = PRIVATE_FD(accept4(listener, &remote->any, &size, SOCKET_FLAGS));

    return fd < 0 ? -errno : fd;
}

int os_tcp_connect(const union ip_address *address)
{
    int fd = PRIVATE_FD(socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd < 0)
        return -errno;
    return keep_if(set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
                       (connect(fd, &address->any, sizeof(*address)) == 0 || errno == EINPROGRESS),
                   fd);
}

int os_socket_error(int fd)
{
    int error = 0;
    socklen_t size = sizeof(error);

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? -error : -errno;
}

bool os_tcp_is_silent(int fd, uint64_t timeout_ns)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    /* Any answer resets both counts, so a peer that is only slow never gets this far. */
    return (info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2) &&
           (uint64_t)info.tcpi_last_ack_recv * 1000000 >= timeout_ns;
}

bool os_tcp_has_delivered(int fd)
{
    int unacknowledged = 0;

    return ioctl(fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
}

int os_tcp_ends(int fd, union ip_address ends[2])
{
    socklen_t sizes[2] = {sizeof(ends[0]), sizeof(ends[1])};

    return getsockname(fd, &ends[0].any, &sizes[0]) == 0 &&
                   getpeername(fd, &ends[1].any, &sizes[1]) == 0
               ? 0
               : -errno;
}

static socklen_t local_address(const char *name, struct sockaddr_un *address)
{
    size_t length = min_u64(strlen(name), sizeof(address->sun_path) - 1);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static bool is_same_user(int fd, pid_t *remote)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return false;
    *remote = credentials.pid;
    errno = EPERM;
    return credentials.uid == geteuid();
}

int os_local_listen(const char *name)
{
    struct sockaddr_un address;
    socklen_t size = local_address(name, &address);
    int fd = PRIVATE_FD(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd < 0)
        return -errno;
    return keep_if(bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, INT32_MAX) == 0,
                   fd);
}

int os_local_accept(int listener, pid_t *remote)
{
    int fd = PRIVATE_FD(accept4(listener, NULL, NULL, SOCKET_FLAGS));

    return fd < 0 ? -errno : keep_if(is_same_user(fd, remote), fd);
}

int os_local_connect(const char *name, pid_t *remote)
{
    struct sockaddr_un address;
    socklen_t size = local_address(name, &address);
    int fd = PRIVATE_FD(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd < 0)
        return -errno;
    return keep_if(connect(fd, (struct sockaddr *)&address, size) == 0 && is_same_user(fd, remote),
                   fd);
}

union fd_message {
    struct cmsghdr header;
    char room[CMSG_SPACE(OS_MAX_PASSED_FDS * sizeof(int))];
};

int os_send_fds(int fd, const void *bytes, size_t size, const int fds[OS_MAX_PASSED_FDS])
{
    union fd_message control = {.room = {0}};
    struct iovec part = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    size_t count = 0;

    while (count < OS_MAX_PASSED_FDS && fds[count] >= 0)
        count++;
    if (count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(control.room + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

ssize_t os_receive_fds(int fd, void *bytes, size_t size, int fds[OS_MAX_PASSED_FDS])
{
    union fd_message control = {.room = {0}};
    struct iovec part = {bytes, size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(OS_MAX_PASSED_FDS * sizeof(int))};
    ssize_t received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);

    memset(fds, -1, OS_MAX_PASSED_FDS * sizeof(int));
    if (received < 0)
        return -errno;
    if (message.msg_controllen >= CMSG_LEN(0) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, control.room + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
    else if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    return received;
}

ssize_t os_send(int fd, const struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    ssize_t sent = count == 1 ? send(fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                              : sendmsg(fd, &message, MSG_NOSIGNAL);

    return sent < 0 ? -errno : sent;
}

ssize_t os_receive(int fd, const struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    ssize_t received =
        count == 1 ? recv(fd, parts->iov_base, parts->iov_len, 0) : recvmsg(fd, &message, 0);

    return received < 0 ? -errno : received;
}

void os_socket_close(int fd)
{
    char unread[4096];

    /* Closing with unread input resets the connection, and drops output that was accepted. */
    for (int i = 0; i < 1024 && recv(fd, unread, sizeof(unread), 0) > 0; i++)
        continue;
    shutdown(fd, SHUT_RDWR);
    private_fd_close(fd);
}
