/* quiesce-sim-volume: runs a volume's story for one seed with its trace, or for many. */
#include "verbs/nic.h"
#include "volume/model.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* A run of this many seeds must have met each hazard below. */
#define ENOUGH_SEEDS 100

static const char *const hazards[] = {
    "reached: a takeover begins with a write at the disk",
    "reached: a fenced writer's write is refused",
    "reached: a second writer is refused",
    "fault: the server is killed",
    "fault: the record of the writer is lost",
    "fault: a path is cut",
};

static char replay_line[128];

static void failed(const char *text)
{
    printf("%s\n%s", text, replay_line);
    _exit(1);
}

static void crashed(int signal_number)
{
    (void)signal_number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): POSIX allows strlen() here. */
    _exit(write(STDOUT_FILENO, replay_line, strlen(replay_line)) < 0 ? 2 : 1);
}

static void run_seed(uint64_t seed, FILE *trace)
{
    (void)snprintf(replay_line, sizeof(replay_line),
                   "seed %" PRIu64 " failed; replay it with: quiesce-sim-volume --seed %" PRIu64
                   "\n",
                   seed, seed);
    cluster_open(seed, trace);
    run_story(seed);
    cluster_finish();
    sim_close();
    sim_nics_close();
}

static void print_count(const char *name, uint64_t count)
{
    printf("%12" PRIu64 "  %s\n", count, name);
}

static int run_many(uint64_t first, uint64_t last)
{
    for (uint64_t seed = first; seed <= last; seed++)
        run_seed(seed, NULL);
    sim_counts_visit(print_count);
    for (size_t i = 0; i < COUNT_OF(hazards) && last - first >= ENOUGH_SEEDS - 1; i++) {
        if (sim_counted(hazards[i]) == 0) {
            printf("no seed counted '%s'\n", hazards[i]);
            return 1;
        }
    }
    printf("%" PRIu64 " passed, 0 failed\n", last - first + 1);
    return 0;
}

/* Returns what follows the number, or NULL if there is none. */
static const char *read_seed(const char *text, uint64_t *seed)
{
    char *end = NULL;

    errno = 0;
    *seed = strtoull(text, &end, 10);
    return text[0] < '0' || text[0] > '9' || errno || *seed == UINT64_MAX ? NULL : end;
}

int main(int count, char **words)
{
    uint64_t first = 0;
    uint64_t last = 0;
    const char *rest = count == 3 ? read_seed(words[2], &first) : NULL;

    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    sim_on_failure(failed);
    (void)signal(SIGABRT, crashed);
    if (rest && !*rest && strcmp(words[1], "--seed") == 0) {
        run_seed(first, stdout);
        return 0;
    }
    rest = rest && strncmp(rest, "..", 2) == 0 ? read_seed(rest + 2, &last) : NULL;
    if (rest && !*rest && first <= last && strcmp(words[1], "--seeds") == 0)
        return run_many(first, last);
    (void)fputs("usage: quiesce-sim-volume --seed N | --seeds FIRST..LAST\n", stderr);
    return 2;
}
