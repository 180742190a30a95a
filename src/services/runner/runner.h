/* What a group needs of its runners beyond the public API. */
#ifndef SERVICES_RUNNER_RUNNER_H
#define SERVICES_RUNNER_RUNNER_H

#include <quiesce/runner.h>
#include <stdbool.h>

/* Copies the options at their full sizes, and points `options->worker` to `worker`. */
qs_status runner_read_options(const qs_runner_options *given, qs_runner_options *options,
                              qs_worker_options *worker);
bool runner_is_this_thread(const qs_runner *runner);
bool runner_is_entered(const qs_runner *runner);
/* Undoes all of this thread's entries, and returns their number, perhaps 0, for runner_resume(). */
unsigned runner_suspend(qs_runner *runner);
void runner_resume(qs_runner *runner, unsigned entries);
/* The first half of qs_runner_close(), which does not wait for the close to finish. */
void runner_start_closing(qs_runner *runner);

#endif
