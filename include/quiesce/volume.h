/**
 * @file
 * A remote block volume: a server exports a file or a block device, and clients read and write it
 * at any offset. Each side has threads of its own, so a forked child must not use either.
 *
 * A volume has an id, and a client only ever uses the volume whose id it opened. By default the id
 * is derived from the *image*, which is the exported file or device. That id survives restarts,
 * reboots and renames. It differs for a copy, for a new file at the same path, and on another
 * machine.
 *
 * A volume has one writer, unless its server has QS_VOLUME_SHARED. A client *claims* the volume
 * when it opens, and is the writer until it closes, disappears or another client takes over. After
 * that, none of its changes can land.
 *
 * The calls on a qs_volume block, and may come from any thread. Those on a qs_volume_client do not
 * block, and use the caller's worker. qs_status_errno() gives the errno value that a block device
 * would report.
 */
#ifndef QUIESCE_VOLUME_H
#define QUIESCE_VOLUME_H

#include <quiesce/operation.h>
#include <quiesce/runner.h>

QS_BEGIN_DECLS

/** Room for an id: up to 63 letters, digits, dots, dashes and underscores, and a zero. */
#define QS_VOLUME_ID_BYTES 64
/** Room for a client's label: up to 47 printable ASCII characters, and a zero. */
#define QS_VOLUME_LABEL_BYTES 48
/** Room for the text that names a writer by its label, process and host. */
#define QS_VOLUME_WRITER_BYTES 128
/** The most extents that one call gives. */
#define QS_VOLUME_MAX_EXTENTS 1024

/** Each description starts with the places where the flag is used. Other calls refuse it. */
enum qs_volume_flags {
    /**
     * Server or client options, info: writes, trims and zeroes fail as QS_READ_ONLY. Such a client
     * claims nothing, so any number can open beside the writer.
     */
    QS_VOLUME_READ_ONLY = 1 << 0,
    /** Write, trim, zero: succeed only once the change is on stable storage. */
    QS_VOLUME_WRITE_THROUGH = 1 << 1,
    /** Zero: the range may become a hole, where a later write can find the disk full. */
    QS_VOLUME_MAY_TRIM = 1 << 2,
    /** Info: the device has no serial number or UUID, so its id lasts only until a reboot. */
    QS_VOLUME_TEMPORARY_ID = 1 << 3,
    /** Server options, info: every client may write, and none is refused or fenced. */
    QS_VOLUME_SHARED = 1 << 4,
    /** Client options: take the volume from the writer that has it now. */
    QS_VOLUME_TAKE_OVER = 1 << 5,
    /** Extent: the range reads as zeroes, and may have no space on the disk. */
    QS_VOLUME_HOLE = 1 << 6
};

/** Exports one file or device. */
typedef struct qs_volume_server qs_volume_server;

typedef struct qs_volume_server_options {
    uint32_t struct_size;            /**< sizeof(qs_volume_server_options). */
    uint32_t flags;                  /**< QS_VOLUME_READ_ONLY or QS_VOLUME_SHARED. */
    const qs_worker_options *worker; /**< May be NULL. */
    /** How long to wait for an earlier server to let go of the file. Default 5 s. */
    uint64_t lock_timeout_ns;
    uint32_t disk_threads; /**< Threads that wait for the disk. Default 16, at most 256. */
    uint32_t reserved;
    /**
     * The id to serve the image under, such as the one that it had before it was moved. Never give
     * two images the same one. Default: the image's own.
     */
    const char *id;
    /**
     * An existing folder in which to record the current writer, if the image is a device or cannot
     * have extended attributes. Give every server of the image the same one. Default:
     * /var/lib/quiesce, or ~/.local/state/quiesce for a user who cannot write there.
     */
    const char *state_folder;
} qs_volume_server_options;

#define QS_VOLUME_SERVER_OPTIONS(...)                                                              \
    ((qs_volume_server_options){.struct_size = sizeof(qs_volume_server_options), __VA_ARGS__})

/**
 * Exports the file or block device at @p path, which may grow while it is served. Clients can
 * connect once qs_listen() has been called on the worker of qs_volume_server_runner(). Free the
 * server with qs_volume_server_close().
 *
 * @retval QS_BUSY  Another server writes to the image, or the image is a mounted device.
 * @retval QS_NOT_FOUND, QS_DENIED, QS_READ_ONLY, QS_IO_ERROR  The image cannot be opened.
 */
QS_API qs_status qs_volume_server_open(const char *path, const qs_volume_server_options *options,
                                       qs_volume_server **server);

/** Returns the server's runner, to enter for qs_listen() and queries. The server closes it. */
QS_API qs_runner *qs_volume_server_runner(const qs_volume_server *server);

/**
 * Waits for the requests that are at the disk, leaves the others for their clients to retry, syncs
 * the file and frees the server. Do not call it from a thread that has entered the server's runner.
 * NULL is allowed.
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
    uint64_t flags; /**< QS_VOLUME_READ_ONLY or QS_VOLUME_TAKE_OVER. */
    /**
     * A name for this client, which other clients see with its host and process when they are
     * refused as QS_BUSY. Default: the program's name.
     */
    const char *label;
} qs_volume_options;

#define QS_VOLUME_OPTIONS(...)                                                                     \
    ((qs_volume_options){.struct_size = sizeof(qs_volume_options), __VA_ARGS__})

/**
 * Connects to the server at @p address, which is as for qs_connect(). The server may start later.
 * Free the client with qs_volume_close().
 *
 * Unless the client is read-only, this call claims the volume, and waits for an earlier writer's
 * changes that are still at the disk. It also waits up to 2 s for a writer that has just lost its
 * connection.
 *
 * @retval QS_BUSY          Another client is the writer, and qs_last_error() names it. A takeover
 *                          gives this only if the other client claimed the volume during this call.
 * @retval QS_TIMED_OUT     No server answered.
 * @retval QS_NOT_FOUND     Until the timeout, only a volume with another id answered.
 * @retval QS_INCOMPATIBLE  What answered is not a volume server of this version.
 * @return Otherwise as qs_connect() and its completion.
 */
QS_API qs_status qs_volume_open(const char *address, const qs_volume_options *options,
                                qs_volume **volume);

/**
 * Gives up the claim and frees the client. It does not flush, and waits at most 1 s for the server
 * to confirm. No other call on it may be running. NULL is allowed.
 */
QS_API void qs_volume_close(qs_volume *volume);

typedef struct qs_volume_info {
    uint32_t struct_size;   /**< Set by the caller to sizeof(qs_volume_info). */
    uint32_t flags;         /**< From qs_volume_flags, as they were when the client opened. */
    uint64_t size;          /**< In bytes. It changes only by qs_volume_refresh(). */
    qs_transport transport; /**< As in qs_peer_info, like the next two. */
    uint32_t lanes;
    uint64_t lane_failures;
    uint64_t requests; /**< Requests that have been sent, retries included. */
    uint64_t retries;
    char id[QS_VOLUME_ID_BYTES];
    /** The writer that was connected at the open or the latest refresh; otherwise empty. */
    char writer[QS_VOLUME_WRITER_BYTES];
} qs_volume_info;

/** Describes the volume, and does not ask the server. */
QS_API qs_status qs_volume_query(qs_volume *volume, qs_volume_info *info);

/**
 * Asks the server for the image's size, so that the client can use any space that was added.
 *
 * @retval QS_STALE  The image has shrunk.
 */
QS_API qs_status qs_volume_refresh(qs_volume *volume);

/** Gives the `flags`, `size` and `id` of a server's volume, and zero in the other fields. */
QS_API qs_status qs_volume_server_query(const qs_volume_server *server, qs_volume_info *info);

/**
 * Reports whether the server's disk is working. Any thread may ask.
 *
 * @retval QS_IO_ERROR, QS_NO_SPACE  A sync has failed, so no flush succeeds until a restart.
 * @retval QS_TIMED_OUT              The disk has had work for the worker's `timeout_ns`, and has
 *                                   finished none of it.
 */
QS_API qs_status qs_volume_server_health(qs_volume_server *server);

/*
 * A buffer is the caller's again when its call returns, whatever the result. A change (a write,
 * trim or zero) that failed may have been made in part or in full, or may still be made. It never
 * lands on top of a later change from this client that succeeded. Besides the errors of
 * qs_volume_open(), each call below can give:
 *
 * - QS_OUT_OF_RANGE: a read or trim reaches past the end.
 * - QS_NO_SPACE: a write or zero reaches past the end, or the disk is full.
 * - QS_READ_ONLY: the volume or this client takes no changes.
 * - QS_FENCED: another client has claimed the volume since this one did, or a restarted server
 *   cannot tell whether one has. Changes and flushes fail from then on, and reads still work.
 * - QS_STALE: the image has shrunk, or until the timeout only another volume or service answered at
 *   the address. That other one is left untouched.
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
 * @retval QS_IO_ERROR  The disk failed. One flush also gives this if unflushed changes may be lost:
 *                      the server's machine rebooted, its image moved, or the server was killed and
 *                      the kernel cannot show that the changes are safe.
 */
QS_API qs_status qs_volume_flush(qs_volume *volume, uint32_t flags);

/** Asks the server to read the range into its page cache, and does not wait for that. No flags. */
QS_API qs_status qs_volume_cache(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags);

/** A run of data, or a hole. Its size never changes. */
typedef struct qs_volume_extent {
    uint64_t offset;
    uint64_t size;
    uint64_t flags; /**< QS_VOLUME_HOLE or none. */
} qs_volume_extent;

/**
 * Lists the data and holes in a range as extents, from its start, in order and with no gaps. Unless
 * the range is empty, the call gives at least one extent. It gives at most @p capacity or
 * QS_VOLUME_MAX_EXTENTS: call again for the rest. Where the server's disk cannot tell a hole from
 * data, the extent counts as data.
 */
QS_API qs_status qs_volume_extents(qs_volume *volume, uint64_t offset, uint64_t size,
                                   qs_volume_extent *extents, size_t capacity, size_t *count);

/**
 * A client that never blocks. It belongs to its worker's thread, which must keep polling if the
 * client's claim is to survive a restart of the server. Its operations take no flags, and complete
 * as QS_EVENT_TASK. The worker also gets the events of its peer, which need no action.
 */
typedef struct qs_volume_client qs_volume_client;

/**
 * Starts what qs_volume_open() does. The options' `worker` must be NULL. On QS_OK @p client is set,
 * and must be closed whatever the completion says. Closing the worker frees it too.
 */
QS_API qs_status qs_volume_client_open(qs_worker *worker, const char *address,
                                       const qs_volume_options *volume_options,
                                       const qs_op_options *options, qs_volume_client **client,
                                       qs_op *op);

/** Each action does the same as the blocking call of that name, such as qs_volume_read(). */
typedef enum qs_volume_action {
    QS_VOLUME_READ = 1,
    QS_VOLUME_WRITE = 2,
    QS_VOLUME_TRIM = 3,
    QS_VOLUME_ZERO = 4,
    QS_VOLUME_FLUSH = 5,
    QS_VOLUME_CACHE = 6,
    QS_VOLUME_EXTENTS = 7,
    QS_VOLUME_REFRESH = 8
} qs_volume_action;

/** What to do. The fields that its action does not use must be zero. */
typedef struct qs_volume_io {
    uint32_t struct_size; /**< sizeof(qs_volume_io). */
    uint32_t action;      /**< A qs_volume_action. */
    uint64_t flags;       /**< From qs_volume_flags. */
    uint64_t offset;
    uint64_t size;
    void *buffer;    /**< A read's or a write's bytes, or an array of qs_volume_extent. */
    size_t capacity; /**< Extents: the length of that array. */
} qs_volume_io;

#define QS_VOLUME_IO(...) ((qs_volume_io){.struct_size = sizeof(qs_volume_io), __VA_ARGS__})

/**
 * Starts an operation. On QS_OK exactly one completion follows, and until then the buffer belongs
 * to the library, even after a cancel or a deadline. The completion's `size` is the range's length,
 * the number of extents, or for a refresh the volume's size. Operations in flight have no order.
 *
 * A deadline in @p options is for the whole operation. With none, each of its requests has the
 * client's `timeout_ns`. A mistake that the client can see, such as a range past the end, is
 * refused with the status that the blocking call gives.
 *
 * @retval QS_AGAIN  No operation slot is free: poll, then retry.
 * @retval QS_STALE  The client's open has not succeeded.
 */
QS_API qs_status qs_volume_client_start(qs_volume_client *client, const qs_volume_io *io,
                                        const qs_op_options *options, qs_op *op);

/** As qs_volume_query(). */
QS_API qs_status qs_volume_client_query(const qs_volume_client *client, qs_volume_info *info);

/**
 * Ends the client's operations as QS_CLOSED, and starts giving up its claim, by default for at most
 * 1 s. Whatever the result, the client must not be used again. If this call refuses or the
 * operation fails, the server releases the claim once it sees that the connection has closed.
 */
QS_API qs_status qs_volume_client_close(qs_volume_client *client, const qs_op_options *options,
                                        qs_op *op);

QS_END_DECLS

#endif
