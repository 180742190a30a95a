/** @file The library's version and clock, parsers for settings, and this machine's transports. */
#ifndef QUIESCE_SYSTEM_H
#define QUIESCE_SYSTEM_H

#include <quiesce/status.h>

QS_BEGIN_DECLS

/** The version of these headers. */
#define QS_VERSION_MAJOR 1
#define QS_VERSION_MINOR 1
#define QS_VERSION_PATCH 0

/**
 * The version of the library that is running, such as "1.1.0". It may be newer than the headers.
 */
QS_API const char *qs_version(void);

/** The monotonic clock that deadlines use. */
QS_API uint64_t qs_now_ns(void);

/**
 * Whether qs_now_ns() has reached @p time_ns. Cheaper than reading the clock, unless the time is
 * near.
 */
QS_API int qs_has_passed(uint64_t time_ns);

/**
 * Reads a time such as `250ms`, `.5`, `1.5 min` or `1h 30m`, to the nearest nanosecond. The units
 * are ns, us, ms, s, m or min, h, d and w, or their names in full, in any case. A bare number is
 * seconds. A time in several parts needs a unit on each, with the largest first. Blanks around the
 * parts are ignored.
 *
 * @retval QS_INVALID  The time is malformed, has a fraction with the unit ns, is above zero but
 *                     rounds to zero, or is 2^63 ns or more.
 */
QS_API qs_status qs_time_parse(const char *text, uint64_t *time_ns);

/**
 * As qs_time_parse(), for one number of bytes such as `4096`, `64K`, `1Mi` or `1.1 GiB`. K, M, G, T
 * and P are powers of 1024, with or without `i` and `B`.
 */
QS_API qs_status qs_size_parse(const char *text, uint64_t *size);

/**
 * Checks the form of an address, or of a list as qs_connect() takes it. It looks nothing up.
 *
 * @retval QS_BAD_ADDRESS  It is malformed, and qs_last_error() says how.
 */
QS_API qs_status qs_address_check(const char *address);

/** "shm", "rdma", "tcp" or "none". */
QS_API const char *qs_transport_name(qs_transport transport);

/** Whether this process can use a transport. If not, qs_last_error() says why. Blocks. */
QS_API qs_status qs_transport_check(qs_transport transport);

/** The most addresses that are listed for one port. */
#define QS_MAX_PORT_ADDRESSES 64

/** One port of an RDMA device. */
typedef struct qs_port_info {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_port_info). */
    uint32_t port;
    uint32_t active;    /**< 1 if the link is up. */
    uint32_t windows;   /**< 1 if it has memory windows that can be used. 0 on Soft-RoCE. */
    uint32_t mtu_bytes; /**< The active MTU. */
    /** How many IP addresses a RoCE port has, including any that do not fit in `addresses`. */
    uint32_t address_count;
    char device[64];
    char link_layer[16]; /**< "Ethernet" or "InfiniBand". */
    char addresses[QS_MAX_PORT_ADDRESSES][48];
} qs_port_info;

/**
 * Describes RDMA port number @p index of this machine, counted from 0 over all devices. Blocks.
 *
 * @retval QS_NO_DEVICE  @p index is past the last port.
 */
QS_API qs_status qs_port_query(unsigned index, qs_port_info *info);

QS_END_DECLS

#endif
