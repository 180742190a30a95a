/* The domain's lock by itself, since a program cannot tell when that is biased. */
#include "lock.h"
#include "side.h"

#include <sched.h>

#define INTRUSIONS 200

static struct lock lock = LOCK_INITIALIZER;
static volatile uint64_t count;
static atomic_bool has_finished;

/* Slowly, so that two threads in here at once would lose a count. */
static void add_one(void)
{
    uint64_t before = count;

    for (int i = 0; i < 20; i++)
        count = before;
    count = before + 1;
}

static void *intrude(void *unused)
{
    for (int i = 0; i < INTRUSIONS; i++) {
        while (!atomic_load(&lock.is_biased))
            sched_yield();
        lock_take_mutex(&lock);
        add_one();
        lock_release(&lock);
    }
    atomic_store(&has_finished, true);
    return unused;
}

static void another_thread_ends_the_bias_and_waits_for_its_holder(void **state)
{
    pthread_t intruder;
    uint64_t turns = 0;
    uint64_t biased_turns = 0;

    (void)state;
    OK(pthread_create(&intruder, NULL, intrude, NULL));
    for (; !atomic_load(&has_finished); turns++) {
        if (lock_take_by_bias(&lock))
            biased_turns++;
        else
            lock_take_mutex(&lock);
        add_one();
        lock_release(&lock);
    }
    OK(pthread_join(intruder, NULL));
    assert_true(biased_turns > 0 && biased_turns < turns);
    assert_int_equal(count, turns + INTRUSIONS);
}

int run_lock_test(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_thread_ends_the_bias_and_waits_for_its_holder),
    };

    return cmocka_run_group_tests_name("lock", tests, NULL, NULL);
}
