#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    HANG_GUARD_S = 30
};

struct pair pair;

static pthread_t threads[THREAD_COUNT];
static void (*thread_work)(size_t number);

/* A failed assertion cannot jump back to the test runner from another thread. */
int unit_set_up(void **state)
{
    (void)state;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    closefrom(STDERR_FILENO + 1);
    alarm(HANG_GUARD_S);
    pair = (struct pair){0};
    return 0;
}

int unit_tear_down(void **state)
{
    (void)state;
    qs_runner_free(pair.client);
    qs_runner_free(pair.server);
    return 0;
}

void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

void punch(qs_worker *worker, const qs_event *event)
{
    struct ticket *ticket = event->user;
    void (*then)(void) = ticket->then;

    (void)worker;
    ticket->status = event->status;
    assert_int_equal(ticket->completions++, 0);
    if (then != NULL) {
        then();
    }
}

qs_status await_ticket(const struct ticket *ticket)
{
    WAIT_UNTIL(ticket->completions > 0);
    return ticket->status;
}

static void take_event(qs_runner *runner, const qs_event *event, void *user)
{
    (void)runner;
    assert_ptr_equal(user, &pair);
    if (event->op.id != 0) {
        punch(NULL, event);
    }
}

qs_worker *enter(qs_runner *runner)
{
    qs_worker *worker = NULL;

    assert_status(qs_runner_enter(runner, &worker), QS_OK);
    return worker;
}

qs_worker_stats stats(qs_runner *runner)
{
    qs_worker_stats result = {.struct_size = sizeof result};

    assert_status(qs_worker_query(enter(runner), &result), QS_OK);
    qs_runner_leave(runner);
    return result;
}

void open_client(void)
{
    assert_status(
        qs_runner_open(&QS_RUNNER_OPTIONS(.on_event = take_event, .user = &pair), &pair.client),
        QS_OK);
}

static void echo(qs_server *server, const qs_incoming *call)
{
    qs_range attachment = {call->attachment, call->attachment_size};

    pair.echoed++;
    qs_reply(server, call->request,
             &QS_REPLY(.response = call->body, .response_size = call->size,
                       .attachment = &attachment, .attachment_count = 1));
}

static void hold(qs_server *server, const qs_incoming *call)
{
    (void)server;
    assert_true(pair.held_count < MAX_HELD);
    pair.held[pair.held_count] = call;
    pair.held_count++;
}

void open_server(void)
{
    char bound[QS_ADDRESS_BYTES];

    assert_status(qs_runner_open(NULL, &pair.server), QS_OK);
    qs_worker *worker = enter(pair.server);
    assert_status(qs_server_open(worker, NULL, &pair.service), QS_OK);
    assert_status(qs_server_method(pair.service, "echo", echo, NULL), QS_OK);
    assert_status(qs_server_method(pair.service, "hold", hold, NULL), QS_OK);
    assert_status(qs_listen(worker, pair.address, bound), QS_OK);
    qs_runner_leave(pair.server);
    memcpy(pair.address, bound, sizeof bound);
}

void connect_client(void)
{
    qs_op op;

    assert_status(qs_connect(enter(pair.client), pair.address, NULL, &pair.peer, &op), QS_OK);
    assert_status(qs_runner_await(pair.client, op, NULL), QS_OK);
    qs_runner_leave(pair.client);
}

void open_pair(qs_transport transport)
{
    if (transport == QS_TRANSPORT_SHM) {
        (void)snprintf(pair.address, sizeof pair.address, "shm://threads-%d", getpid());
    } else {
        (void)snprintf(pair.address, sizeof pair.address, "tcp://127.0.0.1:0");
    }
    open_server();
    open_client();
    connect_client();
}

qs_status submit_call(const char *method, struct ticket *ticket, qs_callback callback)
{
    qs_worker *worker = NULL;
    qs_status status = qs_runner_enter(pair.client, &worker);

    if (status == QS_OK) {
        status =
            qs_call(worker, pair.peer, &QS_CALL(.method = method),
                    &QS_OP_OPTIONS(.user = ticket, .callback = callback, .timeout_ns = QS_FOREVER),
                    &ticket->op);
        qs_runner_leave(pair.client);
    }
    return status;
}

void submit_timer(uint64_t timeout_ns, struct ticket *ticket, qs_callback callback)
{
    assert_status(
        qs_timer(enter(pair.client),
                 &QS_OP_OPTIONS(.user = ticket, .callback = callback, .timeout_ns = timeout_ns),
                 &ticket->op),
        QS_OK);
    qs_runner_leave(pair.client);
}

static void *run_member(void *number)
{
    thread_work(*(size_t *)number);
    return NULL;
}

void start_threads(void (*work)(size_t number))
{
    static size_t numbers[THREAD_COUNT];

    thread_work = work;
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, run_member, &numbers[i]), 0);
    }
}

void join_threads(void)
{
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
}

qs_status enter_and_cancel(qs_runner *runner, qs_op op)
{
    qs_worker *worker = NULL;
    qs_status status = qs_runner_enter(runner, &worker);

    if (status == QS_OK) {
        status = qs_cancel(worker, op);
        qs_runner_leave(runner);
    }
    return status;
}
