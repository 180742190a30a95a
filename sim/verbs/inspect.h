/* A look inside the NICs, for checkers. No time passes. */
#ifndef SIM_VERBS_INSPECT_H
#define SIM_VERBS_INSPECT_H

#include "verbs/nic.h"

/* Whether a working queue pair of the process has completions that it has not polled. */
bool sim_nic_has_completions(const struct sim_process *process);

#endif
