/*
 * Workers in the simulator, used through the public API. A worker is polled only when its
 * descriptor says so. After each scenario every worker must close, with nothing leaked and no queue
 * of a NIC abused.
 */
#ifndef SCENARIOS_SCENE_H
#define SCENARIOS_SCENE_H

#include "verbs/nic.h"

#include <quiesce/quiesce.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define GRACE_NS (10 * QS_MS)
#define LANE_TIMEOUT_NS QS_SECOND
#define SLICE_BYTES (4 * KIB)
/* Many times what the lanes to one peer take at once. */
#define LARGE_BYTES (512 * KIB)
/* Virtual time. It is below the library's default timeouts. */
#define HANG_GUARD_NS (20 * QS_SECOND)

#define assert_status(actual, expected)                                                            \
    assert_string_equal(qs_status_name(actual), qs_status_name(expected))
#define assert_ok(call) assert_status(call, QS_OK)

struct scenario {
    const char *name;
    void (*body)(void);
};

void scenario_register(struct scenario *scenario);

/* Defines a test, which is run with several seeds on each kind of device. */
#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct scenario scenario = {#name, name};                                           \
        scenario_register(&scenario);                                                              \
    }                                                                                              \
    static void name(void)

/* One worker. Mostly it has a process and a host of its own. */
struct node {
    unsigned host;
    struct sim_process *process;
    qs_worker *worker;
    char address[QS_ADDRESS_BYTES];
    bool asleep;
    bool frozen;
    uint64_t poll_every_ns; /* Zero for whenever there is work. */
    uint64_t next_poll_ns;
    qs_peer newest_peer;
    unsigned peers_up;
    unsigned peers_down;
    unsigned stuck_events;
};

/* An association, as each of its ends names the other. */
struct pair {
    struct node *client;
    struct node *server;
    qs_peer to_server;
    qs_peer to_client;
};

struct outcome {
    qs_op_options options;
    bool done;
    qs_event event;
};

/* scene.c */
void scene_open(enum sim_profile profile, uint64_t seed, FILE *trace);
/* Puts later nodes on one host, where shared memory reaches. */
void scene_use_one_host(void);
enum sim_profile scene_profile(void);
/* Closes the workers and makes the last checks. */
void scene_finish(void);
void scene_close(void);
/* Memory that is not registered, and lasts as long as the scene. */
void *scene_alloc(size_t size);
/* How often the simulator has counted this since the scene opened. */
uint64_t scene_counted(const char *name);

/* A queue depth of zero is the default. */
struct node *node_start(uint32_t queue_depth);
/* The node is in the process of `sibling` and has the key. Either may be NULL. */
struct node *node_start_with(const struct node *sibling, const char *key);
void node_stop(struct node *node);
void node_kill(struct node *node);
void node_freeze(struct node *node, bool frozen);
/* Enters the node's process, for a call to the worker that this returns. */
qs_worker *at(struct node *node);

/* Polls each node that has work, or else lets time pass to the next task or to the limit. */
void scene_step(uint64_t limit_ns);
void run_for(uint64_t time_ns);
#define RUN_UNTIL(condition)                                                                       \
    for (uint64_t guard_ns = sim_now_ns() + HANG_GUARD_NS; !(condition); scene_step(guard_ns))     \
    assert_true(sim_now_ns() < guard_ns)

/* actions.c */
struct outcome *outcome_new(uint64_t timeout_ns, uint32_t flags);
qs_status await(const struct outcome *outcome);

/* The scheme is "rdma://", or "" for the best transport. Each lane has a link of its own. */
void node_listen(struct node *node, const char *scheme, unsigned lanes);
struct pair pair_connect(struct node *client, struct node *server);
/* Two new nodes, with every lane up. */
struct pair pair_start(unsigned lanes, uint32_t queue_depth);
/* The same on one host. */
struct pair pair_on_shared_memory(void);
struct pair pair_reversed(const struct pair *pair);
/* Each sets both directions. */
void pair_cut(const struct pair *pair, unsigned link, bool cut);
void pair_delay(const struct pair *pair, unsigned link, uint64_t delay_ns);
qs_peer_info peer_info(struct node *node, qs_peer peer);
qs_worker_stats worker_stats(struct node *node);

uint8_t *pool_buffer(struct node *node, size_t size);
void *fill(void *bytes, size_t size, unsigned pattern);
bool holds(const void *bytes, size_t size, unsigned pattern);

/* A message from the client to the server. */
struct message {
    struct outcome *sent;
    struct outcome *received;
    uint8_t *destination;
    size_t size;
    unsigned pattern;
};

struct message message_start(const struct pair *pair, void *source, size_t size, unsigned pattern);
void message_expect_intact(const struct message *message);
/* Exchanges a short and a long message each way. */
void pair_expect_working(const struct pair *pair);

/* A pool buffer of the server's that the client may read and write. */
struct grant {
    uint8_t *bytes;
    size_t size;
    qs_op op;
    qs_remote remote;
    struct outcome *ended;
};

struct grant grant_start(const struct pair *pair, size_t size);
/* The same for any memory of the server's. The bytes are NULL unless it is one range. */
struct grant grant_ranges(const struct pair *pair, const qs_range *ranges, size_t count,
                          uint32_t access);
/* Each moves the whole grant. A timeout of zero is the default. */
struct outcome *read_start(const struct pair *pair, const struct grant *grant, void *destination,
                           uint64_t timeout_ns);
struct outcome *write_start(const struct pair *pair, const struct grant *grant, const void *source,
                            uint64_t timeout_ns);
/* Writes it and reads it back, which leaves the client with its keys. */
void grant_expect_working(const struct pair *pair, const struct grant *grant);

#endif
