/* A channel's input, passed from folder to folder: into frames, into order, and to their owners. */
#include "worker/worker.h"

/* A shorter piece is not worth a call of OpenSSL's. */
#define LEAST_SINK_BYTES KIB

static void take_frame(struct lane *lane, struct frame *frame, const uint8_t *bytes)
{
    const uint8_t *payload = bytes + frame_head_size(frame->type);

    frame_decode_fields(bytes, frame);
    if (UNLIKELY(!peer_take_frame(lane, frame, payload)))
        return;
    if (UNLIKELY(frame->type > FRAME_OFFER))
        peer_note_use(lane_peer(lane));
    if (LIKELY(frame->type <= FRAME_FINISH))
        message_take_frame(lane, frame, payload);
    else
        access_take_frame(lane, frame, payload);
}

/* Returns how many of the bytes it took. */
static NOINLINE size_t take_next(struct lane *lane, const uint8_t *bytes, size_t size)
{
    struct whole_frame whole;

    if (UNLIKELY(lane->input.payload_left > 0)) {
        size = min_u64(size, lane->input.payload_left);
        bulk_take_payload(lane, bytes, size);
        return size;
    }
    size_t used = lane_cut_frame(lane, bytes, size, &whole);
    /* A frame that came in parts has had no chance at the fast case yet. */
    if (whole.bytes &&
        (whole.bytes == bytes || messages_take_expected(lane, whole.bytes, whole.size) == 0))
        take_frame(lane, &whole.frame, whole.bytes);
    lane_release_frame(lane);
    return used;
}

/* Returns whether a message found no receive, and was stored. */
static HOT_PATH NOINLINE bool take_the_rest(struct lane *lane, const uint8_t *bytes, size_t size)
{
    uint32_t stored_before = messages_stored(lane->worker);

    for (size_t used = 0; used < size && lane_is_open(lane);) {
        size_t taken = access_take_plain_atomic(lane, bytes + used, size - used);

        used += taken > 0 ? taken : take_next(lane, bytes + used, size - used);
        if (used < size)
            used += messages_take_expected(lane, bytes + used, size - used);
    }
    return messages_stored(lane->worker) > stored_before;
}

/* Returns false if receives are running out, and events wait that may lead to more being posted. */
static HOT_PATH bool take_plain(struct lane *lane, const uint8_t *bytes, size_t size)
{
    uint32_t waiting_before = receives_waiting(lane->worker);

    lane_note_input(lane, size);
    size_t used = messages_take_expected(lane, bytes, size);
    bool has_stored = UNLIKELY(used < size) && take_the_rest(lane, bytes + used, size - used);
    if (UNLIKELY(lane->state != LANE_READY))
        return true;
    peer_end_input(lane_peer(lane));
    return !worker_has_completions(lane->worker) ||
           (!has_stored && 2 * receives_waiting(lane->worker) > waiting_before);
}

/* A long payload is decrypted straight into its place. */
static NOINLINE void take_records(struct lane *lane, struct iovec input)
{
    while (lane->tls && lane_is_open(lane)) {
        struct iovec sink = {0};
        size_t size = 0;

        bulk_sink(lane->channel, &sink, 1, &size);
        bool is_sunk = size >= LEAST_SINK_BYTES;
        struct iovec plain = lane_decrypt(lane, &input, is_sunk ? sink : (struct iovec){0});
        if (plain.iov_len == 0 || !lane_is_open(lane))
            return;
        if (is_sunk)
            bulk_take_sunk(lane->channel, plain.iov_len);
        else
            take_plain(lane, plain.iov_base, plain.iov_len);
    }
    /* The handshake has ended, and the lane does without encryption. */
    if (input.iov_len > 0 && lane_is_open(lane))
        take_plain(lane, input.iov_base, input.iov_len);
}

HOT_PATH bool worker_take_input(struct channel *channel, const uint8_t *bytes, size_t size)
{
    struct lane *lane = channel->owner;

    lane_count_input(lane, size);
    if (LIKELY(!lane->tls))
        return take_plain(lane, bytes, size);
    take_records(lane, (struct iovec){(uint8_t *)bytes, size});
    return true;
}

size_t worker_find_sink(struct channel *channel, struct iovec *parts, size_t capacity, size_t *size)
{
    const struct lane *lane = channel->owner;

    return lane->tls ? 0 : bulk_sink(channel, parts, capacity, size);
}

void worker_take_sunk(struct channel *channel, size_t size)
{
    lane_count_input(channel->owner, size);
    bulk_take_sunk(channel, size);
}
