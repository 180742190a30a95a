/** @file `quiesce cache serve`: runs one node of a cache, until a signal comes. */
#include "cache/node.h"
#include "cache/report.h"
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/log.h"
#include "common/signals.h"
#include "server/http.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/** How long the start waits for a dead node's listing at the same address to lapse. */
#define EARLIER_LISTING_WAIT_NS (10 * QS_SECOND)
#define FIRST_LISTING_PERIOD_NS QS_MS
#define NEWS_PERIOD_NS (20 * QS_MS)

static qs_cache_server_options options = {.struct_size = sizeof options};
static uint64_t max_blocks;
static uint64_t thread_count = 1;
static const char *metrics_address;

static const struct option_rule rules[] = {
    {"memory", "SIZE", "memory for blocks (required)", .number = &options.memory_bytes,
     .quantity = QUANTITY_SIZE, .least = KIB, .most = 8 * TIB},
    {"threads", "N", "serve from this many threads, each with its share (default 1)",
     .number = &thread_count, .quantity = QUANTITY_COUNT, .least = 1,
     .most = QS_MAX_SHARING_WORKERS},
    {"disk", "FILE", "keep evicted blocks in this file, and all of them over a restart",
     .text = &options.disk},
    {"disk-size", "SIZE", "the size of that file", .number = &options.disk_bytes,
     .quantity = QUANTITY_SIZE, .least = MIB, .most = 1024 * TIB},
    {"max-blocks", "N", "the most in memory (default one for each KiB, and at least 4096)",
     .number = &max_blocks, .quantity = QUANTITY_COUNT, .least = 1, .most = UINT32_MAX},
    {"max-lease", "TIME", "the longest that a silent client keeps memory (default 60s)",
     .number = &options.max_lease_ns, .quantity = QUANTITY_TIME, .least = QS_MS,
     .most = 24 * 3600 * QS_SECOND},
    {"directory", "redis://HOST:PORT", "join the nodes that this Redis or Valkey lists",
     .text = &options.directory},
    {"password-file", "FILE", "the directory's password (default from the environment)",
     .text = &options.password_file},
    {"advertise", "ADDRESS", "where the directory sends clients (default where it listens)",
     .text = &options.address},
    {"listing-lifetime", "TIME", "how long the directory lists a silent node (default 5s)",
     .number = &options.listing_ns, .quantity = QUANTITY_TIME, .least = 100 * QS_MS,
     .most = 3600 * QS_SECOND},
    METRICS_OPTION(&metrics_address),
    {0},
};

static bool check_options(void)
{
    uint64_t machine_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    if (options.memory_bytes == 0) {
        return fail_usage("--memory is missing; give a size such as --memory 4GiB");
    }
    if (!options.directory && (options.address || options.listing_ns || options.password_file)) {
        return fail_usage("--%s is for a directory; give --directory too",
                          options.address      ? "advertise"
                          : options.listing_ns ? "listing-lifetime"
                                               : "password-file");
    }
    if (!options.disk != !options.disk_bytes) {
        return fail_usage("--%s is missing; a disk needs both --disk FILE and --disk-size SIZE",
                          options.disk ? "disk-size" : "disk");
    }
    if (options.disk && is_standard_stream(options.disk)) {
        return fail_usage("--disk cannot be '-'; name a file");
    }
    if (options.address && qs_address_check(options.address) != QS_OK) {
        return fail_usage("--advertise: %s", qs_last_error());
    }
    /* Taking too much would get the node killed, with no message. */
    return options.memory_bytes <= machine_bytes ||
           fail("this machine has only %s of memory; lower --memory",
                format_size(machine_bytes).text);
}

static void take_reload(const struct node *node)
{
    if (signals_take_reload()) {
        node_reload_key(node);
    }
}

/**
 * Waits until the directory lists the node, since a script may look for it as soon as its address
 * is printed. A directory that is down is no failure, but an address that it rejects is.
 */
static bool await_first_listing(const struct node *node)
{
    uint64_t give_up_ns = qs_now_ns() + EARLIER_LISTING_WAIT_NS;
    qs_status status = QS_OK;

    while (options.directory && (status = node_listed(node)) == QS_AGAIN &&
           qs_now_ns() < give_up_ns && !signals_await_for(FIRST_LISTING_PERIOD_NS)) {
        take_reload(node);
    }
    return (status != QS_ADDRESS_IN_USE && status != QS_BAD_ADDRESS) || fail_refused();
}

/** A kind of trouble, and what was last said of it. */
struct news {
    node_trouble_function *ask;
    const char *bad;
    const char *good;
    char trouble[QS_TEXT_BYTES];
};

static void say_news(const struct node *node, struct news *news)
{
    char trouble[QS_TEXT_BYTES];

    node_trouble(node, news->ask, trouble);
    if (strcmp(trouble, news->trouble) == 0) {
        return;
    }
    memcpy(news->trouble, trouble, sizeof trouble);
    if (trouble[0]) {
        log_line(QS_LOG_WARNING, "%s: %s", news->bad, trouble);
    } else {
        log_line(QS_LOG_INFO, "%s", news->good);
    }
}

static void serve(const struct node *node, const struct http *http)
{
    struct news directory = {qs_cache_server_trouble, "not listed",
                             "listed: the directory has this node's blocks"};
    struct news disk = {qs_cache_server_disk_trouble, "disk trouble", "the disk works again"};

    endpoint_announce(node->bound);
    http_announce(http);
    endpoint_start_serving();
    do {
        take_reload(node);
        say_news(node, &directory);
        say_news(node, &disk);
    } while (!signals_await_for(options.directory || options.disk ? NEWS_PERIOD_NS : QS_FOREVER));
}

static bool run_server(const struct arguments *arguments)
{
    struct node node = {.count = (unsigned)thread_count};
    struct http http = {0};
    qs_cache_stats stats;

    if (!check_options()) {
        return false;
    }
    options.max_blocks = (uint32_t)max_blocks;
    signals_catch_for_server();
    bool is_well = http_open(&http, metrics_address) && node_open(&node, arguments, options) &&
                   await_first_listing(&node) &&
                   http_start(&http, (struct subject){&node, node_add_metrics, node_check_health});
    if (is_well) {
        serve(&node, &http);
        is_well = node_drain(&node);
        stats = node_stats(&node);
    }
    http_close(&http);
    return node_close(&node) && is_well && (!arguments->json || print_cache_stats(&stats, true));
}

const struct command cache_serve_command = {
    .name = "cache",
    .action = "serve",
    .operands = {"ADDRESS"},
    .summary = "Keep blocks in memory and on disk for any number of clients, until SIGTERM",
    .rules = rules,
    .run = run_server,
};
