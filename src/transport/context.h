/* What the transports of one worker share. Only they include this. */
#ifndef TRANSPORT_CONTEXT_H
#define TRANSPORT_CONTEXT_H

#include "transport/transport.h"

/* What the worker's thread may pin at once. The rest is left to the thread pool. */
#define PIN_BUDGET_BYTES (4 * MIB)

struct transport_context {
    struct channel_handlers handlers;
    struct verbs_driver *verbs; /* Made on first use, */
    void *tcp_input;            /* as this is. */
    uint64_t pin_budget;        /* What is left */
    uint64_t pin_budget_ns;     /* as of this time. */
    uint32_t mapped_pools;      /* Of peers on shared memory. */
    struct list pool_sharers;   /* Channels on shared memory whose peers map chunks of the pool. */
    struct dispatcher *dispatcher; /* Mostly NULL. */
};

/* Calls one of the handlers: `REPORT(channel, input, bytes, size)`. */
#define REPORT(channel, handler, ...)                                                              \
    ((channel)->worker->transports->handlers.handler(channel, ##__VA_ARGS__))

extern const struct transport shm_transport;
extern const struct transport verbs_transport;
extern const struct transport tcp_transport;

void shm_detach(qs_worker *worker, const struct region *region);
void verbs_attach(qs_worker *worker, struct region *region);
void verbs_detach(struct region *region);

#endif
