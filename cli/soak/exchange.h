/**
 * @file
 * The traffic of one connection. Both ends run the same: a fixed set of tasks, each of which starts
 * a new random operation of its own kind whenever its last one has completed.
 */
#ifndef CLI_SOAK_EXCHANGE_H
#define CLI_SOAK_EXCHANGE_H

#include "soak/arena.h"
#include "soak/control.h"

#define EXCHANGE_TASKS 16
#define HELD_OFFERS 2
#define REMEMBERED_MESSAGES 256
#define SOAK_EVENT_BATCH 64
/** How often cancels, revocations and closes are looked at when nothing else happens. */
#define SOAK_TICK_NS QS_MS

/** A grant of the other end's. It holds pattern `key`, and writes bring pattern `~key`. */
struct offer {
    qs_remote remote; /**< A size of zero means no offer. */
    uint64_t key;
};

struct task {
    const struct role *role;
    qs_op op;            /**< Zero while the task is idle. */
    uint64_t stop_at_ns; /**< When to cancel or revoke it, or QS_FOREVER. */
    struct loan loan;
    size_t size;
    uint64_t number; /**< Its place among sends or receives, or a grant's key. */
    bool is_write;   /**< A write, or a grant that allows them. */
    bool read_back;  /**< The next access checks the write that has just succeeded. */
    bool is_offered; /**< A control message has offered this grant. */
    uint64_t offset;
    struct offer offer;
    struct control control;
};

/** A message that matched a receive. Both count from 1. */
struct match {
    uint64_t sequence;
    uint64_t receive;
};

struct exchange {
    /* The caller sets these, and zeroes the rest. */
    qs_worker *worker;
    qs_peer peer;
    bool is_client;
    uint64_t key;
    uint64_t rng;
    uint64_t timeout_ns;

    /**
     * Short deadlines and cancels are rare, and grants last long. On verbs each of those can cost a
     * lane, so a slow link would otherwise spend its time connecting. Both ends derive this from
     * the key.
     */
    bool is_calm;
    uint64_t heard_ns;
    uint64_t close_at_ns;
    bool closing;
    qs_op close_op; /**< Zero before the close and after it. */
    uint64_t sends;
    uint64_t receives;
    uint64_t latest_success; /**< The highest sequence number whose send succeeded. */
    struct match matches[REMEMBERED_MESSAGES]; /**< By sequence number. */
    uint64_t offers_taken;
    struct offer offers[HELD_OFFERS];
    struct task tasks[EXCHANGE_TASKS];
};

/** What a task does. */
struct role {
    /** Starts an operation with @p options, or returns QS_AGAIN if there is nothing to do now. */
    qs_status (*start)(struct exchange *exchange, struct task *task, qs_op_options *options);
    /** Checks a completion, and says how many bytes of the loan it may have changed. */
    size_t (*finish)(struct exchange *exchange, struct task *task, const qs_event *event);
    qs_status (*stop)(qs_worker *worker, qs_op op);
    bool needs_buffer;
};

extern const struct role send_role, receive_role, grant_role, offer_role, listen_role, access_role;

/** The exchange is the `user` of its operations. The caller makes it that of the peer too. */
void exchange_start(struct exchange *exchange);

/** Starts, cancels and closes whatever is due. */
void exchange_advance(struct exchange *exchange);

void exchange_take_event(struct exchange *exchange, const qs_event *event);

/** Starts closing the peer, unless that has begun. */
void exchange_close(struct exchange *exchange, bool by_force);

/** Whether the peer is closed and every buffer is back. */
bool exchange_is_over(const struct exchange *exchange);

#endif
