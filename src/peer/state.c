/* A peer's states, and the calls that are safe from anywhere. */
#include "peer/private.h"

#define ILLEGAL PEER_STATES
/* clang-format off */
static const uint8_t peer_next[PEER_STATES][PEER_STEPS] = {
    /*                             ESTABLISHED   END          TOLD       NEEDED           CHOSEN         SPARED   EVICTED       CLOSE */
    [PEER_CONNECTING]          = {PEER_UP,      PEER_ENDING, ILLEGAL,   ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      PEER_CLOSING_UNCONNECTED},
    [PEER_CLOSING_UNCONNECTED] = {PEER_CLOSING, PEER_CLOSED, ILLEGAL,   ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      ILLEGAL},
    [PEER_UP]                  = {ILLEGAL,      PEER_ENDING, ILLEGAL,   ILLEGAL,         PEER_EVICTING, ILLEGAL, PEER_RESTING, PEER_CLOSING},
    [PEER_EVICTING]            = {ILLEGAL,      PEER_ENDING, ILLEGAL,   ILLEGAL,         ILLEGAL,       PEER_UP, ILLEGAL,      PEER_CLOSING},
    [PEER_CLOSING]             = {ILLEGAL,      PEER_CLOSED, ILLEGAL,   ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      ILLEGAL},
    [PEER_RESTING]             = {ILLEGAL,      PEER_ENDING, ILLEGAL,   PEER_CONNECTING, ILLEGAL,       ILLEGAL, ILLEGAL,      PEER_CLOSING_RESTED},
    [PEER_CLOSING_RESTED]      = {ILLEGAL,      PEER_CLOSED, ILLEGAL,   ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      ILLEGAL},
    [PEER_ENDING]              = {ILLEGAL,      PEER_ENDING, PEER_DOWN, ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      PEER_CLOSED},
    [PEER_DOWN]                = {ILLEGAL,      PEER_DOWN,   ILLEGAL,   PEER_CONNECTING, ILLEGAL,       ILLEGAL, PEER_ENDING,  PEER_CLOSED},
    [PEER_CLOSED]              = {ILLEGAL,      PEER_CLOSED, ILLEGAL,   ILLEGAL,         ILLEGAL,       ILLEGAL, ILLEGAL,      ILLEGAL},
};
/* clang-format on */

bool peer_step(struct peer *peer, enum peer_step step)
{
    uint8_t before = peer->state;

    assert(peer_next[before][step] != ILLEGAL);
    peer->state = peer_next[before][step];
    return peer->state != before;
}

struct peer *peer_lookup(const qs_worker *worker, uint64_t handle)
{
    struct peers *peers = worker->peers;

    if (UNLIKELY(!peers->last || peers->last->slot.handle != handle))
        peers->last = table_find(&peers->table, handle);
    return peers->last;
}

qs_status peer_find(const qs_worker *worker, qs_peer handle, struct peer **peer)
{
    if (UNLIKELY(!worker))
        return fail_null("the worker");
    *peer = peer_lookup(worker, handle.id);
    if (LIKELY(*peer))
        return QS_OK;
    if (handle.id == QS_ANY_PEER.id)
        return FAIL(QS_INVALID, "this call needs one peer; do not pass QS_ANY_PEER");
    return FAIL(QS_STALE, "that peer is closed or gone; stop using its handle");
}

COLD void peer_doom(struct peer *peer, const struct failure *failure)
{
    if (peer->ending.doomed || peer_has_ended(peer))
        return;
    peer->ending.doomed = failure->status;
    error_text_replace(&peer->ending.cause_detail, error_text_new(failure->text));
    peer_serve_soon(peer);
}

void peer_note_use(struct peer *peer)
{
    if (is_linked(&peer->eviction.candidate))
        list_move_to_end(&peer->worker->peers->evictable_peers, &peer->eviction.candidate);
}
