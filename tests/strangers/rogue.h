/*
 * Simulated workers that misbehave. A rogue is a real worker, so that it can open a channel on any
 * transport; a test silences its lane and writes other bytes in its place.
 */
#ifndef STRANGERS_ROGUE_H
#define STRANGERS_ROGUE_H

#include "link/tls.h"
#include "peer/private.h"
#include "scene.h"

#define SHARED_KEY "the key that both sides hold"

/* Opens a scene whose nodes all use one transport. */
void stage_open(qs_transport transport, uint64_t seed);
qs_transport stage_transport(void);
/* The key may be NULL. */
struct node *keyed_node(const char *key);
struct node *node_with_encryption(const char *key, qs_encryption encryption);
/* Has the node listen, and returns it. */
struct node *listening(struct node *node);
struct node *listening_node(const char *key);
/* Whether any worker has logged a warning with this in it since the stage opened. */
bool was_logged(const char *text);
/* Starts connecting. */
struct outcome *dial(struct node *client, const struct node *server, qs_peer *peer);

struct peer *peer_behind(const struct node *node, qs_peer handle);
/* The lane in the peer's first place, or NULL. */
struct lane *lane_to(const struct node *node, qs_peer handle);

/* A tap takes the place of the channel's write function, for what the worker itself writes. */
typedef size_t tap_function(struct channel *channel, const struct iovec *parts, size_t count);
/* Only one kind of tap is in use at a time. */
void lane_tap(struct lane *lane, tap_function *tap);
tap_function swallow;

/* The ends of a connection on which nothing has been said. The dialer believes it sent HELLO. */
struct silence {
    struct lane *dialer;
    struct lane *acceptor;
    struct outcome *connected;
};

/* The dialer's output is swallowed. The server must have no other stranger. */
struct silence silence_start(struct node *client, struct node *server);

/* Writes past any tap, but inside any encryption, and returns how much the lane took. */
size_t say(struct node *node, struct lane *lane, const void *bytes, size_t size);
/* The lane must stay open until the last byte has left. */
void say_all(struct node *node, struct lane *lane, const void *bytes, size_t size);
/* The payload is zeros. */
void say_frame(struct node *node, struct lane *lane, const struct frame *frame);

#endif
