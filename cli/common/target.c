#include "common/target.h"

#include "common/options.h"
#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <poll.h>
#include <quiesce/system.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_LINKS 40
#define FLUSH_STEP_BYTES (16 * MIB)

static bool fail_target(const struct target *target, int error)
{
    return fail_system(error, "write", target->name);
}

static void close_folder(struct target *target)
{
    if (target->folder >= 0) {
        close(target->folder);
    }
    target->folder = -1;
}

/** Moves `folder` and `leaf` to @p path, which counts from the present folder. Changes @p path. */
static bool enter(struct target *target, char *path)
{
    char *slash = strrchr(path, '/');
    char *leaf = slash ? slash + 1 : path;
    size_t length = strlen(leaf);

    if (length == 0 || length > NAME_MAX) {
        return fail_target(target, length ? ENAMETOOLONG : EISDIR);
    }
    memcpy(target->leaf, leaf, length + 1);
    *leaf = '\0';
    int folder = openat(target->folder < 0 ? AT_FDCWD : target->folder, slash ? path : ".",
                        O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        return fail_target(target, errno);
    }
    close_folder(target);
    target->folder = folder;
    return true;
}

/** Follows symbolic links, even to a file that is not there yet, so that the links survive. */
static bool locate(struct target *target)
{
    char path[PATH_MAX];
    struct statfs system;

    (void)snprintf(path, sizeof path, "%s", target->name);
    for (int links = 0; links < MAX_LINKS; links++) {
        if (!enter(target, path)) {
            return false;
        }
        if (fstatfs(target->folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
            close_folder(target); /* Such as /dev/stdout: an open file, with no name to replace. */
            return true;
        }
        ssize_t length = readlinkat(target->folder, target->leaf, path, sizeof path - 1);
        if (length < 0) {
            return errno == EINVAL || errno == ENOENT || fail_target(target, errno);
        }
        path[length] = '\0';
    }
    return fail_target(target, ELOOP);
}

static void name_temporary(struct target *target)
{
    (void)snprintf(target->temporary, sizeof target->temporary, ".quiesce-%x-%" PRIx64,
                   (unsigned)getpid(), qs_now_ns() & UINT64_C(0xFFFFFFFFFFFF));
}

/** Records a failure to create the temporary name, and forgets it so that it is not unlinked. */
static bool fail_temporary(struct target *target)
{
    target->temporary[0] = '\0';
    return fail_target(target, errno);
}

/** An O_TMPFILE file vanishes even if the process is killed. Naming it later needs /proc. */
static bool open_temporary(struct target *target, mode_t mode)
{
    if (access("/proc/self/fd", X_OK) == 0) {
        target->descriptor = openat(target->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    }
    if (target->descriptor < 0) {
        name_temporary(target);
        target->descriptor = openat(target->folder, target->temporary,
                                    O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    }
    return target->descriptor >= 0 || fail_temporary(target);
}

/** Gives the new file the older one's owner and permissions, as far as this user may. */
static void inherit(const struct target *target, const struct stat *older)
{
    mode_t mode = older->st_mode & ACCESSPERMS;

    if (fchown(target->descriptor, older->st_uid, older->st_gid) != 0 &&
        fchown(target->descriptor, (uid_t)-1, older->st_gid) != 0) {
        mode &= ~(mode_t)S_IRWXG; /* Those rights were meant for another group. */
    }
    fchmod(target->descriptor, mode);
}

static bool open_in_place(struct target *target, int flags)
{
    target->descriptor = open(target->name, O_WRONLY | O_CLOEXEC | O_NOCTTY | flags);
    return target->descriptor >= 0 || errno == EINTR || fail_target(target, errno);
}

static bool open_file(struct target *target, const struct stat *older)
{
    if (!locate(target)) {
        return false;
    }
    if (target->folder < 0) {
        return open_in_place(target, O_APPEND);
    }
    if (!open_temporary(target, older ? S_IRUSR | S_IWUSR : DEFFILEMODE)) {
        return false;
    }
    if (older) {
        inherit(target, older);
    }
    return true;
}

static bool open_standard_output(struct target *target)
{
    target->name = "standard output";
    if ((fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        return fail_target(target, EBADF);
    }
    target->descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return target->descriptor >= 0 || fail_target(target, errno);
}

bool target_open(struct target *target, const char *path)
{
    struct stat older;

    *target = (struct target){.name = path, .descriptor = -1, .folder = -1};
    if (is_standard_stream(path)) {
        return open_standard_output(target);
    }
    if (stat(path, &older) != 0) {
        return errno == ENOENT ? open_file(target, NULL) : fail_target(target, errno);
    }
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) {
        return fail_target(target, errno);
    }
    if (S_ISREG(older.st_mode)) {
        return open_file(target, &older);
    }
    return S_ISFIFO(older.st_mode) || open_in_place(target, 0); /* A FIFO waits for its reader. */
}

/** Starts the disk early, so that the final sync is short. That sync reports any error. */
static void flush_ahead(struct target *target)
{
    uint64_t waiting_bytes = target->written_bytes - target->flushed_bytes;

    if (target->folder >= 0 && waiting_bytes >= FLUSH_STEP_BYTES) {
        sync_file_range(target->descriptor, (off_t)target->flushed_bytes, (off_t)waiting_bytes,
                        SYNC_FILE_RANGE_WRITE);
        target->flushed_bytes = target->written_bytes;
    }
}

bool target_ready(struct target *target)
{
    return target->descriptor >= 0 || open_in_place(target, 0);
}

ssize_t target_write(struct target *target, const void *bytes, size_t size)
{
    ssize_t written = write(target->descriptor, bytes, size);

    if (written > 0) {
        target->written_bytes += (uint64_t)written;
        flush_ahead(target);
        return written;
    }
    if (written < 0 && errno == EAGAIN) { /* Another process made it non-blocking. */
        poll(&(struct pollfd){.fd = target->descriptor, .events = POLLOUT}, 1, -1);
    } else if (written == 0 || errno != EINTR) {
        fail_target(target, written ? errno : ENOSPC);
        return -1;
    }
    return 0;
}

/** EINVAL means that there is nothing to sync, as with a pipe. */
static bool sync_descriptor(const struct target *target, int descriptor)
{
    return TEMP_FAILURE_RETRY(fsync(descriptor)) == 0 || errno == EINVAL ||
           fail_target(target, errno);
}

bool target_sync(struct target *target)
{
    return sync_descriptor(target, target->descriptor);
}

static bool link_temporary(struct target *target)
{
    char path[32];

    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", target->descriptor);
    name_temporary(target);
    return linkat(AT_FDCWD, path, target->folder, target->temporary, AT_SYMLINK_FOLLOW) == 0 ||
           fail_temporary(target);
}

static bool sync_folder(const struct target *target)
{
    int folder = openat(target->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0) { /* A folder may be writable and not readable. */
        return syncfs(target->descriptor) == 0 || fail_target(target, errno);
    }
    bool synced = sync_descriptor(target, folder);
    close(folder);
    return synced;
}

bool target_commit(struct target *target)
{
    if (target->folder < 0) {
        return true;
    }
    if (!target->temporary[0] && !link_temporary(target)) {
        return false;
    }
    if (renameat(target->folder, target->temporary, target->folder, target->leaf) != 0) {
        return fail_target(target, errno);
    }
    target->temporary[0] = '\0';
    return sync_folder(target);
}

void target_close(struct target *target)
{
    if (target->temporary[0]) {
        unlinkat(target->folder, target->temporary, 0);
    }
    if (target->descriptor >= 0) {
        close(target->descriptor);
    }
    close_folder(target);
}
