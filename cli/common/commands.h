/** @file The program's commands. Each is a file in its own or its family's folder, and is listed in
 * main.c. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "common/options.h"

extern const struct command info_command;
extern const struct command keygen_command;
extern const struct command recv_command;
extern const struct command send_command;
extern const struct command perf_serve_command;
extern const struct command perf_run_command;
extern const struct command soak_serve_command;
extern const struct command soak_run_command;
extern const struct command volume_serve_command;
extern const struct command cache_serve_command;
extern const struct command cache_put_command;
extern const struct command cache_get_command;
extern const struct command cache_delete_command;
extern const struct command cache_stat_command;

#endif
