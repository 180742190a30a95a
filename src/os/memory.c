#include "os/memory.h"

#include "base/private_fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Reserves addresses that start at a huge page, as a file's mapping must if it is to have any. */
static char *reserve_aligned(size_t size)
{
    size_t room = round_up(size, OS_PAGE_BYTES);
    char *start = mmap(NULL, room + OS_HUGE_PAGE_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (start == MAP_FAILED)
        return NULL;
    size_t skip = -(uintptr_t)start % OS_HUGE_PAGE_BYTES;
    munmap(start, skip);
    munmap(start + skip + room, OS_HUGE_PAGE_BYTES - skip);
    return start + skip;
}

/* If *address is not NULL, the mapping takes the place of what is reserved there. */
static int map(int fd, size_t size, int protection, int flags, void **address)
{
    void *own_place = !*address && size >= OS_HUGE_PAGE_BYTES ? reserve_aligned(size) : NULL;
    void *place = *address ? *address : own_place;
    void *mapped =
        mmap(place, size, protection, flags | MAP_NORESERVE | (place ? MAP_FIXED : 0), fd, 0);

    if (mapped == MAP_FAILED) {
        int error = errno;
        os_unmap(own_place, size);
        return -error;
    }
    madvise(mapped, size, MADV_DONTFORK);
    *address = mapped;
    return 0;
}

void *os_map_private(size_t size)
{
    void *address = NULL;

    map(-1, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, &address);
    return address;
}

void *os_reserve(size_t size)
{
    void *address = NULL;

    map(-1, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, &address);
    return address;
}

void os_displace(void *address, size_t size)
{
    map(-1, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, &address);
}

static int size_map_and_seal(int fd, size_t size, enum os_sharing sharing, void **address)
{
    int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    bool is_placed = *address != NULL;

    if (ftruncate(fd, (off_t)size) != 0)
        return -errno;
    int error = map(fd, size, PROT_READ | PROT_WRITE, MAP_SHARED, address);
    if (error)
        return error;
    if (fcntl(fd, F_ADD_SEALS, seals | (sharing == OS_PEERS_READ ? F_SEAL_FUTURE_WRITE : 0)) != 0) {
        error = -errno;
        (is_placed ? os_displace : os_unmap)(*address, size);
    }
    return error;
}

static int create_file(size_t size, enum os_sharing sharing, void **address)
{
    struct rlimit limit;

    /* Growing a file past this limit raises SIGXFSZ, which would end the program. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return -EFBIG;
    int fd = PRIVATE_FD(memfd_create("quiesce", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return -errno;
    int error = size_map_and_seal(fd, size, sharing, address);
    if (error)
        private_fd_close(fd);
    return error ? error : fd;
}

int os_shared_create(size_t size, enum os_sharing sharing, void **address)
{
    *address = NULL;
    return create_file(size, sharing, address);
}

int os_place(void *address, size_t size, int *fd)
{
    if (!fd)
        return map(-1, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, &address);
    int made = create_file(size, OS_PEERS_READ, &address);
    *fd = made < 0 ? -1 : made;
    return made < 0 ? made : 0;
}

int os_shared_map(int fd, size_t size, enum os_sharing sharing, void **address)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 ||
        (size_t)status.st_size != size)
        return -EPROTO;
    *address = NULL;
    return map(fd, size, sharing == OS_PEERS_WRITE ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
               address);
}

void os_unmap(void *address, size_t size)
{
    if (address)
        munmap(address, size);
}

/* A collapse ignores the setting that mostly denies them to shared memory. It needs one page. */
void os_use_huge_pages(void *address, size_t size)
{
    char *end = (char *)address + size;

    for (char *page = (char *)address + -(uintptr_t)address % OS_HUGE_PAGE_BYTES;
         end - page >= (ptrdiff_t)OS_HUGE_PAGE_BYTES; page += OS_HUGE_PAGE_BYTES) {
        if (madvise(page, OS_PAGE_BYTES, MADV_POPULATE_WRITE) != 0 ||
            (madvise(page, OS_HUGE_PAGE_BYTES, MADV_COLLAPSE) != 0 && errno != EAGAIN))
            return;
    }
}

int os_prefer_node(void *address, size_t size, unsigned node)
{
    uint64_t nodes[OS_MAX_NODES / 64] = {0};

    nodes[node / 64] = UINT64_C(1) << node % 64;
    /* The kernel reads one bit fewer than it is told. */
    return syscall(SYS_mbind, address, size, MPOL_PREFERRED, nodes, OS_MAX_NODES + 1, 0) == 0
               ? 0
               : -errno;
}

int os_memory_node(const void *address)
{
    int node = -1;

    syscall(SYS_get_mempolicy, &node, NULL, 0, address, MPOL_F_NODE | MPOL_F_ADDR);
    return node;
}

void os_release_pages(void *address, size_t size)
{
    madvise(address, size, MADV_DONTNEED);
}

ssize_t os_read_process(pid_t process, const struct iovec *local, size_t local_count,
                        const struct iovec *remote, size_t remote_count)
{
    ssize_t copied = process_vm_readv(process, local, local_count, remote, remote_count, 0);

    return copied < 0 ? -errno : copied;
}

/* A process gives up its memory before its descriptors, and its size in pages is then zero. */
bool os_process_is_running(pid_t process)
{
    char path[32];
    char first_digit = '0';

    (void)snprintf(path, sizeof(path), "/proc/%d/statm", (int)process);
    ssize_t size = os_read_file(path, &first_digit, 1);
    return size == -EMFILE || size == -ENFILE || first_digit != '0';
}

ssize_t os_read_file(const char *path, void *bytes, size_t size)
{
    size_t filled = 0;
    ssize_t got = 1;
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    while (filled < size && (got > 0 || (got < 0 && errno == EINTR))) {
        got = read(fd, (char *)bytes + filled, size - filled);
        filled += got > 0 ? (size_t)got : 0;
    }
    ssize_t result = got < 0 ? -errno : (ssize_t)filled;
    close(fd);
    return result;
}

const char *os_variable(const char *name)
{
    return secure_getenv(name);
}
