/*
 * An error tracker is the kernel object that still reports a failed write to an image after its
 * server was killed. Most files have none: the kernel tells one fdatasync(), and forgets the error
 * when it evicts the inode.
 */
#ifndef SERVICES_VOLUME_ERROR_TRACKER_H
#define SERVICES_VOLUME_ERROR_TRACKER_H

#include <stdint.h>

enum error_tracker_kind {
    TRACKER_NONE,
    /* The next syncfs() reports it, even if an fdatasync() has already. */
    TRACKER_FILE_SYSTEM,
    /* The next fdatasync() reports it, unless the server was killed in one. */
    TRACKER_DEVICE
};

struct error_tracker {
    enum error_tracker_kind kind;
    uint64_t instance; /* Changes when it forgets: at a new mount, or a new attachment. */
};

struct error_tracker error_tracker_of(int image_fd);

#endif
