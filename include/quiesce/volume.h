/**
 * @file
 * A remote block volume: a server exports a file or a block device, and clients read and write it
 * at any offset. Each side has threads of its own, so a forked child must not use either.
 *
 * A volume has an id, and a client uses no other volume than the one that it opened. By default the
 * id follows from the image itself: it outlives restarts, reboots and renames, and differs for a
 * copy, for a new file at the same path, and on another machine.
 *
 * These calls block, and may come from any thread. qs_status_errno() gives the errno value that a
 * block device would.
 */
#ifndef QUIESCE_VOLUME_H
#define QUIESCE_VOLUME_H

#include <quiesce/runner.h>

QS_BEGIN_DECLS

/** Room for an id: up to 63 letters, digits, dots, dashes and underscores, and a zero. */
#define QS_VOLUME_ID_BYTES 64

/** A call refuses a flag that is not meant for it. */
enum qs_volume_flags {
    /** Server options, info: writes, trims and zeroes fail as QS_READ_ONLY. */
    QS_VOLUME_READ_ONLY = 1 << 0,
    /** Write, trim, zero: succeed only once the change is on stable storage. */
    QS_VOLUME_WRITE_THROUGH = 1 << 1,
    /** Zero: the range may become a hole, where a later write can find the disk full. */
    QS_VOLUME_MAY_TRIM = 1 << 2,
    /** Info: the device has no serial number or UUID, so its id lasts only until a reboot. */
    QS_VOLUME_TEMPORARY_ID = 1 << 3
};

/** Exports one file or device. */
typedef struct qs_volume_server qs_volume_server;

typedef struct qs_volume_server_options {
    uint32_t struct_size;            /**< sizeof(qs_volume_server_options). */
    uint32_t flags;                  /**< From qs_volume_flags. */
    const qs_worker_options *worker; /**< May be NULL. */
    /** How long to wait for an earlier server to let go of the file. Default 5 s. */
    uint64_t lock_timeout_ns;
    uint32_t disk_threads; /**< Requests at the disk at once. Default 16, at most 256. */
    uint32_t reserved;
    /**
     * The id to serve it under, such as the one that it had before it was moved. Never give two
     * images the same one. Default: the image's own.
     */
    const char *id;
} qs_volume_server_options;

#define QS_VOLUME_SERVER_OPTIONS(...)                                                              \
    ((qs_volume_server_options){.struct_size = sizeof(qs_volume_server_options), __VA_ARGS__})

/**
 * Exports the file or block device at @p path, at the size that it has now. Clients can come once
 * qs_listen() has been called on the server's runner.
 *
 * @retval QS_BUSY  Another server writes to it, or it is a device that is mounted.
 * @retval QS_NOT_FOUND, QS_DENIED, QS_READ_ONLY, QS_IO_ERROR  It cannot be opened.
 */
QS_API qs_status qs_volume_server_open(const char *path, const qs_volume_server_options *options,
                                       qs_volume_server **server);

/** The runner, to enter for qs_listen() and for queries. It is the server's to close. */
QS_API qs_runner *qs_volume_server_runner(const qs_volume_server *server);

/**
 * Waits for the requests that are at the disk, leaves the others for their clients to retry, syncs
 * the file and frees the server. Do not call it while entered. NULL is allowed.
 *
 * @retval QS_STUCK  As qs_worker_close(). Only then is the server not freed.
 * @return Otherwise the failure of this sync or of any earlier one.
 */
QS_API qs_status qs_volume_server_close(qs_volume_server *server);

/** A client. Any number of threads may call it at once, and their requests overlap. */
typedef struct qs_volume qs_volume;

typedef struct qs_volume_options {
    uint32_t struct_size; /**< sizeof(qs_volume_options). */
    uint32_t reserved;
    const qs_worker_options *worker; /**< May be NULL. */
    /**
     * How long a request waits, through lost lanes and restarts. Default 30 s. A call makes one
     * request for each 4 MiB that it moves, or each 256 MiB that it trims or zeroes.
     */
    uint64_t timeout_ns;
    const char *id; /**< Open only the volume with this id. Default: whichever the server has. */
} qs_volume_options;

#define QS_VOLUME_OPTIONS(...)                                                                     \
    ((qs_volume_options){.struct_size = sizeof(qs_volume_options), __VA_ARGS__})

/**
 * Connects to the server at @p address, which is as for qs_connect(). It may start later.
 *
 * @retval QS_TIMED_OUT     No server answered.
 * @retval QS_NOT_FOUND     Until the timeout, only a volume with another id answered.
 * @retval QS_INCOMPATIBLE  What answered is not a volume server of this version.
 * @return Otherwise as qs_connect() and its completion.
 */
QS_API qs_status qs_volume_open(const char *address, const qs_volume_options *options,
                                qs_volume **volume);

/** Frees the client, and does not flush. No other call on it may be running. NULL is allowed. */
QS_API void qs_volume_close(qs_volume *volume);

typedef struct qs_volume_info {
    uint32_t struct_size;   /**< Set by the caller to sizeof(qs_volume_info). */
    uint32_t flags;         /**< From qs_volume_flags, as they were when the client opened. */
    uint64_t size;          /**< In bytes. It never changes. */
    qs_transport transport; /**< As in qs_peer_info, like the next two. */
    uint32_t lanes;
    uint64_t lane_failures;
    uint64_t requests; /**< Requests that have been sent, retries included. */
    uint64_t retries;
    char id[QS_VOLUME_ID_BYTES];
} qs_volume_info;

/** Describes the volume, and does not ask the server. */
QS_API qs_status qs_volume_query(qs_volume *volume, qs_volume_info *info);

/** Gives the `flags`, `size` and `id` of a server's volume, and zero in the other fields. */
QS_API qs_status qs_volume_server_query(const qs_volume_server *server, qs_volume_info *info);

/**
 * Whether the server can do its job. Any thread may ask.
 *
 * @retval QS_IO_ERROR, QS_NO_SPACE  A sync has failed, so no flush succeeds until a restart.
 * @retval QS_TIMED_OUT              The disk has had work for the worker's `timeout_ns`, and has
 * finished none of it.
 */
QS_API qs_status qs_volume_server_health(qs_volume_server *server);

/*
 * A buffer is the caller's again when its call returns, whatever the result. A change that failed
 * may have been made in part or in full, or may still be, but never over a later change from this
 * client that succeeded. Beside the errors of qs_volume_open(), each call below can give:
 *
 * - QS_OUT_OF_RANGE: a read or trim reaches past the end.
 * - QS_NO_SPACE: a write or zero reaches past the end, or the disk is full.
 * - QS_READ_ONLY: the volume takes no changes.
 * - QS_STALE: the server came back with another size, or had another volume or service until the
 *   timeout. That is left untouched.
 * - QS_IO_ERROR: the disk failed.
 */

/**
 * Reads @p size bytes. After a failure the contents of @p destination are unspecified. The flags
 * must be zero.
 */
QS_API qs_status qs_volume_read(qs_volume *volume, uint64_t offset, void *destination, size_t size,
                                uint32_t flags);

/** Writes @p size bytes. Takes QS_VOLUME_WRITE_THROUGH, as a trim and a zero do. */
QS_API qs_status qs_volume_write(qs_volume *volume, uint64_t offset, const void *source,
                                 size_t size, uint32_t flags);

/** Gives the range's space back, where the disk can. Its contents are then unspecified. */
QS_API qs_status qs_volume_trim(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags);

/** Fills the range with zeroes, without sending them. Takes QS_VOLUME_MAY_TRIM. */
QS_API qs_status qs_volume_zero(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags);

/**
 * Puts every change that succeeded before this call on stable storage. Once the server's disk has
 * failed a sync, every flush and write-through fails until the server is restarted. If this client
 * had changes unflushed then, all its later flushes fail too. The flags must be zero.
 *
 * @retval QS_IO_ERROR  Also, once: changes were unflushed when the server's machine rebooted, its
 *                      image moved, or it was killed and the kernel cannot show that they are safe.
 */
QS_API qs_status qs_volume_flush(qs_volume *volume, uint32_t flags);

QS_END_DECLS

#endif
