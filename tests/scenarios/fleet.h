/* Three servers of calls and one client with a channel, and a record of what became of each call.
 */
#ifndef SCENARIOS_FLEET_H
#define SCENARIOS_FLEET_H

#include "scene.h"

#define FLEET_SIZE 3
#define FLEET_MAX_CALLS 40000
#define FLEET_PORT "7471"

struct service {
    struct node *node; /* NULL while it is dead. */
    qs_server *server;
    qs_server_options options;
    uint64_t hold_ns; /* How long its handler keeps a call. Zero answers at once. */
    unsigned handled;
    unsigned held;
    char address[QS_ADDRESS_BYTES];
};

struct fleet_call {
    qs_op op;
    uint64_t flags;
    uint64_t started_ns;
    uint64_t ended_ns; /* Zero while it is pending. */
    uint64_t deadline_ns;
    qs_status status;
    qs_effect effect;
    unsigned runs;
    unsigned turn;        /* How many handlers had run before its own, on that server. */
    uint32_t response[2]; /* Its number, and its server's. */
    qs_range room;        /* For the reply's attachment. */
};

struct fleet {
    const char *scheme;
    struct service services[FLEET_SIZE];
    struct node *client;
    qs_channel *channel;
    /* What the next calls are like. */
    uint64_t flags;
    uint32_t op_flags;
    uint64_t timeout_ns;
    size_t reply_bytes;
    unsigned depth; /* While fewer are pending, each completion starts another. */
    unsigned pending;
    unsigned succeeded;
    unsigned failed;
    char last_detail[QS_TEXT_BYTES];
    unsigned count;
    struct fleet_call calls[FLEET_MAX_CALLS];
};

extern struct fleet fleet;

/* Starts the servers, on hosts 0 to 2 unless the seed picks shared memory, and the client. */
void fleet_start(const char *scheme);
const char *fleet_any_scheme(void);
/* Opens the channel to these addresses, or with NULL to all three. */
void fleet_open_channel(const char *addresses, const qs_channel_options *options);
/* The same for all three, and waits until they are up. */
void fleet_connect(const qs_channel_options *options);
qs_channel_stats fleet_stats(void);
qs_server_state fleet_state_of(const struct service *service);

void service_start(struct service *service);
/* Replaces its server with one that has its present options. */
void service_reopen(struct service *service);
void service_kill(struct service *service);
/* Drains it, and closes it when that is done. */
void service_retire(struct service *service);
/* Stops its worker while the others poll, and closes that. */
void service_stop(struct service *service);
qs_server_stats service_stats(const struct service *service);

/* Calls through the channel. */
struct fleet_call *fleet_call(void);
/* Calls a peer of this node. */
struct fleet_call *fleet_call_peer(struct node *node, qs_peer peer);
qs_peer fleet_peer(struct node *node, const struct service *service);
qs_status fleet_await(const struct fleet_call *call);
/* Keeps this many calls pending. Zero waits for the last. */
void fleet_load(unsigned depth);

#endif
