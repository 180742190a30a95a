/*
 * The order of one endpoint's transfers to one peer. The library keeps sends in order, and atomic
 * operations too, and orders nothing else. So a transfer that must follow another kind is *held*
 * here until those have completed, and all later ones are held behind it.
 */
#ifndef ORDER_H
#define ORDER_H

#include "provider.h"

#define ATOMIC_ORDERS                                                                              \
    (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define RMA_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define ALL_ORDERS (FI_ORDER_STRICT | ATOMIC_ORDERS | RMA_ORDERS)

enum kind {
    KIND_READ,
    KIND_WRITE,
    KIND_ATOMIC,
    KIND_SEND,
    KINDS
};

struct request;
TAILQ_HEAD(requests, request);

/* For each kind, a bit for each kind that it must follow. */
struct order_rules {
    uint8_t follows[KINDS];
};

struct order {
    const struct order_rules *rules;
    struct requests retries; /* Held again, and so older than any in `held`. */
    struct requests held;
    size_t running[KIND_SEND];
    bool takes_atomics; /* More with `atomic_grant` may join those that are running. */
    qs_remote atomic_grant;
    uint64_t sends;
    uint64_t arrived_sends; /* How many of those the peer is known to have. */
};

struct order_rules order_rules_of(uint64_t orders);
void order_init(struct order *order, const struct order_rules *rules);

/* Whether no read, write or atomic operation is running, in which case nothing is held. */
static inline bool order_is_idle(const struct order *order)
{
    return (order->running[KIND_READ] | order->running[KIND_WRITE] | order->running[KIND_ATOMIC]) ==
           0;
}

/* Whether this kind must first learn that the earlier sends have arrived. */
static inline bool order_awaits_sends(const struct order *order, enum kind kind)
{
    return (order->rules->follows[kind] & 1U << KIND_SEND) && order->arrived_sends < order->sends;
}

/* Starts the request's outgoing transfer, now or in its turn. Gives the call's result. */
int order_submit(struct request *request);
/* Finishes a running read, write or atomic operation, and starts what waited for it. */
void order_finish(struct request *request, qs_status status, const char *detail);
/* Starts a running one again, ahead of all that is held. */
void order_retry(struct request *request);
/* A running atomic operation enters the library's order with this grant, or with NULL leaves it. */
void order_note_atomic(struct request *request, const qs_remote *grant);
/* Finishes a held request as cancelled. */
void order_cancel(struct request *request);

#endif
