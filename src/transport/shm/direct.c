/*
 * Reads with one copy. Only the owner ever writes to its memory, and a reader that is too late
 * finds out by itself: each exposure has a guard word in the segment, which the owner changes
 * before the memory is reused and the reader checks after its copy.
 *
 * A key is a generation and a guard's index. A guard is that generation and, once it has been
 * concealed, the reason.
 */

#include "os/memory.h"
#include "transport/shm/shm.h"

#include <errno.h>
#include <stdlib.h>

#define LOW_BITS 16
#define LOW_MASK ((UINT64_C(1) << LOW_BITS) - 1)
_Static_assert(CHANNEL_MAX_EXPOSURES == LOW_MASK + 1, "any low bits of a key name a guard");

/* Adds a guard that has never been used to the free ones. */
static bool add_guard(struct shm_channel *shm)
{
    uint32_t used = shm->guards_used;

    if (used == CHANNEL_MAX_EXPOSURES)
        return false;
    if ((used & (used - 1)) == 0) {
        uint16_t *grown = realloc(shm->free_guards, max_u64(2 * used, 1) * sizeof(*grown));
        if (!grown)
            return false;
        shm->free_guards = grown;
    }
    shm->free_guards[shm->free_guard_count++] = (uint16_t)shm->guards_used++;
    return true;
}

enum expose_result shm_expose(struct channel *channel, struct exposure *exposure)
{
    struct shm_channel *shm = shm_of(channel);

    if (exposure->is_on_gpu || (shm->free_guard_count == 0 && !add_guard(shm)) ||
        !shm_share(shm, exposure->segments, exposure->count))
        return EXPOSE_UNAVAILABLE;
    uint16_t index = shm->free_guards[--shm->free_guard_count];
    uint64_t generation = ++shm->generation << LOW_BITS;
    exposure->key = generation | index;
    atomic_store_explicit(&shm->mine->guards[index], generation, memory_order_release);
    return EXPOSE_DONE;
}

struct remote_key shm_key(const struct exposure *exposure, uint32_t segment)
{
    return (struct remote_key){(uintptr_t)exposure->segments[segment].address, exposure->key};
}

bool shm_conceal(struct channel *channel, struct exposure *exposure, qs_status reason)
{
    struct shm_channel *shm = shm_of(channel);
    uint64_t index = exposure->key & LOW_MASK;

    atomic_store_explicit(&shm->mine->guards[index],
                          (exposure->key & ~LOW_MASK) | (uint64_t)-reason, memory_order_relaxed);
    /* No later store to the memory may be seen before the guard's. */
    atomic_thread_fence(memory_order_seq_cst);
    shm->free_guards[shm->free_guard_count++] = (uint16_t)index;
    return true;
}

void shm_conceal_all(struct shm_channel *shm)
{
    for (size_t index = 0; index < shm->guards_used; index++)
        atomic_store_explicit(&shm->mine->guards[index], 0, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst);
}

static qs_status check_guard(const struct shm_channel *shm, uint64_t key)
{
    uint64_t guard =
        atomic_load_explicit(&shm->theirs->guards[key & LOW_MASK], memory_order_acquire);
    uint64_t reason = guard ^ (key & ~LOW_MASK);

    return reason <= -STATUS_LOWEST ? (qs_status) - (int)reason : QS_AGAIN;
}

bool shm_key_is_dead(const struct channel *channel, uint64_t key)
{
    return check_guard(CONTAINER_OF(channel, struct shm_channel, channel), key) != QS_OK;
}

/* The cookie comes in the same call, so a process that took over the peer's id cannot pass. */
static int read_process(struct shm_channel *shm, const struct request *request)
{
    struct iovec local[1 + CHANNEL_MAX_PARTS];
    struct iovec remote[1 + CHANNEL_MAX_PARTS];
    uint64_t cookie = 0;

    local[0] = (struct iovec){&cookie, sizeof(cookie)};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    remote[0] = (struct iovec){(void *)(uintptr_t)shm->mapped.segment_address, sizeof(cookie)};
    memcpy(local + 1, request->local.items, request->local.count * sizeof(*local));
    memcpy(remote + 1, request->remote.items, request->remote.count * sizeof(*remote));
    ssize_t copied = os_read_process(shm->process, local, 1 + request->local.count, remote,
                                     1 + request->remote.count);
    if (copied < 0 || cookie != shm->segment->cookie)
        return -ESRCH;
    return (size_t)copied == sizeof(cookie) + request->size ? 0 : -EFAULT;
}

static int copy_from_peer(struct shm_channel *shm, const struct request *request)
{
    if (shm_copy_mapped(shm, request))
        return 0;
    return shm->process_is_unreadable ? -ESRCH : read_process(shm, request);
}

static void wipe(const struct parts *parts)
{
    for (const struct iovec *part = parts->items; part < parts->items + parts->count; part++)
        memset(part->iov_base, 0, part->iov_len);
}

static void catch_up_on_memory(struct shm_channel *shm)
{
    if (UNLIKELY(atomic_load(&shm->theirs->memory_notices) != shm->mapped.notices)) {
        shm_take_notices(shm);
        REPORT(&shm->channel, signal); /* A bell may have been among them. */
    }
}

/* Where the process cannot be read, the stream is the only way, and is used without limits. */
bool shm_stream_is_faster(struct channel *channel, uint64_t address)
{
    struct shm_channel *shm = shm_of(channel);

    catch_up_on_memory(shm);
    return shm->mapped.segment_address != 0 && !shm->process_is_unreadable &&
           !shm_is_mapped(shm, address) &&
           !(atomic_load_explicit(&shm->theirs->asleep, memory_order_relaxed) & SHM_WAKE_ON_INPUT);
}

enum post_result shm_post(struct channel *channel, struct request *request, qs_status *reason)
{
    struct shm_channel *shm = shm_of(channel);

    catch_up_on_memory(shm);
    if (UNLIKELY(shm->mapped.segment_address == 0))
        return POST_UNAVAILABLE;

    *reason = check_guard(shm, request->key);
    if (*reason != QS_OK)
        return POST_REFUSED;
    bool was_unreadable = shm->process_is_unreadable;
    int error = copy_from_peer(shm, request);
    atomic_thread_fence(memory_order_acquire);
    *reason = check_guard(shm, request->key);
    /* What it copied may be the memory's next contents, or another process's. */
    if (UNLIKELY(*reason != QS_OK || (error && !was_unreadable)))
        wipe(&request->local);
    if (*reason != QS_OK)
        return POST_REFUSED;
    if (error == -ESRCH) {
        /* It is dead, or the call is denied. The stream copes with both. */
        shm->process_is_unreadable = true;
        return POST_UNAVAILABLE;
    }
    *reason = error ? QS_BROKEN : QS_OK;
    return error ? POST_REFUSED : POST_DONE;
}
