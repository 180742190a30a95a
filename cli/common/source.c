#include "common/source.h"

#include "common/options.h"
#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

/** More than the coarsest step of a file's times, which is FAT's two seconds. */
#define TIME_STEP_S 3
#define REREAD_BYTES (256 * KIB)

static bool fail_source(const struct source *source, int error)
{
    return fail_system(error, "read", source->name);
}

static bool fail_changed(const struct source *source, const char *how)
{
    return fail("%s %s while it was being read; stop what writes to it, or use a copy or a "
                "snapshot",
                source->name, how);
}

/** With AT_STATX_FORCE_SYNC, a network file system asks its server. */
static bool examine(const struct source *source, int flags, struct statx *status)
{
    return statx(source->descriptor, "", AT_EMPTY_PATH | flags, STATX_BASIC_STATS, status) == 0 ||
           fail_source(source, errno);
}

/** The kernel grants a read lease only if nobody has the file open or mapped for writing. */
static bool has_no_writer(int descriptor)
{
    /* If a writer comes during the lease, this signal does nothing, where SIGIO would kill. */
    return fcntl(descriptor, F_SETSIG, SIGURG) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_UNLCK) == 0;
}

/**
 * A file's times miss a change in the same step of the clock as the last one, the rest of a write
 * that is under way, stores to a page that is mapped already, and on tmpfs any store to a mapping.
 */
static bool has_reliable_times(const struct source *source, const struct statfs *system)
{
    return source->opened.stx_ctime.tv_sec + TIME_STEP_S < time(NULL) &&
           system->f_type != TMPFS_MAGIC && has_no_writer(source->descriptor);
}

bool source_open(struct source *source, const char *path)
{
    bool is_standard = is_standard_stream(path);
    const struct statx *status = &source->opened;
    struct statfs system = {0};

    *source = (struct source){
        .name = is_standard ? "standard input" : path,
        .descriptor = is_standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY),
    };
    if (source->descriptor < 0) {
        return fail_source(source, errno);
    }
    if (!examine(source, AT_STATX_FORCE_SYNC, &source->opened)) {
        return false;
    }
    if (S_ISDIR(status->stx_mode)) {
        return fail_source(source, EISDIR);
    }
    if ((fcntl(source->descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY) {
        return fail_source(source, EBADF);
    }
    off_t start = lseek(source->descriptor, 0, SEEK_CUR);
    (void)fstatfs(source->descriptor, &system);
    source->is_device = S_ISBLK(status->stx_mode);
    source->is_file =
        S_ISREG(status->stx_mode) && start >= 0 && (system.f_blocks || status->stx_blocks);
    source->start = (uint64_t)MAX(start, 0);
    source->size = status->stx_size - MIN(source->start, status->stx_size);
    source->has_reliable_times = source->is_file && has_reliable_times(source, &system);
    posix_fadvise(source->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    return true;
}

static bool await_input(const struct source *source, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = source->descriptor, .events = POLLIN}, 1, timeout_ms) > 0;
}

bool source_is_readable(const struct source *source)
{
    return await_input(source, 0);
}

static bool is_same_time(struct statx_timestamp a, struct statx_timestamp b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool looks_unchanged(const struct source *source, int flags, struct statx *now)
{
    if (!examine(source, flags, now)) {
        return false;
    }
    if (now->stx_size != source->opened.stx_size) {
        return fail_changed(source, now->stx_size < source->opened.stx_size ? "shrank" : "grew");
    }
    return is_same_time(now->stx_mtime, source->opened.stx_mtime) ||
           fail_changed(source, "changed");
}

ssize_t source_read(struct source *source, void *bytes, size_t size)
{
    ssize_t got = read(source->descriptor, bytes, size);
    struct statx now;

    if (got >= 0) {
        source->read_bytes += (uint64_t)got;
        source->ended = got == 0;
        return !source->is_file || looks_unchanged(source, AT_STATX_DONT_SYNC, &now) ? got : -1;
    }
    if (errno == EAGAIN) { /* Another process made it non-blocking. */
        await_input(source, -1);
    } else if (errno != EINTR) {
        fail_source(source, errno);
        return -1;
    }
    return 0;
}

static bool hash_again(const struct source *source, XXH3_state_t *hash, void *room,
                       const atomic_bool *stopping)
{
    XXH3_128bits_reset(hash);
    for (uint64_t done = 0; done < source->read_bytes;) {
        ssize_t got = pread(source->descriptor, room, MIN(REREAD_BYTES, source->read_bytes - done),
                            (off_t)(source->start + done));
        if (stopping && *stopping) {
            return false;
        }
        if (got > 0) {
            XXH3_128bits_update(hash, room, (size_t)got);
            done += (uint64_t)got;
        } else if (got == 0) {
            return fail_changed(source, "shrank");
        } else if (errno != EINTR) {
            return fail_source(source, errno);
        }
    }
    return true;
}

/** If two passes agree, the source held just those bytes at the moment between them. */
static bool reads_the_same(const struct source *source, XXH128_hash_t checksum,
                           const atomic_bool *stopping)
{
    XXH3_state_t *hash = XXH3_createState();
    void *room = malloc(REREAD_BYTES);
    bool is_same =
        (hash && room ? hash_again(source, hash, room, stopping) : fail_source(source, ENOMEM)) &&
        (XXH128_isEqual(XXH3_128bits_digest(hash), checksum) || fail_changed(source, "changed"));

    free(room);
    XXH3_freeState(hash);
    return is_same;
}

bool source_confirm(const struct source *source, XXH128_hash_t checksum,
                    const atomic_bool *stopping)
{
    struct statx now;

    if (!source->is_file) {
        return !source->is_device || reads_the_same(source, checksum, stopping);
    }
    if (!looks_unchanged(source, AT_STATX_FORCE_SYNC, &now)) {
        return false;
    }
    if (source->read_bytes != source->size) {
        return fail_changed(source, "changed its size");
    }
    /* A new ctime alone may be from a rename or a chmod, or from a writer that reset the mtime. */
    return (source->has_reliable_times && is_same_time(now.stx_ctime, source->opened.stx_ctime)) ||
           reads_the_same(source, checksum, stopping);
}
