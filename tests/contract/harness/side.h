/**
 * @file
 * Sides: forked processes that run steps for the conductor, and poll their workers in between.
 *
 * A step is a function with one argument, which is copied to the side and back. Steps may assert,
 * and may call the harness for their own side.
 */
#ifndef CONTRACT_SIDE_H
#define CONTRACT_SIDE_H

#include "base.h"

enum {
    /* A side's ends of its pipes. It has no descriptors above these but the library's. */
    SIDE_INPUT = 3,
    SIDE_OUTPUT = 4
};

struct side;

extern struct side *const client;
extern struct side *const server;
extern struct side *const bystander;

/** The side that this process is, or NULL in the conductor. */
extern PER_SIDE struct side *self;

typedef void step_function(void *argument);

/** Runs a step to its end, starting the side if need be. */
void run_step(struct side *side, step_function *step, void *argument, size_t size);
#define RUN(side, step, argument) run_step(side, step, argument, sizeof *(argument))
#define RUN_ON(side, step) run_step(side, step, NULL, 0)

/** The two halves of run_step(), for steps that run on two sides at once. */
void begin_step(struct side *side, step_function *step, const void *argument, size_t size);
void end_step(struct side *side, void *argument, size_t size);

/** Whether the side polls between steps, as it does at first. A step that waits always polls. */
void set_polling(struct side *side, bool polling);
extern PER_SIDE bool polls_between_steps;

/** These return once the signal has taken effect. */
void freeze(struct side *side);
void thaw(struct side *side);
void kill_side(struct side *side);

bool is_running(const struct side *side);

/** Serves as the remote server, on standard input and output. */
_Noreturn void become_remote_side(void);

/** Lets every side exit, which is when a sanitizer looks for leaks. True if all did so cleanly. */
bool dismiss_sides(void);

#endif
