/*
 * Threads for calls that can block, so that they hold up no deadline. They start on demand, with
 * every signal masked; a job that never returns keeps one thread and delays no other job.
 */
#ifndef OS_HELPERS_H
#define OS_HELPERS_H

#include "base/basics.h"

struct os_job;
typedef void os_job_function(struct os_job *job);

struct os_job {
    os_job_function *run;  /* On a helper thread. */
    os_job_function *done; /* Afterwards, on the owner's thread. It may free the job. */
    struct os_job *next;
    bool can_wait; /* No fence waits for it, so it may take only some of the threads. */
};

struct os_helpers;

/* Returns 0 or -errno. */
int os_helpers_open(struct os_helpers **helpers);
/* Every job must have been taken back. */
void os_helpers_close(struct os_helpers *helpers);
/* Readable while os_helpers_take() has a job. */
int os_helpers_fd(const struct os_helpers *helpers);
/* Never fails: if no thread can start, the job runs in this call. */
void os_helpers_submit(struct os_helpers *helpers, struct os_job *job);
/* A job that has run, or NULL. */
struct os_job *os_helpers_take(struct os_helpers *helpers);

#endif
