/* Long copies into a ring. */
#include "fixture.h"
#include "transport/shm/copy.h"

enum {
    MOST_BYTES = 4096,
    LINE_BYTES = 64
};

UNIT_TEST(either_kind_of_store_copies_exactly_at_any_alignment)
{
    static uint8_t source[MOST_BYTES + LINE_BYTES];
    static uint8_t copied[sizeof(source)];
    static uint8_t expected[sizeof(source)];
    struct copier copier = {0};

    for (size_t i = 0; i < sizeof(source); i++)
        source[i] = (uint8_t)(1 + i % 251);
    for (unsigned round = 0; round < 2000; round++) {
        size_t size = sim_random_below(sim_one_in(4) ? 2 * LINE_BYTES : MOST_BYTES);
        size_t to = sim_random_below(LINE_BYTES);
        const uint8_t *from = source + sim_random_below(LINE_BYTES);

        memset(copied, 0, sizeof(copied));
        memset(expected, 0, sizeof(expected));
        memcpy(expected + to, from, size);
        copier.lead = sim_one_in(2) ? UINT8_MAX : 0;
        copier_copy(&copier, copied + to, from, size);
        assert_memory_equal(copied, expected, sizeof(copied));
    }
}
