/** @file A client that uses a cache at random and checks every byte, until a signal comes. */
#include "common/endpoint.h"
#include "common/output.h"
#include "common/rng.h"
#include "counts.h"
#include "scenario.h"

#include <string.h>

#define SCENARIOS 16
#define SCENARIOS_AT_ONCE 6
#define REPORT_INTERVAL_NS (100 * QS_MS)
#define CANCEL_ODDS 16
#define EVENT_BATCH 16

static struct client client;
static struct scenario scenarios[SCENARIOS];
static uint8_t unregistered[SCENARIOS / 2][CHAIN_BUFFER_BYTES];

/** Half of the buffers are in the pool. */
static bool open_scenarios(void)
{
    for (size_t index = 0; index < SCENARIOS; index++) {
        void *buffer = unregistered[index / 2];

        if (index % 2 && qs_alloc(client.worker, CHAIN_BUFFER_BYTES, &buffer) != QS_OK) {
            return fail_refused();
        }
        scenarios[index].client = &client;
        chain_open(&scenarios[index].chain, buffer);
    }
    return true;
}

static size_t busy_count(void)
{
    size_t count = 0;

    for (size_t index = 0; index < SCENARIOS; index++) {
        count += scenarios[index].step != STEP_IDLE;
    }
    return count;
}

static struct scenario *best_rested(void)
{
    struct scenario *best = NULL;

    for (struct scenario *scenario = scenarios; scenario < scenarios + SCENARIOS; scenario++) {
        if (scenario->step == STEP_IDLE &&
            (!best || scenario->rests_until_ns < best->rests_until_ns)) {
            best = scenario;
        }
    }
    return best;
}

static void work(void)
{
    const struct scenario *victim = &scenarios[rng_below(&client.rng, SCENARIOS)];
    qs_event events[EVENT_BATCH];

    if (victim->step != STEP_IDLE && rng_one_in(&client.rng, CANCEL_ODDS)) {
        qs_cancel(client.worker, victim->op);
    }
    qs_wait(client.worker, events, EVENT_BATCH, REPORT_INTERVAL_NS);
}

static void load(void)
{
    uint64_t report_ns = 0;

    while (!endpoint_was_signalled() && !*failure_text()) {
        for (size_t count = busy_count(); count < SCENARIOS_AT_ONCE; count++) {
            scenario_start(best_rested());
        }
        work();
        if (qs_now_ns() >= report_ns) {
            counts_say_progress();
            report_ns = qs_now_ns() + REPORT_INTERVAL_NS;
        }
    }
    while (busy_count() > 0) {
        work();
    }
    for (size_t index = 0; index < SCENARIOS; index++) {
        scenario_check_rest(&scenarios[index]);
    }
}

static bool run_load(const struct arguments *arguments)
{
    client.has_directory = strncmp(arguments->operands[0], "redis", strlen("redis")) == 0;
    client.worker = endpoint_open(arguments, QS_WORKER_OPTIONS());
    if (!client.worker) {
        return false;
    }
    if (qs_cache_open(client.worker, arguments->operands[0], NULL, &client.cache) != QS_OK) {
        fail_refused();
    } else if (open_scenarios()) {
        load();
    }
    return endpoint_close(client.worker) && counts_report() && !*failure_text();
}

static const struct option_rule rules[] = {
    {"seed", "N", "where the random choices start", .number = &client.rng, .most = INT64_MAX},
    {0},
};

static const struct command load_command = {
    .name = "cache-load",
    .operands = {"ADDRESS"},
    .summary = "Use a cache at random and check every byte, until SIGTERM",
    .rules = rules,
};

int main(int count, char **words)
{
    struct arguments arguments;

    if (!arguments_parse(&arguments, &load_command, count, words)) {
        return failure_report();
    }
    if (arguments.help) {
        command_print_help(&load_command);
        return 0;
    }
    return run_load(&arguments) ? 0 : failure_report();
}
