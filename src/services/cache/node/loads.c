/*
 * Reading blocks back from the disk. A fetch is answered as soon as any of its blocks is in memory,
 * and asks again for the rest, which are being read meanwhile. So hits in memory never wait for the
 * disk, and a batch may be larger than the memory.
 */
#include "services/cache/node/tier.h"

#include <stdlib.h>

struct waiting_call {
    struct link link;
    struct cache_call call;
    struct key awaited;
};

static void submit_filling(struct loads *loads)
{
    struct tier_job *job = loads->filling;

    loads->filling = NULL;
    if (job && job->job.count > 0)
        tier_submit(job);
}

/* NULL if as much is being read as may be. */
static struct tier_job *idle_job(struct tier *tier)
{
    struct loads *loads = &tier->loads;

    for (size_t i = 0; i < DISK_READ_JOBS; i++) {
        if (!loads->jobs[i].is_running && loads->pinned.bytes <= tier->server->store.arena.size / 4)
            return &loads->jobs[i];
    }
    return NULL;
}

static qs_status start_load(struct tier *tier, struct block *block)
{
    struct loads *loads = &tier->loads;
    struct tier_job *job = loads->filling = loads->filling ? loads->filling : idle_job(tier);
    qs_status status =
        job ? node_give_memory(tier->server, block, tier_takes_blocks(tier)) : QS_BUSY;

    if (status != QS_OK)
        return status;
    block->is_loading = true;
    tier_add_item(job, block);
    amount_add(&loads->pinned, block->size);
    if (job->job.count == DISK_JOB_ITEMS || job->pinned.bytes >= tier->job_bytes)
        submit_filling(loads);
    return QS_OK;
}

static bool waits_for(const struct tier *tier, const struct cache_call *call,
                      const struct block *block)
{
    return !tier->is_stalled[false] &&
           call->now_ns <
               tier_waits_until_ns(call->began_ns, call->incoming->deadline_ns, block->size);
}

qs_status tier_load(struct tier *tier, const struct cache_call *call, struct block *block)
{
    const struct store *store = &tier->server->store;
    struct loads *loads = &tier->loads;

    if (!tier_can_give(tier, block))
        return QS_NOT_FOUND;
    if (!waits_for(tier, call, block)) {
        uint64_t leased = store->stats.held_bytes - tier_pinned(tier).bytes;
        return store_room(block->size) > store->arena.size - leased ? QS_AGAIN : QS_NOT_FOUND;
    }
    if (!block->is_loading && !loads->is_full)
        loads->is_full = start_load(tier, block) != QS_OK;
    return STATUS_DEFERRED;
}

void tier_start_loads(struct tier *tier)
{
    tier->loads.is_full = false;
    submit_filling(&tier->loads);
}

void tier_await(struct tier *tier, const struct cache_call *call, const struct key *awaited)
{
    struct loads *loads = &tier->loads;
    struct waiting_call *waiting =
        loads->call_count < TIER_MAX_WAITING_CALLS ? malloc(sizeof(*waiting)) : NULL;

    if (!waiting) {
        node_refuse(tier->server, call->incoming->request,
                    FAILURE(QS_AGAIN, "too many fetches wait for the node's disk; try again"));
        return;
    }
    *waiting = (struct waiting_call){.call = *call, .awaited = *awaited};
    list_append(&loads->calls, &waiting->link);
    loads->call_count++;
    tier_wake_at(tier, tier_waits_until_ns(call->began_ns, call->incoming->deadline_ns, 0));
    tier_watch(tier);
}

static void forget_call(struct loads *loads, struct waiting_call *waiting)
{
    list_remove(&waiting->link);
    loads->call_count--;
    free(waiting);
}

/*
 * Tries the call again if its wait is over, or with `may_start` if its block could be read now.
 * Returns false if that block found no memory.
 */
static bool resume_call(struct tier *tier, struct waiting_call *waiting, bool may_start)
{
    qs_cache_server *server = tier->server;
    struct cache_call *call = &waiting->call;
    qs_status status = qs_request_status(server->calls, call->incoming->request);
    const struct block *block = store_find(&server->store, &waiting->awaited);

    call->now_ns = qs_now_ns();
    if (status != QS_OK) {
        node_refuse(server, call->incoming->request, FAILURE_OF_STATUS(status));
    } else if (block && !block_can_be_read(block) && waits_for(tier, call, block) &&
               (block->is_loading || !may_start)) {
        return true;
    } else if (!lease_try(call, &waiting->awaited)) {
        return store_find(&server->store, &waiting->awaited)->is_loading;
    }
    forget_call(&tier->loads, waiting);
    return true;
}

/* Calls whose blocks have come go first, so that the reads for other calls do not evict those. */
void loads_resume(struct tier *tier)
{
    if (!tier->server->calls) {
        LIST_FOR_EACH (waiting, &tier->loads.calls, struct waiting_call, link)
            forget_call(&tier->loads, waiting);
        return;
    }
    LIST_FOR_EACH (waiting, &tier->loads.calls, struct waiting_call, link)
        resume_call(tier, waiting, false);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed one leave the list. */
    LIST_FOR_EACH (waiting, &tier->loads.calls, struct waiting_call, link) {
        if (!idle_job(tier) || !resume_call(tier, waiting, true))
            return;
    }
}

/* A copy that has been overwritten in its turn is no fault of the disk's. */
static void block_read(struct tier *tier, const struct disk_item *item)
{
    struct store *store = &tier->server->store;
    struct block *block = item->user;

    store->stats.disk_hits += item->status == QS_OK;
    if (item->status != QS_OK && block->is_visible) {
        if (disk_life_left(tier->disk, &item->place) > 0) {
            store->stats.disk_errors++;
            (void)tier_forget(tier, block);
        }
        store_remove(store, block);
    }
    block->is_loading = false;
    amount_remove(&tier->loads.pinned, block->size);
    store_unpin(store, block);
}

static void job_ended(struct disk_job *ended)
{
    struct tier_job *job = CONTAINER_OF(ended, struct tier_job, job);
    struct tier *tier = job->tier;

    /* Last first, since a chain is to lose its tail first. */
    while (ended->count > 0)
        block_read(tier, &job->items[--ended->count]);
    job->pinned = (struct amount){0};
    job->is_running = false;
    tier_note_outcome(tier, false, &ended->failure);
    if (tier->server->calls)
        node_resume(tier->server);
}

void loads_open(struct tier *tier)
{
    list_init(&tier->loads.calls);
    for (struct tier_job *job = tier->loads.jobs; job < tier->loads.jobs + DISK_READ_JOBS; job++) {
        job->job = (struct disk_job){.items = job->items, .done = job_ended};
        job->tier = tier;
    }
}
