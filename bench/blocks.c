/*
 * Times puts and fetches of a set of blocks, in a cache or in Redis. bench/mooncake_side.py takes
 * the same orders and does the same work around the timed part, so change the two together.
 */
#include "blocks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MIB (1024.0 * 1024)
#define MAX_ROUNDS 1000
#define SPARE_POOL_BYTES (UINT64_C(16) << 20)

static const char usage[] =
    "Usage: quiesce-blocks cache|redis ADDRESS BLOCKS BYTES\n"
    "Redis's ADDRESS is a port on loopback, or the absolute path of a socket. BYTES is a multiple\n"
    "of 8. Each line of input is answered with its rate, in JSON:\n"
    "  put ROUNDS DEPTH      stores the blocks under new keys, after it has deleted the old\n"
    "  fetch ROUNDS DEPTH    fetches those that were last put\n"
    "Two batches of DEPTH blocks are under way at a time.\n";

static const struct store *store;
/* How many times the blocks have been put. It is in each key, and in each block's first word. */
static uint64_t generation;

static void prepare(struct plan *plan)
{
    size_t span = plan->count * plan->size;
    void *memory = NULL;

    must(qs_worker_open(&QS_WORKER_OPTIONS(.pool_bytes = span + SPARE_POOL_BYTES,
                                           .timeout_ns = 100 * QS_SECOND),
                        &plan->worker),
         "open a worker");
    must(qs_alloc(plan->worker, span, &memory), "allocate");
    plan->memory = memory;
    plan->keys = allocate(plan->count, KEY_BYTES);
    for (size_t index = 0; index < span / sizeof(uint64_t); index++)
        ((uint64_t *)memory)[index] = index + 1;
    store->connect(plan);
}

static uint64_t *words_of(const struct plan *plan, size_t block)
{
    return (uint64_t *)(void *)(plan->memory + block * plan->size);
}

static void check(const struct plan *plan)
{
    size_t count = plan->size / sizeof(uint64_t);
    uint64_t wrong_bits = 0;

    for (size_t block = 0; block < plan->count; block++) {
        const uint64_t *words = words_of(plan, block);

        wrong_bits |= words[0] ^ generation;
        for (size_t index = 1; index < count; index++)
            wrong_bits |= words[index] ^ (block * count + index + 1);
    }
    if (wrong_bits)
        die("trust the result", "a fetched byte is wrong");
}

/* Acts on every block, and gives the seconds that it took. */
static double run_round(const struct plan *plan, enum action action)
{
    uint64_t start_ns = qs_now_ns();

    store->start(plan, action, 0, plan->depth);
    for (size_t first = 0; first < plan->count; first += plan->depth) {
        size_t next = first + plan->depth;

        if (next < plan->count)
            store->start(plan, action, next, MIN(plan->depth, plan->count - next));
        store->finish(plan, action, first, MIN(plan->depth, plan->count - first));
    }
    return (double)(qs_now_ns() - start_ns) / (double)QS_SECOND;
}

static void renew_blocks(const struct plan *plan)
{
    if (generation > 0)
        run_round(plan, DELETE);
    generation++;
    for (size_t block = 0; block < plan->count; block++) {
        snprintf(plan->keys[block], KEY_BYTES, "%d:%zu:%zu", getpid(), (size_t)generation, block);
        words_of(plan, block)[0] = generation;
    }
}

static void time_fetches(const struct plan *plan, double *times_s, size_t rounds)
{
    memset(plan->memory, 0, plan->count * plan->size);
    for (size_t round = 0; round < rounds; round++)
        times_s[round] = run_round(plan, FETCH);
    check(plan);
}

static void time_puts(const struct plan *plan, double *times_s, size_t rounds)
{
    double unused_s;

    for (size_t round = 0; round < rounds; round++) {
        renew_blocks(plan);
        times_s[round] = run_round(plan, PUT);
    }
    time_fetches(plan, &unused_s, 1);
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

static void obey(struct plan *plan, const struct order *order)
{
    static double times_s[MAX_ROUNDS];
    size_t rounds = number(order->words[1], MAX_ROUNDS);

    plan->depth = number(order->words[2], plan->count);
    if (strcmp(order->words[0], "put") == 0)
        time_puts(plan, times_s, rounds);
    else if (strcmp(order->words[0], "fetch") == 0 && generation > 0)
        time_fetches(plan, times_s, rounds);
    else
        die(order->words[0], "give put, or fetch after a put");
    qsort(times_s, rounds, sizeof *times_s, by_value);
    double median_s = (times_s[(rounds - 1) / 2] + times_s[rounds / 2]) / 2;
    printf("{\"mib_per_s\": %.3f}\n", (double)(plan->count * plan->size) / MIB / median_s);
}

int main(int count, char **words)
{
    struct order order;

    if (count == 5 && strcmp(words[1], "cache") == 0)
        store = &cache_store;
    if (count == 5 && strcmp(words[1], "redis") == 0)
        store = &redis_store;
    if (!store || number(words[4], QS_MAX_BLOCK_BYTES) % sizeof(uint64_t) != 0) {
        fputs(usage, stderr);
        return 2;
    }
    struct plan plan = {.address = words[2],
                        .count = number(words[3], QS_MAX_BLOCKS),
                        .size = number(words[4], QS_MAX_BLOCK_BYTES)};

    prepare(&plan);
    while (read_order(&order))
        obey(&plan, &order);
    must(qs_worker_close(plan.worker), "close the worker");
    free(plan.keys);
    return 0;
}
