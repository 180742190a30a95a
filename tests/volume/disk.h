/**
 * @file
 * A disk that a test can watch, stall and break. This program defines the calls that a server makes
 * on its image, and they pass to the kernel unless told otherwise. The controls are in memory that
 * a test shares with its servers.
 */
#ifndef VOLUME_TEST_DISK_H
#define VOLUME_TEST_DISK_H

#include "harness/base.h"

#include <quiesce/volume.h>
#include <stdatomic.h>

#define MAX_LOGGED_WRITES 256
#define MIXED_BYTES (-1)

struct logged_write {
    uint64_t offset;
    int byte; /**< The value of every byte, or MIXED_BYTES. */
};

struct disk {
    atomic_int stalled_byte;  /**< Unless this is zero, writes of it wait. */
    atomic_bool stalls_reads; /**< The page cache has nothing meanwhile. */
    atomic_bool caches_nothing;
    atomic_bool denies_io_uring; /**< To a server that starts now, as a container may. */
    atomic_bool stalls_syncs;
    atomic_int write_error;
    atomic_int sync_error;
    atomic_int file_system_error; /**< For the next syncfs(). */
    atomic_bool cannot_erase;
    atomic_bool cannot_seek_holes;
    atomic_int attribute_error; /**< For setting one. ENOTSUP is for reading one too. */
    atomic_bool has_rebooted;   /**< A server that starts now finds another boot id. */
    atomic_bool is_elsewhere;   /**< It finds another machine's id. */

    atomic_int waiting; /**< Calls that are stalled now. */
    atomic_int syncs;
    atomic_int file_system_syncs;
    atomic_int record_syncs; /**< Calls of fsync(). */
    atomic_int thread_reads;
    atomic_int ring_reads;
    _Atomic uint64_t hinted_bytes;
    atomic_int refused_locks;
    atomic_int writes;
    struct logged_write log[MAX_LOGGED_WRITES];

    atomic_int listeners; /**< Servers that have got as far as listening, last at `address`. */
    char address[QS_ADDRESS_BYTES];
    char state_folder[256];
    char id[QS_VOLUME_ID_BYTES]; /**< For a server that starts now to state, unless it is empty. */
};

extern struct disk *disk;

/** The value of every byte, or MIXED_BYTES. */
int common_byte(const void *data, size_t size);

#endif
