/* Threads submit while another closes or reconnects. Each gets a refusal or one completion. */
#include "fixture.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    ROUNDS = 10,
    WINDOW = 8,
    MAX_DESCRIPTOR = 256
};

static struct counts {
    atomic_uint started;
    atomic_uint refused;
    atomic_uint completed;
    atomic_uint succeeded;
    atomic_bool stop;
} counts;

static void settle(struct ticket *ticket)
{
    counts.succeeded += await_ticket(ticket) == QS_OK;
    counts.completed++;
}

/* Tickets outlive the threads, so that a late second completion, or one after a refusal, is seen.
 */
static void submit_until_stopped(size_t number)
{
    static struct ticket windows[THREAD_COUNT][WINDOW];
    struct ticket *tickets = windows[number];
    bool pending[WINDOW] = {false};

    for (size_t turn = 0; !counts.stop; turn++) {
        size_t i = turn % WINDOW;

        if (pending[i]) {
            settle(&tickets[i]);
        }
        tickets[i] = (struct ticket){0};
        pending[i] = submit_call("echo", &tickets[i], i % 2 ? punch : NULL) == QS_OK;
        if (pending[i]) {
            counts.started++;
        } else {
            tickets[i].completions++;
            counts.refused++;
            pause_briefly();
        }
    }
    for (size_t i = 0; i < WINDOW; i++) {
        if (pending[i]) {
            settle(&tickets[i]);
        }
    }
}

/* Calls that succeeded before now cannot account for this many. */
static void await_more_successes(void)
{
    unsigned target = counts.succeeded + 2 * THREAD_COUNT * WINDOW;
    WAIT_UNTIL(counts.succeeded >= target);
}

static void start_submitting(void)
{
    counts = (struct counts){0};
    pair.echoed = 0;
    start_threads(submit_until_stopped);
    await_more_successes();
}

static void stop_submitting(void)
{
    counts.stop = true;
    join_threads();
    assert_int_equal(counts.completed, counts.started);
}

static void close_again(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    (void)event;
    assert_status(qs_runner_close(pair.client), QS_OK);
}

PAIR_TEST(submitting_while_the_runner_closes)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        struct ticket closer = {0};

        start_submitting();
        submit_timer(round % 2 ? 1 : QS_FOREVER, &closer, close_again);
        assert_status(qs_runner_close(pair.client), QS_OK);
        WAIT_UNTIL(counts.refused > 0);
        stop_submitting();

        qs_runner_free(pair.client);
        open_client();
        connect_client();
    }
}

PAIR_TEST(submitting_while_the_peer_closes)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        qs_op_options options = QS_OP_OPTIONS(.flags = round % 2 ? QS_FORCE : 0);
        qs_op close;

        start_submitting();
        assert_status(qs_close(enter(pair.client), pair.peer, &options, &close), QS_OK);
        assert_status(qs_runner_await(pair.client, close, NULL), QS_OK);
        qs_runner_leave(pair.client);
        WAIT_UNTIL(counts.refused > 0);
        stop_submitting();

        assert_true(round % 2 || counts.succeeded == counts.started);
        assert_int_equal(stats(pair.client).operations, 0);
        connect_client();
    }
}

/* The process has no sockets but its workers', which open and close none while entered. */
static void shut_down_lanes(void)
{
    enter(pair.server);
    enter(pair.client);
    for (int descriptor = STDERR_FILENO + 1; descriptor < MAX_DESCRIPTOR; descriptor++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;

        if (getpeername(descriptor, (struct sockaddr *)&address, &size) == 0) {
            shutdown(descriptor, SHUT_RDWR);
        }
    }
    qs_runner_leave(pair.client);
    qs_runner_leave(pair.server);
}

PAIR_TEST(submitting_while_lanes_reconnect)
{
    start_submitting();
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t failures = stats(pair.client).lane_failures;

        shut_down_lanes();
        WAIT_UNTIL(stats(pair.client).lane_failures > failures);
        await_more_successes();
    }
    stop_submitting();
    assert_true(counts.refused == 0 && counts.succeeded == counts.started);
    assert_int_equal(pair.echoed, counts.started);
}

PAIR_TEST(submitting_while_the_server_restarts)
{
    start_submitting();
    for (size_t round = 0; round < ROUNDS / 2; round++) {
        qs_runner_free(pair.server);
        open_server();
        await_more_successes();
    }
    stop_submitting();
    assert_true(counts.succeeded < counts.started + counts.refused);
    assert_in_range(pair.echoed, counts.succeeded, counts.started);
}
