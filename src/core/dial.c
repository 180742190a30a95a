/* Keeping one address connected: looking it up, choosing a transport, and trying again. */
#include "core/lane.h"
#include "os/clock.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_IPS 4
#define FIRST_PAUSE_NS QS_MS
#define MAX_PATIENCE 8

/* What a HOST:PORT address tries for each of the host's addresses, best first. */
enum route {
    ROUTE_SHM,
    ROUTE_SHM_ANY_V4, /* A listener on a wildcard address is named after that. */
    ROUTE_SHM_ANY_V6,
    ROUTE_RDMA,
    ROUTE_TCP,
    ROUTES
};

struct lookup {
    struct os_job job;
    struct dial *dial; /* NULL if it no longer wants the answer. */
    struct address address;
    union ip_address ips[MAX_IPS];
    unsigned count;
    const char *why;
};

struct dial {
    struct peer *peer;
    struct place *place;
    struct address address;
    union ip_address ips[MAX_IPS];
    unsigned ip_count;
    bool numeric;
    struct lookup *lookup;
    struct timer timer;
    unsigned candidate; /* Counts through the routes, and within each through the addresses. */
    unsigned failed_rounds;
    unsigned timeouts;
    qs_transport trying;
    qs_transport settled; /* What last worked. */
    qs_status hopeless;   /* A failure that trying again is unlikely to cure. */
    bool was_refused;     /* In the last round. */
    struct note *passed_over[QS_TRANSPORT_TCP];
    struct note *choice;
};

static void start_round(struct timer *timer);

qs_status dials_create(struct peer *peer, const struct address *addresses, unsigned count)
{
    const char *why = NULL;

    for (unsigned i = 0; i < count; i++) {
        bool named = addresses[i].transport == QS_TRANSPORT_SHM;
        if (!named && addresses[i].port == 0)
            return FAIL(QS_BAD_ADDRESS, "port 0 is only for listening; give the listener's port");
        struct dial *dial = malloc(sizeof(*dial));
        if (!dial)
            return fail_with(QS_NO_RESOURCES);
        *dial = (struct dial){.peer = peer, .place = &peer->places[i], .address = addresses[i]};
        dial->ip_count = named ? 1 : os_resolve(addresses[i].host, true, dial->ips, MAX_IPS, &why);
        dial->numeric = dial->ip_count > 0;
        peer->places[i].dial = dial;
    }
    return QS_OK;
}

static void set_timer(struct dial *dial, uint64_t pause_ns, timer_function *fire)
{
    timer_set(&dial->peer->worker->host.timers, &dial->timer, os_now_ns() + pause_ns, fire);
}

void dials_start(struct peer *peer)
{
    struct secrets *secrets = &peer->worker->secrets;

    peer->dials = true;
    peer->association.id = secrets_random(secrets);
    peer->association.secret[0] = secrets_random(secrets);
    peer->association.secret[1] = secrets_random(secrets);
    credit_refresh(peer, CREDIT_FIRST);
    for (struct place *place = peer->places; place < peer->places + QS_MAX_LANES && place->dial;
         place++) {
        place->dial->failed_rounds = place->dial->timeouts = 0;
        place->dial->settled = QS_TRANSPORT_NONE;
        place->dial->was_refused = false;
        set_timer(place->dial, 0, start_round);
    }
    peer->worker->pacing.polls_to_tick = 1;
}

static bool all_were_refused(const struct peer *peer)
{
    for (size_t i = 0; i < QS_MAX_LANES && peer->places[i].dial; i++) {
        if (!peer->places[i].dial->was_refused)
            return false;
    }
    return true;
}

/* If such a try is under way it is left to finish, or steady callers would never get a verdict. */
void dials_hurry(struct peer *peer)
{
    if (!all_were_refused(peer))
        return;
    for (size_t i = 0; i < QS_MAX_LANES && peer->places[i].dial; i++) {
        struct dial *dial = peer->places[i].dial;

        dial->was_refused = false;
        if (timer_is_set(&dial->timer))
            set_timer(dial, 0, start_round);
    }
    peer->worker->pacing.polls_to_tick = 1;
}

void dials_stop(struct peer *peer)
{
    for (size_t i = 0; i < QS_MAX_LANES && peer->places[i].dial; i++) {
        struct dial *dial = peer->places[i].dial;

        timer_clear(&peer->worker->host.timers, &dial->timer);
        if (dial->lookup)
            dial->lookup->dial = NULL;
        dial->lookup = NULL;
    }
}

static void forget_passed_over(struct dial *dial)
{
    for (size_t i = 0; i < COUNT_OF(dial->passed_over); i++)
        note_replace(&dial->passed_over[i], NULL);
}

void dials_destroy(struct peer *peer)
{
    dials_stop(peer);
    for (size_t i = 0; i < QS_MAX_LANES && peer->places[i].dial; i++) {
        forget_passed_over(peer->places[i].dial);
        note_replace(&peer->places[i].dial->choice, NULL);
        free(peer->places[i].dial);
        peer->places[i].dial = NULL;
    }
}

static bool all_are_hopeless(const struct peer *peer)
{
    for (size_t i = 0; i < QS_MAX_LANES && peer->places[i].dial; i++) {
        if (!peer->places[i].dial->hopeless)
            return false;
    }
    return true;
}

/* Every candidate has failed, the last for the cause in qs_last_error(). */
static void end_round(struct dial *dial, qs_status status)
{
    struct peer *peer = dial->peer;
    bool lasting = status == QS_NO_ADDRESS || status == QS_NO_DEVICE || status == QS_NO_RESOURCES;
    uint64_t timeout_ns = peer->worker->host.options.lane_timeout_ns;
    /* A try that finds no usable device can cost a queue pair, and needs an operator to mend it. */
    uint64_t longest_ns = status == QS_NO_DEVICE ? 2 * timeout_ns : timeout_ns / 4;
    uint64_t pause_ns = min_u64(FIRST_PAUSE_NS << min_u64(dial->failed_rounds++, 30), longest_ns);

    note_replace(&peer->last_failure, note_new(qs_last_error()));
    dial->hopeless = lasting ? status : QS_OK;
    dial->was_refused = status == QS_PEER_CLOSED;
    if (peer->connector && all_are_hopeless(peer)) {
        peer_end(peer, status);
        return;
    }
    set_timer(dial, pause_ns / 2 + secrets_random(&peer->worker->secrets) % pause_ns, start_round);
    if (!dial->was_refused)
        peer->is_refusing = false;
    else if (all_were_refused(peer))
        refusal_found(peer);
}

/* Returns false if the candidate does not apply to this address. */
static bool candidate_endpoint(struct dial *dial, struct endpoint *endpoint)
{
    enum route route = dial->candidate / dial->ip_count;
    union ip_address ip = dial->ips[dial->candidate % dial->ip_count];
    qs_transport transport = route == ROUTE_TCP ? QS_TRANSPORT_TCP : QS_TRANSPORT_RDMA;

    if (dial->address.transport == QS_TRANSPORT_SHM) {
        *endpoint = endpoint_named(dial->address.host);
        return route == ROUTE_SHM;
    }
    if (route < ROUTE_RDMA)
        transport = QS_TRANSPORT_SHM;
    if (dial->address.transport != QS_TRANSPORT_NONE && dial->address.transport != transport)
        return false;
    ip_set_port(&ip, dial->address.port);
    if (transport == QS_TRANSPORT_SHM && !os_address_is_local(&ip))
        return false;
    if (route == ROUTE_SHM_ANY_V4 && ip.any.sa_family != AF_INET)
        return false;
    if (route == ROUTE_SHM_ANY_V4 || route == ROUTE_SHM_ANY_V6) {
        ip = (union ip_address){.v6.sin6_family = route == ROUTE_SHM_ANY_V4 ? AF_INET : AF_INET6};
        ip_set_port(&ip, dial->address.port);
    }
    *endpoint = endpoint_at(transport, &ip);
    return true;
}

static void note_failure(struct dial *dial)
{
    if (dial->trying != QS_TRANSPORT_TCP && !dial->passed_over[dial->trying])
        dial->passed_over[dial->trying] = note_new(qs_last_error());
}

/* The status and qs_last_error() are from the candidate before. */
static void try_candidates(struct dial *dial, qs_status status)
{
    uint64_t patience_ns = dial->peer->worker->host.options.lane_timeout_ns *
                           min_u64(2 + (uint64_t)dial->timeouts, MAX_PATIENCE);
    struct endpoint endpoint;

    for (; dial->candidate < ROUTES * dial->ip_count; dial->candidate++) {
        if (!candidate_endpoint(dial, &endpoint))
            continue;
        dial->trying = endpoint.transport;
        status = lane_dial(dial->peer, dial->place, &endpoint, patience_ns);
        if (status == QS_OK)
            return;
        note_failure(dial);
    }
    end_round(dial, status);
}

static void look_up(struct os_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);

    lookup->count = os_resolve(lookup->address.host, false, lookup->ips, MAX_IPS, &lookup->why);
}

static void looked_up(struct os_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    struct dial *dial = lookup->dial;

    if (dial) {
        dial->lookup = NULL;
        /* An association knows its worker wherever it finds it, so there an old answer is safe. */
        if (lookup->count > 0 || dial->peer->state != PEER_UP) {
            memcpy(dial->ips, lookup->ips, sizeof(dial->ips));
            dial->ip_count = lookup->count;
        }
        try_candidates(dial, FAIL(QS_NO_ADDRESS, "cannot find the host %s: %s; check its name",
                                  dial->address.host, lookup->why));
    }
    free(lookup);
}

static void start_round(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, timer);

    dial->candidate = 0;
    forget_passed_over(dial);
    /* A new association goes where the name leads now: another may have its old address. */
    if (dial->numeric ||
        (dial->peer->state == PEER_UP && dial->ip_count > 0 && dial->failed_rounds < 2)) {
        try_candidates(dial, QS_UNREACHABLE);
        return;
    }
    dial->lookup = malloc(sizeof(*dial->lookup));
    if (!dial->lookup) {
        end_round(dial, fail_with(QS_NO_RESOURCES));
        return;
    }
    *dial->lookup = (struct lookup){.dial = dial, .address = dial->address};
    host_offload(&dial->peer->worker->host, &dial->lookup->job, look_up, looked_up);
}

/* Silence is no reason to leave a transport that has worked, or a process on this very machine. */
static bool may_fall_back(const struct dial *dial, qs_status status)
{
    if (status == QS_AGAIN)
        return false;
    if (dial->address.transport != QS_TRANSPORT_NONE || dial->trying == QS_TRANSPORT_TCP)
        return true;
    return status != QS_TIMED_OUT ||
           (dial->trying != dial->settled && dial->trying != QS_TRANSPORT_SHM);
}

void dial_failed(struct dial *dial, qs_status status, bool was_ready)
{
    dial->timeouts += status == QS_TIMED_OUT;
    if (was_ready || !may_fall_back(dial, status)) {
        end_round(dial, QS_UNREACHABLE);
        return;
    }
    note_failure(dial);
    dial->candidate++;
    try_candidates(dial, status);
}

/* The part of a sentence before its cure. */
static int cause_length(const struct note *note)
{
    return (int)strcspn(note_text(note), ";");
}

void dial_succeeded(struct dial *dial)
{
    char choice[QS_TEXT_BYTES];
    const struct note *rdma = dial->passed_over[QS_TRANSPORT_RDMA];
    const char *shm = dial->passed_over[QS_TRANSPORT_SHM]
                          ? "the listener here is another user's, or offers none"
                          : "the host is another machine";

    dial->failed_rounds = dial->timeouts = 0;
    dial->hopeless = QS_OK;
    dial->was_refused = false;
    dial->settled = dial->trying;
    note_replace(&dial->choice, NULL);
    if (dial->address.transport == QS_TRANSPORT_NONE && dial->trying != QS_TRANSPORT_SHM) {
        (void)snprintf(choice, sizeof(choice), "not shm: %s%s%.*s", shm,
                       dial->trying == QS_TRANSPORT_TCP ? "; not rdma: " : "",
                       dial->trying == QS_TRANSPORT_TCP ? cause_length(rdma) : 0, note_text(rdma));
        dial->choice = note_new(choice);
    }
    forget_passed_over(dial);
}

const char *dial_choice(const struct dial *dial)
{
    return dial ? note_text(dial->choice) : "";
}
