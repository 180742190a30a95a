/*
 * Whether the kernel still knows of a failed write to an image after its server was killed. For
 * most files it need not: it tells one fdatasync(), and forgets when it evicts the inode.
 */
#ifndef VOLUME_WITNESS_H
#define VOLUME_WITNESS_H

#include <stdint.h>

enum witness_kind {
    WITNESS_NONE,
    /* The next syncfs() reports it, even if an fdatasync() has already. */
    WITNESS_FILE_SYSTEM,
    /* The next fdatasync() reports it, unless the server was killed in one. */
    WITNESS_DEVICE
};

struct witness {
    enum witness_kind kind;
    uint64_t instance; /* Changes when it forgets: at a new mount, or a new attachment. */
};

struct witness witness_of(int image_fd);

#endif
