/*
 * Credit for unmatched messages: a count of them, and bytes of their payloads. Each peer has a
 * small floor, and borrows a share of the worker's budget on top. What it holds unmatched here,
 * plus what it may still send, never passes the two together.
 */
#include "peer/private.h"

#define RECLAIM_AFTER_NS (100 * QS_MS)
#define RECLAIMS_AT_ONCE 4
#define STARVED_AT_ONCE 64

/* One of the two currencies. */
struct account {
    uint64_t floor;
    uint64_t peer_most;
    uint64_t budget;
    uint64_t held;
    uint64_t arrived;
    uint64_t told;
    uint64_t *lent;
    uint64_t *share;
    uint64_t *granted;
    uint64_t *low_water;
};

/*
 * No peer gets more than half of what is free, so a greedy one leaves room for the rest. Peers that
 * have sent nothing draw only on the first half of the budget, so idle ones cannot hoard it all.
 */
static uint64_t share_for(const struct account *account, enum credit_demand demand)
{
    uint64_t free = account->budget - (*account->lent - *account->share);
    uint64_t half = account->budget / 2;

    if (demand == CREDIT_SAME)
        return *account->share;
    if (demand == CREDIT_FIRST)
        return free > half ? (free - half) / 8 : 0;
    return demand == CREDIT_ACTIVE ? free / 2 : 0;
}

/* Returns whether the sender should hear of it now. */
static bool refresh_account(const struct account *account, enum credit_demand demand, bool open)
{
    uint64_t promised = account->held + (*account->granted - account->arrived);
    uint64_t share = min_u64(share_for(account, demand), account->peer_most - account->floor);
    uint64_t window = max_u64(account->floor + share, promised);

    *account->lent += window - account->floor - *account->share;
    *account->share = window - account->floor;
    *account->low_water = window / 2;
    if (open)
        *account->granted += window - promised;
    uint64_t news = *account->granted - account->told;
    return news > 0 && (news >= window / 4 || account->told <= account->arrived);
}

static void reclaim_from_idle_peers(qs_worker *worker)
{
    for (int i = 0; i < RECLAIMS_AT_ONCE; i++) {
        struct peer *holder =
            LIST_FIRST(&worker->peers->credit_holders, struct peer, credit.holder);

        if (!holder || worker->now_ns - holder->credit.used_ns < RECLAIM_AFTER_NS)
            return;
        list_move_to_end(&worker->peers->credit_holders, &holder->credit.holder);
        holder->credit.used_ns = worker->now_ns;
        holder->association.reclaim_due = true;
        association_ack_now(holder);
    }
}

/* A peer with no credit sends nothing that would make this side look again. */
static void retry_starved(struct timer *timer)
{
    qs_worker *worker = CONTAINER_OF(timer, struct peers, starved_timer)->worker;

    for (int i = 0; i < STARVED_AT_ONCE && !list_empty(&worker->peers->starved_peers); i++) {
        struct peer *peer = LIST_FIRST(&worker->peers->starved_peers, struct peer, credit.starved);

        if (credit_refresh(peer, CREDIT_ACTIVE))
            association_ack_now(peer);
    }
    if (!list_empty(&worker->peers->starved_peers))
        timer_set(&worker->timers, timer, worker->now_ns + RECLAIM_AFTER_NS, retry_starved);
}

static void note_starved(struct peer *peer, bool starved)
{
    qs_worker *worker = peer->worker;

    list_remove_if_linked(&peer->credit.starved);
    if (!starved)
        return;
    list_append(&worker->peers->starved_peers, &peer->credit.starved);
    if (!timer_is_set(&worker->peers->starved_timer))
        timer_set(&worker->timers, &worker->peers->starved_timer, worker->now_ns + RECLAIM_AFTER_NS,
                  retry_starved);
}

bool credit_refresh(struct peer *peer, enum credit_demand demand)
{
    qs_worker *worker = peer->worker;
    const qs_worker_options *options = &worker->options;
    struct association *mine = &peer->association;
    bool open = mine->id != 0;
    struct account count = {CREDIT_FLOOR_COUNT,         options->peer_unexpected_count,
                            options->unexpected_count,  peer->credit.held.count,
                            mine->arrived.count,        mine->told.count,
                            &worker->peers->lent.count, &peer->credit.share.count,
                            &mine->granted.count,       &mine->low_water.count};
    struct account bytes = {CREDIT_FLOOR_BYTES,         options->peer_unexpected_bytes,
                            options->unexpected_bytes,  peer->credit.held.bytes,
                            mine->arrived.bytes,        mine->told.bytes,
                            &worker->peers->lent.bytes, &peer->credit.share.bytes,
                            &mine->granted.bytes,       &mine->low_water.bytes};
    bool urgent = refresh_account(&count, demand, open);

    urgent |= refresh_account(&bytes, demand, open);
    mine->arrived_at_refresh = mine->arrived.count;
    note_starved(peer, open && mine->granted.count == mine->arrived.count &&
                           count.floor + peer->credit.share.count < count.peer_most);
    bool holds_a_share = open && (peer->credit.share.count || peer->credit.share.bytes);
    if (demand == CREDIT_ACTIVE || !holds_a_share)
        list_remove_if_linked(&peer->credit.holder);
    if (demand == CREDIT_ACTIVE && (count.floor + peer->credit.share.count < count.peer_most ||
                                    bytes.floor + peer->credit.share.bytes < bytes.peer_most))
        reclaim_from_idle_peers(worker);
    if (holds_a_share && !is_linked(&peer->credit.holder)) {
        peer->credit.used_ns = worker->now_ns;
        list_append(&worker->peers->credit_holders, &peer->credit.holder);
    }
    return urgent;
}

void credit_raise_limit(struct peer *peer, struct credit limit)
{
    struct credit *known = &peer->association.limit;

    known->count = max_u64(known->count, limit.count);
    known->bytes = max_u64(known->bytes, limit.bytes);
}

static uint64_t beyond_floor(uint64_t limit, uint64_t used, uint64_t floor)
{
    return limit - used > floor ? limit - used - floor : 0;
}

void credit_forfeit(struct peer *peer)
{
    struct association *mine = &peer->association;
    struct credit unused = {beyond_floor(mine->limit.count, mine->used.count, CREDIT_FLOOR_COUNT),
                            beyond_floor(mine->limit.bytes, mine->used.bytes, CREDIT_FLOOR_BYTES)};

    mine->used.count += unused.count;
    mine->used.bytes += unused.bytes;
    association_send(peer, &(struct frame){.type = FRAME_FORFEIT, .forfeit = unused});
}

bool credit_take(struct peer *peer, struct credit amount)
{
    struct association *mine = &peer->association;

    if (UNLIKELY(amount.count > mine->granted.count - mine->arrived.count ||
                 amount.bytes > mine->granted.bytes - mine->arrived.bytes))
        return false;
    mine->arrived.count += amount.count;
    mine->arrived.bytes += amount.bytes;
    return true;
}

void credit_hold(struct peer *peer, uint64_t payload_size, bool is_urgent)
{
    peer->credit.urgent_held += is_urgent;
    peer->credit.held.count += !is_urgent;
    peer->credit.held.bytes += wire_cost(payload_size);
}

void credit_release(struct peer *peer, uint64_t payload_size, bool is_urgent)
{
    peer->credit.urgent_held -= is_urgent;
    peer->credit.held.count -= !is_urgent;
    peer->credit.held.bytes -= wire_cost(payload_size);
    if (is_urgent || !peer_is_up(peer) || credit_is_low(&peer->association))
        peer_serve_soon(peer);
}
