/* The simulated platform. A side's number is its host's, and the two meet on link 0. */
#ifndef CONFORMANCE_SIMULATED_H
#define CONFORMANCE_SIMULATED_H

#include "fixture.h"
#include "verbs/nic.h"

extern struct sim_process *processes[SIDES];

/* The action must fail the run with these words. Nothing can be done with the ends afterwards. */
void expect_failure(void (*action)(void), const char *words);

#endif
