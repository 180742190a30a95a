#include "script.h"

#include "worker/worker.h"

#include "slices.h"

#define MAX_STEPS 64
#define MAX_PAYLOAD_BYTES (WIRE_MAX_EAGER_BYTES + KIB)
#define PAYLOAD_FIELDS 3
#define PAYLOAD_BYTE 0x5A
#define MAX_PIECES 16
#define PAUSE_NS (50 * QS_US)
#define WAIT_POWERS 22 /* From a microsecond to beyond the lane timeout. */

enum step {
    STEP_FRAME,
    STEP_RAW,
    STEP_WAIT,
    STEP_CANCEL,
    STEPS
};

void script_open(struct script *script, struct input *input)
{
    uint8_t choice = take_byte(input);

    *script = (struct script){.by_channel = choice & 1,
                              .names = {[NAME_MAGIC] = WIRE_MAGIC, [NAME_VERSION] = WIRE_VERSION}};
    stage_open((qs_transport)(QS_TRANSPORT_SHM + choice / 2 % 3), take_byte(input));
}

void put_opening(struct seed *seed)
{
    put_byte(seed, sim_random());
    put_byte(seed, sim_random());
}

static bool list_has_lane(const struct list *list, const struct lane *wanted)
{
    LIST_FOR_EACH (lane, list, struct lane, link) {
        if (lane == wanted)
            return true;
    }
    return false;
}

/*
 * The lane may have been freed. Forgetting it after each step keeps a newer one from its address.
 */
static bool lane_lives(struct script *script)
{
    const qs_worker *worker = script->victim->worker;
    const struct peer *peer = NULL;

    if (!script->victim_lane)
        return false;
    bool found = list_has_lane(&worker->links->strangers, script->victim_lane);
    for (uint32_t index = 0; !found && (peer = table_next(&worker->peers->table, &index));)
        found = list_has_lane(&peer->lanes.all, script->victim_lane);
    if (!found || !lane_is_open(script->victim_lane))
        script->victim_lane = NULL;
    return script->victim_lane != NULL;
}

static void pass_time(struct script *script, uint64_t time_ns)
{
    uint64_t end_ns = sim_now_ns() + time_ns;

    while (lane_lives(script) && sim_now_ns() < end_ns)
        scene_step(end_ns);
}

static void refresh_names(struct script *script)
{
    const struct lane *lane = script->victim_lane;
    uint64_t *names = script->names;

    names[NAME_LANE] = lane->number;
    names[NAME_KEY_ID] = lane->worker->links->keys.held[0].id;
    if (!lane->set)
        return;
    names[NAME_ASSOCIATION] = lane_peer(lane)->association.id;
    names[NAME_EPOCH] = lane_peer(lane)->association.epoch;
    names[NAME_RECEIVED] = lane_peer(lane)->association.received;
    names[NAME_WRITTEN] = lane_peer(lane)->association.written;
    names[NAME_READ_SLICE] = oldest_slice(lane, false).handle;
    names[NAME_READ_SIZE] = oldest_slice(lane, false).size;
    names[NAME_WRITE_SLICE] = oldest_slice(lane, true).handle;
}

static uint64_t take_field(const struct script *script, struct input *input)
{
    uint8_t form = take_byte(input);
    uint8_t bytes[8] = {0};

    if (form < FIELD_SMALL)
        return script->names[form % NAMES];
    if (form < FIELD_NEAR_NAME)
        return (uint64_t)form - FIELD_SMALL;
    take_bytes(input, bytes, form < FIELD_LITERAL ? 2 : sizeof(bytes));
    if (form >= FIELD_LITERAL)
        return wire_load(bytes);
    uint64_t base =
        form < FIELD_NEAR_POWER ? script->names[bytes[0] % NAMES] : UINT64_C(1) << bytes[0] % 64;
    return base + (uint64_t)(int8_t)bytes[1];
}

/* Each piece is a block of its own, so a sanitizer sees any read beyond it. */
static void hand_over(struct script *script, const uint8_t *bytes, size_t size, size_t piece_size)
{
    worker_touch(at(script->victim));
    for (size_t done = 0, pieces = 1; done < size && lane_lives(script); pieces++) {
        size_t run =
            piece_size && pieces < MAX_PIECES ? min_u64(piece_size, size - done) : size - done;
        uint8_t *piece = memcpy(sim_alloc(run), bytes + done, run);

        worker_take_input(script->victim_lane->channel, piece, run);
        sim_free(piece);
        done += run;
    }
}

/* The manner's low bit holds back the victim's poll. The rest is the size of a piece. */
static void deliver(struct script *script, const uint8_t *bytes, size_t size, uint8_t manner)
{
    if (!script->by_channel)
        hand_over(script, bytes, size, manner / 2U);
    else if (size > 0 && lane_is_open(script->rogue_lane))
        say(script->rogue, script->rogue_lane, bytes, size);
    if (!(manner & 1))
        pass_time(script, PAUSE_NS);
}

static void play_frame(struct script *script, struct input *input, uint8_t manner)
{
    static uint8_t bytes[FRAME_MAX_HEAD_BYTES + MAX_PAYLOAD_BYTES];
    struct frame frame = {.type = (uint8_t)(1 + take_byte(input) % (FRAME_TYPES - 1))};
    const struct frame_shape *shape = &frame_shapes[frame.type];

    refresh_names(script);
    frame.flags = take_byte(input);
    frame.status = (qs_status)(-(take_byte(input) % (1 - STATUS_LOWEST)));
    uint64_t asked_size = take_field(script, input);
    frame.payload_size =
        (uint32_t)min_u64(asked_size, min_u64(shape->max_payload_size, MAX_PAYLOAD_BYTES));
    for (size_t i = 0; i < shape->field_count; i++)
        frame.fields[i] = take_field(script, input);
    uint8_t *payload = memset(frame_encode(&frame, bytes), PAYLOAD_BYTE, frame.payload_size);
    for (size_t i = 0; i < PAYLOAD_FIELDS && frame.type == FRAME_KEYS; i++)
        wire_store(payload + 8 * i, take_field(script, input));
    deliver(script, bytes, (size_t)(payload - bytes) + frame.payload_size, manner);
}

void put_frame(struct seed *seed, unsigned type, unsigned flags, qs_status status,
               const uint8_t fields[FRAME_MAX_FIELDS + 4])
{
    put_byte(seed, STEP_FRAME);
    put_byte(seed, sim_one_in(3) ? 2 * sim_random_below(16) : 0);
    put_bytes(seed, (uint8_t[]){(uint8_t)(type - 1), (uint8_t)flags, (uint8_t)-status}, 3);
    put_bytes(seed, fields,
              1U + frame_shapes[type].field_count + (type == FRAME_KEYS ? PAYLOAD_FIELDS : 0));
}

void put_raw(struct seed *seed, const struct frame *frame)
{
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    size_t size = (size_t)(frame_encode(frame, head) - head);

    put_bytes(seed, (uint8_t[]){STEP_RAW, 0, (uint8_t)size}, 3);
    put_bytes(seed, head, size);
}

void put_interlude(struct seed *seed)
{
    put_byte(seed, sim_one_in(2) ? STEP_WAIT : STEP_CANCEL);
    put_byte(seed, sim_random_below(SCRIPT_MAX_OPS));
}

static void play_step(struct script *script, struct input *input)
{
    enum step step = take_byte(input) % STEPS;
    uint8_t detail = take_byte(input);
    uint8_t raw[UINT8_MAX];

    if (step == STEP_FRAME)
        play_frame(script, input, detail);
    else if (step == STEP_RAW)
        deliver(script, raw, take_bytes(input, raw, take_byte(input)), detail);
    else if (step == STEP_WAIT)
        pass_time(script, QS_US << detail % WAIT_POWERS);
    else if (script->op_count > 0) /* It may have ended already. */
        (void)qs_cancel(at(script->victim), script->ops[detail % script->op_count]);
}

bool script_play(struct script *script, struct input *input)
{
    node_freeze(script->rogue, true);
    pass_time(script, PAUSE_NS);
    for (unsigned i = 0; i < MAX_STEPS && input->left > 0 && lane_lives(script); i++)
        play_step(script, input);
    pass_time(script, PAUSE_NS);
    return lane_lives(script) && script->victim_lane->state == LANE_READY;
}
