#include "polls.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EVENT_BATCH 64

/* The parent sets `is_asked`. The node then writes the report, and clears it. */
static struct mailbox {
    atomic_bool is_asked;
    struct report report;
} * mailbox;
static pid_t node;

static uint64_t cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * QS_SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t sleeps(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return (uint64_t)usage.ru_nvcsw;
}

static void time_poll(qs_worker *worker, struct report *report)
{
    qs_event events[EVENT_BATCH];
    uint64_t start_cpu_ns = cpu_ns();
    uint64_t start_wall_ns = qs_now_ns();
    int count = qs_poll(worker, events, EVENT_BATCH);
    uint64_t wall_ns = qs_now_ns() - start_wall_ns;
    uint64_t used_ns = cpu_ns() - start_cpu_ns;

    if (count < 0)
        die("poll", qs_last_error());
    report->polls++;
    report->longest_wall_ns = MAX(report->longest_wall_ns, wall_ns);
    report->longest_cpu_ns = MAX(report->longest_cpu_ns, used_ns);
}

static _Noreturn void serve(const qs_cache_server_options *options)
{
    qs_worker *worker;
    qs_cache_server *server;

    must(qs_worker_open(&QS_WORKER_OPTIONS(.pool_bytes = 2 * options->memory_bytes + (64 << 20)),
                        &worker),
         "open the node's worker");
    must(qs_listen(worker, options->address, NULL), "listen");
    must(qs_cache_server_open(worker, options, &server), "open the node");
    for (;;) {
        struct report report = {.stats.struct_size = sizeof(qs_cache_stats)};
        uint64_t earlier_sleeps = sleeps();

        while (!atomic_load(&mailbox->is_asked))
            time_poll(worker, &report);
        report.sleeps = sleeps() - earlier_sleeps;
        report.is_listed = options->directory && qs_cache_server_listed(server) == QS_OK;
        must(qs_cache_server_query(server, &report.stats), "read the node's figures");
        mailbox->report = report;
        atomic_store(&mailbox->is_asked, false);
    }
}

void node_start(const qs_cache_server_options *options, size_t core)
{
    pid_t parent = getpid();
    cpu_set_t cores;

    mailbox =
        mmap(NULL, sizeof *mailbox, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (mailbox == MAP_FAILED)
        die("share memory with the node", strerror(errno));
    node = fork();
    if (node < 0)
        die("start the node", strerror(errno));
    if (node > 0) {
        node_report(); /* It answers once it is listening. */
        return;
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        exit(1);
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores) != 0)
        die("move the node to its core", strerror(errno));
    serve(options);
}

struct report node_report(void)
{
    atomic_store(&mailbox->is_asked, true);
    while (atomic_load(&mailbox->is_asked)) {
        if (waitpid(node, NULL, WNOHANG) != 0)
            die("go on", "the node has ended");
        usleep(100);
    }
    return mailbox->report;
}

void node_stop(void)
{
    kill(node, SIGKILL);
    waitpid(node, NULL, 0);
}
