/**
 * @file
 * Where data to be sent comes from. A file or a block device must not change while it is read, or
 * the result could be a mix that it never held. A pipe or any other stream is taken as it comes.
 */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <xxhash.h>

struct source {
    const char *name;
    int descriptor;
    bool is_file;   /**< A file with stored bytes, and so not one that /proc or /sys makes up. */
    bool is_device; /**< A block device. */
    bool ended;
    uint64_t start; /**< Standard input may have been read in part already. */
    uint64_t size;  /**< Of a file, from `start`. */
    uint64_t read_bytes;
    struct statx opened;     /**< The file's size and times at the open. */
    bool has_reliable_times; /**< Any change from then on alters those times. */
};

/** Opens @p path, or takes standard input for "-". It stays open until the process ends. */
bool source_open(struct source *source, const char *path);

/** Whether a read would return at once. */
bool source_is_readable(const struct source *source);

/**
 * Reads some bytes, which may block. Returns how many, or -1 after recording a failure. Zero is the
 * end only if `ended` is then set.
 */
ssize_t source_read(struct source *source, void *bytes, size_t size);

/**
 * After the end, checks that the source did not change. That may mean reading it again, to compare
 * with @p checksum, the XXH3-128 of what was read. If @p stopping is not NULL, setting it ends this
 * with no failure recorded.
 */
bool source_confirm(const struct source *source, XXH128_hash_t checksum,
                    const atomic_bool *stopping);

#endif
