/* Putting records in this side's ring. */
#include "transport/parts.h"
#include "transport/shm/ring.h"

/* This follows a long record, or its reader would prefetch what is being written. */
#define GAP_BYTES 512
/* For fewer lines than this, passing the cache never pays. */
#define LONG_COPY_BYTES (2 * KIB - 256)
/* The longest answer for which lines are claimed ahead. */
#define MAX_CLAIMED_BYTES (4 * KIB + 128)
#define SHORT_RECORD_BYTES (3 * SHM_LINE_BYTES - WORD_BYTES)
/* Short enough for the reader to empty one record while the writer fills the next. */
#define MAX_RECORD_BYTES (32 * KIB + 256)

/* There is room for the record itself. */
static uint64_t span_for(const struct shm_channel *shm, size_t size)
{
    uint64_t span = round_up(WORD_BYTES + size, SHM_LINE_BYTES);

    if (size < LONG_RECORD_BYTES)
        return span;
    return min_u64(span + GAP_BYTES,
                   min_u64(shm->produce_limit - shm->produced, bytes_to_ring_end(shm->produced)));
}

/* Returns where its bytes go. Storing *header before them publishes it. */
static uint8_t *open_record(struct shm_channel *shm, size_t size, uint64_t span, uint64_t *header)
{
    _Atomic uint64_t *word = word_at(shm->mine, shm->produced);
    *header =
        (uint64_t)stamp_for(shm->produced) << 32 | span / SHM_LINE_BYTES << LINES_SHIFT | size;
    shm->produced += span;
    /* The reader looks at the next line straight away. An old payload there must not fool it. */
    _Atomic uint64_t *next = word_at(shm->mine, shm->produced);
    shm->channel.next_output = shm->produced != shm->produce_limit ? (uint64_t *)next + 1 : NULL;
    uint64_t leftover = atomic_load_explicit(next, memory_order_relaxed);
    if (UNLIKELY(leftover >> 32 == stamp_for(shm->produced)))
        atomic_store_explicit(next, ~leftover, memory_order_relaxed);
    return (uint8_t *)word + WORD_BYTES;
}

/* A short answer finds its lines claimed already. */
static void fill_record(struct shm_channel *shm, uint8_t *to, const void *from, size_t size)
{
    if (size >= LONG_COPY_BYTES && (!shm->is_answering || size > MAX_CLAIMED_BYTES))
        copier_copy(&shm->copier, to, from, size);
    else
        copy_bytes(to, from, size);
}

/* The next answer is likely as long as the last, so its lines are fetched while this side waits. */
static NOINLINE void claim_lines(struct shm_channel *shm, size_t size)
{
    uint64_t room = min_u64(shm->produce_limit - shm->produced, bytes_to_ring_end(shm->produced));

    for (uint64_t at = SHM_LINE_BYTES; at < min_u64(room, WORD_BYTES + size); at += SHM_LINE_BYTES)
        atomic_store_explicit(word_at(shm->mine, shm->produced + at), 0, memory_order_relaxed);
}

static void finish_writing(struct shm_channel *shm, size_t size)
{
    wake_if_asleep(shm, SHM_WAKE_ON_INPUT);
    if (UNLIKELY(size > SHM_LINE_BYTES - WORD_BYTES) && size <= MAX_CLAIMED_BYTES &&
        shm->is_answering)
        claim_lines(shm, size);
    shm->is_answering = false;
    shm->polls_unanswered = 0;
}

static void publish_record(uint8_t *bytes, uint64_t header)
{
    atomic_store_explicit((_Atomic uint64_t *)(void *)(bytes - WORD_BYTES), header,
                          memory_order_release);
}

static NOINLINE size_t write_records(struct shm_channel *shm, const struct iovec *parts,
                                     size_t count)
{
    struct parts_reader reader = {parts, 0};
    size_t size = parts_size(parts, count);
    size_t written = 0;

    while (written < size) {
        uint64_t room = shm->produce_limit - shm->produced;
        if (UNLIKELY(room == 0))
            room = room_now(shm);
        if (UNLIKELY(room == 0)) {
            shm->room_wanted = SHM_LINE_BYTES;
            break;
        }
        room = min_u64(room, min_u64(bytes_to_ring_end(shm->produced), MAX_RECORD_BYTES));
        size_t run = min_u64(size - written, room - WORD_BYTES);
        uint64_t header = 0;
        uint8_t *bytes = open_record(shm, run, span_for(shm, run), &header);
        if (reader.part->iov_len - reader.offset >= run) {
            fill_record(shm, bytes, (const uint8_t *)reader.part->iov_base + reader.offset, run);
            reader.offset += run;
        } else {
            parts_read(&reader, bytes, run);
        }
        publish_record(bytes, header);
        written += run;
    }
    if (written > 0)
        finish_writing(shm, written);
    return written;
}

static uint64_t load_word(const uint8_t *bytes)
{
    uint64_t word = 0;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

size_t shm_write(struct channel *channel, const struct iovec *parts, size_t count)
{
    struct shm_channel *shm = shm_of(channel);
    const uint8_t *source = parts->iov_base;
    size_t size = parts->iov_len;
    uint64_t header = 0;

    if (UNLIKELY(count != 1 || size > SHORT_RECORD_BYTES || size % WORD_BYTES != 0 ||
                 WORD_BYTES + size >
                     min_u64(shm->produce_limit - shm->produced, bytes_to_ring_end(shm->produced))))
        return write_records(shm, parts, count);
    /* Word by word, as the frame was just written: wider loads would wait for those stores. */
    uint8_t *bytes = open_record(shm, size, span_for(shm, size), &header);
    /* The line that the reader watches comes last, so that it changes hands once. */
    for (size_t at = size; at > 0; at -= WORD_BYTES)
        *(volatile uint64_t *)(void *)(bytes + at - WORD_BYTES) =
            load_word(source + at - WORD_BYTES);
    publish_record(bytes, header);
    finish_writing(shm, size);
    return size;
}

static uint64_t filler_before(const struct shm_channel *shm, size_t size)
{
    return WORD_BYTES + size > bytes_to_ring_end(shm->produced) ? bytes_to_ring_end(shm->produced)
                                                                : 0;
}

bool shm_can_keep(struct channel *channel, size_t size)
{
    struct shm_channel *shm = shm_of(channel);
    uint64_t needed = filler_before(shm, size) + WORD_BYTES + size;

    if (needed <= shm->produce_limit - shm->produced || needed <= room_now(shm))
        return true;
    shm->room_wanted =
        (uint32_t)(shm->room_wanted > 0 ? min_u64(shm->room_wanted, needed) : needed);
    return false;
}

uint64_t shm_write_kept(struct channel *channel, struct iovec head, struct iovec payload)
{
    struct shm_channel *shm = shm_of(channel);
    size_t size = head.iov_len + payload.iov_len;
    uint64_t filler = filler_before(shm, size);
    uint64_t header = 0;

    if (filler > 0) {
        uint8_t *nothing = open_record(shm, 0, filler, &header);
        publish_record(nothing, header);
    }
    uint64_t place = shm->produced + WORD_BYTES + head.iov_len;
    uint8_t *bytes = open_record(shm, size, span_for(shm, size), &header);
    fill_record(shm, bytes + head.iov_len, payload.iov_base, payload.iov_len);
    copy_bytes(bytes, head.iov_base, head.iov_len);
    publish_record(bytes, header);
    wake_if_seen_asleep(shm, SHM_WAKE_ON_INPUT);
    shm->kept_bytes = (uint32_t)size;
    return place;
}

/* Its fence waits for the copy's stores, which in a stream can drain while the next send starts. */
void shm_finish_kept(struct channel *channel)
{
    finish_writing(shm_of(channel), shm_of(channel)->kept_bytes);
}

/* The limit has passed a record's first line only if the peer has published that it took it all. */
bool shm_read_kept(struct channel *channel, uint64_t place, struct iovec payload)
{
    const struct shm_channel *shm = shm_of(channel);

    if (place + SHM_RING_BYTES < shm->produce_limit)
        return false;
    memcpy(payload.iov_base, shm->mine->ring + place % SHM_RING_BYTES, payload.iov_len);
    return true;
}
