/*
 * A simulated world: hosts, processes and a network on one thread, one virtual clock and one seed.
 * There is one world at a time. Nothing in it may depend on a real address, time or random number.
 */
#ifndef SIM_WORLD_WORLD_H
#define SIM_WORLD_WORLD_H

#include "base/list.h"
#include "base/timer.h"
#include "os/socket.h"

#include <stdio.h>

#define SIM_MAX_HOSTS 16
#define SIM_LINKS 4 /* Each host has one address, and one RDMA device, on each link. */

struct sim_process;

/* Starts afresh. The trace is always hashed, and is also printed if there is a stream. */
void sim_open(uint64_t seed, FILE *trace);
/* Kills every process that is left, frees the world and returns the hash of its trace. */
uint64_t sim_close(void);

/* Chance. */

uint64_t sim_random(void);
uint64_t sim_random_below(uint64_t limit);
bool sim_one_in(uint64_t odds);

/* The record. */

/* Arguments are integers and strings, never pointers. They are formatted only for a stream. */
void sim_trace(const char *format, ...) PRINTF_LIKE(1);
/* Counts a fault or a rare branch under a string literal. Counts add up over worlds. */
void sim_count(const char *name);
uint64_t sim_counted(const char *name);
/* Calls `visit` for each name, in alphabetical order. */
void sim_counts_visit(void (*visit)(const char *name, uint64_t count));
/* A check has failed. Calls the handler, which by default prints the text and aborts. */
_Noreturn void sim_fail(const char *format, ...) PRINTF_LIKE(1);
void sim_on_failure(void (*handler)(const char *text));

/* Time. */

uint64_t sim_now_ns(void);
/* A task is a timer that runs outside any process. Tasks with one time run in a fixed order. */
void sim_schedule(struct timer *task, uint64_t delay_ns, timer_function *run);
void sim_unschedule(struct timer *task);
/* When the next task is due, or UINT64_MAX. */
uint64_t sim_next_task_ns(void);
/* Runs the tasks up to that time, and moves the clock there. */
void sim_run_until(uint64_t time_ns);
/*
 * Stand-ins call this on entry and exit, since NICs, kernels and helper threads do not wait for the
 * caller. A little time passes, 10 ns to 2 us, and tasks that are due run. Within a task, it is a
 * no-op.
 */
void sim_preempt(void);

/*
 * In a timed world calls take no time by chance. Each process has a core of its own, which only
 * sim_spend() keeps busy, and its helper jobs share `helper_cores` more. Zero ends that.
 */
void sim_set_timed(unsigned helper_cores);
/* In a timed world, the current process or helper job works for this long. */
void sim_spend(uint64_t time_ns);
/* When the process will have done what it has been charged for. Do not run it before then. */
uint64_t sim_process_free_ns(const struct sim_process *process);

/* Processes. */

struct sim_process *sim_process_start(unsigned host);
/* Makes it the process that the library's calls belong to; NULL for none. Returns the last one. */
struct sim_process *sim_enter(struct sim_process *process);
struct sim_process *sim_current(void);
unsigned sim_process_host(const struct sim_process *process);
unsigned sim_process_number(const struct sim_process *process);
/* A frozen process runs no helper jobs. Its kernel and NIC go on. Not polling it is up to the
 * caller. */
void sim_process_freeze(struct sim_process *process, bool frozen);
/* As SIGKILL: releases its resources, newest first, and only then its heap and mappings. */
void sim_process_kill(struct sim_process *process);
/* Fails, naming it, if the process has any resource, heap block or mapping left. Then frees it. */
void sim_process_exit(struct sim_process *process);
size_t sim_process_heap_bytes(const struct sim_process *process);
/*
 * While the library blocks in os_poller_wait(), as in qs_worker_close(), tasks run, and this is
 * called with no current process each time they have, so that other processes can be polled. It
 * returns when it next wants calling, or UINT64_MAX. NULL for nothing.
 */
void sim_while_blocked(uint64_t (*others)(struct sim_process *blocked));
/* For processes with threads of their own: this does all the waiting instead. NULL for nothing. */
void sim_block_by(void (*wait_until_readable)(int fd));
/*
 * This is called, with no current process, in the middle of a copy out of another process, so that
 * the owner can act then. NULL for nothing.
 */
void sim_while_copied(void (*act)(struct sim_process *owner));

/*
 * malloc(), calloc(), realloc() and free() are wrapped at link time. Within a process they are
 * counted as its heap and may fail. Stand-ins and tests keep their own memory with these.
 */
void *sim_alloc(size_t size); /* Zeroed. Never fails. */
void sim_free(void *block);

/* Something that a kernel takes back from a dead process. */
struct sim_resource {
    struct link link;
    const char *name;
    void (*release)(struct sim_resource *resource); /* Must call sim_resource_remove(). */
};

void sim_resource_add(struct sim_resource *resource, const char *name,
                      void (*release)(struct sim_resource *resource));
void sim_resource_remove(struct sim_resource *resource);

/* Descriptors, for the poller. Their numbers are unique in the world. */

/* A descriptor that is nothing but a readiness, which its maker sets. */
int sim_fd_open(void);
void sim_fd_set_readable(int fd, bool readable);
void sim_fd_close(int fd);
/* For any descriptor, qs_worker_fd() included. No time passes. */
bool sim_fd_is_readable(int fd);

/* Gives every host a file for os_read_file(), which sees no real ones. The bytes are copied. */
void sim_put_file(const char *path, const void *bytes, size_t size);

/* Faults. */

/*
 * From now on each allocation or set-up call of the process fails once in so many. Zero for never.
 */
void sim_process_set_failure_odds(struct sim_process *process, uint64_t odds);
/* Asked by each such call, with a literal such as "fault: ibv_create_cq fails", which it counts. */
bool sim_call_fails(const char *name);
/*
 * The helper job that is running now is in a call that blocks for this long: it is not handed back
 * before then. Outside a job, it is a no-op.
 */
void sim_job_takes(uint64_t time_ns);
/* Breaks the process's TCP connections as a reset does, and returns how many. */
unsigned sim_reset_connections(struct sim_process *process);

/* The network. Host H has the address 10.0.L.(H + 1) on link L, and the name "hostH" for link 0. */

/*
 * One direction between two hosts on one link. All start whole, with a delay of a few microseconds.
 */
struct sim_path {
    bool cut;          /* What is sent now is lost. What is under way still arrives. */
    uint64_t delay_ns; /* For what is sent now. Order is kept. */
};

struct sim_path *sim_path(unsigned from_host, unsigned to_host, unsigned link);
union ip_address sim_address(unsigned host, unsigned link);
/* Makes the host name "alias" lead to this host. */
void sim_point_alias(unsigned host);
/* Makes the host name "fleet" lead to each host that has its bit set. It starts with none. */
void sim_point_fleet(unsigned hosts);
/* Puts all the links in one subnet, where the route to any address leads through link 0. */
void sim_share_subnet(void);
bool sim_subnet_is_shared(void);
/* All memory is on this NUMA node from now on. It starts as 0. */
void sim_set_memory_node(int node);
/* False for an address that no host has. */
bool sim_locate(const union ip_address *address, unsigned *host, unsigned *link);

#endif
