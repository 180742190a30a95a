#ifndef TESTS_CROWD_STEPS_H
#define TESTS_CROWD_STEPS_H

#include <quiesce/quiesce.h>

/* The masks, receives and messages that the worker's searches have passed. */
uint64_t matching_steps(const qs_worker *worker);

#endif
