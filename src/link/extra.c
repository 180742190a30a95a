/*
 * The lanes that the side that connects opens by itself, to the other's RDMA ports. A *better* lane
 * stands in for a main one that has fallen back to TCP. *Wide* lanes, one to each port, are opened
 * when traffic strains a lane, and liveness.c closes them when they are idle. The failure of any of
 * these says nothing about the peer.
 */
#include "link/private.h"

#include <stdlib.h>

/* These are in lane timeouts. The first outlasts rdma_cm's resend of a lost request, at 4.3 s. */
#define PATIENCE 5
#define LONGEST_PAUSE 64
#define LONGEST_KEEP 64

struct attempts {
    uint32_t failures; /* In a row. */
    uint64_t next_ns;
};

struct extras {
    struct lane_set *set;
    union ip_address ports[QS_MAX_LANES]; /* For each slot. The family is zero if it has none. */
    struct attempts better[QS_MAX_LANES];
    struct attempts wide[QS_MAX_LANES];
    struct timer timer;
    uint64_t keep_ns;
    bool has_worked;      /* Some lane on RDMA has. */
    bool has_been_narrow; /* A wide lane has closed since the last time that some were opened. */
};

static bool has_port(const struct extras *extras, size_t index)
{
    return extras->ports[index].any.sa_family != AF_UNSPEC;
}

/* A path that has never worked is tried seldom. It may not exist. */
static void back_off(struct extras *extras, struct attempts *attempts)
{
    qs_worker *worker = extras->set->worker;
    uint64_t timeout_ns = worker->options.lane_timeout_ns;
    bool is_urgent = extras->has_worked && attempts < extras->wide;
    uint64_t pause_ns = min_u64(timeout_ns / 64 << min_u64(attempts->failures++, 12),
                                is_urgent ? timeout_ns : LONGEST_PAUSE * timeout_ns);

    attempts->next_ns = os_now_ns() + pause_ns / 2 + secrets_random(worker) % (pause_ns / 2);
}

static void open_lane(struct extras *extras, size_t index, enum lane_role role, size_t port,
                      uint32_t turn)
{
    struct lane_set *set = extras->set;
    struct endpoint endpoint = endpoint_at(QS_TRANSPORT_RDMA, &extras->ports[port]);
    struct failure failure;

    endpoint.is_wide = role == ROLE_WIDE;
    endpoint.is_rail = !set->slots[port].dial || dial_takes_any(set->slots[port].dial);
    endpoint.turn = (uint8_t)(port + turn);
    if (!lane_dial_into(set, &set->slots[index], role, &endpoint,
                        PATIENCE * set->worker->options.lane_timeout_ns, &failure))
        back_off(extras, role == ROLE_WIDE ? &extras->wide[index] : &extras->better[index]);
}

/* Each try goes to the next port, and each round of them leaves by another. */
static void open_better(struct extras *extras, size_t index)
{
    size_t ports[QS_MAX_LANES] = {0};
    uint32_t count = 0;

    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        ports[count] = (index + i) % QS_MAX_LANES;
        count += has_port(extras, ports[count]);
    }
    uint32_t failures = extras->better[index].failures;
    if (count > 0)
        open_lane(extras, index, ROLE_BETTER, ports[failures % count], failures / count);
}

static bool needs_better(const struct lane_slot *slot)
{
    const struct lane *main = slot->lanes[ROLE_MAIN];

    return slot->dial && dial_takes_any(slot->dial) && !slot->lanes[ROLE_BETTER] && main &&
           main->state == LANE_READY && main->transport->kind == QS_TRANSPORT_TCP;
}

static void review(struct timer *timer)
{
    struct extras *extras = CONTAINER_OF(timer, struct extras, timer);
    qs_worker *worker = extras->set->worker;
    uint64_t next_ns = QS_FOREVER;

    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        if (needs_better(&extras->set->slots[i]) && extras->better[i].next_ns <= worker->now_ns)
            open_better(extras, i);
        if (needs_better(&extras->set->slots[i]))
            next_ns = min_u64(next_ns, extras->better[i].next_ns);
    }
    if (next_ns != QS_FOREVER)
        timer_set(&worker->timers, timer, next_ns, review);
}

/* A port takes its own address's slot if that has none, and otherwise one that has no address. */
static void add_port(struct extras *extras, size_t own, const union ip_address *port)
{
    size_t index = has_port(extras, own) ? QS_MAX_LANES : own;

    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        if (ip_shares_prefix(&extras->ports[i], port, IP_ALL_BITS))
            return;
        if (index == QS_MAX_LANES && !has_port(extras, i) && !extras->set->slots[i].dial)
            index = i;
    }
    if (index < QS_MAX_LANES)
        extras->ports[index] = *port;
}

static struct extras *extras_of(struct lane_set *set)
{
    if (!set->extras) {
        set->extras = calloc(1, sizeof(*set->extras));
        if (set->extras)
            *set->extras = (struct extras){set, .keep_ns = set->worker->options.lane_timeout_ns};
    }
    return set->extras;
}

/* Behind a proxy or a tunnel only the address that was dialled is tried, so that none is bypassed.
 */
void extras_take_offer(struct lane *lane, const uint8_t *ports, unsigned count)
{
    size_t own = (size_t)(lane->slot - lane->set->slots);
    const union ip_address *dialled = &lane->channel->remote.ip;
    bool is_rdma = lane->transport->kind == QS_TRANSPORT_RDMA;
    bool chooses = dial_takes_any(lane->slot->dial) && count > 0 &&
                   !lane->worker->links->bars_rdma && lane->transport->kind != QS_TRANSPORT_SHM &&
                   !ip_is_loopback(dialled);
    struct extras *extras = is_rdma || chooses ? extras_of(lane->set) : NULL;

    if (!extras)
        return;
    if (is_rdma || !lane->is_direct)
        add_port(extras, own, dialled);
    for (size_t i = 0; chooses && lane->is_direct && i < count; i++) {
        union ip_address port = ip_decode(ports + i * IP_WIRE_BYTES);
        if (!ip_is_wildcard(&port))
            add_port(extras, own, &port);
    }
    extras_note(lane, NEWS_READY);
}

void extras_note(struct lane *lane, enum lane_news news)
{
    struct extras *extras = lane->set->extras;
    size_t index = (size_t)(lane->slot - lane->set->slots);

    if (!extras)
        return;
    struct attempts *attempts =
        lane->role == ROLE_WIDE ? &extras->wide[index] : &extras->better[index];
    extras->has_worked |= news == NEWS_READY && lane->transport->kind == QS_TRANSPORT_RDMA;
    extras->has_been_narrow |= news == NEWS_CLOSED && lane->role == ROLE_WIDE;
    if (news == NEWS_READY)
        *attempts = (struct attempts){0};
    else if (lane->role == ROLE_BETTER || (lane->role == ROLE_WIDE && news == NEWS_FAILED))
        back_off(extras, attempts);
    timer_set(&lane->worker->timers, &extras->timer, 0, review);
}

/* A peer whose heavy traffic comes back keeps its wide lanes for longer each time. */
void extras_widen(struct lane_set *set)
{
    struct extras *extras = set->extras;

    if (!extras)
        return;
    if (extras->has_been_narrow)
        extras->keep_ns =
            min_u64(4 * extras->keep_ns, LONGEST_KEEP * set->worker->options.lane_timeout_ns);
    extras->has_been_narrow = false;
    for (size_t i = 0; i < QS_MAX_LANES; i++) {
        if (has_port(extras, i) && !set->slots[i].lanes[ROLE_WIDE] &&
            extras->wide[i].next_ns <= set->worker->now_ns)
            open_lane(extras, i, ROLE_WIDE, i, extras->wide[i].failures);
    }
}

uint64_t extras_keep_ns(const struct lane_set *set)
{
    return set->extras ? set->extras->keep_ns : 0;
}

void extras_stop(struct lane_set *set)
{
    if (set->extras)
        timer_clear(&set->worker->timers, &set->extras->timer);
    free(set->extras);
    set->extras = NULL;
}
