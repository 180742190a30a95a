/* Pages, shared or private. A forked child gets none of them. Failures are -errno. */
#ifndef OS_MEMORY_H
#define OS_MEMORY_H

#include "base/basics.h"

#include <sys/types.h>
#include <sys/uio.h>

#define OS_PAGE_BYTES UINT64_C(4096)
#define OS_HUGE_PAGE_BYTES (2 * MIB)
#define OS_MAX_NODES 1024

enum os_sharing {
    OS_PEERS_READ,
    OS_PEERS_WRITE
};

/* Zeroed pages that take memory only once touched. NULL if there is no room. */
void *os_map_private(size_t size);
/* The same, with a descriptor to pass on, which is returned. Nobody can resize it. */
int os_shared_create(size_t size, enum os_sharing sharing, void **address);
/* Addresses for os_place(), which nothing may touch yet. NULL if there is no room. */
void *os_reserve(size_t size);
/*
 * Puts zeroed pages at reserved addresses. With `fd` they are a file of their own, as for
 * OS_PEERS_READ. Such a file cannot give back part of itself, since it is sealed against writes.
 */
int os_place(void *address, size_t size, int *fd);
/* Leaves the addresses reserved. A file's pages go with its last descriptor and mapping. */
void os_displace(void *address, size_t size);
/* Maps a peer's descriptor, after checking that it has this size and cannot shrink. */
int os_shared_map(int fd, size_t size, enum os_sharing sharing, void **address);
void os_unmap(void *address, size_t size);
/* Backs the range with huge pages where the kernel can, which may block. Its bytes are kept. */
void os_use_huge_pages(void *address, size_t size);
/* The range's pages come from this NUMA node while it has any, whoever touches them first. */
int os_prefer_node(void *address, size_t size, unsigned node);
/* The NUMA node of the page at this address, or -1. */
int os_memory_node(const void *address);
/* Gives back this process's share of mapped pages. Shared contents are kept. */
void os_release_pages(void *address, size_t size);

/* Copies the remote parts to the local ones as one run of bytes, all from one address space. */
ssize_t os_read_process(pid_t process, const struct iovec *local, size_t local_count,
                        const struct iovec *remote, size_t remote_count);

/* False for a process that has begun to exit, and for one that this process cannot see. */
bool os_process_is_running(pid_t process);

/* Reads at most `size` bytes from the start of a file. */
ssize_t os_read_file(const char *path, void *bytes, size_t size);
/* An environment variable. NULL if it is unset, or if the program is setuid. */
const char *os_variable(const char *name);

#endif
