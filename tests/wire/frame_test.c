/* Frames, keys and grants. Fields are set by name, so that moving one in its struct is noticed.
 */
#include "link/private.h"
#include "recording.h"
#include "wire/ticket.h"

#include <quiesce/atomic.h>

#define TOKEN                                                                                      \
    {                                                                                              \
        .handle = WORD(1), .secret = { WORD(2), WORD(3) }                                          \
    }
#define CREDIT                                                                                     \
    {                                                                                              \
        .count = WORD(4), .bytes = WORD(5)                                                         \
    }
#define GREETING .magic = WIRE_MAGIC, .version = WIRE_VERSION
#define RANGE .slice = WORD(4), .token = TOKEN, .offset = WORD(5), .size = WORD(6)
#define SWAP_IF_EQUAL UINT64_C(0x0001080e00000008)

/* clang-format off */
static const struct sample {
    const char *name;
    struct frame frame;
    const char *payload;
} samples[] = {
    {"hello", {FRAME_HELLO, .hello = {GREETING, .nonce = WORD(1), .key_id = WORD(2)}}},
    {"scout", {FRAME_HELLO, FRAME_SCOUT, .hello = {GREETING, .nonce = WORD(1), .key_id = WORD(2)}}},
    {"reject", {FRAME_REJECT, .status = QS_REFUSED, .reject = {GREETING, .worker = WORD(1)}}, "why"},
    {"proceed", {FRAME_PROCEED, .nonce = WORD(3)}},
    {"join", {FRAME_JOIN, FRAME_RESUMING,
              .join = {.association = WORD(3),
                       .secret = {WORD(6), WORD(7)}, .previous = WORD(8),
                       .previous_secret = {WORD(9), WORD(10)}, .worker = WORD(11), .lane = WORD(12),
                       .place = WORD(13), .limit = CREDIT, .clock_ns = WORD(14),
                       .path = WORD(15)}}, "name"},
    {"welcome", {FRAME_WELCOME, FRAME_DIRECT,
                 .welcome = {.worker = WORD(3), .epoch = WORD(6),
                             .limit = CREDIT, .clock_ns = WORD(7)}}},
    {"message", {FRAME_MESSAGE, FRAME_CONFIRM, .space = 3, .message.tag = WORD(1)}, "hello"},
    {"data-message", {FRAME_DATA_MESSAGE, FRAME_IF_EXPECTED,
                      .message = {.tag = WORD(1), .data = WORD(2)}}, "hello"},
    {"offer", {FRAME_OFFER, FRAME_WITH_DATA, .space = 31,
               .message = {.tag = WORD(1), .data = WORD(2), .size = WORD(3), .handle = WORD(4),
                           .keyed_lane = 17}}},
    {"urgent-offer", {FRAME_OFFER, FRAME_URGENT, .message = {.tag = WORD(1), .handle = WORD(4)}}},
    {"void", {FRAME_VOID, FRAME_ACK_NOW}},
    {"withdraw", {FRAME_WITHDRAW, .handle = WORD(1)}},
    {"finish", {FRAME_FINISH, .status = QS_DISCARDED, .handle = WORD(1)}},
    {"atomic", {FRAME_ATOMIC, .atomic = {.token = TOKEN, .offset = WORD(4), .order = SWAP_IF_EQUAL}},
     "operand.compare."},
    {"atomic-reply", {FRAME_ATOMIC_REPLY}, "previous"},
    {"atomic-refusal", {FRAME_ATOMIC_REPLY, FRAME_ON_GPU, .status = QS_INVALID}},
    {"fence", {FRAME_FENCE, .fence.lane = {{WORD(1), WORD(2)}}}},
    {"fenced", {FRAME_FENCED,
                .fence = {.lane = {{WORD(1), WORD(2)}},
                          .receipt = {.writes = WORD(3), .part_bytes = WORD(4),
                                      .refused = {WORD(5), WORD(6), WORD(7), WORD(8)},
                                      .packets = WORD(9)}}}},
    {"evict", {FRAME_EVICT, .position = WORD(1)}},
    {"stay", {FRAME_STAY}},
    {"forfeit", {FRAME_FORFEIT, .forfeit = CREDIT}},
    {"resume", {FRAME_RESUME, .position = WORD(1)}},
    {"ack", {FRAME_ACK, FRAME_RECLAIM,
             .ack = {.position = WORD(1), .limit = CREDIT, .clock_ns = WORD(2)}}},
    {"ping", {FRAME_PING}},
    {"pong", {FRAME_PONG}},
    {"widen", {FRAME_WIDEN}},
    {"spare", {FRAME_SPARE}},
    {"gone", {FRAME_GONE}},
    {"bye", {FRAME_BYE, .status = QS_PEER_CLOSED, .position = WORD(1)}},
    {"ask-keys", {FRAME_ASK_KEYS, .token = TOKEN}},
    {"keys", {FRAME_KEYS, .keys = {.token = TOKEN, .access = QS_ACCESS_READ, .count = WORD(4),
                                   .first = WORD(5), .guard = {WORD(6), WORD(7), WORD(8)}}}, "address.size....key....."},
    {"revoke", {FRAME_REVOKE, .status = QS_EXPIRED, .token = TOKEN}},
    {"revoked", {FRAME_REVOKED, .handle = WORD(1)}},
    {"read", {FRAME_READ, .access = {RANGE}}},
    {"read-reply", {FRAME_READ_REPLY, .slice = WORD(4)}, "data"},
    {"write", {FRAME_WRITE, .access = {.slice = WORD(4), .token = TOKEN, .offset = WORD(5)}}, "data"},
    {"pieces", {FRAME_PIECES}, "offset..size...."},
    {"listed-write", {FRAME_WRITE, FRAME_LISTED, .access = {.slice = WORD(4), .token = TOKEN}},
     "data"},
    {"ask-layout", {FRAME_ASK_LAYOUT, .token = TOKEN}},
    {"layout", {FRAME_LAYOUT, .layout = {.token = TOKEN, .count = WORD(4)}}, "size....page...."},
    {"write-reply", {FRAME_WRITE_REPLY, .status = QS_DENIED, .slice = WORD(4)}},
};
/* clang-format on */

static struct frame frame_of(const struct sample *sample)
{
    struct frame frame = sample->frame;

    frame.payload_size = sample->payload ? (uint32_t)strlen(sample->payload) : 0;
    return frame;
}

static struct frame decode(const struct record *record)
{
    struct frame frame = {0};

    assert_true(frame_decode_header(record->bytes, &frame));
    frame_decode_fields(record->bytes, &frame);
    return frame;
}

UNIT_TEST(every_frame_type_has_a_sample)
{
    uint64_t types = 0;

    for (size_t i = 0; i < COUNT_OF(samples); i++)
        types |= UINT64_C(1) << samples[i].frame.type;
    assert_int_equal(types, (UINT64_C(1) << FRAME_TYPES) - 2);
}

UNIT_TEST(frames_encode_to_their_records)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        struct frame frame = frame_of(&samples[i]);
        uint8_t bytes[RECORD_MAX_BYTES];

        copy_bytes(frame_encode(&frame, bytes), samples[i].payload, frame.payload_size);
        assert_recorded(samples[i].name, bytes, frame_head_size(frame.type) + frame.payload_size);
    }
}

UNIT_TEST(records_decode_to_their_frames)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        struct record record = recorded(samples[i].name);
        struct frame expected = frame_of(&samples[i]);
        struct frame got = decode(&record);

        assert_int_equal(got.type, expected.type);
        assert_int_equal(got.flags, expected.flags);
        assert_int_equal(got.space, expected.space);
        assert_int_equal(got.status, expected.status);
        assert_int_equal(got.payload_size, expected.payload_size);
        assert_memory_equal(got.fields, expected.fields, sizeof(got.fields));
    }
}

UNIT_TEST(hello_with_a_choice_of_worker_matches_its_record)
{
    const struct frame hello = {FRAME_HELLO, .payload_size = WIRE_CHOICE_BYTES,
                                .hello = {GREETING, .nonce = WORD(1), .key_id = WORD(2)}};
    uint8_t bytes[RECORD_MAX_BYTES];

    wire_store(frame_encode(&hello, bytes), WIRE_ANY_WORKER | 5);
    assert_recorded("choosing-hello", bytes, frame_head_size(FRAME_HELLO) + WIRE_CHOICE_BYTES);
}

UNIT_TEST(order_of_an_atomic_matches_its_record)
{
    const struct atomic_order sent = {
        .size = 8, .function = QS_ATOMIC_STORE_IF_EQUAL, .type = QS_UINT64, .fetches = true};
    struct record record = recorded("atomic");
    struct atomic_order got = atomic_order_decode(decode(&record).atomic.order);

    assert_int_equal(atomic_order_encode(sent), SWAP_IF_EQUAL);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.function, sent.function);
    assert_int_equal(got.type, sent.type);
    assert_true(got.fetches);
}

UNIT_TEST(fields_of_an_atomic_match_their_record_on_the_short_path)
{
    const struct atomic_fields sent = {.token = TOKEN, .offset = WORD(4), .order = SWAP_IF_EQUAL};
    const struct record record = recorded("atomic");
    const struct atomic_fields got = atomic_fields_decode(record.bytes + FRAME_HEADER_BYTES);
    uint8_t bytes[ATOMIC_FIELDS_BYTES];

    atomic_fields_encode(sent, bytes);
    assert_int_equal(frame_head_size(FRAME_ATOMIC), FRAME_HEADER_BYTES + sizeof(bytes));
    assert_memory_equal(bytes, record.bytes + FRAME_HEADER_BYTES, sizeof(bytes));
    assert_memory_equal(&got, &sent, sizeof(got));
}

UNIT_TEST(limits_that_both_sides_assume_are_those_of_this_version)
{
    assert_int_equal(frame_shapes[FRAME_MESSAGE].max_payload_size, 65792);
    assert_int_equal(frame_shapes[FRAME_WRITE].max_payload_size, 1048576);
    assert_int_equal(frame_shapes[FRAME_KEYS].max_payload_size, 256 * 24);
    assert_int_equal(frame_shapes[FRAME_ATOMIC_REPLY].max_payload_size, 16384);
    assert_int_equal(WIRE_ATOMIC_WINDOW_FRAMES, 256);
    assert_int_equal(WIRE_ATOMIC_WINDOW_BYTES, 524288);
    assert_int_equal(WIRE_MAX_SLICES, 256);
    assert_int_equal(WIRE_MAX_URGENT, 8);
    assert_int_equal(WIRE_FREE_BYTES, 32);
}

UNIT_TEST(hashes_of_a_key_are_the_recorded_ones)
{
    struct links links = {0};
    uint8_t id[8];

    assert_int_equal(
        keys_open(&links, &QS_WORKER_OPTIONS(.key = "0123456789abcdef", .key_size = 16)), QS_OK);
    wire_store(id, links.keys.held[0].id);
    assert_recorded("key-id", id, sizeof(id));
    assert_recorded("psk", links.keys.held[0].secret, SECRET_BYTES);
}

UNIT_TEST(portable_grant_matches_its_record)
{
    const struct ticket sent = {
        .token = TOKEN, .size = 0x060504030201, .lifetime_ns = WORD(4), .access = QS_ACCESS_WRITE};
    uint8_t bytes[QS_GRANT_BYTES];
    struct ticket got;

    ticket_encode(&sent, bytes);
    struct record record = assert_recorded("grant", bytes, sizeof(bytes));
    assert_true(ticket_decode(record.bytes, &got));
    assert_memory_equal(&got.token, &sent.token, sizeof(sent.token));
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.lifetime_ns, sent.lifetime_ns);
    assert_int_equal(got.access, sent.access);
}
