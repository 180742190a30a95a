/* What the world and the stand-ins for src/os share. Tests and workloads need only world.h. */
#ifndef SIM_WORLD_KERNEL_H
#define SIM_WORLD_KERNEL_H

#include "os/poller.h"
#include "world/world.h"

#define SIM_US UINT64_C(1000)
#define SIM_MS (1000 * SIM_US)
#define SIM_SECOND (1000 * SIM_MS)

/* How the kernels of this world behave, which its seed decides. */
struct sim_traits {
    uint64_t tick_ns;
    uint64_t retransmit_ns;
    uint64_t socket_buffer_bytes;
    uint64_t short_call_odds; /* A socket call moves less than it could once in so many. */
    uint64_t slow_job_odds;
    bool process_reads_denied;
    int memory_node;
    unsigned helper_cores; /* Zero unless the world is timed. */
};

extern struct sim_traits sim_traits;

/* record.c */

void sim_record_open(FILE *trace);
uint64_t sim_record_close(void);
/* Counts and traces. */
void sim_note(const char *name);

/* schedule.c */

void sim_schedule_open(void);
void sim_schedule_close(void);
/* While time stands, as it does in a task, sim_preempt() does nothing. Returns the last setting. */
bool sim_stop_time(bool stopped);
/* Blocks the current process until the descriptor is readable. */
void sim_block_on(int fd);

/* process.c */

struct sim_process {
    struct link link;
    unsigned host;
    unsigned number;
    bool frozen;
    bool dead;
    unsigned calls_under_way; /* Calls of its own within which tasks or other processes now run. */
    uint64_t failure_odds;
    uint64_t free_ns; /* In a timed world. */
    size_t heap_bytes;
    struct list resources; /* Newest first. */
    struct list files;
    struct list blocks;
    struct list mappings;
    struct sim_gpu *gpu; /* May be NULL. */
};

void sim_processes_open(void);
void sim_processes_close(void);
/* The current process. It is a failure if there is none. */
struct sim_process *sim_caller(void);
pid_t sim_process_id(const struct sim_process *process);
bool sim_process_lives(pid_t id);
/* Gives the process a turn within the caller's copy of its memory. */
void sim_process_is_copied(pid_t id);

/* heap.c */

void sim_heap_release(struct sim_process *process);

/* file.c */

struct sim_file;

struct sim_file_kind {
    const char *name;
    /* The file has lost its number and its poller by now. */
    void (*close)(struct sim_file *file);
    /* Optional: throws away the input that has arrived. */
    void (*drain)(struct sim_file *file);
};

/* What a descriptor names. */
struct sim_file {
    const struct sim_file_kind *kind;
    int fd; /* Zero while it has no descriptor. */
    unsigned readiness;
    struct sim_process *owner;
    struct link in_owner; /* Or, before it is accepted, in a listener's backlog. */

    struct sim_watcher *watcher;
    unsigned interest;
    void *token;
    struct link in_watched;
    struct link in_ready;
    /* Each watcher after the first watches a twin, which copies the readiness. */
    struct sim_file *twin;
};

/* A file that is readable while any that it watches is ready. */
struct sim_watcher {
    struct sim_file file;
    struct list watched;
    struct list ready;
};

void sim_files_close(void);
/* Gives the file a descriptor in the current process, and returns it. */
int sim_file_install(struct sim_file *file, const struct sim_file_kind *kind);
/*
 * It is a failure unless the current process has it open, and it is of the kind, if one is given.
 */
struct sim_file *sim_file_of(int fd, const struct sim_file_kind *kind);
/* The same, but it gives NULL where that fails. */
struct sim_file *sim_file_if_open(int fd, const struct sim_file_kind *kind);
void sim_file_set_readiness(struct sim_file *file, unsigned readiness);
/* The file or twin that this watcher watches, or NULL. For a NULL watcher, a free one. */
struct sim_file *sim_file_for(struct sim_file *file, const struct sim_watcher *watcher);
/* A NULL watcher ends the watch. */
void sim_file_watch(struct sim_file *file, struct sim_watcher *watcher, unsigned interest,
                    void *token);
void sim_file_close(struct sim_file *file);

/* network.c */

void sim_network_open(void);
bool sim_is_loopback(const union ip_address *address);

/* In sim/cuda. Returns how many of the driver's objects the process still had. */
unsigned sim_gpu_release(struct sim_process *process);

/* In sim/os. */

void sim_jobs_resume(struct sim_process *process);
void sim_mappings_release(struct sim_process *process);
void sim_pages_close(void);
void sim_disk_close(void);
void sim_tcp_close(void);

#endif
