/**
 * @file
 * nbdkit tells a plugin of its option -r only when a client connects. That is too late to decide
 * whether to claim the volume, so the plugin reads the option itself.
 */
#ifndef NBDKIT_COMMAND_LINE_H
#define NBDKIT_COMMAND_LINE_H

#include <stdbool.h>

bool command_line_says_read_only(void);

#endif
