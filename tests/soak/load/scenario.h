/** @file One random use of the cache, from its first operation to its checks. */
#ifndef SOAK_LOAD_SCENARIO_H
#define SOAK_LOAD_SCENARIO_H

#include "chain.h"

struct client {
    qs_worker *worker;
    qs_cache *cache;
    bool has_directory;
    uint64_t rng;
};

enum step {
    STEP_IDLE,
    STEP_PUT,
    STEP_FETCH,
    STEP_EXISTS,
    STEP_PREFIX,
    STEP_DELETE,
    /* A pin leads to a pause, perhaps a renewal, and then a fetch from its lease. */
    STEP_PIN,
    STEP_PAUSE,
    STEP_RENEW
};

struct scenario {
    struct client *client;
    enum step step;
    qs_op op;
    qs_lease lease;
    uint64_t lease_ns;
    uint32_t replicas;
    /** After a failure, the buffer should lie idle for a while, so that a late write shows. */
    uint64_t rests_until_ns;
    bool fetch_failed;
    struct chain chain;
};

/** Starts an idle scenario, which then goes on in callbacks. A refusal is recorded as a failure. */
void scenario_start(struct scenario *scenario);

/** Checks that nothing has touched an idle scenario's buffer. */
void scenario_check_rest(struct scenario *scenario);

#endif
