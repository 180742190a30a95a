#include "server/http.h"

#include "common/output.h"
#include "common/signals.h"

#include <microhttpd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define MAX_SCRAPERS 256U
#define SILENCE_LIMIT_S 10U

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);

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

static enum MHD_Result respond_with_cause(struct MHD_Connection *connection, const char *cause)
{
    char line[QS_TEXT_BYTES + 1];

    (void)snprintf(line, sizeof line, "%s\n", cause);
    return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, line);
}

static enum MHD_Result answer_metrics(const struct subject *subject,
                                      struct MHD_Connection *connection)
{
    qs_metrics *metrics = NULL;
    const char *text = NULL;
    bool is_made = qs_metrics_open(&metrics) == QS_OK &&
                   subject->add_metrics(metrics, subject->server) == QS_OK &&
                   qs_metrics_text(metrics, &text) == QS_OK;
    enum MHD_Result result = is_made ? respond(connection, MHD_HTTP_OK, text)
                                     : respond_with_cause(connection, qs_last_error());

    qs_metrics_close(metrics);
    return result;
}

static enum MHD_Result answer_health(const struct subject *subject,
                                     struct MHD_Connection *connection)
{
    if (signals_have_come()) {
        return respond_with_cause(connection, "the server is stopping");
    }
    return subject->check_health(subject->server) == QS_OK
               ? respond(connection, MHD_HTTP_OK, "ok\n")
               : respond_with_cause(connection, qs_last_error());
}

static enum MHD_Result answer(void *subject, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)request;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
    }
    if (strcmp(path, "/metrics") == 0) {
        return answer_metrics(subject, connection);
    }
    if (strcmp(path, "/healthz") == 0) {
        return answer_health(subject, connection);
    }
    return respond(connection, MHD_HTTP_NOT_FOUND, "The pages are /metrics and /healthz.\n");
}

bool http_open(struct http *http, const char *address)
{
    http->listener = address ? listener_open("--metrics", address, http->address) : 0;
    return http->listener >= 0;
}

/** A server times its calls from when it is first added to a page. */
static void start_timing(const struct subject *subject)
{
    qs_metrics *metrics = NULL;

    if (qs_metrics_open(&metrics) == QS_OK) {
        subject->add_metrics(metrics, subject->server);
    }
    qs_metrics_close(metrics);
}

bool http_start(struct http *http, struct subject subject)
{
    sigset_t all;
    sigset_t before;

    if (!http->address[0]) {
        return true;
    }
    http->subject = subject;
    start_timing(&subject);
    /* Its thread inherits the mask, which leaves signals to this one. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    http->daemon = MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
                                    answer, &http->subject, MHD_OPTION_LISTEN_SOCKET,
                                    http->listener, MHD_OPTION_CONNECTION_LIMIT, MAX_SCRAPERS,
                                    MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_LIMIT_S, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return http->daemon || fail("cannot serve metrics on %s; check the limits on memory and "
                                "open files",
                                http->address);
}

void http_announce(const struct http *http)
{
    if (http->daemon) {
        say("metrics on http://%s/metrics", http->address);
    }
}

void http_close(struct http *http)
{
    if (http->daemon) {
        MHD_stop_daemon(http->daemon);
    }
}
