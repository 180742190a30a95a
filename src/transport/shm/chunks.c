/*
 * Mapping a peer's pool. Each chunk is a file, which its owner passes on when it first exposes some
 * of it. A freed chunk's addresses may go to another before the reader has taken the notice, so the
 * segment says which notice each slot is from, and the reader checks that before it copies.
 */
#include "os/clock.h"
#include "os/memory.h"
#include "transport/shm/shm.h"

#include <errno.h>
#include <stdlib.h>

/* With more peers than this, the pages of an idle one's pool are unmapped. */
#define POOLS_KEPT_MAPPED 16
#define IDLE_CHECK_NS (500 * QS_MS)
/* A shorter run has too few whole lines. */
#define LEAST_COLD_BYTES (1 * KIB)
/* In a longer run the processor looks ahead itself. */
#define MOST_PREFETCHED_BYTES (32 * KIB)
#define MAX_CHUNK_BYTES (UINT64_C(1) << 44)

/* The owner's side. */

static bool tell(struct shm_channel *shm, struct shm_notice notice, int fd)
{
    if (shm_notify(shm, notice, fd) != 0)
        return false;
    atomic_store(&shm->mine->memory_notices, ++shm->shared.notices);
    return true;
}

/* Returns the count of slots if none has it. */
static uint32_t slot_of(const struct shm_shared *shared, const struct region *chunk)
{
    uint32_t slot = 0;

    while (slot < shared->count && shared->slots[slot] != chunk)
        slot++;
    return slot;
}

static bool add_slot(struct shm_channel *shm)
{
    struct shm_shared *shared = &shm->shared;
    const struct region **grown =
        shared->count < SHM_CHUNK_SLOTS
            ? realloc(shared->slots, (shared->count + 1) * sizeof(const struct region *))
            : NULL;

    if (!grown)
        return false;
    shared->slots = grown;
    shared->slots[shared->count++] = NULL;
    list_move_to_end(&shm->channel.worker->transports->pool_sharers, &shared->link);
    return true;
}

/* The peer reads a chunk that it was not given as it does the heap. */
static void share_chunk(struct shm_channel *shm, const struct region *chunk)
{
    struct shm_shared *shared = &shm->shared;

    if (slot_of(shared, chunk) < shared->count)
        return;
    uint32_t slot = slot_of(shared, NULL);
    const struct shm_notice notice = {SHM_NOTICE_CHUNK, .slot = slot,
                                      .address = (uintptr_t)chunk->address, .size = chunk->size};
    if ((slot == shared->count && !add_slot(shm)) || !tell(shm, notice, chunk->fd))
        return;
    shared->slots[slot] = chunk;
    atomic_store(&shm->mine->chunks[slot], shared->notices);
}

/* A peer learns where memory lies only once it is admitted and has a use for that. */
bool shm_share(struct shm_channel *shm, const struct segment *segments, uint32_t count)
{
    const struct region *last = NULL;

    if (shm->shared.notices == 0 &&
        !tell(shm, (struct shm_notice){SHM_NOTICE_MEMORY, .address = (uintptr_t)shm->segment}, -1))
        return false;
    for (const struct segment *segment = segments; segment < segments + count; segment++) {
        const struct region *region = segment_region(segment);

        if (region && region != last && region->is_pool && region->fd >= 0)
            share_chunk(shm, region);
        last = region;
    }
    return true;
}

/* The chunk's pages go once every peer has unmapped it. */
void shm_detach(qs_worker *worker, const struct region *region)
{
    if (!region->is_pool)
        return;
    LIST_FOR_EACH (shm, &worker->transports->pool_sharers, struct shm_channel, shared.link) {
        uint32_t slot = slot_of(&shm->shared, region);

        if (slot == shm->shared.count || !shm->mine)
            continue;
        shm->shared.slots[slot] = NULL;
        atomic_store(&shm->mine->chunks[slot], 0);
        tell(shm, (struct shm_notice){SHM_NOTICE_CHUNK, .slot = slot}, -1);
    }
}

/* The reader's side. */

static void unmap(struct shm_chunk *chunk)
{
    os_unmap(chunk->bytes, chunk->size);
    *chunk = (struct shm_chunk){0};
}

static bool reach_slot(struct shm_channel *shm, uint64_t slot)
{
    struct shm_mapped *mapped = &shm->mapped;

    if (slot < mapped->count)
        return true;
    struct shm_chunk *grown = realloc(mapped->slots, (slot + 1) * sizeof(*grown));
    if (!grown)
        return false;
    shm->channel.worker->transports->mapped_pools += mapped->count == 0;
    mapped->slots = grown;
    while (mapped->count <= slot)
        grown[mapped->count++] = (struct shm_chunk){0};
    return true;
}

int shm_take_memory(struct shm_channel *shm, const struct shm_notice *notice, int fd)
{
    struct shm_mapped *mapped = &shm->mapped;
    void *bytes = NULL;

    mapped->notices++;
    if (notice->kind == SHM_NOTICE_MEMORY) {
        mapped->segment_address = notice->address;
        return 0;
    }
    if (notice->slot >= SHM_CHUNK_SLOTS)
        return -EPROTO;
    if (!reach_slot(shm, notice->slot))
        return 0;
    unmap(&mapped->slots[notice->slot]);
    if (fd >= 0 && notice->size <= MAX_CHUNK_BYTES &&
        os_shared_map(fd, notice->size, OS_PEERS_READ, &bytes) == 0)
        mapped->slots[notice->slot] =
            (struct shm_chunk){notice->address, notice->size, mapped->notices, bytes};
    return 0;
}

static void check_idle(struct timer *timer)
{
    struct shm_channel *shm = CONTAINER_OF(timer, struct shm_channel, mapped.idle_timer);
    struct shm_mapped *mapped = &shm->mapped;
    qs_worker *worker = shm->channel.worker;

    if (mapped->was_read) {
        timer_set(&worker->timers, timer, os_now_ns() + IDLE_CHECK_NS, check_idle);
    } else if (worker->transports->mapped_pools > POOLS_KEPT_MAPPED) {
        for (const struct shm_chunk *it = mapped->slots; it < mapped->slots + mapped->count; it++) {
            if (it->size > 0)
                os_release_pages(it->bytes, it->size);
        }
    }
    mapped->was_read = false;
}

static const struct shm_chunk *find_chunk(struct shm_channel *shm, uint64_t address)
{
    for (uint32_t slot = 0; slot < shm->mapped.count; slot++) {
        struct shm_chunk *chunk = &shm->mapped.slots[slot];

        if (address - chunk->address >= chunk->size)
            continue;
        if (atomic_load(&shm->theirs->chunks[slot]) == chunk->notice)
            return chunk;
        unmap(chunk);
    }
    return NULL;
}

/* Where the request's next bytes are mapped, or NULL unless that is in this chunk. */
static const char *next_in(const struct shm_chunk *chunk, const struct iovec *next, size_t size)
{
    uint64_t offset = (uintptr_t)next->iov_base - chunk->address;

    return span_fits(offset, size, chunk->size) ? chunk->bytes + offset : NULL;
}

static bool copy_runs(struct shm_channel *shm, const struct request *request)
{
    const struct iovec *next_local = request->local.items;
    const struct iovec *next_remote = request->remote.items;
    const struct shm_chunk *chunk = NULL;
    struct iovec to = {0};
    struct iovec from = {0};

    for (uint64_t left = request->size; left > 0;) {
        to = to.iov_len > 0 ? to : *next_local++;
        from = from.iov_len > 0 ? from : *next_remote++;
        uint64_t address = (uintptr_t)from.iov_base;
        if ((!chunk || address - chunk->address >= chunk->size) &&
            !(chunk = find_chunk(shm, address)))
            return false;
        uint64_t offset = address - chunk->address;
        size_t run = min_u64(min_u64(to.iov_len, from.iov_len), chunk->size - offset);

        from = (struct iovec){(char *)from.iov_base + run, from.iov_len - run};
        left -= run;
        if (request->is_cold && run >= LEAST_COLD_BYTES)
            copy_cold(to.iov_base, chunk->bytes + offset, run,
                      left > 0 && run <= MOST_PREFETCHED_BYTES
                          ? next_in(chunk, from.iov_len > 0 ? &from : next_remote, run)
                          : NULL);
        else
            memcpy(to.iov_base, chunk->bytes + offset, run);
        to = (struct iovec){(char *)to.iov_base + run, to.iov_len - run};
    }
    return true;
}

bool shm_is_mapped(struct shm_channel *shm, uint64_t address)
{
    return find_chunk(shm, address) != NULL;
}

bool shm_copy_mapped(struct shm_channel *shm, const struct request *request)
{
    bool is_whole = copy_runs(shm, request);

    if (request->is_cold)
        finish_cold_copies();
    if (!is_whole)
        return false;
    shm->mapped.was_read = true;
    if (!timer_is_set(&shm->mapped.idle_timer))
        check_idle(&shm->mapped.idle_timer);
    return true;
}

void shm_leave_memory(struct shm_channel *shm)
{
    timer_clear(&shm->channel.worker->timers, &shm->mapped.idle_timer);
    shm->channel.worker->transports->mapped_pools -= shm->mapped.count > 0;
    for (uint32_t slot = 0; slot < shm->mapped.count; slot++)
        unmap(&shm->mapped.slots[slot]);
    free(shm->mapped.slots);
    list_remove_if_linked(&shm->shared.link);
    free(shm->shared.slots);
}
