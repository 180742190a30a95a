/* A listening socket, for the transports that have one. */
#ifndef TRANSPORT_ACCEPTOR_H
#define TRANSPORT_ACCEPTOR_H

#include "transport/context.h"

/* Takes one connection from the socket. Returns 0 or -errno. */
typedef int accept_function(qs_worker *worker, int listening_fd);

/* Takes over the result of the call that made the socket: a descriptor, or -errno. */
qs_status acceptor_open(qs_worker *worker, const struct endpoint *endpoint, int fd,
                        accept_function *accept_one, struct listener **listener,
                        struct failure *failure);

#endif
