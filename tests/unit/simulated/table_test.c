#include "base/table.h"
#include "fixture.h"

#define OBJECTS 500

struct object {
    struct slot slot;
    uint64_t value;
};

UNIT_TEST(table_finds_live_handles_and_never_stale_ones)
{
    struct {
        struct object *object;
        uint64_t handle;
    } model[OBJECTS] = {{0}};
    struct table table;
    uint32_t live = 0;
    uint32_t index = 0;

    table_init(&table, HANDLE_OP, sizeof(struct object), 77);
    for (int step = 0; step < 20000; step++) {
        uint64_t i = sim_random_below(OBJECTS);
        assert_ptr_equal(table_find(&table, model[i].handle), model[i].object);
        if (model[i].object) {
            assert_int_equal(model[i].object->value, i);
            table_remove(&table, &model[i].object->slot);
            model[i].object = NULL;
            live--;
        } else {
            model[i].object = table_add(&table);
            model[i].object->value = i;
            model[i].handle = model[i].object->slot.handle;
            live++;
        }
        assert_int_equal(table.count, live);
    }
    for (const struct object *object = NULL; (object = table_next(&table, &index)); live--)
        assert_ptr_equal(model[object->value].object, object);
    assert_int_equal(live, 0);
    table_destroy(&table);
}

UNIT_TEST(table_rejects_a_handle_with_any_bit_changed)
{
    struct table table;

    table_init(&table, HANDLE_OP, sizeof(struct object), 5);
    const struct object *object = table_add(&table);
    for (unsigned bit = 0; bit < 64; bit++)
        assert_null(table_find(&table, object->slot.handle ^ UINT64_C(1) << bit));
    assert_null(table_find(&table, table.free->handle));
    assert_null(table_find(&table, UINT64_MAX));
    table_destroy(&table);
}

UNIT_TEST(table_retires_a_slot_whose_generations_run_out)
{
    struct table table;

    table_init(&table, HANDLE_PEER, sizeof(struct object), 0);
    struct object *worn = table_add(&table);
    uint64_t handle = worn->slot.handle |= HANDLE_LAST_GENERATION;
    table_remove(&table, &worn->slot);
    for (int i = 0; i < 2 * TABLE_PAGE_SLOTS; i++)
        assert_ptr_not_equal(table_add(&table), worn);
    assert_null(table_find(&table, handle));
    table_destroy(&table);
}

UNIT_TEST(table_survives_each_failure_to_grow)
{
    struct table table;
    unsigned failures = 0;

    table_init(&table, HANDLE_OP, sizeof(struct object), 0);
    sim_process_set_failure_odds(sim_current(), 2);
    const struct object *first = NULL;
    while (table.count < 40 * TABLE_PAGE_SLOTS) {
        const struct object *object = table_add(&table);
        failures += !object;
        first = first ? first : object;
        assert_true(!first || table_find(&table, first->slot.handle) == first);
    }
    assert_true(failures > 10);
    table_destroy(&table);
}
