/* Keeping one address connected: looking it up, choosing a transport, and trying again. */
#include "link/private.h"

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
    struct thread_job job;
    struct dial *dial; /* NULL if it no longer wants the answer. */
    struct address address;
    union ip_address ips[MAX_IPS];
    unsigned count;
    const char *why;
};

struct dial {
    struct lane_set *set;
    struct lane_slot *slot;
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
    bool met_silence;     /* In this one, on the transport that last worked. */
    struct error_text *passed_over[LAST_TRANSPORT + 1];
    struct error_text *choice;
};

static void start_round(struct timer *timer);

void lane_set_open(struct lane_set *set, qs_worker *worker, bool dials)
{
    *set = (struct lane_set){.worker = worker, .dials = dials};
    list_init(&set->all);
}

qs_status dials_create(struct lane_set *set, const struct address *addresses, unsigned count)
{
    const char *why = NULL;

    for (unsigned i = 0; i < count; i++) {
        bool named = addresses[i].transport == QS_TRANSPORT_SHM;
        if (!named && addresses[i].port == 0)
            return FAIL(QS_BAD_ADDRESS, "port 0 is only for listening; give the listener's port");
        struct dial *dial = malloc(sizeof(*dial));
        if (!dial)
            return fail_with(QS_NO_RESOURCES);
        *dial = (struct dial){.set = set, .slot = &set->slots[i], .address = addresses[i]};
        dial->ip_count = named ? 1 : os_resolve(addresses[i].host, true, dial->ips, MAX_IPS, &why);
        dial->numeric = dial->ip_count > 0;
        set->slots[i].dial = dial;
    }
    return QS_OK;
}

static void set_timer(struct dial *dial, uint64_t pause_ns, timer_function *fire)
{
    timer_set(&dial->set->worker->timers, &dial->timer, os_now_ns() + pause_ns, fire);
}

void dials_start(struct lane_set *set)
{
    set->dials = true;
    for (struct lane_slot *slot = set->slots; slot < set->slots + QS_MAX_LANES && slot->dial;
         slot++) {
        slot->dial->failed_rounds = slot->dial->timeouts = 0;
        slot->dial->settled = QS_TRANSPORT_NONE;
        slot->dial->was_refused = false;
        set_timer(slot->dial, 0, start_round);
    }
    worker_tick_soon(set->worker);
}

static bool all_were_refused(const struct lane_set *set)
{
    for (size_t i = 0; i < QS_MAX_LANES && set->slots[i].dial; i++) {
        if (!set->slots[i].dial->was_refused)
            return false;
    }
    return true;
}

/* If such a try is under way it is left to finish, or steady callers would never get a verdict. */
void dials_hurry(struct lane_set *set)
{
    if (!all_were_refused(set))
        return;
    for (size_t i = 0; i < QS_MAX_LANES && set->slots[i].dial; i++) {
        struct dial *dial = set->slots[i].dial;

        dial->was_refused = false;
        if (timer_is_set(&dial->timer))
            set_timer(dial, 0, start_round);
    }
    worker_tick_soon(set->worker);
}

void dials_stop(struct lane_set *set, bool yields)
{
    set->dials &= !yields;
    extras_stop(set);
    for (size_t i = 0; i < QS_MAX_LANES && set->slots[i].dial; i++) {
        struct dial *dial = set->slots[i].dial;

        timer_clear(&set->worker->timers, &dial->timer);
        if (dial->lookup)
            dial->lookup->dial = NULL;
        dial->lookup = NULL;
    }
}

static void forget_passed_over(struct dial *dial)
{
    for (size_t i = 0; i < COUNT_OF(dial->passed_over); i++)
        error_text_replace(&dial->passed_over[i], NULL);
}

void dials_destroy(struct lane_set *set)
{
    dials_stop(set, false);
    error_text_replace(&set->last_failure, NULL);
    for (size_t i = 0; i < QS_MAX_LANES && set->slots[i].dial; i++) {
        forget_passed_over(set->slots[i].dial);
        error_text_replace(&set->slots[i].dial->choice, NULL);
        free(set->slots[i].dial);
        set->slots[i].dial = NULL;
    }
}

static bool all_are_hopeless(const struct lane_set *set)
{
    for (size_t i = 0; i < QS_MAX_LANES && set->slots[i].dial; i++) {
        if (!set->slots[i].dial->hopeless)
            return false;
    }
    return true;
}

/* Every candidate has failed, the last with this status and text. */
static void end_round(struct dial *dial, qs_status status, const char *text)
{
    struct lane_set *set = dial->set;
    bool lasting = status == QS_NO_ADDRESS || status == QS_NO_DEVICE || status == QS_NO_RESOURCES;
    uint64_t timeout_ns = set->worker->options.lane_timeout_ns;
    /* A try that finds no usable device can cost a queue pair, and needs an operator to mend it. */
    uint64_t longest_ns = status == QS_NO_DEVICE ? 2 * timeout_ns : timeout_ns / 4;
    uint64_t pause_ns = min_u64(FIRST_PAUSE_NS << min_u64(dial->failed_rounds++, 30), longest_ns);
    const struct failure *failure = FAILURE(status, "%s", text);

    error_text_replace(&set->last_failure, error_text_new(text));
    dial->hopeless = lasting ? status : QS_OK;
    dial->was_refused = status == QS_PEER_CLOSED && !dial->met_silence;
    set_timer(dial, pause_ns / 2 + secrets_random(set->worker) % pause_ns, start_round);
    enum dial_verdict verdict = all_are_hopeless(set) ? DIAL_HOPELESS : DIAL_SILENT;
    if (dial->was_refused)
        verdict = all_were_refused(set) ? DIAL_ALL_REFUSED : DIAL_SOME_REFUSED;
    set->worker->links->handlers->dial_failed(set, failure, verdict);
}

static bool is_established(const struct dial *dial)
{
    return dial->set->worker->links->handlers->is_established(dial->set);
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

static void note_failure(struct dial *dial, const struct failure *failure)
{
    if (!dial->passed_over[dial->trying])
        dial->passed_over[dial->trying] = error_text_new(failure->text);
}

bool dial_takes_any(const struct dial *dial)
{
    return dial->address.transport == QS_TRANSPORT_NONE;
}

/* Just after its RDMA lane was lost, traffic is waiting. A better lane will bring it back from TCP.
 */
static uint64_t patience_ns(const struct dial *dial)
{
    uint64_t timeout_ns = dial->set->worker->options.lane_timeout_ns;

    if (dial_takes_any(dial) && dial->trying == QS_TRANSPORT_RDMA &&
        dial->settled != QS_TRANSPORT_NONE && dial->failed_rounds <= 1)
        return timeout_ns / 4;
    return timeout_ns * min_u64(2 + (uint64_t)dial->timeouts, MAX_PATIENCE);
}

/* The failure is from the candidate before. */
static void try_candidates(struct dial *dial, struct failure failure)
{
    struct endpoint endpoint;

    for (; dial->candidate < ROUTES * dial->ip_count; dial->candidate++) {
        if (!candidate_endpoint(dial, &endpoint))
            continue;
        dial->trying = endpoint.transport;
        endpoint.turn = (uint8_t)(dial->slot - dial->set->slots + dial->failed_rounds);
        if (lane_dial_into(dial->set, dial->slot, ROLE_MAIN, &endpoint, patience_ns(dial),
                           &failure))
            return;
        note_failure(dial, &failure);
    }
    end_round(dial, failure.status, failure.text);
}

static void look_up(struct thread_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);

    lookup->count = os_resolve(lookup->address.host, false, lookup->ips, MAX_IPS, &lookup->why);
}

static void looked_up(struct thread_job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    struct dial *dial = lookup->dial;

    if (dial) {
        dial->lookup = NULL;
        /* An association knows its worker wherever it finds it, so there an old answer is safe. */
        if (lookup->count > 0 || !is_established(dial)) {
            memcpy(dial->ips, lookup->ips, sizeof(dial->ips));
            dial->ip_count = lookup->count;
        }
        try_candidates(dial, *FAILURE(QS_NO_ADDRESS, "cannot find the host %s: %s; check its name",
                                      dial->address.host, lookup->why));
    }
    free(lookup);
}

static void start_round(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, timer);

    dial->candidate = 0;
    dial->met_silence = false;
    forget_passed_over(dial);
    /* A new association goes where the name leads now: another may have its old address. */
    if (dial->numeric || (is_established(dial) && dial->ip_count > 0 && dial->failed_rounds < 2)) {
        try_candidates(dial, *FAILURE_OF_STATUS(QS_UNREACHABLE));
        return;
    }
    dial->lookup = malloc(sizeof(*dial->lookup));
    if (!dial->lookup) {
        end_round(dial, QS_NO_RESOURCES, qs_status_text(QS_NO_RESOURCES));
        return;
    }
    *dial->lookup = (struct lookup){.dial = dial, .address = dial->address};
    worker_offload(dial->set->worker, &dial->lookup->job, look_up, looked_up, false);
}

/* Silence is no reason to leave a process on this very machine. */
static bool may_fall_back(const struct dial *dial, qs_status status)
{
    return status != QS_AGAIN &&
           (status != QS_TIMED_OUT || dial->trying != QS_TRANSPORT_SHM || !dial_takes_any(dial));
}

void dial_failed(struct dial *dial, const struct failure *failure, bool was_ready)
{
    dial->timeouts += failure->status == QS_TIMED_OUT;
    dial->met_silence |= failure->status == QS_TIMED_OUT && dial->trying == dial->settled &&
                         dial->trying == QS_TRANSPORT_RDMA;
    if (was_ready || !may_fall_back(dial, failure->status)) {
        end_round(dial, QS_UNREACHABLE, failure->text);
        return;
    }
    note_failure(dial, failure);
    dial->candidate++;
    try_candidates(dial, *failure);
}

/* The part of a sentence before its cure. */
static int cause_length(const struct error_text *text)
{
    return (int)strcspn(error_text_of(text), ";");
}

void dial_succeeded(struct dial *dial)
{
    char choice[QS_TEXT_BYTES];
    const struct error_text *rdma = dial->passed_over[QS_TRANSPORT_RDMA];
    const char *shm = dial->passed_over[QS_TRANSPORT_SHM]
                          ? "the listener here is another user's, or offers none"
                          : "the host is another machine";

    dial->failed_rounds = dial->timeouts = 0;
    dial->hopeless = QS_OK;
    dial->was_refused = false;
    dial->settled = dial->trying;
    error_text_replace(&dial->choice, NULL);
    if (dial->address.transport == QS_TRANSPORT_NONE && dial->trying != QS_TRANSPORT_SHM) {
        (void)snprintf(choice, sizeof(choice), "not shm: %s%s%.*s", shm,
                       dial->trying == QS_TRANSPORT_TCP ? "; not rdma: " : "",
                       dial->trying == QS_TRANSPORT_TCP ? cause_length(rdma) : 0,
                       error_text_of(rdma));
        dial->choice = error_text_new(choice);
    }
    forget_passed_over(dial);
}

void dial_choice(const struct lane_slot *slot, qs_transport in_use, char text[QS_TEXT_BYTES])
{
    const struct error_text *choice = slot->dial ? slot->dial->choice : NULL;

    (void)snprintf(text, QS_TEXT_BYTES, "%.*s",
                   in_use == QS_TRANSPORT_RDMA ? cause_length(choice) : QS_TEXT_BYTES - 1,
                   error_text_of(choice));
}
