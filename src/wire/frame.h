/*
 * Frames. Every lane is a stream of them, whatever its transport. A frame is an 8-byte header
 * (type, flags, negated status, a message's space, 32-bit size of the whole frame), then its type's
 * 64-bit fields, then any payload. Numbers are little-endian.
 */
#ifndef WIRE_FRAME_H
#define WIRE_FRAME_H

#include "base/bytes.h"
#include "base/error.h"

#define WIRE_VERSION 2
#define WIRE_MAGIC UINT64_C(0x0a65637365697551) /* "Quiesce\n" */

#define FRAME_HEADER_BYTES 8
#define FRAME_SPACE_SHIFT 24
#define FRAME_MAX_FIELDS 13
#define FRAME_MAX_HEAD_BYTES (FRAME_HEADER_BYTES + 8 * FRAME_MAX_FIELDS)
#define WIRE_MAX_EAGER_BYTES 65792 /* 64 KiB, and 256 bytes for an application's own header. */
#define WIRE_MAX_SLICE_BYTES (1024 * 1024)
/* READ and WRITE frames on one lane that have no answer yet. */
#define WIRE_MAX_SLICES 256
/* A slice may be a list of pieces of a grant, each an offset and a size. */
#define WIRE_PIECE_BYTES 16
#define WIRE_MAX_PIECES 512
/* A KEYS payload is a run of entries: address, size and key, and perhaps a struct shape. */
#define WIRE_KEY_BYTES 24
#define WIRE_SHAPE_BYTES 48
#define WIRE_MAX_KEYS_BYTES (256 * WIRE_KEY_BYTES)
/* A LAYOUT payload has each array's size and that of its pages. */
#define WIRE_ARRAY_BYTES 16
/* The most bytes of a grant that one ATOMIC changes. */
#define WIRE_MAX_ATOMIC_BYTES 16384
/* An ATOMIC is sent only while fewer than this many are unanswered, for fewer bytes than this. */
#define WIRE_ATOMIC_WINDOW_FRAMES 256
#define WIRE_ATOMIC_WINDOW_BYTES (32 * WIRE_MAX_ATOMIC_BYTES)
/* A message this short takes no byte credit. */
#define WIRE_FREE_BYTES 32
/* Urgent offers that have no answer yet. */
#define WIRE_MAX_URGENT 8
/*
 * A dialer's *choice* among the workers that share an address is a 32-bit number, modulo their
 * count. With this bit, the next one will do if that has closed. It starts a HELLO's payload.
 */
#define WIRE_ANY_WORKER (UINT64_C(1) << 32)
#define WIRE_CHOICE_BYTES 8
#define WIRE_MAX_HANDSHAKE_PAYLOAD_BYTES 512
/* The most that a TLS record holds, and the most that it then takes on the wire. */
#define WIRE_RECORD_BYTES 16384
#define WIRE_MAX_RECORD_BYTES (5 + WIRE_RECORD_BYTES + 256)

enum frame_type {
    /* The handshake. The first two fields of HELLO and REJECT are the same in every version. */
    FRAME_HELLO = 1,
    FRAME_REJECT,
    FRAME_PROCEED,
    FRAME_JOIN,
    FRAME_WELCOME,
    /* Sequenced: part of the association's log, and replayed until acknowledged. */
    FRAME_MESSAGE,
    FRAME_DATA_MESSAGE,
    FRAME_OFFER,
    FRAME_VOID,
    FRAME_WITHDRAW,
    FRAME_FINISH,
    FRAME_ATOMIC,
    FRAME_ATOMIC_REPLY,
    FRAME_FENCE,
    FRAME_FENCED,
    FRAME_EVICT,
    FRAME_STAY,
    FRAME_FORFEIT,
    /* The rest die with their lane. */
    FRAME_RESUME,
    FRAME_ACK,
    FRAME_PING,
    FRAME_BYE,
    FRAME_ASK_KEYS,
    FRAME_KEYS,
    FRAME_REVOKE,
    FRAME_REVOKED,
    FRAME_READ,
    FRAME_READ_REPLY,
    FRAME_WRITE,
    FRAME_WRITE_REPLY,
    FRAME_PONG,
    FRAME_WIDEN,
    FRAME_SPARE,
    FRAME_GONE,
    FRAME_PIECES,
    FRAME_ASK_LAYOUT,
    FRAME_LAYOUT,
    FRAME_TYPES
};

enum frame_flags {
    FRAME_ACK_NOW = 1 << 0,   /* Sequenced frames: acknowledge without delay. */
    FRAME_WITH_DATA = 1 << 1, /* OFFER. */
    FRAME_KEYED = 1 << 2,     /* REJECT: the sender has a shared key. */
    FRAME_RESUMING = 1 << 3,  /* JOIN: the association must exist already. */
    FRAME_RECLAIM = 1 << 4,   /* ACK: please give back unused credit. */
    FRAME_CONFIRM = 1 << 5,   /* A message whose send has not succeeded until it is acknowledged. */
    FRAME_IF_EXPECTED = 1 << 6, /* A message that is dropped unless a receive waits for it. */
    FRAME_URGENT = 1 << 7       /* OFFER: one of the few that may go when there is no credit. */
};

/* These reuse a bit that means nothing else in their frames. */
#define FRAME_SCOUT FRAME_ACK_NOW  /* HELLO: the sender only wants to know that this side polls. */
#define FRAME_DIRECT FRAME_ACK_NOW /* WELCOME: both ends see the same path, with no proxy. */
#define FRAME_FILL FRAME_ACK_NOW   /* PING: the PONG is to be as long as any TLS record. */
#define FRAME_SHAPED FRAME_ACK_NOW /* KEYS: each entry ends with a shape. */
#define FRAME_LISTED FRAME_ACK_NOW /* WRITE: it goes to the pieces in the frame just before it. */
#define FRAME_ON_GPU FRAME_WITH_DATA /* ATOMIC_REPLY: that is why the target is invalid. */
/* JOIN and WELCOME: reasons to do without encryption, which count if both ends give them. */
#define FRAME_TRUSTING FRAME_RECLAIM /* Encryption is turned off. */
#define FRAME_LOOPBACK FRAME_CONFIRM /* The other end has a loopback address. */

/* Messages with these flags take no credit. */
#define FRAME_CREDITLESS (FRAME_IF_EXPECTED | FRAME_URGENT)

/* Names granted memory: its owner's handle, and a secret made from that. An offer has no secret. */
struct token {
    uint64_t handle;
    uint64_t secret[2];
};

/* Totals since the association began. */
struct credit {
    uint64_t count;
    uint64_t bytes;
};

/* Names one end of one lane to the worker that has it. Only the lane's two ends know it. */
struct lane_name {
    uint64_t words[2];
};

/* What a lane that is now quiet had put in its owner's memory. */
struct receipt {
    uint64_t writes;     /* WRITE frames that had arrived whole. */
    uint64_t part_bytes; /* What had landed of the next one. */
    /* Which of the latest WRITE frames were refused: a bit for each, by its number on the lane. */
    uint64_t refused[WIRE_MAX_SLICES / 64];
    uint64_t packets; /* For direct writes: see struct packet_counts. */
};

/* What an ATOMIC asks for. It is one word, so that a short one fits a line of the cache. */
struct atomic_order {
    uint32_t size;
    uint8_t function;
    uint8_t type;
    bool fetches;
};

static inline uint64_t atomic_order_encode(struct atomic_order order)
{
    return order.size | (uint64_t)order.function << 32 | (uint64_t)order.type << 40 |
           (uint64_t)order.fetches << 48;
}

static inline struct atomic_order atomic_order_decode(uint64_t word)
{
    return (struct atomic_order){(uint32_t)word, (uint8_t)(word >> 32), (uint8_t)(word >> 40),
                                 word >> 48 & 1};
}

struct atomic_fields {
    struct token token;
    uint64_t offset;
    uint64_t order;
};

#define ATOMIC_FIELDS_BYTES 40

/* These two spare the short path of an atomic a whole `struct frame`, which is slow to clear. */
static inline void atomic_fields_encode(struct atomic_fields fields, uint8_t *bytes)
{
    wire_store(bytes, fields.token.handle);
    wire_store(bytes + 8, fields.token.secret[0]);
    wire_store(bytes + 16, fields.token.secret[1]);
    wire_store(bytes + 24, fields.offset);
    wire_store(bytes + 32, fields.order);
}

static inline struct atomic_fields atomic_fields_decode(const uint8_t *bytes)
{
    return (struct atomic_fields){{wire_load(bytes), {wire_load(bytes + 8), wire_load(bytes + 16)}},
                                  wire_load(bytes + 24),
                                  wire_load(bytes + 32)};
}

struct frame {
    uint8_t type;
    uint8_t flags;
    uint8_t space;
    qs_status status;
    uint32_t payload_size;
    /* clang-format off */
    union {
        uint64_t fields[FRAME_MAX_FIELDS];
        struct { uint64_t magic, version, nonce, key_id; } hello;
        struct { uint64_t magic, version, worker; } reject;
        uint64_t nonce;        /* PROCEED. */
        struct {
            uint64_t association, secret[2], previous, previous_secret[2];
            uint64_t worker, lane, place;
            struct credit limit;
            uint64_t clock_ns, path;
        } join;
        struct { uint64_t worker, epoch; struct credit limit; uint64_t clock_ns; } welcome;
        struct { uint64_t tag, data, size, handle, keyed_lane; } message; /* And OFFER. */
        uint64_t handle;       /* WITHDRAW, FINISH, REVOKED. */
        struct { struct lane_name lane; struct receipt receipt; } fence; /* And FENCED. */
        uint64_t position;     /* RESUME, BYE, EVICT. */
        uint64_t slice;        /* READ_REPLY, WRITE_REPLY. */
        struct credit forfeit;
        struct { uint64_t position; struct credit limit; uint64_t clock_ns; } ack;
        struct token token;    /* ASK_KEYS, ASK_LAYOUT, REVOKE. */
        struct { struct token token; uint64_t count; } layout;
        struct { struct token token; uint64_t access, count, first, guard[3]; } keys;
        struct { uint64_t slice; struct token token; uint64_t offset, size; } access;
        struct atomic_fields atomic;
    };
    /* clang-format on */
};

struct frame_shape {
    uint8_t field_count;
    uint32_t max_payload_size;
};

extern const struct frame_shape frame_shapes[FRAME_TYPES];

/* The byte credit that a message's payload takes: the room that its receiver sets aside. */
static inline uint64_t wire_cost(uint64_t payload_size)
{
    return payload_size <= WIRE_FREE_BYTES ? 0 : UINT64_C(2) << log2_floor(payload_size - 1);
}

/* The size of each entry in a KEYS frame that has these flags. */
static inline uint32_t wire_key_bytes(unsigned flags)
{
    return WIRE_KEY_BYTES + (flags & FRAME_SHAPED ? WIRE_SHAPE_BYTES : 0);
}

static inline bool frame_is_handshake(unsigned type)
{
    return type <= FRAME_WELCOME;
}

static inline bool frame_is_sequenced(unsigned type)
{
    return type >= FRAME_MESSAGE && type <= FRAME_FORFEIT;
}

/* A bulk frame's payload moves straight between the lane and the application's memory. */
static inline bool frame_is_bulk(unsigned type)
{
    return type == FRAME_READ_REPLY || type == FRAME_WRITE;
}

/* The header and the fields. */
static inline size_t frame_head_size(unsigned type)
{
    return FRAME_HEADER_BYTES + (size_t)8 * frame_shapes[type].field_count;
}

static inline uint64_t frame_header(unsigned type, unsigned flags, qs_status status, size_t size)
{
    return type | flags << 8 | (unsigned)-status << 16 | (uint64_t)size << 32;
}

/* Writes the head, and returns where the payload goes. */
uint8_t *frame_encode(const struct frame *frame, uint8_t *bytes);

/* False if it is malformed. Reads each byte once, so the bytes may be in shared memory. */
static inline bool frame_decode_header(const uint8_t *bytes, struct frame *frame)
{
    uint64_t header = wire_load(bytes);
    unsigned type = header & 0xff;
    int negated_status = (int)(header >> 16 & 0xff);

    frame->space = (uint8_t)(header >> FRAME_SPACE_SHIFT);
    /* A later version may turn a dialer away for a reason that this one has no name for. */
    if (type == 0 || type >= FRAME_TYPES ||
        (negated_status > -STATUS_LOWEST && type != FRAME_REJECT) || frame->space >= QS_SPACES)
        return false;
    uint64_t payload_size = (header >> 32) - frame_head_size(type);
    frame->type = (uint8_t)type;
    frame->flags = (uint8_t)(header >> 8);
    frame->status = (qs_status)-negated_status;
    frame->payload_size = (uint32_t)payload_size;
    return payload_size <= frame_shapes[type].max_payload_size;
}

/* Whether the header is that of a short message that needs no confirmation and is all at hand. */
static inline bool frame_is_plain_message(uint64_t header, size_t at_hand)
{
    const uint32_t free_bits =
        1 | (FRAME_IF_EXPECTED | FRAME_ACK_NOW) << 8 | (QS_SPACES - 1) << FRAME_SPACE_SHIFT;
    uint64_t size = header >> 32;

    _Static_assert(FRAME_DATA_MESSAGE == (FRAME_MESSAGE | 1), "one bit tells them apart");
    return ((uint32_t)header & ~free_bits) == FRAME_MESSAGE && size <= at_hand &&
           size >= FRAME_HEADER_BYTES + 8;
}

/* The bytes hold the whole head of a frame whose header is decoded. */
static inline void frame_decode_fields(const uint8_t *bytes, struct frame *frame)
{
    size_t count = frame_shapes[frame->type].field_count;

    /* The loop becomes a block copy, which is slow to start, so a plain message skips it. */
    if (LIKELY(count > 0))
        frame->fields[0] = wire_load(bytes + FRAME_HEADER_BYTES);
    for (size_t i = 1; i < count; i++)
        frame->fields[i] = wire_load(bytes + FRAME_HEADER_BYTES + 8 * i);
}

/* Turns an encoded frame into a VOID of the same size. */
void frame_void(uint8_t *bytes, unsigned flags);

#endif
