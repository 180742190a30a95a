/* A cache node's memory, against a record of who owns each unit. */
#include "base/arena.h"
#include "fixture.h"

#define UNITS 2048
#define PAGE_UNITS (4096 / ARENA_UNIT_BYTES)
#define OWNERS 48

static char memory[UNITS * ARENA_UNIT_BYTES];

/* Returns how many units the runs have. */
static size_t mark(uint8_t *owners, const struct run *runs, uint8_t from, uint8_t to)
{
    size_t total = 0;

    for (const struct run *run = runs; run; run = run->next) {
        size_t first = (size_t)(run->address - memory) / ARENA_UNIT_BYTES;
        size_t count = run->size / ARENA_UNIT_BYTES;

        assert_true(count > 0 && first + count <= UNITS);
        assert_true(!run->next || count >= PAGE_UNITS);
        for (size_t unit = first; unit < first + count; unit++) {
            assert_int_equal(owners[unit], from);
            owners[unit] = to;
        }
        total += count;
    }
    return total;
}

static size_t units_in_long_gaps(const uint8_t *owners)
{
    size_t total = 0;

    for (size_t unit = 0, gap = 0; unit <= UNITS; unit++) {
        bool is_free = unit < UNITS && owners[unit] == 0;

        total += !is_free && gap >= PAGE_UNITS ? gap : 0;
        gap = is_free ? gap + 1 : 0;
    }
    return total;
}

UNIT_TEST(arena_gives_each_unit_to_one_block_and_refuses_only_without_room)
{
    struct run *taken[OWNERS + 1] = {0};
    uint8_t owners[UNITS] = {0};
    unsigned seen[3] = {0};
    struct arena arena;

    arena_init(&arena);
    assert_int_equal(arena_add(&arena, memory, sizeof(memory), NULL), QS_OK);
    for (unsigned step = 0; step < 8000; step++) {
        uint8_t owner = (uint8_t)(1 + sim_random_below(OWNERS));
        uint64_t size = 1 + sim_random_below(sizeof(memory) >> (1 + sim_random_below(8)));
        size_t units = round_up(size, ARENA_UNIT_BYTES) / ARENA_UNIT_BYTES;

        mark(owners, taken[owner], owner, 0);
        arena_give(&arena, taken[owner]);
        fail_allocations(sim_one_in(10));
        qs_status status = arena_take(&arena, size, 4096, &taken[owner]);
        if (status == QS_OK)
            assert_int_equal(mark(owners, taken[owner], 0, owner), units);
        else
            taken[owner] = NULL;
        assert_true(status != QS_AGAIN || units_in_long_gaps(owners) < units);
        assert_int_equal(arena_free_bytes(&arena, 4096),
                         units_in_long_gaps(owners) * ARENA_UNIT_BYTES);
        seen[0] += status == QS_AGAIN;
        seen[1] += status == QS_NO_RESOURCES;
        seen[2] += taken[owner] && taken[owner]->next;
    }
    fail_allocations(false);
    assert_true(seen[0] > 0 && seen[1] > 0 && seen[2] > 0);
    for (size_t owner = 1; owner <= OWNERS; owner++)
        arena_give(&arena, taken[owner]);
    assert_int_equal(arena_take(&arena, sizeof(memory), 4096, taken), QS_OK);
    assert_null(taken[0]->next);
    arena_close(&arena);
}
