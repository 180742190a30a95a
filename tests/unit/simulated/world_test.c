/* The simulator's processes, jobs and record. */
#include "base/error.h"
#include "fixture.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/poller.h"
#include "os/thread_pool.h"

#include <errno.h>

UNIT_TEST(world_sees_and_fails_the_librarys_allocations)
{
    qs_worker *worker = NULL;
    struct error_text *note = error_text_new("kept");

    assert_int_equal(heap_bytes(), sizeof(*note) + sizeof("kept"));
    assert_sim_fails(sim_process_exit(sim_current()), "bytes of heap");
    error_text_replace(&note, NULL);
    fail_allocations(true);
    uint64_t before = sim_counted("fault: an allocation fails");
    assert_int_equal(qs_worker_open(NULL, &worker), QS_NO_RESOURCES);
    assert_true(sim_counted("fault: an allocation fails") > before);
}

UNIT_TEST(world_names_a_leaked_mapping_or_descriptor_and_a_stale_one)
{
    void *page = NULL;
    int fd = os_shared_create(OS_PAGE_BYTES, OS_PEERS_READ, &page);

    assert_sim_fails(sim_process_exit(sim_current()), "leaked: a shared-memory file");
    os_close(fd);
    assert_sim_fails(os_close(fd), "is not open");
    assert_sim_fails(sim_process_exit(sim_current()), "leaked: a mapping");
    os_unmap(page, OS_PAGE_BYTES);
}

UNIT_TEST(world_takes_all_back_from_a_killed_process)
{
    struct sim_process *victim = sim_process_start(1);
    struct sim_process *first = sim_enter(victim);
    union ip_address address = sim_address(1, 0);
    qs_worker *worker = NULL;

    assert_int_equal(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH), &worker), QS_OK);
    assert_int_equal(qs_listen(worker, "tcp://host1:7", NULL), QS_OK);
    sim_enter(sim_process_start(1));
    address.v4.sin_port = htons(7);
    assert_int_equal(os_tcp_listen(&address), -EADDRINUSE);
    sim_process_kill(victim);
    assert_int_equal(sim_process_heap_bytes(victim), 0);
    assert_true(os_tcp_listen(&address) >= 0);
    sim_enter(first);
}

static uint64_t job_ran_ns;

static void take_a_second(struct thread_job *job)
{
    (void)job;
    job_ran_ns = os_now_ns();
    sim_job_takes(QS_SECOND);
}

UNIT_TEST(world_runs_no_job_while_frozen_and_hands_it_back_after_its_time)
{
    struct thread_job job = {.run = take_a_second};
    struct thread_pool *helpers = NULL;

    assert_int_equal(thread_pool_open(&helpers), 0);
    sim_process_freeze(sim_current(), true);
    thread_pool_submit(helpers, &job);
    pass_time(QS_SECOND);
    assert_int_equal(job_ran_ns, 0);
    sim_process_freeze(sim_current(), false);
    while (!sim_fd_is_readable(thread_pool_fd(helpers)))
        pass_time(QS_MS);
    assert_in_range(sim_now_ns() - job_ran_ns, QS_SECOND, QS_SECOND + 3 * QS_MS);
    assert_ptr_equal(thread_pool_take(helpers), &job);
    assert_false(sim_fd_is_readable(thread_pool_fd(helpers)));
    thread_pool_close(helpers);
}

UNIT_TEST(world_sleeps_until_the_alarm_and_fails_a_sleep_without_end)
{
    struct os_ready ready[OS_READY_MAX];
    struct os_poller *poller = NULL;
    uint64_t due_ns = sim_now_ns() + QS_SECOND;

    assert_int_equal(os_poller_open(&poller), 0);
    os_poller_set_alarm(poller, due_ns);
    assert_int_equal(os_poller_wait(poller, ready, true), 1);
    assert_int_equal(ready[0].readiness, OS_ALARM);
    assert_in_range(sim_now_ns(), due_ns, due_ns + 10 * QS_US);
    assert_sim_fails(os_poller_wait(poller, ready, true), "nothing will ever wake it");
    os_poller_close(poller);
}

static uint64_t hash_of(uint64_t seed, const char *word, uint64_t number)
{
    next_world(seed);
    sim_trace("%-4.*s %d%% %llx", 3, word, 1, (unsigned long long)number);
    return next_world(1);
}

UNIT_TEST(world_hash_follows_the_seed_and_what_is_printed)
{
    uint64_t hash = hash_of(5, "abc", 0);

    assert_int_equal(hash_of(5, "abcd", 0), hash);
    assert_int_not_equal(hash_of(6, "abc", 0), hash);
    assert_int_not_equal(hash_of(5, "abd", 0), hash);
    assert_int_not_equal(hash_of(5, "abc", UINT64_C(1) << 40), hash);
}
