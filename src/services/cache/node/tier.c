/* A tier's life, and the watch on its disk. */
#include "services/cache/node/tier.h"

#include <stdlib.h>

#define MOST_JOB_BYTES (4 * MIB)
/* All jobs together pin under a third of the memory, apart from single large blocks. */
#define JOBS_IN_MEMORY 16
#define WATCH_PERIOD_NS (20 * QS_MS)
/* A disk that is slower than this holds a call up for no more than TIER_STALL_NS. */
#define SLOWEST_BYTES_PER_MS (32 * KIB)

qs_status tier_open(qs_cache_server *server, struct disk *disk, uint64_t size_bytes)
{
    struct tier *tier = calloc(1, sizeof(*tier));
    qs_status status = tier ? disk_queue_open(server->worker, server->task, disk, &tier->queue)
                            : fail_with(QS_NO_RESOURCES);

    if (status != QS_OK) {
        free(tier);
        return status;
    }
    uint64_t room = min_u64(server->store.arena.size, disk_capacity(disk) / server->worker_count);
    tier->server = server;
    tier->disk = disk;
    tier->size_bytes = size_bytes;
    tier->job_bytes = min_u64(room / JOBS_IN_MEMORY + 1, MOST_JOB_BYTES);
    saves_open(tier);
    loads_open(tier);
    server->tier = tier;
    server->store.has_disk = true;
    return QS_OK;
}

void tier_close(struct tier *tier)
{
    if (!tier)
        return;
    loads_resume(tier);
    disk_queue_close(tier->queue);
    saves_close(tier);
    free(tier);
}

void tier_resume(struct tier *tier)
{
    saves_drop_lost_copies(tier);
    loads_resume(tier);
    saves_resume(tier);
}

void tier_note_outcome(struct tier *tier, bool writes, const struct failure *failure)
{
    tier->is_stalled[writes] = false;
    tier->troubles[writes] = *failure;
}

const char *tier_trouble(const struct tier *tier)
{
    const struct failure *worst = &tier->troubles[tier->troubles[true].status != QS_OK];

    return worst->status != QS_OK ? worst->text : NULL;
}

void tier_add_item(struct tier_job *job, struct block *block)
{
    struct disk_item *item = &job->items[job->job.count++];

    *item = (struct disk_item){block_key(block), block->size, block->runs, .user = block};
    if (!job->job.writes)
        item->place = block->copy->place;
    amount_add(&job->pinned, block->size);
}

void tier_submit(struct tier_job *job)
{
    job->is_running = true;
    disk_submit(job->tier->queue, &job->job);
    tier_watch(job->tier);
}

bool tier_takes_blocks(const struct tier *tier)
{
    return tier && !tier->is_stalled[false] && !tier->is_stalled[true] &&
           tier->saves.retry_at_ns == 0;
}

bool tier_can_give(const struct tier *tier, const struct block *block)
{
    return !tier || block_can_be_read(block) ||
           (!tier->is_stalled[false] && store_room(block->size) <= tier->server->store.arena.size);
}

struct amount tier_pinned(const struct tier *tier)
{
    if (!tier)
        return (struct amount){0};
    return (struct amount){tier->saves.job.pinned.bytes + tier->loads.pinned.bytes,
                           tier->saves.job.pinned.blocks + tier->loads.pinned.blocks};
}

/* Half of the call's time is kept for doing without the disk. */
uint64_t tier_waits_until_ns(uint64_t began_ns, uint64_t deadline_ns, uint64_t bytes)
{
    return began_ns + min_u64((max_u64(deadline_ns, began_ns) - began_ns) / 2,
                              TIER_STALL_NS + bytes / SLOWEST_BYTES_PER_MS * QS_MS);
}

static bool is_busy(const struct tier *tier)
{
    return tier->saves.job.is_running || tier->saves.retry_at_ns > qs_now_ns() ||
           tier->loads.pinned.blocks > 0 || tier->loads.call_count > 0;
}

static void period_ended(qs_worker *worker, const qs_event *event)
{
    struct tier *tier = event->user;

    (void)worker;
    tier->is_watched = false;
    if (is_busy(tier))
        tier_watch(tier);
    for (int writes = 0; writes < 2; writes++) {
        tier->is_stalled[writes] = disk_silent_ns(tier->queue, writes) >= TIER_STALL_NS;
        if (tier->is_stalled[writes])
            failure_format(&tier->troubles[writes], QS_IO_ERROR,
                           "the disk has got nowhere for a second; check it and its load");
    }
    if (tier->is_stalled[true])
        saves_give_up(tier);
    node_resume(tier->server);
}

static void wait_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    node_resume(event->user);
}

void tier_wake_at(struct tier *tier, uint64_t time_ns)
{
    uint64_t wait_ns = time_ns - min_u64(time_ns, qs_now_ns());

    if (wait_ns < 4 * WATCH_PERIOD_NS)
        node_timer(tier->server, wait_ns + 1, wait_ended, tier->server, NULL);
}

void tier_watch(struct tier *tier)
{
    if (!tier->is_watched)
        tier->is_watched =
            node_timer(tier->server, WATCH_PERIOD_NS, period_ended, tier, NULL) == QS_OK;
}
