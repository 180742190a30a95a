/* Claiming a disk file: opening it, locking it, and checking or making its header and its room. */
#ifndef SERVICES_CACHE_DISK_FILE_H
#define SERVICES_CACHE_DISK_FILE_H

#include "services/cache/disk/format.h"

/* It does not change while it is open, so every thread may use it. */
struct disk_file {
    int fd; /* With O_DIRECT: memory, sizes and offsets are all in whole pages. */
    char *path;
    struct disk_layout layout;
};

/* A file that it refuses is left as it was. */
qs_status disk_file_open(struct disk_file *file, const char *path, uint64_t size,
                         struct failure *failure);
void disk_file_close(struct disk_file *file);

/* These block, and return 0 or an errno value. What lies past the file's end reads as zeros. */
int disk_file_read(const struct disk_file *file, uint8_t *pages, uint64_t size, uint64_t offset);
int disk_file_write(const struct disk_file *file, const uint8_t *pages, uint64_t size,
                    uint64_t offset);
int disk_file_sync(const struct disk_file *file);

/* Words an errno value as "cannot VERB the disk file PATH: cause; cure", and gives its status. */
qs_status disk_file_fail(const struct disk_file *file, int error, const char *verb,
                         struct failure *failure);

#endif
