/* Whether a volume's server can do its job, and its figures on a page of metrics. */
#include "base/metrics.h"
#include "services/volume/server.h"

#include <quiesce/system.h>

static const qs_figure figures[] = {
    FIGURE_AMOUNT(struct volume_figures, size_bytes, "The size of the image"),
    FIGURE_TOTAL(struct volume_figures, read_bytes, "Bytes that were read from it"),
    FIGURE_TOTAL(struct volume_figures, written_bytes, "Bytes that were written to it"),
    FIGURE_TOTAL(struct volume_figures, disk_errors, "Requests and syncs that its disk failed"),
    FIGURE_TOTAL(struct volume_figures, claims, "Times that a client became its writer"),
    FIGURE_TOTAL(struct volume_figures, fenced_requests, "Changes and flushes of fenced clients"),
    {0},
};

qs_status qs_metrics_add_volume_server(qs_metrics *metrics, qs_volume_server *server)
{
    qs_worker *worker = NULL;

    if (!metrics || !server)
        return fail_null(metrics ? "the server" : "the metrics");
    qs_volume_info info = QS_INIT(qs_volume_info);
    qs_volume_server_query(server, &info);
    qs_status status = qs_runner_enter(server->runner, &worker);
    if (status != QS_OK)
        return status;
    struct volume_figures now = server->service.queue.figures;
    now.size_bytes = info.size;
    metrics_add_figures(metrics, "volume", figures, &now);
    qs_metrics_add_server(metrics, server->service.queue.calls);
    qs_metrics_add_worker(metrics, worker);
    qs_runner_leave(server->runner);
    return metrics_status(metrics);
}

qs_status qs_volume_server_health(qs_volume_server *server)
{
    qs_worker *worker = NULL;
    struct failure failure;
    qs_status status = server ? qs_runner_enter(server->runner, &worker) : fail_null("the server");

    if (status != QS_OK)
        return status;
    const struct io_queue *queue = &server->service.queue;
    if (server->disk.sync_error)
        status = fail_as(image_sync_failure(&failure, server->disk.sync_error));
    else if (queue->disk_job_count > 0 && qs_now_ns() - queue->disk_progress_ns >= server->stall_ns)
        status = FAIL(QS_TIMED_OUT,
                      "the image's disk has finished nothing within the timeout; check it");
    qs_runner_leave(server->runner);
    return status;
}
