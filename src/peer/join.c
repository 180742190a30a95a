/*
 * The peers' part in a lane's handshake. A JOIN names an association, and carries its secret and
 * perhaps its sender's name. The side that listens finds or makes the peer for it.
 */
#include "peer/private.h"

/* The side that listens. */

static struct peer *find_association(const qs_worker *worker, uint64_t id)
{
    return MAP_FIND(&worker->peers->associations, id, 0, struct peer, identity.by_association);
}

/* A dialer's lanes start together, so the JOIN of a slow one can come after the end. */
static bool has_ended_lately(const qs_worker *worker, uint64_t id)
{
    for (size_t i = 0; i < ENDED_ASSOCIATIONS_KEPT; i++) {
        if (worker->peers->ended_associations[i] == id)
            return true;
    }
    return false;
}

/* Between named peers, it may be one that this side started. */
static struct peer *find_previous(const qs_worker *worker, uint64_t id, const char *name)
{
    struct peer *named = name_holder(worker, name);

    return named && peer_is_up(named) && named->association.id == id ? named
                                                                     : find_association(worker, id);
}

/* Writes of the dialer's last association must be fenced before those of its next can start. */
static qs_status end_previous(const struct lane *lane, const struct frame *join, const char *name,
                              struct failure *failure)
{
    struct peer *previous = find_previous(lane->worker, join->join.previous, name);

    if (!previous)
        return QS_OK;
    if (!secrets_equal(peer_is_up(previous) ? previous->association.secret
                                            : previous->identity.previous_secret,
                       join->join.previous_secret))
        return FAIL_INTO(failure, QS_REFUSED,
                         "it lacks the secret of the peer that it claims to replace");
    if (map_holds(&previous->eviction.making_room))
        peer_end(previous, FAILURE_OF_STATUS(QS_EVICTED)); /* Its goodbye was lost. */
    else
        peer_end(previous,
                 FAILURE(QS_UNREACHABLE,
                         "the peer gave up on this side and started afresh; check the network"));
    return list_empty(&previous->lanes.all)
               ? QS_OK
               : FAIL_INTO(failure, QS_AGAIN, "its old lanes are still closing");
}

/* A side that connects hears of such ends when it asks for its next lane. */
static void end_if_replaced(struct peer *peer, const struct frame *join)
{
    if (!peer_is_up(peer) || peer->primary)
        return;
    if (peer->association.remote_worker != join->join.worker)
        peer_end(peer, FAILURE_OF_STATUS(QS_PEER_RESTARTED));
    else if (!peer->lanes.dials && join->join.clock_ns > peer->association.joined_ns)
        peer_end(peer, FAILURE(QS_PEER_CLOSED,
                               "the peer closed unheard and started afresh; check the network"));
}

/*
 * Whether a peer of that name can take the association. When both sides connect at once, the one
 * with the higher id goes on, and the other gives way.
 */
static qs_status take_over(struct peer *peer, const struct frame *join, struct failure *failure)
{
    end_if_replaced(peer, join);
    if (peer->ending.doomed ||
        !(peer_is_connecting(peer) || peer->state == PEER_RESTING || peer->state == PEER_DOWN))
        return FAIL_INTO(failure, QS_AGAIN, "a peer named %s is here already",
                         peer->identity.name->text);
    if (peer_is_connecting(peer) && peer->worker->id > join->join.worker)
        return FAIL_INTO(failure, QS_BUSY, "this side is connecting to it too");
    peer_yield(peer);
    return QS_OK;
}

static qs_status make_peer(qs_worker *worker, const struct frame *join, const char *name,
                           struct peer **peer, struct failure *failure)
{
    bool is_another = *name && join->join.worker != worker->id;

    *peer = is_another ? name_holder(worker, name) : NULL;
    if (!*peer || (*peer)->eviction.has_departed) {
        qs_status status = eviction_find_room(worker, join->join.association, *peer, failure);
        if (status != QS_OK)
            return status;
    }
    if (*peer)
        return take_over(*peer, join, failure);
    *peer = peer_new(worker, false, PEER_CONNECTING);
    if (*peer && (!*name || name_give(*peer, name, is_another)))
        return QS_OK;
    if (*peer)
        peer_free(*peer);
    return FAIL_INTO(failure, QS_AGAIN, "%s", qs_status_text(QS_NO_RESOURCES));
}

static qs_status add_peer(struct lane *lane, const struct frame *join, const char *name,
                          struct peer **added, struct failure *failure)
{
    qs_worker *worker = lane->worker;
    struct peer *peer = NULL;
    qs_status status = !worker_is_stopped(worker)
                           ? end_previous(lane, join, name, failure)
                           : FAIL_INTO(failure, QS_AGAIN, "this worker is closing");

    if (status == QS_OK)
        status = make_peer(worker, join, name, &peer, failure);
    if (status != QS_OK)
        return status;
    peer->association.id = join->join.association;
    memcpy(peer->association.secret, join->join.secret, sizeof(peer->association.secret));
    peer->association.epoch = secrets_random(worker);
    peer->association.remote_worker = join->join.worker;
    peer->association.joined_ns = join->join.clock_ns;
    map_add(&worker->peers->associations, &peer->identity.by_association, join->join.association,
            0);
    credit_refresh(peer, CREDIT_FIRST);
    peer_establish(peer);
    *added = peer;
    return QS_OK;
}

static qs_status find_or_add_peer(struct lane *lane, const struct frame *join, const char *name,
                                  struct peer **peer, struct failure *failure)
{
    *peer = find_association(lane->worker, join->join.association);
    if (!*peer && !(join->flags & FRAME_RESUMING) &&
        !has_ended_lately(lane->worker, join->join.association))
        return add_peer(lane, join, name, peer, failure);
    if (!*peer || !peer_is_up(*peer))
        return FAIL_INTO(failure, QS_STALE, "its association has ended");
    if (!secrets_equal(join->join.secret, (*peer)->association.secret))
        return FAIL_INTO(failure, QS_REFUSED,
                         "it lacks the secret of the peer that it claims to be");
    if (join->join.lane <= (*peer)->identity.last_lanes[join->join.place])
        return FAIL_INTO(failure, QS_AGAIN, "a newer lane has overtaken it");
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

static void send_welcome(struct lane *lane, const struct peer *peer, bool is_direct)
{
    union ip_address ports[QS_MAX_LANES];
    unsigned count = lane->role == ROLE_MAIN && lane->transport->kind != QS_TRANSPORT_SHM
                         ? listening_ports(lane->worker, ports)
                         : 0;
    uint8_t payload[QS_MAX_LANES * IP_WIRE_BYTES];

    for (size_t i = 0; i < count; i++)
        ip_encode(&ports[i], payload + i * IP_WIRE_BYTES);
    handshake_send(lane,
                   &(struct frame){.type = FRAME_WELCOME,
                                   .flags = privacy_offer(lane) | (is_direct ? FRAME_DIRECT : 0),
                                   .payload_size = count * IP_WIRE_BYTES,
                                   .welcome = {.worker = lane->worker->id,
                                               .epoch = peer->association.epoch,
                                               .limit = peer->association.granted,
                                               .clock_ns = os_now_ns()}},
                   payload);
}

static void take_join(struct lane *lane, const struct frame *join, const uint8_t *payload)
{
    char name[QS_MAX_NAME_BYTES + 1];
    struct peer *peer = NULL;

    if (join->join.place >= (join->flags & FRAME_RESUMING ? LANE_PLACES : QS_MAX_LANES) ||
        join->join.association == 0 || !read_name(payload, join->payload_size, name)) {
        lane_violation(lane, "a malformed request to join");
        return;
    }
    struct failure failure;
    if (find_or_add_peer(lane, join, name, &peer, &failure) != QS_OK) {
        handshake_reject(lane, &failure);
        return;
    }
    struct lane_slot *slot = &peer->lanes.slots[join->join.place % QS_MAX_LANES];
    lane->role = (uint8_t)(join->join.place / QS_MAX_LANES);
    if (slot->lanes[lane->role])
        lane_fail(slot->lanes[lane->role],
                  FAILURE(QS_UNREACHABLE, "the peer replaced a lane; check the network"));
    peer->identity.last_lanes[join->join.place] = join->join.lane;
    credit_raise_limit(peer, join->join.limit);
    peer_note_clock(peer, join->join.clock_ns);
    bool is_direct = join->join.path == lane_path(lane);
    send_welcome(lane, peer, is_direct);
    handshake_finish(lane, join->flags, is_direct);
    if (lane_is_open(lane))
        lane_join(lane, &peer->lanes, slot, join->join.worker, is_direct);
    peer_lanes_changed(peer);
}

/* The side that connects. */

static void send_join(struct lane *lane)
{
    const char *own_name = lane_peer(lane)->identity.name ? listening_name(lane->worker) : NULL;
    const struct peer *peer = lane_peer(lane);
    const struct association *association = &peer->association;
    struct frame join = {.type = FRAME_JOIN,
                         .flags = privacy_offer(lane) | (peer_is_up(peer) ? FRAME_RESUMING : 0),
                         .payload_size = own_name ? (uint32_t)strlen(own_name) : 0,
                         .join = {.association = association->id,
                                  .secret = {association->secret[0], association->secret[1]},
                                  .previous = peer->identity.previous_association,
                                  .worker = lane->worker->id,
                                  .lane = lane->number,
                                  .place = lane_place(lane),
                                  .limit = association->granted,
                                  .clock_ns = os_now_ns(),
                                  .path = lane_path(lane)}};

    memcpy(join.join.previous_secret, peer->identity.previous_secret,
           sizeof(join.join.previous_secret));
    handshake_send(lane, &join, own_name);
}

/* Its JOIN would tell the other side that the association of a closing peer was over. */
void join_start(struct lane *lane)
{
    struct peer *peer = lane_peer(lane);

    if (!peer->identity.name || name_holder(peer->worker, peer->identity.name->text) == peer) {
        send_join(lane);
        return;
    }
    peer_be_patient(peer);
    lane_fail(lane,
              FAILURE(QS_AGAIN, "an earlier peer of that name is still closing; wait for it"));
}

static void take_unknown_association(struct lane *lane, uint64_t worker_id)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct peer *peer = lane_peer(lane);
    const char *name = endpoint_format(&lane->channel->remote, text);

    if (peer_is_connecting(peer)) {
        /* It ended before its WELCOME arrived, so nothing was sent in it. Start another. */
        LIST_FOR_EACH (other, &peer->lanes.all, struct lane, link)
            lane_stop(other, false);
        dials_stop(&peer->lanes, false);
        peer_dial(peer);
    } else if (worker_id != peer->association.remote_worker) {
        peer_lane_unusable(lane,
                           FAILURE(QS_PEER_RESTARTED,
                                   "%s restarted and lost its state; start the work again", name));
    } else {
        peer_lane_unusable(lane, FAILURE(QS_PEER_CLOSED,
                                         "%s closed or gave up on this side; connect again", name));
    }
}

static void take_welcome(struct lane *lane, const struct frame *welcome, const uint8_t *payload)
{
    struct peer *peer = lane_peer(lane);
    struct association *association = &peer->association;

    handshake_finish(lane, welcome->flags, welcome->flags & FRAME_DIRECT);
    if (!lane_is_open(lane))
        return;
    if (peer_is_connecting(peer)) {
        association->epoch = welcome->welcome.epoch;
        association->remote_worker = welcome->welcome.worker;
        peer_establish(peer);
    } else if (association->epoch != welcome->welcome.epoch) {
        take_unknown_association(lane, welcome->welcome.worker);
        return;
    }

    credit_raise_limit(peer, welcome->welcome.limit);
    peer_note_clock(peer, welcome->welcome.clock_ns);
    lane_join(lane, &peer->lanes, lane->slot, welcome->welcome.worker,
              welcome->flags & FRAME_DIRECT);
    if (lane->role == ROLE_MAIN)
        extras_take_offer(lane, payload, welcome->payload_size / IP_WIRE_BYTES);
    peer_lanes_changed(peer);
}

static void take_no_room(struct lane *lane)
{
    char text[ENDPOINT_TEXT_BYTES];

    peer_be_patient(lane_peer(lane));
    lane_fail(lane,
              FAILURE(QS_AGAIN, "%s has no room for another peer%s now; wait, or see its log",
                      endpoint_format(&lane->channel->remote, text),
                      lane_peer(lane)->identity.name ? ", or for another of this name," : ""));
}

NOINLINE void join_take(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    if (!handshake_take(lane, frame, payload))
        return;
    if (frame->type == FRAME_JOIN)
        take_join(lane, frame, payload);
    else if (frame->type == FRAME_WELCOME)
        take_welcome(lane, frame, payload);
    else if (frame->status == QS_STALE)
        take_unknown_association(lane, frame->reject.worker);
    else
        take_no_room(lane);
}
