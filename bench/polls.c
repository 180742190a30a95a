/* Loads a node of very many small blocks, and reports its longest qs_poll() under each load. */
#include "polls.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SMALL_BYTES 64
#define BATCH_BLOCKS 4096
#define BATCH_BYTES ((size_t)BATCH_BLOCKS * SMALL_BYTES)
#define MEMORY_BYTES ((size_t)64 << 20)

static const char usage[] =
    "Usage: quiesce-polls ADDRESS BLOCKS CORE [DIRECTORY]\n"
    "Runs a node on CORE, with room for BLOCKS blocks of 64 bytes. Each line of input is answered\n"
    "in JSON, with the longest polls since the last answer:\n"
    "  put COUNT BYTES    stores new blocks, of a multiple of 8 bytes up to 64 MiB\n"
    "  fetch COUNT        fetches at random among the last BLOCKS blocks of 64 bytes\n"
    "  look               counts the blocks of a sample that the node has and DIRECTORY lacks\n";

typedef qs_status cache_call(qs_cache *, const qs_batch *, const qs_op_options *, qs_op *);

/* Small blocks are numbered in the order of their puts. Each word of a block is its number. */
struct key {
    uint64_t size;
    uint64_t number;
};

static struct {
    qs_worker *worker;
    qs_cache *node;
    qs_cache *directory;
    uint64_t capacity;
    uint64_t small_count;
    uint64_t other_count;
    uint64_t *memory;
    struct key keys[BATCH_BLOCKS];
    qs_range ranges[BATCH_BLOCKS];
    qs_block blocks[BATCH_BLOCKS];
} client;

/* Makes a block of the next batch, and gives its words. */
static uint64_t *set_block(size_t index, struct key key)
{
    uint64_t *words = client.memory + index * key.size / sizeof(uint64_t);

    client.keys[index] = key;
    client.ranges[index] = (qs_range){words, key.size};
    client.blocks[index] = (qs_block){&client.keys[index], sizeof key, &client.ranges[index], 1};
    return words;
}

static qs_status run_batch(cache_call *call, qs_cache *cache, size_t count, qs_event *event)
{
    qs_op op;

    must(call(cache, &QS_BATCH(.blocks = client.blocks, .count = count), NULL, &op),
         "start a batch");
    return qs_await(client.worker, op, event);
}

static void put(size_t total, size_t size)
{
    uint64_t *next_number = size == SMALL_BYTES ? &client.small_count : &client.other_count;
    size_t most = MAX(1, MIN(BATCH_BYTES / size, BATCH_BLOCKS));
    qs_event event;

    if (size % sizeof(uint64_t) != 0)
        die("put", "the size is not a multiple of 8");
    for (size_t done = 0; done < total; done += most) {
        size_t count = MIN(most, total - done);

        for (size_t index = 0; index < count; index++) {
            struct key key = {size, (*next_number)++};
            uint64_t *words = set_block(index, key);

            for (size_t word = 0; word < size / sizeof(uint64_t); word++)
                words[word] = key.number;
        }
        must(run_batch(qs_cache_put, client.node, count, &event), "put");
        if (event.size != count)
            die("put", "some keys were not new");
    }
}

static void choose_at_random(size_t count)
{
    uint64_t recent = MIN(client.small_count, client.capacity);

    if (recent == 0)
        die("choose blocks", "none of 64 bytes has been put");
    for (size_t index = 0; index < count; index++) {
        uint64_t age = (uint64_t)random() % recent;

        set_block(index, (struct key){SMALL_BYTES, client.small_count - 1 - age});
    }
}

static void check_block(size_t index)
{
    const uint64_t *words = client.ranges[index].address;

    for (size_t word = 0; word < SMALL_BYTES / sizeof(uint64_t); word++) {
        if (words[word] != client.keys[index].number)
            die("trust the result", "a fetched byte is wrong");
    }
}

/* Gives the number of hits. The other blocks have been evicted. */
static uint64_t fetch(size_t total)
{
    uint64_t hits = 0;
    qs_event event;

    for (size_t done = 0; done < total; done += BATCH_BLOCKS) {
        size_t count = MIN(BATCH_BLOCKS, total - done);

        choose_at_random(count);
        memset(client.memory, 0xFF, BATCH_BYTES);
        must(run_batch(qs_cache_fetch, client.node, count, &event), "fetch");
        for (size_t index = 0; index < count; index++) {
            if (client.blocks[index].status == QS_OK)
                check_block(index);
        }
        hits += event.size;
    }
    return hits;
}

/* A directory that is too busy to answer lacks them all. */
static uint64_t count_unlisted(void)
{
    qs_event held;
    qs_event listed;

    choose_at_random(BATCH_BLOCKS);
    must(run_batch(qs_cache_exists, client.node, BATCH_BLOCKS, &held), "ask the node");
    if (run_batch(qs_cache_exists, client.directory, BATCH_BLOCKS, &listed) != QS_OK)
        return held.size;
    return held.size - MIN(listed.size, held.size);
}

static void obey(const struct order *order)
{
    const char *verb = order->words[0];

    if (strcmp(verb, "put") == 0) {
        put(number(order->words[1], UINT32_MAX), number(order->words[2], MEMORY_BYTES));
        printf("{");
    } else if (strcmp(verb, "fetch") == 0) {
        printf("{\"hits\": %" PRIu64 ", ", fetch(number(order->words[1], UINT32_MAX)));
    } else if (strcmp(verb, "look") == 0 && client.directory) {
        printf("{\"unlisted\": %" PRIu64 ", ", count_unlisted());
    } else {
        die(verb, "give put or fetch, or look if there is a directory");
    }
    struct report report = node_report();
    printf("\"polls\": %" PRIu64 ", \"wall_ns\": %" PRIu64 ", \"cpu_ns\": %" PRIu64
           ", \"sleeps\": %" PRIu64 ", \"is_listed\": %d, \"blocks\": %" PRIu64
           ", \"bytes\": %" PRIu64 ", \"evictions\": %" PRIu64 "}\n",
           report.polls, report.longest_wall_ns, report.longest_cpu_ns, report.sleeps,
           report.is_listed, report.stats.blocks, report.stats.bytes, report.stats.evictions);
}

int main(int count, char **words)
{
    struct order order;
    void *memory = NULL;

    if (count != 4 && count != 5) {
        fputs(usage, stderr);
        return 2;
    }
    const char *directory = count == 5 ? words[4] : NULL;
    client.capacity = number(words[2], INT32_MAX);
    node_start(&QS_CACHE_SERVER_OPTIONS(.max_blocks = (uint32_t)client.capacity,
                                        .memory_bytes = client.capacity * SMALL_BYTES,
                                        .directory = directory, .address = words[1]),
               strcmp(words[3], "0") == 0 ? 0 : number(words[3], CPU_SETSIZE - 1));
    must(qs_worker_open(&QS_WORKER_OPTIONS(.timeout_ns = 100 * QS_SECOND), &client.worker),
         "open a worker");
    must(qs_alloc(client.worker, MEMORY_BYTES, &memory), "allocate");
    client.memory = memory;
    /* The load goes to the node's own address, so that it goes on while the directory is down. */
    must(qs_cache_open(client.worker, words[1], NULL, &client.node), "open the cache");
    if (directory)
        must(qs_cache_open(client.worker, directory, NULL, &client.directory), "open the cache");
    while (read_order(&order))
        obey(&order);
    must(qs_worker_close(client.worker), "close the worker");
    node_stop();
    return 0;
}
