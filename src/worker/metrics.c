/* A worker's figures on a page of metrics. */
#include "base/metrics.h"
#include "worker/worker.h"

static const qs_figure figures[] = {
    FIGURE_TOTAL(qs_worker_stats, completions, "Operations that ended"),
    FIGURE_TOTAL(qs_worker_stats, timed_out, "Operations that ended by their deadlines"),
    FIGURE_TOTAL(qs_worker_stats, cancelled, "Operations that ended by a cancel"),
    FIGURE_TOTAL(qs_worker_stats, slices, "Slices of transfers that this side issued"),
    FIGURE_TOTAL(qs_worker_stats, lane_failures, "Working lanes that were lost"),
    FIGURE_TOTAL(qs_worker_stats, forced_fences, "Lanes that a fence destroyed"),
    FIGURE_TOTAL(qs_worker_stats, replayed_bytes, "Messages sent again on another lane"),
    FIGURE_TOTAL(qs_worker_stats, refused_lanes, "Connections that were turned away"),
    FIGURE_TOTAL(qs_worker_stats, evictions, "Peers that made room for others"),
    FIGURE_TOTAL(qs_worker_stats, sleeps, "Times that the worker went to sleep"),
    FIGURE_TOTAL(qs_worker_stats, unwanted, "Messages that nothing waited for"),
    FIGURE_AMOUNT(qs_worker_stats, operations, "Pending operations and grants"),
    FIGURE_AMOUNT(qs_worker_stats, peers, "Peers"),
    FIGURE_AMOUNT(qs_worker_stats, lanes, "Lanes"),
    FIGURE_AMOUNT(qs_worker_stats, unexpected_bytes, "Memory of messages that wait for a receive"),
    FIGURE_AMOUNT(qs_worker_stats, pool_used_bytes, "Memory taken from the pool"),
    /* Prometheus keeps names that end in "_count" for histograms. */
    {"unexpected_messages", "Messages that wait for a receive",
     offsetof(qs_worker_stats, unexpected_count)},
    FIGURE_TOTAL(qs_worker_stats, refused_keys, "Connections whose ends had different keys"),
    FIGURE_TOTAL(qs_worker_stats, damaged_lanes, "Lanes on which TLS found damage"),
    {"sent_bytes", "Bytes that this side sent or wrote", offsetof(qs_worker_stats, bytes_sent), 1},
    {"received_bytes", "Bytes that this side received or read",
     offsetof(qs_worker_stats, bytes_received), 1},
    {0},
};

qs_status qs_metrics_add_worker(qs_metrics *metrics, const qs_worker *worker)
{
    qs_worker_stats stats = QS_INIT(qs_worker_stats);
    qs_status status = metrics ? qs_worker_query(worker, &stats) : fail_null("the metrics");

    if (status != QS_OK)
        return status;
    metrics_add_figures(metrics, "transport", figures, &stats);
    metrics_add_failures(metrics, "quiesce_transport_failures_total", "Operations that failed",
                         NULL, worker->failures);
    return metrics_status(metrics);
}
