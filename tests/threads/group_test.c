/* A group of runners behind one address. QUIESCE_TEST_RDMA_HOST adds a test on verbs. */
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MEMBERS = 3,
    ROUNDS = 6
};

static struct served {
    qs_group *group;
    char address[QS_ADDRESS_BYTES];
    unsigned numbers[MEMBERS];
    atomic_uint answered[MEMBERS];
    atomic_uint arrived;
} served;

static void say_number(qs_server *server, const qs_incoming *call)
{
    const unsigned *number = call->user;

    served.answered[*number]++;
    qs_reply(server, call->request,
             &QS_REPLY(.response = number, .response_size = sizeof(*number)));
}

static void open_group(const qs_runner_options *options)
{
    served = (struct served){0};
    assert_status(
        qs_group_open(&QS_GROUP_OPTIONS(.count = MEMBERS, .runner = options), &served.group),
        QS_OK);
}

static void serve(const char *address)
{
    qs_worker *workers[MEMBERS];
    qs_server *server = NULL;

    open_group(&QS_RUNNER_OPTIONS(.worker = &QS_WORKER_OPTIONS(.flags = QS_NO_AUTH)));
    assert_status(qs_group_enter(served.group, workers), QS_OK);
    for (unsigned i = 0; i < MEMBERS; i++) {
        served.numbers[i] = i;
        assert_status(qs_server_open(workers[i], NULL, &server), QS_OK);
        assert_status(qs_server_method(server, "number", say_number,
                                       &QS_METHOD_OPTIONS(.user = &served.numbers[i])),
                      QS_OK);
    }
    qs_group_leave(served.group);
    assert_status(qs_group_listen(served.group, address, served.address), QS_OK);
}

/* Connects, and checks that the worker of that number answers. Returns the first failure. */
static qs_status ask(qs_worker *client, uint32_t number)
{
    unsigned answer = MEMBERS;
    qs_peer peer;
    qs_op op;

    assert_status(qs_connect_worker(client, served.address, number, NULL, &peer, &op), QS_OK);
    qs_status status = qs_call_wait(
        client, peer,
        &QS_CALL(.method = "number", .response = &answer, .response_capacity = sizeof(answer)),
        &QS_OP_OPTIONS(.flags = QS_FAIL_FAST), NULL);
    if (status == QS_OK)
        assert_int_equal(answer, number % MEMBERS);
    if (qs_close(client, peer, &QS_OP_OPTIONS(.flags = QS_FORCE), &op) == QS_OK)
        qs_await(client, op, NULL);
    return status;
}

static qs_worker *open_worker(void)
{
    qs_worker *worker = NULL;

    assert_status(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH), &worker), QS_OK);
    return worker;
}

static void ask_each_in_turn(size_t thread)
{
    qs_worker *client = open_worker();

    for (uint32_t round = 0; round < ROUNDS; round++)
        assert_status(ask(client, (uint32_t)thread + round), QS_OK);
    qs_worker_close(client);
}

static void ask_until_it_closes(size_t thread)
{
    qs_worker *client = open_worker();

    while (ask(client, (uint32_t)thread) == QS_OK)
        continue;
    qs_worker_close(client);
}

static void await_answer_from(unsigned number)
{
    unsigned before = served.answered[number];

    WAIT_UNTIL(served.answered[number] > before);
}

static void clients_reach_their_workers_while_others_block_and_close(const char *address)
{
    qs_worker *client = open_worker();

    serve(address);
    start_threads(ask_each_in_turn);
    join_threads();
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_int_equal(served.answered[i], THREAD_COUNT * ROUNDS / MEMBERS);

    enter(qs_group_runner(served.group, 0));
    enter(qs_group_runner(served.group, 1));
    qs_peer held_up;
    qs_op connect;
    assert_status(qs_connect_worker(client, served.address, 0, NULL, &held_up, &connect), QS_OK);
    assert_status(ask(client, 2), QS_OK);
    /* Worker 0 is left with a connection in its queue whose dialer has given up. */
    assert_status(qs_cancel(client, connect), QS_OK);
    assert_status(qs_await(client, connect, NULL), QS_CANCELLED);
    qs_runner_leave(qs_group_runner(served.group, 1));
    qs_runner_leave(qs_group_runner(served.group, 0));

    start_threads(ask_until_it_closes);
    await_answer_from(0);
    qs_runner_close(qs_group_runner(served.group, 0));
    assert_fails(ask(client, 0), QS_UNREACHABLE, "the chosen worker");
    await_answer_from(1);
    await_answer_from(2);
    qs_group_close(served.group);
    join_threads();
    assert_status(qs_listen(client, served.address, NULL), QS_OK);
    qs_worker_close(client);
    qs_group_free(served.group);
}

UNIT_TEST(group_serves_on_tcp)
{
    clients_reach_their_workers_while_others_block_and_close("tcp://127.0.0.1:0");
}

UNIT_TEST(group_serves_on_shm)
{
    char address[64];

    (void)snprintf(address, sizeof(address), "shm://group-%d", getpid());
    clients_reach_their_workers_while_others_block_and_close(address);
}

static void group_serves_on_verbs(void **state)
{
    char address[128];

    (void)state;
    (void)snprintf(address, sizeof(address), "rdma://%s:0", getenv("QUIESCE_TEST_RDMA_HOST"));
    clients_reach_their_workers_while_others_block_and_close(address);
}

__attribute__((constructor)) static void register_verbs_test(void)
{
    if (getenv("QUIESCE_TEST_RDMA_HOST"))
        unit_register("group_serves_on_verbs", group_serves_on_verbs);
}

/* Returns only once every runner's thread is in a callback or an event at the same time. */
static void meet(void)
{
    served.arrived++;
    WAIT_UNTIL(served.arrived >= MEMBERS);
}

static void start_timers(uint64_t timeout_ns, qs_callback callback, void *user)
{
    qs_worker *workers[MEMBERS];

    assert_status(qs_group_enter(served.group, workers), QS_OK);
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_status(
            qs_timer(workers[i],
                     &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .callback = callback, .user = user),
                     NULL),
            QS_OK);
    qs_group_leave(served.group);
}

static void meet_at_the_close(qs_runner *runner, const qs_event *event, void *user)
{
    (void)runner, (void)user;
    assert_status(event->status, QS_CLOSED);
    meet();
}

UNIT_TEST(group_closes_its_runners_at_the_same_time_even_while_entered)
{
    qs_worker *workers[MEMBERS];

    open_group(&QS_RUNNER_OPTIONS(.on_event = meet_at_the_close));
    start_timers(QS_FOREVER, NULL, NULL);
    assert_status(qs_group_enter(served.group, workers), QS_OK);
    assert_status(qs_group_close(served.group), QS_OK);
    qs_group_leave(served.group);
    assert_int_equal(served.arrived, MEMBERS);
    assert_status(qs_group_enter(served.group, workers), QS_CLOSED);
    qs_group_free(served.group);
}

static void enter_and_close_all(qs_worker *worker, const qs_event *event)
{
    qs_worker *workers[MEMBERS];
    atomic_uint *finished = event->user;

    (void)worker;
    meet();
    if (qs_group_enter(served.group, workers) == QS_OK)
        qs_group_leave(served.group);
    assert_status(qs_group_close(served.group), QS_OK);
    ++*finished;
}

UNIT_TEST(callbacks_of_all_runners_enter_and_close_the_group_at_once)
{
    atomic_uint finished = 0;

    open_group(NULL);
    start_timers(1, enter_and_close_all, &finished);
    WAIT_UNTIL(finished == MEMBERS);
    qs_group_free(served.group);
}

static pthread_key_t thread_end;

static void note_thread_end(void *unused)
{
    (void)unused;
    served.arrived++;
}

/* Its own runner closes after it returns, so the test waits for the thread to end. */
static void free_all(qs_worker *worker, const qs_event *event)
{
    (void)worker, (void)event;
    assert_int_equal(pthread_setspecific(thread_end, &served), 0);
    qs_group_free(served.group);
}

UNIT_TEST(callback_frees_its_own_group)
{
    assert_int_equal(pthread_key_create(&thread_end, note_thread_end), 0);
    open_group(NULL);
    qs_runner *runner = qs_group_runner(served.group, 1);
    assert_status(
        qs_timer(enter(runner), &QS_OP_OPTIONS(.timeout_ns = 1, .callback = free_all), NULL),
        QS_OK);
    qs_runner_leave(runner);
    WAIT_UNTIL(served.arrived == 1);
    assert_int_equal(pthread_key_delete(thread_end), 0);
}

UNIT_TEST(group_with_a_closed_runner_is_left_unentered)
{
    qs_worker *workers[MEMBERS];

    open_group(NULL);
    assert_null(qs_group_runner(served.group, MEMBERS));
    assert_status(qs_runner_close(qs_group_runner(served.group, 2)), QS_OK);
    assert_status(qs_group_enter(served.group, workers), QS_CLOSED);
    assert_status(qs_group_listen(served.group, "tcp://127.0.0.1:0", NULL), QS_CLOSED);

    /* Runner 0 polls only if this thread has left it. */
    struct ticket ticket = {0};
    qs_runner *first = qs_group_runner(served.group, 0);
    assert_status(qs_timer(enter(first),
                           &QS_OP_OPTIONS(.timeout_ns = 1, .callback = punch, .user = &ticket),
                           NULL),
                  QS_OK);
    qs_runner_leave(first);
    assert_status(await_ticket(&ticket), QS_OK);
    qs_group_free(served.group);
}

UNIT_TEST(bad_options_for_a_group_are_refused)
{
    const qs_runner_options runner =
        QS_RUNNER_OPTIONS(.worker = &QS_WORKER_OPTIONS(.queue_depth = 1));
    qs_group *group = NULL;

    assert_fails(qs_group_open(&QS_GROUP_OPTIONS(.count = QS_MAX_SHARING_WORKERS + 1), &group),
                 QS_INVALID, "give from 1 to 256");
    assert_fails(qs_group_open(&QS_GROUP_OPTIONS(.count = 2, .runner = &runner), &group),
                 QS_INVALID, "queue_depth is 1");
    assert_status(qs_group_open(NULL, NULL), QS_INVALID);
    assert_status(qs_group_open(NULL, &group), QS_OK);
    assert_non_null(qs_group_runner(group, 0));
    assert_null(qs_group_runner(group, 1));
    qs_group_free(group);
}

static atomic_bool may_answer;

static void answer_when_allowed(qs_server *server, const qs_incoming *call)
{
    served.arrived++;
    WAIT_UNTIL(may_answer);
    qs_reply(server, call->request, NULL);
}

static void drain_group(size_t thread)
{
    if (thread == 0)
        assert_status(qs_group_drain(served.group, 0), QS_OK);
}

static uint64_t healthy_count(qs_worker *client, const qs_channel *channel)
{
    qs_channel_stats counts = QS_INIT(qs_channel_stats);

    qs_poll(client, NULL, 0);
    assert_status(qs_channel_query(channel, &counts), QS_OK);
    return counts.healthy;
}

UNIT_TEST(a_group_serves_a_channel_on_every_worker_and_drains)
{
    qs_worker *client = open_worker();
    qs_channel *channel = NULL;
    qs_op calls[MEMBERS];

    open_group(NULL);
    assert_null(qs_group_server(served.group, 0));
    assert_status(qs_group_method(served.group, "wait", answer_when_allowed, NULL), QS_OK);
    assert_status(qs_group_serve(served.group, NULL), QS_BUSY);
    assert_non_null(qs_group_server(served.group, MEMBERS - 1));
    assert_status(qs_group_listen(served.group, "tcp://127.0.0.1:0", served.address), QS_OK);
    assert_status(qs_channel_open(client, served.address,
                                  &QS_CHANNEL_OPTIONS(.connections = MEMBERS), &channel),
                  QS_OK);
    WAIT_UNTIL(healthy_count(client, channel) == MEMBERS);
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_status(qs_channel_call(channel, &QS_CALL(.method = "wait"),
                                      &QS_OP_OPTIONS(.flags = QS_NOW), &calls[i]),
                      QS_OK);
    /* Each handler blocks its thread, so they are on different ones. */
    WAIT_UNTIL(qs_poll(client, NULL, 0) == 0 && served.arrived == MEMBERS);

    start_threads(drain_group);
    may_answer = true;
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_status(qs_await(client, calls[i], NULL), QS_OK);
    join_threads();
    assert_status(qs_channel_call_wait(channel, &QS_CALL(.method = "wait"),
                                       &QS_OP_OPTIONS(.flags = QS_FAIL_FAST), NULL),
                  QS_UNREACHABLE);
    assert_non_null(strstr(qs_last_error(), "the server is ending"));
    qs_worker_close(client);
    qs_group_free(served.group);
}
