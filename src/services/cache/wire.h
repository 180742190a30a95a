/*
 * The calls between a client and a node. Numbers are little-endian words of 8 bytes.
 *
 * Every call's body is a header and then, for a put, the client's grant of all its blocks' bytes in
 * order. Its attachment is the namespace and then the keys. Each name is a byte for its size and
 * then its bytes, and in a put each key is followed by the block's size.
 *
 * A response starts with room for a grant of the blocks that were found, in order, and the node's
 * state. Then it has a word for each block: its size, with its negated status in the upper half. A
 * failed call's code is a negated status.
 */
#ifndef SERVICES_CACHE_WIRE_H
#define SERVICES_CACHE_WIRE_H

#include "base/bytes.h"
#include "base/service.h"

#include <quiesce/quiesce.h>

#define METHOD_PUT "qs.cache.2.put"
#define METHOD_EXISTS "qs.cache.2.exists"
#define METHOD_DELETE "qs.cache.2.delete"
#define METHOD_LEASE "qs.cache.2.lease"
#define METHOD_RENEW "qs.cache.2.renew"
#define METHOD_RELEASE "qs.cache.2.release"
#define METHOD_STAT "qs.cache.2.stat"

/* For a node's heartbeats: empty messages that no receive waits for. */
#define SPACE_NODE_HEARTBEAT (QS_USER_SPACES + 3)

#define CALL_MAX_BLOCKS 4096
#define CALL_MAX_KEYS_BYTES                                                                        \
    (1 + QS_MAX_NAMESPACE_BYTES + CALL_MAX_BLOCKS * (9 + QS_MAX_BLOCK_KEY_BYTES))
#define HEADER_BYTES 56
#define PUT_HEADER_BYTES (HEADER_BYTES + QS_GRANT_BYTES)
#define ANSWER_BYTES(count) (QS_GRANT_BYTES + 16 + 8 * (size_t)(count))
/* A block's status while it comes from the disk, or if the grant cannot hold it too: ask again. */
#define STATUS_DEFERRED QS_BUSY
/* The words of qs_cache_stats, after its first. */
#define STAT_WORDS (sizeof(qs_cache_stats) / 8 - 1)

enum call_flags {
    /* The client has a directory, and so would rather be refused than wait for this node. */
    CALL_HAS_DIRECTORY = 1 << 0,
    /* Another node is asked next, so what this one lacks is no miss yet. */
    CALL_HAS_FALLBACK = 1 << 1,
    /* A node that may have these blocks is out of reach. */
    CALL_STANDS_IN = 1 << 2,
    /* A put: its blocks have copies, so the directory is told of them even at their home. */
    CALL_HAS_COPIES = 1 << 3
};

/* The blocks that a batch has sent to the same worker in earlier calls. All zeros if none. */
struct earlier_blocks {
    uint64_t last_digest;
    uint64_t bytes; /* These two are for a put, which must not evict them. */
    uint64_t blocks;
};

struct call_header {
    uint64_t lease_id;
    uint64_t lease_ns;
    uint64_t count;
    uint32_t flags;
    /*
     * Unless it is zero, how many workers the client split its keys for. A node that has another
     * number answers with its state alone.
     */
    uint32_t worker_count;
    struct earlier_blocks earlier;
};

/* What a node's worker says of itself in each answer. */
struct node_state {
    uint64_t worker_count;
    /*
     * How long ago the block that it would lose next was used. QS_FOREVER if it has room, and zero
     * if it cannot say, as with a disk.
     */
    uint64_t horizon_ns;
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
void node_state_encode(const struct node_state *state, uint8_t *answer);
struct node_state node_state_decode(const uint8_t *answer);
void stats_encode(const qs_cache_stats *stats, uint8_t *bytes);
/* Adds as many words as both sides know. */
void stats_add_encoded(qs_cache_stats *stats, const uint8_t *bytes, size_t size);
void stats_add(qs_cache_stats *stats, const qs_cache_stats *more);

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
