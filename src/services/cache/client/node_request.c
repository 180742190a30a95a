/* A node request's life: its call, its reads and its results. */
#include "services/cache/client/node_request.h"

#include <stdlib.h>

static const char *const methods[] = {
    [BATCH_PUT] = METHOD_PUT,       [BATCH_EXISTS] = METHOD_EXISTS, [BATCH_PREFIX] = METHOD_EXISTS,
    [BATCH_DELETE] = METHOD_DELETE, [BATCH_FETCH] = METHOD_LEASE,   [BATCH_PIN] = METHOD_LEASE,
    [BATCH_RENEW] = METHOD_RENEW,   [BATCH_STAT] = METHOD_STAT};

static void end(struct node_request *request, qs_status status, const char *why)
{
    request->is_complete |= status == QS_OK;
    qs_task_end(request->batch->cache->worker, request->task, status, why);
}

static void read_ended(qs_worker *worker, const qs_event *event)
{
    struct node_request *request = event->user;

    (void)worker;
    if (event->status != QS_OK || --request->reads_left == 0)
        end(request, event->status, event->detail);
}

static qs_status start_reads(struct node_request *request, struct failure *failure)
{
    const qs_op_options part = node_request_part(request, read_ended, 0);

    return transfer_read(request->batch, request->shard, &part, &request->reads_left, failure);
}

static qs_status refuse_answer(struct failure *failure)
{
    return FAIL_INTO(failure, QS_BROKEN, "the node's answer is malformed; check its version");
}

/* A node may defer blocks only if it found another, or else a batch might never end. */
static qs_status check_answer(struct node_request *request, uint64_t size, struct failure *failure)
{
    const struct shard *shard = request->shard;
    bool leases = batch_takes_lease(request->batch);
    bool is_valid = size == ANSWER_BYTES(shard->count);
    bool has_found = false;
    bool has_deferred = false;

    for (size_t i = 0; is_valid && i < shard->count; i++) {
        qs_status status = answer_status(shard->answer, i);

        has_found |= status == QS_OK;
        has_deferred |= status == STATUS_DEFERRED;
        is_valid = status != QS_OK || answer_size(shard->answer, i) > 0;
    }
    if (!is_valid || (has_deferred && !(leases && has_found)))
        return refuse_answer(failure);
    request->may_hold_lease = leases && has_found;
    return QS_OK;
}

static qs_status take_state(struct node_request *request, uint64_t size, struct failure *failure)
{
    const struct shard *shard = request->shard;
    struct node *node = shard->node;

    if (size < ANSWER_BYTES(0))
        return refuse_answer(failure);
    const struct node_state state = node_state_decode(shard->answer);
    if (state.worker_count == 0 || state.worker_count > QS_MAX_SHARING_WORKERS)
        return refuse_answer(failure);
    if (!node_set_worker_count(node, (unsigned)state.worker_count))
        return out_of_memory(failure);
    node->workers[shard->worker].horizon_ns = state.horizon_ns;
    node->workers[shard->worker].heard_ns = qs_now_ns();
    request->is_missplit = shard->worker_count != 0 && shard->worker_count != state.worker_count;
    request->may_hold_lease &= !request->is_missplit;
    return QS_OK;
}

static qs_status take_answer(struct node_request *request, uint64_t size, struct failure *failure)
{
    struct shard *shard = request->shard;
    enum batch_kind kind = request->batch->kind;
    qs_status status = take_state(request, size, failure);

    if (status != QS_OK || request->is_missplit)
        return status;
    if (kind == BATCH_STAT) {
        stats_add_encoded(&request->batch->totals, shard->answer + ANSWER_BYTES(0),
                          size - ANSWER_BYTES(0));
        return QS_OK;
    }
    status = check_answer(request, size, failure);
    if (status != QS_OK || !(request->may_hold_lease || kind == BATCH_RENEW))
        return status;
    status = keep_refusal(failure, qs_grant_import(shard->answer, QS_GRANT_BYTES, &shard->remote));
    if (status != QS_OK)
        return status;
    renewal_note_grant(request);
    return kind == BATCH_FETCH ? start_reads(request, failure) : QS_OK;
}

static void answer_came(qs_worker *worker, const qs_event *event)
{
    struct node_request *request = event->user;
    qs_status status = service_status(event);
    struct failure failure;

    (void)worker;
    if (status != QS_OK) {
        request->may_hold_lease &= event->effect != QS_EFFECT_NONE;
        end(request, status,
            status == QS_NO_METHOD ? "it is not a cache of this version; check the address"
                                   : event->detail);
        return;
    }
    request->is_answered = true;
    status = take_answer(request, event->size, &failure);
    if (status != QS_OK || request->reads_left == 0)
        end(request, status, status == QS_OK ? NULL : failure.text);
}

static size_t keys_size(const struct batch *batch, const struct shard *shard)
{
    size_t size = 1 + batch->space.size;

    for (size_t i = 0; i < shard->count; i++)
        size += 1 + batch->blocks[shard->indexes[i]].key_size + (shard_puts(batch, shard) ? 8 : 0);
    return size;
}

static qs_range encode_keys(struct node_request *request)
{
    const struct batch *batch = request->batch;
    uint8_t *at = name_encode(batch->space, request->keys);

    for (size_t i = 0; i < request->shard->count; i++) {
        const qs_block *block = &batch->blocks[request->shard->indexes[i]];

        at = name_encode(key_of(block), at);
        if (shard_puts(batch, request->shard)) {
            wire_store(at, block_room(batch, request->shard->indexes[i]));
            at += 8;
        }
    }
    return (qs_range){request->keys, (size_t)(at - request->keys)};
}

static void probe_answered(qs_worker *worker, const qs_event *event)
{
    struct node_request *request = event->user;

    (void)worker;
    request->is_answered |= event->status == QS_OK;
    if (event->status != QS_OK)
        end(request, service_status(event), event->detail);
}

/* A put's answer waits for its bytes, so a short call ahead of it tells whether the node lives. */
static qs_status prepare_put(struct node_request *request, uint8_t *grant, struct failure *failure)
{
    const qs_cache *cache = request->batch->cache;
    const qs_op_options probe = node_request_part(request, probe_answered, 0);
    const qs_op_options offer = node_request_part(request, ignore_completion, 0);
    qs_status status = QS_OK;

    if (cache->directory)
        status = node_ping(cache->worker, request->shard->peer, &probe);
    return status == QS_OK ? transfer_offer(request->batch, request->shard, &offer, grant, failure)
                           : keep_refusal(failure, status);
}

static qs_status call_node(struct node_request *request, struct failure *failure)
{
    const struct batch *batch = request->batch;
    qs_cache *cache = batch->cache;
    struct shard *shard = request->shard;
    bool is_put = shard_puts(batch, shard);
    qs_op_options part = node_request_part(request, answer_came, 0);
    const qs_range keys = encode_keys(request);
    uint8_t header[PUT_HEADER_BYTES];
    qs_status status = QS_OK;

    if (batch->kind != BATCH_RENEW)
        shard->id = ++cache->last_lease_id;
    if (is_put)
        status = prepare_put(request, header + HEADER_BYTES, failure);
    if (status != QS_OK)
        return status;
    /* This tells the node how long it may wait. It is a little late, so the batch times out first.
     */
    part.deadline_ns = add_saturating(qs_deadline_ns(cache->worker, batch->task), QS_MS);
    part.flags = request->attempt == ATTEMPT_AFTER_DEATH ? QS_FAIL_FAST : 0;
    call_header_encode(
        &(struct call_header){shard->id, batch->lease_ns, shard->count,
                              shard->flags | (cache->directory ? CALL_HAS_DIRECTORY : 0),
                              shard->worker_count, shard->earlier},
        header);
    status = qs_call(cache->worker, shard->peer,
                     &QS_CALL(.method = methods[shard->is_check ? BATCH_EXISTS : batch->kind],
                              .body = header, .body_size = is_put ? PUT_HEADER_BYTES : HEADER_BYTES,
                              .response = shard->answer,
                              .response_capacity = ANSWER_BYTES(shard->count + STAT_WORDS),
                              .attachment = &keys, .attachment_count = 1),
                     &part, NULL);
    request->may_hold_lease = status == QS_OK && batch_takes_lease(batch);
    return keep_refusal(failure, status);
}

static void note_results(const struct node_request *request)
{
    struct batch *batch = request->batch;
    const struct shard *shard = request->shard;
    bool reads = batch->kind == BATCH_FETCH || batch->kind == BATCH_READ;

    for (size_t i = 0; i < shard->count; i++) {
        qs_status status = answer_status(shard->answer, i);
        uint64_t size = answer_size(shard->answer, i);

        if (status == QS_OK && reads && size > block_room(batch, shard->indexes[i]))
            status = QS_TRUNCATED;
        if (batch->kind == BATCH_READ ? answer_status(shard->answer, i) == QS_OK
                                      : status != STATUS_DEFERRED)
            result_note(batch, shard, i, status, size);
    }
}

/* Returns whether the lease has taken the shard. */
static bool update_lease(const struct node_request *request)
{
    struct client_lease *lease =
        table_find(&request->batch->cache->leases, request->batch->lease.id);

    if (!lease || !request->is_complete)
        return false;
    renewal_finish(request);
    if (request->batch->kind == BATCH_PIN && request->may_hold_lease) {
        list_append(&lease->shards, &request->shard->link);
        return true;
    }
    LIST_FOR_EACH (shard, &lease->shards, struct shard, link) {
        if (request->batch->kind == BATCH_RENEW && shard->id == request->shard->id)
            shard->remote = request->shard->remote;
    }
    return false;
}

/* A request that ran out of its batch's time only casts doubt on its node. */
static void note_health(const struct node_request *request, const qs_event *event, bool batch_runs)
{
    const struct shard *shard = request->shard;

    if (!request->batch->cache->directory || batch_uses_lease(request->batch))
        return;
    if (batch_runs && health_is_absence(event->status))
        health_doubt(shard->node, shard->worker, request->gave_up_early ? NULL : event->detail);
    else if (!batch_runs && !request->is_answered && request->silence.duration_ns > 0)
        health_doubt(shard->node, shard->worker, NULL);
}

static enum shard_outcome outcome_of(const struct node_request *request)
{
    if (!request->is_complete)
        return SHARD_FAILED;
    return request->is_missplit ? SHARD_MISSPLIT : SHARD_ANSWERED;
}

static void settle(const struct node_request *request, const qs_event *event, bool batch_runs)
{
    struct batch *batch = request->batch;
    struct shard *shard = request->shard;
    enum shard_outcome outcome = outcome_of(request);

    batch->listed -= batch_uses_lease(batch) ? 0 : shard_weight(batch, shard);
    if (outcome == SHARD_ANSWERED)
        note_results(request);
    if (outcome == SHARD_FAILED)
        note_health(request, event, batch_runs);
    if (outcome == SHARD_FAILED && batch_runs)
        result_note_failure(batch, shard, event);
    if (batch_runs && !batch_uses_lease(batch))
        route_onward(batch, shard, outcome);
    if (update_lease(request))
        return;
    if (request->may_hold_lease)
        shard_release(batch->cache, shard);
    shard_free(shard);
}

/*
 * Decides on one retry, since a node may have restarted just before the request. One that uses a
 * lease has lost it with the association, and a fetch from a lone node that has begun to read
 * must not end as a miss, which there says that its ranges are untouched. Any other can be
 * repeated. Shared memory reports a death at once and a successor not at all, so there the retry
 * only checks for one.
 */
static enum attempt next_attempt(const struct node_request *request, qs_status status)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    if (request->is_complete || request->attempt != ATTEMPT_FIRST ||
        batch_uses_lease(request->batch) ||
        (request->batch->kind == BATCH_FETCH && request->is_answered))
        return ATTEMPT_NONE;
    if (status == QS_PEER_RESTARTED || status == QS_PEER_CLOSED || status == QS_CLOSED ||
        status == QS_DISCARDED || status == QS_WITHDRAWN)
        return ATTEMPT_AGAIN;
    if (status != QS_UNREACHABLE ||
        qs_peer_query(request->batch->cache->worker, request->shard->peer, &info) != QS_OK)
        return ATTEMPT_NONE;
    return info.transport == QS_TRANSPORT_SHM ? ATTEMPT_AFTER_DEATH : ATTEMPT_NONE;
}

static bool start(struct batch *batch, struct shard *shard, enum attempt attempt);

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct node_request *request = state;
    struct batch *batch = request->batch;
    bool batch_runs = qs_deadline_ns(worker, batch->task) != 0;
    enum attempt attempt = batch_runs ? next_attempt(request, event->status) : ATTEMPT_NONE;

    if (attempt == ATTEMPT_NONE)
        settle(request, event, batch_runs);
    else
        start(batch, request->shard, attempt);
    free(request);
    batch->request_count--;
    if (batch_runs)
        route_resume(batch);
}

static qs_status begin(struct node_request *request, struct failure *failure)
{
    const struct batch *batch = request->batch;
    qs_status status =
        batch_takes_lease(batch) || batch_uses_lease(batch) ? renewal_start(request) : QS_OK;

    if (status == QS_OK && batch->kind != BATCH_READ && batch->cache->directory)
        status = failover_start(request);
    if (keep_refusal(failure, status) != QS_OK)
        return status;
    return batch->kind == BATCH_READ ? start_reads(request, failure) : call_node(request, failure);
}

static qs_status start_task(struct node_request *request, qs_peer peer, uint32_t flags)
{
    const struct batch *batch = request->batch;

    return qs_task(
        batch->cache->worker, peer, finish, request,
        &QS_OP_OPTIONS(.flags = flags, .callback = ignore_completion, .task = batch->task),
        &request->task);
}

/*
 * Tied to the node's peer, a put's grant and its call wait for the same association. With a
 * directory they do not wait for a node that refuses connections.
 */
static qs_status start_at_node(struct node_request *request)
{
    struct shard *shard = request->shard;
    const qs_peer *peer = &shard->node->workers[shard->worker].peer;
    uint32_t flags = QS_RECONNECT | (request->batch->cache->directory ? QS_FAIL_FAST : 0);
    qs_status status = peer->id != 0 ? start_task(request, *peer, flags) : QS_STALE;

    if (status == QS_STALE && (status = node_connect(shard->node, shard->worker)) == QS_OK)
        status = start_task(request, *peer, flags);
    shard->peer = *peer;
    return status;
}

static bool start(struct batch *batch, struct shard *shard, enum attempt attempt)
{
    struct node_request *request =
        shard ? malloc(sizeof(*request) + keys_size(batch, shard)) : NULL;
    struct failure failure;

    if (request)
        *request = (struct node_request){.batch = batch, .shard = shard, .attempt = attempt};
    qs_status status = request && !batch_uses_lease(batch)
                           ? keep_refusal(&failure, start_at_node(request))
                           : QS_OK;
    /* A node request that cannot reach its node still has a task, whose end reports that. */
    if (!request || (request->task.id == 0 && start_task(request, QS_ANY_PEER, 0) != QS_OK)) {
        free(request);
        if (shard)
            shard_free(shard);
        batch_end(batch, QS_NO_RESOURCES, NULL);
        return false;
    }
    batch->request_count++;
    if (status == QS_OK)
        status = begin(request, &failure);
    if (status != QS_OK)
        end(request, status, failure.text);
    return true;
}

bool node_request_start(struct batch *batch, struct shard *shard)
{
    return start(batch, shard, ATTEMPT_FIRST);
}
