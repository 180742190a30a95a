/* A peer that was let in and then breaks the protocol loses its own association, and no more. */
#include "misconduct.h"
#include "rogue.h"
#include "transport/shm/shm.h"
#include "worker/worker.h"

#define AWAITED_TAG 7
#define UNMATCHED_TAG 8

static void expect_only_it_pays(void (*offend)(const struct pair *pair, struct lane *lane),
                                const char *why)
{
    struct node *server = listening_node(SHARED_KEY);
    struct pair bystander = pair_connect(keyed_node(SHARED_KEY), server);
    struct pair rogue = pair_connect(keyed_node(SHARED_KEY), server);
    struct outcome *received = outcome_new(0, 0);

    pair_expect_working(&rogue);
    run_for(100 * QS_MS); /* Both sides send their delayed acknowledgements. */
    assert_ok(qs_recv(at(server), rogue.to_client, AWAITED_TAG, NULL, 0, &received->options, NULL));
    lane_tap(lane_to(rogue.client, rogue.to_server), swallow);
    struct message under_way = message_start(&bystander, scene_alloc(LARGE_BYTES), LARGE_BYTES, 1);
    offend(&rogue, lane_to(rogue.client, rogue.to_server));
    assert_status(await(received), QS_BROKEN);
    assert_non_null(strstr(received->event.detail, why));
    node_kill(rogue.client);

    message_expect_intact(&under_way);
    pair_expect_working(&bystander);
    RUN_UNTIL(server->peers_down > 0);
    assert_int_equal(server->peers_down, 1);
    assert_int_equal(bystander.client->peers_down, 0);
    assert_int_equal(peer_info(server, bystander.to_client).lane_failures, 0);
}

static void say_header(const struct pair *pair, struct lane *lane, unsigned type, size_t size)
{
    uint8_t bytes[FRAME_HEADER_BYTES];

    wire_store(bytes, frame_header(type, 0, QS_OK, size));
    say_all(pair->client, lane, bytes, sizeof(bytes));
}

static void say_unknown_type(const struct pair *pair, struct lane *lane)
{
    say_header(pair, lane, FRAME_TYPES, FRAME_HEADER_BYTES);
}

SCENARIO(frame_of_unknown_type_costs_only_its_peer)
{
    expect_only_it_pays(say_unknown_type, "a malformed frame");
}

static void say_short_frame(const struct pair *pair, struct lane *lane)
{
    say_header(pair, lane, FRAME_OFFER, frame_head_size(FRAME_OFFER) - 1);
}

SCENARIO(frame_shorter_than_its_fields_costs_only_its_peer)
{
    expect_only_it_pays(say_short_frame, "a malformed frame");
}

static void say_empty_pieces(const struct pair *pair, struct lane *lane)
{
    say_frame(pair->client, lane,
              &(struct frame){.type = FRAME_READ, .payload_size = 2 * WIRE_PIECE_BYTES});
}

SCENARIO(read_of_empty_pieces_costs_only_its_peer)
{
    expect_only_it_pays(say_empty_pieces, "slices beyond its limits");
}

static void say_unlisted_write(const struct pair *pair, struct lane *lane)
{
    say_frame(pair->client, lane, &(struct frame){.type = FRAME_WRITE, .flags = FRAME_LISTED});
}

SCENARIO(write_without_its_pieces_costs_only_its_peer)
{
    expect_only_it_pays(say_unlisted_write, "pieces that fit no write");
}

static void say_unasked_layout(const struct pair *pair, struct lane *lane)
{
    say_frame(pair->client, lane, &(struct frame){.type = FRAME_LAYOUT});
}

SCENARIO(layout_that_nobody_asked_for_costs_only_its_peer)
{
    expect_only_it_pays(say_unasked_layout, "a layout that fits no question");
}

static struct frame atomic_frame(struct atomic_order order, uint32_t payload_size)
{
    return (struct frame){.type = FRAME_ATOMIC,
                          .payload_size = payload_size,
                          .atomic = {.token.secret = {1, 2}, .order = atomic_order_encode(order)}};
}

static struct frame wrong_frame;

static void say_wrong_frame(const struct pair *pair, struct lane *lane)
{
    say_frame(pair->client, lane, &wrong_frame);
}

static void expect_malformed_atomic(struct frame frame)
{
    wrong_frame = frame;
    expect_only_it_pays(say_wrong_frame, "a malformed atomic operation");
}

SCENARIO(atomic_without_its_values_to_compare_costs_only_its_peer)
{
    expect_malformed_atomic(
        atomic_frame((struct atomic_order){8, QS_ATOMIC_STORE_IF_EQUAL, QS_UINT64}, 8));
}

SCENARIO(atomic_of_a_function_that_its_type_lacks_costs_only_its_peer)
{
    expect_malformed_atomic(atomic_frame((struct atomic_order){8, QS_ATOMIC_XOR, QS_DOUBLE}, 8));
}

SCENARIO(atomic_load_of_more_than_a_reply_holds_costs_only_its_peer)
{
    expect_malformed_atomic(atomic_frame(
        (struct atomic_order){WIRE_MAX_ATOMIC_BYTES + 1, QS_ATOMIC_LOAD, QS_UINT8, true}, 0));
}

SCENARIO(atomic_on_an_offer_costs_only_its_peer)
{
    struct frame frame = atomic_frame((struct atomic_order){8, QS_ATOMIC_LOAD, QS_UINT8, true}, 0);

    frame.atomic.token.secret[0] = 0;
    expect_malformed_atomic(frame);
}

SCENARIO(atomic_reply_that_nobody_asked_for_costs_only_its_peer)
{
    wrong_frame = (struct frame){.type = FRAME_ATOMIC_REPLY};
    expect_only_it_pays(say_wrong_frame, "an answer that no atomic operation asked for");
}

/* Each short frame earns a long answer. They come in one poll, so only the first answer leaves. */
SCENARIO(atomics_beyond_their_window_end_the_association)
{
    const size_t window = WIRE_ATOMIC_WINDOW_BYTES / WIRE_MAX_ATOMIC_BYTES;
    struct pair pair = pair_connect(keyed_node(NULL), listening_node(NULL));
    const qs_remote remote = grant_start(&pair, WIRE_MAX_ATOMIC_BYTES).remote;
    struct lane *lane = lane_to(pair.server, pair.to_client);
    struct outcome *received = outcome_new(0, 0);
    struct frame frame = atomic_frame(
        (struct atomic_order){WIRE_MAX_ATOMIC_BYTES, QS_ATOMIC_LOAD, QS_UINT64, true}, 0);
    uint8_t bytes[FRAME_MAX_HEAD_BYTES];
    size_t taken = 0;

    frame.atomic.token = (struct token){remote.token[0], {remote.token[1], remote.token[2]}};
    size_t size = (size_t)(frame_encode(&frame, bytes) - bytes);
    run_for(100 * QS_MS);
    assert_ok(
        qs_recv(at(pair.server), pair.to_client, AWAITED_TAG, NULL, 0, &received->options, NULL));
    for (; lane_is_open(lane) && taken <= 2 * window; taken++)
        worker_take_input(lane->channel, bytes, size);
    assert_true(taken > window);
    assert_status(await(received), QS_BROKEN);
    assert_non_null(strstr(received->event.detail, "atomic operations beyond its limits"));
    node_kill(pair.client);
}

static unsigned withheld_acks;
static size_t left_of_frame;

/* Returns the frame's size. */
static size_t withhold_if_ack(uint8_t *bytes)
{
    struct frame frame = {0};

    assert_true(frame_decode_header(bytes, &frame));
    if (frame.type == FRAME_ACK) {
        wire_store(bytes + FRAME_HEADER_BYTES, 0);
        withheld_acks++;
    }
    return frame_head_size(frame.type) + frame.payload_size;
}

static size_t withhold_acks(struct channel *channel, const struct iovec *parts, size_t count)
{
    size_t total = 0;

    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t done = 0; done < part->iov_len;) {
            uint8_t *bytes = (uint8_t *)part->iov_base + done;
            size_t size = left_of_frame ? left_of_frame : withhold_if_ack(bytes);
            size_t written = channel->transport->write(channel, &(struct iovec){bytes, size}, 1);

            left_of_frame = size - written;
            done += written;
            total += written;
            if (left_of_frame > 0)
                return total;
        }
    }
    return total;
}

static void load_whole(const struct pair *pair, const qs_remote *remote, uint8_t *result)
{
    struct outcome *loaded = outcome_new(0, 0);

    assert_ok(qs_atomic(at(pair->client), pair->to_server, remote, 0,
                        &QS_ATOMIC(.function = QS_ATOMIC_LOAD, .type = QS_UINT64,
                                   .count = remote->size / sizeof(uint64_t), .result = result),
                        &loaded->options, NULL));
    assert_ok(await(loaded));
}

SCENARIO(answers_to_atomics_that_are_never_acknowledged_do_not_pile_up)
{
    const size_t window_bytes = (size_t)WIRE_ATOMIC_WINDOW_BYTES;
    const size_t size = 3 * window_bytes;
    struct pair pair = pair_connect(keyed_node(NULL), listening_node(NULL));
    const qs_range range = {fill(scene_alloc(size), size, 1), size};
    const qs_remote remote = grant_ranges(&pair, &range, 1, QS_ACCESS_READ).remote;
    const struct association *owner = &peer_behind(pair.server, pair.to_client)->association;
    uint8_t *result = scene_alloc(size);

    load_whole(&pair, &remote, result); /* On verbs the log moves to a wide lane. */
    withheld_acks = 0;
    left_of_frame = 0;
    lane_tap(peer_behind(pair.client, pair.to_server)->primary, withhold_acks);
    load_whole(&pair, &remote, memset(result, 0, size));
    assert_true(holds(result, size, 1));
    assert_true(withheld_acks > 0);
    assert_in_range(owner->log.end - owner->acknowledged, window_bytes, 2 * window_bytes + 8 * KIB);
    node_kill(pair.client);
}

/* The rogue grants itself credit, and sends one message more than any peer may have unmatched. */
static void flood(const struct pair *pair, struct lane *lane, size_t size)
{
    const qs_worker_options *options = &pair->server->worker->options;
    size_t count =
        size ? options->peer_unexpected_bytes / wire_cost(size) : options->peer_unexpected_count;
    const void *bytes = scene_alloc(size);

    lane->transport = lane->channel->transport;
    credit_raise_limit(lane_peer(lane), (struct credit){UINT32_MAX, UINT32_MAX});
    for (size_t i = 0; i <= count; i++)
        assert_ok(qs_send(at(pair->client), pair->to_server, UNMATCHED_TAG, bytes, size,
                          &outcome_new(0, 0)->options, NULL));
}

static void flood_with_headers(const struct pair *pair, struct lane *lane)
{
    flood(pair, lane, 0);
}

SCENARIO(message_beyond_the_count_credit_costs_only_its_peer)
{
    expect_only_it_pays(flood_with_headers, "a message beyond its limits");
}

static void flood_with_bytes(const struct pair *pair, struct lane *lane)
{
    flood(pair, lane, KIB / 2 + 1);
}

SCENARIO(message_beyond_the_byte_credit_costs_only_its_peer)
{
    expect_only_it_pays(flood_with_bytes, "a message beyond its limits");
}

static void corrupt_record_size(const struct pair *pair, struct lane *lane)
{
    struct shm_channel *shm = shm_of(lane->channel);
    uint8_t *word = &shm->mine->ring[shm->produced % SHM_RING_BYTES];

    say_frame(pair->client, lane, &(struct frame){.type = FRAME_PING});
    memcpy(word, &(uint32_t){UINT32_MAX}, sizeof(uint32_t));
}

/* The server looks at this only once it has filled the ring. */
static void corrupt_consumed_position(const struct pair *pair, struct lane *lane)
{
    const void *bytes = scene_alloc(KIB);

    node_freeze(pair->client, true);
    shm_of(lane->channel)->mine->consumed = UINT64_C(1) << 40;
    for (size_t i = 0; i <= SHM_RING_BYTES / KIB; i++)
        (void)qs_send(at(pair->server), pair->to_client, UNMATCHED_TAG, bytes, KIB,
                      &outcome_new(0, 0)->options, NULL); /* Refused once the ring is seen. */
}

static void corrupted_record_size_costs_only_its_peer(void)
{
    expect_only_it_pays(corrupt_record_size, "corrupted the shared ring");
}

static void corrupted_ring_position_costs_only_its_peer(void)
{
    expect_only_it_pays(corrupt_consumed_position, "corrupted the shared ring");
}

void ring_scenarios_register(void)
{
    static struct scenario scenarios[] = {
        {"corrupted_record_size_costs_only_its_peer", corrupted_record_size_costs_only_its_peer},
        {"corrupted_ring_position_costs_only_its_peer",
         corrupted_ring_position_costs_only_its_peer},
    };

    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        scenario_register(&scenarios[i]);
}
