/* What peers and jobs share within one worker: a poll's time, credit and the helper threads. */
#include "fixture.h"
#include "os/thread_pool.h"

#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#define OTHERS 4
#define HANG_GUARD_NS (20 * QS_SECOND)

/* One worker, and others that have connected to it over shared memory. */
struct star {
    qs_worker *hub;
    qs_worker *others[OTHERS];
    qs_peer to_hub[OTHERS];
    qs_peer from_hub[OTHERS];
    uint64_t guard_ns;
};

/* Each operation's `user` points to a count of its successes. */
static void poll_worker(qs_worker *worker, qs_peer *newcomer)
{
    qs_event events[64];
    int count = qs_poll(worker, events, COUNT_OF(events));

    for (int i = 0; i < count; i++) {
        assert_int_equal(events[i].status, QS_OK);
        if (events[i].kind == QS_EVENT_PEER_UP)
            *newcomer = events[i].peer;
        else if (events[i].user)
            ++*(unsigned *)events[i].user;
    }
}

static qs_peer poll_star(const struct star *star)
{
    qs_peer newcomer = {0};

    assert_true(qs_now_ns() < star->guard_ns);
    poll_worker(star->hub, &newcomer);
    for (size_t i = 0; i < OTHERS && star->others[i]; i++)
        poll_worker(star->others[i], &newcomer);
    return newcomer;
}

static struct star open_star(const qs_worker_options *hub_options)
{
    struct star star = {.guard_ns = qs_now_ns() + HANG_GUARD_NS};
    char address[64];

    (void)snprintf(address, sizeof(address), "shm://sharing-%d", (int)getpid());
    assert_int_equal(qs_worker_open(hub_options, &star.hub), QS_OK);
    assert_int_equal(qs_listen(star.hub, address, NULL), QS_OK);
    for (size_t i = 0; i < OTHERS; i++) {
        assert_int_equal(qs_worker_open(NULL, &star.others[i]), QS_OK);
        assert_int_equal(qs_connect(star.others[i], address, NULL, &star.to_hub[i], NULL), QS_OK);
        while (!star.from_hub[i].id)
            star.from_hub[i] = poll_star(&star);
    }
    return star;
}

static void close_star(const struct star *star)
{
    for (size_t i = 0; i < OTHERS; i++)
        assert_int_equal(qs_worker_close(star->others[i]), QS_OK);
    assert_int_equal(qs_worker_close(star->hub), QS_OK);
}

static qs_remote grant_to_hub(const struct star *star, size_t owner, size_t size)
{
    qs_worker *worker = star->others[owner];
    qs_range range = {NULL, size};
    uint8_t bytes[QS_GRANT_BYTES];
    qs_remote remote;
    qs_op grant;

    assert_int_equal(qs_alloc(worker, size, &range.address), QS_OK);
    assert_int_equal(qs_grant(worker, star->to_hub[owner], &range, 1,
                              QS_ACCESS_READ | QS_ACCESS_WRITE, NULL, &grant),
                     QS_OK);
    assert_int_equal(qs_grant_export(worker, grant, bytes), QS_OK);
    assert_int_equal(qs_grant_import(bytes, sizeof(bytes), &remote), QS_OK);
    return remote;
}

UNIT_TEST(a_peer_with_endless_reads_starves_no_other)
{
    static qs_piece pieces[2048];
    static char block[MIB];
    struct star star = open_star(NULL);
    qs_remote busy = grant_to_hub(&star, 0, MIB);
    qs_remote other = grant_to_hub(&star, 1, 16);
    qs_worker_stats stats = {.struct_size = sizeof(stats)};
    unsigned long_done = 0;
    unsigned short_done = 0;
    uint64_t words[2] = {0};

    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        pieces[i] = (qs_piece){&busy, 0, block, MIB};
    assert_int_equal(qs_readv(star.hub, star.from_hub[0], pieces, COUNT_OF(pieces),
                              &QS_OP_OPTIONS(.user = &long_done), NULL),
                     QS_OK);
    while (qs_worker_query(star.hub, &stats) == QS_OK && stats.slices < 4)
        poll_star(&star);
    const qs_op_options counted = QS_OP_OPTIONS(.user = &short_done);
    assert_int_equal(qs_read(star.hub, star.from_hub[1], &other, 0, words, 8, &counted, NULL),
                     QS_OK);
    assert_int_equal(qs_write(star.hub, star.from_hub[1], &other, 8, words + 1, 8, &counted, NULL),
                     QS_OK);
    while (short_done < 2)
        poll_star(&star);
    assert_int_equal(long_done, 0);
    close_star(&star);
}

/* Starts sends with no receive posted, and polls until no more of them get through. */
static void send_burst(const struct star *star, size_t sender, unsigned count, unsigned *sent)
{
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(qs_send(star->others[sender], star->to_hub[sender], 0, "", 0,
                                 &QS_OP_OPTIONS(.user = sent), NULL),
                         QS_OK);
    for (unsigned i = 0; i < count; i++)
        poll_star(star);
}

static void receive_burst(const struct star *star, size_t sender, unsigned count,
                          const unsigned *sent)
{
    unsigned received = 0;

    for (unsigned i = 0; i < count; i++)
        assert_int_equal(qs_recv(star->hub, star->from_hub[sender], 0, NULL, 0,
                                 &QS_OP_OPTIONS(.user = &received), NULL),
                         QS_OK);
    while (received < count || *sent < count)
        poll_star(star);
}

UNIT_TEST(credit_comes_back_from_idle_peers_to_one_that_waits_for_it)
{
    struct star star = open_star(&QS_WORKER_OPTIONS(.unexpected_count = 256));
    unsigned sent[OTHERS] = {0};

    for (size_t i = 0; i < OTHERS; i++)
        send_burst(&star, i, 200, &sent[i]);
    assert_in_range(sent[OTHERS - 1], 8, 64);
    for (size_t i = 0; i < OTHERS - 1; i++)
        receive_burst(&star, i, 200, &sent[i]);
    while (sent[OTHERS - 1] < 128)
        poll_star(&star);
    close_star(&star);
}

static sem_t gate;

static void wait_at_gate(struct thread_job *job)
{
    if (job->can_wait)
        sem_wait(&gate);
}

UNIT_TEST(jobs_that_can_wait_never_hold_up_a_fence)
{
    struct thread_pool *helpers = NULL;
    struct thread_job slow[40];
    struct thread_job fence = {.run = wait_at_gate};

    sem_init(&gate, 0, 0);
    assert_int_equal(thread_pool_open(&helpers), 0);
    for (size_t i = 0; i < COUNT_OF(slow); i++) {
        slow[i] = (struct thread_job){.run = wait_at_gate, .can_wait = true};
        thread_pool_submit(helpers, &slow[i]);
    }
    thread_pool_submit(helpers, &fence);
    await_readable(thread_pool_fd(helpers));
    assert_ptr_equal(thread_pool_take(helpers), &fence);
    for (size_t i = 0; i < COUNT_OF(slow); i++) {
        sem_post(&gate);
        await_readable(thread_pool_fd(helpers));
        assert_true(thread_pool_take(helpers)->can_wait);
    }
    thread_pool_close(helpers);
}
