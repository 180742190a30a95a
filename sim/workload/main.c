/* quiesce-sim: runs the random workload for one seed with its trace, or for many with a summary. */
#include "workload/model.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define USAGE                                                                                      \
    "usage: quiesce-sim --seed N            run one seed and print its trace\n"                    \
    "       quiesce-sim --seeds FIRST..LAST run each, and say what faults and branches it met\n"

/* A sanitizer that finds something aborts, so that the seed gets named. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
QS_API const char *__asan_default_options(void);
QS_API const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
    return "abort_on_error=1:print_stacktrace=1";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */

static char seed_text[24];
static char replay_line[128];
static size_t replay_size;
static bool tracing;

static void crashed(int signal_number)
{
    (void)signal_number;
    _exit(write(STDOUT_FILENO, replay_line, replay_size) < 0 ? 2 : 1);
}

/* Without a trace there is nothing to read, so the seed runs again in a process that prints one. */
static void failed(const char *text)
{
    (void)fflush(stdout);
    pid_t child = tracing ? -1 : fork();
    int status = 0;

    if (child == 0) {
        execl("/proc/self/exe", "quiesce-sim", "--seed", seed_text, (char *)NULL);
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status == 0)
        printf("%s\n%s", text, replay_line);
    (void)fflush(stdout);
    _exit(1);
}

static struct run_result run_one(uint64_t seed)
{
    (void)snprintf(seed_text, sizeof(seed_text), "%" PRIu64, seed);
    (void)snprintf(replay_line, sizeof(replay_line),
                   "seed %s failed; replay it with: quiesce-sim --seed %s\n", seed_text, seed_text);
    replay_size = strlen(replay_line);
    return run_seed(seed, tracing ? stdout : NULL);
}

static void print_count(const char *name, uint64_t count)
{
    printf("%12" PRIu64 "  %s\n", count, name);
}

static void run_many(uint64_t first, uint64_t last)
{
    clock_t start = clock();
    double seeds = (double)(last - first) + 1;
    double calls = 0;
    double hits = 0;
    uint64_t hash = 0;

    for (uint64_t seed = first;; seed++) {
        struct run_result result = run_one(seed);
        calls += result.calls;
        hits += result.faults_that_hit;
        hash = hash * 31 + result.hash;
        if (seed == last)
            break;
    }
    sim_counts_visit(print_count);
    printf("a seed averages %.0f operations, and %.1f faults that hit work in flight\n",
           calls / seeds, hits / seeds);
    printf("%.0f seeds for each second of processor time; hash of all traces %016" PRIx64 "\n",
           seeds * CLOCKS_PER_SEC / (double)(clock() - start + 1), hash);
    printf("%.0f passed, 0 failed\n", seeds);
}

/* Returns what follows the number, or NULL if there is none. */
static const char *read_seed(const char *text, uint64_t *seed)
{
    char *end = NULL;

    if (text[0] < '0' || text[0] > '9')
        return NULL;
    errno = 0;
    *seed = strtoull(text, &end, 10);
    return errno ? NULL : end;
}

static bool read_arguments(const char *option, const char *value, uint64_t *first, uint64_t *last)
{
    const char *rest = read_seed(value, first);

    *last = *first;
    tracing = strcmp(option, "--seed") == 0;
    if (!tracing && strcmp(option, "--seeds") != 0)
        return false;
    if (!tracing)
        rest = rest && strncmp(rest, "..", 2) == 0 ? read_seed(rest + 2, last) : NULL;
    return rest && !*rest && *first <= *last;
}

int main(int count, char **arguments)
{
    uint64_t first = 0;
    uint64_t last = 0;
    struct sigaction before;

    if (count == 2 && strcmp(arguments[1], "--help") == 0)
        return fputs(USAGE, stdout) < 0;
    if (count != 3 || !read_arguments(arguments[1], arguments[2], &first, &last)) {
        (void)fputs(
            "quiesce-sim: give one option; seeds are whole numbers below 2^64, and FIRST is "
            "at most LAST\n" USAGE,
            stderr);
        return 2;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    sim_on_failure(failed);
    (void)signal(SIGABRT, crashed);
    if (sigaction(SIGSEGV, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        (void)signal(SIGSEGV, crashed);
    if (tracing)
        printf("trace hash %016" PRIx64 "\n", run_one(first).hash);
    else
        run_many(first, last);
    return 0;
}
