/* Reading the journal when a file opens. */
#ifndef SERVICES_CACHE_DISK_REPLAY_H
#define SERVICES_CACHE_DISK_REPLAY_H

#include "services/cache/disk/file.h"

/* Where writing goes on. */
struct disk_heads {
    uint64_t position;
    uint64_t sequence;
};

/* Finds the heads, and visits the entries as disk_open() says. */
qs_status disk_replay(const struct disk_file *file, disk_visit *visit, void *user,
                      struct disk_heads *heads, struct failure *failure);

#endif
