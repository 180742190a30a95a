/* A cache node's blocks, against a model that keeps the time of each one's last use. */
#include "fixture.h"
#include "services/cache/node/store.h"

#include <stdlib.h>

#define BLOCK_BYTES 4096
#define CAPACITY 6
#define KEYS 12

/* A block in any state. */
struct record {
    struct block *block; /* NULL for none. */
    uint8_t key;
    bool is_visible;
    unsigned pins;
    unsigned used_at;
};

struct model {
    struct store store;
    struct record records[CAPACITY];
    unsigned now;
};

static char memory[CAPACITY * BLOCK_BYTES];

/* Digests collide, and pairs of keys differ only in where the namespace ends. */
static struct key key_for(uint8_t number)
{
    static uint8_t bytes[3];
    size_t space_size = number % 2;

    memset(bytes, number / 2, sizeof(bytes));
    return (struct key){{bytes, space_size}, {bytes + space_size, 3 - space_size}, number / 4U};
}

static struct record *visible(struct model *model, uint8_t key)
{
    for (struct record *record = model->records; record < model->records + CAPACITY; record++) {
        if (record->is_visible && record->key == key)
            return record;
    }
    return NULL;
}

/* An empty record's time is zero. NULL if all are pinned. */
static struct record *next_to_go(struct model *model)
{
    struct record *oldest = NULL;

    for (struct record *record = model->records; record < model->records + CAPACITY; record++) {
        if (record->pins == 0 && (!oldest || record->used_at < oldest->used_at))
            oldest = record;
    }
    return oldest;
}

static void reserve(struct model *model, uint8_t number)
{
    struct record *place = next_to_go(model);
    const struct key key = key_for(number);
    struct block *block = block_new(&key, sizeof(memory) + 1);

    model->store.steps_left = STORE_STEPS;
    assert_int_equal(store_give_memory(&model->store, block, true), QS_TOO_BIG);
    block->size = BLOCK_BYTES;
    assert_int_equal(store_give_memory(&model->store, block, true), place ? QS_OK : QS_AGAIN);
    if (!place) {
        free(block);
        return;
    }
    *place = (struct record){block, number, .pins = 1};
    if (sim_one_in(5))
        return;
    const struct record *first = visible(model, number);
    assert_ptr_equal(store_publish(&model->store, block), first ? first->block : block);
    place->is_visible = !first;
}

static void use(struct model *model, struct record *record)
{
    if (record->is_visible && sim_one_in(10)) {
        store_remove(&model->store, record->block);
        record->is_visible = false;
    } else if (record->pins > 0 && !sim_one_in(8)) {
        store_unpin(&model->store, record->block);
        record->pins--;
        record->used_at = ++model->now;
    } else if (record->is_visible) {
        store_pin(&model->store, record->block);
        record->pins++;
    }
    if (!record->is_visible && record->pins == 0)
        *record = (struct record){0};
}

static void compare(struct model *model)
{
    uint64_t blocks = 0;
    uint64_t pinned = 0;

    for (uint8_t number = 0; number < KEYS; number++) {
        const struct record *record = visible(model, number);
        const struct key key = key_for(number);

        assert_ptr_equal(store_find(&model->store, &key), record ? record->block : NULL);
        blocks += record != NULL;
    }
    for (size_t i = 0; i < CAPACITY; i++)
        pinned += model->records[i].pins > 0;
    assert_int_equal(model->store.stats.blocks, blocks);
    assert_int_equal(model->store.stats.bytes, blocks * BLOCK_BYTES);
    assert_int_equal(model->store.stats.held_bytes, pinned * BLOCK_BYTES);
}

UNIT_TEST(store_evicts_by_last_use_and_never_what_is_pinned)
{
    struct model model = {.store = {.max_blocks = 2 * CAPACITY}};

    assert_int_equal(store_open(&model.store, 1), QS_OK);
    assert_int_equal(arena_add(&model.store.arena, memory, sizeof(memory), NULL), QS_OK);
    for (unsigned step = 0; step < 20000; step++) {
        if (sim_one_in(4))
            reserve(&model, (uint8_t)sim_random_below(KEYS));
        else
            use(&model, &model.records[sim_random_below(CAPACITY)]);
        compare(&model);
    }
    assert_true(model.store.stats.evictions > 100);
    for (size_t i = 0; i < CAPACITY; i++) {
        while (model.records[i].pins-- > 0)
            store_unpin(&model.store, model.records[i].block);
    }
    store_close(&model.store);
}

static struct key numbered_key(const uint64_t *number)
{
    const struct name name = {(const uint8_t *)number, sizeof(*number)};

    return (struct key){{name.bytes, 0}, name, key_digest(0, name)};
}

static struct block *add_block(struct store *store, uint64_t number, uint64_t size,
                               unsigned *pauses)
{
    const struct key key = numbered_key(&number);
    struct block *block = block_new(&key, size);
    qs_status status = QS_OK;

    for (; (status = store_give_memory(store, block, true)) == QS_BUSY; ++*pauses)
        store->steps_left = STORE_STEPS;
    assert_int_equal(status, QS_OK);
    store_publish(store, block);
    store_unpin(store, block);
    return block;
}

/* Its memory is never touched. */
UNIT_TEST(store_makes_room_for_a_very_large_block_in_steps_and_in_few_runs)
{
    const uint64_t count = 256 * KIB;
    const uint64_t size = 5 * MIB;
    struct store store = {.max_blocks = UINT32_MAX};
    char *room = sim_alloc(count * ARENA_UNIT_BYTES);
    unsigned pauses = 0;

    assert_int_equal(store_open(&store, 1), QS_OK);
    assert_int_equal(arena_add(&store.arena, room, count * ARENA_UNIT_BYTES, NULL), QS_OK);
    for (uint64_t number = 0; number < count; number++)
        add_block(&store, number, 1, &pauses);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t number = i * 7919 % count;
        const struct key key = numbered_key(&number);

        store_place(&store, store_find(&store, &key), NULL);
    }
    pauses = 0;
    const struct block *large = add_block(&store, count, size, &pauses);
    assert_in_range(large->run_count, 2, QS_MAX_RANGES / 4 + 1);
    assert_in_range(store.stats.evictions * ARENA_UNIT_BYTES, size, 2 * size);
    assert_true(pauses + 1 >= store.stats.evictions / STORE_STEPS);
    assert_int_equal(store.catalog.count, count + 1 - store.stats.evictions);
    store_close(&store);
    sim_free(room);
}
