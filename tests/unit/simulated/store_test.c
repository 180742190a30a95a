/* A cache node's blocks, against a model that keeps the time of each one's last use. */
#include "fixture.h"
#include "services/cache/store.h"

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
    int64_t heard_blocks;
};

static char memory[CAPACITY * BLOCK_BYTES];

static void hear(struct store *store, uint64_t digest, bool is_visible)
{
    (void)digest;
    CONTAINER_OF(store, struct model, store)->heard_blocks += is_visible ? 1 : -1;
}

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
    struct block *block = NULL;

    assert_int_equal(store_reserve(&model->store, &key, sizeof(memory) + 1, &block), QS_TOO_BIG);
    assert_int_equal(store_reserve(&model->store, &key, BLOCK_BYTES, &block),
                     place ? QS_OK : QS_AGAIN);
    if (!place)
        return;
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
    assert_int_equal(model->heard_blocks, blocks);
    assert_int_equal(model->store.stats.blocks, blocks);
    assert_int_equal(model->store.stats.bytes, blocks * BLOCK_BYTES);
    assert_int_equal(model->store.stats.held_bytes, pinned * BLOCK_BYTES);
}

UNIT_TEST(store_evicts_by_last_use_and_never_what_is_pinned)
{
    struct model model = {.store = {.max_blocks = 2 * CAPACITY, .changed = hear}};

    store_init(&model.store, 1);
    arena_init(&model.store.arena);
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
    store_destroy(&model.store);
}
