/* Writing blocks to the disk, and recording there which have been deleted. One job runs at a time.
 */
#include "services/cache/node/tier.h"

#include <stdlib.h>

/* Memory for this many jobs is kept free or cold. */
#define READY_JOBS 4
#define RETRY_NS QS_SECOND

struct deletion {
    struct link link;
    struct key key;
    uint8_t names[];
};

static struct store *store_of(const struct tier *tier)
{
    return &tier->server->store;
}

/* Whether all that the node's memory holds can be written again without pushing itself out. */
static bool has_room_for_memory(const struct tier *tier)
{
    return store_of(tier)->arena.size * tier->server->worker_count <= disk_capacity(tier->disk) / 2;
}

void saves_drop_lost_copies(struct tier *tier)
{
    struct store *store = store_of(tier);

    for (unsigned step = 0; step < STORE_STEPS; step++) {
        const struct disk_copy *oldest = LIST_FIRST(&store->copies, struct disk_copy, link);

        if (!oldest || disk_life_left(tier->disk, &oldest->place) > 0)
            return;
        struct block *block = oldest->block;
        if (block->is_cold && is_linked(&block->link) && has_room_for_memory(tier))
            store_thaw(store, block);
        tier->saves.has_wrapped = true;
        store_lose_copy(store, block);
    }
    tier_watch(tier);
}

/*
 * A full disk loses its oldest copies, however much they are used. So a block that has been used
 * since it was written is written again, once its copy is in the older half.
 */
static bool needs_saving(const struct tier *tier, const struct block *block)
{
    uint64_t capacity = disk_capacity(tier->disk);

    if (block->size > capacity / 2 - tier->job_bytes)
        return false;
    return !block->copy || disk_life_left(tier->disk, &block->copy->place) <=
                               (tier->saves.has_wrapped ? capacity / 2 : 0);
}

/* Whether memory for so many jobs, beyond the block that wants some, is free or cold or soon so. */
static bool is_ready(const struct tier *tier, uint64_t jobs)
{
    const struct store *store = store_of(tier);
    const struct saves *saves = &tier->saves;
    uint64_t job_blocks = min_u64(store->max_blocks / (4 * READY_JOBS), DISK_JOB_ITEMS);

    return !saves->saves_all &&
           store->arena.free_bytes + store->cold_amount.bytes + saves->job.pinned.bytes >=
               2 * saves->wanted_bytes + jobs * tier->job_bytes &&
           store->max_blocks - store->count + store->cold_amount.blocks + saves->job.pinned.blocks >
               jobs * job_blocks;
}

static void add_deletions(struct tier *tier)
{
    struct tier_job *job = &tier->saves.job;

    LIST_FOR_EACH (deletion, &tier->saves.deletions, struct deletion, link) {
        if (job->job.count == DISK_JOB_ITEMS)
            return;
        job->items[job->job.count++] = (struct disk_item){deletion->key, .user = deletion};
    }
}

/* With no job to fill, it stops at the first block that needs saving. */
static void cool_blocks(struct tier *tier, struct tier_job *job)
{
    struct store *store = store_of(tier);

    for (unsigned step = 0; step < STORE_STEPS && !is_ready(tier, READY_JOBS + 1); step++) {
        struct block *oldest = LIST_FIRST(&store->warm, struct block, link);
        bool saves = oldest && needs_saving(tier, oldest);

        if (!oldest || (saves && (!job || job->job.count == DISK_JOB_ITEMS ||
                                  job->pinned.bytes >= tier->job_bytes)))
            return;
        store_cool(store, oldest, saves);
        oldest->may_be_on_disk |= saves;
        if (saves)
            tier_add_item(job, oldest);
    }
    tier_watch(tier);
}

void saves_resume(struct tier *tier)
{
    struct saves *saves = &tier->saves;
    struct tier_job *job = &saves->job;
    bool may_write =
        !job->is_running && (saves->retry_at_ns == 0 || saves->retry_at_ns <= qs_now_ns());

    if (!tier->server->calls)
        return;
    /* A block that is put again must be written after its deletion, so those go first. */
    if (may_write)
        add_deletions(tier);
    bool has_deletions = may_write && job->job.count > 0;
    if (!has_deletions && !is_ready(tier, READY_JOBS))
        cool_blocks(tier, may_write ? job : NULL);
    if (!may_write)
        return;
    job->job.syncs = has_deletions || (saves->saves_all && job->job.count == 0 &&
                                       list_empty(&store_of(tier)->warm) && saves->has_unsynced);
    if (job->job.count > 0 || job->job.syncs)
        tier_submit(job);
}

void tier_make_ready(struct tier *tier, uint64_t size)
{
    tier->saves.wanted_bytes = store_room(size);
    if (!is_ready(tier, READY_JOBS))
        saves_resume(tier);
}

static void deletion_written(struct saves *saves, struct deletion *deletion)
{
    list_remove(&deletion->link);
    free(deletion);
    saves->deletions_recorded++;
}

static void block_written(struct tier *tier, const struct disk_item *item)
{
    struct store *store = store_of(tier);
    struct block *block = item->user;
    bool is_visible = block->is_visible;

    store->stats.disk_writes += item->status == QS_OK;
    store->stats.disk_errors += item->status != QS_OK;
    tier->saves.has_wrapped |=
        item->status == QS_OK && item->place.position >= disk_capacity(tier->disk);
    bool is_saved =
        is_visible && item->status == QS_OK && store_set_copy(store, block, &item->place);
    store_unpin(store, block);
    if (is_visible && !is_saved && block->is_cold)
        store_thaw(store, block);
}

static void job_ended(struct disk_job *ended)
{
    struct tier_job *job = CONTAINER_OF(ended, struct tier_job, job);
    struct tier *tier = job->tier;
    struct saves *saves = &tier->saves;
    bool has_failed = ended->failure.status != QS_OK;

    for (const struct disk_item *item = job->items; item < job->items + ended->count; item++) {
        if (item->size > 0)
            block_written(tier, item);
        else if (!has_failed)
            deletion_written(saves, item->user);
    }
    ended->count = 0;
    job->pinned = (struct amount){0};
    job->is_running = false;
    saves->has_unsynced = has_failed || !ended->syncs;
    saves->failures_in_row = has_failed ? saves->failures_in_row + 1 : 0;
    saves->retry_at_ns = has_failed ? qs_now_ns() + RETRY_NS : 0;
    tier_note_outcome(tier, true, &ended->failure);
    answers_release(tier->server, &saves->answers, saves->deletions_recorded, NULL);
    if (has_failed) {
        saves_give_up(tier);
        tier_watch(tier);
    }
    if (tier->server->calls)
        node_resume(tier->server);
}

qs_status tier_forget(struct tier *tier, const struct block *block)
{
    if (!tier || !block->may_be_on_disk)
        return QS_OK;
    size_t size = (size_t)block->space_size + block->name_size;
    struct deletion *deletion = malloc(sizeof(*deletion) + size);
    if (!deletion)
        return QS_NO_RESOURCES;
    *deletion = (struct deletion){.key = block_key(block)};
    deletion->key.space.bytes = memcpy(deletion->names, block->names, size);
    deletion->key.name.bytes = deletion->names + block->space_size;
    list_append(&tier->saves.deletions, &deletion->link);
    tier->saves.deletions_made++;
    return QS_OK;
}

void saves_give_up(struct tier *tier)
{
    answers_release(tier->server, &tier->saves.answers, UINT64_MAX,
                    FAILURE(QS_IO_ERROR, "deleted blocks may come back after a restart: %s",
                            tier_trouble(tier) ? tier_trouble(tier) : "the node has closed"));
}

void tier_answer_deletion(struct tier *tier, qs_request request, uint8_t *answer, size_t size)
{
    struct saves *saves = &tier->saves;

    if (list_empty(&saves->deletions)) {
        node_answer(tier->server, request, answer, size);
        return;
    }
    answers_hold(tier->server, &saves->answers, &(struct cache_answer){request, answer, size},
                 saves->deletions_made, QS_FOREVER);
    if (!tier_takes_blocks(tier))
        saves_give_up(tier);
    saves_resume(tier);
}

bool tier_save_all(struct tier *tier)
{
    struct saves *saves = &tier->saves;

    if (!saves->saves_all)
        saves->failures_in_row = 0;
    saves->saves_all = true;
    saves_resume(tier);
    return !saves->job.is_running && !saves->has_unsynced && list_empty(&saves->deletions) &&
           list_empty(&store_of(tier)->warm);
}

void saves_open(struct tier *tier)
{
    struct saves *saves = &tier->saves;
    const struct list *copies = &store_of(tier)->copies;
    const struct disk_copy *newest =
        list_item(copies, copies->ends.previous, offsetof(struct disk_copy, link));

    saves->job.job =
        (struct disk_job){.writes = true, .items = saves->job.items, .done = job_ended};
    saves->job.tier = tier;
    saves->has_wrapped = newest && newest->place.position >= disk_capacity(tier->disk);
    LISTS_INIT(&saves->deletions, &saves->answers);
}

void saves_close(struct tier *tier)
{
    saves_give_up(tier);
    LIST_FOR_EACH (deletion, &tier->saves.deletions, struct deletion, link)
        free(deletion);
}
