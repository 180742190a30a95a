/* Whatever decodes as a frame is within its type's limits, and encodes to the same bytes. */
#include "fuzz.h"

/* The copy is no longer than the head, so a sanitizer sees any access beyond it. */
static void check_head(const uint8_t *bytes, struct frame *frame)
{
    size_t size = frame_head_size(frame->type);
    uint8_t *copy = memcpy(sim_alloc(size), bytes, size);

    frame_decode_fields(copy, frame);
    memset(copy, 0, size);
    assert_ptr_equal(frame_encode(frame, copy), copy + size);
    assert_memory_equal(copy, bytes, size);
    sim_free(copy);
}

/* The input is a run of heads, with the payloads left out. */
bool target_run(struct input *input)
{
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    struct frame frame;

    while (take_bytes(input, head, FRAME_HEADER_BYTES) == FRAME_HEADER_BYTES) {
        if (!frame_decode_header(head, &frame))
            return false;
        assert_in_range(frame.type, FRAME_HELLO, FRAME_TYPES - 1);
        assert_in_range(-frame.status, 0, frame.type == FRAME_REJECT ? UINT8_MAX : -STATUS_LOWEST);
        assert_true(frame.payload_size <= frame_shapes[frame.type].max_payload_size);
        assert_true(frame_head_size(frame.type) <= sizeof(head));
        size_t fields_size = frame_head_size(frame.type) - FRAME_HEADER_BYTES;
        if (take_bytes(input, head + FRAME_HEADER_BYTES, fields_size) < fields_size)
            return false;
        check_head(head, &frame);
    }
    return true;
}

void target_seed(struct seed *seed)
{
    for (unsigned count = 0; count < 3; count++) {
        uint8_t head[FRAME_MAX_HEAD_BYTES];
        struct frame frame = {.type = (uint8_t)(1 + sim_random_below(FRAME_TYPES - 1))};
        uint32_t most = frame_shapes[frame.type].max_payload_size;

        frame.flags = (uint8_t)sim_random();
        frame.status = (qs_status)(-(int)sim_random_below(1 - STATUS_LOWEST));
        frame.payload_size = sim_one_in(2) ? most : (uint32_t)sim_random_below(most + 1);
        for (size_t i = 0; i < FRAME_MAX_FIELDS; i++)
            frame.fields[i] = sim_random();
        put_bytes(seed, head, (size_t)(frame_encode(&frame, head) - head));
    }
}
