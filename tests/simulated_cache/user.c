/* A client's random calls, and the checks of their completions. */
#include "workload.h"

/* A fence's grace, and the turns that the task's parts then take. */
#define LATENESS_NS (3 * GRACE_NS)

uint64_t random_scale(uint64_t least, uint64_t most)
{
    uint64_t top = most >> sim_random_below(log2_floor(most / least) + 1);

    return least + sim_random_below(top - least + 1);
}

void user_start(struct user *user)
{
    user->client = (struct client){node_start(0)};
    for (size_t i = 0; i < SLOTS; i++) {
        user->slots[i] = (struct slot){.user = user,
                                       .bytes = i % 2 ? scene_alloc(SLOT_BYTES)
                                                      : pool_buffer(user->client.node, SLOT_BYTES)};
        memset(user->slots[i].bytes, CANARY, SLOT_BYTES);
    }
}

void user_check_canaries(const struct user *user)
{
    for (size_t i = 0; i < SLOTS; i++)
        assert_true(user->slots[i].is_busy || is_canary(user->slots[i].bytes, SLOT_BYTES));
}

bool user_is_idle(const struct user *user)
{
    for (size_t i = 0; i < SLOTS; i++) {
        if (user->slots[i].is_busy)
            return false;
    }
    return true;
}

void user_stop(struct user *user)
{
    user_check_canaries(user);
    user->is_winding_down = true;
    node_stop(user->client.node);
    user->is_winding_down = false;
    assert_true(user_is_idle(user));
}

static size_t size_of(const struct slot *slot, size_t index)
{
    return slot->user->sizes[slot->keys[index]];
}

static uint8_t *room_of(const struct slot *slot, size_t index)
{
    return slot->bytes + index * MAX_BLOCK_BYTES;
}

static bool needs_no_fault(qs_status status)
{
    return status == QS_OK || status == QS_NOT_FOUND || status == QS_EXISTS || status == QS_AGAIN ||
           status == QS_TOO_BIG || status == QS_TRUNCATED || status == QS_EXPIRED ||
           status == QS_TIMED_OUT || status == QS_CANCELLED || status == QS_CLOSED;
}

static void check_block(const struct slot *slot, size_t index)
{
    const qs_block *block = &slot->blocks[index];
    size_t size = size_of(slot, index);

    if (block->status == QS_INVALID || block->status == QS_BUSY || block->status == QS_DENIED ||
        (!slot->user->expects_faults && !needs_no_fault(block->status)))
        fail_msg("a block ended as '%s' with no cause", qs_status_name(block->status));
    if (block->status == QS_OK || block->status == QS_EXISTS || block->status == QS_TRUNCATED)
        assert_int_equal(block->size, size);
    assert_true(!block->holder || strstr(block->holder, "://"));
    if (slot->verb != VERB_FETCH || block->status != QS_OK)
        return;
    sim_count("cache: a fetched block is checked");
    assert_true(holds(room_of(slot, index), size, pattern_of(slot->keys[index])));
    assert_true(size == MAX_BLOCK_BYTES ||
                is_canary(room_of(slot, index) + size, MAX_BLOCK_BYTES - size));
}

static void check_blocks(const struct slot *slot, const qs_event *event)
{
    size_t successes = 0;
    size_t leading = 0;

    for (size_t i = 0; i < slot->count; i++) {
        qs_status status = slot->blocks[i].status;

        check_block(slot, i);
        sim_count(qs_status_name(status));
        successes += status == QS_OK;
        leading += status == QS_OK && leading == i;
        assert_true(event->status != QS_OK || status == QS_OK || status == QS_NOT_FOUND ||
                    status == QS_EXISTS);
    }
    assert_int_equal(event->size, successes);
    assert_int_equal(event->data, leading);
    assert_true(slot->verb != VERB_PREFIX || successes == leading);
}

static void completed(qs_worker *worker, const qs_event *event)
{
    struct slot *slot = event->user;

    (void)worker;
    sim_trace("verb %d ends: %s", slot->verb, event->detail ? event->detail : "done");
    assert_true(slot->is_busy);
    assert_int_equal(event->kind, QS_EVENT_CACHE);
    assert_int_equal(event->status == QS_OK, event->detail == NULL);
    assert_int_equal(event->status == QS_OK, event->effect == QS_EFFECT_DONE);
    assert_true(sim_now_ns() <= max_u64(slot->due_ns, slot->user->thawed_ns) + LATENESS_NS);
    if (slot->verb != VERB_RENEW)
        check_blocks(slot, event);
    memset(slot->bytes, CANARY, SLOT_BYTES);
    slot->is_busy = false;
    if (!slot->user->is_winding_down && sim_one_in(3))
        user_act(slot->user);
}

/* A fetch's room is now and then too small. */
static void lay_out(struct slot *slot, size_t index)
{
    size_t left = size_of(slot, index);
    size_t count = 1 + sim_random_below(MAX_PIECES);
    uint8_t *next = room_of(slot, index);

    if (slot->verb == VERB_PUT)
        fill(next, left, pattern_of(slot->keys[index]));
    else if (sim_one_in(4))
        left = sim_one_in(8) ? left - 1 : MAX_BLOCK_BYTES;
    for (size_t i = 0; i < count; i++) {
        size_t size = i + 1 < count ? sim_random_below(left + 1) : left;

        slot->ranges[index][i] = (qs_range){next, size};
        next += size;
        left -= size;
    }
    slot->blocks[index] =
        (qs_block){&slot->keys[index], sizeof(slot->keys[0]), slot->ranges[index], count};
}

static void choose_work(struct slot *slot)
{
    static const enum verb verbs[] = {VERB_PUT,   VERB_PUT,    VERB_PUT,    VERB_PUT,
                                      VERB_FETCH, VERB_FETCH,  VERB_FETCH,  VERB_FETCH,
                                      VERB_PIN,   VERB_EXISTS, VERB_PREFIX, VERB_DELETE};

    if (slot->lease.id) {
        slot->verb = sim_one_in(3) ? VERB_RENEW : VERB_FETCH;
    } else {
        slot->verb = verbs[sim_random_below(COUNT_OF(verbs))];
        slot->count = 1 + sim_random_below(MAX_BATCH);
        for (size_t i = 0; i < slot->count; i++)
            slot->keys[i] = (unsigned)random_scale(1, KEYS) - 1;
    }
    for (size_t i = 0; i < slot->count; i++)
        lay_out(slot, i);
}

static qs_status call_cache(struct slot *slot, const qs_op_options *options)
{
    static cache_call *const calls[] = {[VERB_PUT] = qs_cache_put,
                                        [VERB_FETCH] = qs_cache_fetch,
                                        [VERB_EXISTS] = qs_cache_exists,
                                        [VERB_PREFIX] = qs_cache_prefix,
                                        [VERB_DELETE] = qs_cache_delete};
    qs_cache *cache = slot->user->client.cache;
    bool is_listed = strcmp(slot->user->address, SIM_DIRECTORY) == 0;
    const qs_batch batch =
        QS_BATCH(.replicas = is_listed && sim_one_in(3) ? 2 : 0, .blocks = slot->blocks,
                 .count = slot->count, .lease_ns = random_scale(QS_MS, QS_SECOND),
                 .lease = slot->lease);

    if (slot->verb == VERB_PIN)
        return qs_cache_pin(cache, &batch, options, &slot->lease, &slot->op);
    return slot->verb == VERB_RENEW ? qs_cache_renew(cache, slot->lease, options, &slot->op)
                                    : calls[slot->verb](cache, &batch, options, &slot->op);
}

static void start(struct slot *slot)
{
    uint64_t timeout_ns = sim_one_in(4) ? random_scale(10 * QS_US, 4 * QS_MS)
                                        : random_scale(50 * QS_MS, LONGEST_TIMEOUT_NS);

    assert_true(is_canary(slot->bytes, SLOT_BYTES));
    choose_work(slot);
    qs_status status = call_cache(
        slot, &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = slot, .callback = completed));
    sim_trace("verb %d starts: %s", slot->verb, qs_status_name(status));
    slot->due_ns = sim_now_ns() + timeout_ns;
    slot->is_busy = status == QS_OK;
    if (status != QS_OK) {
        assert_status(status, QS_NO_RESOURCES);
        memset(slot->bytes, CANARY, SLOT_BYTES);
    }
}

static void close_client(struct user *user)
{
    sim_trace("a client closes");
    qs_cache_close(user->client.cache);
    user->client.cache = NULL;
    for (size_t i = 0; i < SLOTS; i++)
        user->slots[i].lease.id = 0;
}

void user_interrupt(struct user *user)
{
    for (uint64_t steps = random_scale(1, 64); steps > 0; steps--)
        scene_step(sim_now_ns() + 20 * QS_US);
    for (size_t i = 0; i < SLOTS; i++) {
        if (user->slots[i].is_busy)
            assert_ok(qs_cancel(at(user->client.node), user->slots[i].op));
    }
}

void user_act(struct user *user)
{
    struct slot *slot = &user->slots[sim_random_below(SLOTS)];
    qs_worker *worker = at(user->client.node);

    if (!user->client.cache) {
        qs_status status = client_open(&user->client, user->address);
        assert_true(status == QS_OK || status == QS_NO_RESOURCES);
    } else if (sim_one_in(60)) {
        close_client(user);
    } else if (slot->lease.id && sim_one_in(3)) {
        assert_ok(qs_cache_release(user->client.cache, slot->lease));
        slot->lease.id = 0;
    } else if (!slot->is_busy) {
        start(slot);
    } else if (sim_one_in(4)) {
        assert_ok(qs_cancel(worker, slot->op));
    }
}
