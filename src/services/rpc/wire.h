/*
 * The messages of a call. Each kind has a space of its own, and the call's id is the tag.
 *
 * A request's side data is its deadline by the caller's clock, with its patience in the lowest two
 * bits. Its payload is three words, then the method's name, the body and a short attachment, each
 * starting at a multiple of 8:
 *
 *     version (8 bits), name size (8), body size (24), room for the response (24)
 *     attachment size
 *     room for the reply's attachment
 *
 * An empty request is a *ping*, which the server answers by itself.
 *
 * A reply's side data is a verdict, and its payload is the response or the failure's text.
 */
#ifndef SERVICES_RPC_WIRE_H
#define SERVICES_RPC_WIRE_H

#include "base/bytes.h"
#include "base/ranges.h"
#include "base/service.h"

#include <quiesce/quiesce.h>

#define RPC_VERSION 1
#define RPC_HEAD_BYTES 24
/* An attachment up to this size travels in the request. */
#define RPC_SHORT_ATTACHMENT_BYTES 4096
/* Room for a later version to say more at the end of a request, and still be understood. */
#define RPC_TRAILER_BYTES 256
#define RPC_MAX_REQUEST_BYTES                                                                      \
    (RPC_HEAD_BYTES + QS_MAX_METHOD_BYTES + QS_MAX_BODY_BYTES + RPC_SHORT_ATTACHMENT_BYTES +       \
     RPC_TRAILER_BYTES)

/* The tag of a probe: an empty reply that belongs to no call. */
#define RPC_NO_CALL 0

/* In a call's id: it is for a cache node, which has a server of its own beside the program's. */
#define RPC_CACHE_BIT (UINT64_C(1) << 63)
#define RPC_CACHE_PREFIX "qs.cache."

/* A worker's farewell: every call of this peer's that ran has been answered, or has expired. */
#define FAREWELL_DRAINED 1

/* How long a call will wait for its turn at the server. See overload.c. */
enum patience {
    PATIENCE_SHORT = 1, /* Its channel has another server to try. */
    PATIENCE_LONG = 2,  /* Its channel has none. */
    PATIENCE_FULL = 3,
    PATIENCE_BITS = 3
};

enum rpc_space {
    SPACE_REQUEST = QS_USER_SPACES,
    SPACE_CANCEL,
    SPACE_ATTACHMENT,
    SPACE_REPLY,
    SPACE_REPLY_ATTACHMENT
};

struct request_head {
    uint32_t name_size;
    uint32_t body_size;
    uint32_t response_capacity;
    uint64_t attachment_size;
    uint64_t reply_attachment_capacity;
};

static inline bool has_long_attachment(const struct request_head *head)
{
    return head->attachment_size > RPC_SHORT_ATTACHMENT_BYTES;
}

static inline size_t body_offset(const struct request_head *head)
{
    return RPC_HEAD_BYTES + round_up(head->name_size, 8);
}

static inline size_t attachment_offset(const struct request_head *head)
{
    return body_offset(head) + round_up(head->body_size, 8);
}

static inline size_t request_size(const struct request_head *head)
{
    return attachment_offset(head) + (has_long_attachment(head) ? 0 : head->attachment_size);
}

/* Whether the CPU may copy all of them. */
static inline bool ranges_are_host(qs_worker *worker, const qs_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (UNLIKELY(qs_memory_kind_of(worker, ranges[i].address, ranges[i].size) !=
                     QS_MEMORY_HOST))
            return false;
    }
    return true;
}

static inline qs_status check_host(qs_worker *worker, const void *address, size_t size)
{
    return LIKELY(qs_memory_kind_of(worker, address, size) == QS_MEMORY_HOST)
               ? QS_OK
               : FAIL(QS_INVALID, "a request or a response must be host memory; use an attachment");
}

void request_head_encode(const struct request_head *head, uint8_t *bytes);
/* Safe on any bytes from a peer. */
qs_status request_head_decode(const uint8_t *bytes, size_t size, struct request_head *head,
                              struct failure *failure);
qs_status method_name_measure(const char *name, uint32_t *size);

static inline bool method_is_for_cache(const char *name)
{
    return UNLIKELY(name[0] == 'q') &&
           strncmp(name, RPC_CACHE_PREFIX, sizeof(RPC_CACHE_PREFIX) - 1) == 0;
}

/*
 * A verdict is the negated status, these flags, and the handler's code in the upper half. Other
 * flags are ignored.
 */
#define VERDICT_NOT_RUN (UINT64_C(1) << 8)
#define VERDICT_ATTACHED (UINT64_C(1) << 9)

static inline uint64_t verdict_of(qs_status status, uint64_t flags, uint32_t code)
{
    return (uint64_t)-status | flags | (uint64_t)code << 32;
}

static inline qs_status verdict_status(uint64_t verdict)
{
    return status_from_code(verdict & 0xff);
}

static inline uint32_t verdict_code(uint64_t verdict)
{
    return (uint32_t)(verdict >> 32);
}

#endif
