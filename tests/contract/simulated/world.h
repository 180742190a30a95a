/** @file The simulated world that the suite runs in, in place of this machine. */
#ifndef CONTRACT_WORLD_H
#define CONTRACT_WORLD_H

#undef COUNT_OF
#undef KIB
#undef MIB
#include "cuda/gpu.h"
#include "verbs/nic.h"

enum {
    SERVER_HOST,
    CLIENT_HOST
};

/** Lets others run until the flag is set, the descriptor is readable or the time has come. */
void world_wait(const bool *flag, int descriptor, uint64_t until_ns);

/** Gives a new process the GPU that the variant has, if any. */
void world_equip(struct sim_process *process);

/** False if a queue of a NIC was abused. */
bool world_close(void);

#endif
