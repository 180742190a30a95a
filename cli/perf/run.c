/** @file `quiesce perf run`: the options of a test, and its report. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"
#include "perf/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define MAX_WARM_UP 10000
#define DEFAULT_WINDOW 32
/** The default limit on bytes in flight, so that the last of a window can meet its deadline. */
#define DEFAULT_WINDOW_BYTES (64 * MIB)

static const char *const test_names[TEST_KINDS] = {"latency", "stream", "read",
                                                   "write",   "rpc",    "fetch-add"};

static struct client client = {.plan = {.size = 8}};
static uint64_t count = 10000;
static uint64_t eager_bytes;
static bool repeats;

static const struct option_rule rules[] = {
    {"test", "latency|stream|read|write|rpc|fetch-add", "what to time (default latency)",
     .number = &client.plan.test, .is_choice = true},
    {"size", "SIZE", "bytes in each operation (default 8)", .number = &client.plan.size,
     .quantity = QUANTITY_SIZE, .most = MAX_BUFFER_BYTES},
    {"count", "N", "operations to time, after a warm-up (default 10000)", .number = &count,
     .least = 1, .most = MAX_COUNT},
    {"window", "N",
     "operations in flight (default 32, fewer above 2MiB; 1 for rpc and fetch-add, always for "
     "latency)",
     .number = &client.plan.window, .least = 1, .most = MAX_WINDOW},
    {"working-set", "SIZE", "cycle over this much memory (default: reuse one buffer)",
     .number = &client.plan.working_set, .quantity = QUANTITY_SIZE, .most = MAX_BUFFER_BYTES},
    {"memory", "pool|heap", "registered or plain memory, on both sides (default pool)",
     .number = &client.plan.memory, .is_choice = true},
    {"wait", "spin|sleep", "how both sides wait (default spin)", .number = &client.plan.wait,
     .is_choice = true},
    EAGER_RULE(&eager_bytes),
    {"repeat", NULL, "time another round for each line of standard input", .flag = &repeats},
    {0},
};

static void settle_window(struct plan *plan)
{
    if (plan->test == TEST_LATENCY || (plan_times_answers(plan) && !plan->window)) {
        plan->window = 1;
    } else if (!plan->window) {
        uint64_t fitting = DEFAULT_WINDOW_BYTES / MAX(plan->size, 1);
        plan->window = MAX(1, MIN(fitting, DEFAULT_WINDOW));
    }
}

static const char *name_times(const struct plan *plan)
{
    if (plan->test == TEST_LATENCY) {
        return "half a round trip";
    }
    return plan_times_answers(plan) ? "round trip" : "time per operation";
}

static bool report(bool as_json)
{
    const qs_peer_info route = endpoint_describe(client.worker, client.server);
    const struct plan *plan = &client.plan;
    const char *transport = qs_transport_name(route.transport);
    double legs = plan->test == TEST_LATENCY ? 2 : 1;
    double ns_per_us = legs * (double)QS_US;
    double mean_us = (double)client.total_ns / (double)count / ns_per_us;
    double p50_us = (double)histogram_percentile(&client.times_ns, 50) / ns_per_us;
    double p99_us = (double)histogram_percentile(&client.times_ns, 99) / ns_per_us;
    double ops_per_s = per_second(legs * (double)count, client.elapsed_ns);
    double mib_per_s = ops_per_s * (double)plan->size / (double)MIB;

    if (!as_json) {
        printf("%s over %s: %" PRIu64 " x %s, window %" PRIu64 ", data checked\n"
               "  %s: mean %.3f us, p50 %.3f us, p99 %.3f us\n"
               "  %.0f operations/s, %.2f MiB/s\n",
               test_names[plan->test], transport, count, format_size(plan->size).text, plan->window,
               name_times(plan), mean_us, p50_us, p99_us, ops_per_s, mib_per_s);
        say_choice(&route);
        return true;
    }
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "test", test_names[plan->test]);
    cJSON_AddStringToObject(object, "transport", transport);
    cJSON_AddStringToObject(object, "choice", route.choice);
    cJSON_AddStringToObject(object, "privacy", qs_privacy_name(route.privacy));
    cJSON_AddNumberToObject(object, "size", (double)plan->size);
    cJSON_AddNumberToObject(object, "count", (double)count);
    cJSON_AddNumberToObject(object, "window", (double)plan->window);
    cJSON_AddNumberToObject(object, "mean_us", mean_us);
    cJSON_AddNumberToObject(object, "p50_us", p50_us);
    cJSON_AddNumberToObject(object, "p99_us", p99_us);
    cJSON_AddNumberToObject(object, "ops_per_s", ops_per_s);
    cJSON_AddNumberToObject(object, "mib_per_s", mib_per_s);
    return print_json(object);
}

/** False at the end of the input, or at a signal. */
static bool await_line(void)
{
    int letter;

    (void)fflush(stdout);
    do {
        letter = getchar();
    } while (letter != '\n' && letter != EOF);
    return letter != EOF;
}

static bool run_rounds(bool as_json)
{
    do {
        if (!client_run_round(&client, count) || !report(as_json)) {
            return false;
        }
    } while (repeats && await_line());
    return !repeats || !endpoint_interrupted();
}

static bool run_test(const struct arguments *arguments)
{
    if (client.plan.test == TEST_FETCH_ADD && client.plan.size != sizeof(uint64_t)) {
        return fail("a fetch-add acts on 8 bytes; leave --size out");
    }
    settle_window(&client.plan);
    client.timeout_ns = arguments->timeout_ns;
    /* With the library's short spin before each sleep, --wait sleep would hardly ever sleep. */
    client.worker =
        endpoint_open(arguments, QS_WORKER_OPTIONS(.spin_ns = 1, .pool_bytes = 3 * MAX_BUFFER_BYTES,
                                                   .eager_bytes = (uint32_t)eager_bytes));
    if (!client.worker) {
        return false;
    }
    bool measured = client_connect(&client, arguments->operands[0]) &&
                    client_run_round(&client, MIN(count / 10 + 1, MAX_WARM_UP)) &&
                    run_rounds(arguments->json);
    if (measured) {
        endpoint_hang_up(client.worker, client.server);
    }
    if (!endpoint_close(client.worker)) {
        return false;
    }
    buffers_close(&client.buffers, NULL);
    return measured;
}

const struct command perf_run_command = {
    .name = "perf",
    .action = "run",
    .operands = {"ADDRESS"},
    .summary = "Measure latency or bandwidth against 'quiesce perf serve'",
    .rules = rules,
    .run = run_test,
};
