/**
 * @file
 * Where received data goes. A regular file is built beside its final place and renamed over it when
 * whole. A pipe, a device or standard output is written as the data comes.
 */
#ifndef CLI_TARGET_H
#define CLI_TARGET_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct target {
    const char *name; /**< As the user gave it. */
    int descriptor;   /**< -1 for a FIFO, until target_ready(). */
    int folder;       /**< Holds the temporary file. -1 for a target written in place. */
    char leaf[NAME_MAX + 1];
    char temporary[32]; /**< The temporary file's name in the folder, while it has one. */
    uint64_t written_bytes;
    uint64_t flushed_bytes;
};

/**
 * Checks that @p path can be written, and changes nothing there. Call target_close() either way.
 */
bool target_open(struct target *target, const char *path);

/** Waits for a FIFO's reader. A signal ends the wait early, and leaves `descriptor` at -1. */
bool target_ready(struct target *target);

/**
 * Writes some of @p bytes, which may block. Returns how many, or -1 after recording a failure.
 * A signal can make that zero.
 */
ssize_t target_write(struct target *target, const void *bytes, size_t size);

/** Waits until what was written is on the disk. */
bool target_sync(struct target *target);

/** After target_sync(), puts the file under its name for good. */
bool target_commit(struct target *target);

/** Drops whatever was not committed. */
void target_close(struct target *target);

#endif
