/* A forked child keeps none of its parent's ports or connections alive. */
#include "contract.h"
#include "harness/remote.h"

#include <signal.h>
#include <unistd.h>

/* The child ends by itself if the test fails, but only after every wait has given up. */
#define CHILD_LIFE_S (3 * HANG_GUARD_NS / QS_SECOND)

static void fork_idle_child_step(void *argument)
{
    pid_t *child = argument;

    *child = fork();
    assert_true(*child >= 0);
    if (*child == 0) {
        for (int descriptor = 0; descriptor <= SIDE_OUTPUT; descriptor++) {
            close(descriptor);
        }
        sleep(CHILD_LIFE_S);
        _exit(EXIT_SUCCESS);
    }
}

TEST_WHERE(!variant.hides_vendor && !is_across_hosts(),
           killed_server_is_missed_and_its_address_is_free_though_its_child_lives)
{
    pid_t child = 0;

    connect_pair();
    round_trip();
    RUN(server, fork_idle_child_step, &child);
    round_trip();

    kill_side(server);
    await_stat(client, lane_failures, 1, UINT64_MAX);
    reopen_server();
    await_notice(client, QS_EVENT_PEER_DOWN);
    expect(start_connect(client, 0), QS_OK);
    assert_int_equal(kill(child, SIGKILL), 0);
}
