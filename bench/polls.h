/* The node of quiesce-polls. It has a process of its own, so that no client's work can block it. */
#ifndef BENCH_POLLS_H
#define BENCH_POLLS_H

#include "driven.h"

/* The figures of the polls since the last report, and the node's state now. */
struct report {
    uint64_t polls;
    uint64_t longest_wall_ns;
    uint64_t longest_cpu_ns;
    uint64_t sleeps; /* Times that the thread blocked, which its CPU clock does not show. */
    bool is_listed;
    qs_cache_stats stats;
};

/* Starts a node that listens at the options' address, and polls it on that core without a pause. */
void node_start(const qs_cache_server_options *options, size_t core);
/* Waits for the poll that is under way. */
struct report node_report(void);
void node_stop(void);

#endif
