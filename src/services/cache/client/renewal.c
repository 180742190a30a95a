/*
 * Renews a lease for as long as a node request needs it. That starts with the call, not with the
 * answer: on a slow link the answer can queue behind other blocks for a whole lifetime.
 */
#include "services/cache/client/node_request.h"

#define RENEWALS_IN_LIFETIME 3

static uint64_t interval_ns(const struct shard *shard)
{
    return max_u64(shard->lifetime_ns / RENEWALS_IN_LIFETIME, QS_MS);
}

static uint64_t time_left_ns(const struct shard *shard)
{
    return shard->remote.expires_ns - min_u64(shard->remote.expires_ns, qs_now_ns());
}

/* A renewal that fails needs no care: the reads then fail, or have finished. */
static void send_renewal(const struct node_request *request, qs_op task)
{
    uint8_t header[HEADER_BYTES];

    call_header_encode(&(struct call_header){request->shard->id, request->batch->lease_ns}, header);
    qs_call(request->batch->cache->worker, request->shard->peer,
            &QS_CALL(.method = METHOD_RENEW, .body = header, .body_size = sizeof(header)),
            &QS_OP_OPTIONS(.timeout_ns = interval_ns(request->shard) * RENEWALS_IN_LIFETIME,
                           .callback = ignore_completion, .task = task),
            NULL);
}

static qs_status renew_after(struct node_request *request, uint64_t delay_ns);

static void renewal_is_due(qs_worker *worker, const qs_event *event)
{
    struct node_request *request = event->user;

    (void)worker;
    if (renew_after(request, interval_ns(request->shard)) != QS_OK)
        return;
    request->has_renewed = true;
    send_renewal(request, request->task);
}

static qs_status renew_after(struct node_request *request, uint64_t delay_ns)
{
    const qs_op_options timer = node_request_part(request, renewal_is_due, delay_ns);

    return qs_timer(request->batch->cache->worker, &timer, &request->renewal_timer);
}

qs_status renewal_start(struct node_request *request)
{
    struct shard *shard = request->shard;

    if (batch_takes_lease(request->batch))
        shard->lifetime_ns = min_u64(request->batch->lease_ns, shard->node->longest_lease_ns);
    if (request->batch->kind != BATCH_READ)
        return renew_after(request, interval_ns(shard));
    /* Part of this lease's time has gone already. */
    return renew_after(request, min_u64(interval_ns(shard),
                                        max_u64(time_left_ns(shard) / RENEWALS_IN_LIFETIME, 1)));
}

void renewal_note_grant(struct node_request *request)
{
    struct shard *shard = request->shard;
    uint64_t granted_ns = time_left_ns(shard);

    /* A grant is always a little short, by the time that it took to export. */
    if (granted_ns >= shard->lifetime_ns - shard->lifetime_ns / 4)
        return;
    shard->lifetime_ns = shard->node->longest_lease_ns = granted_ns;
    if (request->batch->kind == BATCH_FETCH)
        qs_cancel(request->batch->cache->worker, request->renewal_timer);
}

/* The caller counts a full lifetime from its completion, however late the answer came. */
void renewal_finish(const struct node_request *request)
{
    if (request->has_renewed && request->batch->kind != BATCH_READ)
        send_renewal(request, request->batch->cache->task);
}
