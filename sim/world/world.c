/* A world's start and end, and its chance. */
#include "world/kernel.h"

struct sim_traits sim_traits;

static uint64_t random_state;
static bool is_open;

/* SplitMix64, which gives unrelated runs for neighbouring seeds. */
uint64_t sim_random(void)
{
    uint64_t value = random_state += UINT64_C(0x9E3779B97F4A7C15);

    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

uint64_t sim_random_below(uint64_t limit)
{
    return (uint64_t)((unsigned __int128)sim_random() * limit >> 64);
}

bool sim_one_in(uint64_t odds)
{
    return odds != 0 && sim_random_below(odds) == 0;
}

/* One statement each, since C leaves the order within an initialiser open. */
static void choose_traits(void)
{
    static const uint64_t buffer_bytes[] = {1 * KIB, 4 * KIB, 64 * KIB, 1 * MIB};
    static const uint64_t odds[] = {0, 64, 16, 4};

    sim_traits.tick_ns = (1 + sim_random_below(4)) * SIM_MS;
    sim_traits.retransmit_ns = 250 * SIM_US << sim_random_below(4);
    sim_traits.socket_buffer_bytes = buffer_bytes[sim_random_below(COUNT_OF(buffer_bytes))];
    sim_traits.short_call_odds = odds[sim_random_below(COUNT_OF(odds))];
    sim_traits.slow_job_odds = odds[sim_random_below(COUNT_OF(odds))];
    sim_traits.process_reads_denied = sim_one_in(5);
    sim_traits.memory_node = 0;
    sim_traits.helper_cores = 0;
}

void sim_open(uint64_t seed, FILE *trace)
{
    if (is_open)
        sim_close();
    is_open = true;
    random_state = seed;
    choose_traits();
    sim_record_open(trace);
    sim_schedule_open();
    sim_processes_open();
    sim_network_open();
}

uint64_t sim_close(void)
{
    sim_processes_close();
    sim_files_close();
    sim_schedule_close();
    sim_tcp_close();
    sim_pages_close();
    sim_disk_close();
    is_open = false;
    /* Runs that drew differently differ in their hashes, even if they traced the same. */
    return sim_record_close() ^ random_state;
}
