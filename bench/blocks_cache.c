/* Each batch is one operation. A fetch includes its lookup, its lease and its release. */
#include "blocks.h"

#include <string.h>

static const struct {
    const char *name;
    qs_status (*start)(qs_cache *, const qs_batch *, const qs_op_options *, qs_op *);
    const char *shortfall;
} calls[] = {
    [PUT] = {"put", qs_cache_put, "some keys were not new"},
    [FETCH] = {"fetch", qs_cache_fetch, "blocks are missing; give the node more room"},
    [DELETE] = {"delete", qs_cache_delete, "blocks are missing; give the node more room"},
};

static qs_cache *cache;

static void open_cache(const struct plan *plan)
{
    must(qs_cache_open(plan->worker, plan->address, NULL, &cache), "open the cache");
}

static qs_op *op_of(const struct plan *plan, size_t first)
{
    static qs_op ops[2];

    return &ops[first / plan->depth % 2];
}

static void start(const struct plan *plan, enum action action, size_t first, size_t count)
{
    static qs_range ranges[QS_MAX_BLOCKS];
    static qs_block blocks[QS_MAX_BLOCKS];
    qs_batch batch = QS_BATCH(.name_space = "blocks", .blocks = blocks + first, .count = count);

    for (size_t index = first; index < first + count; index++) {
        ranges[index] = (qs_range){plan->memory + index * plan->size, plan->size};
        blocks[index] = (qs_block){plan->keys[index], strlen(plan->keys[index]), &ranges[index], 1};
    }
    must(calls[action].start(cache, &batch, NULL, op_of(plan, first)), calls[action].name);
}

static void finish(const struct plan *plan, enum action action, size_t first, size_t count)
{
    qs_event event;

    must(qs_await(plan->worker, *op_of(plan, first), &event), calls[action].name);
    if (event.size != count)
        die(calls[action].name, calls[action].shortfall);
}

const struct store cache_store = {open_cache, start, finish};
