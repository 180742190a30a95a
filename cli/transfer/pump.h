/**
 * @file
 * A ring of pool buffers between the worker's thread and a thread that reads or writes the file.
 * Files and pipes can block for any time, and the worker must go on being polled. Both threads go
 * round the ring in order, so data keeps its order whatever order the completions come in.
 */
#ifndef CLI_PUMP_H
#define CLI_PUMP_H

#include "common/units.h"

#include <pthread.h>
#include <quiesce/quiesce.h>
#include <stdatomic.h>
#include <xxhash.h>

/* 4 MiB in all: one step of the pool, and half the usual limit on locked memory. */
#define PUMP_SLOTS 8
#define SLOT_BYTES (512 * KIB)

enum slot_holder {
    HELD_BY_WORKER, /**< Ready to be posted. */
    HELD_BY_LIBRARY,
    HELD_BY_FILE
};

struct slot {
    _Atomic enum slot_holder holder;
    uint8_t *bytes;
    size_t size;
    bool is_last; /**< It holds no data, but the checksum of all that came before. */
};

enum pump_state {
    PUMP_RUNNING,
    PUMP_DONE,
    PUMP_FAILED
};

struct pump;

/** The file's thread. Returns false after recording a failure, or on seeing `stopping`. */
typedef bool pump_function(struct pump *pump, void *file);

struct pump {
    qs_worker *worker;
    struct slot slots[PUMP_SLOTS];
    size_t worker_turn;
    size_t file_turn;

    pump_function *function;
    void *file;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    _Atomic enum pump_state state;
    atomic_bool stopping;
    atomic_bool storing;          /**< All data is written, and the disk is catching up. */
    _Atomic uint64_t moved_bytes; /**< Read from the file, or written to it. */
    XXH3_state_t *hash;
    XXH128_canonical_t checksum; /**< Set by pump_seal(). */
};

/* For the worker's thread. */

/** Makes the slots, and gives them all to @p first_holder. Call pump_stop() either way. */
bool pump_prepare(struct pump *pump, qs_worker *worker, enum slot_holder first_holder);

/** Runs @p function on a thread of its own. */
bool pump_start(struct pump *pump, pump_function *function, void *file);

/** The next slot to post, which then counts as the library's, or NULL if it is not ready. */
struct slot *pump_next(struct pump *pump);

/** Passes a slot whose operation has completed to the file's thread. */
void pump_give(struct pump *pump, struct slot *slot);

/** Whether the file's thread has data to write. */
bool pump_has_backlog(const struct pump *pump);

/** Interrupts a blocked system call of the file's thread, so that a partial write is counted. */
void pump_interrupt(struct pump *pump);

/** Stops the file's thread and waits for it. The slots go with the worker's pool. */
void pump_stop(struct pump *pump);

/* For the file's thread. */

/** Waits for the next slot. NULL means stop. */
struct slot *pump_take(struct pump *pump);

/** Adds the slot's data to the checksum, and hands it to the worker's thread. */
void pump_return(struct pump *pump, struct slot *slot);

/** Sets `checksum` from all the data that has been returned. */
void pump_seal(struct pump *pump);

#endif
