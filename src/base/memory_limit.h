/*
 * The most memory that this process can have. The kernel gives pages as they are touched, so a
 * process that plans for more starts well and is killed later. The simulator has a stand-in.
 */
#ifndef BASE_MEMORY_LIMIT_H
#define BASE_MEMORY_LIMIT_H

#include <quiesce/status.h>

/*
 * Checks that the process can grow by `size` bytes, within the machine's memory and the limits of
 * its cgroup and of that group's ancestors. If not, it fails as QS_NO_RESOURCES and names the
 * limit. `purpose` is such as "a cache". Blocks.
 */
qs_status memory_limit_check(uint64_t size, const char *purpose);

#endif
