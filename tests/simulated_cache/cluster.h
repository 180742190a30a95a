/* Nodes and clients of the cache, in a scene. A block's bytes follow from its key. */
#ifndef SIMULATED_CACHE_CLUSTER_H
#define SIMULATED_CACHE_CLUSTER_H

#include "directory/stand_in.h"
#include "disk/stand_in.h"
#include "scene.h"

#define CANARY 0xA5
#define LISTING_NS (500 * QS_MS)
#define NODE_TIMEOUT_NS (100 * QS_MS)

struct test {
    const char *name;
    void (*body)(void);
    uint64_t seeds;
    bool runs_once;
};

void test_register(struct test *test);

/* Defines a test, which is run with so many seeds on each transport and kind of device. */
#define CACHE_TEST(name, seeds) DEFINE_CACHE_TEST(name, seeds, false)
/* The same, on shared memory alone, for what no transport bears on. */
#define CACHE_TEST_ONCE(name, seeds) DEFINE_CACHE_TEST(name, seeds, true)

#define DEFINE_CACHE_TEST(name, seeds, runs_once)                                                  \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct test test = {#name, name, seeds, runs_once};                                 \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void name(void)

extern qs_transport transport;

#define MAX_THREADS 3

/* A node of the cache: its first worker, and any others of the same process. */
struct holder {
    struct node *node;
    qs_cache_server *server;
    unsigned sibling_count;
    struct node *siblings[MAX_THREADS - 1];
    qs_cache_server *sibling_servers[MAX_THREADS - 1];
};

struct client {
    struct node *node;
    qs_cache *cache;
};

/* Starts a process that listens. Its address depends only on its host and on the number. */
struct node *listener_start(unsigned number, unsigned lanes);
/* The same with several workers. */
struct holder listeners_start(unsigned number, unsigned lanes, unsigned threads);
qs_status holder_open(struct holder *holder, qs_cache_server_options options, bool is_listed);
/* Both, and waits for the listing. */
struct holder holder_start(unsigned number, uint64_t memory_bytes, bool is_listed);
struct holder holder_start_with(unsigned number, unsigned threads, qs_cache_server_options options,
                                bool is_listed);
void holder_close(struct holder *holder);
void holder_freeze(const struct holder *holder, bool frozen);
void holder_kill(const struct holder *holder);
void holder_stop(const struct holder *holder);
/* Returns the first failure. */
qs_status holder_drain(const struct holder *holder);
qs_cache_stats holder_stats(const struct holder *holder);
bool holds_nothing(const struct holder *holder);

qs_status client_open(struct client *client, const char *address);
struct client client_start(const char *address);

/* Blocks of one size, whose keys are numbers in a row. */
struct batch {
    qs_batch list;
    uint8_t *bytes;
    size_t size;
    qs_op op;
    struct outcome *outcome;
};

typedef qs_status cache_call(qs_cache *cache, const qs_batch *batch, const qs_op_options *options,
                             qs_op *op);

/* Its memory is the client's pool, filled with the canary. Keys come round after `period`. */
struct batch *batch_cycling(const struct client *client, unsigned first, size_t count, size_t size,
                            size_t period);
struct batch *batch_new(const struct client *client, unsigned first, size_t count, size_t size);
void batch_start(const struct client *client, cache_call *call, struct batch *batch,
                 uint64_t timeout_ns);
qs_status batch_run(const struct client *client, cache_call *call, struct batch *batch);
/* Takes a lease, which the batch then names. */
void batch_pin(const struct client *client, struct batch *batch, uint64_t lease_ns);
qs_status renew(const struct client *client, qs_lease lease);
qs_status put_blocks(const struct client *client, unsigned first, size_t count, size_t size);
/* Starts a put of blocks with their patterns. */
struct batch *put_start(const struct client *client, unsigned first, size_t count, size_t size,
                        uint32_t replicas);
/* Each of these must succeed, and returns how many blocks were there. A fetch checks their bytes.
 */
size_t fetch_blocks(const struct client *client, unsigned first, size_t count, size_t size);
size_t prefix_length(const struct client *client, unsigned first, size_t count);
qs_cache_stats client_stats(const struct client *client);
void expect_blocks(const struct batch *batch);

unsigned pattern_of(unsigned key);
bool is_canary(const uint8_t *bytes, size_t size);

#endif
