/** @file `quiesce cache serve`: runs one node of a cache, until a signal comes. */
#include "cache/figures.h"
#include "cache/metrics.h"
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/** Pool memory for the keys of calls under way. Keys that do not fit go on the heap. */
#define SPARE_POOL_BYTES (16 * MIB)
/** Each of a node's 65,536 leases is an operation, and calls need theirs too. */
#define MAX_OPERATIONS (2 * 65536)
#define EVENT_BATCH 16
/** How long the start waits for a dead node's listing at the same address to lapse. */
#define EARLIER_LISTING_WAIT_NS (10 * QS_SECOND)

static qs_cache_server_options options = {.struct_size = sizeof options};
static uint64_t max_blocks;
static const char *metrics_address;

static const struct option_rule rules[] = {
    {"memory", "SIZE", "memory for blocks (required)", .number = &options.memory_bytes,
     .quantity = QUANTITY_SIZE, .least = KIB, .most = 8 * TIB},
    {"max-blocks", "N", "the most blocks (default one for each KiB, and at least 4096)",
     .number = &max_blocks, .quantity = QUANTITY_COUNT, .least = 1, .most = UINT32_MAX},
    {"max-lease", "TIME", "the longest that a silent client keeps memory (default 60s)",
     .number = &options.max_lease_ns, .quantity = QUANTITY_TIME, .least = QS_MS,
     .most = 24 * 3600 * QS_SECOND},
    {"directory", "redis://HOST:PORT", "list this node's blocks in Redis or Valkey",
     .text = &options.directory},
    {"advertise", "ADDRESS", "where the directory sends clients (default where it listens)",
     .text = &options.address},
    {"listing-lifetime", "TIME", "how long the directory lists a silent node (default 5s)",
     .number = &options.listing_ns, .quantity = QUANTITY_TIME, .least = 100 * QS_MS,
     .most = 3600 * QS_SECOND},
    {"metrics", "HOST:PORT", "serve Prometheus text at /metrics, to anyone who can reach it",
     .text = &metrics_address},
    {0},
};

struct node {
    qs_worker *worker;
    qs_cache_server *server;
    struct metrics metrics;
    char bound[QS_ADDRESS_BYTES];
    char trouble[QS_TEXT_BYTES]; /**< The directory's last reported error, or empty. */
};

static bool check_options(void)
{
    uint64_t machine_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    if (options.memory_bytes == 0) {
        return fail_usage("--memory is missing; give a size such as --memory 4GiB");
    }
    if (!options.directory && (options.address || options.listing_ns)) {
        return fail_usage("--%s is for a directory; give --directory too",
                          options.address ? "advertise" : "listing-lifetime");
    }
    if (options.address && qs_address_check(options.address) != QS_OK) {
        return fail_usage("--advertise: %s", qs_last_error());
    }
    /* Memory is touched only as blocks arrive, so too much would get the node killed later. */
    return options.memory_bytes <= machine_bytes ||
           fail("this machine has only %s of memory; lower --memory",
                format_size(machine_bytes).text);
}

static qs_cache_stats stats_of(const struct node *node)
{
    qs_cache_stats stats = QS_INIT(qs_cache_stats);

    qs_cache_server_query(node->server, &stats);
    return stats;
}

/** The node's own work is all in callbacks. */
static void work(struct node *node)
{
    qs_event events[EVENT_BATCH];
    int count = qs_wait(node->worker, events, EVENT_BATCH,
                        metrics_poll(&node->metrics, node->worker, node->server));

    for (int index = 0; index < count; index++) {
        endpoint_drop_stray(node->worker, &events[index]);
    }
}

/**
 * Waits until the directory lists the node, since a script may look for it as soon as its address
 * is printed. A directory that is down is no failure, but an address that it rejects is.
 */
static bool await_first_listing(struct node *node)
{
    uint64_t give_up_ns = qs_now_ns() + EARLIER_LISTING_WAIT_NS;
    qs_status status = QS_OK;

    while (options.directory && (status = qs_cache_server_listed(node->server)) == QS_AGAIN &&
           qs_now_ns() < give_up_ns && !endpoint_was_signalled()) {
        work(node);
    }
    return (status != QS_ADDRESS_IN_USE && status != QS_BAD_ADDRESS) || fail_refused();
}

static void say_directory_news(struct node *node)
{
    const char *trouble = qs_cache_server_trouble(node->server);

    if (strncmp(trouble ? trouble : "", node->trouble, sizeof node->trouble - 1) == 0) {
        return;
    }
    (void)snprintf(node->trouble, sizeof node->trouble, "%s", trouble ? trouble : "");
    if (trouble) {
        say("not listed: %s", trouble);
    } else {
        say("listed: the directory has this node's blocks");
    }
}

static bool listen_for_clients(struct node *node, const char *address)
{
    qs_status status = qs_cache_listen(node->worker, address, options.directory, node->bound);

    /* The address needs a key. endpoint_bind() fails the same way, with a better message. */
    return status == QS_REFUSED ? endpoint_bind(node->worker, address, node->bound)
                                : is_accepted(status);
}

static bool start(struct node *node, const char *address)
{
    qs_cache_server_options chosen = options;

    chosen.max_blocks = (uint32_t)max_blocks;
    chosen.address = options.address ? options.address : node->bound;
    return (!metrics_address || metrics_open(&node->metrics, metrics_address)) &&
           listen_for_clients(node, address) &&
           is_accepted(qs_cache_server_open(node->worker, &chosen, &node->server)) &&
           await_first_listing(node);
}

static void serve(struct node *node)
{
    endpoint_announce(node->bound);
    if (metrics_address) {
        say("metrics on http://%s/metrics", node->metrics.address);
    }
    while (!endpoint_was_signalled()) {
        say_directory_news(node);
        work(node);
    }
}

static bool run_server(const struct arguments *arguments)
{
    struct node node = {0};
    qs_cache_stats stats;

    if (!check_options()) {
        return false;
    }
    node.worker = endpoint_open(
        arguments, QS_WORKER_OPTIONS(.pool_bytes = options.memory_bytes + SPARE_POOL_BYTES,
                                     .max_operations = MAX_OPERATIONS));
    if (!node.worker) {
        return false;
    }
    bool started = start(&node, arguments->operands[0]);
    if (started) {
        serve(&node);
        stats = stats_of(&node);
    }
    bool closed = endpoint_close(node.worker);
    metrics_close(&node.metrics);
    return started && closed && (!arguments->json || print_cache_stats(&stats, true));
}

const struct command cache_serve_command = {
    .name = "cache",
    .action = "serve",
    .operands = {"ADDRESS"},
    .summary = "Keep blocks in memory for any number of clients, until SIGTERM",
    .rules = rules,
    .run = run_server,
};
