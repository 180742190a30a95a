#include "services/volume/image.h"

#include "base/private_fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <poll.h>
#include <quiesce/system.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LOCK_RETRY_MS 10
#define ZEROES_BYTES (256 * KIB)
/* The kernel cuts one hint down to its read-ahead, which is this by default. */
#define HINT_BYTES (128 * KIB)

#define NAME_A_FILE "name a regular file or a block device"
#define CHECK_RIGHTS "check its permissions, or serve it read-only"
#define FREE_SPACE "free some space on the server's disk"
#define CHECK_DISK "check the path, the disk and the kernel's log on the server"

static const struct meaning {
    int error;
    qs_status status;
    const char *cure;
} meanings[] = {
    {ENOENT, QS_NOT_FOUND, "check the path, or make an image with 'truncate --size 1G FILE'"},
    {EISDIR, QS_INVALID, NAME_A_FILE},
    {ENOTBLK, QS_INVALID, NAME_A_FILE},
    {EINVAL, QS_INVALID, CHECK_DISK},
    {EACCES, QS_DENIED, CHECK_RIGHTS},
    {EPERM, QS_DENIED, CHECK_RIGHTS},
    {EROFS, QS_READ_ONLY, CHECK_RIGHTS},
    {EBUSY, QS_BUSY, "stop the other server, or unmount the device"},
    {ENOSPC, QS_NO_SPACE, FREE_SPACE},
    {EDQUOT, QS_NO_SPACE, FREE_SPACE},
    {EFBIG, QS_NO_SPACE, "raise the server's limit on file size (ulimit -f)"},
    {ENOMEM, QS_NO_RESOURCES, "free some memory on the server"},
    {0, QS_IO_ERROR, CHECK_DISK},
};

static const struct meaning *meaning_of(int error)
{
    const struct meaning *meaning = meanings;

    while (meaning->error != 0 && meaning->error != error)
        meaning++;
    return meaning;
}

struct failure *image_failure(struct failure *failure, int error, const char *verb,
                              const char *object)
{
    char cause[128];

    return failure_format(failure, meaning_of(error)->status, "cannot %s %s: %s; %s", verb, object,
                          strerror_r(error, cause, sizeof(cause)), meaning_of(error)->cure);
}

struct failure *image_sync_failure(struct failure *failure, int error)
{
    char cause[128];

    return failure_format(
        failure, meaning_of(error)->status,
        "the server's disk failed a sync (%s), so acknowledged writes may be lost; mend "
        "the disk, restart the server and check the data",
        strerror_r(error, cause, sizeof(cause)));
}

/* On a device, O_EXCL also keeps out mounts, and servers that use another node for it. */
static int try_open(struct image *image, const char *path, bool read_only)
{
    struct stat status;

    /* Opening a FIFO could block, and opening another kind of device could disturb it. */
    if (stat(path, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return S_ISDIR(status.st_mode) ? EISDIR : ENOTBLK;
    int access = read_only ? O_RDONLY : O_RDWR | (S_ISBLK(status.st_mode) ? O_EXCL : 0);
    image->fd = PRIVATE_FD(open(path, access | O_CLOEXEC | O_NOCTTY));
    if (image->fd < 0)
        return errno;
    /* Even a cached read could wait for the journal, to note its time. Only an owner may ask. */
    (void)fcntl(image->fd, F_SETFL, O_NOATIME);
    if (read_only || flock(image->fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    int error = errno == EWOULDBLOCK ? EBUSY : errno;
    image_close(image);
    return error;
}

static int examine(struct image *image, bool read_only)
{
    struct stat status;
    struct statfs system;
    int sector_bytes = 0;
    int is_protected = 0;

    if (fstat(image->fd, &status) != 0)
        return errno;
    if (!S_ISBLK(status.st_mode)) {
        image->is_in_memory = fstatfs(image->fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
        return 0;
    }
    if (ioctl(image->fd, BLKSSZGET, &sector_bytes) != 0 ||
        ioctl(image->fd, BLKROGET, &is_protected) != 0)
        return errno;
    /* Erasing goes round the page cache, so it must not share a page with a neighbour's write. */
    image->unit_bytes = max_u64((uint64_t)sector_bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    return is_protected && !read_only ? EROFS : 0;
}

qs_status image_open(struct image *image, const char *path, bool read_only,
                     uint64_t lock_timeout_ns)
{
    uint64_t deadline_ns = add_saturating(qs_now_ns(), lock_timeout_ns);
    struct failure failure;
    int error = 0;

    *image = (struct image){.fd = -1};
    /* The kernel has no way to wait for either kind of lock with a deadline. */
    while ((error = try_open(image, path, read_only)) == EBUSY && qs_now_ns() < deadline_ns)
        (void)poll(NULL, 0, LOCK_RETRY_MS);
    if (!error)
        error = examine(image, read_only);
    if (!error)
        return QS_OK;
    image_close(image);
    return fail_as(image_failure(&failure, error, "serve", path));
}

void image_close(struct image *image)
{
    private_fd_close(image->fd);
    image->fd = -1;
}

/* Nothing uses the descriptor's position, so any thread may move it. */
int image_measure(const struct image *image, uint64_t *size)
{
    off_t end = lseek(image->fd, 0, SEEK_END);

    if (end < 0)
        return errno;
    *size = (uint64_t)end;
    return 0;
}

bool image_read_cached(const struct image *image, void *data, uint64_t size, uint64_t offset)
{
    const struct iovec part = {data, size};

    /* tmpfs refuses RWF_NOWAIT. */
    return preadv2(image->fd, &part, 1, (off_t)offset, image->is_in_memory ? 0 : RWF_NOWAIT) ==
           (ssize_t)size;
}

static int transfer(const struct image *image, bool is_write, char *data, uint64_t size,
                    uint64_t offset)
{
    for (uint64_t done = 0; done < size;) {
        off_t place = (off_t)(offset + done);
        ssize_t count = is_write ? pwrite(image->fd, data + done, size - done, place)
                                 : pread(image->fd, data + done, size - done, place);
        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0)
            return EIO; /* Something has shortened the file. */
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static int write_zeroes(const struct image *image, uint64_t start, uint64_t end)
{
    if (start == end)
        return 0;
    char *zeroes = calloc(1, min_u64(end - start, ZEROES_BYTES));
    int error = zeroes ? 0 : ENOMEM;

    for (; !error && start < end; start += ZEROES_BYTES)
        error = transfer(image, true, zeroes, min_u64(end - start, ZEROES_BYTES), start);
    free(zeroes);
    return error;
}

/* The part of a range that the kernel can be asked to erase. It may be empty. */
struct aligned_range {
    uint64_t start;
    uint64_t end;
};

static struct aligned_range aligned_part(const struct image *image,
                                         const struct volume_request *request)
{
    uint64_t unit = max_u64(image->unit_bytes, 1);
    uint64_t end = request->offset + request->size;
    uint64_t start = min_u64(round_up(request->offset, unit), end);

    return (struct aligned_range){start, max_u64(start, end - end % unit)};
}

/* Gives EOPNOTSUPP for each of the ways in which a disk says that it cannot. */
static int erase_error(int result)
{
    if (result == 0)
        return 0;
    return errno == ENOSYS || errno == ENOTTY || errno == EINVAL ? EOPNOTSUPP : errno;
}

static int erase(const struct image *image, int mode, struct aligned_range aligned)
{
    return erase_error(fallocate(image->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)aligned.start,
                                 (off_t)(aligned.end - aligned.start)));
}

static int trim(const struct image *image, const struct volume_request *request)
{
    struct aligned_range aligned = aligned_part(image, request);
    uint64_t range[2] = {aligned.start, aligned.end - aligned.start};

    if (aligned.start == aligned.end)
        return 0;
    int error = image->unit_bytes ? erase_error(ioctl(image->fd, BLKDISCARD, range))
                                  : erase(image, FALLOC_FL_PUNCH_HOLE, aligned);
    return error == EOPNOTSUPP ? 0 : error;
}

static int zero(const struct image *image, const struct volume_request *request)
{
    struct aligned_range aligned = aligned_part(image, request);
    int error = aligned.start == aligned.end ? 0 : EOPNOTSUPP;

    if (error == EOPNOTSUPP && (request->flags & QS_VOLUME_MAY_TRIM))
        error = erase(image, FALLOC_FL_PUNCH_HOLE, aligned);
    if (error == EOPNOTSUPP)
        error = erase(image, FALLOC_FL_ZERO_RANGE, aligned);
    if (error == EOPNOTSUPP)
        error = write_zeroes(image, aligned.start, aligned.end);
    if (!error)
        error = write_zeroes(image, request->offset, aligned.start);
    return error ? error : write_zeroes(image, aligned.end, request->offset + request->size);
}

static int cache(const struct image *image, const struct volume_request *request)
{
    int error = 0;

    for (uint64_t done = 0; !error && done < request->size; done += HINT_BYTES)
        error =
            posix_fadvise(image->fd, (off_t)(request->offset + done),
                          (off_t)min_u64(request->size - done, HINT_BYTES), POSIX_FADV_WILLNEED);
    return error;
}

/*
 * The extent that starts at `offset`. SEEK_DATA knows of data that is only in the page cache, which
 * FIEMAP does not. Any answer but a clear hole counts as data.
 */
static qs_volume_extent extent_at(const struct image *image, uint64_t offset, uint64_t end)
{
    const qs_volume_extent all_data = {offset, end - offset, 0};

    if (image->unit_bytes)
        return all_data;
    off_t next = lseek(image->fd, (off_t)offset, SEEK_DATA);
    if (next < 0)
        return errno == ENXIO ? (qs_volume_extent){offset, end - offset, QS_VOLUME_HOLE} : all_data;
    if ((uint64_t)next > offset)
        return (qs_volume_extent){offset, min_u64((uint64_t)next, end) - offset, QS_VOLUME_HOLE};
    next = lseek(image->fd, (off_t)offset, SEEK_HOLE);
    if (next <= (off_t)offset)
        return all_data;
    return (qs_volume_extent){offset, min_u64((uint64_t)next, end) - offset, 0};
}

uint64_t image_map(const struct image *image, const struct volume_request *request,
                   uint8_t *extents, uint64_t room)
{
    uint64_t end = request->offset + request->size;
    uint64_t used = 0;

    for (uint64_t offset = request->offset; offset < end && used + VOLUME_EXTENT_BYTES <= room;
         used += VOLUME_EXTENT_BYTES) {
        const qs_volume_extent extent = extent_at(image, offset, end);

        volume_extent_encode(extent.size, extent.flags, extents + used);
        offset += extent.size;
    }
    return used;
}

int image_apply(const struct image *image, const struct volume_request *request, void *data)
{
    if (request->action == VOLUME_CACHE)
        return cache(image, request);
    if (request->action == VOLUME_TRIM)
        return trim(image, request);
    if (request->action == VOLUME_ZERO)
        return zero(image, request);
    return transfer(image, request->action == VOLUME_WRITE, data, request->size, request->offset);
}

/* A reader syncs too, for the writer before it. EINVAL is from a file system that has no writes. */
int image_sync(const struct image *image)
{
    return fdatasync(image->fd) == 0 || errno == EINVAL ? 0 : errno;
}
