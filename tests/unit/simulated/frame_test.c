/* Frames and tickets. */
#include "fixture.h"
#include "wire/ticket.h"

UNIT_TEST(frame_layout_is_fixed)
{
    static const uint8_t expected[] = {6, 1, 0, 0, 19, 0, 0, 0, 8, 7, 6, 5, 4, 3, 2, 1};
    struct frame frame = {.type = FRAME_MESSAGE,
                          .flags = FRAME_ACK_NOW,
                          .payload_size = 3,
                          .message.tag = UINT64_C(0x0102030405060708)};
    uint8_t bytes[FRAME_MAX_HEAD_BYTES];

    assert_ptr_equal(frame_encode(&frame, bytes), bytes + sizeof(expected));
    assert_memory_equal(bytes, expected, sizeof(expected));
}

UNIT_TEST(every_frame_decodes_to_what_was_encoded)
{
    for (unsigned step = 0; step < 2000; step++) {
        struct frame sent = {.type = (uint8_t)(1 + step % (FRAME_TYPES - 1))};
        const struct frame_shape *shape = &frame_shapes[sent.type];
        struct frame got = {0};
        uint8_t bytes[FRAME_MAX_HEAD_BYTES];

        sent.flags = (uint8_t)sim_random();
        sent.status = -(int)sim_random_below(1 - STATUS_LOWEST);
        sent.payload_size = (uint32_t)sim_random_below(shape->max_payload_size + 1);
        for (size_t i = 0; i < shape->field_count; i++)
            sent.fields[i] = sim_random();
        frame_encode(&sent, bytes);
        assert_true(frame_decode_header(bytes, &got));
        frame_decode_fields(bytes, &got);
        assert_int_equal(got.type, sent.type);
        assert_int_equal(got.flags, sent.flags);
        assert_int_equal(got.status, sent.status);
        assert_int_equal(got.payload_size, sent.payload_size);
        assert_memory_equal(got.fields, sent.fields, sizeof(sent.fields));
    }
}

static bool decodes(uint64_t header)
{
    uint8_t bytes[FRAME_HEADER_BYTES];
    struct frame frame;

    wire_store(bytes, header);
    return frame_decode_header(bytes, &frame);
}

UNIT_TEST(frame_header_is_refused_just_past_each_limit)
{
    for (unsigned type = 1; type < FRAME_TYPES; type++) {
        size_t least = frame_head_size(type);
        size_t most = least + frame_shapes[type].max_payload_size;
        assert_true(decodes(frame_header(type, 0, STATUS_LOWEST, least)));
        assert_true(decodes(frame_header(type, 0, QS_OK, most)));
        assert_false(decodes(frame_header(type, 0, QS_OK, least - 1)));
        assert_false(decodes(frame_header(type, 0, QS_OK, most + 1)));
        assert_int_equal(decodes(frame_header(type, 0, STATUS_LOWEST - 1, least)),
                         type == FRAME_REJECT);
        assert_false(decodes(frame_header(type, 0, QS_OK, least) | QS_SPACES << FRAME_SPACE_SHIFT));
    }
    assert_false(decodes(frame_header(0, 0, QS_OK, 8)));
    assert_false(decodes(frame_header(FRAME_TYPES, 0, QS_OK, 8)));
}

UNIT_TEST(the_largest_message_voids_to_a_valid_frame_of_zeros)
{
    static uint8_t bytes[FRAME_MAX_HEAD_BYTES + WIRE_MAX_EAGER_BYTES];
    static const uint8_t zeros[sizeof(bytes)];
    struct frame frame = {.type = FRAME_DATA_MESSAGE, .payload_size = WIRE_MAX_EAGER_BYTES};
    size_t size = frame_head_size(frame.type) + frame.payload_size;

    memset(bytes, 0xFF, sizeof(bytes));
    frame_encode(&frame, bytes);
    frame_void(bytes, FRAME_ACK_NOW);
    assert_true(frame_decode_header(bytes, &frame));
    assert_int_equal(frame.type, FRAME_VOID);
    assert_int_equal(frame.flags, FRAME_ACK_NOW);
    assert_int_equal(FRAME_HEADER_BYTES + frame.payload_size, size);
    assert_memory_equal(bytes + FRAME_HEADER_BYTES, zeros, frame.payload_size);
    assert_int_equal(bytes[size], 0xFF);
}

UNIT_TEST(credit_is_free_for_short_messages_and_then_a_power_of_two)
{
    assert_int_equal(wire_cost(WIRE_FREE_BYTES), 0);
    assert_int_equal(wire_cost(WIRE_FREE_BYTES + 1), 64);
    assert_int_equal(wire_cost(4096), 4096);
    assert_int_equal(wire_cost(4097), 8192);
}

UNIT_TEST(ticket_decodes_to_what_was_encoded_unless_its_mark_is_changed)
{
    const struct ticket sent = {{1, {2, 3}}, QS_MAX_SIZE, QS_FOREVER, QS_ACCESS_WRITE};
    uint8_t bytes[QS_GRANT_BYTES];
    struct ticket got;

    ticket_encode(&sent, bytes);
    assert_true(ticket_decode(bytes, &got));
    assert_memory_equal(&got, &sent, offsetof(struct ticket, access) + sizeof(sent.access));
    for (unsigned bit = 0; bit < 32; bit++) {
        ticket_encode(&sent, bytes);
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_false(ticket_decode(bytes, &got));
    }
}

UNIT_TEST(ticket_with_impossible_access_or_size_is_refused)
{
    static const struct ticket bad[] = {{.access = 0},
                                        {.access = QS_ACCESS_READ, .size = QS_MAX_SIZE + 1}};
    uint8_t bytes[QS_GRANT_BYTES];
    struct ticket got;

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        ticket_encode(&bad[i], bytes);
        assert_false(ticket_decode(bytes, &got));
    }
}

UNIT_TEST(grant_is_imported_without_the_access_that_this_version_does_not_know)
{
    uint8_t bytes[QS_GRANT_BYTES];
    qs_remote remote;

    for (unsigned known = 0; known <= KNOWN_ACCESS; known++) {
        ticket_encode(&(struct ticket){.access = known | ~KNOWN_ACCESS}, bytes);
        assert_int_equal(qs_grant_import(bytes, sizeof(bytes), &remote), QS_OK);
        assert_int_equal(remote.access, known);
    }
}
