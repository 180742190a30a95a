#include "base/map.h"
#include "fixture.h"

#define ITEMS 400

struct item {
    struct map_entry entry;
    uint64_t key[2];
    uint64_t added; /* Zero while it is not in the map. */
};

static const struct item *oldest_with(const struct item *items, const uint64_t key[2])
{
    const struct item *oldest = NULL;

    for (const struct item *item = items; item < items + ITEMS; item++) {
        if (item->added && memcmp(item->key, key, sizeof(item->key)) == 0 &&
            (!oldest || item->added < oldest->added))
            oldest = item;
    }
    return oldest;
}

/* Returns whether the map grew. */
static bool follow_model(void)
{
    struct item items[ITEMS] = {0};
    struct map map;

    map_init(&map, sim_random());
    for (uint64_t step = 1; step < 10000; step++) {
        struct item *item = &items[sim_random_below(ITEMS)];
        assert_int_equal(map_holds(&item->entry), item->added != 0);
        item->added = item->added ? 0 : step;
        if (item->added) {
            item->key[0] = sim_random_below(12);
            item->key[1] = sim_random_below(12) << 60;
            map_add(&map, &item->entry, item->key[0], item->key[1]);
        } else {
            map_remove(&map, &item->entry);
        }
        assert_ptr_equal(MAP_FIND(&map, item->key[0], item->key[1], struct item, entry),
                         oldest_with(items, item->key));
    }
    bool grew = heap_bytes() > 0;
    map_destroy(&map);
    return grew;
}

UNIT_TEST(map_gives_the_oldest_entry_of_each_key)
{
    assert_true(follow_model());
}

UNIT_TEST(map_works_when_it_cannot_grow)
{
    fail_allocations(true);
    assert_false(follow_model());
}
