/*
 * The stream, as records in a ring. A record starts on a line with a word that holds its size, the
 * lines that it takes and a stamp made from its position, so a short one crosses between cores as a
 * single line.
 */
#ifndef TRANSPORT_SHM_RING_H
#define TRANSPORT_SHM_RING_H

#include "transport/shm/shm.h"

#define WORD_BYTES 8
#define LINES_SHIFT 18
#define LONG_RECORD_BYTES 512
#define PUBLISH_EVERY_BYTES (16 * KIB)

_Static_assert(2 * CHANNEL_MAX_KEPT_BYTES + PUBLISH_EVERY_BYTES + KIB < SHM_RING_BYTES,
               "a reader that has caught up leaves room for the longest record and a filler");

static inline _Atomic uint64_t *word_at(struct shm_side *side, uint64_t position)
{
    return (_Atomic uint64_t *)(void *)&side->ring[position % SHM_RING_BYTES];
}

static inline uint32_t stamp_for(uint64_t position)
{
    return (uint32_t)(position / SHM_LINE_BYTES + 1);
}

static inline uint64_t bytes_to_ring_end(uint64_t position)
{
    return SHM_RING_BYTES - position % SHM_RING_BYTES;
}

/* With no fence before it, this can miss a peer that is just falling asleep. */
static inline void wake_if_seen_asleep(struct shm_channel *shm, enum shm_wake_reason reason)
{
    if (UNLIKELY(atomic_load_explicit(&shm->theirs->asleep, memory_order_relaxed) & reason))
        shm_ring_bell(shm);
}

/* Pairs with the fence in shm_arm(): either the sleeper sees our store, or we see its flag. */
static inline void wake_if_asleep(struct shm_channel *shm, enum shm_wake_reason reason)
{
    atomic_thread_fence(memory_order_seq_cst);
    wake_if_seen_asleep(shm, reason);
}

static inline uint64_t room_now(struct shm_channel *shm)
{
    uint64_t consumed = atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire);

    if (UNLIKELY(shm->produced - consumed > SHM_RING_BYTES || consumed % SHM_LINE_BYTES != 0)) {
        shm_lose(shm, QS_BROKEN, "corrupted the shared ring");
        return 0;
    }
    shm->produce_limit = consumed + SHM_RING_BYTES;
    return shm->produce_limit - shm->produced;
}

#endif
