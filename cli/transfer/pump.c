#include "transfer/pump.h"

#include "common/output.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

#define INTERRUPT_SIGNAL SIGRTMIN

static void ignore_interrupt(int number)
{
    (void)number;
}

static void *run_thread(void *argument)
{
    struct pump *pump = argument;
    sigset_t interrupt;

    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    pump->state = pump->function(pump, pump->file) ? PUMP_DONE : PUMP_FAILED;
    qs_wake(pump->worker);
    return NULL;
}

bool pump_start(struct pump *pump, pump_function *function, void *file)
{
    pump->function = function;
    pump->file = file;
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = ignore_interrupt}, NULL);
    int error = pthread_create(&pump->thread, NULL, run_thread, pump);
    pump->has_thread = error == 0;
    return pump->has_thread || fail_system(error, "start", "a thread");
}

bool pump_prepare(struct pump *pump, qs_worker *worker, enum slot_holder first_holder)
{
    void *memory = NULL;

    *pump = (struct pump){
        .worker = worker,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .hash = XXH3_createState(),
    };
    if (!pump->hash) {
        return fail_system(ENOMEM, "start", "the checksum");
    }
    XXH3_128bits_reset(pump->hash);
    if (qs_alloc(worker, PUMP_SLOTS * SLOT_BYTES, &memory) != QS_OK) {
        return fail_refused();
    }
    for (size_t index = 0; index < PUMP_SLOTS; index++) {
        pump->slots[index].bytes = (uint8_t *)memory + index * SLOT_BYTES;
        pump->slots[index].holder = first_holder;
    }
    return true;
}

struct slot *pump_next(struct pump *pump)
{
    struct slot *slot = &pump->slots[pump->worker_turn % PUMP_SLOTS];

    if (slot->holder != HELD_BY_WORKER) {
        return NULL;
    }
    slot->holder = HELD_BY_LIBRARY;
    pump->worker_turn++;
    return slot;
}

/** Taking the lock puts the signal after the waiter's check or before it, never in between. */
static void wake_thread(struct pump *pump)
{
    pthread_mutex_lock(&pump->lock);
    pthread_cond_signal(&pump->changed);
    pthread_mutex_unlock(&pump->lock);
}

void pump_give(struct pump *pump, struct slot *slot)
{
    slot->holder = HELD_BY_FILE;
    wake_thread(pump);
}

bool pump_has_backlog(const struct pump *pump)
{
    /* Posting stops at the oldest slot that has not come back. */
    return pump->slots[pump->worker_turn % PUMP_SLOTS].holder == HELD_BY_FILE;
}

void pump_interrupt(struct pump *pump)
{
    pthread_kill(pump->thread, INTERRUPT_SIGNAL);
}

void pump_stop(struct pump *pump)
{
    if (pump->has_thread) {
        pump->stopping = true;
        wake_thread(pump);
        /* Repeats, since a signal may come just before the call that it should interrupt. */
        while (pthread_tryjoin_np(pump->thread, NULL) == EBUSY) {
            pump_interrupt(pump);
            nanosleep(&(struct timespec){.tv_nsec = QS_MS}, NULL);
        }
        pump->has_thread = false;
    }
    XXH3_freeState(pump->hash);
    pump->hash = NULL;
}

struct slot *pump_take(struct pump *pump)
{
    struct slot *slot = &pump->slots[pump->file_turn++ % PUMP_SLOTS];

    pthread_mutex_lock(&pump->lock);
    while (slot->holder != HELD_BY_FILE && !pump->stopping) {
        pthread_cond_wait(&pump->changed, &pump->lock);
    }
    pthread_mutex_unlock(&pump->lock);
    return pump->stopping ? NULL : slot;
}

void pump_return(struct pump *pump, struct slot *slot)
{
    XXH3_128bits_update(pump->hash, slot->bytes, slot->size);
    slot->holder = HELD_BY_WORKER;
    qs_wake(pump->worker);
}

void pump_seal(struct pump *pump)
{
    XXH128_canonicalFromHash(&pump->checksum, XXH3_128bits_digest(pump->hash));
}
