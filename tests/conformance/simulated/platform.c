/* The simulator, with one process for each side and a new seed for each round. */
#include "simulated/simulated.h"

#define ROUNDS 20
#define PACKET_BYTES 1024
#define PAUSE_NS 200000
#define EXIT_USAGE 2

static const struct device {
    const char *name;
    enum sim_profile profile;
    unsigned traits;
} devices[] = {
    {"rxe", SIM_RXE, SOFT_ROCE | WINDOWS},
    {"mlx5", SIM_MLX5, HARDWARE | WINDOWS},
    {"bnxt_re", SIM_BNXT_RE, HARDWARE},
};

struct sim_process *processes[SIDES];
static enum sim_profile profile;
static const char *expected_words;
static jmp_buf after_failure;

static void simulator_failed(const char *text)
{
    const char *words = expected_words;

    expected_words = NULL;
    if (!words || !strstr(text, words))
        fail_msg("%s", text);
    longjmp(after_failure, 1);
}

void expect_failure(void (*action)(void), const char *words)
{
    expected_words = words;
    if (setjmp(after_failure) == 0) {
        action();
        fail_msg("nothing failed with '%s'", expected_words);
    }
    ends_abandon();
}

void platform_open(unsigned round)
{
    expected_words = NULL;
    sim_open(round, NULL);
    sim_nics_open(PACKET_BYTES);
    for (unsigned host = 0; host < SIDES; host++) {
        sim_nics_install(host, profile);
        processes[host] = sim_process_start(host);
    }
}

void platform_close(void)
{
    sim_close();
    sim_nics_close();
}

void platform_enter(enum side side)
{
    sim_enter(processes[side]);
}

struct sockaddr_in platform_server_address(void)
{
    return sim_address(SERVER, 0).v4;
}

uint64_t platform_now_ns(void)
{
    return sim_now_ns();
}

void platform_pause(void)
{
    sim_run_until(min_u64(sim_now_ns() + PAUSE_NS, sim_next_task_ns()));
}

bool platform_is_readable(int fd)
{
    return sim_fd_is_readable(fd);
}

static struct sim_path *path_from(enum side side)
{
    return sim_path(side, side == CLIENT ? SERVER : CLIENT, 0);
}

void platform_delay(enum side side, unsigned delay_ms)
{
    path_from(side)->delay_ns = delay_ms * MS;
}

void platform_cut(enum side side)
{
    path_from(side)->cut = true;
}

void platform_heal(enum side side)
{
    *path_from(side) = (struct sim_path){.delay_ns = PAUSE_NS};
}

int main(int argc, char **argv)
{
    sim_on_failure(simulator_failed);
    for (size_t i = 0; argc == 2 && i < COUNT_OF(devices); i++) {
        if (strcmp(argv[1], devices[i].name) == 0) {
            profile = devices[i].profile;
            return run_facts(argv[1], devices[i].traits | OWN_LINK, ROUNDS);
        }
    }
    print_error("Usage: quiesce-conformance-simulated rxe|mlx5|bnxt_re\n");
    return EXIT_USAGE;
}
