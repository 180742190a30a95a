#include "services/runner/numa.h"

#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Reads the kernel's form of a set, such as "0-3,8", from the first line with this prefix. */
static void read_set(const char *path, const char *prefix, cpu_set_t *set)
{
    char line[8192];
    char *next = NULL;
    FILE *file = fopen(path, "re");

    CPU_ZERO(set);
    if (!file)
        return;
    while (!next && fgets(line, sizeof(line), file))
        next = strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
    (void)fclose(file);
    while (next && *next >= '0' && *next <= '9') {
        unsigned long first = strtoul(next, &next, 10);
        unsigned long last = *next == '-' ? strtoul(next + 1, &next, 10) : first;

        for (unsigned long member = first; member <= last && member < CPU_SETSIZE; member++)
            CPU_SET(member, set);
        next += *next == ',';
    }
}

bool numa_cpus_of(unsigned node, cpu_set_t *cpus)
{
    char path[64];
    cpu_set_t allowed;

    (void)snprintf(path, sizeof(path), "/sys/devices/system/node/node%u/cpulist", node);
    read_set(path, "", cpus);
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        return false;
    CPU_AND(cpus, cpus, &allowed);
    return CPU_COUNT(cpus) > 0;
}

unsigned numa_usable_nodes(unsigned *nodes, unsigned capacity)
{
    cpu_set_t allowed; /* Of nodes, which are no more than CPUs. */
    cpu_set_t cpus;
    int policy = MPOL_DEFAULT;
    unsigned count = 0;

    /* A container may forbid the call. It then forbids setting a policy too. */
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    if (policy != MPOL_DEFAULT)
        return 0;
    read_set("/proc/thread-self/status", "Mems_allowed_list:\t", &allowed);
    for (unsigned node = 0; node < CPU_SETSIZE && count < capacity; node++) {
        if (CPU_ISSET(node, &allowed) && numa_cpus_of(node, &cpus))
            nodes[count++] = node;
    }
    return count;
}
