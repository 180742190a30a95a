/*
 * The handshake that starts every lane. HELLO and PROCEED settle the version and the key. If there
 * is a key, TLS then proves it. JOIN and WELCOME follow, whose contents are the caller's matter.
 * REJECT may replace PROCEED or WELCOME.
 */
#include "link/tls.h"

/* Damage can look like another key or version, and is unlikely to do so this often in a row. */
#define REFUSALS_THAT_CONVINCE 3

static const char *remote_name(const struct lane *lane, char text[ENDPOINT_TEXT_BYTES])
{
    return endpoint_format(&lane->channel->remote, text);
}

static bool has_key(const struct lane *lane)
{
    return lane->worker->links->keys.count > 0;
}

uint64_t lane_path(const struct lane *lane)
{
    return lane->transport->path ? lane->transport->path(lane->channel) : 0;
}

void handshake_send(struct lane *lane, const struct frame *frame, const void *payload)
{
    uint8_t bytes[FRAME_MAX_HEAD_BYTES + WIRE_MAX_HANDSHAKE_PAYLOAD_BYTES];
    uint8_t *room = lane->tls ? frame_encode(frame, bytes) : lane_send(lane, frame);
    size_t size = frame_head_size(frame->type) + frame->payload_size;

    assert(size <= sizeof(bytes));
    if (room && payload)
        memcpy(room, payload, frame->payload_size);
    if (lane->tls && !SSL_write_ex(lane->tls->session, bytes, size, &size))
        records_fail(lane);
}

static void send_reject(struct lane *lane, qs_status status)
{
    handshake_send(lane,
                   &(struct frame){.type = FRAME_REJECT,
                                   .flags = has_key(lane) ? FRAME_KEYED : 0,
                                   .status = status,
                                   .reject = {WIRE_MAGIC, WIRE_VERSION, lane->worker->id}},
                   NULL);
    lane_flush(lane);
    lane->greeting.expected = FRAME_REJECT;
}

void handshake_reject(struct lane *lane, const struct failure *failure)
{
    send_reject(lane, failure->status);
    lane_fail(lane, failure);
}

/* Anyone on the path can change what comes before TLS has proved the key. */
static bool is_hearsay(const struct lane *lane)
{
    return has_key(lane) && lane->dialled && lane->greeting.expected != FRAME_WELCOME;
}

void lane_give_up(struct lane *lane, const struct failure *failure)
{
    const struct link_handlers *handlers = lane->worker->links->handlers;

    if (lane->set && is_hearsay(lane) && handlers->is_established(lane->set) &&
        ++lane->set->refusals < REFUSALS_THAT_CONVINCE)
        lane_fail(lane, FAILURE(QS_AGAIN, "%s", failure->text));
    else
        handlers->unusable(lane, failure);
}

/* The side that listens tells the other why. */
static void refuse(struct lane *lane, const struct failure *failure)
{
    (lane->dialled ? lane_give_up : handshake_reject)(lane, failure);
}

static void refuse_key(struct lane *lane, bool they_have_key)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *problem = "has a different key";

    if (has_key(lane) != they_have_key)
        problem =
            has_key(lane) ? "has no key and this side has one" : "has a key and this side has none";
    lane->worker->stats.refused_keys++;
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

void handshake_take_session(struct lane *lane)
{
    lane->greeting.expected = lane->dialled ? FRAME_WELCOME : FRAME_JOIN;
    if (lane->dialled)
        lane->worker->links->handlers->may_join(lane);
}

void handshake_finish(struct lane *lane, uint8_t their_offer, bool is_direct)
{
    lane->privacy = (uint8_t)privacy_choose(lane, their_offer, is_direct);
    if (lane_is_encrypted(lane))
        records_begin(lane);
    else
        tls_end(lane);
}

/* Both nonces are known now. No frame is in turn until the key, if any, has been proved. */
static void proceed(struct lane *lane)
{
    struct links *links = lane->worker->links;
    struct lane_name name = lane_name(lane, false);

    map_add(&links->lanes_by_name, &lane->greeting.by_name, name.words[0], name.words[1]);
    if (!has_key(lane)) {
        handshake_take_session(lane);
        return;
    }
    list_append(&links->keyed_lanes, &lane->greeting.among_keyed);
    lane->greeting.expected = FRAME_TYPES;
    records_start_session(lane);
}

void handshake_answer(struct lane *lane)
{
    struct lane_greeting *greeting = &lane->greeting;

    if (greeting->is_scout) {
        send_reject(lane, QS_OK);
        lane_stop(lane, true);
    } else if (has_key(lane) ? !keys_find(&lane->worker->links->keys, greeting->key_id)
                             : greeting->key_id != 0) {
        refuse_key(lane, greeting->key_id != 0);
    } else {
        greeting->acceptor_nonce = secrets_random(lane->worker);
        if (lane_send(lane,
                      &(struct frame){.type = FRAME_PROCEED, .nonce = greeting->acceptor_nonce}))
            proceed(lane);
    }
}

static void take_hello(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    lane->channel->remote.choice =
        frame->payload_size >= WIRE_CHOICE_BYTES ? wire_load(payload) : 0;
    lane->greeting.is_scout = frame->flags & FRAME_SCOUT;
    lane->greeting.dialer_nonce = frame->hello.nonce;
    lane->greeting.key_id = frame->hello.key_id;
    if (frame->hello.magic != WIRE_MAGIC)
        lane_violation(lane, "a wrong greeting");
    else if (frame->hello.version != WIRE_VERSION)
        refuse_version(lane, frame->hello.version);
    else if (transports_dispatcher(lane->worker))
        handover_start(lane);
    else
        handshake_answer(lane);
}

void handshake_start(struct lane *lane)
{
    struct lane_greeting *greeting = &lane->greeting;
    uint8_t choice[WIRE_CHOICE_BYTES];

    greeting->dialer_nonce = secrets_random(lane->worker);
    greeting->key_id = lane->worker->links->keys.held[0].id;
    greeting->expected = FRAME_PROCEED;
    wire_store(choice, lane->channel->remote.choice);
    handshake_send(lane,
                   &(struct frame){.type = FRAME_HELLO,
                                   .flags = lane->liveness.suspect ? FRAME_SCOUT : 0,
                                   .payload_size = sizeof(choice),
                                   .hello = {WIRE_MAGIC, WIRE_VERSION, greeting->dialer_nonce,
                                             greeting->key_id}},
                   choice);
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
        refuse_key(lane, frame->flags & FRAME_KEYED);
    else if (frame->status == QS_CLOSED)
        lane_fail(lane, FAILURE_OF_CLOSED_CHOICE(remote_name(lane, text)));
    else if (frame->status == QS_STALE && is_hearsay(lane))
        lane_fail(lane, FAILURE(QS_UNREACHABLE, "%s answered out of turn; check the path to it",
                                remote_name(lane, text)));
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
    } else if (frame->type == FRAME_PROCEED) {
        lane->greeting.acceptor_nonce = frame->nonce;
        proceed(lane);
    } else {
        return true;
    }
    return false;
}
