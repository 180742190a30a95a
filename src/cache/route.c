/* Choosing a node for each block, and another when that fails or lacks it. */
#include "cache/client.h"

#include <stdlib.h>

/* The block's first turn, from this one on, that has a candidate for it. */
static size_t turn_from(const struct job *job, uint32_t index, size_t turn)
{
    while (turn < job->candidate_count && job->candidates[turn].listed &&
           !node_holds(job->candidates[turn].listed, index))
        turn++;
    /* In a put's second pass, those that list it have been tried. */
    while (turn >= job->candidate_count && turn < 2 * job->candidate_count &&
           (job->kind != JOB_PUT || !job->holders ||
            node_holds(job->candidates[turn - job->candidate_count].listed, index)))
        turn++;
    return turn;
}

static bool is_turn(const struct job *job, size_t turn)
{
    return turn < 2 * job->candidate_count;
}

static void note_deletion(struct job *job, uint32_t index, qs_status status, uint64_t size)
{
    qs_block *block = &job->blocks[index];

    if (status != QS_NOT_FOUND && (status != QS_OK || block->status == QS_NOT_FOUND)) {
        block->status = status;
        block->size = size;
    }
    job->routes[index].is_settled = --job->routes[index].open_visits == 0;
}

void route_note(struct job *job, uint32_t index, const struct node *node, qs_status status,
                uint64_t size)
{
    qs_block *block = &job->blocks[index];
    struct route *route = &job->routes[index];
    bool is_there = status == QS_OK || status == QS_EXISTS || status == QS_TRUNCATED;

    if (job->kind == JOB_DELETE) {
        note_deletion(job, index, status, size);
        return;
    }
    if (status == STATUS_PUT_OFF && job->kind != JOB_READ)
        return;
    /* One node's failure says more than another's miss, or than its being too small. */
    if (status != QS_NOT_FOUND && (status != QS_TOO_BIG || block->status == QS_NOT_FOUND))
        block->status = status;
    block->size = is_there ? size : 0;
    block->holder = is_there ? node->address : NULL;
    route->turn = (uint16_t)turn_from(job, index, route->turn + 1U);
    route->is_settled = is_there || !is_turn(job, route->turn);
}

void route_note_failure(struct job *job, const struct pin *pin, qs_status status)
{
    for (size_t i = 0; i < pin->count; i++) {
        if (!job->routes[pin->indexes[i]].is_settled)
            route_note(job, pin->indexes[i], pin->node,
                       status == STATUS_PUT_OFF ? QS_BROKEN : status, 0);
    }
}

/* How many of the blocks one visit can take. */
static size_t visit_size(const struct job *job, const uint32_t *indexes, size_t count)
{
    size_t range_count = 0;
    size_t size = 0;

    for (; size < count && size < CALL_MAX_BLOCKS; size++) {
        range_count += job->kind == JOB_PUT ? job->blocks[indexes[size]].range_count : 0;
        if (range_count > QS_MAX_RANGES)
            break;
    }
    return size;
}

static void visit(struct job *job, struct node *node, uint32_t *indexes, size_t count,
                  bool has_fallback)
{
    size_t sent = 0;

    do {
        size_t size = visit_size(job, indexes + sent, count - sent);
        struct pin *pin = pin_new(node, indexes + sent, size);

        if (!pin || !visit_start(job, pin, has_fallback)) {
            qs_task_end(job->cache->worker, job->task, QS_NO_RESOURCES, NULL);
            return;
        }
        sent += size;
    } while (sent < count);
}

/* Moves the open blocks whose turn it is to `group`. Returns how many other open ones are left. */
static size_t keep_open(const struct job *job, uint32_t *indexes, size_t count, uint32_t *group,
                        size_t turn, size_t *grouped)
{
    size_t kept = 0;

    *grouped = 0;
    for (size_t i = 0; i < count; i++) {
        const struct route *route = &job->routes[indexes[i]];

        if (!route->is_settled && route->turn == turn)
            group[(*grouped)++] = indexes[i];
        else if (!route->is_settled)
            indexes[kept++] = indexes[i];
    }
    return kept;
}

void route_blocks(struct job *job, uint32_t *indexes, size_t count)
{
    size_t grouped = 0;

    count = keep_open(job, indexes, count, NULL, SIZE_MAX, &grouped);
    uint32_t *group = count > 0 ? malloc(count * sizeof(*group)) : NULL;
    if (count > 0 && !group) {
        qs_task_end(job->cache->worker, job->task, QS_NO_RESOURCES, NULL);
        return;
    }
    while (count > 0) {
        size_t turn = job->routes[indexes[0]].turn;
        bool has_fallback = false;

        count = keep_open(job, indexes, count, group, turn, &grouped);
        for (size_t i = 0; i < grouped && !has_fallback; i++)
            has_fallback = is_turn(job, turn_from(job, group[i], turn + 1));
        visit(job, job->candidates[turn % job->candidate_count].node, group, grouped, has_fallback);
    }
    free(group);
}

static void plan(struct job *job)
{
    bool is_cut_off = false;

    for (uint32_t i = 0; i < job->count; i++) {
        struct route *route = &job->routes[i];

        route->turn = (uint16_t)turn_from(job, i, 0);
        route->open_visits = (uint32_t)job->candidate_count;
        route->is_settled |= job_goes_to_all(job) ? job->candidate_count == 0
                                                  : is_cut_off || !is_turn(job, route->turn);
        is_cut_off = job->kind == JOB_PREFIX && route->is_settled;
    }
}

void route_dispatch(struct job *job)
{
    uint32_t *indexes = malloc((job->count + 1) * sizeof(*indexes));

    if (!indexes) {
        qs_task_end(job->cache->worker, job->task, QS_NO_RESOURCES, NULL);
        return;
    }
    for (uint32_t i = 0; i < job->count; i++)
        indexes[i] = i;
    plan(job);
    if (!job_goes_to_all(job))
        route_blocks(job, indexes, job->count);
    for (size_t i = 0; job_goes_to_all(job) && i < job->candidate_count; i++)
        visit(job, job->candidates[i].node, indexes, job->count, false);
    free(indexes);
    job_end_if_done(job);
}

/* Each visit has a copy of its pin, so the lease may be released under it. */
static void visit_pins(struct job *job)
{
    struct client_lease *lease = NULL;

    lease_find(job->cache, job->lease, &lease);
    for (size_t i = 0; i < job->count; i++)
        job->routes[i].is_settled = true;
    LIST_FOR_EACH (pin, &lease->pins, struct pin, link) {
        size_t count = job->kind == JOB_READ ? pin->count : 0;
        struct pin *copy = pin_new(pin->node, pin->indexes, count);

        for (size_t i = 0; i < count; i++)
            job->routes[pin->indexes[i]].is_settled &= answer_status(pin->answer, i) != QS_OK;
        if (copy) {
            copy->peer = pin->peer;
            copy->id = pin->id;
            copy->remote = pin->remote;
            copy->lifetime_ns = pin->lifetime_ns;
            memcpy(copy->answer, pin->answer, ANSWER_BYTES(count));
        }
        if (!copy || !visit_start(job, copy, false))
            qs_task_end(job->cache->worker, job->task, QS_NO_RESOURCES, NULL);
    }
    job_end_if_done(job);
}

void route_start(struct job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        qs_block *block = &job->blocks[i];

        job->routes[i].is_settled = job->kind == JOB_PUT && block_room(block) > QS_MAX_BLOCK_BYTES;
        block->status = job->routes[i].is_settled ? QS_TOO_BIG : QS_NOT_FOUND;
        block->size = 0;
        block->holder = NULL;
    }
    if (job_uses_lease(job)) {
        visit_pins(job);
    } else if (job->cache->directory) {
        candidates_find(job);
    } else {
        job->only_candidate.node = LIST_FIRST(&job->cache->nodes, struct node, link);
        job->candidates = &job->only_candidate;
        job->candidate_count = 1;
        route_dispatch(job);
    }
}
