#include "objects.h"

#define BIT(kind) (1U << (kind))

/* An atomic operation counts as both a read and a write. */
struct order_rules order_rules_of(uint64_t orders)
{
    static const uint64_t after[KINDS][KINDS] = {
        [KIND_READ] = {FI_ORDER_RAR | FI_ORDER_RMA_RAR, FI_ORDER_RAW | FI_ORDER_RMA_RAW,
                       FI_ORDER_RAR | FI_ORDER_RAW, FI_ORDER_RAS},
        [KIND_WRITE] = {FI_ORDER_WAR | FI_ORDER_RMA_WAR, FI_ORDER_WAW | FI_ORDER_RMA_WAW,
                        FI_ORDER_WAR | FI_ORDER_WAW, FI_ORDER_WAS},
        [KIND_ATOMIC] = {FI_ORDER_RAR | FI_ORDER_WAR, FI_ORDER_RAW | FI_ORDER_WAW, 0,
                         FI_ORDER_RAS | FI_ORDER_WAS},
        [KIND_SEND] = {FI_ORDER_SAR, FI_ORDER_SAW, FI_ORDER_SAR | FI_ORDER_SAW, 0},
    };
    struct order_rules rules = {{0}};

    for (unsigned later = 0; later < KINDS; later++) {
        for (unsigned earlier = 0; earlier < KINDS; earlier++) {
            if (orders & after[later][earlier])
                rules.follows[later] |= (uint8_t)BIT(earlier);
        }
    }
    return rules;
}

void order_init(struct order *order, const struct order_rules *rules)
{
    *order = (struct order){.rules = rules};
    TAILQ_INIT(&order->retries);
    TAILQ_INIT(&order->held);
}

static struct order *order_of(const struct request *request)
{
    return &request->outgoing.target->order;
}

/*
 * An atomic operation leaves the library's order while it asks for its key. So several run at once
 * only with one grant, which either works for all of them or fails them all in turn.
 */
static bool may_start(const struct order *order, const struct request *request)
{
    enum kind own = request->outgoing.kind;

    for (unsigned kind = 0; kind < KIND_SEND; kind++) {
        if (order->running[kind] > 0 && (order->rules->follows[own] & BIT(kind)))
            return false;
    }
    if (own != KIND_ATOMIC || order->running[KIND_ATOMIC] == 0)
        return true;
    const struct known_key *known = order->takes_atomics ? access_find_key(request) : NULL;
    return known &&
           memcmp(known->remote.token, order->atomic_grant.token, sizeof(known->remote.token)) == 0;
}

void order_note_atomic(struct request *request, const qs_remote *grant)
{
    struct order *order = order_of(request);

    order->takes_atomics = grant != NULL;
    if (grant)
        order->atomic_grant = *grant;
}

static qs_status start(struct order *order, struct request *request)
{
    enum kind kind = request->outgoing.kind;

    if (kind == KIND_SEND) {
        order->sends++;
        return send_issue(request);
    }
    order->running[kind]++;
    qs_status status = access_issue(request);
    order->running[kind] -= status != QS_OK;
    return status;
}

static void hold(struct requests *list, struct request *request)
{
    request->op.id = 0;
    request->held_in = list;
    TAILQ_INSERT_TAIL(list, request, held_link);
}

static void unhold(struct request *request)
{
    TAILQ_REMOVE(request->held_in, request, held_link);
    request->held_in = NULL;
}

static struct request *next_held(const struct order *order)
{
    return TAILQ_EMPTY(&order->retries) ? TAILQ_FIRST(&order->held) : TAILQ_FIRST(&order->retries);
}

OUT_OF_LINE int order_submit(struct request *request)
{
    struct order *order = order_of(request);
    uint64_t timeout_ns = request->endpoint->domain->parameters.timeout_ns;

    /* What it waits for has an earlier deadline, so it starts in time to meet its own. */
    request->outgoing.deadline_ns = timeout_ns == QS_FOREVER ? 0 : qs_now_ns() + timeout_ns;
    if (!next_held(order) && may_start(order, request))
        return request_started(request, start(order, request));
    hold(&order->held, request);
    return 0;
}

static void release(struct order *order)
{
    struct request *request = NULL;

    while ((request = next_held(order)) && may_start(order, request)) {
        unhold(request);
        qs_status status = start(order, request);
        if (status != QS_OK)
            request_finish(request, status, qs_last_error());
    }
}

/* Otherwise each held request would wait out the peer timeout in its turn. */
static bool has_lost_peer(qs_status status)
{
    return status == QS_UNREACHABLE || status == QS_PEER_CLOSED || status == QS_PEER_RESTARTED;
}

void order_finish(struct request *request, qs_status status, const char *detail)
{
    struct order *order = order_of(request);

    order->running[request->outgoing.kind]--;
    request_finish(request, status, detail);
    while (has_lost_peer(status) && (request = next_held(order))) {
        unhold(request);
        request_finish(request, status, detail);
    }
    release(order);
}

void order_retry(struct request *request)
{
    struct order *order = order_of(request);

    if (request->outgoing.kind == KIND_ATOMIC)
        order_note_atomic(request, NULL);
    order->running[request->outgoing.kind]--;
    hold(&order->retries, request);
    release(order);
}

/* Something is still running, whose end starts the rest. */
void order_cancel(struct request *request)
{
    unhold(request);
    request_finish(request, QS_CANCELLED, NULL);
}
