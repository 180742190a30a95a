/*
 * Measures what idle peers and long queues cost a worker. crowd.py runs it and sums up.
 *
 * `memory` prints a name and the server's growth in KiB on each line. The others print a pair of
 * runs on each line: nanoseconds with the crowd, and without.
 */
#include "crowd.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define MAX_PEERS 16000
#define MAX_PAIRS 10000
#define WARM_UP_NS (5 * QS_MS)
#define RUN_NS (20 * QS_MS)

static const struct {
    const char *file;
    const char *name;
} gauges[] = {
    {"smaps_rollup", "Pss:"},      {"smaps_rollup", "Pss_Anon:"}, {"smaps_rollup", "Pss_Shmem:"},
    {"smaps_rollup", "Pss_File:"}, {"status", "VmPin:"},          {"status", "VmPTE:"},
};
#define GAUGES (sizeof(gauges) / sizeof(gauges[0]))

void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    (void)fprintf(stderr, "quiesce-crowd: %s\n", otherwise);
    exit(1);
}

void check(qs_status status)
{
    if (status != QS_OK)
        require(false, qs_last_error());
}

unsigned poll_completions(qs_worker *worker)
{
    qs_event events[EVENTS_PER_POLL];
    int count = qs_poll(worker, events, EVENTS_PER_POLL);
    unsigned completions = 0;

    for (int i = 0; i < count; i++) {
        require(events[i].status == QS_OK, events[i].detail);
        completions += events[i].op.id != 0;
    }
    return completions;
}

void pin_to(int core)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET((size_t)core, &cores);
    require(sched_setaffinity(0, sizeof(cores), &cores) == 0, "cannot run on that core");
}

static long read_gauge_kib(const struct server *server, size_t gauge)
{
    size_t length = strlen(gauges[gauge].name);
    char text[256];
    long kib = -1;

    (void)snprintf(text, sizeof(text), "/proc/%d/%s", server->process, gauges[gauge].file);
    FILE *file = fopen(text, "re");
    require(file, "cannot read the server's files in /proc");
    while (kib < 0 && fgets(text, sizeof(text), file)) {
        if (strncmp(text, gauges[gauge].name, length) == 0)
            kib = strtol(text + length, NULL, 10);
    }
    (void)fclose(file);
    require(kib >= 0, "this kernel does not break down a process's memory: use Linux 5.3 or later");
    return kib;
}

/* A server is killed, so it may not have confirmed the last send. */
static void close_after_server(qs_worker *worker)
{
    qs_status status = qs_worker_close(worker);

    check(status == QS_UNCONFIRMED ? QS_OK : status);
}

static void measure_memory(const char *address, unsigned peers)
{
    struct server server = server_start(address, -1);
    long before_kib[GAUGES];

    for (size_t i = 0; i < GAUGES; i++)
        before_kib[i] = read_gauge_kib(&server, i);
    qs_worker *crowd = crowd_gather(&server, peers);
    for (size_t i = 0; i < GAUGES; i++)
        printf("%s %ld\n", gauges[i].name, read_gauge_kib(&server, i) - before_kib[i]);
    server_stop(&server);
    close_after_server(crowd);
}

static double round_trip_ns(qs_worker *worker, qs_peer peer, uint64_t run_ns)
{
    uint64_t start_ns = qs_now_ns();
    unsigned trips = 0;

    for (; trips == 0 || qs_now_ns() - start_ns < run_ns; trips += 16) {
        for (int i = 0; i < 16; i++)
            ask(worker, peer, TAG_PING);
    }
    return (double)(qs_now_ns() - start_ns) / trips;
}

static void suspend(const struct server *server)
{
    kill(server->process, SIGSTOP);
    waitpid(server->process, NULL, WUNTRACED);
}

/* The servers share a core, and each is stopped outside its turn, so that neither ever sleeps. */
static void measure_latency(char **addresses, unsigned peers, unsigned pairs, const int cores[2])
{
    struct server servers[2];
    qs_peer active[2];

    for (int i = 0; i < 2; i++)
        servers[i] = server_start(addresses[i], cores[0]);
    suspend(&servers[1]);
    pin_to(cores[1]);
    qs_worker *crowd = crowd_gather(&servers[0], peers);
    suspend(&servers[0]);
    qs_worker *worker = worker_open();
    for (unsigned pair = 0; pair < pairs; pair++) {
        double times_ns[2];

        for (unsigned turn = 0; turn < 2; turn++) {
            unsigned side = (pair + turn) % 2;

            kill(servers[side].process, SIGCONT);
            if (pair == 0)
                check(qs_connect(worker, servers[side].address, NULL, &active[side], NULL));
            while (pair == 0 && poll_completions(worker) == 0)
                continue;
            round_trip_ns(worker, active[side], WARM_UP_NS);
            times_ns[side] = round_trip_ns(worker, active[side], RUN_NS);
            require(ask(worker, active[side], TAG_CENSUS) == (side == 0 ? peers : 0),
                    "the server has lost some of its crowd");
            suspend(&servers[side]);
        }
        printf("%.1f %.1f\n", times_ns[0], times_ns[1]);
    }
    for (int i = 0; i < 2; i++)
        server_stop(&servers[i]);
    close_after_server(worker);
    close_after_server(crowd);
}

static _Noreturn void usage(void)
{
    (void)fprintf(stderr,
                  "usage: quiesce-crowd memory ADDRESS PEERS\n"
                  "       quiesce-crowd latency ADDRESS ADDRESS PEERS PAIRS CORE CORE\n"
                  "       quiesce-crowd posted|unexpected newest|scattered shm://NAME PAIRS\n"
                  "with 1 to %d peers and 1 to %d pairs\n",
                  MAX_PEERS, MAX_PAIRS);
    exit(2);
}

static unsigned number(const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (end == text || *end || value < least || value > most)
        usage();
    return (unsigned)value;
}

/* Whether it is the first of the two words that it may be. */
static bool choose(const char *word, const char *first, const char *second)
{
    if (strcmp(word, first) != 0 && strcmp(word, second) != 0)
        usage();
    return strcmp(word, first) == 0;
}

int main(int count, char **words)
{
    struct rlimit descriptors;

    require(getrlimit(RLIMIT_NOFILE, &descriptors) == 0, "cannot read the descriptor limit");
    descriptors.rlim_cur = descriptors.rlim_max;
    require(setrlimit(RLIMIT_NOFILE, &descriptors) == 0, "cannot raise the descriptor limit");
    if (count == 4 && strcmp(words[1], "memory") == 0) {
        measure_memory(words[2], number(words[3], 1, MAX_PEERS));
    } else if (count == 8 && strcmp(words[1], "latency") == 0) {
        int cores[] = {(int)number(words[6], 0, CPU_SETSIZE - 1),
                       (int)number(words[7], 0, CPU_SETSIZE - 1)};
        measure_latency(words + 2, number(words[4], 1, MAX_PEERS), number(words[5], 1, MAX_PAIRS),
                        cores);
    } else if (count == 5) {
        measure_matching(words[3], choose(words[1], "posted", "unexpected"),
                         choose(words[2], "scattered", "newest"), number(words[4], 1, MAX_PAIRS));
    } else {
        usage();
    }
    return 0;
}
