/* A node's figures by name, and on a page of metrics. */
#include "base/metrics.h"
#include "services/cache/node/server.h"

static const qs_figure figures[] = {
    FIGURE_AMOUNT(qs_cache_stats, nodes, "Nodes that these figures cover"),
    FIGURE_AMOUNT(qs_cache_stats, unreachable_nodes, "Nodes in the directory that gave none"),
    FIGURE_AMOUNT(qs_cache_stats, listed_nodes, "Nodes that a directory lists"),
    FIGURE_AMOUNT(qs_cache_stats, workers, "Threads that serve"),
    FIGURE_AMOUNT(qs_cache_stats, memory_bytes, "The limit on memory for blocks"),
    FIGURE_AMOUNT(qs_cache_stats, blocks, "Blocks that can be fetched"),
    FIGURE_AMOUNT(qs_cache_stats, bytes, "The size of the blocks that can be fetched"),
    FIGURE_AMOUNT(qs_cache_stats, indexed_blocks, "Blocks that have an entry in the directory"),
    FIGURE_AMOUNT(qs_cache_stats, disk_size_bytes, "The size of the disk's file"),
    FIGURE_AMOUNT(qs_cache_stats, disk_blocks, "Blocks that are on disk"),
    FIGURE_AMOUNT(qs_cache_stats, disk_bytes, "The size of the blocks that are on disk"),
    FIGURE_AMOUNT(qs_cache_stats, leases, "Leases that are held"),
    FIGURE_AMOUNT(qs_cache_stats, held_bytes, "Memory that leases, puts and the disk hold"),
    FIGURE_TOTAL(qs_cache_stats, hits, "Blocks that a fetch or a pin found"),
    FIGURE_TOTAL(qs_cache_stats, misses, "Blocks that a fetch or a pin did not find"),
    FIGURE_TOTAL(qs_cache_stats, unreachable, "Blocks not found while their node was down"),
    FIGURE_TOTAL(qs_cache_stats, puts, "Blocks that were stored"),
    FIGURE_TOTAL(qs_cache_stats, evictions, "Blocks that left memory to make room"),
    FIGURE_TOTAL(qs_cache_stats, disk_hits, "Blocks that came back from disk"),
    FIGURE_TOTAL(qs_cache_stats, disk_writes, "Blocks that went to disk"),
    FIGURE_TOTAL(qs_cache_stats, disk_drops, "Evicted blocks that did not go to disk"),
    FIGURE_TOTAL(qs_cache_stats, disk_errors, "Blocks that the disk failed to take or give back"),
    FIGURE_TOTAL(qs_cache_stats, expired_leases, "Leases that lapsed"),
    FIGURE_TOTAL(qs_cache_stats, directory_failures, "Requests to the directory that failed"),
    FIGURE_TOTAL(qs_cache_stats, hit_bytes, "The size of the blocks that a fetch or a pin found"),
    FIGURE_TOTAL(qs_cache_stats, put_bytes, "The size of the blocks that were stored"),
    {0},
};

const qs_figure *qs_cache_figure(unsigned index)
{
    return index < COUNT_OF(figures) - 1 ? &figures[index] : NULL;
}

qs_status qs_metrics_add_cache_server(qs_metrics *metrics, qs_cache_server *server)
{
    if (!metrics || !server)
        return fail_null(metrics ? "the server" : "the metrics");
    const qs_cache_stats stats = node_figures(server);
    metrics_add_figures(metrics, "cache", figures, &stats);
    return server->calls ? qs_metrics_add_server(metrics, server->calls) : metrics_status(metrics);
}
