#include "services/cache/disk/file.h"

#include "base/private_fd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PRIVATE_MODE 0600
/* A node that was killed keeps its lock until the kernel has ended its last requests. */
#define LOCK_TIMEOUT_NS (500 * QS_MS)
#define LOCK_RETRY_MS 10
#define STAT_BLOCK_BYTES 512

#define CHECK_RIGHTS "check the permissions of the file and its folder"
#define FREE_SPACE "free some space there, or give a smaller size"

static const struct meaning {
    int error;
    qs_status status;
    const char *cure;
} meanings[] = {
    {ENOENT, QS_NOT_FOUND, "make its folder first"},
    {ENOTDIR, QS_NOT_FOUND, "check the path"},
    {EEXIST, QS_INVALID, "if it is a link to nothing, remove it or name its target"},
    {EACCES, QS_DENIED, CHECK_RIGHTS},
    {EPERM, QS_DENIED, CHECK_RIGHTS},
    {EROFS, QS_READ_ONLY, "put it on a file system that takes writes"},
    {ENOSPC, QS_NO_SPACE, FREE_SPACE},
    {EDQUOT, QS_NO_SPACE, FREE_SPACE},
    {EFBIG, QS_NO_SPACE, "give a smaller size, or raise the limit on file size (ulimit -f)"},
    {ENODATA, QS_IO_ERROR, "something has cut it short, so restart the node"},
    {EMFILE, QS_NO_RESOURCES, "raise the limit on open files (ulimit -n)"},
    {ENOMEM, QS_NO_RESOURCES, "free some memory"},
    {0, QS_IO_ERROR, "check the path, the disk and the kernel's log"},
};

qs_status disk_file_fail(const struct disk_file *file, int error, const char *verb,
                         struct failure *failure)
{
    const struct meaning *meaning = meanings;
    char cause[128];

    while (meaning->error != 0 && meaning->error != error)
        meaning++;
    return FAIL_INTO(failure, meaning->status, "cannot %s the disk file %s: %s; %s", verb,
                     file->path, strerror_r(error, cause, sizeof(cause)), meaning->cure);
}

int disk_file_read(const struct disk_file *file, uint8_t *pages, uint64_t size, uint64_t offset)
{
    uint64_t done = 0;

    /* Only the file's end can leave part of a page. */
    while (done < size && done % FORMAT_PAGE_BYTES == 0) {
        ssize_t count = pread(file->fd, pages + done, size - done, (off_t)(offset + done));

        if (count == 0)
            break;
        if (count > 0)
            done += (uint64_t)count;
        else if (errno != EINTR)
            return errno;
    }
    memset(pages + done, 0, size - done);
    return 0;
}

int disk_file_write(const struct disk_file *file, const uint8_t *pages, uint64_t size,
                    uint64_t offset)
{
    for (uint64_t done = 0; done < size;) {
        ssize_t count = pwrite(file->fd, pages + done, size - done, (off_t)(offset + done));

        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0)
            return EIO;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int disk_file_sync(const struct disk_file *file)
{
    return fdatasync(file->fd) == 0 ? 0 : errno;
}

static qs_status check_size(uint64_t size, struct failure *failure)
{
    struct rlimit limit;

    if (size < DISK_LEAST_BYTES || size > DISK_MOST_BYTES)
        return FAIL_INTO(failure, QS_INVALID,
                         "the disk's size is %" PRIu64 " bytes; give from 1 MiB to 1 PiB", size);
    /* Going past the limit would raise SIGXFSZ, which ends the program. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
        return FAIL_INTO(failure, QS_NO_SPACE,
                         "the disk's size is %" PRIu64 " bytes, but files are limited to %" PRIu64
                         "; give a smaller size, or raise the limit (ulimit -f)",
                         size, (uint64_t)limit.rlim_cur);
    return QS_OK;
}

static qs_status check_kind_and_owner(const struct disk_file *file, const struct stat *status,
                                      struct failure *failure)
{
    if (!S_ISREG(status->st_mode))
        return FAIL_INTO(failure, QS_INVALID,
                         "%s is not a regular file; name a file for the cache to make or reuse",
                         file->path);
    if (status->st_uid != geteuid())
        return FAIL_INTO(failure, QS_DENIED,
                         "%s belongs to user %u, who could read and change the blocks; name a "
                         "file of your own",
                         file->path, (unsigned)status->st_uid);
    return QS_OK;
}

/* Opening a FIFO could block, and opening a device could disturb it, so this looks first. */
static qs_status open_or_create(struct disk_file *file, bool *is_created, struct failure *failure)
{
    int flags = O_RDWR | O_CLOEXEC | O_NOCTTY;
    struct stat status;

    if (stat(file->path, &status) != 0)
        flags |= O_CREAT | O_EXCL;
    else if (check_kind_and_owner(file, &status, failure) != QS_OK)
        return failure->status;
    file->fd = PRIVATE_FD(open(file->path, flags, PRIVATE_MODE));
    *is_created = flags & O_CREAT;
    return file->fd >= 0 ? QS_OK
                         : disk_file_fail(file, errno, *is_created ? "make" : "open", failure);
}

/* Gives the file's status as it is under the lock. */
static qs_status lock(const struct disk_file *file, struct stat *status, struct failure *failure)
{
    uint64_t deadline_ns = qs_now_ns() + LOCK_TIMEOUT_NS;

    while (flock(file->fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return disk_file_fail(file, errno, "lock", failure);
        if (qs_now_ns() >= deadline_ns)
            return FAIL_INTO(failure, QS_BUSY,
                             "the disk file %s is in use; stop the node that has it, or name "
                             "another file",
                             file->path);
        (void)poll(NULL, 0, LOCK_RETRY_MS);
    }
    if (fstat(file->fd, status) != 0)
        return disk_file_fail(file, errno, "examine", failure);
    if (status->st_nlink == 0)
        return FAIL_INTO(failure, QS_BUSY,
                         "the disk file %s was removed while it was being opened; try again",
                         file->path);
    return check_kind_and_owner(file, status, failure);
}

static qs_status bypass_page_cache(const struct disk_file *file, struct failure *failure)
{
    if (fcntl(file->fd, F_SETFL, O_DIRECT) != 0)
        return FAIL_INTO(failure, QS_INVALID,
                         "the file system of %s refuses O_DIRECT; put the file on one that has "
                         "it, such as ext4 or XFS",
                         file->path);
    /* A read could otherwise wait for the file system's journal, to note its time. */
    (void)fcntl(file->fd, F_SETFL, O_DIRECT | O_NOATIME);
    return QS_OK;
}

/* Writes each copy that differs from what was found. One is safe before the next is touched. */
static qs_status write_header(const struct disk_file *file, uint8_t *found, struct failure *failure)
{
    for (uint64_t offset = 0; offset < FORMAT_HEADER_BYTES; offset += FORMAT_PAGE_BYTES) {
        uint8_t wanted[FORMAT_PAGE_BYTES];

        format_header_encode(&file->layout, wanted);
        if (memcmp(found + offset, wanted, sizeof(wanted)) == 0)
            continue;
        memcpy(found + offset, wanted, sizeof(wanted));
        int error = disk_file_write(file, found + offset, sizeof(wanted), offset);
        if (!error)
            error = disk_file_sync(file);
        if (error)
            return disk_file_fail(file, error, "write", failure);
    }
    return QS_OK;
}

/* A fallocate() that fails first fills the file system, which would harm other programs. */
static qs_status check_room(const struct disk_file *file, const struct stat *status,
                            struct failure *failure)
{
    uint64_t size = file->layout.file_bytes;
    uint64_t held = (uint64_t)status->st_blocks * STAT_BLOCK_BYTES;
    struct statvfs system;

    if (fstatvfs(file->fd, &system) != 0 || system.f_blocks == 0)
        return QS_OK;
    uint64_t room = held + (uint64_t)system.f_bavail * system.f_frsize;
    if (size <= room)
        return QS_OK;
    return FAIL_INTO(failure, QS_NO_SPACE,
                     "the disk file %s needs %" PRIu64 " bytes, but there is room for %" PRIu64
                     "; " FREE_SPACE,
                     file->path, size, room);
}

/* Where a file system cannot reserve room, the file is sparse and a write may find none. */
static qs_status reserve(const struct disk_file *file, struct failure *failure)
{
    off_t size = (off_t)file->layout.file_bytes;
    int result = 0;

    while ((result = fallocate(file->fd, 0, 0, size)) != 0 && errno == EINTR)
        continue;
    if (result != 0 && errno == EOPNOTSUPP)
        result = ftruncate(file->fd, size);
    int error = result != 0 ? errno : disk_file_sync(file);
    return error ? disk_file_fail(file, error, "make room for", failure) : QS_OK;
}

/* The header goes first, so a crash leaves a file that is empty or is known to be ours. */
static qs_status complete(const struct disk_file *file, const struct stat *status, uint8_t *header,
                          struct failure *failure)
{
    bool is_short = (uint64_t)status->st_size < file->layout.file_bytes;

    if (is_short && check_room(file, status, failure) != QS_OK)
        return failure->status;
    if ((status->st_mode & ALLPERMS) != PRIVATE_MODE && fchmod(file->fd, PRIVATE_MODE) != 0)
        return disk_file_fail(file, errno, "set the mode of", failure);
    if (write_header(file, header, failure) == QS_OK &&
        (!is_short || reserve(file, failure) == QS_OK))
        return QS_OK;
    if (is_short && ftruncate(file->fd, status->st_size) != 0)
        failure_format(failure, failure->status, "%s; it is left half made", failure->text);
    return failure->status;
}

/* Takes the layout from the header. A file that is empty, or has no whole header, gets a new one.
 */
static qs_status choose_layout(struct disk_file *file, const uint8_t *header, bool is_empty,
                               uint64_t size, struct failure *failure)
{
    enum header_verdict verdict = format_header_decode(header, &file->layout);
    uint64_t salt = 0;

    if (verdict == HEADER_FOREIGN && !is_empty)
        return FAIL_INTO(failure, QS_INVALID,
                         "%s is not a cache's disk file, and is left as it is; name another "
                         "file, or remove it",
                         file->path);
    if (verdict == HEADER_LATER)
        return FAIL_INTO(failure, QS_INCOMPATIBLE,
                         "the disk file %s has format version %" PRIu64 ", and this release reads "
                         "up to %d; use a later release, or remove the file",
                         file->path, file->layout.version, FORMAT_VERSION);
    if (verdict == HEADER_WHOLE && file->layout.file_bytes != size)
        return FAIL_INTO(failure, QS_INVALID,
                         "the disk file %s was made with a size of %" PRIu64 " bytes, not %" PRIu64
                         "; give that size, or remove the file to start empty",
                         file->path, file->layout.file_bytes, size);
    if (verdict == HEADER_WHOLE)
        return QS_OK;
    if (getrandom(&salt, sizeof(salt), 0) != (ssize_t)sizeof(salt))
        return disk_file_fail(file, errno, "get random bytes for", failure);
    file->layout = format_plan(size, salt);
    return QS_OK;
}

static qs_status take_over(struct disk_file *file, const struct stat *status, uint64_t size,
                           struct failure *failure)
{
    uint8_t *header = aligned_alloc(FORMAT_PAGE_BYTES, FORMAT_HEADER_BYTES);
    int error = header ? disk_file_read(file, header, FORMAT_HEADER_BYTES, 0) : ENOMEM;
    qs_status result = error ? disk_file_fail(file, error, "read", failure)
                             : choose_layout(file, header, status->st_size == 0, size, failure);

    if (!error && result == QS_OK)
        result = complete(file, status, header, failure);
    free(header);
    return result;
}

/* Makes a new file's name outlast a loss of power. Without that the cache only starts empty. */
static void sync_folder(const char *path)
{
    char *copy = strdup(path);
    int fd = copy ? PRIVATE_FD(open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) : -1;

    if (fd >= 0)
        (void)fsync(fd);
    private_fd_close(fd);
    free(copy);
}

static qs_status claim(struct disk_file *file, uint64_t size, struct failure *failure)
{
    struct stat status = {0};
    bool is_created = false;

    if (open_or_create(file, &is_created, failure) != QS_OK ||
        lock(file, &status, failure) != QS_OK)
        return failure->status;
    /* Another node may have locked the new file first, and filled it. */
    is_created &= status.st_size == 0;
    qs_status result = bypass_page_cache(file, failure);
    if (result == QS_OK)
        result = take_over(file, &status, size, failure);
    if (is_created && result == QS_OK)
        sync_folder(file->path);
    else if (is_created)
        (void)unlink(file->path);
    return result;
}

qs_status disk_file_open(struct disk_file *file, const char *path, uint64_t size,
                         struct failure *failure)
{
    if (check_size(size, failure) != QS_OK)
        return failure->status;
    *file = (struct disk_file){.fd = -1, .path = strdup(path)};
    if (!file->path)
        return out_of_memory(failure);
    qs_status status = claim(file, size, failure);
    if (status != QS_OK)
        disk_file_close(file);
    return status;
}

void disk_file_close(struct disk_file *file)
{
    /* The kernel may hold the file for a moment after the close, and the lock with it. */
    if (file->fd >= 0)
        (void)flock(file->fd, LOCK_UN);
    private_fd_close(file->fd);
    free(file->path);
}
