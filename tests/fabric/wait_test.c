/* Sleeping on a queue, and sharing one between threads. */
#include "side.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define ROUNDS 300
#define THREADS 4
#define MESSAGES_EACH 500

static void sleep_on_descriptor(struct side *side)
{
    struct pollfd watched = {.events = POLLIN};
    struct fid *queue = &side->queue->fid;

    OK(fi_control(queue, FI_GETWAIT, &watched.fd));
    if (fi_trywait(side->fabric, &queue, 1) == 0)
        assert_int_equal(poll(&watched, 1, HANG_GUARD_MS), 1);
}

static void the_descriptor_is_readable_for_every_entry_and_not_before(void **state)
{
    struct pair *pair = *state;
    struct fid *queue = &pair->b.queue->fid;
    struct pollfd watched = {.events = POLLIN};
    struct fi_cq_tagged_entry entry;

    OK(fi_control(queue, FI_GETWAIT, &watched.fd));
    for (int i = 0; i < ROUNDS; i++) {
        OK(fi_recv(pair->b.endpoint, NULL, 0, NULL, OTHER, pair));
        OK(fi_trywait(pair->b.fabric, &queue, 1));
        assert_int_equal(poll(&watched, 1, 0), 0);
        OK(fi_inject(pair->a.endpoint, NULL, 0, OTHER));
        if (i % 2)
            assert_int_equal(poll(&watched, 1, HANG_GUARD_MS), 1);
        else
            sleep_on_descriptor(&pair->b);
        assert_int_equal(fi_trywait(pair->b.fabric, &queue, 1), -FI_EAGAIN);
        assert_int_equal(fi_cq_read(pair->b.queue, &entry, 1), 1);
    }
}

static void *signal_queue(void *queue)
{
    fi_cq_signal(queue);
    return NULL;
}

static void a_wait_ends_at_its_timeout_or_a_signal(void **state)
{
    struct pair *pair = *state;
    struct fi_cq_tagged_entry entry;
    pthread_t thread;

    assert_int_equal(fi_cq_sread(pair->a.queue, &entry, 1, NULL, 5), -FI_EAGAIN);
    OK(pthread_create(&thread, NULL, signal_queue, pair->a.queue));
    assert_int_equal(fi_cq_sread(pair->a.queue, &entry, 1, NULL, -1), -FI_EAGAIN);
    OK(pthread_join(thread, NULL));
    pass_marker(&pair->b, &pair->a);
}

struct crowd {
    struct pair *pair;
    atomic_uint next;
    atomic_uint failures;
    unsigned places[THREADS * MESSAGES_EACH];
    atomic_uint completions[THREADS * MESSAGES_EACH];
};

/* Each round adds one entry to the queue and takes one, which may be any thread's. */
static void *exchange(void *argument)
{
    struct crowd *crowd = argument;
    struct pair *pair = crowd->pair;
    struct fi_cq_tagged_entry entry;

    for (int i = 0; i < MESSAGES_EACH; i++) {
        unsigned number = crowd->next++;
        unsigned *place = &crowd->places[number];

        if (fi_trecv(pair->b.endpoint, place, sizeof(*place), NULL, OTHER, number, 0, place) == 0 &&
            fi_tinject(pair->a.endpoint, &number, sizeof(number), OTHER, number) == 0 &&
            fi_cq_sread(pair->b.queue, &entry, 1, NULL, HANG_GUARD_MS) == 1 &&
            *(unsigned *)entry.op_context == entry.tag)
            crowd->completions[entry.tag]++;
        else
            crowd->failures++;
    }
    return NULL;
}

static void threads_share_endpoints_and_each_entry_is_read_once(void **state)
{
    static struct crowd crowd;
    pthread_t threads[THREADS];

    crowd.pair = *state;
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, exchange, &crowd));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    assert_int_equal(crowd.failures, 0);
    for (int i = 0; i < THREADS * MESSAGES_EACH; i++)
        assert_int_equal(crowd.completions[i], 1);
}

struct reader {
    struct fid_cq *queue;
    atomic_uint reads;
    atomic_bool must_stop;
};

static void *keep_reading(void *argument)
{
    struct reader *reader = argument;
    struct fi_cq_tagged_entry entry;

    for (; !reader->must_stop; reader->reads++)
        fi_cq_sread(reader->queue, &entry, 1, NULL, 0);
    return NULL;
}

/* Each read makes the domain's thread watch the endpoints again, and a close must outlast that. */
static void an_endpoint_closes_while_another_thread_keeps_waiting(void **state)
{
    struct pair *pair = *state;
    struct reader reader = {.queue = pair->b.queue};
    pthread_t thread;

    pass_marker(&pair->a, &pair->b);
    OK(pthread_create(&thread, NULL, keep_reading, &reader));
    while (reader.reads < ROUNDS)
        sched_yield();
    side_close_endpoint(&pair->b);
    reader.must_stop = true;
    OK(pthread_join(thread, NULL));
}

int run_wait_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(the_descriptor_is_readable_for_every_entry_and_not_before),
        PAIR_TEST(a_wait_ends_at_its_timeout_or_a_signal),
        PAIR_TEST(threads_share_endpoints_and_each_entry_is_read_once),
        PAIR_TEST(an_endpoint_closes_while_another_thread_keeps_waiting),
    };

    return cmocka_run_group_tests_name("waits", tests, NULL, NULL);
}
