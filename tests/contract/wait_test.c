/* The three ways to wait, and what ends a sleep. */
#include "contract.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#define HOUR_NS (3600 * QS_SECOND)

struct rally {
    enum wait_style style;
    size_t rounds;
    bool serves;
    struct buffer buffer;
    qs_remote remote;
};

/* Gaps of every length around the time that it takes to go to sleep. */
static void pause_at_random(uint64_t *random)
{
    uint64_t end_ns = qs_now_ns() + random_below(random, QS_US << random_below(random, 8));

    while (qs_now_ns() < end_ns) {
    }
}

/* Messages and reads alternate, as their completions can come from different sources. */
static void rally_step(void *argument)
{
    const struct rally *rally = argument;
    uint64_t random = rally->serves;

    wait_style = rally->style;
    for (size_t turn = rally->serves ? 0 : 1; turn < 2 * rally->rounds + !rally->serves; turn++) {
        pause_at_random(&random);
        if (turn % 2 == 1) {
            expect(start_recv(rally->buffer, .timeout_ns = QS_FOREVER), QS_OK);
            continue;
        }
        if (rally->serves && turn % 8 == 0) {
            expect(start_read(rally->buffer, .remote = rally->remote, .timeout_ns = QS_FOREVER),
                   QS_OK);
        }
        expect(start_send(rally->buffer, .timeout_ns = QS_FOREVER), QS_OK);
    }
    wait_style = WAIT_DESCRIPTOR;
}

/* No timer is near, so a lost wake-up runs into the hang guard. Returns the sleeps. */
static uint64_t play_ping_pong(enum wait_style style, size_t rounds)
{
    connect_pair(.spin_ns = 1, .lane_timeout_ns = HOUR_NS, .peer_timeout_ns = HOUR_NS);
    struct rally ping = {style, rounds, true, new_buffer(client, POOL, 8, CANARY),
                         lend(new_buffer(server, POOL, 8, PAYLOAD))};
    struct rally pong = {style, rounds, false, new_buffer(server, POOL, 8, CANARY)};
    set_polling(client, false);
    uint64_t sleeps_before = stats(client).sleeps;

    begin_step(server, rally_step, &pong, sizeof pong);
    RUN(client, rally_step, &ping);
    end_step(server, &pong, sizeof pong);

    assert_true(holds(pong.buffer, PAYLOAD));
    return stats(client).sleeps - sleeps_before;
}

TEST(spinning_ping_pong_never_sleeps)
{
    assert_int_equal(play_ping_pong(WAIT_SPIN, scaled(100, 20)), 0);
}

TEST(sleeping_ping_pong_never_waits_for_a_timer)
{
    assert_true(play_ping_pong(WAIT_SLEEP, scaled(3000, 80)) > 0);
}

TEST(ping_pong_on_the_descriptor_never_waits_for_a_timer)
{
    assert_true(play_ping_pong(WAIT_DESCRIPTOR, scaled(3000, 80)) > 0);
}

static bool worker_is_readable(uint64_t timeout_ns)
{
    return poll(&(struct pollfd){qs_worker_fd(worker), POLLIN}, 1, (int)(timeout_ns / QS_MS)) == 1;
}

/* Polls until there is no work left, which leaves the worker armed. */
static void settle(void)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    do {
        assert_true(qs_now_ns() < limit_ns);
        poll_once();
    } while (qs_arm(worker) != QS_OK || worker_is_readable(0));
}

static void last_poll_step(void *unused)
{
    (void)unused;
    settle();
    poll_once();
}

static void arm_step(void *unused)
{
    (void)unused;
    assert_true(qs_arm(worker) == QS_AGAIN || worker_is_readable(HANG_GUARD_NS));
}

BASIC_TEST(message_between_poll_and_arm_is_not_slept_through)
{
    connect_pair(.lane_timeout_ns = HOUR_NS);
    set_polling(client, false);

    for (int round = 0; round < 10; round++) {
        struct op receive = start_recv(nothing(client), .timeout_ns = QS_FOREVER);

        run_step(client, last_poll_step, NULL, 0);
        expect(start_send(nothing(server)), QS_OK);
        run_step(client, arm_step, NULL, 0);
        expect(receive, QS_OK);
    }
}

static void queued_event_step(void *unused)
{
    struct op receive = start_recv(nothing(self), .peer = QS_ANY_PEER);

    (void)unused;
    assert_status(cancel(receive), QS_OK);
    assert_int_equal(qs_poll(worker, NULL, 0), 0);
    assert_status(qs_arm(worker), QS_AGAIN);
    assert_int_equal(poll_once(), 1);
    assert_status(qs_arm(worker), QS_OK);
}

BASIC_TEST(worker_with_an_undelivered_event_will_not_arm)
{
    open_worker(client, QS_WORKER_OPTIONS());
    run_step(client, queued_event_step, NULL, 0);
}

static void deadline_step(void *unused)
{
    qs_event event;
    uint64_t start_ns = qs_now_ns();

    (void)unused;
    assert_int_equal(qs_wait(worker, &event, 1, SHORT_NS), 0);
    assert_true(qs_now_ns() - start_ns >= SHORT_NS);
    for (wait_style = WAIT_DESCRIPTOR; wait_style <= WAIT_SPIN; wait_style++) {
        expect(start_recv(nothing(self), .peer = QS_ANY_PEER, .timeout_ns = 10 * QS_MS),
               QS_TIMED_OUT);
    }
    wait_style = WAIT_DESCRIPTOR;
}

BASIC_TEST(deadline_ends_every_kind_of_wait)
{
    open_worker(client, QS_WORKER_OPTIONS());
    run_step(client, deadline_step, NULL, 0);
}

static void assert_sleep_is_ended(void)
{
    qs_event event;
    uint64_t start_ns = qs_now_ns();

    assert_int_equal(qs_wait(worker, &event, 1, HANG_GUARD_NS), 0);
    assert_true(qs_now_ns() - start_ns < HANG_GUARD_NS);
}

/* The delays make it likely that the wake finds the worker asleep. It must work either way. */
static void *wake_soon(void *unused)
{
    poll(NULL, 0, 10);
    qs_wake(worker);
    return unused;
}

static void wake_on_signal(int signal_number)
{
    (void)signal_number;
    qs_wake(worker);
}

static void wake_step(void *unused)
{
    pthread_t thread;

    (void)unused;
    qs_wake(worker);
    assert_sleep_is_ended();

    assert_int_equal(pthread_create(&thread, NULL, wake_soon, NULL), 0);
    assert_sleep_is_ended();
    pthread_join(thread, NULL);

    settle();
    qs_wake(worker);
    assert_true(worker_is_readable(HANG_GUARD_NS));

    settle();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = wake_on_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    assert_sleep_is_ended();
}

BASIC_TEST(wake_ends_the_current_or_next_sleep_from_a_thread_or_a_signal_handler)
{
    open_worker(client, QS_WORKER_OPTIONS());
    run_step(client, wake_step, NULL, 0);
}
