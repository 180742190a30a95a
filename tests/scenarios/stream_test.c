/* Streams of short messages on shared memory, where neither side should wait for the other. */
#include "peer/peer.h"
#include "scene.h"
#include "transport/shm/shm.h"

#define STREAM_TAG 7
#define IDLE_TAG 8
#define MESSAGE_BYTES (4 * KIB)
#define WINDOW 16

static void send_some(const struct pair *pair, const void *source, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        assert_ok(qs_send(at(pair->client), pair->to_server, STREAM_TAG, source, MESSAGE_BYTES,
                          NULL, NULL));
}

static void receive_some(const struct pair *pair, uint64_t tag, void *destination, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        assert_ok(qs_recv(at(pair->server), pair->to_client, tag, destination, MESSAGE_BYTES, NULL,
                          NULL));
}

static int poll_once(struct node *node)
{
    qs_event events[WINDOW];
    int count = qs_poll(at(node), events, WINDOW);

    for (int i = 0; i < count; i++)
        assert_ok(events[i].status);
    node->asleep = false;
    return count;
}

/* Both sides then have credit to spare, and no timer of the handshake's is left. */
static struct pair warm_pair(void)
{
    struct pair pair = pair_on_shared_memory();

    pair_expect_working(&pair);
    run_for(100 * QS_MS);
    return pair;
}

SCENARIO(poll_stops_taking_a_stream_once_it_has_had_to_store_a_message)
{
    struct pair pair = warm_pair();
    void *buffer = scene_alloc(MESSAGE_BYTES);

    receive_some(&pair, IDLE_TAG, buffer, 3);
    receive_some(&pair, STREAM_TAG, buffer, 2);
    send_some(&pair, buffer, WINDOW);
    for (int received = 0, polls = 0; received < 2; received += poll_once(pair.server))
        assert_true(++polls < WINDOW);
    assert_int_equal(peer_info(pair.server, pair.to_client).unexpected_count, 1);
}

SCENARIO(stream_longer_than_the_log_waits_for_no_delayed_acknowledgement)
{
    struct pair pair = warm_pair();
    void *source = fill(scene_alloc(MESSAGE_BYTES), MESSAGE_BYTES, 1);
    void *destination = scene_alloc(MESSAGE_BYTES);
    uint64_t started_ns = sim_now_ns();

    for (uint64_t bytes = 0; bytes < 2 * MIB; bytes += WINDOW * MESSAGE_BYTES) {
        receive_some(&pair, STREAM_TAG, destination, WINDOW);
        send_some(&pair, source, WINDOW);
        for (int events = 0, polls = 0; events < 2 * WINDOW; polls++) {
            assert_true(polls < WINDOW);
            events += poll_once(pair.server) + poll_once(pair.client);
        }
    }
    assert_true(sim_now_ns() - started_ns < QS_MS);
    assert_true(holds(destination, MESSAGE_BYTES, 1));
}

/* Without a fence, a sender may miss the flag of a receiver that has not seen its message. */
SCENARIO(receiver_that_fell_asleep_during_a_batch_is_woken_by_the_next_poll)
{
    struct pair pair = warm_pair();
    const struct lane *lane = peer_lookup(at(pair.server), pair.to_client.id)->primary;
    _Atomic uint32_t *asleep = &shm_of(lane->channel)->mine->asleep;

    send_some(&pair, scene_alloc(MESSAGE_BYTES), 2);
    *asleep = SHM_WAKE_ON_INPUT;
    assert_int_equal(poll_once(pair.client), 2);
    assert_int_equal(*asleep, 0);
}
