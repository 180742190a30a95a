/* Whether a volume's server can do its job, and its figures on a page of metrics. */
#include "base/metrics.h"
#include "services/volume/server.h"

#include <quiesce/system.h>

static const qs_figure figures[] = {
    FIGURE_AMOUNT(struct volume_figures, size_bytes, "The size of the image"),
    FIGURE_TOTAL(struct volume_figures, read_bytes, "Bytes that were read from it"),
    FIGURE_TOTAL(struct volume_figures, written_bytes, "Bytes that were written to it"),
    FIGURE_TOTAL(struct volume_figures, disk_errors, "Requests and syncs that its disk failed"),
    {0},
};

qs_status qs_metrics_add_volume_server(qs_metrics *metrics, qs_volume_server *server)
{
    qs_worker *worker = NULL;

    if (!metrics || !server)
        return fail_null(metrics ? "the server" : "the metrics");
    qs_status status = qs_runner_enter(server->runner, &worker);
    if (status != QS_OK)
        return status;
    server->figures.size_bytes = server->image.size;
    metrics_add_figures(metrics, "volume", figures, &server->figures);
    qs_metrics_add_server(metrics, server->calls);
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
    if (server->sync_error)
        status = fail_as(image_sync_failure(&failure, server->sync_error));
    else if (server->disk_job_count > 0 &&
             qs_now_ns() - server->disk_progress_ns >= server->stall_ns)
        status = FAIL(QS_TIMED_OUT,
                      "the image's disk has finished nothing within the timeout; check it");
    qs_runner_leave(server->runner);
    return status;
}
