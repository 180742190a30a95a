/** @file `quiesce soak serve`: runs an exchange with each client, over one arena of buffers. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "soak/exchange.h"

#include <endian.h>

#define MAX_CLIENTS 64
#define SERVER_CANARY 0x5A

struct client {
    struct exchange exchange; /**< With no worker, this entry is free. */
    struct control answer;
};

static struct {
    struct acceptor acceptor;
    struct soak_request request;
    uint64_t timeout_ns;
    struct client clients[MAX_CLIENTS];
} server;

static void admit(qs_peer peer)
{
    struct client *client = server.clients;

    while (client->exchange.worker) {
        if (++client == server.clients + MAX_CLIENTS) {
            acceptor_refuse(&server.acceptor, peer, "it has too many clients; try again later");
            return;
        }
    }
    struct exchange *exchange = &client->exchange;
    *exchange = (struct exchange){
        .worker = server.acceptor.worker,
        .peer = peer,
        .key = process_number() + (tally[COUNT_CONNECTIONS] << 32),
        .rng = le64toh(server.request.seed),
        .timeout_ns = server.timeout_ns,
    };
    exchange_start(exchange);
    if (server.request.is_last) {
        arena_sweep();
    }
    control_seal(&client->answer, exchange->key);
    bool accepted = acceptor_accept(&server.acceptor, peer, &client->answer, exchange);
    if (!accepted || server.request.is_last) {
        exchange_close(exchange, !accepted);
    }
}

/** False only if the server itself cannot go on. */
static bool take_event(const qs_event *event)
{
    if (event->user == &server.acceptor) {
        if (acceptor_has_client(&server.acceptor, event)) {
            admit(event->peer);
        }
        return acceptor_post(&server.acceptor);
    }
    if (event->user) {
        exchange_take_event(event->user, event);
    } else {
        endpoint_drop_stray(server.acceptor.worker, event);
    }
    return true;
}

/** Starts at @p first, so that clients take turns at scarce buffers. False if there are none. */
static bool advance_clients(size_t first)
{
    bool has_clients = false;

    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        struct exchange *exchange = &server.clients[(first + index) % MAX_CLIENTS].exchange;
        if (!exchange->worker) {
            continue;
        }
        has_clients = true;
        exchange_advance(exchange);
        if (exchange_is_over(exchange)) {
            exchange->worker = NULL;
        }
    }
    return has_clients;
}

static bool serve(void)
{
    qs_event events[SOAK_EVENT_BATCH];

    for (size_t turn = 0; endpoint_goes_on(server.acceptor.worker); turn++) {
        uint64_t wait_ns = advance_clients(turn) ? SOAK_TICK_NS : QS_FOREVER;
        int count = qs_wait(server.acceptor.worker, events, SOAK_EVENT_BATCH, wait_ns);
        for (int index = 0; index < count; index++) {
            if (!take_event(&events[index])) {
                return false;
            }
        }
    }
    arena_sweep();
    return true;
}

static bool run_server(const struct arguments *arguments)
{
    qs_worker *worker = endpoint_open(arguments, QS_WORKER_OPTIONS(.spin_ns = 1));

    if (!worker) {
        return false;
    }
    server.timeout_ns = arguments->timeout_ns;
    server.acceptor = (struct acceptor){worker, &soak_service, &server.request};
    bool served = arena_open(worker, SERVER_CANARY) && acceptor_post(&server.acceptor) &&
                  endpoint_listen(worker, arguments->operands[0]) && serve();
    tally_update(worker);
    if (!endpoint_close(worker)) {
        return false;
    }
    arena_close();
    return served && tally_report(arguments->json);
}

const struct command soak_serve_command = {
    .name = "soak",
    .action = "serve",
    .operands = {"ADDRESS"},
    .summary = "Serve 'quiesce soak run' clients, until SIGTERM",
    .run = run_server,
};
