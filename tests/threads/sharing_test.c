/* Submitting, cancelling, waiting and replying from any thread. */
#include "fixture.h"

#include <signal.h>

enum {
    CALLS_EACH = 60,
    CALLS = THREAD_COUNT * CALLS_EACH,
    ATTACHMENT_BYTES = 20000
};

static struct ticket tickets[CALLS];
static atomic_uint submitted;

static void call_and_wait(size_t number)
{
    uint8_t out[ATTACHMENT_BYTES];
    uint8_t in[ATTACHMENT_BYTES];

    for (size_t request = number; request < CALLS; request += THREAD_COUNT) {
        size_t size = request % 3 == 0 ? sizeof out : 1;
        size_t response = SIZE_MAX;
        qs_call_arguments call =
            QS_CALL(.method = "echo", .body = &request, .body_size = sizeof request,
                    .response = &response, .response_capacity = sizeof response,
                    .attachment = &(qs_range){out, size}, .attachment_count = 1,
                    .reply_attachment = &(qs_range){in, size}, .reply_attachment_count = 1);
        qs_event event;
        qs_op op;

        memset(out, (int)request, size);
        assert_status(qs_call(enter(pair.client), pair.peer, &call, NULL, &op), QS_OK);
        assert_status(qs_runner_await(pair.client, op, &event), QS_OK);
        qs_runner_leave(pair.client);
        assert_true(event.op.id == op.id && event.attachment_size == size && response == request);
        assert_int_equal(memcmp(in, out, size), 0);
    }
}

PAIR_TEST(threads_call_and_each_gets_its_own_reply)
{
    start_threads(call_and_wait);
    join_threads();
    assert_int_equal(pair.echoed, CALLS);
}

static void cancel_as_submitted(size_t number)
{
    for (size_t i = number; i < CALLS; i += THREAD_COUNT) {
        WAIT_UNTIL(submitted > i);
        if (i % 5 == 0) {
            await_ticket(&tickets[i]);
        }
        qs_status status = enter_and_cancel(pair.client, tickets[i].op);
        assert_true(status == QS_STALE || (status == QS_OK && i % 5 != 0));
    }
}

/* Every fifth call is left to succeed, the one after it cannot, and the rest race. */
PAIR_TEST(cancel_from_another_thread_races_the_reply_for_one_completion)
{
    memset(tickets, 0, sizeof tickets);
    submitted = 0;
    start_threads(cancel_as_submitted);
    for (size_t i = 0; i < CALLS; i++) {
        assert_status(submit_call(i % 5 == 1 ? "hold" : "echo", &tickets[i], i % 2 ? punch : NULL),
                      QS_OK);
        submitted++;
        pause_briefly();
    }
    join_threads();
    for (size_t i = 0; i < CALLS; i++) {
        qs_status status = await_ticket(&tickets[i]);
        assert_true((status == QS_OK && i % 5 != 1) || (status == QS_CANCELLED && i % 5 != 0));
    }
}

static void reply_to_share(size_t number)
{
    for (size_t i = number; i < CALLS; i += THREAD_COUNT) {
        WAIT_UNTIL(pair.held_count > i);
        qs_request request = pair.held[i]->request;

        enter(pair.server);
        assert_status(qs_reply(pair.service, request, NULL), QS_OK);
        qs_runner_leave(pair.server);
    }
}

PAIR_TEST(other_threads_answer_what_a_handler_holds)
{
    memset(tickets, 0, sizeof tickets);
    start_threads(reply_to_share);
    for (size_t i = 0; i < CALLS; i++) {
        assert_status(submit_call("hold", &tickets[i], NULL), QS_OK);
    }
    join_threads();
    for (size_t i = 0; i < CALLS; i++) {
        assert_status(await_ticket(&tickets[i]), QS_OK);
    }
}

/* With no peer there is no timer that could hide a lost wake-up. */
UNIT_TEST(sleeping_runner_wakes_for_a_new_deadline_and_for_a_cancel)
{
    open_client();
    for (size_t i = 0; i < 100; i++) {
        struct ticket ticket = {0};

        submit_timer(i % 2 ? QS_FOREVER : QS_MS / 10, &ticket, NULL);
        if (i % 2) {
            pause_briefly();
            assert_status(enter_and_cancel(pair.client, ticket.op), QS_OK);
        }
        assert_status(await_ticket(&ticket), i % 2 ? QS_CANCELLED : QS_OK);
        pause_briefly();
    }
    assert_true(stats(pair.client).sleeps > 0);
}

static void await_nested(size_t number)
{
    qs_event event;

    enter(pair.client);
    assert_status(
        qs_timer(enter(pair.client), &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER), &tickets[number].op),
        QS_OK);
    submitted++;
    assert_status(qs_runner_await(pair.client, tickets[number].op, &event), QS_CANCELLED);
    assert_string_equal(event.detail, qs_last_error());
    qs_runner_leave(pair.client);
    assert_status(qs_runner_await(pair.client, tickets[number].op, NULL), QS_STALE);
    qs_runner_leave(pair.client);
}

UNIT_TEST(others_enter_while_threads_wait_inside_nested_entries)
{
    open_client();
    submitted = 0;
    start_threads(await_nested);
    WAIT_UNTIL(submitted == THREAD_COUNT);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        assert_status(enter_and_cancel(pair.client, tickets[i].op), QS_OK);
    }
    join_threads();
}

static void wait_for_an_entry(void)
{
    sigset_t masked;

    assert_int_equal(pthread_sigmask(SIG_BLOCK, NULL, &masked), 0);
    assert_true(sigismember(&masked, SIGINT) && sigismember(&masked, SIGUSR1));
    WAIT_UNTIL(submitted > 0);
}

UNIT_TEST(events_are_taken_with_signals_masked_and_the_runner_not_entered)
{
    struct ticket ticket = {.then = wait_for_an_entry};

    open_client();
    submitted = 0;
    submit_timer(1, &ticket, NULL);
    assert_status(await_ticket(&ticket), QS_OK);
    assert_int_equal(stats(pair.client).operations, 0);
    submitted = 1;
}

static void call_from_the_runners_thread(void)
{
    call_and_wait(0);
    submitted++;
}

PAIR_TEST(callbacks_and_events_may_enter_call_and_wait)
{
    struct ticket by_callback = {.then = call_from_the_runners_thread};
    struct ticket by_event = {.then = call_from_the_runners_thread};

    submitted = 0;
    submit_timer(1, &by_callback, punch);
    submit_timer(1, &by_event, NULL);
    call_and_wait(1);
    WAIT_UNTIL(submitted == 2);
    assert_int_equal(pair.echoed, 3 * CALLS_EACH);
}

UNIT_TEST(bad_arguments_are_refused)
{
    qs_worker *worker = NULL;
    qs_runner *runner = NULL;

    assert_status(qs_runner_open(NULL, NULL), QS_INVALID);
    assert_status(qs_runner_open(&(qs_runner_options){0}, &runner), QS_INVALID);
    assert_fails(
        qs_runner_open(&QS_RUNNER_OPTIONS(.worker = &QS_WORKER_OPTIONS(.slice_bytes = 1)), &runner),
        QS_INVALID, "slice_bytes");
    assert_status(qs_runner_enter(NULL, &worker), QS_INVALID);
    assert_status(enter_and_cancel(NULL, (qs_op){0}), QS_INVALID);
    assert_status(qs_runner_await(NULL, (qs_op){0}, NULL), QS_INVALID);
    qs_runner_free(NULL);

    open_client();
    assert_status(enter_and_cancel(pair.client, (qs_op){12345}), QS_STALE);
    assert_status(qs_runner_await(pair.client, (qs_op){12345}, NULL), QS_STALE);
}

static void await_the_same(size_t number)
{
    qs_status status = qs_runner_await(pair.client, tickets[0].op, NULL);

    (void)number;
    assert_true(status == QS_INVALID || status == QS_CANCELLED);
    submitted += status == QS_INVALID;
}

UNIT_TEST(second_wait_for_one_operation_is_refused)
{
    open_client();
    submitted = 0;
    submit_timer(QS_FOREVER, &tickets[0], NULL);
    start_threads(await_the_same);
    WAIT_UNTIL(submitted == THREAD_COUNT - 1);
    assert_status(enter_and_cancel(pair.client, tickets[0].op), QS_OK);
    join_threads();
}
