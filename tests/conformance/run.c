/* Runs the facts that apply to a device. */
#include "fixture.h"

#define MAX_FACTS 64

static struct fact *facts[MAX_FACTS];
static size_t fact_count;
static unsigned round_count;

void fact_register(struct fact *fact)
{
    assert_true(fact_count < MAX_FACTS);
    facts[fact_count++] = fact;
}

static void conduct(void **state)
{
    const struct fact *fact = *state;

    for (unsigned round = 0; round < round_count; round++) {
        platform_open(round);
        fact->body();
        ends_close();
        platform_close();
    }
    *state = NULL;
}

static int clean_up(void **state)
{
    bool failed = *state != NULL;

    if (failed) {
        ends_abandon();
        platform_close();
    }
    return 0;
}

int run_facts(const char *title, unsigned traits, unsigned rounds)
{
    struct CMUnitTest tests[MAX_FACTS];
    size_t count = 0;

    round_count = rounds;
    for (size_t i = 0; i < fact_count; i++) {
        if ((facts[i]->needs & traits) == facts[i]->needs)
            tests[count++] = (struct CMUnitTest){facts[i]->name, conduct, NULL, clean_up, facts[i]};
    }
    return _cmocka_run_group_tests(title, tests, count, NULL, NULL) != 0;
}
