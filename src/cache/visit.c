/* A visit's life: its call, its reads and its results. */
#include "cache/visit.h"

#include <stdlib.h>

static const char *const methods[] = {
    [JOB_PUT] = METHOD_PUT,       [JOB_EXISTS] = METHOD_EXISTS, [JOB_PREFIX] = METHOD_EXISTS,
    [JOB_DELETE] = METHOD_DELETE, [JOB_FETCH] = METHOD_LEASE,   [JOB_PIN] = METHOD_LEASE,
    [JOB_RENEW] = METHOD_RENEW,   [JOB_STAT] = METHOD_STAT};

static void end(struct visit *visit, qs_status status, const char *why)
{
    visit->is_complete |= status == QS_OK;
    qs_task_end(visit->job->cache->worker, visit->task, status, why);
}

static void read_ended(qs_worker *worker, const qs_event *event)
{
    struct visit *visit = event->user;

    (void)worker;
    if (event->status != QS_OK || --visit->reads_left == 0)
        end(visit, event->status, event->detail);
}

static qs_status start_reads(struct visit *visit)
{
    const qs_op_options part = visit_part(visit, read_ended, 0);

    return transfer_read(visit->job, visit->pin, &part, &visit->reads_left);
}

/* A node puts off a block only to make room for another. Otherwise a job might never end. */
static qs_status check_answer(struct visit *visit, uint64_t size)
{
    const struct pin *pin = visit->pin;
    bool leases = job_takes_lease(visit->job);
    bool is_sound = size == ANSWER_BYTES(pin->count);
    bool has_found = false;

    for (size_t i = 0; is_sound && i < pin->count; i++) {
        qs_status status = answer_status(pin->answer, i);

        has_found |= status == QS_OK;
        is_sound = status == QS_OK ? answer_size(pin->answer, i) > 0
                                   : status != STATUS_PUT_OFF || (leases && has_found);
    }
    if (!is_sound)
        return FAIL(QS_BROKEN, "the node's answer is malformed; check its version");

    visit->may_hold_lease = leases && has_found;
    return QS_OK;
}

static qs_status take_answer(struct visit *visit, uint64_t size)
{
    struct pin *pin = visit->pin;
    enum job_kind kind = visit->job->kind;

    if (kind == JOB_STAT) {
        stats_add_encoded(&visit->job->totals, pin->answer, size);
        return QS_OK;
    }
    qs_status status = check_answer(visit, size);
    if (status != QS_OK || !(visit->may_hold_lease || kind == JOB_RENEW))
        return status;
    status = qs_grant_import(pin->answer, QS_GRANT_BYTES, &pin->remote);
    if (status != QS_OK)
        return status;
    renewal_note_grant(visit);
    return kind == JOB_FETCH ? start_reads(visit) : QS_OK;
}

static void answer_came(qs_worker *worker, const qs_event *event)
{
    struct visit *visit = event->user;
    qs_status status = service_status(event);

    (void)worker;
    if (status != QS_OK) {
        visit->may_hold_lease &= event->effect != QS_EFFECT_NONE;
        end(visit, status,
            status == QS_NO_METHOD ? "it is not a cache of this version; check the address"
                                   : event->detail);
        return;
    }
    visit->is_answered = true;
    status = take_answer(visit, event->size);
    if (status != QS_OK || visit->reads_left == 0)
        end(visit, status, qs_last_error());
}

static size_t keys_size(const struct job *job, const struct pin *pin)
{
    size_t size = 1 + job->space.size;

    for (size_t i = 0; i < pin->count; i++)
        size += 1 + job->blocks[pin->indexes[i]].key_size + (job->kind == JOB_PUT ? 8 : 0);
    return size;
}

static qs_range encode_keys(struct visit *visit)
{
    const struct job *job = visit->job;
    uint8_t *at = name_encode(job->space, visit->keys);

    for (size_t i = 0; i < visit->pin->count; i++) {
        const qs_block *block = &job->blocks[visit->pin->indexes[i]];

        at = name_encode(key_of(block), at);
        if (job->kind == JOB_PUT) {
            wire_store(at, block_room(block));
            at += 8;
        }
    }
    return (qs_range){visit->keys, (size_t)(at - visit->keys)};
}

static void probe_answered(qs_worker *worker, const qs_event *event)
{
    struct visit *visit = event->user;

    (void)worker;
    visit->is_answered |= event->status == QS_OK;
    if (event->status != QS_OK)
        end(visit, event->status, event->detail);
}

/* A put's answer waits for its bytes, so a short call ahead of it tells whether the node lives. */
static qs_status prepare_put(struct visit *visit, uint8_t *grant)
{
    const qs_cache *cache = visit->job->cache;
    const qs_op_options probe = visit_part(visit, probe_answered, 0);
    const qs_op_options offer = visit_part(visit, ignore_completion, 0);
    qs_status status = QS_OK;

    if (cache->directory)
        status =
            qs_call(cache->worker, visit->pin->peer, &QS_CALL(.method = METHOD_STAT), &probe, NULL);
    return status == QS_OK ? transfer_offer(visit->job, visit->pin, &offer, grant) : status;
}

static qs_status call_node(struct visit *visit)
{
    const struct job *job = visit->job;
    qs_cache *cache = job->cache;
    struct pin *pin = visit->pin;
    bool is_put = job->kind == JOB_PUT;
    const qs_op_options part = visit_part(visit, answer_came, 0);
    const qs_range keys = encode_keys(visit);
    uint8_t order[PUT_ORDER_BYTES];
    qs_status status = QS_OK;

    if (job->kind != JOB_RENEW) {
        pin->id = ++cache->pins_made;
        status = node_peer(cache, pin->node, &pin->peer);
    }
    if (status == QS_OK && is_put)
        status = prepare_put(visit, order + ORDER_BYTES);
    if (status != QS_OK)
        return status;
    order_encode(&(struct order){pin->id, job->lease_ns, pin->count}, order);
    status = qs_call(cache->worker, pin->peer,
                     &QS_CALL(.method = methods[job->kind], .body = order,
                              .body_size = is_put ? PUT_ORDER_BYTES : ORDER_BYTES,
                              .response = pin->answer,
                              .response_capacity = ANSWER_BYTES(pin->count + STAT_WORDS),
                              .attachment = &keys, .attachment_count = 1),
                     &part, NULL);
    visit->may_hold_lease = status == QS_OK && job_takes_lease(job);
    return status;
}

static void note_results(const struct visit *visit)
{
    struct job *job = visit->job;
    const struct pin *pin = visit->pin;
    bool reads = job->kind == JOB_FETCH || job->kind == JOB_READ;

    for (size_t i = 0; i < pin->count; i++) {
        qs_status status = answer_status(pin->answer, i);
        uint64_t size = answer_size(pin->answer, i);

        if (status == QS_OK && reads && size > block_room(&job->blocks[pin->indexes[i]]))
            status = QS_TRUNCATED;
        if (job->kind != JOB_READ || answer_status(pin->answer, i) == QS_OK)
            route_note(job, pin->indexes[i], pin->node, status, size);
    }
}

static void note_failure(const struct visit *visit, const qs_event *event)
{
    struct job *job = visit->job;
    qs_status status = event->status;

    /* A lease ends with its peer, and a node that has restarted denies that it gave one. */
    if (status == QS_REVOKED || status == QS_EXPIRED ||
        (job_uses_lease(job) && (status == QS_STALE || status == QS_DENIED ||
                                 status == QS_PEER_CLOSED || status == QS_PEER_RESTARTED))) {
        status = QS_EXPIRED;
        job_note_failure(job, status, NULL);
    } else {
        set_error("%s: %s", visit->pin->node->address, event->detail);
        job_note_failure(job, status, qs_last_error());
    }
    route_note_failure(job, visit->pin, status);
}

/* Returns whether the lease has taken the pin. */
static bool update_lease(const struct visit *visit)
{
    struct client_lease *lease = table_find(&visit->job->cache->leases, visit->job->lease.id);

    if (!lease || !visit->is_complete)
        return false;
    renewal_finish(visit);
    if (visit->job->kind == JOB_PIN && visit->may_hold_lease) {
        list_append(&lease->pins, &visit->pin->link);
        return true;
    }
    LIST_FOR_EACH (pin, &lease->pins, struct pin, link) {
        if (visit->job->kind == JOB_RENEW && pin->id == visit->pin->id)
            pin->remote = visit->pin->remote;
    }
    return false;
}

static void settle(const struct visit *visit, const qs_event *event, bool job_runs)
{
    struct job *job = visit->job;
    struct pin *pin = visit->pin;
    uint32_t indexes[CALL_MAX_BLOCKS];
    size_t count = pin->count;

    if (visit->is_complete)
        note_results(visit);
    else if (job_runs)
        note_failure(visit, event);
    copy_bytes(indexes, pin->indexes, count * sizeof(*indexes));
    if (!update_lease(visit)) {
        if (visit->may_hold_lease)
            pin_release(job->cache, pin);
        pin_free(pin);
    }
    if (job_runs && job->kind != JOB_DELETE && job->kind != JOB_READ)
        route_blocks(job, indexes, count);
}

/*
 * A connection may have ended long ago, unnoticed. Any request can safely be made again, but a
 * lease has ended with the connection.
 */
static bool deserves_retry(const struct visit *visit, qs_status status)
{
    return (status == QS_PEER_RESTARTED || status == QS_PEER_CLOSED) && !visit->is_complete &&
           !visit->is_retry && !job_uses_lease(visit->job);
}

static bool start(struct job *job, struct pin *pin, bool has_fallback, bool is_retry);

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct visit *visit = state;
    struct job *job = visit->job;
    bool job_runs = qs_deadline_ns(worker, job->task) != 0;

    if (!job_runs || !deserves_retry(visit, event->status))
        settle(visit, event, job_runs);
    else if (!start(job, visit->pin, visit->has_fallback, true))
        qs_task_end(worker, job->task, QS_NO_RESOURCES, NULL);
    free(visit);
    job->visit_count--;
    job_end_if_done(job);
}

static qs_status begin(struct visit *visit)
{
    const struct job *job = visit->job;
    qs_status status = job_takes_lease(job) || job_uses_lease(job) ? renewal_start(visit) : QS_OK;

    if (status != QS_OK)
        return status;
    if (job->kind == JOB_READ)
        return start_reads(visit);
    if (job->cache->directory)
        status = failover_start(visit);
    return status == QS_OK ? call_node(visit) : status;
}

static bool start(struct job *job, struct pin *pin, bool has_fallback, bool is_retry)
{
    const qs_op_options options = QS_OP_OPTIONS(.callback = ignore_completion, .task = job->task);
    struct visit *visit = malloc(sizeof(*visit) + keys_size(job, pin));

    if (visit)
        *visit = (struct visit){
            .job = job, .pin = pin, .has_fallback = has_fallback, .is_retry = is_retry};
    if (!visit ||
        qs_task(job->cache->worker, QS_ANY_PEER, finish, visit, &options, &visit->task) != QS_OK) {
        free(visit);
        pin_free(pin);
        return false;
    }
    job->visit_count++;
    qs_status status = begin(visit);
    if (status != QS_OK)
        end(visit, status, qs_last_error());
    return true;
}

bool visit_start(struct job *job, struct pin *pin, bool has_fallback)
{
    return start(job, pin, has_fallback, false);
}
