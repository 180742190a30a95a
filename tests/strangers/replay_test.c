/* A lane that is lost from inside, which on shared memory no other test can bring about. */
#include "rogue.h"

#define MESSAGE_BYTES 1000
/* More than a ring holds, so that the first are gone from it and not yet acknowledged. */
#define TAKEN_COUNT 70
#define UNREAD_COUNT 8

SCENARIO(messages_that_a_lost_lane_had_taken_are_replayed_whole_and_once)
{
    struct node *server = listening_node(SHARED_KEY);
    struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    struct message unread[UNREAD_COUNT];
    void *source = scene_alloc(MESSAGE_BYTES);

    pair_expect_working(&pair);
    run_for(100 * QS_MS);
    for (unsigned i = 0; i < TAKEN_COUNT; i++) {
        struct message taken = message_start(&pair, source, MESSAGE_BYTES, i);

        message_expect_intact(&taken);
    }
    for (unsigned i = 0; i < UNREAD_COUNT; i++) {
        unread[i] = message_start(&pair, scene_alloc(MESSAGE_BYTES), MESSAGE_BYTES, i);
    }
    at(server);
    lane_fail(lane_to(server, pair.to_client), FAILURE_OF_STATUS(QS_NO_RESOURCES));

    for (unsigned i = 0; i < UNREAD_COUNT; i++)
        message_expect_intact(&unread[i]);
    assert_true(worker_stats(pair.client).replayed_bytes >= MESSAGE_BYTES);
    assert_int_equal(worker_stats(server).unexpected_count, 0);
}
