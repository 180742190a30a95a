/*
 * An input, read as a script of what a rogue says on one lane: raw bytes, and frames whose fields
 * may name live handles, tokens and positions, which no fuzzer could guess.
 */
#ifndef FUZZ_SCRIPT_H
#define FUZZ_SCRIPT_H

#include "fuzz.h"

#define TOKEN_FIELDS 3
#define SCRIPT_GRANTS 4
#define SCRIPT_MAX_OPS 16

/* A field is one byte: a name, a small number, or a mark that a longer form follows. */
enum field {
    NAME_MAGIC,
    NAME_VERSION,
    NAME_KEY_ID,
    NAME_LANE,
    NAME_ASSOCIATION,
    NAME_EPOCH,
    NAME_RECEIVED,
    NAME_WRITTEN,
    NAME_READ_SLICE,
    NAME_READ_SIZE,
    NAME_WRITE_SLICE,
    NAME_BUFFER_SIZE,
    NAME_SLICE_SIZE,
    NAME_OFFER,
    NAME_ATOMIC_SUM, /* These two are orders for one word. */
    NAME_ATOMIC_LOAD,
    NAME_REMOTE,
    NAME_GRANTS = NAME_REMOTE + TOKEN_FIELDS,
    NAMES = NAME_GRANTS + SCRIPT_GRANTS * TOKEN_FIELDS,
    FIELD_SMALL = 0x40,
    FIELD_NEAR_NAME = 0xC0,  /* Then the name, and a signed byte to add. */
    FIELD_NEAR_POWER = 0xD0, /* Then the power of two, and the same. */
    FIELD_LITERAL = 0xE0     /* Then eight bytes. */
};

#define SMALL(number) (FIELD_SMALL + (number))

struct script {
    struct node *victim;
    struct lane *victim_lane;
    struct node *rogue;
    struct lane *rogue_lane;
    bool by_channel; /* Or else handed to the victim's core, in pieces that the script chooses. */
    uint64_t names[NAMES];
    qs_op ops[SCRIPT_MAX_OPS]; /* The victim's, which the script may have it cancel. */
    size_t op_count;
};

/* Opens the stage that the input's first bytes choose. */
void script_open(struct script *script, struct input *input);
/* Freezes the rogue and speaks for it. Returns whether the victim's lane is ready at the end. */
bool script_play(struct script *script, struct input *input);

/* These write what the two above read. */
void put_opening(struct seed *seed);
/*
 * The fields are from `enum field`: the payload's size, the frame's own, and three for a payload.
 */
void put_frame(struct seed *seed, unsigned type, unsigned flags, qs_status status,
               const uint8_t fields[FRAME_MAX_FIELDS + 4]);
void put_raw(struct seed *seed, const struct frame *frame);
/* A wait or a cancel. */
void put_interlude(struct seed *seed);

#define FIELDS(...) ((const uint8_t[FRAME_MAX_FIELDS + 4]){__VA_ARGS__})

#endif
