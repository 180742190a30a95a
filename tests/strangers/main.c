/* Runs every test on one transport. */
#include "misconduct.h"
#include "rogue.h"

#define MAX_TESTS 64
#define EXIT_USAGE 2

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;
static qs_transport transport;

static void conduct(void **state)
{
    const struct scenario *scenario = *state;

    stage_open(transport, 1);
    scenario->body();
    scene_finish();
}

static int close_stage(void **state)
{
    (void)state;
    scene_close();
    return 0;
}

void scenario_register(struct scenario *scenario)
{
    assert_true(test_count < MAX_TESTS);
    tests[test_count++] = (struct CMUnitTest){scenario->name, conduct, NULL, close_stage, scenario};
}

int main(int argc, char **argv)
{
    for (transport = QS_TRANSPORT_SHM; argc == 2 && transport <= QS_TRANSPORT_TCP; transport++) {
        if (strcmp(argv[1], qs_transport_name(transport)) != 0)
            continue;
        if (transport == QS_TRANSPORT_SHM)
            ring_scenarios_register();
        return _cmocka_run_group_tests(argv[1], tests, test_count, NULL, NULL) != 0;
    }
    print_error("Usage: quiesce-strangers shm|rdma|tcp\n");
    return EXIT_USAGE;
}
