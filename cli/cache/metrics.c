#include "cache/metrics.h"

#include "cache/figures.h"
#include "common/output.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SCRAPERS 256U
#define SILENCE_LIMIT_S 10U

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
    const struct node_figures figures = node_figures(metrics->node);
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);

    if (!page) {
        return NULL;
    }
    write_figures(page, "cache", cache_figures, &figures.cache);
    write_figures(page, "transport", transport_figures, &figures.transport);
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
    metrics->listener = listener_open("--metrics", address, metrics->address);
    return metrics->listener >= 0;
}

bool metrics_start(struct metrics *metrics, const struct node *node)
{
    sigset_t all;
    sigset_t before;

    metrics->node = node;
    /* Its thread inherits the mask, which leaves signals to this one. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    metrics->daemon = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, metrics,
        MHD_OPTION_LISTEN_SOCKET, metrics->listener, MHD_OPTION_CONNECTION_LIMIT, MAX_SCRAPERS,
        MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_LIMIT_S, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return metrics->daemon || fail("cannot serve metrics on %s; check the limits on memory and "
                                   "open files",
                                   metrics->address);
}

void metrics_close(struct metrics *metrics)
{
    if (metrics->daemon) {
        MHD_stop_daemon(metrics->daemon);
    }
}
