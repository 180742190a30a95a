#include "cache.h"

#include "ledger.h"
#include "pair.h"
#include "variant.h"

#define LONG_LEASE_NS (60 * QS_SECOND)

/* What the library borrows until a batch completes. */
struct lists {
    struct lists *next;
    qs_block *blocks;
    uint64_t *keys;
    qs_range *ranges;
};

struct launch {
    struct batch batch;
    struct cache_op started;
    qs_status status;
};

PER_SIDE qs_cache *cache;
PER_SIDE qs_cache_server *cache_node;

static PER_SIDE struct lists *all_lists;

static void open_node_step(void *options)
{
    assert_status(qs_cache_server_open(worker, options, &cache_node), QS_OK);
}

void open_cache_node(qs_cache_server_options options)
{
    RUN(server, open_node_step, &options);
}

static void open_client_step(void *address)
{
    assert_status(qs_cache_open(worker, address, NULL, &cache), QS_OK);
}

/* Only a fence may end a lane, and not a test's silence or the guest's slowness. */
static qs_worker_options patient_options(void)
{
    return QS_WORKER_OPTIONS(.lane_timeout_ns = HANG_GUARD_NS,
                             .fence_grace_ns = scaled(10, 200) * QS_MS);
}
void join_cache(struct side *side)
{
    open_worker(side, patient_options());
    RUN(side, open_client_step, &server_address);
}

void connect_to_cache_with(qs_cache_server_options options)
{
    open_server(patient_options());
    open_cache_node(options);
    join_cache(client);
    await_notice(server, QS_EVENT_PEER_UP);
}

static void close_step(void *unused)
{
    (void)unused;
    if (worker != NULL) {
        qs_cache_close(cache);
        qs_cache_server_close(cache_node);
    }
    cache = NULL;
    cache_node = NULL;
}

void close_cache(struct side *side)
{
    run_step(side, close_step, NULL, 0);
}

static void finish_step(void *unused)
{
    close_step(unused);
    if (worker != NULL) {
        set_polling(self, true);
        poll_once();
        WAIT_UNTIL(ledger_pending_count() == 0 && stats(self).operations == 0);
    }
    while (all_lists != NULL) {
        struct lists *lists = all_lists;

        all_lists = lists->next;
        free(lists->blocks);
        free(lists->keys);
        free(lists->ranges);
        free(lists);
    }
}

void close_caches(void)
{
    struct side *sides[] = {client, bystander, server};

    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        if (is_running(sides[i])) {
            run_step(sides[i], finish_step, NULL, 0);
        }
    }
}

static qs_block *list_blocks(const struct batch *batch, size_t count)
{
    size_t pieces = batch->buffer.pieces > 0 ? batch->buffer.pieces : 1;
    size_t step = batch->buffer.repeats == 0;
    size_t size = batch->buffer.size / (step ? count : 1);
    struct lists *lists = malloc(sizeof *lists);

    assert_non_null(lists);
    *lists =
        (struct lists){all_lists, calloc(count, sizeof(qs_block)), calloc(count, sizeof(uint64_t)),
                       calloc(count * pieces, sizeof(qs_range))};
    all_lists = lists;
    for (size_t i = 0; i < count; i++) {
        struct buffer room = scattered(part(batch->buffer, i * step * size, size), pieces);

        for (size_t piece = 0; piece < pieces; piece++) {
            lists->ranges[i * pieces + piece] = range_at(room, piece);
        }
        lists->keys[i] = batch->first + i * step;
        lists->blocks[i] = (qs_block){&lists->keys[i], sizeof(uint64_t), &lists->ranges[i * pieces],
                                      i + batch->roomless < count ? pieces : 0};
    }
    return lists->blocks;
}

static qs_status call_library(enum cache_verb verb, const qs_batch *batch,
                              const qs_op_options *options, struct cache_op *started)
{
    static qs_status (*const calls[])(qs_cache *, const qs_batch *, const qs_op_options *,
                                      qs_op *) = {qs_cache_put, qs_cache_exists, qs_cache_prefix,
                                                  qs_cache_delete, qs_cache_fetch};

    if (verb == CACHE_PIN) {
        return qs_cache_pin(cache, batch, options, &started->lease, &started->op.handle);
    }
    return verb == CACHE_RENEW ? qs_cache_renew(cache, batch->lease, options, &started->op.handle)
                               : calls[verb](cache, batch, options, &started->op.handle);
}

static void start_step(void *argument)
{
    struct launch *launch = argument;
    const struct batch *given = &launch->batch;
    size_t count =
        given->count + given->buffer.repeats > 0 ? given->count + given->buffer.repeats : 1;
    const qs_batch batch =
        QS_BATCH(.name_space = given->name_space, .blocks = list_blocks(given, count),
                 .count = count, .lease_ns = given->lease_ns ? given->lease_ns : LONG_LEASE_NS,
                 .lease = given->lease);
    const qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = given->timeout_ns, .callback = given->callback,
                      .user = ledger_prepare(QS_EVENT_CACHE, given->timeout_ns));

    launch->started = (struct cache_op){.op.side = self, .blocks = batch.blocks};
    launch->status = call_library(given->verb, &batch, &options, &launch->started);
    if (launch->status == QS_OK) {
        launch->started.op.number = ledger_commit(launch->started.op.handle);
    }
}

struct cache_op start_batch_of_blocks(struct batch batch)
{
    struct launch launch = {batch};

    RUN(batch.buffer.side, start_step, &launch);
    assert_status(launch.status, batch.refusal);
    return launch.started;
}

static void release_step(void *argument)
{
    struct launch *launch = argument;
    launch->status = qs_cache_release(cache, launch->started.lease);
}

qs_status release_lease(struct cache_op pin)
{
    struct launch launch = {.started = pin};
    RUN(pin.op.side, release_step, &launch);
    return launch.status;
}

struct inquiry {
    const qs_block *place;
    qs_block copy;
};

static void copy_step(void *argument)
{
    struct inquiry *inquiry = argument;
    inquiry->copy = *inquiry->place;
}

qs_block block_at(struct cache_op batch, size_t index)
{
    struct inquiry inquiry = {batch.blocks + index};
    RUN(batch.op.side, copy_step, &inquiry);
    return inquiry.copy;
}

qs_event expect_blocks_at(struct cache_op batch, qs_status status, const qs_status *statuses,
                          size_t count, const char *file, int line)
{
    qs_event event = expect_at(batch.op, status, file, line);

    for (size_t i = 0; i < count; i++) {
        _assert_string_equal(qs_status_name(block_at(batch, i).status), qs_status_name(statuses[i]),
                             file, line);
    }
    return event;
}

void put_block(struct side *side, uint64_t key, size_t size, size_t seed)
{
    struct buffer source = new_buffer(side, POOL, size, seed);

    expect_blocks(start_put(source, .first = key), QS_OK, QS_OK);
    assert_status(release(source), QS_OK);
}

void expect_block(struct side *side, uint64_t key, size_t size, size_t seed)
{
    struct buffer destination = new_buffer(side, POOL, size, CANARY);
    struct cache_op fetch = start_fetch(destination, .first = key);

    expect_blocks(fetch, QS_OK, QS_OK);
    assert_int_equal(block_at(fetch, 0).size, size);
    assert_true(holds(destination, seed));
    assert_status(release(destination), QS_OK);
}

static void stats_step(void *result)
{
    assert_status(qs_cache_server_query(cache_node, result), QS_OK);
}

qs_cache_stats node_stats(void)
{
    qs_cache_stats result = {.struct_size = sizeof result};
    RUN(server, stats_step, &result);
    return result;
}

struct awaited {
    size_t offset;
    uint64_t value;
};

static bool has_come(const struct awaited *awaited)
{
    qs_cache_stats now = node_stats();
    return memcmp((char *)&now + awaited->offset, &awaited->value, sizeof awaited->value) == 0;
}

static void await_stat_step(void *awaited)
{
    WAIT_UNTIL(has_come(awaited));
}

void await_cache_stat_at(size_t offset, uint64_t value)
{
    struct awaited awaited = {offset, value};
    RUN(server, await_stat_step, &awaited);
}

void await_nothing_held(void)
{
    await_cache_stat(leases, 0);
    await_cache_stat(held_bytes, 0);
}
