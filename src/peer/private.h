/* What this folder's files share. */
#ifndef PEER_PRIVATE_H
#define PEER_PRIVATE_H

#include "peer/log.h"

#define ENDED_ASSOCIATIONS_KEPT 256

/* Delivering the last sends of a worker that has stopped. */
struct lingering {
    uint64_t started_ns;
    uint32_t peers;          /* That linger. */
    uint32_t listened_peers; /* Among them, those that would connect to this side again. */
    uint64_t lost_sends;
    struct error_text *loss; /* Why the first of those was lost. */
    uint8_t farewell;
};

struct peers {
    struct table table;
    struct peer *last; /* That was looked up, or NULL. */
    const struct peer_handlers *handlers;
    qs_worker *worker;
    struct map names;
    struct map associations;     /* That the other side started. */
    uint32_t unasked_count;      /* Peers that connected unasked and are not kept, */
    struct list evictable_peers; /* longest idle first. */
    uint32_t departed_count;     /* Among them, but not in that list. */
    struct map evictions;
    struct credit lent;        /* The part of the budget for unmatched messages that peers have. */
    struct list starved_peers; /* Out of credit only because the budget is short. */
    struct timer starved_timer;
    struct list credit_holders;                           /* Longest idle first. */
    uint64_t ended_associations[ENDED_ASSOCIATIONS_KEPT]; /* The latest to leave `associations`. */
    uint64_t ended_association_count;
    struct lingering linger;
};

enum peer_step {
    PEER_STEP_ESTABLISHED,
    PEER_STEP_END,
    PEER_STEP_TOLD,
    PEER_STEP_NEEDED,
    PEER_STEP_CHOSEN,
    PEER_STEP_SPARED,
    PEER_STEP_EVICTED,
    PEER_STEP_CLOSE,
    PEER_STEPS
};

struct log_walk {
    struct spool_block *block;
    uint8_t *bytes;
    uint64_t end;       /* The position after the frame. */
    struct frame frame; /* Its header only. */
};

/* The operation after this link in a list of a peer's, or NULL. */
static inline struct op *op_after(const struct list *ops, const struct link *link)
{
    return list_item(ops, link->next, offsetof(struct peer_op, in_peer));
}

/* As LIST_FOR_EACH, for a peer's outgoing or other operations. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name cannot take parentheses. */
#define OP_FOR_EACH(op_, ops)                                                                      \
    for (struct op *op_ = op_after(ops, &(ops)->ends), *op_##next = NULL;                          \
         op_ && (op_##next = op_after(ops, &peer_op_of(op_)->in_peer), true); op_ = op_##next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool peer_holds(const struct peer *peer, enum peer_holding what)
{
    return peer->worker->peers->handlers->holds(peer, what);
}

static inline bool peer_has_ops(const struct peer *peer)
{
    ops_expand(peer->worker);
    return !list_empty(&peer->ops.outgoing) || !list_empty(&peer->ops.others);
}

/* state.c: the one way to change a peer's state. Returns whether that has changed. */
bool peer_step(struct peer *peer, enum peer_step step);

/* life.c */
struct peer *peer_new(qs_worker *worker, bool dials, enum peer_state state);
void peer_free(struct peer *peer);
/* Starts an association from this side. */
void peer_dial(struct peer *peer);
void peer_establish(struct peer *peer);
/* A peer with no association is about to have one that the other side has started. */
void peer_yield(struct peer *peer);
/* Ends the association. */
void peer_end(struct peer *peer, const struct failure *failure);
/* The same, and tells the peer if that can be done at once. */
void peer_shut(struct peer *peer, const struct failure *failure);
/* Ends the operations of a peer whose association has ended, but not those that outlast that. */
void peer_end_ops(struct peer *peer);
/* Starts the wait of `peer_timeout_ns` for a lane, unless it has begun. */
void peer_start_timeout(struct peer *peer);
/* The other side is alive and has no room yet, which is no reason to give up on it. */
void peer_be_patient(struct peer *peer);
/* Leaves the association quietly. The next operation starts another. */
void peer_rest(struct peer *peer);
/* Drops the messages that are all that is left of a peer, and tells the application. */
void peer_evict_remains(struct peer *peer);

/* close.c: moves flushes and a graceful close along. */
void peer_serve_waiters(struct peer *peer);

/* events.c */
void peer_events_init(struct peer *peer);

/* lanes.c */
void peer_lanes_changed(struct peer *peer);
void peer_choose_primary(struct peer *peer);

/* join.c: takes a frame of a lane's handshake. */
void join_take(struct lane *lane, const struct frame *frame, const uint8_t *payload);

/* kept.c: the primary lane is about to stop. */
void kept_recover(struct lane *lane);

/* reconnect.c */
/* Whether the operation waits for the peer's next lane, whichever association that belongs to. */
bool reconnect_awaited_by(const struct op *op, const struct peer *peer);
/* The same, for one that is about to start with these options. */
bool reconnect_admits(const struct peer *peer, const qs_op_options *options);

/* refusal.c */
/* The peer has no lane, and is most likely gone. */
void refusal_found(struct peer *peer);
/* The last lane of a peer that connects to this side has gone. */
void refusal_expect(struct peer *peer);
void refusal_clear(struct peer *peer);
/* An operation with QS_FAIL_FAST has started. */
void refusal_watch(struct peer *peer);

/* linger.c */
/* The worker is stopping. Closes the peer now, or once it has what was sent to it. */
void linger_start(struct peer *peer);
void linger_serve(struct peer *peer);
/* The flags of its BYE. */
uint8_t linger_farewell(const struct peer *peer);
/* The association has ended, while the worker is stopping. */
void linger_end(struct peer *peer);
/* Closes the listeners of a stopped worker, unless a lingering peer may need them. */
void linger_release_listeners(qs_worker *worker);

/* names.c */
/* The peer whose turn it is to have an association under the name, or NULL. */
struct peer *name_holder(const qs_worker *worker, const char *name);
/* Returns false if out of memory. Without `is_sole`, the name is only a description. */
bool name_give(struct peer *peer, const char *name, bool is_sole);
void name_withdraw(struct peer *peer);

/* eviction.c */
/*
 * Whether there is a place for a newcomer, which may be a departed peer that returns. If not, it
 * starts evicting a peer, unless one is on its way out for this newcomer already.
 */
qs_status eviction_find_room(qs_worker *worker, uint64_t newcomer, const struct peer *returning,
                             struct failure *failure);
/* A peer's association is over and its lanes are quiet, or that is no longer so. */
void eviction_set_departed(struct peer *peer, bool has_departed);
void eviction_take_request(struct lane *lane, uint64_t received_there);
void eviction_call_off(struct peer *peer);

/* association.c */
void association_ack_soon(struct peer *peer);
void association_ask_for_ack(struct peer *peer);
void association_serve(struct peer *peer);
/* Steps to the log's next frame, and returns false after the last. Start with a zeroed walk. */
bool association_walk(const struct peer *peer, struct log_walk *walk);
/* Counts messages that were accepted and not acknowledged, in the spaces below the limit. */
uint32_t association_count_unconfirmed(const struct peer *peer, unsigned spaces);
void association_clear(struct peer *peer);

/* clock.c: a frame has just come that the peer stamped with this time. */
void peer_note_clock(struct peer *peer, uint64_t their_ns);

/* credit.c */
enum credit_demand {
    CREDIT_FIRST, /* The peer has sent nothing yet. */
    CREDIT_ACTIVE,
    CREDIT_SAME,
    CREDIT_IDLE
};

/* Raises `granted` as far as the budgets allow, and returns whether that is worth a frame. */
bool credit_refresh(struct peer *peer, enum credit_demand demand);
void credit_raise_limit(struct peer *peer, struct credit limit);
void credit_forfeit(struct peer *peer);

static inline bool credit_is_low(const struct association *association)
{
    return association->granted.count - association->arrived.count <=
               association->low_water.count ||
           association->granted.bytes - association->arrived.bytes <= association->low_water.bytes;
}

#endif
