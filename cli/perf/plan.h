/**
 * @file
 * What `perf run` and `perf serve` share. The client greets with a plan, then runs a warm-up round
 * and a timed one. It orders each round, and after it a check of the data; the server replies to
 * each order, and at the end of a stream.
 */
#ifndef CLI_PERF_PLAN_H
#define CLI_PERF_PLAN_H

#include "common/greeting.h"
#include "common/options.h"
#include "common/units.h"

#define MAX_WINDOW 1024
#define MAX_BUFFER_BYTES GIB
#define MAX_COUNT UINT64_C(1000000000000)
#define MAX_EAGER_BYTES 65792
#define EVENT_BATCH 128
#define ECHO_METHOD "echo"
/** Calls with more data than this carry it as attachments. */
#define MAX_ECHO_BODY_BYTES (4 * KIB)

/** The --eager option. It sets up a worker, so the client and the server each have their own. */
#define EAGER_RULE(bytes)                                                                          \
    {                                                                                              \
        "eager", "SIZE",                                                                           \
            "longer messages from this side wait for a receive (default: by transport)",           \
            .number = (bytes), .quantity = QUANTITY_SIZE, .least = 1, .most = MAX_EAGER_BYTES      \
    }

enum perf_tag {
    TAG_PAYLOAD = 1,
    TAG_REPLY = 2,
    /* Orders differ in the bits of ORDER_BITS. */
    TAG_START = 4, /**< Its data is the round's count. */
    TAG_CHECK = 5,
    TAG_BEAT = 6,
    ORDER_BITS = 3
};

enum perf_reply {
    REPLY_GOOD = 1,
    REPLY_CORRUPT = 2
};

/* These follow the order of the words in the options. */
enum perf_test {
    TEST_LATENCY,
    TEST_STREAM,
    TEST_READ,
    TEST_WRITE,
    TEST_RPC,
    TEST_FETCH_ADD,
    TEST_KINDS
};
enum perf_memory {
    MEMORY_POOL,
    MEMORY_HEAP
};
enum perf_wait {
    WAIT_SPIN,
    WAIT_SLEEP
};

struct plan {
    uint64_t test;
    uint64_t size;
    uint64_t window;
    uint64_t working_set;
    uint64_t memory;
    uint64_t wait;
};

struct perf_answer {
    uint64_t timeout_ns; /**< Little-endian. */
    uint8_t grant[QS_GRANT_BYTES];
};

extern const struct service perf_service;

/** Converts to the little-endian form that is sent, or back. */
struct plan plan_convert(const struct plan *plan);

bool plan_is_valid(const struct plan *plan);

/** Whether the client acts on a grant of the server's, which then gets no events for it. */
static inline bool plan_is_one_sided(const struct plan *plan)
{
    return plan->test == TEST_READ || plan->test == TEST_WRITE || plan->test == TEST_FETCH_ADD;
}

/** Whether each operation is timed from its start to its answer. */
static inline bool plan_times_answers(const struct plan *plan)
{
    return plan->test == TEST_RPC || plan->test == TEST_FETCH_ADD;
}

/** The bytes in each buffer: a whole number of messages, and at least one. */
size_t plan_span(const struct plan *plan);

/** The offset of the message after the one at @p offset. */
static inline size_t next_offset(size_t offset, size_t size, size_t span)
{
    return offset + size < span ? offset + size : 0;
}

/** Sends an order or a reply. */
qs_status send_word(qs_worker *worker, qs_peer peer, enum perf_tag tag, uint64_t data, void *user);

/** Polls once or sleeps. @p idle_polls is the caller's count of polls in a row with no event. */
int gather_events(qs_worker *worker, qs_event events[EVENT_BATCH], bool spin, unsigned *idle_polls);

#endif
