/* What TCP and local sockets share: listeners and their backlogs. */
#ifndef SIM_OS_LISTENER_H
#define SIM_OS_LISTENER_H

#include "world/kernel.h"

#define SIM_SOCKET_NAME_BYTES 108

struct sim_listener {
    struct sim_file file;
    struct link link;
    struct list backlog;
    union ip_address address;         /* For TCP. */
    char name[SIM_SOCKET_NAME_BYTES]; /* For a local socket. */
};

/* Every listener in the world. */
extern struct list sim_listeners;

/* With a descriptor in the current process. */
struct sim_listener *sim_listener_open(void);
/* Queues a file that has its kind but no descriptor. It is closed if the listener closes first. */
void sim_listener_offer(struct sim_listener *listener, struct sim_file *file);
/* Returns a descriptor or -errno. */
int sim_listener_accept(int fd);

#endif
