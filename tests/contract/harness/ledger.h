/**
 * @file
 * A side's worker, and its record of every operation and event. Recording a completion checks what
 * holds for all of them, above all that it is the only one. Use this file in steps only.
 */
#ifndef CONTRACT_LEDGER_H
#define CONTRACT_LEDGER_H

#include "base.h"

extern PER_SIDE qs_worker *worker;
/** The peer that requests go to unless they name another: the first that this worker had. */
extern PER_SIDE qs_peer partner;

struct entry {
    qs_event_kind kind;
    qs_op op;
    uint64_t timeout_ns;
    uint64_t started_ns;
    uint64_t ended_ns;
    /** The completion's place among this worker's events, from 1. Zero while it is pending. */
    size_t rank;
    qs_event event;
};

enum wait_style {
    WAIT_DESCRIPTOR,
    WAIT_SLEEP,
    WAIT_SPIN
};

extern PER_SIDE enum wait_style wait_style;

/** Forgets everything, for a new worker. */
void ledger_reset(void);

/** Prepares the entry for an operation about to start. Its address is the operation's `user`. */
struct entry *ledger_prepare(qs_event_kind kind, uint64_t timeout_ns);

/** Enters the prepared operation, which has started, and returns its number. */
size_t ledger_commit(qs_op op);

struct entry *ledger_entry(size_t number);
size_t ledger_pending_count(void);

/** Takes the oldest event of this kind that is not a completion, if there is one. */
bool ledger_take_notice(qs_event_kind kind, struct entry *notice);

/** Takes a peer that has connected or been connected to, if any is left. */
bool ledger_take_peer(qs_peer *peer);

/** A callback that records its completion, as a poll does for events. */
void record_callback(qs_worker *caller, const qs_event *event);

/** Polls once, and returns the number of events. */
int poll_once(void);

/** Waits once in the current style, unless it is past @p limit_ns, which fails the test. */
void wait_once(uint64_t limit_ns, const char *awaited);

#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t until_ns = qs_now_ns() + HANG_GUARD_NS; !(condition);)                           \
    wait_once(until_ns, #condition)

void poll_until_readable(int descriptor);

#endif
