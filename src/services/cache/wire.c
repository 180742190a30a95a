#include "services/cache/wire.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t space_seed(struct name space)
{
    return XXH3_64bits(space.bytes, space.size);
}

uint64_t key_digest(uint64_t seed, struct name name)
{
    return XXH3_64bits_withSeed(name.bytes, name.size, seed);
}

uint8_t *name_encode(struct name name, uint8_t *bytes)
{
    *bytes = (uint8_t)name.size;
    copy_bytes(bytes + 1, name.bytes, name.size);
    return bytes + 1 + name.size;
}

void call_header_encode(const struct call_header *header, uint8_t *bytes)
{
    wire_store(bytes, header->lease_id);
    wire_store(bytes + 8, header->lease_ns);
    wire_store(bytes + 16, header->count);
    wire_store(bytes + 24, (uint64_t)header->worker_count << 32 | header->flags);
    wire_store(bytes + 32, header->earlier.last_digest);
    wire_store(bytes + 40, header->earlier.bytes);
    wire_store(bytes + 48, header->earlier.blocks);
}

/* Returns false unless the name, and as many bytes again as `after`, are there. */
static bool take_name(struct key_reader *keys, size_t after, struct name *name)
{
    if (keys->at == keys->end || (size_t)(keys->end - keys->at) < 1 + (size_t)*keys->at + after)
        return false;
    *name = (struct name){keys->at + 1, *keys->at};
    keys->at += 1 + name->size + after;
    return true;
}

static bool take_key(struct key_reader *keys)
{
    if (!take_name(keys, keys->has_sizes ? 8 : 0, &keys->key.name))
        return false;
    keys->size = keys->has_sizes ? wire_load(keys->at - 8) : 1;
    return keys->key.name.size > 0 && keys->size > 0 && keys->size <= QS_MAX_BLOCK_BYTES;
}

static bool open_keys(const qs_incoming *call, uint64_t count, struct key_reader *keys)
{
    if (!call->attachment)
        return count == 0;
    keys->at = call->attachment;
    keys->end = keys->at + call->attachment_size;
    if (count > CALL_MAX_BLOCKS || !take_name(keys, 0, &keys->key.space))
        return false;
    keys->seed = space_seed(keys->key.space);
    struct key_reader trial = *keys;
    while (count > 0 && take_key(&trial))
        count--;
    return count == 0 && trial.at == trial.end;
}

qs_status call_header_decode(const qs_incoming *call, bool is_put, struct call_header *header,
                             struct key_reader *keys)
{
    const uint8_t *body = call->body;

    *keys = (struct key_reader){.has_sizes = is_put};
    if (call->size != (is_put ? PUT_HEADER_BYTES : HEADER_BYTES))
        return QS_BROKEN;
    uint64_t halves = wire_load(body + 24);
    *header =
        (struct call_header){wire_load(body),
                             wire_load(body + 8),
                             wire_load(body + 16),
                             (uint32_t)halves,
                             (uint32_t)(halves >> 32),
                             {wire_load(body + 32), wire_load(body + 40), wire_load(body + 48)}};
    return open_keys(call, header->count, keys) ? QS_OK : QS_BROKEN;
}

void key_reader_next(struct key_reader *keys)
{
    take_key(keys);
    keys->key.digest = key_digest(keys->seed, keys->key.name);
}

void node_state_encode(const struct node_state *state, uint8_t *answer)
{
    wire_store(answer + QS_GRANT_BYTES, state->worker_count);
    wire_store(answer + QS_GRANT_BYTES + 8, state->horizon_ns);
}

struct node_state node_state_decode(const uint8_t *answer)
{
    return (struct node_state){wire_load(answer + QS_GRANT_BYTES),
                               wire_load(answer + QS_GRANT_BYTES + 8)};
}

void stats_encode(const qs_cache_stats *stats, uint8_t *bytes)
{
    uint64_t words[1 + STAT_WORDS];

    memcpy(words, stats, sizeof(words));
    for (size_t i = 0; i < STAT_WORDS; i++)
        wire_store(bytes + 8 * i, words[1 + i]);
}

void stats_add_encoded(qs_cache_stats *stats, const uint8_t *bytes, size_t size)
{
    uint64_t words[1 + STAT_WORDS];

    memcpy(words, stats, sizeof(words));
    for (size_t i = 0; i < min_u64(STAT_WORDS, size / 8); i++)
        words[1 + i] += wire_load(bytes + 8 * i);
    memcpy(stats, words, sizeof(words));
}

void stats_add(qs_cache_stats *stats, const qs_cache_stats *more)
{
    uint8_t bytes[8 * STAT_WORDS];

    stats_encode(more, bytes);
    stats_add_encoded(stats, bytes, sizeof(bytes));
}
