/*
 * An identity is a digest of the machine's id and of these:
 *
 *   a file      its inode number, time of birth and file handle, which no copy has, and the name
 *               of the disk under it, which a snapshot of the whole file system does not have
 *   a device    its name: a WWID, serial number or UUID, and where a partition starts
 *   a loop      the same as its file, and its offset
 *
 * Paths and device numbers are left out, since they change while the image stays the same.
 */
#include "services/volume/identity.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT "quiesce volume identity 1"

/* Reads a small file, less the blanks at its end. False if it is missing or has nothing else. */
static bool read_text(const char *folder, const char *name, char text[PATH_MAX])
{
    char path[128];

    (void)snprintf(path, sizeof(path), "%s/%s", folder, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, PATH_MAX - 1);
    close(fd);
    while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == ' '))
        size--;
    text[size > 0 ? size : 0] = '\0';
    return text[0] != '\0';
}

static bool add_contents(struct digest *digest, const char *folder, const char *name)
{
    char text[PATH_MAX];
    bool found = read_text(folder, name, text);

    if (found)
        digest_add_text(digest, text);
    return found;
}

/* The file handle has the inode's generation, which differs when an inode number is used again. */
static bool add_file(struct digest *digest, int fd, const char *path, struct statx *status)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};
    int mount = 0;

    if (statx(fd, path, AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, status) != 0)
        return false;
    if (!S_ISREG(status->stx_mode))
        return true;
    digest_add_number(digest, status->stx_ino);
    if (status->stx_mask & STATX_BTIME) {
        digest_add_number(digest, (uint64_t)status->stx_btime.tv_sec);
        digest_add_number(digest, status->stx_btime.tv_nsec);
    }
    if (name_to_handle_at(fd, path, &found.handle, &mount, AT_EMPTY_PATH) == 0)
        digest_add(digest, found.handle.f_handle, found.handle.handle_bytes);
    return true;
}

/* `disk` is the folder of a whole disk in sysfs. */
static bool add_disk_name(struct digest *digest, const char *disk)
{
    static const char *const names[] = {"dm/uuid",     "md/uuid", "wwid",
                                        "device/wwid", "serial",  "device/serial"};
    char path[PATH_MAX];
    struct statx status;

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (add_contents(digest, disk, names[i]))
            return true;
    }
    return read_text(disk, "loop/backing_file", path) &&
           add_file(digest, AT_FDCWD, path, &status) && S_ISREG(status.stx_mode) &&
           add_contents(digest, disk, "loop/offset");
}

/* Adds a block device's name, or else leaves its disk's folder in `disk` and returns false. */
static bool add_device(struct digest *digest, unsigned major, unsigned minor, char disk[64])
{
    int length = snprintf(disk, 64, "/sys/dev/block/%u:%u", major, minor);

    if (add_contents(digest, disk, "start"))
        memcpy(disk + length, "/..", sizeof("/.."));
    return add_disk_name(digest, disk);
}

qs_status identity_find(struct identity *identity, int fd)
{
    struct digest digest = {0};
    struct statx status;
    char disk[64];

    *identity = (struct identity){0};
    if (!digest_add(&digest, FORMAT, strlen(FORMAT)))
        return FAIL(QS_NO_RESOURCES, "OpenSSL gives no BLAKE2b; enable its default provider");
    /* Without /proc, every restart counts as a reboot. */
    if (!add_contents(&identity->boot, "/proc/sys/kernel/random", "boot_id"))
        digest_make_unique(&identity->boot);
    add_contents(&digest, "/etc", "machine-id");
    if (!add_file(&digest, fd, "", &status))
        return FAIL(QS_IO_ERROR, "cannot examine the image (errno %d); allow statx()", errno);
    if (S_ISREG(status.stx_mode)) {
        add_device(&digest, status.stx_dev_major, status.stx_dev_minor, disk);
    } else if (!add_device(&digest, status.stx_rdev_major, status.stx_rdev_minor, disk)) {
        /* The sequence number changes when another disk takes this one's device number. */
        identity->is_temporary = true;
        digest_add(&digest, &identity->boot, sizeof(identity->boot));
        digest_add_text(&digest, disk);
        add_contents(&digest, disk, "diskseq");
    }
    digest_format(&digest, identity->text);
    return QS_OK;
}
