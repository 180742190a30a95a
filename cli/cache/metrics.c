#include "cache/metrics.h"

#include "cache/figures.h"
#include "common/output.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SCRAPERS 256U
#define SILENCE_LIMIT_S 10U
/** How often to look for scrapers while the worker has no operation to spare for a watch. */
#define RETRY_NS (100 * QS_MS)

static void write_figures(FILE *page, const char *group, const struct figure *figure,
                          const void *stats)
{
    for (; figure->name; figure++) {
        char name[80];

        (void)snprintf(name, sizeof name, "quiesce_%s_%s%s", group, figure->name,
                       figure->is_total ? "_total" : "");
        (void)fprintf(page, "# HELP %s %s.\n# TYPE %s %s\n%s %" PRIu64 "\n", name, figure->help,
                      name, figure->is_total ? "counter" : "gauge", name,
                      figure_value(figure, stats));
    }
}

/** Returns NULL if memory is short. */
static char *write_page(const struct metrics *metrics)
{
    qs_cache_stats cache = QS_INIT(qs_cache_stats);
    qs_worker_stats transport = QS_INIT(qs_worker_stats);
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);

    if (!page) {
        return NULL;
    }
    qs_cache_server_query(metrics->node, &cache);
    qs_worker_query(metrics->worker, &transport);
    write_figures(page, "cache", cache_figures, &cache);
    write_figures(page, "transport", transport_figures, &transport);
    bool is_whole = !ferror(page);
    if (fclose(page) == 0 && is_whole) {
        return text;
    }
    free(text);
    return NULL;
}

/** Takes @p text, which is from malloc(). NULL drops the connection. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, char *text)
{
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;

    free(text);
    if (!response) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result answer(void *metrics, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)request;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, strdup("Use GET.\n"));
    }
    if (strcmp(path, "/metrics") != 0) {
        return respond(connection, MHD_HTTP_NOT_FOUND, strdup("The only page is /metrics.\n"));
    }
    return respond(connection, MHD_HTTP_OK, write_page(metrics));
}

bool metrics_open(struct metrics *metrics, const char *address)
{
    int listener = listener_open("--metrics", address, metrics->address);

    if (listener < 0) {
        return false;
    }
    metrics->daemon =
        MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, metrics, MHD_OPTION_LISTEN_SOCKET,
                         listener, MHD_OPTION_CONNECTION_LIMIT, MAX_SCRAPERS,
                         MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_LIMIT_S, MHD_OPTION_END);
    return metrics->daemon ||
           fail("cannot serve metrics on %s; check the limits on memory and open files", address);
}

static void socket_is_ready(qs_worker *worker, const qs_event *event)
{
    struct metrics *metrics = event->user;

    (void)worker;
    metrics->is_watching = false;
    metrics->due_ns = 0;
}

static void run_daemon(struct metrics *metrics, uint64_t now_ns)
{
    const qs_op_options watch =
        QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .user = metrics, .callback = socket_is_ready);
    int descriptor = MHD_get_daemon_info(metrics->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;

    MHD_run(metrics->daemon);
    metrics->is_watching =
        metrics->is_watching || qs_watch(metrics->worker, descriptor, &watch, NULL) == QS_OK;
    if (!metrics->is_watching) {
        metrics->due_ns = now_ns + RETRY_NS;
    } else if (MHD_get_timeout(metrics->daemon, &timeout_ms) == MHD_YES) {
        metrics->due_ns = now_ns + timeout_ms * QS_MS;
    } else {
        metrics->due_ns = QS_FOREVER;
    }
}

uint64_t metrics_poll(struct metrics *metrics, qs_worker *worker, const qs_cache_server *node)
{
    if (!metrics->daemon || metrics->due_ns == QS_FOREVER) {
        return QS_FOREVER;
    }
    uint64_t now_ns = qs_now_ns();
    if (now_ns >= metrics->due_ns) {
        metrics->worker = worker;
        metrics->node = node;
        run_daemon(metrics, now_ns);
    }
    return metrics->due_ns == QS_FOREVER ? QS_FOREVER : metrics->due_ns - now_ns;
}

void metrics_close(struct metrics *metrics)
{
    if (metrics->daemon) {
        MHD_stop_daemon(metrics->daemon);
    }
}
