/* A variant for each simulated device, the faults of its link, and what cannot run on it. */
#include "harness/link.h"

#include "harness/remote.h"
#include "harness/variant.h"
#include "world.h"

#include <sched.h>

#define SEED 1
#define USUAL_DELAY_NS (2 * QS_US)
#define LINK_DELAY_NS (600 * QS_MS)
#define PLACEMENT_DELAY_NS QS_MS

const char variant_names[] = SIM_PROFILE_NAMES;

/* They need a real descriptor, thread or signal, or both sides on one host. */
static const char *const left_out[] = {
    "watch_ends_once_its_descriptor_is_readable_or_has_hung_up",
    "wake_ends_the_current_or_next_sleep_from_a_thread_or_a_signal_handler",
    "malformed_or_busy_address_is_refused",
};

static uint64_t sent_before_stall;

static void wait_until_readable(int descriptor)
{
    world_wait(NULL, descriptor, QS_FOREVER);
}

/* Only one thread runs at a time, and handing over is several times quicker on one core. */
static void keep_to_one_core(void)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

bool choose_variant(const char *name)
{
    enum sim_profile profile = sim_profile_named(name);

    if (profile == SIM_NO_DEVICE) {
        print_error("There is no device '%s'. Choose from %s.\n", name, variant_names);
        return false;
    }
    variant = (struct variant){sim_profile_name(profile),
                               QS_TRANSPORT_RDMA,
                               QS_NO_AUTH,
                               .host = "10.0.0.1",
                               .second_host = "10.0.1.1",
                               .server_link = "link 0",
                               .client_host = "10.0.0.2",
                               .streams_writes = !sim_profile_counts_packets(profile),
                               .gpu_orders_writes = profile != SIM_MLX5};
    /* A side's thread cannot jump back into the test runner. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    keep_to_one_core();
    sim_open(SEED, setting("QUIESCE_TEST_TRACE") != NULL ? stdout : NULL);
    sim_block_by(wait_until_readable);
    sim_nics_open(4096);
    /* Slow, so that a long transfer is still under way when a test acts on it. */
    sim_nics_set_costs(&(struct sim_nic_costs){.gigabits_per_second = 1});
    for (unsigned host = SERVER_HOST; host <= CLIENT_HOST; host++) {
        sim_nics_install(host, profile);
        sim_nics_delay_placement(host, PLACEMENT_DELAY_NS);
    }
    return true;
}

void world_equip(struct sim_process *process)
{
    if (variant.uses_gpu) {
        sim_gpu_install(
            process, (struct gpu_traits){variant.gpu_orders_writes ? GPU_PEER_MEMORY : GPU_DMA_BUF,
                                         variant.gpu_orders_writes, .can_flush = true,
                                         .copy_ns = 200 * QS_US});
    }
}

bool world_close(void)
{
    struct sim_nic_abuses abuses = sim_nic_abuses();

    sim_close();
    sim_nics_close();
    return abuses.not_ready + abuses.overruns + abuses.queues_full == 0;
}

bool is_across_hosts(void)
{
    return false;
}

const char *one_host_reason(const char *test_name)
{
    for (size_t i = 0; i < COUNT_OF(left_out); i++) {
        if (strcmp(left_out[i], test_name) == 0) {
            return "it needs this machine";
        }
    }
    return NULL;
}

void prepare_link(void)
{
    heal_link();
}

void cut_link(void)
{
    sim_path(SERVER_HOST, CLIENT_HOST, 0)->cut = true;
}

void delay_link(void)
{
    sim_path(SERVER_HOST, CLIENT_HOST, 0)->delay_ns = LINK_DELAY_NS;
    sent_before_stall = sim_nic_usage(SERVER_HOST).bytes_sent[0];
}

uint64_t let_delay_run_out(void)
{
    heal_link();
    world_wait(NULL, -1, sim_now_ns() + LINK_DELAY_NS);
    return sim_nic_usage(SERVER_HOST).bytes_sent[0] - sent_before_stall;
}

void heal_link(void)
{
    *sim_path(SERVER_HOST, CLIENT_HOST, 0) = (struct sim_path){.delay_ns = USUAL_DELAY_NS};
}
