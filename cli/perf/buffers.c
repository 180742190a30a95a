#include "perf/buffers.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PAGE_BYTES 4096

static bool is_two_way(const struct plan *plan)
{
    return plan->test == TEST_LATENCY || plan->test == TEST_RPC;
}

static bool gives_data(const struct plan *plan, enum side side)
{
    return is_two_way(plan) || (plan->test == TEST_READ) == (side == SIDE_SERVER);
}

static bool takes_data(const struct plan *plan, enum side side)
{
    return is_two_way(plan) || !gives_data(plan, side);
}

static size_t in_whole_pages(size_t size)
{
    return (MAX(size, 1) + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

/** Differs from place to place, and has no zero byte. */
static uint64_t pattern_at(size_t offset)
{
    uint64_t word = (offset + 1) * UINT64_C(0x9E3779B97F4A7C15);

    return htole64((word ^ word >> 29) | UINT64_C(0x0101010101010101));
}

uint64_t buffers_cost(const struct plan *plan, enum side side)
{
    return in_whole_pages(plan_span(plan)) *
           (gives_data(plan, side) && takes_data(plan, side) ? 2 : 1);
}

static const char *allocate(const struct buffers *buffers, qs_worker *worker, uint8_t **bytes)
{
    size_t size = in_whole_pages(buffers->span);
    void *memory = NULL;

    if (buffers->on_heap) {
        *bytes = aligned_alloc(PAGE_BYTES, size);
        return *bytes ? NULL : "out of memory; lower --size or --working-set";
    }
    if (qs_alloc(worker, size, &memory) != QS_OK) {
        return qs_last_error();
    }
    *bytes = memory;
    return NULL;
}

const char *buffers_open(struct buffers *buffers, qs_worker *worker, const struct plan *plan,
                         enum side side)
{
    *buffers = (struct buffers){
        .size = plan->size,
        .span = plan_span(plan),
        .on_heap = plan->memory == MEMORY_HEAP,
    };
    if (gives_data(plan, side)) {
        const char *failure = allocate(buffers, worker, &buffers->source);
        if (failure) {
            return failure;
        }
        for (size_t offset = 0; offset < buffers->span; offset += sizeof(uint64_t)) {
            uint64_t word = pattern_at(offset);
            memcpy(buffers->source + offset, &word, sizeof word);
        }
    }
    return takes_data(plan, side) ? allocate(buffers, worker, &buffers->destination) : NULL;
}

void buffers_wipe(struct buffers *buffers)
{
    if (buffers->destination) {
        memset(buffers->destination, 0, buffers->span);
    }
}

bool buffers_check(const struct buffers *buffers, uint64_t count)
{
    if (!buffers->destination || buffers->size == 0) {
        return true;
    }
    size_t filled = MIN(count, buffers->span / buffers->size) * buffers->size;
    size_t offset = 0;
    uint64_t word = pattern_at(0);
    while (filled - offset > sizeof word &&
           memcmp(buffers->destination + offset, &word, sizeof word) == 0) {
        offset += sizeof word;
        word = pattern_at(offset);
    }
    return memcmp(buffers->destination + offset, &word, MIN(filled - offset, sizeof word)) == 0;
}

bool buffers_check_counters(const struct buffers *buffers, uint64_t count)
{
    size_t words = buffers->span / sizeof(uint64_t);

    for (size_t index = 0; index < words; index++) {
        uint64_t word = 0;

        memcpy(&word, buffers->destination + index * sizeof word, sizeof word);
        if (word != count / words + (index < count % words)) {
            return false;
        }
    }
    return true;
}

void buffers_close(struct buffers *buffers, qs_worker *worker)
{
    if (buffers->on_heap) {
        free(buffers->source);
        free(buffers->destination);
    } else if (worker) {
        qs_free(worker, buffers->source);
        qs_free(worker, buffers->destination);
    }
}
