/*
 * A volume in the simulator: the library's own service and clients, on a stand-in disk. The checks
 * keep their own record of who opened when and what landed, and never read the library's.
 */
#ifndef SIM_VOLUME_MODEL_H
#define SIM_VOLUME_MODEL_H

#include "services/volume/server/disk.h"
#include "world/world.h"

#define CLIENTS 3
/* Few, so that changes overlap and queue. Writes of more than one have long attachments. */
#define BLOCKS 6
#define BLOCK_BYTES (4 * KIB)
#define MAX_WRITE_BLOCKS 3
#define MAX_WRITES_IN_FLIGHT 4
#define MAX_SESSIONS 256

#define BROKEN(...) sim_fail("broken promise: " __VA_ARGS__)

/* disk.c: it outlives servers. */

void disk_reset(void);
/* For a server that starts. Gives the recorded claim too. */
struct volume_disk *disk_attach(struct volume_claim *recorded);
/* For a server that has died or stopped. Each job that had started takes effect now, or never. */
void disk_detach(void);
/* Moves each job that is due by one stage, in the server's process. Returns whether one ended. */
bool disk_advance(void);
uint64_t disk_next_ns(void);
/* While it is stalled, writes start and none lands. */
void disk_stall(bool is_stalled);
void disk_lose_record(void);
unsigned disk_started_writes(void);
unsigned disk_records_written(void);

/* check.c: a session is one open of a client for writing. Sessions are numbered from 1. */

/* Each write fills its blocks with one of these. */
struct stamp {
    uint32_t session;
    uint32_t serial;
};

void check_reset(void);
unsigned check_open_started(void);
void check_open_ended(unsigned session, qs_status status);
struct stamp check_write_started(unsigned session);
void check_write_landed(struct stamp stamp);
void check_write_ended(struct stamp stamp, qs_status status);
void check_record_lost(void);

/* cluster.c: one server and some clients, each a process with a worker. */

struct node {
    struct sim_process *process;
    qs_worker *worker;
    unsigned host;
    bool is_asleep;
    bool is_frozen;
};

struct write {
    struct stamp stamp;
    bool is_pending;
    qs_status status;
    qs_op op;
    struct stamp bytes[MAX_WRITE_BLOCKS * BLOCK_BYTES / sizeof(struct stamp)];
};

struct client {
    struct node node;
    qs_volume_client *volume; /* NULL unless it is open or opening. */
    unsigned session;
    bool is_opening;
    bool is_closing;
    qs_status open_status;
    char open_failure[QS_TEXT_BYTES];
    struct write writes[MAX_WRITES_IN_FLIGHT];
};

extern struct node server;
extern struct client clients[CLIENTS];

void cluster_open(uint64_t seed, FILE *trace);
/* Stops each process, which must leave nothing behind. */
void cluster_finish(void);
/* Whether paths can be cut and delayed, which they cannot on shared memory. */
bool cluster_has_network(void);
void cluster_step(uint64_t limit_ns);
void run_for(uint64_t time_ns);
#define RUN_UNTIL(condition)                                                                       \
    for (uint64_t guard_ns = sim_now_ns() + 60 * QS_SECOND; !(condition); cluster_step(guard_ns))  \
        if (sim_now_ns() >= guard_ns)                                                              \
    BROKEN("this never came true: %s", #condition)

void server_start(void);
void server_kill(void);
void server_stop(void);
void node_freeze(struct node *node, bool is_frozen);
/* Sets the path in both directions between the client and the server. */
void client_set_path(const struct client *client, struct sim_path path);
/* Its process starts again at its next open. */
void client_kill(struct client *client);
void client_start_open(struct client *client, uint64_t flags, uint64_t timeout_ns);
void client_start_close(struct client *client);
/* Returns NULL if the client has no room for another. */
struct write *client_start_write(struct client *client, unsigned block, unsigned count,
                                 uint64_t timeout_ns);
void client_cancel(struct client *client, const struct write *write);

/* stories.c: runs the story that the seed picks, which is mostly the random one. */
void run_story(uint64_t seed);

/* random.c */
void run_at_random(void);

#endif
