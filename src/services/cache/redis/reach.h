/* Whether those who read the directory can reach an address that is listed in it. */
#ifndef SERVICES_CACHE_REDIS_REACH_H
#define SERVICES_CACHE_REDIS_REACH_H

#include "services/cache/redis/address.h"

#define SHM_SCHEME "shm://"

struct addrinfo;

/* As getaddrinfo(). */
int reach_look_up(const struct redis_endpoint *endpoint, int socket_type,
                  struct addrinfo **addresses);
/* Whether a connected socket leads to another machine. */
bool reach_is_remote(int fd);
/* Refuses a wildcard, and with `directory_is_remote` an address on loopback or shared memory. */
qs_status reach_check(const char *node_address, bool directory_is_remote, struct failure *failure);

#endif
