#include "wire/frame.h"

#include "wire/address.h"

#include <quiesce/pages.h>

/* Room for a later version to say more in its HELLO or REJECT, and still be understood. */
#define GREETING_PAYLOAD_BYTES 256
#define MAX_PIECES_BYTES (WIRE_MAX_PIECES * WIRE_PIECE_BYTES)
#define MAX_LAYOUT_BYTES (QS_MAX_ARRAYS * WIRE_ARRAY_BYTES)

static_assert(QS_MAX_NAME_BYTES <= WIRE_MAX_HANDSHAKE_PAYLOAD_BYTES, "JOIN has a name");

const struct frame_shape frame_shapes[FRAME_TYPES] = {
    [FRAME_HELLO] = {4, GREETING_PAYLOAD_BYTES},
    [FRAME_REJECT] = {3, GREETING_PAYLOAD_BYTES},
    [FRAME_PROCEED] = {1, 0},
    [FRAME_JOIN] = {13, QS_MAX_NAME_BYTES},
    [FRAME_WELCOME] = {5, QS_MAX_LANES *IP_WIRE_BYTES},
    [FRAME_MESSAGE] = {1, WIRE_MAX_EAGER_BYTES},
    [FRAME_DATA_MESSAGE] = {2, WIRE_MAX_EAGER_BYTES},
    [FRAME_OFFER] = {5, 0},
    [FRAME_VOID] = {0, WIRE_MAX_EAGER_BYTES + 16},
    [FRAME_WITHDRAW] = {1, 0},
    [FRAME_FINISH] = {1, 0},
    [FRAME_ATOMIC] = {5, 2 * WIRE_MAX_ATOMIC_BYTES},
    [FRAME_ATOMIC_REPLY] = {0, WIRE_MAX_ATOMIC_BYTES},
    [FRAME_FENCE] = {2, 0},
    [FRAME_FENCED] = {9, 0},
    [FRAME_EVICT] = {1, 0},
    [FRAME_STAY] = {0, 0},
    [FRAME_FORFEIT] = {2, 0},
    [FRAME_RESUME] = {1, 0},
    [FRAME_ACK] = {4, 0},
    [FRAME_PING] = {0, 0},
    [FRAME_BYE] = {1, 0},
    [FRAME_ASK_KEYS] = {3, 0},
    [FRAME_KEYS] = {9, WIRE_MAX_KEYS_BYTES},
    [FRAME_REVOKE] = {3, 0},
    [FRAME_REVOKED] = {1, 0},
    [FRAME_READ] = {6, MAX_PIECES_BYTES},
    [FRAME_READ_REPLY] = {1, WIRE_MAX_SLICE_BYTES},
    [FRAME_WRITE] = {5, WIRE_MAX_SLICE_BYTES},
    [FRAME_WRITE_REPLY] = {1, 0},
    [FRAME_PONG] = {0, WIRE_MAX_RECORD_BYTES},
    [FRAME_WIDEN] = {0, 0},
    [FRAME_SPARE] = {0, 0},
    [FRAME_GONE] = {0, 0},
    [FRAME_PIECES] = {0, MAX_PIECES_BYTES},
    [FRAME_ASK_LAYOUT] = {3, 0},
    [FRAME_LAYOUT] = {4, MAX_LAYOUT_BYTES},
};

uint8_t *frame_encode(const struct frame *frame, uint8_t *bytes)
{
    size_t head_size = frame_head_size(frame->type);

    assert(frame->payload_size <= frame_shapes[frame->type].max_payload_size);
    wire_store(bytes, frame_header(frame->type, frame->flags, frame->status,
                                   head_size + frame->payload_size) |
                          (uint64_t)frame->space << FRAME_SPACE_SHIFT);
    for (size_t i = 0; i < frame_shapes[frame->type].field_count; i++)
        wire_store(bytes + FRAME_HEADER_BYTES + 8 * i, frame->fields[i]);
    return bytes + head_size;
}

void frame_void(uint8_t *bytes, unsigned flags)
{
    size_t size = wire_load(bytes) >> 32;

    memset(bytes, 0, size);
    wire_store(bytes, frame_header(FRAME_VOID, flags, QS_OK, size));
}
