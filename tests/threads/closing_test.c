/* Closing and freeing a runner from callbacks, from events and while entered. */
#include "fixture.h"

#include <signal.h>
#include <unistd.h>

static atomic_int runner_thread;
static atomic_uint waiting;

/* A runner that frees itself cannot be joined. */
static void await_end_of_runner_thread(void)
{
    WAIT_UNTIL(runner_thread != 0);
    WAIT_UNTIL(tgkill(getpid(), runner_thread, 0) != 0);
    runner_thread = 0;
}

static void close_client(void)
{
    qs_worker *worker = NULL;

    assert_status(qs_runner_close(pair.client), QS_OK);
    assert_status(qs_runner_close(pair.client), QS_OK);
    assert_status(qs_runner_enter(pair.client, &worker), QS_CLOSED);
}

static void free_client(void)
{
    qs_runner_free(pair.client);
    runner_thread = gettid();
}

/* Runs @p action on the runner's thread, with two calls pending, which it must end. */
static void end_calls_by(void (*action)(void), qs_callback callback)
{
    static struct ticket trigger;
    struct ticket calls[2] = {0};

    assert_status(submit_call("hold", &calls[0], NULL), QS_OK);
    assert_status(submit_call("hold", &calls[1], punch), QS_OK);
    WAIT_UNTIL(pair.held_count == 2);
    trigger = (struct ticket){.then = action};
    submit_timer(QS_MS, &trigger, callback);
    assert_status(await_ticket(&calls[0]), QS_CLOSED);
    assert_status(await_ticket(&calls[1]), QS_CLOSED);
}

PAIR_TEST(callback_may_close_the_runner)
{
    end_calls_by(close_client, punch);
}

PAIR_TEST(event_may_close_the_runner)
{
    end_calls_by(close_client, NULL);
}

PAIR_TEST(callback_may_free_the_runner)
{
    end_calls_by(free_client, punch);
    await_end_of_runner_thread();
    pair.client = NULL;
}

PAIR_TEST(event_may_free_the_runner)
{
    end_calls_by(free_client, NULL);
    await_end_of_runner_thread();
    pair.client = NULL;
}

static void answer_and_free(qs_server *server, const qs_incoming *call)
{
    assert_status(qs_reply(server, call->request, NULL), QS_OK);
    qs_runner_free(pair.server);
    runner_thread = gettid();
}

PAIR_TEST(handler_may_free_the_runner_with_requests_held)
{
    struct ticket calls[2] = {0};

    enter(pair.server);
    assert_status(qs_server_method(pair.service, "quit", answer_and_free, NULL), QS_OK);
    qs_runner_leave(pair.server);
    assert_status(submit_call("hold", &calls[0], NULL), QS_OK);
    assert_status(submit_call("quit", &calls[1], NULL), QS_OK);
    await_end_of_runner_thread();
    pair.server = NULL;

    close_client();
    assert_int_equal(pair.held_count, 1);
    assert_true(calls[0].completions == 1 && calls[0].status < QS_OK && calls[1].completions == 1);
}

PAIR_TEST(entered_thread_may_close_and_then_leave)
{
    struct ticket call = {0};

    enter(pair.client);
    assert_status(submit_call("hold", &call, NULL), QS_OK);
    assert_status(qs_runner_close(pair.client), QS_OK);
    assert_true(call.completions == 1 && call.status == QS_CLOSED);
    qs_runner_leave(pair.client);
    assert_status(enter_and_cancel(pair.client, call.op), QS_CLOSED);
}

static void wait_until_closed(size_t number)
{
    qs_op op;

    (void)number;
    assert_status(qs_timer(enter(pair.client), &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER), &op),
                  QS_OK);
    waiting++;
    assert_status(qs_runner_await(pair.client, op, NULL), QS_CLOSED);
    qs_runner_leave(pair.client);
}

UNIT_TEST(close_releases_the_threads_that_wait)
{
    open_client();
    waiting = 0;
    start_threads(wait_until_closed);
    WAIT_UNTIL(waiting == THREAD_COUNT);
    close_client();
    join_threads();
}

static void wait_on_the_runners_thread(void)
{
    wait_until_closed(0);
}

static void close_under_a_wait_in(qs_callback callback)
{
    struct ticket ticket = {.then = wait_on_the_runners_thread};

    open_client();
    waiting = 0;
    submit_timer(1, &ticket, callback);
    WAIT_UNTIL(waiting == 1);
    close_client();
}

UNIT_TEST(close_releases_a_callback_that_waits)
{
    close_under_a_wait_in(punch);
}

UNIT_TEST(close_releases_an_event_that_waits)
{
    close_under_a_wait_in(NULL);
}

static void go_on_after_waiting(size_t number)
{
    qs_worker *worker = enter(pair.client);
    void *buffer = NULL;
    qs_op op;

    (void)number;
    assert_status(qs_alloc(worker, 1, &buffer), QS_OK);
    assert_status(qs_timer(worker, &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER), &op), QS_OK);
    waiting++;
    assert_status(qs_runner_await(pair.client, op, NULL), QS_CLOSED);
    assert_status(qs_timer(worker, NULL, NULL), QS_CLOSED);
    assert_status(qs_free(worker, buffer), QS_OK);
    qs_runner_leave(pair.client);
}

UNIT_TEST(thread_that_waited_through_a_close_has_its_worker_until_it_leaves)
{
    open_client();
    waiting = 0;
    start_threads(go_on_after_waiting);
    WAIT_UNTIL(waiting == THREAD_COUNT);
    close_client();
    join_threads();
}
