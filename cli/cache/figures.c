#include "cache/figures.h"

#include "common/output.h"

#include <stdio.h>
#include <string.h>

#define CACHE(field) #field, offsetof(qs_cache_stats, field)
#define WORKER(field) #field, offsetof(qs_worker_stats, field)
#define TOTAL true
#define AMOUNT false

const struct figure cache_figures[] = {
    {CACHE(nodes), AMOUNT, QUANTITY_COUNT, "Nodes that these figures cover"},
    {CACHE(unreachable_nodes), AMOUNT, QUANTITY_COUNT, "Nodes in the directory that gave none"},
    {CACHE(listed_nodes), AMOUNT, QUANTITY_COUNT, "Nodes that a directory lists"},
    {CACHE(workers), AMOUNT, QUANTITY_COUNT, "Threads that serve"},
    {CACHE(memory_bytes), AMOUNT, QUANTITY_SIZE, "The limit on memory for blocks"},
    {CACHE(blocks), AMOUNT, QUANTITY_COUNT, "Blocks that can be fetched"},
    {CACHE(bytes), AMOUNT, QUANTITY_SIZE, "The size of the blocks that can be fetched"},
    {CACHE(indexed_blocks), AMOUNT, QUANTITY_COUNT, "Blocks that have an entry in the directory"},
    {CACHE(disk_size_bytes), AMOUNT, QUANTITY_SIZE, "The size of the disk's file"},
    {CACHE(disk_blocks), AMOUNT, QUANTITY_COUNT, "Blocks that are on disk"},
    {CACHE(disk_bytes), AMOUNT, QUANTITY_SIZE, "The size of the blocks that are on disk"},
    {CACHE(leases), AMOUNT, QUANTITY_COUNT, "Leases that are held"},
    {CACHE(held_bytes), AMOUNT, QUANTITY_SIZE, "Memory that leases, puts and the disk hold"},
    {CACHE(hits), TOTAL, QUANTITY_COUNT, "Blocks that a fetch or a pin found"},
    {CACHE(misses), TOTAL, QUANTITY_COUNT, "Blocks that a fetch or a pin did not find"},
    {CACHE(unreachable), TOTAL, QUANTITY_COUNT, "Blocks not found while their node was down"},
    {CACHE(puts), TOTAL, QUANTITY_COUNT, "Blocks that were stored"},
    {CACHE(evictions), TOTAL, QUANTITY_COUNT, "Blocks that left memory to make room"},
    {CACHE(disk_hits), TOTAL, QUANTITY_COUNT, "Blocks that came back from disk"},
    {CACHE(disk_writes), TOTAL, QUANTITY_COUNT, "Blocks that went to disk"},
    {CACHE(disk_drops), TOTAL, QUANTITY_COUNT, "Evicted blocks that did not go to disk"},
    {CACHE(disk_errors), TOTAL, QUANTITY_COUNT, "Blocks that the disk failed to take or give back"},
    {CACHE(expired_leases), TOTAL, QUANTITY_COUNT, "Leases that lapsed"},
    {CACHE(directory_failures), TOTAL, QUANTITY_COUNT, "Requests to the directory that failed"},
    {0},
};

const struct figure transport_figures[] = {
    {WORKER(completions), TOTAL, QUANTITY_COUNT, "Operations that ended"},
    {WORKER(timed_out), TOTAL, QUANTITY_COUNT, "Operations that ended by their deadlines"},
    {WORKER(cancelled), TOTAL, QUANTITY_COUNT, "Operations that ended by a cancel"},
    {WORKER(slices), TOTAL, QUANTITY_COUNT, "Slices of transfers that this side issued"},
    {WORKER(lane_failures), TOTAL, QUANTITY_COUNT, "Working lanes that were lost"},
    {WORKER(forced_fences), TOTAL, QUANTITY_COUNT, "Lanes that a fence destroyed"},
    {WORKER(replayed_bytes), TOTAL, QUANTITY_SIZE, "Messages sent again on another lane"},
    {WORKER(refused_lanes), TOTAL, QUANTITY_COUNT, "Connections that were turned away"},
    {WORKER(evictions), TOTAL, QUANTITY_COUNT, "Peers that made room for others"},
    {WORKER(sleeps), TOTAL, QUANTITY_COUNT, "Times that the worker went to sleep"},
    {WORKER(unwanted), TOTAL, QUANTITY_COUNT, "Messages that nothing waited for"},
    {WORKER(operations), AMOUNT, QUANTITY_COUNT, "Pending operations and grants"},
    {WORKER(peers), AMOUNT, QUANTITY_COUNT, "Peers"},
    {WORKER(lanes), AMOUNT, QUANTITY_COUNT, "Lanes"},
    {WORKER(unexpected_bytes), AMOUNT, QUANTITY_SIZE, "Memory of messages that wait for a receive"},
    {WORKER(pool_used_bytes), AMOUNT, QUANTITY_SIZE, "Memory taken from the pool"},
    /* Prometheus keeps names that end in "_count" for histograms. */
    {"unexpected_messages", offsetof(qs_worker_stats, unexpected_count), AMOUNT, QUANTITY_COUNT,
     "Messages that wait for a receive"},
    {0},
};

uint64_t figure_value(const struct figure *figure, const void *stats)
{
    uint64_t value = 0;

    memcpy(&value, (const char *)stats + figure->offset, sizeof value);
    return value;
}

void figures_add(const struct figure *figure, void *sums, const void *stats)
{
    for (; figure->name; figure++) {
        uint64_t sum = figure_value(figure, sums) + figure_value(figure, stats);

        memcpy((char *)sums + figure->offset, &sum, sizeof sum);
    }
}

static bool print_as_json(const qs_cache_stats *stats)
{
    cJSON *object = cJSON_CreateObject();

    for (const struct figure *figure = cache_figures; figure->name; figure++) {
        cJSON_AddNumberToObject(object, figure->name, (double)figure_value(figure, stats));
    }
    return print_json(object);
}

bool print_cache_stats(const qs_cache_stats *stats, bool as_json)
{
    if (as_json) {
        return print_as_json(stats);
    }
    for (const struct figure *figure = cache_figures; figure->name; figure++) {
        printf("%-18s %12s  %s\n", figure->name,
               format_quantity(figure->quantity, figure_value(figure, stats)).text, figure->help);
    }
    return true;
}
