/** @file Handles, units and limits that the rest of the API shares. */
#ifndef QUIESCE_TYPES_H
#define QUIESCE_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define QS_API __attribute__((visibility("default")))

/* clang-format off */
#ifdef __cplusplus
#define QS_BEGIN_DECLS extern "C" {
#define QS_END_DECLS }
#define QS_ANY_PEER (qs_peer{UINT64_MAX})
#define QS_INIT(type) ([] { type value{}; value.struct_size = sizeof(type); return value; }())
#else
#define QS_BEGIN_DECLS
#define QS_END_DECLS
/** In place of a peer: receive from anyone, or grant to every admitted peer. */
#define QS_ANY_PEER ((qs_peer){UINT64_MAX})
/**
 * A struct with its `struct_size` set and all else zero, such as `QS_INIT(qs_peer_info)`. The
 * macros that take fields, such as `QS_OP_OPTIONS(.timeout_ns = QS_MS)`, are for C. In C++, use
 * this and then assign the fields.
 */
#define QS_INIT(type) ((type){.struct_size = sizeof(type)})
#endif
/* clang-format on */

/** Times are nanoseconds: `50 * QS_MS`. */
#define QS_US UINT64_C(1000)
#define QS_MS UINT64_C(1000000)
#define QS_SECOND UINT64_C(1000000000)
#define QS_FOREVER UINT64_MAX

/** The most entries in one scatter list, grant or batch. */
#define QS_MAX_RANGES 65536
/** The most bytes in one operation. */
#define QS_MAX_SIZE (UINT64_C(1) << 46)
/** The most lanes to one peer, which is the most addresses in one list. */
#define QS_MAX_LANES 8
/** The most workers that share one address. */
#define QS_MAX_SHARING_WORKERS 256
/** The most servers in one channel, and the most addresses that one lookup gives. */
#define QS_MAX_SERVERS 1024
/** Tags match only within one space. Programs use those below this, 0 to 15. */
#define QS_USER_SPACES 16
/**
 * The rest, up to this, are the library's. Calls take them, since its services use those calls. In
 * the first of them, receives from any peer take the senders of waiting messages in turn.
 */
#define QS_SPACES 32
/** Room for any address list, with its terminator. */
#define QS_ADDRESS_BYTES 1024
/** The most bytes in a worker's name. */
#define QS_MAX_NAME_BYTES 255
/** Room for any sentence that the library writes, with its terminator. */
#define QS_TEXT_BYTES 384

/** One thread's context. It listens, owns peers, memory and operations, and yields events. */
typedef struct qs_worker qs_worker;

/*
 * Handles are values. An id of zero names nothing, and no id is issued twice by one worker, so a
 * handle that has outlived its object gives QS_STALE.
 */

/** Another worker. */
typedef struct qs_peer {
    uint64_t id;
} qs_peer;

/** An operation or a grant, until its completion is delivered. */
typedef struct qs_op {
    uint64_t id;
} qs_op;

/** Memory of the caller's that is registered. */
typedef struct qs_region {
    uint64_t id;
} qs_region;

/** A message that a probe has claimed. */
typedef struct qs_message {
    uint64_t id;
} qs_message;

/** A run of local memory. Like an iovec it never grows: a region says what kind its memory is. */
typedef struct qs_range {
    void *address;
    size_t size;
} qs_range;

/** What carries a lane. */
typedef enum qs_transport {
    QS_TRANSPORT_NONE = 0,
    QS_TRANSPORT_SHM = 1,
    QS_TRANSPORT_RDMA = 2,
    QS_TRANSPORT_TCP = 3
} qs_transport;

#endif
