/*
 * An admitted rogue says anything to a worker that has every kind of operation pending. Each
 * operation still completes once, no memory changes that the rogue may not write, a bystander goes
 * on working and nothing leaks.
 */
#include "script.h"

#define BUFFER_BYTES (SLICE_BYTES + 904)
#define GUARD_BYTES 64
#define PATTERN 77
#define MASKED_TAGS 0x3

/* The bystander's messages have tag 1, which no receive for any peer matches. */
enum tag {
    TAG_EXACT = 2,
    TAG_ANY_PEER,
    TAG_MASKED,
    TAG_PROBED = TAG_MASKED + MASKED_TAGS + 1,
    TAG_UNMATCHED
};

struct pending {
    uint8_t *block; /* The buffer, with a guard on each side. */
    uint8_t *bytes;
    bool writable;
    struct outcome *outcome;
    qs_op *op;
};

static struct script script;
static struct pending pendings[SCRIPT_MAX_OPS];

static struct pending *pending_new(bool writable)
{
    size_t size = BUFFER_BYTES + 2 * GUARD_BYTES;
    uint8_t *block = memset(scene_alloc(size), PATTERN, size);
    size_t index = script.op_count++;

    pendings[index] = (struct pending){block, block + GUARD_BYTES, writable,
                                       outcome_new(QS_FOREVER, 0), &script.ops[index]};
    return &pendings[index];
}

static void expect_untouched(const uint8_t *bytes, size_t size)
{
    assert_int_equal(bytes[0], PATTERN);
    assert_true(memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void post_receive(qs_peer peer, uint64_t tag, uint64_t tag_ignore)
{
    const struct pending *pending = pending_new(true);

    pending->outcome->options.tag_ignore = tag_ignore;
    assert_ok(qs_recv(at(script.victim), peer, tag, pending->bytes, BUFFER_BYTES,
                      &pending->outcome->options, pending->op));
}

static void post_grant(unsigned number, qs_peer holder, unsigned access, bool writable)
{
    const struct pending *pending = pending_new(writable);
    const qs_range ranges[] = {{pending->bytes, 100}, {pending->bytes + 100, BUFFER_BYTES - 100}};
    uint8_t exported[QS_GRANT_BYTES];
    qs_remote remote;

    assert_ok(qs_grant(at(script.victim), holder, ranges, COUNT_OF(ranges), access,
                       &pending->outcome->options, pending->op));
    assert_ok(qs_grant_export(at(script.victim), *pending->op, exported));
    assert_ok(qs_grant_import(exported, sizeof(exported), &remote));
    memcpy(&script.names[NAME_GRANTS + number * TOKEN_FIELDS], remote.token, sizeof(remote.token));
}

/* The rogue's grant is made up, so nothing moves until the script answers. */
static void post_transfers(qs_peer rogue)
{
    const unsigned access = QS_ACCESS_READ | QS_ACCESS_WRITE;
    const qs_remote remote = {BUFFER_BYTES, QS_FOREVER, access, .token = {11, 13, 15}};
    const struct pending *offer = pending_new(false);
    const struct pending *read = pending_new(true);
    const struct pending *write = pending_new(false);
    qs_worker *worker = at(script.victim);

    assert_ok(qs_send(worker, rogue, TAG_EXACT, offer->bytes, BUFFER_BYTES,
                      &offer->outcome->options, offer->op));
    assert_ok(qs_read(worker, rogue, &remote, 0, read->bytes, BUFFER_BYTES, &read->outcome->options,
                      read->op));
    assert_ok(qs_write(worker, rogue, &remote, 0, write->bytes, BUFFER_BYTES,
                       &write->outcome->options, write->op));
    script.names[NAME_BUFFER_SIZE] = BUFFER_BYTES;
    script.names[NAME_OFFER] = offer->op->id;
    memcpy(&script.names[NAME_REMOTE], remote.token, sizeof(remote.token));
}

static void post_atomic(qs_peer rogue)
{
    const qs_remote remote = {BUFFER_BYTES, QS_FOREVER, QS_ACCESS_READ, .token = {11, 13, 15}};
    const struct pending *load = pending_new(true);

    assert_ok(qs_atomic(at(script.victim), rogue, &remote, 0,
                        &QS_ATOMIC(.function = QS_ATOMIC_LOAD, .type = QS_UINT8,
                                   .count = BUFFER_BYTES, .result = load->bytes),
                        &load->outcome->options, load->op));
    script.names[NAME_SLICE_SIZE] = SLICE_BYTES;
    script.names[NAME_ATOMIC_SUM] =
        atomic_order_encode((struct atomic_order){8, QS_ATOMIC_SUM, QS_UINT64, true});
    script.names[NAME_ATOMIC_LOAD] =
        atomic_order_encode((struct atomic_order){BUFFER_BYTES, QS_ATOMIC_LOAD, QS_UINT32, true});
}

static void post_everything(qs_peer rogue, qs_peer bystander)
{
    const unsigned both = QS_ACCESS_READ | QS_ACCESS_WRITE;
    const struct pending *probe = pending_new(false);

    probe->outcome->options.flags = QS_CLAIM;
    assert_ok(qs_probe(at(script.victim), rogue, TAG_PROBED, &probe->outcome->options, probe->op));
    post_receive(rogue, TAG_EXACT, 0);
    post_receive(QS_ANY_PEER, TAG_ANY_PEER, 0);
    post_receive(QS_ANY_PEER, TAG_MASKED, MASKED_TAGS);
    post_transfers(rogue);
    post_atomic(rogue);
    post_grant(0, rogue, both, true);
    post_grant(1, QS_ANY_PEER, both, true);
    post_grant(2, rogue, QS_ACCESS_READ, false);
    post_grant(3, bystander, both, false);
}

/* Returns how many of the operations had succeeded. */
static unsigned end_everything(void)
{
    unsigned successes = 0;

    for (size_t i = 0; i < script.op_count; i++) {
        if (!pendings[i].outcome->done)
            assert_ok(qs_cancel(at(script.victim), script.ops[i]));
    }
    for (size_t i = 0; i < script.op_count; i++)
        successes += await(pendings[i].outcome) == QS_OK;
    return successes;
}

bool target_run(struct input *input)
{
    script_open(&script, input);
    script.victim = listening_node(NULL);
    script.rogue = keyed_node(NULL);
    struct pair bystander = pair_connect(keyed_node(NULL), script.victim);
    struct pair pair = pair_connect(script.rogue, script.victim);
    script.victim_lane = lane_to(script.victim, pair.to_client);
    script.rogue_lane = lane_to(script.rogue, pair.to_server);
    RUN_UNTIL(peer_lane_of(script.victim_lane)->resumed);
    post_everything(pair.to_client, bystander.to_client);

    script_play(&script, input);
    pair_expect_working(&bystander);
    assert_int_equal(peer_info(script.victim, bystander.to_client).lane_failures, 0);
    unsigned successes = end_everything();
    scene_finish();
    for (const struct pending *pending = pendings; pending < pendings + script.op_count;
         pending++) {
        expect_untouched(pending->block, GUARD_BYTES + (pending->writable ? 0 : BUFFER_BYTES));
        expect_untouched(pending->bytes + BUFFER_BYTES, GUARD_BYTES);
    }
    scene_close();
    return successes > 0;
}

#define TOKEN(first) (first), (uint8_t)((first) + 1), (uint8_t)((first) + 2)

/* Fields that make sense for the type. A type that is not here gets small numbers. */
static void put_plausible(struct seed *seed, unsigned type)
{
    uint8_t tag = (uint8_t)SMALL(TAG_EXACT + sim_random_below(TAG_UNMATCHED - TAG_EXACT + 1));
    uint8_t size = (uint8_t)(sim_one_in(3) ? NAME_BUFFER_SIZE : SMALL(sim_random_below(100)));
    uint8_t grant = (uint8_t)(NAME_GRANTS + TOKEN_FIELDS * sim_random_below(SCRIPT_GRANTS));
    uint8_t offer = (uint8_t)SMALL(1 + sim_random_below(3));
    uint8_t keys = sim_one_in(3);
    const uint8_t none = SMALL(0);
    const uint8_t fields[FRAME_TYPES][FRAME_MAX_FIELDS + 4] = {
        [FRAME_MESSAGE] = {size, tag},
        [FRAME_DATA_MESSAGE] = {size, tag, offer},
        [FRAME_OFFER] = {none, tag, none, size, offer},
        [FRAME_WITHDRAW] = {none, offer},
        [FRAME_FINISH] = {none, NAME_OFFER},
        [FRAME_ATOMIC] = {keys ? none : SMALL(8), TOKEN(grant),
                          (uint8_t)SMALL(keys ? 0 : 4 * sim_random_below(30)),
                          keys ? NAME_ATOMIC_LOAD : NAME_ATOMIC_SUM},
        [FRAME_ATOMIC_REPLY] = {keys ? size : NAME_SLICE_SIZE},
        [FRAME_FENCE] = {none, NAME_LANE},
        [FRAME_RESUME] = {none, NAME_RECEIVED},
        [FRAME_ACK] = {none, NAME_WRITTEN, size, size},
        [FRAME_BYE] = {none, NAME_WRITTEN},
        [FRAME_ASK_KEYS] = {none, TOKEN(grant)},
        [FRAME_KEYS] = {(uint8_t)SMALL(keys * WIRE_KEY_BYTES), TOKEN(NAME_REMOTE),
                        SMALL(QS_ACCESS_READ | QS_ACCESS_WRITE), (uint8_t)SMALL(keys), none, offer,
                        NAME_BUFFER_SIZE, offer},
        [FRAME_REVOKE] = {none, TOKEN(NAME_REMOTE)},
        [FRAME_REVOKED] = {none, grant},
        [FRAME_READ] = {none, offer, TOKEN(grant), none, size},
        [FRAME_READ_REPLY] = {NAME_READ_SIZE, NAME_READ_SLICE},
        [FRAME_WRITE] = {size, offer, TOKEN(grant), (uint8_t)SMALL(keys)},
        [FRAME_WRITE_REPLY] = {none, NAME_WRITE_SLICE},
    };
    uint8_t small[FRAME_MAX_FIELDS + 4];

    memset(small, offer, sizeof(small));
    put_frame(seed, type, sim_one_in(4) ? (uint8_t)sim_random() : 0, QS_OK,
              fields[type][0] ? fields[type] : small);
}

void target_seed(struct seed *seed)
{
    static const uint8_t usual[] = {FRAME_MESSAGE,     FRAME_OFFER, FRAME_KEYS, FRAME_READ_REPLY,
                                    FRAME_WRITE_REPLY, FRAME_WRITE, FRAME_READ, FRAME_ATOMIC};

    put_opening(seed);
    if (sim_one_in(2))
        put_plausible(seed, FRAME_KEYS);
    do {
        if (sim_one_in(8))
            put_interlude(seed);
        else if (sim_one_in(2))
            put_plausible(seed, usual[sim_random_below(COUNT_OF(usual))]);
        else
            put_plausible(seed,
                          FRAME_MESSAGE + (unsigned)sim_random_below(FRAME_TYPES - FRAME_MESSAGE));
    } while (!sim_one_in(10));
}
