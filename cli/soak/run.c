/** @file `quiesce soak run`: one exchange after another until the time is up, and the verdict. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "common/rng.h"
#include "soak/exchange.h"

#include <endian.h>
#include <sys/param.h>

#define CLIENT_CANARY 0xA5
#define MAX_DURATION_NS (QS_SECOND * 3600 * 24 * 365)
/** The most that one attempt to connect again waits at each step, so that the run ends on time. */
#define MAX_ATTEMPT_NS (5 * QS_SECOND)
#define RETRY_PAUSE_NS (50 * QS_MS)

static struct {
    uint64_t duration_ns;
    uint64_t rng;
    uint64_t progress_ns;

    qs_worker *worker;
    const char *address;
    uint64_t timeout_ns;
    uint64_t end_ns;
    uint64_t next_progress_ns;
    struct soak_request request;
    struct control answer;
    struct exchange exchange;
} client = {.rng = 1};

static const struct option_rule rules[] = {
    {"duration", "TIME", "how long to run (required)", .number = &client.duration_ns,
     .quantity = QUANTITY_TIME, .least = QS_MS, .most = MAX_DURATION_NS},
    {"seed", "N", "where the random choices start (default 1)", .number = &client.rng,
     .most = INT64_MAX},
    {"progress", "TIME", "print the totals so far this often (default never)",
     .number = &client.progress_ns, .quantity = QUANTITY_TIME, .least = 10 * QS_MS,
     .most = MAX_DURATION_NS},
    {0},
};

static bool is_time_up(void)
{
    return endpoint_was_signalled() || qs_now_ns() >= client.end_ns;
}

static void take_events(uint64_t wait_ns)
{
    qs_event events[SOAK_EVENT_BATCH];
    int count = qs_wait(client.worker, events, SOAK_EVENT_BATCH, wait_ns);

    for (int index = 0; index < count; index++) {
        if (events[index].user) {
            exchange_take_event(events[index].user, &events[index]);
        }
    }
    if (client.progress_ns && qs_now_ns() >= client.next_progress_ns) {
        client.next_progress_ns = qs_now_ns() + client.progress_ns;
        tally_update(client.worker);
        tally_say_progress();
    }
}

/** Connects, and learns the server's findings. Returns false after recording a failure. */
static bool visit(qs_peer *peer, uint64_t timeout_ns, bool is_last)
{
    *peer = (qs_peer){0};
    client.request = (struct soak_request){htole64(rng_next(&client.rng)), is_last};
    if (greet_within(client.worker, client.address, &soak_service, &client.request, &client.answer,
                     peer, timeout_ns)) {
        if (control_check(&client.answer, sizeof client.answer)) {
            control_adopt_findings(&client.answer);
            return true;
        }
        fail("the server's answer was damaged on its way; check the network");
    }
    qs_op op;
    if (qs_close(client.worker, *peer, &QS_OP_OPTIONS(.flags = QS_FORCE), &op) == QS_OK) {
        endpoint_await(client.worker, op);
    }
    return false;
}

static void run_exchange(qs_peer peer)
{
    struct exchange *exchange = &client.exchange;

    *exchange = (struct exchange){
        .worker = client.worker,
        .peer = peer,
        .is_client = true,
        .key = le64toh(client.answer.key),
        .rng = rng_next(&client.rng),
        .timeout_ns = client.timeout_ns,
    };
    qs_peer_keep(client.worker, peer, exchange);
    exchange_start(exchange);
    while (!exchange_is_over(exchange)) {
        if (is_time_up()) {
            exchange_close(exchange, false);
        }
        exchange_advance(exchange);
        take_events(SOAK_TICK_NS);
    }
}

/**
 * Asks for what the server found after its last control message. The server may be gone, which is
 * no fault.
 */
static void collect_last_findings(uint64_t attempt_ns)
{
    uint64_t give_up_ns = qs_now_ns() + attempt_ns;
    qs_peer peer;

    (void)endpoint_interrupted(); /* The signal that ended the run must not cancel this too. */
    for (;;) {
        failure_forget();
        if (visit(&peer, attempt_ns, true)) {
            endpoint_hang_up(client.worker, peer);
            break;
        }
        if (qs_now_ns() >= give_up_ns) {
            say("the totals may lack the server's last findings: %s", failure_text());
            break;
        }
        take_events(RETRY_PAUSE_NS);
    }
    failure_forget();
}

/** Only the first connection must succeed. After that, an absent server is part of the test. */
static bool soak(void)
{
    uint64_t attempt_ns = MIN(client.timeout_ns, MAX_ATTEMPT_NS);
    qs_peer peer;

    if (!visit(&peer, client.timeout_ns, false)) {
        return false;
    }
    qs_peer_info route = endpoint_describe(client.worker, peer);
    say_choice(&route);
    client.end_ns = qs_now_ns() + client.duration_ns;
    run_exchange(peer);
    while (!is_time_up()) {
        if (visit(&peer, attempt_ns, false)) {
            run_exchange(peer);
        } else {
            take_events(RETRY_PAUSE_NS);
        }
    }
    collect_last_findings(attempt_ns);
    arena_sweep();
    return true;
}

static bool run_client(const struct arguments *arguments)
{
    if (!client.duration_ns) {
        return fail_usage("--duration is missing; say how long to run, as in --duration 10m");
    }
    client.address = arguments->operands[0];
    client.timeout_ns = arguments->timeout_ns;
    client.worker = endpoint_open(arguments, QS_WORKER_OPTIONS(.spin_ns = 1));
    if (!client.worker) {
        return false;
    }
    bool ran = arena_open(client.worker, CLIENT_CANARY) && soak();
    tally_update(client.worker);
    if (!endpoint_close(client.worker)) {
        return false;
    }
    arena_close();
    /*
     * A send can succeed with nobody there, so it takes checked data to show that the link works.
     */
    return ran && tally_report(arguments->json) &&
           (tally[COUNT_MESSAGES] || tally[COUNT_READS] ||
            fail("no data arrived, so nothing was tested; check the server and the network, or "
                 "raise --duration"));
}

const struct command soak_run_command = {
    .name = "soak",
    .action = "run",
    .operands = {"ADDRESS"},
    .summary = "Check a link with random traffic against 'quiesce soak serve'",
    .rules = rules,
    .run = run_client,
};
