/** @file Status codes: the results of calls and operations. */
#ifndef QUIESCE_STATUS_H
#define QUIESCE_STATUS_H

#include <quiesce/types.h>

QS_BEGIN_DECLS

/** Failures are negative, so that a call which returns a count can also return a failure. */
typedef enum qs_status {
    QS_OK = 0,
    QS_AGAIN = -1,           /**< Not now: poll or free something, then try again. */
    QS_TOO_BIG = -2,         /**< The request can never fit within the limits. */
    QS_INVALID = -3,         /**< An argument is wrong. */
    QS_STALE = -4,           /**< The handle names nothing any more. */
    QS_BUSY = -5,            /**< The object is in use, as by an operation or a grant. */
    QS_NO_RESOURCES = -6,    /**< The system is out of memory, descriptors or locked pages. */
    QS_TIMED_OUT = -7,       /**< The deadline passed. */
    QS_CANCELLED = -8,       /**< qs_cancel() stopped the operation. */
    QS_TRUNCATED = -9,       /**< The message is too long; the buffer holds its start. */
    QS_WITHDRAWN = -10,      /**< The sender gave up after the message had matched. */
    QS_DISCARDED = -11,      /**< The receiver gave up after the message had matched. */
    QS_REVOKED = -12,        /**< The grant was revoked. */
    QS_EXPIRED = -13,        /**< The grant's lifetime passed. */
    QS_DENIED = -14,         /**< A grant or a file's permissions forbid the access. */
    QS_OUT_OF_RANGE = -15,   /**< The access reaches past the end of the grant or volume. */
    QS_CLOSED = -16,         /**< This side closed the peer, the worker or the service. */
    QS_PEER_CLOSED = -17,    /**< The peer closed the association. */
    QS_PEER_RESTARTED = -18, /**< Another worker now answers at the peer's address. */
    QS_UNREACHABLE = -19,    /**< The peer had no lane for `peer_timeout_ns`. */
    QS_REFUSED = -20,        /**< The two sides do not share a key. */
    QS_INCOMPATIBLE = -21,   /**< The other side speaks another protocol or version. */
    QS_BROKEN = -22,         /**< The peer broke the protocol, or a device refused an access. */
    QS_BAD_ADDRESS = -23,    /**< The address is malformed. */
    QS_ADDRESS_IN_USE = -24, /**< Something else listens there. */
    QS_NO_DEVICE = -25,      /**< No RDMA device serves the address. */
    QS_STUCK = -26,          /**< A driver will not let go of memory. */
    QS_EVICTED = -27,        /**< The peer was idle, and was evicted to make room for another. */
    QS_NO_METHOD = -28,      /**< The server has no method of that name. */
    QS_FAILED = -29,         /**< The server ran the call, and reports an error of its own. */
    QS_NOT_FOUND = -30,      /**< There is no such block or file. */
    QS_EXISTS = -31,         /**< The cache has a block with that key already. */
    QS_NO_ADDRESS = -32,     /**< The host is unknown, or this process cannot use the address. */
    QS_NO_SPACE = -33,       /**< The disk is full, or a change reaches past a volume's end. */
    QS_READ_ONLY = -34,      /**< The volume or its disk takes no changes. */
    QS_IO_ERROR = -35,       /**< A disk failed, or may have lost changes. */
    QS_UNCONFIRMED = -36,    /**< The worker is closed, but sends that succeeded may be lost. */
    QS_OVERLOADED = -37,     /**< The server could not start the call in time, and refused it. */
    QS_DRAINING = -38,       /**< The server is shutting down, and takes no new calls. */
    QS_FENCED = -39          /**< Another client has taken over as the volume's writer. */
} qs_status;

/** A few words for @p status, such as "timed out". Never NULL. */
QS_API const char *qs_status_name(qs_status status);

/** A sentence for @p status that names the usual cause and cure. Never NULL. */
QS_API const char *qs_status_text(qs_status status);

/** The errno value nearest to @p status: zero for QS_OK, and EIO if none is near. */
QS_API int qs_status_errno(qs_status status);

/**
 * The cause and cure of this thread's latest failed call, as one line of printable ASCII. The
 * library owns the text, which is valid until the thread's next call to the library.
 */
QS_API const char *qs_last_error(void);

QS_END_DECLS

#endif
