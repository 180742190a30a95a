/* Picks the tests for each variant named on the command line, and runs them. */
#include "contract.h"
#include "harness/remote.h"

#include <fnmatch.h>
#include <signal.h>

enum {
    MAX_TESTS = 512,
    EXIT_USAGE = 2
};

static struct test *tests[MAX_TESTS];
static size_t test_count;

void test_register(struct test *test)
{
    assert_true(test_count < MAX_TESTS);
    tests[test_count++] = test;
}

static void conduct(void **state)
{
    const struct test *test = *state;

    test->body();
    close_worker(client);
    close_worker(bystander);
    close_worker(server);
    *state = NULL;
}

/* Sides serve one test after another, as they are slow to start in a guest, unless one failed. */
static int clean_up(void **state)
{
    bool failed = *state != NULL;

    if (failed) {
        kill_side(client);
        kill_side(bystander);
        kill_side(server);
    }
    heal_link();
    stop_proxy();
    return 0;
}

static bool can_run(const struct test *test)
{
    if (SIMULATED) {
        return test->applies() && one_host_reason(test->name) == NULL;
    }
    if (!is_across_hosts()) {
        return test->applies();
    }
    const char *otherwise = in_guest() ? "it needs another transport, or the guest is too slow"
                                       : "it needs another transport or a link to cut";
    const char *reason = test->applies() ? one_host_reason(test->name) : otherwise;

    if (reason != NULL) {
        print_message("Left out %s: %s\n", test->name, reason);
    }
    return reason == NULL;
}

static bool run_variant(const char *pattern)
{
    static struct CMUnitTest chosen[MAX_TESTS];
    size_t count = 0;

    for (size_t i = 0; i < test_count; i++) {
        if (fnmatch(pattern, tests[i]->name, 0) == 0 && can_run(tests[i])) {
            chosen[count++] =
                (struct CMUnitTest){tests[i]->name, conduct, NULL, clean_up, tests[i]};
        }
    }
    if (count == 0) {
        print_error(
            "No %s test matches '%s'. Give a test's name, or a pattern such as '*grant*'.\n",
            variant.name, pattern);
        return false;
    }
    print_message("Variant %s%s\n", variant.name, variant.uses_gpu ? GPU_SUFFIX : "");
    prepare_link();
    int failures = _cmocka_run_group_tests(variant.name, chosen, count, NULL, NULL);
    return dismiss_sides() && failures == 0;
}

static bool choose(char *name)
{
    char *suffix = strchr(name, '+');
    bool uses_gpu = suffix != NULL && strcmp(suffix, GPU_SUFFIX) == 0;

    if (uses_gpu) {
        *suffix = '\0';
    }
    bool is_known = choose_variant(name);
    variant.uses_gpu = uses_gpu;
    variant.streams_writes |=
        uses_gpu && variant.transport == QS_TRANSPORT_RDMA && !variant.gpu_orders_writes;
    return is_known;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        print_error("Usage: quiesce-contract VARIANT[,VARIANT...] [TEST_PATTERN]\n"
                    "Variants: %s. Add " GPU_SUFFIX " for buffers on a GPU.\n",
                    variant_names);
        return EXIT_USAGE;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    make_pattern();
    if (argc == 3 && strcmp(argv[1], REMOTE_SIDE_OPTION) == 0 && choose_variant(argv[2])) {
        become_remote_side();
    }

    bool passed = true;
    for (char *names = argv[1]; names != NULL;) {
        if (!choose(strsep(&names, ","))) {
            return EXIT_USAGE;
        }
        passed &= run_variant(argc == 3 ? argv[2] : "*");
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
