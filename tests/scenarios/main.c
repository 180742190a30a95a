/* Runs the scenarios on one kind of device, each with several seeds. */
#include "scene.h"

#include <stdlib.h>

#define MAX_SCENARIOS 256
#define SEEDS 8
#define EXIT_USAGE 2

static struct CMUnitTest tests[MAX_SCENARIOS];
static size_t test_count;
static enum sim_profile profile;
static uint64_t only_seed;
static uint64_t running_seed; /* Zero unless a scene is open. */

static void conduct(void **state)
{
    const struct scenario *scenario = *state;
    uint64_t runs = only_seed ? 1 : SEEDS;

    for (uint64_t run = 1; run <= runs; run++) {
        running_seed = only_seed ? only_seed : run;
        scene_open(profile, running_seed, only_seed ? stdout : NULL);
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
        print_error("For a trace: quiesce-scenarios %s %s %llu\n", sim_profile_name(profile),
                    scenario->name, (unsigned long long)running_seed);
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

    profile = argc > 1 ? sim_profile_named(argv[1]) : SIM_NO_DEVICE;
    if (argc > 2)
        keep_only(argv[2]);
    if (argc > 3)
        only_seed = strtoull(argv[3], &end, 10);
    if (profile == SIM_NO_DEVICE || test_count == 0 || argc > 4 || *end ||
        (argc == 4 && only_seed == 0)) {
        print_error("Usage: quiesce-scenarios DEVICE [TEST [SEED]]\nDevices: " SIM_PROFILE_NAMES
                    "\nA seed, from 1 up, prints its trace.\n");
        return EXIT_USAGE;
    }
    sim_on_failure(simulator_failed);
    return _cmocka_run_group_tests(sim_profile_name(profile), tests, test_count, NULL, NULL) != 0;
}
