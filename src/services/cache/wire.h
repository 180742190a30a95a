/*
 * The calls between a client and a node. Numbers are little-endian words of 8 bytes.
 *
 * Every call's body is a header (a lease's id, its lifetime and a count of blocks) and then, for a
 * put, the client's grant of all their bytes in order. Its attachment is the namespace and then the
 * keys. Each name is a byte for its size and then its bytes, and in a put each key is followed by
 * the block's size.
 *
 * A response about blocks is room for a grant of those that were found, in order, and then a word
 * for each: its size, with its negated status in the upper half. A failed call's code is a negated
 * status.
 */
#ifndef SERVICES_CACHE_WIRE_H
#define SERVICES_CACHE_WIRE_H

#include "base/bytes.h"
#include "base/service.h"

#include <quiesce/quiesce.h>

#define METHOD_PUT "qs.cache.1.put"
#define METHOD_EXISTS "qs.cache.1.exists"
#define METHOD_DELETE "qs.cache.1.delete"
#define METHOD_LEASE "qs.cache.1.lease"
#define METHOD_RENEW "qs.cache.1.renew"
#define METHOD_RELEASE "qs.cache.1.release"
#define METHOD_STAT "qs.cache.1.stat"

/* For a node's heartbeats: empty messages that no receive waits for. */
#define SPACE_NODE_HEARTBEAT (QS_USER_SPACES + 3)

#define CALL_MAX_BLOCKS 4096
#define CALL_MAX_KEYS_BYTES                                                                        \
    (1 + QS_MAX_NAMESPACE_BYTES + CALL_MAX_BLOCKS * (9 + QS_MAX_BLOCK_KEY_BYTES))
#define HEADER_BYTES 24
#define PUT_HEADER_BYTES (HEADER_BYTES + QS_GRANT_BYTES)
#define ANSWER_BYTES(count) (QS_GRANT_BYTES + 8 * (size_t)(count))
/* A block's status when one grant cannot hold it too: ask again. */
#define STATUS_DEFERRED QS_BUSY
/* The words of qs_cache_stats, after its first. */
#define STAT_WORDS (sizeof(qs_cache_stats) / 8 - 1)

struct call_header {
    uint64_t lease_id;
    uint64_t lease_ns;
    uint64_t count;
};

struct name {
    const uint8_t *bytes;
    size_t size;
};

struct key {
    struct name space;
    struct name name;
    uint64_t digest; /* The same in every process, so that a directory can hold it. */
};

/* Walks a request's attachment. */
struct key_reader {
    const uint8_t *at;
    const uint8_t *end;
    bool has_sizes;
    uint64_t seed;
    struct key key;
    uint64_t size;
};

uint64_t space_seed(struct name space);
uint64_t key_digest(uint64_t seed, struct name name);
uint8_t *name_encode(struct name name, uint8_t *bytes);
void call_header_encode(const struct call_header *header, uint8_t *bytes);
/* Checks the whole request, so that key_reader_next() cannot fail for its count of keys. */
qs_status call_header_decode(const qs_incoming *call, bool is_put, struct call_header *header,
                             struct key_reader *keys);
void key_reader_next(struct key_reader *keys);
void stats_encode(const qs_cache_stats *stats, uint8_t *bytes);
/* Adds as many words as both sides know. */
void stats_add_encoded(qs_cache_stats *stats, const uint8_t *bytes, size_t size);

static inline void answer_set(uint8_t *answer, size_t index, qs_status status, uint64_t size)
{
    wire_store(answer + ANSWER_BYTES(index), (uint64_t)-status << 32 | size);
}

static inline qs_status answer_status(const uint8_t *answer, size_t index)
{
    return status_from_code(wire_load(answer + ANSWER_BYTES(index)) >> 32);
}

static inline uint64_t answer_size(const uint8_t *answer, size_t index)
{
    return (uint32_t)wire_load(answer + ANSWER_BYTES(index));
}

#endif
