#include "common/signals.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>

#define REPEAT_NS QS_SECOND

static sigset_t stop_signals;
static atomic_bool is_server;
static _Atomic(qs_worker *) worker_to_wake;
static atomic_int untaken;
static atomic_bool wants_reload;
static _Atomic uint64_t noted_ns; /**< When the last signal was counted, or zero. */

static void set_handler(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_mask = stop_signals};

    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&stop_signals, number) == 1) {
            sigaction(number, &action, NULL);
        }
    }
}

static void note_signal(int number)
{
    int saved_errno = errno;
    uint64_t now_ns = qs_now_ns();
    qs_worker *worker = worker_to_wake;

    if (is_server) {
        set_handler(SIG_IGN);
    }
    if (!noted_ns || now_ns - noted_ns >= REPEAT_NS) {
        untaken = number;
        noted_ns = now_ns;
    }
    if (worker) {
        qs_wake(worker);
    }
    errno = saved_errno;
}

void signals_catch(void)
{
    struct sigaction hangup;

    if (sigismember(&stop_signals, SIGTERM) == 1) {
        return;
    }
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) { /* As under nohup. */
        sigaddset(&stop_signals, SIGHUP);
    }
    set_handler(note_signal);
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL); /* A parent's mask is inherited. */
}

static void note_reload(int number)
{
    int saved_errno = errno;
    qs_worker *worker = worker_to_wake;

    (void)number;
    wants_reload = true;
    if (worker) {
        qs_wake(worker);
    }
    errno = saved_errno;
}

bool signals_take_reload(void)
{
    return wants_reload && atomic_exchange(&wants_reload, false);
}

void signals_catch_for_server(void)
{
    sigset_t reload;

    sigemptyset(&reload);
    sigaddset(&reload, SIGUSR1);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_reload, .sa_flags = SA_RESTART},
              NULL);
    pthread_sigmask(SIG_UNBLOCK, &reload, NULL);
    is_server = true;
    signals_catch();
}

void signals_wake(qs_worker *worker)
{
    worker_to_wake = worker;
}

int signals_take(void)
{
    return untaken ? atomic_exchange(&untaken, 0) : 0;
}

bool signals_have_come(void)
{
    return noted_ns != 0;
}

bool signals_await_for(uint64_t timeout_ns)
{
    const struct timespec timeout = {(time_t)(timeout_ns / QS_SECOND),
                                     (long)(timeout_ns % QS_SECOND)};
    sigset_t awaited = stop_signals;
    sigset_t before;

    sigaddset(&awaited, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &awaited, &before);
    if (!signals_have_come() && !wants_reload) {
        ppoll(NULL, 0, timeout_ns == QS_FOREVER ? NULL : &timeout, &before);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return signals_have_come();
}
