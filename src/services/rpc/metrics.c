/* A server's figures, on a page of metrics. */
#include "services/rpc/server.h"

static const qs_figure figures[] = {
    FIGURE_TOTAL(qs_server_stats, handled, "Calls that reached a handler"),
    FIGURE_TOTAL(qs_server_stats, refused,
                 "Calls that were malformed, too big, for no method or in a drain"),
    FIGURE_TOTAL(qs_server_stats, overloaded, "Calls that were refused as overloaded"),
    FIGURE_TOTAL(qs_server_stats, skipped, "Calls that ended before their turn"),
    FIGURE_TOTAL(qs_server_stats, abandoned, "Calls that ended before their reply had left"),
    FIGURE_AMOUNT(qs_server_stats, calls, "Calls under way"),
    FIGURE_AMOUNT(qs_server_stats, bytes, "Memory that they hold"),
    FIGURE_AMOUNT(qs_server_stats, slow_calls, "Further calls, of slow or frozen callers"),
    FIGURE_AMOUNT(qs_server_stats, slow_bytes, "Memory that those hold"),
    {0},
};

qs_status qs_metrics_add_server(qs_metrics *metrics, qs_server *server)
{
    qs_server_stats stats = QS_INIT(qs_server_stats);
    qs_status status = metrics ? qs_server_query(server, &stats) : fail_null("the metrics");

    if (status != QS_OK)
        return status;
    server->times_calls = true;
    metrics_add_figures(metrics, "server", figures, &stats);
    for (const struct method *method = server->methods.all; method; method = method->next) {
        metrics_add_times(metrics, "quiesce_call_seconds",
                          "From a call's arrival until its reply had left", method->name,
                          &method->times);
        metrics_add_failures(metrics, "quiesce_call_failures_total", "Calls that failed",
                             method->name, method->outcomes);
    }
    return metrics_status(metrics);
}
