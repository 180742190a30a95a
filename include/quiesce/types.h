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
/** A space is a separate set of message tags. Programs use the spaces below this, 0 to 15. */
#define QS_USER_SPACES 16
/**
 * The number of spaces. Those from 16 up are the library's, and calls accept them only because its
 * services use the same calls. In space 16, receives from any peer serve the senders in turn.
 */
#define QS_SPACES 32
/** Room for any address list, with its terminator. */
#define QS_ADDRESS_BYTES 1024
/** The most bytes in a worker's name. */
#define QS_MAX_NAME_BYTES 255
/** Room for any sentence that the library writes, with its terminator. */
#define QS_TEXT_BYTES 384

/** One thread's endpoint. It listens, owns peers, memory and operations, and yields events. */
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

/** A range of the caller's memory, registered with qs_register(). */
typedef struct qs_region {
    uint64_t id;
} qs_region;

/** A message that a probe has claimed. */
typedef struct qs_message {
    uint64_t id;
} qs_message;

/**
 * A contiguous range of local memory. Like an iovec, this struct will never gain fields. The region
 * that contains the range says whether it is host or GPU memory.
 */
typedef struct qs_range {
    void *address;
    size_t size;
} qs_range;

/** The transport that a lane uses. */
typedef enum qs_transport {
    QS_TRANSPORT_NONE = 0,
    QS_TRANSPORT_SHM = 1,
    QS_TRANSPORT_RDMA = 2,
    QS_TRANSPORT_TCP = 3
} qs_transport;

#endif
