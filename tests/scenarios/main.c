/* Runs the scenarios on one kind of device, each with several seeds. */
#include "scene.h"

#include <stdlib.h>

#define MAX_SCENARIOS 64
#define SEEDS 8
#define EXIT_USAGE 2

static const struct variant {
    const char *name;
    enum sim_profile profile;
} variants[] = {
    {"sound-windows", SIM_SOUND_WINDOWS},
    {"rxe", SIM_RXE_WINDOWS},
    {"rxe-windows", SIM_RXE_DISGUISED},
    {"no-windows", SIM_NO_WINDOWS},
};

static struct CMUnitTest tests[MAX_SCENARIOS];
static size_t test_count;
static const struct variant *variant;
static uint64_t only_seed;
static uint64_t running_seed; /* Zero unless a scene is open. */

static void conduct(void **state)
{
    const struct scenario *scenario = *state;
    uint64_t runs = only_seed ? 1 : SEEDS;

    for (uint64_t run = 1; run <= runs; run++) {
        running_seed = only_seed ? only_seed : run;
        scene_open(variant->profile, running_seed, only_seed ? stdout : NULL);
        scenario->body();
        scene_finish();
        running_seed = 0;
        scene_close();
    }
}

static int clean_up(void **state)
{
    const struct scenario *scenario = *state;

    if (running_seed) {
        print_error("For a trace: quiesce-scenarios %s %s %llu\n", variant->name, scenario->name,
                    (unsigned long long)running_seed);
        running_seed = 0;
        scene_close();
    }
    return 0;
}

void scenario_register(struct scenario *scenario)
{
    assert_true(test_count < MAX_SCENARIOS);
    tests[test_count++] = (struct CMUnitTest){scenario->name, conduct, NULL, clean_up, scenario};
}

static void simulator_failed(const char *text)
{
    fail_msg("%s", text);
}

static void keep_only(const char *name)
{
    size_t kept = 0;

    for (size_t i = 0; i < test_count; i++) {
        if (strcmp(tests[i].name, name) == 0)
            tests[kept++] = tests[i];
    }
    test_count = kept;
}

int main(int argc, char **argv)
{
    char *end = "";

    for (size_t i = 0; argc > 1 && i < COUNT_OF(variants); i++) {
        if (strcmp(argv[1], variants[i].name) == 0)
            variant = &variants[i];
    }
    if (argc > 2)
        keep_only(argv[2]);
    if (argc > 3)
        only_seed = strtoull(argv[3], &end, 10);
    if (!variant || test_count == 0 || argc > 4 || *end || (argc == 4 && only_seed == 0)) {
        print_error("Usage: quiesce-scenarios sound-windows|rxe|rxe-windows|no-windows "
                    "[TEST [SEED]]\nA seed, from 1 up, prints its trace.\n");
        return EXIT_USAGE;
    }
    sim_on_failure(simulator_failed);
    return _cmocka_run_group_tests(variant->name, tests, test_count, NULL, NULL) != 0;
}
