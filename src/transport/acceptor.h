/* A listening socket, for the transports that have one. */
#ifndef TRANSPORT_ACCEPTOR_H
#define TRANSPORT_ACCEPTOR_H

#include "transport/transport.h"

/* Takes one connection from the socket. Returns 0 or -errno. */
typedef int accept_function(struct host *host, int listening_fd);

/* Takes over the result of the call that made the socket: a descriptor, or -errno. */
qs_status acceptor_open(struct host *host, const struct endpoint *endpoint, int fd,
                        accept_function *accept_one, struct listener **listener);
void acceptor_close(struct listener *listener);

#endif
