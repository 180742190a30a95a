/* One server and many peers in the simulator, on top of the scenarios' scene. */
#ifndef TESTS_CROWD_H
#define TESTS_CROWD_H

#include "scene.h"

#define MAX_DEPARTURES 1024
/* Long enough for a newcomer to get in if it may, and well below the lane timeout. */
#define SETTLE_NS (300 * QS_MS)
#define ANY_TAG UINT64_MAX

void crowd_register(const char *name, void (*body)(void), unsigned seeds);

#define CROWD_TEST(name, seeds)                                                                    \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        crowd_register(#name, name, seeds);                                                        \
    }                                                                                              \
    static void name(void)

extern struct crowd {
    qs_transport transport;
    struct node *server;
    /* The server's QS_EVENT_PEER_DOWN events, and the sum of their `dropped`. */
    qs_event departures[MAX_DEPARTURES];
    unsigned departed;
    unsigned dropped;
} crowd;

/* A peer that may still be waiting to get in. */
struct member {
    struct pair pair;
    struct outcome *connected;
};

/* What the scene calls in place of qs_poll(). */
int crowd_poll(qs_worker *worker, qs_event *events, int capacity);

void server_start(qs_worker_options options);
struct node *client_start(void);
/* Starts connecting. `pair.to_client` stays unset. */
struct member knock(struct node *client);

/* A message's number is its side data, and the pattern of its bytes. None has a deadline. */
struct outcome *send_numbered(const struct pair *pair, uint64_t tag, size_t size, unsigned number);

struct receipt {
    struct outcome *outcome;
    uint8_t *bytes;
    qs_op op;
};

struct receipt receipt_new(size_t size, uint64_t tag_ignore, uint32_t flags);
struct receipt receive(qs_peer peer, uint64_t tag, uint64_t tag_ignore, size_t size);
struct receipt receive_claimed(qs_message message, size_t size);
/* Waits, checks the bytes, and returns the message's number. */
unsigned await_number(struct receipt receipt);
unsigned count_done(struct outcome *const *outcomes, unsigned count);

#endif
