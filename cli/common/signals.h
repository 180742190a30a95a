/** @file The signals that ask for a stop: SIGINT, SIGTERM and, unless it is ignored, SIGHUP. */
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

#include <quiesce/quiesce.h>
#include <stdbool.h>

/**
 * From now on they are noted, and interrupt a system call, in place of ending the process. Those
 * that come within a second count as one, since `timeout` and others send theirs twice.
 */
void signals_catch(void);

/** The same, but all after the first are ignored, so that nothing cuts a server's stop short. */
void signals_catch_for_server(void);

/** Names the worker that a signal wakes, or none. */
void signals_wake(qs_worker *worker);

/** The number of a signal that has come since the last call, or zero. */
int signals_take(void);

/** Whether one has ever come. */
bool signals_have_come(void);

/** Whether a server has had SIGUSR1 since the last call, which asks it to read its key file again.
 */
bool signals_take_reload(void);

/**
 * Waits for one or for SIGUSR1, for no longer than this. Returns whether a stop has been asked for.
 * Every other thread must have them masked.
 */
bool signals_await_for(uint64_t timeout_ns);

#endif
