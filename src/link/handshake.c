/*
 * The handshake that starts every lane: HELLO, CHALLENGE, JOIN, and WELCOME or REJECT. Each end
 * proves the shared key over both ends' fresh numbers. What a JOIN asks for is the caller's matter.
 */
#include "link/private.h"

static const char *remote_name(const struct lane *lane, char text[ENDPOINT_TEXT_BYTES])
{
    return endpoint_format(&lane->channel->remote, text);
}

static uint8_t keyed_flag(const struct lane *lane)
{
    return lane->worker->links->secrets.keyed ? FRAME_KEYED : 0;
}

static void draw_nonce(struct lane *lane, uint64_t nonce[2])
{
    nonce[0] = secrets_random(lane->worker);
    nonce[1] = secrets_random(lane->worker);
}

static void give_name(struct lane *lane)
{
    struct lane_name name = lane_name(lane, false);

    map_add(&lane->worker->links->lanes_by_name, &lane->greeting.by_name, name.words[0],
            name.words[1]);
}

uint64_t lane_path(const struct lane *lane)
{
    return lane->transport->path ? lane->transport->path(lane->channel) : 0;
}

static void send_reject(struct lane *lane, qs_status status)
{
    lane_send(lane, &(struct frame){.type = FRAME_REJECT,
                                    .flags = keyed_flag(lane),
                                    .status = status,
                                    .reject = {WIRE_MAGIC, WIRE_VERSION, lane->worker->id}});
    lane_flush(lane);
    lane->greeting.expected = FRAME_REJECT;
}

void handshake_reject(struct lane *lane, const struct failure *failure)
{
    send_reject(lane, failure->status);
    lane_fail(lane, failure);
}

/* The side that listens tells the other why. */
static void refuse(struct lane *lane, const struct failure *failure)
{
    (lane->dialled ? lane->worker->links->handlers->unusable : handshake_reject)(lane, failure);
}

static void refuse_key(struct lane *lane, unsigned their_flags)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *problem = "has a different key";

    if (keyed_flag(lane) != (their_flags & FRAME_KEYED))
        problem = keyed_flag(lane) ? "has no key and this side has one"
                                   : "has a key and this side has none";
    refuse(lane, FAILURE(QS_REFUSED, "key refused: %s %s; give both sides the same key file",
                         remote_name(lane, text), problem));
}

static void refuse_version(struct lane *lane, uint64_t their_version)
{
    char text[ENDPOINT_TEXT_BYTES];

    refuse(lane,
           FAILURE(QS_INCOMPATIBLE,
                   "%s speaks protocol version %llu and this side version %d; upgrade the older",
                   remote_name(lane, text), (unsigned long long)their_version, WIRE_VERSION));
}

bool handshake_check_proof(struct lane *lane, const struct frame *frame)
{
    uint64_t proof[2];

    secrets_prove(lane, frame, proof);
    if (secrets_equal(proof, frame->fields))
        return true;
    refuse_key(lane, FRAME_KEYED);
    return false;
}

uint8_t *handshake_send(struct lane *lane, struct frame *frame)
{
    secrets_prove(lane, frame, frame->fields);
    return lane_send(lane, frame);
}

void handshake_answer(struct lane *lane, const struct frame *hello)
{
    struct frame challenge = {.type = FRAME_CHALLENGE};

    if (hello->flags & FRAME_SCOUT) {
        send_reject(lane, QS_OK);
        lane_stop(lane, true);
    } else if ((hello->flags & FRAME_KEYED) != keyed_flag(lane)) {
        refuse_key(lane, hello->flags);
    } else {
        memcpy(lane->greeting.nonces.dialer, hello->hello.nonce,
               sizeof(lane->greeting.nonces.dialer));
        draw_nonce(lane, lane->greeting.nonces.acceptor);
        memcpy(challenge.challenge.nonce, lane->greeting.nonces.acceptor,
               sizeof(lane->greeting.nonces.acceptor));
        give_name(lane);
        lane->greeting.expected = FRAME_JOIN;
        lane_send(lane, &challenge);
    }
}

static void take_hello(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    if (frame->hello.magic != WIRE_MAGIC)
        lane_violation(lane, "a wrong greeting");
    else if (frame->hello.version != WIRE_VERSION)
        refuse_version(lane, frame->hello.version);
    else if (transports_dispatcher(lane->worker))
        handover_start(lane, frame, payload);
    else
        handshake_answer(lane, frame);
}

void handshake_start(struct lane *lane)
{
    struct frame hello = {.type = FRAME_HELLO,
                          .flags = keyed_flag(lane) | (lane->liveness.suspect ? FRAME_SCOUT : 0),
                          .payload_size = WIRE_CHOICE_BYTES,
                          .hello = {WIRE_MAGIC, WIRE_VERSION}};

    draw_nonce(lane, lane->greeting.nonces.dialer);
    memcpy(hello.hello.nonce, lane->greeting.nonces.dialer, sizeof(hello.hello.nonce));
    lane->greeting.expected = FRAME_CHALLENGE;
    uint8_t *choice = lane_send(lane, &hello);
    if (choice)
        wire_store(choice, lane->channel->remote.choice);
}

/* Returns true if it is about the association, and not about the key or the version. */
static bool take_reject(struct lane *lane, const struct frame *frame)
{
    char text[ENDPOINT_TEXT_BYTES];

    if (frame->reject.magic != WIRE_MAGIC)
        lane_violation(lane, "a wrong greeting");
    else if (frame->status == QS_INCOMPATIBLE)
        refuse_version(lane, frame->reject.version);
    else if (frame->status == QS_REFUSED)
        refuse_key(lane, frame->flags);
    else if (frame->status == QS_CLOSED)
        lane_fail(lane, FAILURE_OF_CLOSED_CHOICE(remote_name(lane, text)));
    return lane_is_open(lane);
}

bool handshake_take(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    if (lane->liveness.suspect) {
        scout_take_answer(lane, frame->type == FRAME_REJECT ? frame->reject.worker : 0);
    } else if (frame->type == FRAME_REJECT && lane->dialled) {
        return take_reject(lane, frame);
    } else if (frame->type != lane->greeting.expected) {
        lane_violation(lane, "a handshake out of turn");
    } else if (frame->type == FRAME_HELLO) {
        take_hello(lane, frame, payload);
    } else if (frame->type == FRAME_CHALLENGE) {
        memcpy(lane->greeting.nonces.acceptor, frame->challenge.nonce,
               sizeof(lane->greeting.nonces.acceptor));
        give_name(lane);
        lane->greeting.expected = FRAME_WELCOME;
    }
    return lane_is_open(lane) && frame->type != FRAME_HELLO;
}
