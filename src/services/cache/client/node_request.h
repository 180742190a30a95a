/*
 * A node request sends one shard to its node: a call, and for a fetch the reads that follow. All
 * are parts of its task, so when that finishes the blocks' memory is quiet. Only then is the lease
 * released, or another node allowed to write there.
 */
#ifndef SERVICES_CACHE_NODE_REQUEST_H
#define SERVICES_CACHE_NODE_REQUEST_H

#include "base/silence.h"
#include "services/cache/client/client.h"

enum attempt {
    ATTEMPT_NONE,
    ATTEMPT_FIRST,
    ATTEMPT_AGAIN,
    ATTEMPT_AFTER_DEATH /* Fails unless a new node is there already. */
};

struct node_request {
    struct batch *batch;
    struct shard *shard;
    qs_op task;
    enum attempt attempt;

    bool is_answered;
    bool may_hold_lease;
    bool is_complete;
    bool is_missplit;
    unsigned reads_left;

    /* renewal.c */
    qs_op renewal_timer;
    bool has_renewed;

    /* failover.c */
    struct silence silence;
    uint64_t answer_ns;
    bool gave_up_early; /* For the sake of its batch's deadline. */

    uint8_t keys[];
};

static inline qs_op_options node_request_part(struct node_request *request, qs_callback callback,
                                              uint64_t timeout_ns)
{
    return QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = request, .callback = callback,
                         .task = request->task);
}

/* renewal.c */
/* Renews the shard's lease until the node request ends. */
qs_status renewal_start(struct node_request *request);
/* The shard has a grant from the node, which may be for less time than was asked. */
void renewal_note_grant(struct node_request *request);
/* The node request has ended, and the lease lives on. */
void renewal_finish(const struct node_request *request);

/* failover.c */
/* Ends the node request if its node falls silent, so that the batch can try the next. */
qs_status failover_start(struct node_request *request);

#endif
