/* Taking records from the other side's ring, and sleeping until there are more. */
#include "transport/shm/ring.h"

/* The processor does better by itself on a longer record. */
#define MAX_FETCHED_BYTES (10 * KIB)
#define FAR_POLLS 10

/*
 * An answer that was long in coming suggests cores that are far apart, so the line for the next
 * message starts its way here now. Between near ones the reader would take it back too soon.
 */
static void claim_early(const struct shm_channel *shm)
{
    if (shm->polls_unanswered >= FAR_POLLS && !shm->is_answering && shm->channel.next_output)
        *shm->channel.next_output = 0;
}

/* Asked for together, they arrive side by side, however many messages they are cut into. */
static NOINLINE void fetch_lines(const uint8_t *record, size_t size)
{
    for (size_t at = SHM_LINE_BYTES; at < WORD_BYTES + size; at += SHM_LINE_BYTES) {
        __builtin_prefetch(record + at);
        atomic_signal_fence(memory_order_seq_cst); /* Or the loop counts as doing nothing. */
    }
}

/* Returns whether there was one, and lowers *stop_at if the next should wait. */
static bool take_record(struct shm_channel *shm, uint64_t *stop_at)
{
    _Atomic uint64_t *word = word_at(shm->theirs, shm->consumed);
    uint64_t header = atomic_load_explicit(word, memory_order_acquire);
    uint32_t size = (uint32_t)header % (1U << LINES_SHIFT);
    uint64_t span = ((uint32_t)header >> LINES_SHIFT) * (uint64_t)SHM_LINE_BYTES;

    if (header >> 32 != stamp_for(shm->consumed)) {
        shm->polls_unanswered++;
        /* Watching both lines makes a record of two as quick as one. With more it only hinders. */
        if (shm->expects_two_lines)
            __builtin_prefetch(word_at(shm->theirs, shm->consumed + SHM_LINE_BYTES));
        return false;
    }
    if (UNLIKELY(WORD_BYTES + size > span || span > bytes_to_ring_end(shm->consumed))) {
        shm_lose(shm, QS_BROKEN, "corrupted the shared ring");
        return true;
    }
    if (span == SHM_LINE_BYTES)
        claim_early(shm);
    else if (size >= LONG_RECORD_BYTES && size <= MAX_FETCHED_BYTES)
        fetch_lines((const uint8_t *)word, size);
    shm->is_answering = true;
    shm->expects_two_lines = span == 2 * SHM_LINE_BYTES;
    if (LIKELY(size > 0) && !REPORT(&shm->channel, input, (const uint8_t *)word + WORD_BYTES, size))
        *stop_at = 0;
    shm->consumed += span;
    if (UNLIKELY(shm->consumed - shm->published >= PUBLISH_EVERY_BYTES) && shm->mine) {
        shm->published = shm->consumed;
        atomic_store_explicit(&shm->mine->consumed, shm->consumed, memory_order_release);
        wake_if_asleep(shm, SHM_WAKE_ON_ROOM);
    }
    return true;
}

bool shm_poll(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    /* After a pause, looking for a second record would miss the cache and delay the first. */
    uint64_t stop_at = shm->consumed + (shm->streaming ? SHM_RING_BYTES / 2 : 1);
    bool worked = false;

    while (shm->mine && shm->consumed < stop_at && take_record(shm, &stop_at))
        worked = true;
    shm->streaming = worked;
    if (UNLIKELY(shm->room_wanted > 0) && shm->mine && room_now(shm) >= shm->room_wanted) {
        shm->room_wanted = 0;
        REPORT(channel, writable);
        worked = true;
    }
    return worked;
}

void shm_arm(struct channel *channel, bool armed)
{
    struct shm_channel *shm = shm_of(channel);
    uint32_t reasons = SHM_WAKE_ON_INPUT | (shm->room_wanted > 0 ? SHM_WAKE_ON_ROOM : 0);

    if (!shm->mine)
        return;
    atomic_store_explicit(&shm->mine->asleep, armed ? reasons : 0, memory_order_relaxed);
    if (armed)
        atomic_thread_fence(memory_order_seq_cst);
}
