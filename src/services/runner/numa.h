/* The machine's NUMA nodes, as far as the calling thread may use them. */
#ifndef SERVICES_RUNNER_NUMA_H
#define SERVICES_RUNNER_NUMA_H

#include <sched.h>
#include <stdbool.h>

/* The node's CPUs that this thread may run on. False if there are none. */
bool numa_cpus_of(unsigned node, cpu_set_t *cpus);
/*
 * Lists the nodes where this thread may both run and take memory, and returns their count. That is
 * zero if the thread has a memory policy, since someone has then chosen already.
 */
unsigned numa_usable_nodes(unsigned *nodes, unsigned capacity);

#endif
