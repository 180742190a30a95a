/*
 * Renewing a lease for as long as a visit that needs it lasts. That starts with the request, not
 * with the answer: on a slow link the answer can queue behind other blocks for a whole lifetime.
 */
#include "cache/visit.h"

#define RENEWALS_IN_LIFETIME 3

static uint64_t interval_ns(const struct pin *pin)
{
    return max_u64(pin->lifetime_ns / RENEWALS_IN_LIFETIME, QS_MS);
}

static uint64_t time_left_ns(const struct pin *pin)
{
    return pin->remote.expires_ns - min_u64(pin->remote.expires_ns, qs_now_ns());
}

/* A renewal that fails needs no care: the reads then fail, or have finished. */
static void send_renewal(const struct visit *visit, qs_op task)
{
    uint8_t order[ORDER_BYTES];

    order_encode(&(struct order){visit->pin->id, visit->job->lease_ns}, order);
    qs_call(visit->job->cache->worker, visit->pin->peer,
            &QS_CALL(.method = METHOD_RENEW, .body = order, .body_size = sizeof(order)),
            &QS_OP_OPTIONS(.timeout_ns = interval_ns(visit->pin) * RENEWALS_IN_LIFETIME,
                           .callback = ignore_completion, .task = task),
            NULL);
}

static qs_status renew_after(struct visit *visit, uint64_t delay_ns);

static void renewal_is_due(qs_worker *worker, const qs_event *event)
{
    struct visit *visit = event->user;

    (void)worker;
    if (renew_after(visit, interval_ns(visit->pin)) != QS_OK)
        return;
    visit->has_renewed = true;
    send_renewal(visit, visit->task);
}

static qs_status renew_after(struct visit *visit, uint64_t delay_ns)
{
    const qs_op_options timer = visit_part(visit, renewal_is_due, delay_ns);

    return qs_timer(visit->job->cache->worker, &timer, &visit->renewal_timer);
}

qs_status renewal_start(struct visit *visit)
{
    struct pin *pin = visit->pin;

    if (job_takes_lease(visit->job))
        pin->lifetime_ns = min_u64(visit->job->lease_ns, pin->node->longest_lease_ns);
    if (visit->job->kind != JOB_READ)
        return renew_after(visit, interval_ns(pin));
    /* Part of this lease's time has gone already. */
    return renew_after(
        visit, min_u64(interval_ns(pin), max_u64(time_left_ns(pin) / RENEWALS_IN_LIFETIME, 1)));
}

void renewal_note_grant(struct visit *visit)
{
    struct pin *pin = visit->pin;
    uint64_t granted_ns = time_left_ns(pin);

    /* A grant is always a little short, by the time that it took to export. */
    if (granted_ns >= pin->lifetime_ns - pin->lifetime_ns / 4)
        return;
    pin->lifetime_ns = pin->node->longest_lease_ns = granted_ns;
    if (visit->job->kind == JOB_FETCH)
        qs_cancel(visit->job->cache->worker, visit->renewal_timer);
}

/* The caller counts a full lifetime from its completion, however late the answer came. */
void renewal_finish(const struct visit *visit)
{
    if (visit->has_renewed && visit->job->kind != JOB_READ)
        send_renewal(visit, visit->job->cache->task);
}
