/** @file `quiesce soak serve`: runs an exchange with each client, over one stock of buffers. */
#include "commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "soak/exchange.h"

#include <endian.h>

#define MAX_CLIENTS 64
#define SERVER_CANARY 0x5A

struct seat {
    struct exchange exchange; /**< With no worker, the seat is free. */
    struct note answer;
};

static struct {
    struct door door;
    struct soak_request request;
    uint64_t timeout_ns;
    struct seat seats[MAX_CLIENTS];
} server;

static void admit(qs_peer peer)
{
    struct seat *seat = server.seats;

    while (seat->exchange.worker) {
        if (++seat == server.seats + MAX_CLIENTS) {
            door_refuse(&server.door, peer, "it has too many clients; try again later");
            return;
        }
    }
    struct exchange *exchange = &seat->exchange;
    *exchange = (struct exchange){
        .worker = server.door.worker,
        .peer = peer,
        .key = process_number() + (tally[COUNT_CONNECTIONS] << 32),
        .chance = le64toh(server.request.seed),
        .timeout_ns = server.timeout_ns,
    };
    exchange_start(exchange);
    if (server.request.is_last) {
        stock_sweep();
    }
    note_seal(&seat->answer, exchange->key);
    bool accepted = door_accept(&server.door, peer, &seat->answer, exchange);
    if (!accepted || server.request.is_last) {
        exchange_close(exchange, !accepted);
    }
}

/** False only if the server itself cannot go on. */
static bool take_event(const qs_event *event)
{
    if (event->user == &server.door) {
        if (door_has_client(&server.door, event)) {
            admit(event->peer);
        }
        return door_open(&server.door);
    }
    if (event->user) {
        exchange_take_event(event->user, event);
    } else {
        endpoint_drop_stray(server.door.worker, event);
    }
    return true;
}

/** Starts at seat @p first, so that clients take turns at scarce buffers. False if all are free. */
static bool advance_seats(size_t first)
{
    bool has_clients = false;

    for (size_t index = 0; index < MAX_CLIENTS; index++) {
        struct exchange *exchange = &server.seats[(first + index) % MAX_CLIENTS].exchange;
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

    for (size_t turn = 0; !endpoint_was_signalled(); turn++) {
        uint64_t wait_ns = advance_seats(turn) ? SOAK_TICK_NS : QS_FOREVER;
        int count = qs_wait(server.door.worker, events, SOAK_EVENT_BATCH, wait_ns);
        for (int index = 0; index < count; index++) {
            if (!take_event(&events[index])) {
                return false;
            }
        }
    }
    stock_sweep();
    return true;
}

static bool run_server(const struct arguments *arguments)
{
    qs_worker *worker = endpoint_open(arguments, QS_WORKER_OPTIONS(.spin_ns = 1));

    if (!worker) {
        return false;
    }
    server.timeout_ns = arguments->timeout_ns;
    server.door = (struct door){worker, &soak_service, &server.request};
    bool served = stock_open(worker, SERVER_CANARY) && door_open(&server.door) &&
                  endpoint_listen(worker, arguments->operands[0]) && serve();
    tally_update(worker);
    if (!endpoint_close(worker)) {
        return false;
    }
    stock_close();
    return served && tally_report(arguments->json);
}

const struct command soak_serve_command = {
    .name = "soak",
    .action = "serve",
    .operands = {"ADDRESS"},
    .summary = "Serve 'quiesce soak run' clients, until SIGTERM",
    .run = run_server,
};
