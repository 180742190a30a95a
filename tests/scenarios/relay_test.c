/* Long heap messages on shared memory, which the sender helps to copy only while it polls. */
#include "scene.h"

#define SLICES (LARGE_BYTES / SLICE_BYTES)

static struct message start_long_message(const struct pair *pair, unsigned pattern)
{
    return message_start(pair, scene_alloc(LARGE_BYTES), LARGE_BYTES, pattern);
}

static void poll_without_sleeping(struct node *node)
{
    assert_true(qs_poll(at(node), NULL, 0) >= 0);
    node->asleep = false;
}

SCENARIO(sender_that_polls_sends_a_heap_message_through_the_ring)
{
    struct pair pair = pair_on_shared_memory();
    uint64_t streamed_before = worker_stats(pair.server).bytes_received;
    struct message message = start_long_message(&pair, 1);

    for (uint64_t round = 0; round < SLICES; round++) {
        poll_without_sleeping(pair.server);
        poll_without_sleeping(pair.client);
    }
    message_expect_intact(&message);
    assert_true(worker_stats(pair.server).bytes_received - streamed_before > LARGE_BYTES / 2);
}

SCENARIO(message_is_fetched_from_a_sender_that_stops_and_its_late_replies_land_nowhere)
{
    struct pair pair = pair_on_shared_memory();
    struct message message = start_long_message(&pair, 1);
    uint64_t started_ns = sim_now_ns();

    for (uint64_t rounds = sim_random_below(8); rounds > 0; rounds--) {
        poll_without_sleeping(pair.server);
        poll_without_sleeping(pair.client);
    }
    node_freeze(pair.client, true);
    assert_ok(await(message.received));
    assert_true(sim_now_ns() - started_ns < QS_MS);
    assert_true(holds(message.destination, LARGE_BYTES, 1));
    assert_true(worker_stats(pair.server).slices > SLICES); /* Some were taken back. */

    fill(message.destination, LARGE_BYTES, 2);
    node_freeze(pair.client, false);
    assert_ok(await(message.sent));
    pair_expect_working(&pair);
    assert_true(holds(message.destination, LARGE_BYTES, 2));
}
