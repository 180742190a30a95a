/* Stream sockets, none of which blocks or raises SIGPIPE. Failures are -errno. */
#ifndef OS_SOCKET_H
#define OS_SOCKET_H

#include "base/basics.h"

#include <netinet/in.h>
#include <sys/types.h>
#include <sys/uio.h>

union ip_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/*
 * Looks up a host, IPv4 first, and returns how many addresses it stored: zero with *why set if
 * there are none. Blocks, unless `numeric_only`.
 */
unsigned os_resolve(const char *host, bool numeric_only, union ip_address *addresses,
                    unsigned capacity, const char **why);
/* The same for every process on this host until it restarts, and for none elsewhere. */
uint64_t os_host_id(void);
bool os_address_is_local(const union ip_address *address);
/* The address of this machine's from which it would reach another. False if there is no route. */
bool os_route_source(const union ip_address *address, union ip_address *source);
void os_copy_address(union ip_address *to, const struct sockaddr *from);

#define OS_MAX_OUTWARD_ADDRESSES 32
/*
 * Lists the addresses by which others may reach a socket of this family, the most likely first, and
 * returns their count: zero if there is only loopback. `host` is NULL, or one that they are near.
 */
unsigned os_outward_addresses(int family, const union ip_address *host,
                              union ip_address addresses[OS_MAX_OUTWARD_ADDRESSES]);

#define OS_MAX_INTERFACE_ADDRESSES 64

struct os_interface_address {
    union ip_address ip;
    unsigned prefix_bits; /* Of its subnet. */
};

/* Lists this machine's addresses, IPv4 first, but no loopback or IPv6 link-local one. */
unsigned os_interface_addresses(struct os_interface_address addresses[OS_MAX_INTERFACE_ADDRESSES]);

/* These return a descriptor. Listening stores the real port in the address. */
int os_tcp_listen(union ip_address *address);
int os_tcp_accept(int listener, union ip_address *remote);
/* The socket turns writable when os_socket_error() has the result. */
int os_tcp_connect(const union ip_address *address);
int os_socket_error(int fd);
/* Whether retransmissions or window probes have gone unanswered for this long. */
bool os_tcp_is_silent(int fd, uint64_t timeout_ns);
/* Whether the other end's kernel has acknowledged all that was sent. */
bool os_tcp_has_delivered(int fd);
/* Stores this end's address and then the other's. */
int os_tcp_ends(int fd, union ip_address ends[2]);

/* Sockets in the abstract namespace. Both ends give -EPERM for another user's process. */
int os_local_listen(const char *name);
int os_local_accept(int listener, pid_t *remote);
int os_local_connect(const char *name, pid_t *remote);

#define OS_MAX_PASSED_FDS 2
/* Passes descriptors with a short message, whole or not at all. Unused entries are -1, and last. */
int os_send_fds(int fd, const void *bytes, size_t size, const int fds[OS_MAX_PASSED_FDS]);
ssize_t os_receive_fds(int fd, void *bytes, size_t size, int fds[OS_MAX_PASSED_FDS]);

ssize_t os_send(int fd, const struct iovec *parts, size_t count);
/* Zero at the end of the stream. */
ssize_t os_receive(int fd, const struct iovec *parts, size_t count);
/* Shuts down before closing, since a child that is about to exec holds the socket too. */
void os_socket_close(int fd);

#endif
