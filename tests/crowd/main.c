/* Runs the crowd's tests on one transport. */
#include "crowd.h"

#define MAX_TESTS 64

static struct plan {
    void (*body)(void);
    unsigned seeds;
} plans[MAX_TESTS];

static struct CMUnitTest tests[MAX_TESTS];
static size_t registered;
static qs_transport transport;
static unsigned open_seed; /* Zero between scenes. */

static void run_seeds(void **state)
{
    const struct plan *plan = *state;

    for (unsigned seed = 1; seed <= plan->seeds; seed++) {
        open_seed = seed;
        crowd = (struct crowd){.transport = transport};
        scene_open(seed % 2 ? SIM_MLX5 : SIM_RXE, seed, NULL);
        plan->body();
        scene_finish();
        open_seed = 0;
        scene_close();
    }
}

static int close_failed_scene(void **state)
{
    (void)state;
    if (open_seed) {
        print_error("The seed was %u.\n", open_seed);
        scene_close();
    }
    open_seed = 0;
    return 0;
}

void crowd_register(const char *name, void (*body)(void), unsigned seeds)
{
    assert_true(registered < MAX_TESTS);
    plans[registered] = (struct plan){body, seeds};
    tests[registered] =
        (struct CMUnitTest){name, run_seeds, NULL, close_failed_scene, &plans[registered]};
    registered++;
}

static void fail_test(const char *text)
{
    fail_msg("%s", text);
}

int main(int count, char **words)
{
    for (qs_transport each = QS_TRANSPORT_SHM; count > 1 && each <= QS_TRANSPORT_TCP; each++) {
        if (strcmp(words[1], qs_transport_name(each)) == 0)
            transport = each;
    }
    if (!transport || count > 3) {
        print_error("Usage: quiesce-crowd-tests tcp|shm|rdma [PATTERN]\n");
        return 2;
    }
    if (count == 3)
        cmocka_set_test_filter(words[2]);
    sim_on_failure(fail_test);
    return _cmocka_run_group_tests(words[1], tests, registered, NULL, NULL) != 0;
}
