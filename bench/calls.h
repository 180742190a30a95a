/* What the benchmark of calls needs from a library. Any failure to set up ends the program. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "driven.h"

#define CALL_BYTES 64
#define MAX_DEPTH 1024

/* Echoes calls on one thread, until SIGTERM. */
void calls_serve(const char *address);

void calls_connect(const char *addresses);
/* Starts the call of one slot, with a request that stays as it is. */
void calls_start(size_t slot, const char request[CALL_BYTES]);
/* Waits a moment for completions, and gives each to calls_take(). */
void calls_wait(void);

/* The benchmark's own. The response is NULL if the call failed. */
void calls_take(size_t slot, const void *response, size_t size);

#endif
