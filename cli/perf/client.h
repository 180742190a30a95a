/** @file The client's side of a test, with the timed loops. */
#ifndef CLI_PERF_CLIENT_H
#define CLI_PERF_CLIENT_H

#include "perf/buffers.h"
#include "perf/histogram.h"

struct client {
    qs_worker *worker;
    qs_peer server;
    struct plan plan;
    struct plan request;
    struct buffers buffers;
    qs_remote remote;
    uint64_t timeout_ns;
    uint64_t interval_ns;

    uint64_t completed; /**< The timed operations of this round. */
    uint64_t completed_bytes;
    uint64_t fetched_sum; /**< Of the old values that atomics gave. */
    uint64_t received;
    uint64_t reply; /**< From perf_reply, or zero while one is awaited. */
    unsigned idle_polls;

    /* The latest round's results. A latency test counts whole round trips. */
    uint64_t elapsed_ns;
    uint64_t total_ns; /**< The sum of the operations' times. Those of calls may overlap. */
    struct histogram times_ns;
};

/** With `worker`, `plan` and `timeout_ns` set, makes the buffers and agrees the plan. */
bool client_connect(struct client *client, const char *address);

/** Times @p count operations, and then checks the data on both sides. */
bool client_run_round(struct client *client, uint64_t count);

#endif
