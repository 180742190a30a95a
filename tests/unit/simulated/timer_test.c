#include "fixture.h"

#define ALARMS 200

struct alarm {
    struct timer timer;
    uint64_t due_ns; /* UINT64_MAX while not set. */
};

static struct timers timers;
static struct alarm alarms[ALARMS];
static uint64_t now_ns;
static unsigned fired;

static uint64_t earliest_ns(void)
{
    uint64_t due_ns = UINT64_MAX;

    for (size_t i = 0; i < ALARMS; i++)
        due_ns = min_u64(due_ns, alarms[i].due_ns);
    return due_ns;
}

static void change_one(void);

static void fire(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);

    assert_false(timer_is_set(timer));
    assert_true(alarm->due_ns <= now_ns);
    assert_int_equal(alarm->due_ns, earliest_ns());
    alarm->due_ns = UINT64_MAX;
    fired++;
    if (sim_one_in(2))
        change_one();
}

static void change_one(void)
{
    struct alarm *alarm = &alarms[sim_random_below(ALARMS)];

    alarm->due_ns = sim_one_in(4) ? UINT64_MAX : now_ns + sim_random_below(100);
    if (alarm->due_ns == UINT64_MAX)
        timer_clear(&timers, &alarm->timer);
    else
        timer_set(&timers, &alarm->timer, alarm->due_ns, fire);
}

UNIT_TEST(timers_fire_once_and_in_order_while_others_move)
{
    for (size_t i = 0; i < ALARMS; i++)
        alarms[i].due_ns = UINT64_MAX;
    for (int step = 0; step < 20000; step++) {
        change_one();
        if (sim_one_in(20)) {
            now_ns += sim_random_below(20);
            timers_run(&timers, now_ns);
            assert_true(earliest_ns() > now_ns);
        }
        assert_int_equal(timers_next_ns(&timers), earliest_ns());
    }
    assert_true(fired > 1000);
}
