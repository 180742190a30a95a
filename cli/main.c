/** @file Finds the command, runs it, and turns its outcome into one line and an exit status. */
#include "common/commands.h"
#include "common/descriptors.h"
#include "common/log.h"
#include "common/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <quiesce/quiesce.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct command *const commands[] = {
    &info_command,         &keygen_command,     &recv_command,
    &send_command,         &perf_serve_command, &perf_run_command,
    &soak_serve_command,   &soak_run_command,   &volume_serve_command,
    &cache_serve_command,  &cache_put_command,  &cache_get_command,
    &cache_delete_command, &cache_stat_command, NULL,
};

/*
 * Opens /dev/null on any closed standard descriptor. Otherwise a later open() would take its
 * number, and messages would land in a user's file. It is opened for the wrong direction, so that
 * using it still fails.
 */
static void occupy_closed_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fcntl(descriptor, F_GETFD) < 0) {
            (void)open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
        }
    }
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static bool print_overview(void)
{
    printf("Moves data between processes over RDMA, shared memory and TCP.\n\n"
           "Usage: quiesce COMMAND [OPTIONS]\n\n");
    for (const struct command *const *command = commands; *command; command++) {
        char synopsis[SYNOPSIS_BYTES];
        printf("  %-27s %s\n", command_synopsis(*command, synopsis), (*command)->summary);
    }
    printf("\nADDRESS is rdma://HOST:PORT, tcp://HOST:PORT, shm://NAME, or HOST:PORT for the best\n"
           "that both ends have. Port 0 picks a free port. A cache's clients also take\n"
           "redis://HOST:PORT, a directory of several nodes.\n\n"
           "'quiesce COMMAND --help' lists options, and 'quiesce --version' gives the version.\n");
    return true;
}

static bool run(const struct command *command, int count, char **words)
{
    struct arguments arguments;

    if (!arguments_parse(&arguments, command, count, words)) {
        return false;
    }
    if (arguments.help) {
        command_print_help(command);
        return true;
    }
    bool is_server = command->action && strcmp(command->action, "serve") == 0;
    unsigned usual_level = command == &recv_command ? QS_LOG_WARNING : 0;
    if (is_server) {
        usual_level = QS_LOG_INFO;
        signals_catch_for_server();
    }
    log_configure((enum log_format)arguments.log_format,
                  arguments.log_level == NOT_GIVEN ? usual_level : (unsigned)arguments.log_level);
    if (!is_server && command != &recv_command) {
        log_start();
    }
    if (command != &info_command) { /* `info` reports the limit that it inherited. */
        descriptors_raise_limit();
    }
    return command->run(&arguments);
}

/** @p words starts at the command's name. */
static bool dispatch(int count, char **words)
{
    const char *second = count > 1 ? words[1] : "";
    bool is_group = false;

    for (const struct command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, words[0]) != 0) {
            continue;
        }
        if (!(*command)->action) {
            return run(*command, count, words);
        }
        if (strcmp((*command)->action, second) == 0) {
            return run(*command, count - 1, words + 1);
        }
        is_group = true;
    }
    if (is_help(is_group ? second : words[0])) {
        return print_overview();
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("quiesce %s\n", qs_version());
        return true;
    }
    return fail_usage("'%s%s%s' is not a command; 'quiesce --help' lists them", words[0],
                      is_group && *second ? " " : "", is_group ? second : "");
}

int main(int count, char **words)
{
    occupy_closed_descriptors();
    /* A closed pipe and a file size limit then come back as errors, which can be explained. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    bool succeeded = count > 1 ? dispatch(count - 1, words + 1)
                               : fail_usage("a command is missing; 'quiesce --help' lists them");
    if (succeeded && fflush(stdout) != 0) {
        succeeded = fail_system(errno, "write", "standard output");
    }
    return succeeded ? 0 : failure_report();
}
