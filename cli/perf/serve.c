/** @file `quiesce perf serve`: admits clients within its limits, and runs their sessions. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/log.h"
#include "perf/echo.h"

#include <stdio.h>

#define MAX_CLIENTS 256
#define SPARE_OPERATIONS 65536
/** The server stops spinning for a client that is silent for this long: several heartbeats. */
#define SPIN_PATIENCE_NS QS_SECOND
#define POLLS_BETWEEN_REVIEWS 65536

struct server {
    struct acceptor acceptor;
    struct plan request;
    uint64_t timeout_ns;
    uint64_t max_memory_bytes;
    uint64_t eager_bytes;
    uint64_t used_bytes;
    uint64_t clients; /**< Admitted since the start. */
    unsigned idle_polls;
    char over_budget[QS_TEXT_BYTES];
    struct session sessions[MAX_CLIENTS]; /**< One with no worker is free. */
};

static struct server server;

static const struct option_rule rules[] = {
    {"max-memory", "SIZE", "buffers that all clients together may ask for (default 4GiB)",
     .number = &server.max_memory_bytes, .quantity = QUANTITY_SIZE, .least = 4 * MIB, .most = TIB},
    EAGER_RULE(&server.eager_bytes),
    {0},
};

static struct session *find_free_session(void)
{
    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        if (!server.sessions[index].worker) {
            return &server.sessions[index];
        }
    }
    return NULL;
}

static struct session *find_session(qs_peer peer)
{
    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        if (server.sessions[index].worker && server.sessions[index].peer.id == peer.id) {
            return &server.sessions[index];
        }
    }
    return NULL;
}

static void free_session(struct session *session)
{
    server.used_bytes -= buffers_cost(&session->plan, SIDE_SERVER);
    session_release(session, session->worker);
    *session = (struct session){0};
}

/** The close completes after all the session's operations, and then its buffers can go. */
static bool end_session(struct session *session)
{
    qs_status status = qs_close(session->worker, session->peer,
                                &QS_OP_OPTIONS(.flags = QS_FORCE, .user = session), NULL);

    session->closing = true;
    if (status == QS_STALE) { /* The client left before anything was posted for it. */
        free_session(session);
        return true;
    }
    return status == QS_OK || fail_refused();
}

/** Returns NULL, or what to tell the client. */
static const char *open_session(struct session *session, qs_peer peer, const struct plan *plan)
{
    if (!plan_is_valid(plan)) {
        return "it does not know that test; run the same version on both sides";
    }
    if (!session) {
        return "it has too many clients; try again later";
    }
    uint64_t cost = buffers_cost(plan, SIDE_SERVER);
    if (cost > server.max_memory_bytes - server.used_bytes) {
        return server.over_budget;
    }
    *session = (struct session){.worker = server.acceptor.worker, .peer = peer, .plan = *plan};
    server.used_bytes += cost;
    const char *failure = buffers_open(&session->buffers, session->worker, plan, SIDE_SERVER);
    if (failure) {
        log_line(QS_LOG_WARNING, "refused a client: %s", failure);
        free_session(session);
        return "it cannot allocate the buffers; lower --size or --working-set, or see its output";
    }
    return NULL;
}

static bool admit(qs_peer peer)
{
    const struct plan plan = plan_convert(&server.request);
    struct session *session = find_free_session();
    const char *refusal = open_session(session, peer, &plan);

    if (refusal) {
        acceptor_refuse(&server.acceptor, peer, refusal);
        return true;
    }
    server.clients++;
    return (session_start(session, server.timeout_ns) &&
            acceptor_accept(&server.acceptor, peer, &session->answer, session)) ||
           end_session(session);
}

/** False only if the server itself cannot go on. */
static bool take_event(const qs_event *event)
{
    struct session *session = event->user;

    if (event->user == &server.acceptor) {
        return (!acceptor_has_client(&server.acceptor, event) || admit(event->peer)) &&
               acceptor_post(&server.acceptor);
    }
    if (!session) {
        endpoint_drop_stray(server.acceptor.worker, event);
        return true;
    }
    if (!session->closing) {
        return session_take_event(session, event) || end_session(session);
    }
    if (event->kind == QS_EVENT_CLOSE) {
        free_session(session);
    }
    return true;
}

static void take_call(qs_server *calls, const qs_incoming *call)
{
    server.idle_polls = 0;
    echo_take_call(find_session(call->peer), calls, call);
}

/** Attachments go to the sessions' buffers, which --max-memory bounds, so none need wait here. */
static bool offer_echo(qs_worker *worker)
{
    const qs_server_options limits =
        QS_SERVER_OPTIONS(.max_calls = MAX_CLIENTS * MAX_WINDOW, .max_bytes = QS_MAX_SIZE,
                          .transfer_timeout_ns = server.timeout_ns);
    const qs_method_options options =
        QS_METHOD_OPTIONS(.flags = QS_LAZY_ATTACHMENT, .max_body_bytes = MAX_ECHO_BODY_BYTES,
                          .max_attachment_bytes = MAX_BUFFER_BYTES);
    qs_server *calls;

    return (qs_server_open(worker, &limits, &calls) == QS_OK &&
            qs_server_method(calls, ECHO_METHOD, take_call, &options) == QS_OK) ||
           fail_refused();
}

static bool some_client_spins(void)
{
    uint64_t now_ns = qs_now_ns();

    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        const struct session *session = &server.sessions[index];
        if (session->worker && !session->closing && session->plan.wait == WAIT_SPIN &&
            now_ns - session->heard_ns < SPIN_PATIENCE_NS) {
            return true;
        }
    }
    return false;
}

/** Whether the event is test traffic, which cannot change the set of clients or how they wait. */
static bool is_routine(const qs_event *event)
{
    return event->status == QS_OK && (event->kind == QS_EVENT_SEND || event->tag == TAG_PAYLOAD);
}

static bool serve(void)
{
    qs_event events[EVENT_BATCH];
    bool spin = false;

    for (unsigned polls = 1; endpoint_goes_on(server.acceptor.worker); polls++) {
        int count = gather_events(server.acceptor.worker, events, spin, &server.idle_polls);
        bool review = polls % POLLS_BETWEEN_REVIEWS == 0;

        for (int index = 0; index < count; index++) {
            if (!take_event(&events[index])) {
                return false;
            }
            review |= !is_routine(&events[index]);
        }
        if (review) {
            spin = some_client_spins();
        }
    }
    return true;
}

static bool run_server(const struct arguments *arguments)
{
    server.timeout_ns = arguments->timeout_ns;
    server.max_memory_bytes = server.max_memory_bytes ? server.max_memory_bytes : 4 * GIB;
    (void)snprintf(server.over_budget, sizeof server.over_budget,
                   "its clients would need more than %s of buffers; lower --size or "
                   "--working-set, try again later, or raise its --max-memory",
                   format_size(server.max_memory_bytes).text);
    qs_worker *worker = endpoint_open(
        arguments,
        QS_WORKER_OPTIONS(.spin_ns = 1, .pool_bytes = server.max_memory_bytes,
                          .eager_bytes = (uint32_t)server.eager_bytes,
                          .max_operations = MAX_CLIENTS * SESSION_OPERATIONS + SPARE_OPERATIONS));
    if (!worker) {
        return false;
    }
    server.acceptor = (struct acceptor){worker, &perf_service, &server.request};
    bool served = offer_echo(worker) && acceptor_post(&server.acceptor) &&
                  endpoint_listen(worker, arguments->operands[0]) && serve();
    if (!endpoint_close(worker)) {
        return false;
    }
    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        session_release(&server.sessions[index], NULL);
    }
    if (served && arguments->json) {
        cJSON *report = cJSON_CreateObject();
        cJSON_AddNumberToObject(report, "clients", (double)server.clients);
        return print_json(report);
    }
    return served;
}

const struct command perf_serve_command = {
    .name = "perf",
    .action = "serve",
    .operands = {"ADDRESS"},
    .summary = "Serve any number of 'quiesce perf run' clients, until SIGTERM",
    .rules = rules,
    .run = run_server,
};
