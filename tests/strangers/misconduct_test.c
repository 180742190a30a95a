/* A peer that was let in and then breaks the protocol loses its own association, and no more. */
#include "misconduct.h"
#include "rogue.h"
#include "transport/shm/shm.h"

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
