/* Starting a thread of the library's own. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include "base/failure.h"

#include <pthread.h>
#include <signal.h>

/* Every signal is masked there, so the program's handlers never run on it. */
static inline qs_status thread_start(pthread_t *thread, const pthread_attr_t *attributes,
                                     void *(*run)(void *), void *argument, struct failure *failure)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? FAIL_INTO(failure, QS_NO_RESOURCES,
                             "cannot start a thread; raise the limits (ulimit -u and -v)")
                 : QS_OK;
}

#endif
