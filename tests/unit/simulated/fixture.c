#include "fixture.h"

#include "verbs/nic.h"

static struct sim_process *first;
static jmp_buf landing;
static bool expecting;
static const char *failure;

static void failed(const char *text)
{
    if (!expecting)
        fail_msg("%s", text);
    failure = text;
    longjmp(landing, 1);
}

jmp_buf *expect_failure(void)
{
    expecting = true;
    return &landing;
}

const char *take_failure(void)
{
    expecting = false;
    sim_enter(first);
    return failure;
}

static void open_world(uint64_t seed)
{
    expecting = false;
    sim_on_failure(failed);
    sim_open(seed, NULL);
    sim_nics_open(1024);
    first = sim_process_start(0);
    sim_enter(first);
}

static uint64_t close_world(void)
{
    sim_process_exit(first);
    uint64_t hash = sim_close();
    sim_nics_close();
    return hash;
}

uint64_t next_world(uint64_t seed)
{
    uint64_t hash = close_world();

    open_world(seed);
    return hash;
}

int unit_set_up(void **state)
{
    (void)state;
    open_world(1);
    return 0;
}

int unit_tear_down(void **state)
{
    (void)state;
    close_world();
    return 0;
}

void fail_allocations(bool failing)
{
    sim_process_set_failure_odds(first, failing);
}

size_t heap_bytes(void)
{
    return sim_process_heap_bytes(first);
}

void pass_time(uint64_t duration_ns)
{
    sim_run_until(sim_now_ns() + duration_ns);
}
