/*
 * The handshake that starts every lane: HELLO, CHALLENGE, JOIN, and WELCOME or REJECT. Each end
 * proves the shared key over both ends' fresh numbers. The JOIN names the association, and carries
 * its secret and perhaps its sender's name.
 */
#include "core/lane.h"
#include "os/clock.h"

static const char *remote_name(const struct lane *lane, char text[ENDPOINT_TEXT_BYTES])
{
    return endpoint_format(&lane->channel->remote, text);
}

static uint8_t keyed_flag(const struct lane *lane)
{
    return lane->worker->secrets.keyed ? FRAME_KEYED : 0;
}

static void draw_nonce(struct lane *lane, uint64_t nonce[2])
{
    nonce[0] = secrets_random(&lane->worker->secrets);
    nonce[1] = secrets_random(&lane->worker->secrets);
}

static void give_name(struct lane *lane)
{
    struct lane_name name = lane_name(lane, false);

    map_add(&lane->worker->lanes_by_name, &lane->by_name, name.words[0], name.words[1]);
}

static uint64_t path_of(const struct lane *lane)
{
    return lane->transport->path ? lane->transport->path(lane->channel) : 0;
}

static bool proof_holds(const struct lane *lane, const struct frame *frame)
{
    uint64_t proof[2];

    secrets_prove(&lane->worker->secrets, &lane->nonces, frame, proof);
    return secrets_equal(proof, frame->fields);
}

static uint8_t *send_proved(struct lane *lane, struct frame *frame)
{
    secrets_prove(&lane->worker->secrets, &lane->nonces, frame, frame->fields);
    return lane_send(lane, frame);
}

static qs_status fail_key(const struct lane *lane, unsigned their_flags)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *problem = "has a different key";

    if (keyed_flag(lane) != (their_flags & FRAME_KEYED))
        problem = keyed_flag(lane) ? "has no key and this side has one"
                                   : "has a key and this side has none";
    return FAIL(QS_REFUSED, "key refused: %s %s; give both sides the same key file",
                remote_name(lane, text), problem);
}

static qs_status fail_version(const struct lane *lane, uint64_t their_version)
{
    char text[ENDPOINT_TEXT_BYTES];

    return FAIL(QS_INCOMPATIBLE,
                "%s speaks protocol version %llu and this side version %d; upgrade the older",
                remote_name(lane, text), (unsigned long long)their_version, WIRE_VERSION);
}

/* The side that listens. */

static void send_reject(struct lane *lane, qs_status status)
{
    lane_send(lane, &(struct frame){.type = FRAME_REJECT,
                                    .flags = keyed_flag(lane),
                                    .status = status,
                                    .reject = {WIRE_MAGIC, WIRE_VERSION, lane->worker->id}});
    lane_flush(lane);
    lane->expected = FRAME_REJECT;
}

static void reject(struct lane *lane, qs_status status)
{
    char why[QS_TEXT_BYTES];

    memcpy(why, qs_last_error(), sizeof(why));
    send_reject(lane, status);
    lane_fail(lane, FAIL(status, "%s", why));
}

static void take_hello(struct lane *lane, const struct frame *frame)
{
    struct frame challenge = {.type = FRAME_CHALLENGE};

    if (frame->hello.magic != WIRE_MAGIC) {
        lane_violation(lane, "a wrong greeting");
    } else if (frame->hello.version != WIRE_VERSION) {
        reject(lane, fail_version(lane, frame->hello.version));
    } else if (frame->flags & FRAME_SCOUT) {
        send_reject(lane, QS_OK);
        lane_stop(lane, true);
    } else if ((frame->flags & FRAME_KEYED) != keyed_flag(lane)) {
        reject(lane, fail_key(lane, frame->flags));
    } else {
        memcpy(lane->nonces.dialer, frame->hello.nonce, sizeof(lane->nonces.dialer));
        draw_nonce(lane, lane->nonces.acceptor);
        memcpy(challenge.challenge.nonce, lane->nonces.acceptor, sizeof(lane->nonces.acceptor));
        give_name(lane);
        lane->expected = FRAME_JOIN;
        lane_send(lane, &challenge);
    }
}

static struct peer *find_association(const qs_worker *worker, uint64_t id)
{
    return MAP_FIND(&worker->associations, id, 0, struct peer, by_association);
}

/* A dialer's lanes start together, so the JOIN of a slow one can come after the end. */
static bool has_ended_lately(const qs_worker *worker, uint64_t id)
{
    for (size_t i = 0; i < ENDED_ASSOCIATIONS_KEPT; i++) {
        if (worker->ended_associations[i] == id)
            return true;
    }
    return false;
}

/* Between named peers, it may be one that this side started. */
static struct peer *find_previous(const qs_worker *worker, uint64_t id, const char *name)
{
    struct peer *named = name_holder(worker, name);

    return named && named->state == PEER_UP && named->association.id == id
               ? named
               : find_association(worker, id);
}

/* Writes of the dialer's last association must be fenced before those of its next can start. */
static qs_status end_previous(const struct lane *lane, const struct frame *join, const char *name)
{
    struct peer *previous = find_previous(lane->worker, join->join.previous, name);
    uint64_t proof[2];

    if (!previous)
        return QS_OK;
    secrets_prove_secret(&lane->worker->secrets, &lane->nonces,
                         previous->state == PEER_UP ? previous->association.secret
                                                    : previous->previous_secret,
                         proof);
    if (!secrets_equal(proof, join->join.previous_proof))
        return FAIL(QS_REFUSED, "it lacks the secret of the peer that it claims to replace");
    if (map_holds(&previous->making_room))
        peer_end(previous, fail_with(QS_EVICTED)); /* Its goodbye was lost. */
    else
        peer_end(previous,
                 FAIL(QS_UNREACHABLE,
                      "the peer gave up on this side and started afresh; check the network"));
    return list_empty(&previous->lanes) ? QS_OK : FAIL(QS_AGAIN, "its old lanes are still closing");
}

/* A side that connects hears of such ends when it asks for its next lane. */
static void end_if_replaced(struct peer *peer, const struct frame *join)
{
    if (peer->state != PEER_UP || peer->primary)
        return;
    if (peer->association.remote_worker != join->join.worker)
        peer_end(peer, fail_with(QS_PEER_RESTARTED));
    else if (!peer->dials && join->join.clock_ns > peer->association.joined_ns)
        peer_end(peer, FAIL(QS_PEER_CLOSED,
                            "the peer closed unheard and started afresh; check the network"));
}

/*
 * Whether a peer of that name can take the association. When both sides connect at once, the one
 * with the higher id goes on, and the other gives way.
 */
static qs_status take_over(struct peer *peer, const struct frame *join)
{
    end_if_replaced(peer, join);
    if (peer->state == PEER_UP || peer->state == PEER_ENDING || peer->doomed ||
        (peer->closer.op && peer->state != PEER_CONNECTING))
        return FAIL(QS_AGAIN, "a peer named %s is here already", peer->name->text);
    if (peer->state == PEER_CONNECTING && peer->worker->id > join->join.worker)
        return FAIL(QS_BUSY, "this side is connecting to it too");
    peer_yield(peer);
    return QS_OK;
}

static qs_status make_peer(qs_worker *worker, const struct frame *join, const char *name,
                           struct peer **peer)
{
    bool is_another = *name && join->join.worker != worker->id;

    *peer = is_another ? name_holder(worker, name) : NULL;
    if (!*peer || (*peer)->has_departed) {
        qs_status status = eviction_find_room(worker, join->join.association, *peer);
        if (status != QS_OK)
            return status;
    }
    if (*peer)
        return take_over(*peer, join);
    *peer = peer_new(worker, false, PEER_CONNECTING);
    if (*peer && (!*name || name_give(*peer, name, is_another)))
        return QS_OK;
    if (*peer)
        peer_free(*peer);
    return FAIL(QS_AGAIN, "%s", qs_status_text(QS_NO_RESOURCES));
}

static qs_status add_peer(struct lane *lane, const struct frame *join, const char *name,
                          const uint64_t secret[2], struct peer **added)
{
    qs_worker *worker = lane->worker;
    struct peer *peer = NULL;
    qs_status status = worker->op_limit > 0 ? end_previous(lane, join, name)
                                            : FAIL(QS_AGAIN, "this worker is closing");

    if (status == QS_OK)
        status = make_peer(worker, join, name, &peer);
    if (status != QS_OK)
        return status;
    peer->association.id = join->join.association;
    memcpy(peer->association.secret, secret, sizeof(peer->association.secret));
    peer->association.epoch = secrets_random(&worker->secrets);
    peer->association.remote_worker = join->join.worker;
    peer->association.joined_ns = join->join.clock_ns;
    map_add(&worker->associations, &peer->by_association, join->join.association, 0);
    credit_refresh(peer, CREDIT_FIRST);
    peer_establish(peer);
    *added = peer;
    return QS_OK;
}

static qs_status find_or_add_peer(struct lane *lane, const struct frame *join, const char *name,
                                  struct peer **peer)
{
    uint64_t secret[2] = {join->join.secret[0], join->join.secret[1]};

    secrets_mask(&lane->worker->secrets, &lane->nonces, secret);
    *peer = find_association(lane->worker, join->join.association);
    if (!*peer && !(join->flags & FRAME_RESUMING) &&
        !has_ended_lately(lane->worker, join->join.association))
        return add_peer(lane, join, name, secret, peer);
    if (!*peer || (*peer)->state != PEER_UP)
        return FAIL(QS_STALE, "its association has ended");
    if (!secrets_equal(secret, (*peer)->association.secret))
        return FAIL(QS_REFUSED, "it lacks the secret of the peer that it claims to be");
    if (join->join.lane <= (*peer)->places[join->join.place].last_lane_id)
        return FAIL(QS_AGAIN, "a newer lane has overtaken it");
    return QS_OK;
}

/* The frame's shape has bounded the size. A name that is not plain text could pass for another. */
static bool read_name(const uint8_t *payload, size_t size, char name[QS_MAX_NAME_BYTES + 1])
{
    for (size_t i = 0; i < size; i++) {
        if (payload[i] <= ' ' || payload[i] > '~')
            return false;
        name[i] = (char)payload[i];
    }
    name[size] = '\0';
    return true;
}

static void take_join(struct lane *lane, const struct frame *join, const uint8_t *payload)
{
    char name[QS_MAX_NAME_BYTES + 1];
    struct peer *peer = NULL;

    if (join->join.place >= QS_MAX_LANES || join->join.association == 0 ||
        !read_name(payload, join->payload_size, name)) {
        lane_violation(lane, "a malformed request to join");
        return;
    }
    qs_status status = proof_holds(lane, join) ? find_or_add_peer(lane, join, name, &peer)
                                               : fail_key(lane, FRAME_KEYED);
    if (status != QS_OK) {
        reject(lane, status);
        return;
    }
    struct place *place = &peer->places[join->join.place];
    if (place->lane)
        lane_fail(place->lane, FAIL(QS_UNREACHABLE, "the peer replaced a lane; check the network"));
    place->last_lane_id = lane->id = join->join.lane;
    credit_raise_limit(peer, join->join.limit);
    peer_note_clock(peer, join->join.clock_ns);
    lane->is_direct = join->join.path == path_of(lane);
    send_proved(lane, &(struct frame){.type = FRAME_WELCOME,
                                      .flags = lane->is_direct ? FRAME_DIRECT : 0,
                                      .welcome = {.worker = lane->worker->id,
                                                  .epoch = peer->association.epoch,
                                                  .limit = peer->association.granted,
                                                  .clock_ns = os_now_ns()}});
    if (lane_is_open(lane))
        lane_join(lane, peer, place);
    else
        peer_lanes_changed(peer);
}

/* The side that connects. */

void handshake_start(struct lane *lane)
{
    struct frame hello = {.type = FRAME_HELLO,
                          .flags = keyed_flag(lane) | (lane->suspect ? FRAME_SCOUT : 0),
                          .hello = {WIRE_MAGIC, WIRE_VERSION}};

    draw_nonce(lane, lane->nonces.dialer);
    memcpy(hello.hello.nonce, lane->nonces.dialer, sizeof(hello.hello.nonce));
    lane->expected = FRAME_CHALLENGE;
    lane_send(lane, &hello);
}

static void take_challenge(struct lane *lane, const struct frame *challenge)
{
    const struct peer *peer = lane->peer;
    const struct association *association = &peer->association;
    struct frame join = {.type = FRAME_JOIN,
                         .flags = peer->state == PEER_UP ? FRAME_RESUMING : 0,
                         .payload_size = peer->name ? (uint32_t)strlen(lane->worker->name) : 0,
                         .join = {.association = association->id,
                                  .secret = {association->secret[0], association->secret[1]},
                                  .previous = peer->previous_association,
                                  .worker = lane->worker->id,
                                  .lane = lane->id,
                                  .place = (uint64_t)(lane->place - peer->places),
                                  .limit = association->granted,
                                  .clock_ns = os_now_ns(),
                                  .path = path_of(lane)}};

    memcpy(lane->nonces.acceptor, challenge->challenge.nonce, sizeof(lane->nonces.acceptor));
    give_name(lane);
    secrets_mask(&lane->worker->secrets, &lane->nonces, join.join.secret);
    secrets_prove_secret(&lane->worker->secrets, &lane->nonces, peer->previous_secret,
                         join.join.previous_proof);
    lane->expected = FRAME_WELCOME;
    uint8_t *name = send_proved(lane, &join);
    if (name)
        copy_bytes(name, lane->worker->name, join.payload_size);
}

/* Its JOIN would tell the other side that the association of a closing peer was over. */
static void take_challenge_in_turn(struct lane *lane, const struct frame *challenge)
{
    struct peer *peer = lane->peer;

    if (!peer->name || name_holder(peer->worker, peer->name->text) == peer) {
        take_challenge(lane, challenge);
        return;
    }
    peer_be_patient(peer);
    lane_fail(lane, FAIL(QS_AGAIN, "an earlier peer of that name is still closing; wait for it"));
}

/* While another lane works, this one's news is about some other worker, or will be heard again. */
void handshake_give_up(struct lane *lane, qs_status status)
{
    if (lane->peer && !lane->peer->primary)
        peer_end(lane->peer, status);
    else
        lane_fail(lane, status);
}

static void take_unknown_association(struct lane *lane, uint64_t worker_id)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct peer *peer = lane->peer;
    const char *name = remote_name(lane, text);

    if (peer->state == PEER_CONNECTING) {
        /* It ended before its WELCOME arrived, so nothing was sent in it. Start another. */
        LIST_FOR_EACH (other, &peer->lanes, struct lane, link)
            lane_stop(other, false);
        dials_stop(peer);
        dials_start(peer);
    } else if (worker_id != peer->association.remote_worker) {
        handshake_give_up(
            lane,
            FAIL(QS_PEER_RESTARTED, "%s restarted and lost its state; start the work again", name));
    } else {
        handshake_give_up(
            lane, FAIL(QS_PEER_CLOSED, "%s closed or gave up on this side; connect again", name));
    }
}

static void take_welcome(struct lane *lane, const struct frame *welcome)
{
    struct peer *peer = lane->peer;
    struct association *association = &peer->association;

    if (!proof_holds(lane, welcome)) {
        handshake_give_up(lane, fail_key(lane, FRAME_KEYED));
        return;
    }
    if (peer->state == PEER_CONNECTING) {
        association->epoch = welcome->welcome.epoch;
        association->remote_worker = welcome->welcome.worker;
        peer_establish(peer);
    } else if (association->epoch != welcome->welcome.epoch) {
        take_unknown_association(lane, welcome->welcome.worker);
        return;
    }
    lane->is_direct = welcome->flags & FRAME_DIRECT;
    credit_raise_limit(peer, welcome->welcome.limit);
    peer_note_clock(peer, welcome->welcome.clock_ns);
    lane_join(lane, peer, lane->place);
}

static void take_no_room(struct lane *lane)
{
    char text[ENDPOINT_TEXT_BYTES];

    peer_be_patient(lane->peer);
    lane_fail(lane, FAIL(QS_AGAIN, "%s has no room for another peer%s now; wait, or see its log",
                         remote_name(lane, text),
                         lane->peer->name ? ", or for another of this name," : ""));
}

static void take_reject(struct lane *lane, const struct frame *frame)
{
    if (frame->reject.magic != WIRE_MAGIC)
        lane_violation(lane, "a wrong greeting");
    else if (frame->status == QS_INCOMPATIBLE)
        handshake_give_up(lane, fail_version(lane, frame->reject.version));
    else if (frame->status == QS_REFUSED)
        handshake_give_up(lane, fail_key(lane, frame->flags));
    else if (frame->status == QS_STALE)
        take_unknown_association(lane, frame->reject.worker);
    else
        take_no_room(lane);
}

NOINLINE void handshake_input(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    if (lane->suspect)
        scout_take_answer(lane, frame->type == FRAME_REJECT ? frame->reject.worker : 0);
    else if (frame->type == FRAME_REJECT && lane->peer)
        take_reject(lane, frame);
    else if (frame->type != lane->expected)
        lane_violation(lane, "a handshake out of turn");
    else if (lane->peer)
        (frame->type == FRAME_CHALLENGE ? take_challenge_in_turn : take_welcome)(lane, frame);
    else if (frame->type == FRAME_HELLO)
        take_hello(lane, frame);
    else
        take_join(lane, frame, payload);
}
