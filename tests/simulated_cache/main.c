/* Runs the cache's tests on one simulated transport or kind of device. */
#include "cluster.h"

#include <stdlib.h>

#define MAX_TESTS 96
#define EXIT_USAGE 2

static const struct variant {
    const char *name;
    qs_transport transport;
    enum sim_profile profile;
} variants[] = {
    {"shm", QS_TRANSPORT_SHM},
    {"tcp", QS_TRANSPORT_TCP},
    {"mlx5", QS_TRANSPORT_RDMA, SIM_MLX5},
    {"rxe", QS_TRANSPORT_RDMA, SIM_RXE},
    {"irdma", QS_TRANSPORT_RDMA, SIM_IRDMA},
    {"bnxt_re", QS_TRANSPORT_RDMA, SIM_BNXT_RE},
};

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;
static const struct variant *variant;
static uint64_t first_seed = 1;
static uint64_t last_seed;    /* Zero for each test's own. */
static uint64_t running_seed; /* Zero unless a scene is open. */

static void end_scene(void)
{
    running_seed = 0;
    sim_directory_forget();
    sim_disk_forget();
    scene_close();
    sim_directory_set_fault(SIM_DIRECTORY_SOUND);
}

static void conduct(void **state)
{
    const struct test *test = *state;

    for (uint64_t seed = first_seed; seed <= (last_seed ? last_seed : test->seeds); seed++) {
        running_seed = seed;
        scene_open(variant->profile, seed, first_seed == last_seed ? stdout : NULL);
        if (transport == QS_TRANSPORT_SHM)
            scene_use_one_host();
        test->body();
        scene_finish();
        end_scene();
    }
}

static int clean_up(void **state)
{
    const struct test *test = *state;

    if (running_seed) {
        print_error("For a trace: quiesce-simulated-cache %s %s %llu\n", variant->name, test->name,
                    (unsigned long long)running_seed);
        end_scene();
    }
    return 0;
}

void test_register(struct test *test)
{
    assert_true(test_count < MAX_TESTS);
    tests[test_count++] = (struct CMUnitTest){test->name, conduct, NULL, clean_up, test};
}

static void leave_out_tests_that_run_once(void)
{
    size_t kept = 0;

    for (size_t i = 0; i < test_count; i++) {
        if (!((const struct test *)tests[i].initial_state)->runs_once)
            tests[kept++] = tests[i];
    }
    test_count = kept;
}

static void simulator_failed(const char *text)
{
    fail_msg("%s", text);
}

static bool read_seeds(const char *text)
{
    char *end = NULL;

    first_seed = last_seed = strtoull(text, &end, 10);
    if (strncmp(end, "..", 2) == 0)
        last_seed = strtoull(end + 2, &end, 10);
    return *end == '\0' && first_seed > 0 && first_seed <= last_seed;
}

static void print_count(const char *name, uint64_t count)
{
    printf("%12llu  %s\n", (unsigned long long)count, name);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < COUNT_OF(variants); i++) {
        if (strcmp(argv[1], variants[i].name) == 0)
            variant = &variants[i];
    }
    if (!variant || argc > 4 || (argc == 4 && !read_seeds(argv[3]))) {
        print_error("Usage: quiesce-simulated-cache shm|tcp|mlx5|bnxt_re|irdma|"
                    "rxe [PATTERN [SEED[..LAST]]]\nOne seed prints its trace.\n");
        return EXIT_USAGE;
    }
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    transport = variant->transport;
    if (transport != QS_TRANSPORT_SHM)
        leave_out_tests_that_run_once();
    sim_on_failure(simulator_failed);
    int failures = _cmocka_run_group_tests(variant->name, tests, test_count, NULL, NULL);
    if (first_seed < last_seed)
        sim_counts_visit(print_count);
    return failures != 0;
}
