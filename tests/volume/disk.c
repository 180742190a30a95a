/* Other forms of these calls would take their names. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include "disk.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SEEN_BY_LIBRARY __attribute__((visibility("default")))

#define STALL_WHILE(condition)                                                                     \
    do {                                                                                           \
        bool stalls = (condition);                                                                 \
        disk->waiting += stalls;                                                                   \
        while (condition)                                                                          \
            (void)poll(NULL, 0, 1);                                                                \
        disk->waiting -= stalls;                                                                   \
    } while (0)

static struct disk before_any_test;
struct disk *disk = &before_any_test;

int common_byte(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    return size > 0 && memcmp(bytes, bytes + 1, size - 1) == 0 ? bytes[0] : MIXED_BYTES;
}

static int fail_as(int error)
{
    errno = error;
    return -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

SEEN_BY_LIBRARY ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
    STALL_WHILE(disk->stalled_byte && disk->stalled_byte == common_byte(data, size));
    if (disk->write_error)
        return fail_as(disk->write_error);
    int index = disk->writes++;
    if (index < MAX_LOGGED_WRITES)
        disk->log[index] = (struct logged_write){(uint64_t)offset, common_byte(data, size)};
    return syscall(SYS_pwrite64, fd, data, size, offset);
}

SEEN_BY_LIBRARY ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
    STALL_WHILE(disk->stalls_reads);
    disk->thread_reads++;
    return syscall(SYS_pread64, fd, data, size, offset);
}

SEEN_BY_LIBRARY ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset,
                                int flags)
{
    if (disk->stalls_reads || disk->caches_nothing)
        return fail_as(EAGAIN);
    return syscall(SYS_preadv2, fd, parts, count, offset, 0L, flags);
}

SEEN_BY_LIBRARY int fallocate(int fd, int mode, off_t offset, off_t size)
{
    if (disk->cannot_erase)
        return fail_as(EOPNOTSUPP);
    return (int)syscall(SYS_fallocate, fd, mode, offset, size);
}

/** As in the kernel, a failure is reported once. */
SEEN_BY_LIBRARY int fdatasync(int fd)
{
    STALL_WHILE(disk->stalls_syncs);
    int error = atomic_exchange(&disk->sync_error, 0);

    disk->syncs++;
    return error ? fail_as(error) : (int)syscall(SYS_fdatasync, fd);
}

/** The real one would wait for everything else that this machine has written. */
SEEN_BY_LIBRARY int syncfs(int fd)
{
    STALL_WHILE(disk->stalls_syncs);
    int error = atomic_exchange(&disk->file_system_error, 0);

    disk->file_system_syncs++;
    return error ? fail_as(error) : (int)syscall(SYS_fdatasync, fd);
}

SEEN_BY_LIBRARY int fsync(int fd)
{
    disk->record_syncs++;
    return (int)syscall(SYS_fsync, fd);
}

SEEN_BY_LIBRARY off_t lseek(int fd, off_t offset, int whence)
{
    if (disk->cannot_seek_holes && (whence == SEEK_DATA || whence == SEEK_HOLE))
        return fail_as(EINVAL);
    return syscall(SYS_lseek, fd, offset, whence);
}

SEEN_BY_LIBRARY int posix_fadvise(int fd, off_t offset, off_t size, int advice)
{
    disk->hinted_bytes += advice == POSIX_FADV_WILLNEED ? (uint64_t)size : 0;
    return syscall(SYS_fadvise64, fd, offset, size, advice) == 0 ? 0 : errno;
}

SEEN_BY_LIBRARY ssize_t fgetxattr(int fd, const char *name, void *value, size_t size)
{
    if (disk->attribute_error == ENOTSUP)
        return fail_as(ENOTSUP);
    return syscall(SYS_fgetxattr, fd, name, value, size);
}

SEEN_BY_LIBRARY int fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
    if (disk->attribute_error)
        return fail_as(disk->attribute_error);
    return (int)syscall(SYS_fsetxattr, fd, name, value, size, flags);
}

SEEN_BY_LIBRARY int io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    __typeof__(io_uring_queue_init) *real = (__typeof__(real))dlsym(RTLD_NEXT, __func__);

    return disk->denies_io_uring ? -EPERM : real(entries, ring, flags);
}

SEEN_BY_LIBRARY int io_uring_submit(struct io_uring *ring)
{
    __typeof__(io_uring_submit) *real = (__typeof__(real))dlsym(RTLD_NEXT, __func__);

    disk->ring_reads++;
    return real(ring);
}

SEEN_BY_LIBRARY int flock(int fd, int operation)
{
    int result = (int)syscall(SYS_flock, fd, operation);

    disk->refused_locks += result != 0;
    return result;
}

SEEN_BY_LIBRARY int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if ((disk->has_rebooted && strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) ||
        (disk->is_elsewhere && strcmp(path, "/etc/machine-id") == 0))
        path = "/proc/sys/kernel/random/uuid";
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* The library uses these names if a dependency's flags set _FILE_OFFSET_BITS, as hiredis's do. */
SEEN_BY_LIBRARY __typeof__(pwrite) pwrite64 __attribute__((alias("pwrite")));
SEEN_BY_LIBRARY __typeof__(pread) pread64 __attribute__((alias("pread")));
SEEN_BY_LIBRARY __typeof__(preadv2) preadv64v2 __attribute__((alias("preadv2")));
SEEN_BY_LIBRARY __typeof__(fallocate) fallocate64 __attribute__((alias("fallocate")));
SEEN_BY_LIBRARY __typeof__(lseek) lseek64 __attribute__((alias("lseek")));
SEEN_BY_LIBRARY __typeof__(posix_fadvise) posix_fadvise64 __attribute__((alias("posix_fadvise")));
SEEN_BY_LIBRARY __typeof__(open) open64 __attribute__((alias("open")));
