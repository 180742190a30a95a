#include "services/volume/error_tracker.h"

#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#ifndef BLKGETDISKSEQ
#define BLKGETDISKSEQ _IOR(0x12, 128, uint64_t)
#endif

static const struct error_tracker none = {TRACKER_NONE};

/* Every kernel that numbers its disks (5.15) keeps a disk's errors while nobody has it open. */
static struct error_tracker of_device(int fd)
{
    struct error_tracker tracker = {TRACKER_DEVICE};

    return ioctl(fd, BLKGETDISKSEQ, &tracker.instance) == 0 ? tracker : none;
}

/* syncfs() reports errors since Linux 5.8. Each mount makes a new folder in /sys/fs/TYPE. */
static struct error_tracker of_file_system(const char *type, dev_t device)
{
    char path[128];
    char target[PATH_MAX] = "";
    struct utsname kernel;
    struct stat folder;

    (void)snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", major(device), minor(device));
    if (uname(&kernel) != 0 || strverscmp(kernel.release, "5.8") < 0 ||
        readlink(path, target, sizeof(target) - 1) < 0)
        return none;
    (void)snprintf(path, sizeof(path), "/sys/fs/%s/%.64s", type, basename(target));
    return stat(path, &folder) == 0 ? (struct error_tracker){TRACKER_FILE_SYSTEM, folder.st_ino}
                                    : none;
}

struct error_tracker error_tracker_of(int image_fd)
{
    struct statfs system;
    struct stat status;

    if (fstat(image_fd, &status) != 0 || fstatfs(image_fd, &system) != 0)
        return none;
    if (S_ISBLK(status.st_mode))
        return of_device(image_fd);
    if (system.f_type == EXT4_SUPER_MAGIC)
        return of_file_system("ext4", status.st_dev);
    if (system.f_type == XFS_SUPER_MAGIC)
        return of_file_system("xfs", status.st_dev);
    /* It has no disk to fail. */
    return system.f_type == TMPFS_MAGIC ? (struct error_tracker){TRACKER_FILE_SYSTEM} : none;
}
