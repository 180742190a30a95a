/**
 * @file
 * Grants, and one-sided reads and writes.
 *
 * The *owner* of some memory grants it, exports the grant and sends the exported bytes in a
 * message. The *holder* imports them, and then reads or writes. The owner's program takes no part
 * in an access, but should keep polling. Polling is needed:
 * - on TCP, for every access;
 * - on shared memory, for writes;
 * - on every transport, to reopen a lost lane, and for the first use of a grant that has several
 *   ranges or is open to any peer.
 */
#ifndef QUIESCE_ACCESS_H
#define QUIESCE_ACCESS_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/** What a grant allows. */
enum qs_access_flags {
    QS_ACCESS_READ = 1 << 0,
    QS_ACCESS_WRITE = 1 << 1
};

/** The size of an exported grant. */
#define QS_GRANT_BYTES 48

/**
 * Lets @p peer, or QS_ANY_PEER, access @p ranges as if they were one run of bytes.
 *
 * A grant is an operation. Its `timeout_ns` is its lifetime, which by default has no end. Its one
 * completion, QS_EVENT_GRANT, comes after it is revoked, expires or loses its peer, and only then
 * is the memory the caller's again.
 */
QS_API qs_status qs_grant(qs_worker *worker, qs_peer peer, const qs_range *ranges, size_t count,
                          uint32_t access, const qs_op_options *options, qs_op *grant);

/**
 * Writes a grant's portable form, with the lifetime that it has left. Treat the bytes as a secret.
 *
 * @retval QS_REVOKED, QS_EXPIRED  The grant is ending.
 */
QS_API qs_status qs_grant_export(qs_worker *worker, qs_op grant, uint8_t bytes[QS_GRANT_BYTES]);

/**
 * Sets a grant's lifetime to @p lifetime_ns from now, or to QS_FOREVER. Holders go by the lifetime
 * that they imported, so export the grant to them again.
 *
 * @retval QS_REVOKED, QS_EXPIRED  Too late: the grant is ending.
 */
QS_API qs_status qs_grant_renew(qs_worker *worker, qs_op grant, uint64_t lifetime_ns);

/** Starts ending a grant, as QS_REVOKED. Its completion needs no help from any holder. */
QS_API qs_status qs_revoke(qs_worker *worker, qs_op grant);

/** A holder's view of a grant. It is a plain value, with nothing to free. */
typedef struct qs_remote {
    uint64_t size;       /**< Bytes granted. */
    uint64_t expires_ns; /**< When it expires on this side's qs_now_ns(), or QS_FOREVER. */
    uint32_t access;     /**< From qs_access_flags. */
    uint32_t reserved[5];
    uint64_t token[3]; /**< Opaque. */
} qs_remote;

/** Decodes an exported grant. Its lifetime counts from this call. */
QS_API qs_status qs_grant_import(const void *bytes, size_t size, qs_remote *remote);

/**
 * Tells @p peer that this side has finished with one of its grants. The owner can then end the
 * grant at once, without waiting for an answer from this side. The grant may still be used
 * afterwards, more slowly.
 */
QS_API qs_status qs_grant_forget(qs_worker *worker, qs_peer peer, const qs_remote *remote);

/** One part of a batch: @p size bytes at @p offset in a grant, and their local address. */
typedef struct qs_piece {
    const qs_remote *remote;
    uint64_t offset;
    void *local;
    size_t size;
    uint64_t reserved;
} qs_piece;

/**
 * Starts reading a peer's granted memory into @p destination. After a failure the buffer's contents
 * are unspecified and will not change.
 *
 * @retval QS_OUT_OF_RANGE, QS_DENIED, QS_EXPIRED  @p remote does not allow the read.
 */
QS_API qs_status qs_read(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                         void *destination, size_t size, const qs_op_options *options, qs_op *op);

/**
 * Starts writing @p source into a peer's granted memory, and refuses as qs_read() does. Success
 * means that the bytes are in place. Takes QS_NOTIFY, and with that QS_WITH_DATA and QS_CONFIRM.
 *
 * Writes are not ordered with each other or with sends. A failed write may land in part, but never
 * on top of a write to the same peer that started after the failed one's completion. This guarantee
 * covers writes through one peer handle. After a graceful close succeeds, it covers all later
 * writes.
 */
QS_API qs_status qs_write(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                          const void *source, size_t size, const qs_op_options *options, qs_op *op);

/** As qs_read(), for @p count pieces. If one fails, all stop before the operation completes. */
QS_API qs_status qs_readv(qs_worker *worker, qs_peer peer, const qs_piece *pieces, size_t count,
                          const qs_op_options *options, qs_op *op);

/** As qs_write(), for @p count pieces. If one fails, all stop before the operation completes. */
QS_API qs_status qs_writev(qs_worker *worker, qs_peer peer, const qs_piece *pieces, size_t count,
                           const qs_op_options *options, qs_op *op);

QS_END_DECLS

#endif
