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
    qs_op_options part = visit_part(visit, answer_came, 0);
    const qs_range keys = encode_keys(visit);
    uint8_t order[PUT_ORDER_BYTES];
    qs_status status = QS_OK;

    if (job->kind != JOB_RENEW)
        pin->id = ++cache->pins_made;
    if (is_put)
        status = prepare_put(visit, order + ORDER_BYTES);
    if (status != QS_OK)
        return status;
    part.flags = visit->attempt == ATTEMPT_AFTER_DEATH ? QS_FAIL_FAST : 0;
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
        (job_uses_lease(job) &&
         (status == QS_STALE || status == QS_DENIED || status == QS_PEER_CLOSED ||
          status == QS_PEER_RESTARTED || status == QS_UNREACHABLE))) {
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
 * A node may have restarted just before the request, unnoticed. Any request can safely be made
 * again, but a lease has ended with its association. Shared memory tells of a death at once, and
 * not of a successor, so then the second attempt only looks whether there is one.
 */
static enum attempt next_attempt(const struct visit *visit, qs_status status)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    if (visit->is_complete || visit->attempt != ATTEMPT_FIRST || job_uses_lease(visit->job))
        return ATTEMPT_NONE;
    if (status == QS_PEER_RESTARTED || status == QS_PEER_CLOSED || status == QS_CLOSED)
        return ATTEMPT_AGAIN;
    return status == QS_UNREACHABLE &&
                   qs_peer_query(visit->job->cache->worker, visit->pin->peer, &info) == QS_OK &&
                   info.transport == QS_TRANSPORT_SHM
               ? ATTEMPT_AFTER_DEATH
               : ATTEMPT_NONE;
}

static bool start(struct job *job, struct pin *pin, bool has_fallback, enum attempt attempt);

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct visit *visit = state;
    struct job *job = visit->job;
    bool job_runs = qs_deadline_ns(worker, job->task) != 0;
    enum attempt attempt = job_runs ? next_attempt(visit, event->status) : ATTEMPT_NONE;

    if (attempt == ATTEMPT_NONE)
        settle(visit, event, job_runs);
    else if (!start(job, visit->pin, visit->has_fallback, attempt))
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

static qs_status start_task(struct visit *visit, qs_peer peer, uint32_t flags)
{
    const struct job *job = visit->job;

    return qs_task(job->cache->worker, peer, finish, visit,
                   &QS_OP_OPTIONS(.flags = flags, .callback = ignore_completion, .task = job->task),
                   &visit->task);
}

/* Tied to the node's peer, a put's grant and its call wait for the same association. */
static qs_status start_at_node(struct visit *visit)
{
    struct node *node = visit->pin->node;
    qs_status status = node->peer.id != 0 ? start_task(visit, node->peer, QS_RECONNECT) : QS_STALE;

    if (status == QS_STALE && (status = node_connect(visit->job->cache, node)) == QS_OK)
        status = start_task(visit, node->peer, QS_RECONNECT);
    visit->pin->peer = node->peer;
    return status;
}

static bool start(struct job *job, struct pin *pin, bool has_fallback, enum attempt attempt)
{
    struct visit *visit = malloc(sizeof(*visit) + keys_size(job, pin));

    if (visit)
        *visit = (struct visit){
            .job = job, .pin = pin, .has_fallback = has_fallback, .attempt = attempt};
    qs_status status = visit && !job_uses_lease(job) ? start_at_node(visit) : QS_OK;
    /* A visit that cannot reach its node still has a task, whose end reports that. */
    if (!visit || (visit->task.id == 0 && start_task(visit, QS_ANY_PEER, 0) != QS_OK)) {
        free(visit);
        pin_free(pin);
        return false;
    }
    job->visit_count++;
    if (status == QS_OK)
        status = begin(visit);
    if (status != QS_OK)
        end(visit, status, qs_last_error());
    return true;
}

bool visit_start(struct job *job, struct pin *pin, bool has_fallback)
{
    return start(job, pin, has_fallback, ATTEMPT_FIRST);
}
