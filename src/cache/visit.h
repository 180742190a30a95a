/*
 * One node's share of a job: a call, and for a fetch the reads that follow. All are parts of the
 * visit's task, so when it finishes the blocks' memory is quiet. Only then is the lease released,
 * or another node allowed to write there.
 */
#ifndef CACHE_VISIT_H
#define CACHE_VISIT_H

#include "base/hearing.h"
#include "cache/client.h"

enum attempt {
    ATTEMPT_NONE,
    ATTEMPT_FIRST,
    ATTEMPT_AGAIN,
    ATTEMPT_AFTER_DEATH /* It fails unless a new node is there already. */
};

struct visit {
    struct job *job;
    struct pin *pin;
    qs_op task;
    bool has_fallback;
    enum attempt attempt;

    bool is_answered;
    bool may_hold_lease;
    bool is_complete;
    unsigned reads_left;

    /* renewal.c */
    qs_op renewal_timer;
    bool has_renewed;

    /* failover.c */
    struct hearing hearing;
    uint64_t answer_ns;

    uint8_t keys[];
};

static inline qs_op_options visit_part(struct visit *visit, qs_callback callback,
                                       uint64_t timeout_ns)
{
    return QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = visit, .callback = callback,
                         .task = visit->task);
}

/* renewal.c */
/* Renews the pin's lease until the visit ends. */
qs_status renewal_start(struct visit *visit);
/* The pin has a grant from the node, which may be for less time than was asked. */
void renewal_note_grant(struct visit *visit);
/* The visit has ended, and the lease lives on. */
void renewal_finish(const struct visit *visit);

/* failover.c */
/* Ends the visit if its node falls silent, so that the job can try the next. */
qs_status failover_start(struct visit *visit);

#endif
