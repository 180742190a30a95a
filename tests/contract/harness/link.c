#include "link.h"

#include "variant.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough for a deadline and its fence to pass first, even under emulation. */
#define LINK_DELAY "600ms"

static bool link_is_faulty;
static uint64_t sent_before_stall;

/* Runs tc on the server's link, and returns what it printed. Arguments end at the first NULL. */
static const char *run_tc(const char *verb, const char *fault, const char *amount)
{
    static char output[1024];
    const char *arguments[] = {"tc",    "-s",
                               "qdisc", verb,
                               "dev",   variant.server_link,
                               "root",  fault != NULL ? "netem" : NULL,
                               fault,   amount,
                               NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    int status = -1;
    pid_t pid;

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    assert_int_equal(posix_spawnp(&pid, "tc", &actions, NULL, (char **)arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    waitpid(pid, &status, 0);
    ssize_t size = read(ends[0], output, sizeof output - 1);
    close(ends[0]);
    assert_int_equal(status, 0);
    output[size > 0 ? size : 0] = '\0';
    return output;
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);

    if (found == NULL) {
        FAIL("tc printed no '%s' in: %s", label, text);
    }
    return strtoull(found + strlen(label), NULL, 10);
}

void prepare_link(void)
{
    if (in_guest()) {
        run_tc("replace", "loss", "0%");
    }
}

static void add_link_fault(const char *fault, const char *amount)
{
    run_tc("change", fault, amount);
    link_is_faulty = true;
}

void cut_link(void)
{
    add_link_fault("loss", "100%");
}

void heal_link(void)
{
    if (link_is_faulty) {
        link_is_faulty = false;
        run_tc("change", "loss", "0%");
    }
}

void delay_link(void)
{
    add_link_fault("delay", LINK_DELAY);
    sent_before_stall = number_after(run_tc("show", NULL, NULL), "Sent ");
}

uint64_t let_delay_run_out(void)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    const char *report;

    heal_link();
    do {
        assert_true(qs_now_ns() < limit_ns);
        report = run_tc("show", NULL, NULL);
    } while (number_after(report, "backlog ") > 0);
    return number_after(report, "Sent ") - sent_before_stall;
}
