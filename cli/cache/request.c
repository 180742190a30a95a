#include "cache/request.h"

#include "common/endpoint.h"
#include "common/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static const char *name_space = "";
static qs_cache_options options = {.struct_size = sizeof options};
static uint64_t replicas;

const struct option_rule put_rules[] = {
    {"replicas", "N", "with a directory: store it on this many nodes (default 1)",
     .number = &replicas, .quantity = QUANTITY_COUNT, .least = 1, .most = QS_MAX_REPLICAS},
    {"namespace", "NAME", "keys match only within one (default the empty one)",
     .text = &name_space},
    {"node-timeout", "TIME", "with a directory: wait this long for it or for one node (default 1s)",
     .number = &options.node_timeout_ns, .quantity = QUANTITY_TIME, .least = QS_MS,
     .most = 3600 * QS_SECOND},
    {"password-file", "FILE", "the directory's password (default from the environment)",
     .text = &options.password_file},
    {0},
};

bool request_check_key(const struct arguments *arguments)
{
    if (strlen(arguments->operands[1]) > QS_MAX_BLOCK_KEY_BYTES) {
        return fail_usage("KEY is over %d bytes; shorten it, or use its hash",
                          QS_MAX_BLOCK_KEY_BYTES);
    }
    return strlen(name_space) <= QS_MAX_NAMESPACE_BYTES ||
           fail_usage("--namespace is over %d bytes; shorten it", QS_MAX_NAMESPACE_BYTES);
}

uint8_t *request_room(void)
{
    void *room = mmap(NULL, QS_MAX_BLOCK_BYTES + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (room == MAP_FAILED) {
        fail_system(errno, "reserve", "memory for a block");
        return NULL;
    }
    return room;
}

static qs_worker *open_worker(const struct arguments *arguments)
{
    return endpoint_open(arguments, QS_WORKER_OPTIONS(.pool_bytes = 4 * MIB));
}

static bool open_cache(qs_worker *worker, const struct arguments *arguments, qs_cache **cache)
{
    return is_accepted(qs_cache_open(worker, arguments->operands[0], &options, cache));
}

/** @p started is the status of the call that started @p op. */
static bool completes(qs_worker *worker, const struct arguments *arguments, qs_status started,
                      const qs_op *op)
{
    if (started != QS_OK) {
        return fail_refused();
    }
    qs_event event = endpoint_await(worker, *op);
    if (event.status == QS_TIMED_OUT && strcmp(event.detail, qs_status_text(QS_TIMED_OUT)) == 0) {
        return fail("timed out: the cache has not answered for %s; check that it runs at that "
                    "address, or raise --timeout",
                    format_time(arguments->timeout_ns).text);
    }
    return event.status == QS_OK || fail("%s", event.detail);
}

static bool take_outcome(const qs_block *block, struct outcome *outcome)
{
    if (block->status == QS_NOT_FOUND) {
        return fail("not found: the cache has no block '%s'%s%s; it was evicted, deleted or never "
                    "put, or its node is down",
                    (const char *)block->key, *name_space ? " in the namespace " : "", name_space);
    }
    *outcome = (struct outcome){block->status, block->size, block->copies};
    (void)snprintf(outcome->holder, sizeof outcome->holder, "%s",
                   block->holder ? block->holder : "");
    return true;
}

bool request_block(const struct arguments *arguments, batch_call call, qs_range range,
                   struct outcome *outcome)
{
    const char *key = arguments->operands[1];
    qs_block block = {key, strlen(key), &range, 1};
    const qs_batch batch = QS_BATCH(.replicas = (uint32_t)replicas, .name_space = name_space,
                                    .blocks = &block, .count = 1);
    qs_worker *worker = open_worker(arguments);
    qs_cache *cache = NULL;
    qs_op op;

    if (!worker) {
        return false;
    }
    bool succeeded = open_cache(worker, arguments, &cache) &&
                     completes(worker, arguments, call(cache, &batch, NULL, &op), &op) &&
                     take_outcome(&block, outcome);
    return endpoint_close(worker) && succeeded;
}

bool request_stats(const struct arguments *arguments, qs_cache_stats *stats)
{
    qs_worker *worker = open_worker(arguments);
    qs_cache *cache = NULL;
    qs_op op;

    if (!worker) {
        return false;
    }
    bool succeeded = open_cache(worker, arguments, &cache) &&
                     completes(worker, arguments, qs_cache_stat(cache, stats, NULL, &op), &op);
    return endpoint_close(worker) && succeeded;
}

bool print_outcome(const struct outcome *outcome, const char *result)
{
    cJSON *object = cJSON_CreateObject();

    cJSON_AddStringToObject(object, "result", result);
    cJSON_AddNumberToObject(object, "bytes", (double)outcome->size);
    if (outcome->copies > 0) {
        cJSON_AddNumberToObject(object, "copies", outcome->copies);
    }
    if (outcome->holder[0]) {
        cJSON_AddStringToObject(object, "holder", outcome->holder);
    }
    return print_json(object);
}
