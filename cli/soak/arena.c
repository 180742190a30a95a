#include "soak/arena.h"

#include "common/output.h"
#include "common/rng.h"
#include "soak/tally.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BUFFERS 96
/** At least this many buffers stay unused, so that a late write has time to hit a canary. */
#define LEAST_RESTING 24
#define MAX_GAP_BYTES 256
#define BUFFER_BYTES (MAX_PAYLOAD_BYTES + 4 * KIB)
#define PATTERNS MIB

_Static_assert(BUFFER_BYTES > MAX_PAYLOAD_BYTES + MAX_LOAN_RANGES * MAX_GAP_BYTES, "gaps fit");

enum memory {
    MEMORY_POOL,
    MEMORY_REGISTERED,
    MEMORY_HEAP,
    MEMORY_KINDS
};

struct buffer {
    uint8_t *bytes;
    enum memory memory;
};

static const char *const memory_names[MEMORY_KINDS] = {"pool", "registered", "heap"};

static struct {
    struct buffer buffers[BUFFERS];
    struct buffer *queue[BUFFERS]; /**< A ring of those at rest, from `first`. */
    size_t first;
    size_t resting;
    uint8_t canary;
    uint8_t noise[PATTERNS + MAX_PAYLOAD_BYTES]; /**< A pattern is a stretch of this. */
} arena;

static bool allocate(qs_worker *worker, struct buffer *buffer)
{
    void *bytes = NULL;
    qs_region region;

    if (buffer->memory == MEMORY_POOL) {
        qs_status status = qs_alloc(worker, BUFFER_BYTES, &bytes);
        buffer->bytes = bytes;
        return status == QS_OK || fail_refused();
    }
    buffer->bytes = malloc(BUFFER_BYTES);
    if (!buffer->bytes) {
        return fail_system(ENOMEM, "allocate", "the buffers");
    }
    return buffer->memory == MEMORY_HEAP ||
           qs_register(worker, buffer->bytes, BUFFER_BYTES, NULL, &region) == QS_OK ||
           fail_refused();
}

static void put_to_rest(struct buffer *buffer)
{
    arena.queue[(arena.first + arena.resting++) % BUFFERS] = buffer;
}

bool arena_open(qs_worker *worker, uint8_t canary)
{
    uint64_t rng = 0;

    for (size_t index = 0; index < sizeof arena.noise; index++) {
        arena.noise[index] = (uint8_t)rng_next(&rng);
    }
    arena.canary = canary;
    for (size_t index = 0; index < BUFFERS; index++) {
        struct buffer *buffer = &arena.buffers[index];
        buffer->memory = (enum memory)(index % MEMORY_KINDS);
        if (!allocate(worker, buffer) || !buffer->bytes) {
            return false;
        }
        memset(buffer->bytes, canary, BUFFER_BYTES);
        put_to_rest(buffer);
    }
    return true;
}

void arena_close(void)
{
    for (size_t index = 0; index < BUFFERS; index++) {
        if (arena.buffers[index].memory != MEMORY_POOL) {
            free(arena.buffers[index].bytes);
        }
    }
}

static void check_canaries(const struct buffer *buffer)
{
    uint8_t *bytes = buffer->bytes;
    size_t offset = 0;

    if (bytes[0] == arena.canary && memcmp(bytes, bytes + 1, BUFFER_BYTES - 1) == 0) {
        return;
    }
    while (offset < BUFFER_BYTES && bytes[offset] == arena.canary) {
        offset++;
    }
    tally_find(COUNT_LATE_WRITES, 1, "byte %zu of a %s buffer changed while no operation had it",
               offset, memory_names[buffer->memory]);
    memset(bytes, arena.canary, BUFFER_BYTES);
}

void arena_sweep(void)
{
    for (size_t index = 0; index < arena.resting; index++) {
        check_canaries(arena.queue[(arena.first + index) % BUFFERS]);
    }
}

bool arena_can_lend(void)
{
    return arena.resting > LEAST_RESTING;
}

void arena_lend(struct loan *loan, size_t size, uint64_t *rng)
{
    size_t most = rng_one_in(rng, 3) ? 2 + rng_below(rng, MAX_LOAN_RANGES - 1) : 1;

    *loan = (struct loan){.buffer = arena.queue[arena.first]};
    arena.first = (arena.first + 1) % BUFFERS;
    arena.resting--;
    check_canaries(loan->buffer);

    uint8_t *next = loan->buffer->bytes;
    do {
        size_t part = loan->count + 1 == most || !size ? size : rng_spread(rng, size, 12);
        next += rng_below(rng, MAX_GAP_BYTES);
        loan->ranges[loan->count++] = (qs_range){next, part};
        next += part;
        size -= part;
    } while (size);
}

void arena_take_back(struct loan *loan, size_t used_bytes)
{
    if (!loan->buffer) {
        return;
    }
    for (size_t index = 0; index < loan->count; index++) {
        size_t part = MIN(used_bytes, loan->ranges[index].size);
        memset(loan->ranges[index].address, arena.canary, part);
        used_bytes -= part;
    }
    put_to_rest(loan->buffer);
    *loan = (struct loan){0};
}

const uint8_t *pattern_of(uint64_t key)
{
    return arena.noise + rng_below(&key, PATTERNS);
}

void loan_fill(const struct loan *loan, const uint8_t *pattern)
{
    for (size_t index = 0; index < loan->count; index++) {
        memcpy(loan->ranges[index].address, pattern, loan->ranges[index].size);
        pattern += loan->ranges[index].size;
    }
}

static bool is_mix(const uint8_t *bytes, size_t size, const uint8_t *one, const uint8_t *other)
{
    if (memcmp(bytes, one, size) == 0) {
        return true;
    }
    for (size_t index = 0; index < size; index++) {
        if (bytes[index] != one[index] && bytes[index] != other[index]) {
            return false;
        }
    }
    return true;
}

bool loan_holds(const struct loan *loan, size_t size, const uint8_t *pattern,
                const uint8_t *alternative)
{
    size_t offset = 0;

    for (size_t index = 0; index < loan->count; index++) {
        size_t part = MIN(size - offset, loan->ranges[index].size);
        if (!is_mix(loan->ranges[index].address, part, pattern + offset, alternative + offset)) {
            return false;
        }
        offset += part;
    }
    return true;
}
