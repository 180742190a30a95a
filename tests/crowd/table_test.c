/* Who leaves a full table of peers, and what each side sees of it. */
#include "crowd.h"

#define LIMIT 4
#define SENDERS 64
#define EACH 3
#define SENT (SENDERS * EACH)
#define EXACT_RECEIVES 16
#define MESSAGE_BYTES 100

struct rush {
    struct node *clients[4];
    struct outcome *connects[SENDERS];
    struct outcome *sends[SENT];
    struct receipt exact[EXACT_RECEIVES];
    bool received[SENT];
};

/* Each sender sends the tags from zero up. Receives are waiting for some with tag zero. */
static void rush_start(struct rush *rush, uint32_t flags)
{
    server_start(QS_WORKER_OPTIONS(.max_peers = LIMIT, .flags = flags));
    for (size_t i = 0; i < COUNT_OF(rush->clients); i++)
        rush->clients[i] = client_start();
    for (unsigned i = 0; i < EXACT_RECEIVES; i++)
        rush->exact[i] = receive(QS_ANY_PEER, 0, 0, MESSAGE_BYTES);
    for (unsigned sender = 0; sender < SENDERS; sender++) {
        struct member member = knock(rush->clients[sender % COUNT_OF(rush->clients)]);

        rush->connects[sender] = member.connected;
        for (unsigned number = sender * EACH; number < (sender + 1) * EACH; number++)
            rush->sends[number] = send_numbered(&member.pair, number % EACH, MESSAGE_BYTES, number);
    }
}

static void take_any(struct rush *rush)
{
    unsigned number = await_number(receive(QS_ANY_PEER, 0, ANY_TAG, MESSAGE_BYTES));

    assert_true(number < SENT);
    for (unsigned later = number; later < (number / EACH + 1) * EACH; later++)
        assert_false(rush->received[later]);
    rush->received[number] = true;
    assert_in_range(crowd.server->peers_up - crowd.departed, 0, LIMIT);
}

/* Returns how many different messages were received. */
static unsigned rush_finish(struct rush *rush)
{
    unsigned received = 0;

    for (unsigned i = 0; i < EXACT_RECEIVES; i++) {
        unsigned number = await_number(rush->exact[i]);

        assert_true(number < SENT && number % EACH == 0 && !rush->received[number]);
        rush->received[number] = true;
    }
    for (unsigned i = 0; i < SENT; i++) {
        assert_ok(await(rush->sends[i]));
        received += rush->received[i];
    }
    assert_int_equal(worker_stats(crowd.server).unexpected_count, 0);
    assert_true(crowd.departed >= SENDERS - LIMIT);
    assert_int_equal(worker_stats(crowd.server).evictions, crowd.departed);
    for (size_t i = 0; i < COUNT_OF(rush->clients); i++)
        assert_int_equal(rush->clients[i]->peers_down + rush->clients[i]->peers_up, 0);
    return received;
}

CROWD_TEST(newcomers_wait_for_pinned_peers_and_every_message_arrives, 2)
{
    struct rush rush = {0};

    rush_start(&rush, 0);
    run_for(SETTLE_NS);
    assert_int_equal(count_done(rush.connects, SENDERS), LIMIT);
    assert_int_equal(worker_stats(crowd.server).unexpected_count, LIMIT * (EACH - 1));
    assert_int_equal(crowd.departed, 0);
    for (unsigned i = 0; i < SENT - EXACT_RECEIVES; i++)
        take_any(&rush);
    assert_int_equal(rush_finish(&rush), SENT);
    assert_int_equal(crowd.dropped, 0);
}

CROWD_TEST(every_message_that_eviction_drops_is_reported, 2)
{
    struct rush rush = {0};

    rush_start(&rush, QS_EVICT_UNMATCHED);
    RUN_UNTIL(count_done(rush.sends, SENT) == SENT);
    run_for(SETTLE_NS);
    assert_true(crowd.dropped > 0 && worker_stats(crowd.server).unexpected_count > 0);
    while (worker_stats(crowd.server).unexpected_count > 0)
        take_any(&rush);
    assert_int_equal(rush_finish(&rush) + crowd.dropped, SENT);
}

static void expect_evicted_last(const struct pair *pair)
{
    assert_true(crowd.departed > 0);
    assert_int_equal(crowd.departures[crowd.departed - 1].peer.id, pair->to_client.id);
    assert_status(crowd.departures[crowd.departed - 1].status, QS_EVICTED);
}

/* Leaves the pair with the handle that the server now has for the client. */
static void speak(struct pair *pair, unsigned number)
{
    struct receipt receipt = receive(QS_ANY_PEER, 0, 0, MESSAGE_BYTES);

    assert_ok(await(send_numbered(pair, 0, MESSAGE_BYTES, number)));
    assert_int_equal(await_number(receipt), number);
    pair->to_client = receipt.outcome->event.peer;
    run_for(SETTLE_NS);
}

CROWD_TEST(longest_idle_peer_goes_first, 2)
{
    const unsigned order[LIMIT] = {2, 0, 3, 1};
    struct pair pairs[LIMIT];

    server_start(QS_WORKER_OPTIONS(.max_peers = LIMIT));
    struct node *client = client_start();
    for (unsigned i = 0; i < LIMIT; i++)
        pairs[i] = pair_connect(client, crowd.server);
    for (unsigned i = 0; i < LIMIT; i++)
        speak(&pairs[order[i]], i);
    for (unsigned i = 0; i < LIMIT; i++) {
        pair_connect(client, crowd.server);
        assert_int_equal(crowd.departed, i + 1);
        expect_evicted_last(&pairs[order[i]]);
    }
}

CROWD_TEST(evicted_peer_reconnects_with_no_event_on_its_side, 2)
{
    struct pair pairs[2];

    server_start(QS_WORKER_OPTIONS(.max_peers = 1));
    for (unsigned i = 0; i < 2; i++)
        pairs[i] = pair_connect(client_start(), crowd.server);
    for (unsigned turn = 0; turn < 6; turn++) {
        struct pair *pair = &pairs[turn % 2];

        speak(pair, turn);
        assert_int_equal(crowd.departed, turn + 2);
        expect_evicted_last(&pairs[1 - turn % 2]);
        pair_expect_working(pair);
        assert_int_equal(pair->client->peers_down + pair->client->peers_up, 0);
    }
}

CROWD_TEST(kept_peer_is_never_evicted_and_takes_no_place, 2)
{
    server_start(QS_WORKER_OPTIONS(.max_peers = 1));
    struct node *client = client_start();
    struct pair kept = pair_connect(client, crowd.server);

    assert_ok(qs_peer_keep(at(crowd.server), kept.to_client, NULL));
    struct pair passing = pair_connect(client, crowd.server);
    assert_int_equal(crowd.departed, 0);
    pair_connect(client, crowd.server);
    assert_int_equal(crowd.departed, 1);
    expect_evicted_last(&passing);
    pair_expect_working(&kept);
}

CROWD_TEST(grant_pins_its_peer_until_it_ends, 2)
{
    server_start(QS_WORKER_OPTIONS(.max_peers = 1, .flags = QS_EVICT_UNMATCHED));
    struct pair holder = pair_connect(client_start(), crowd.server);
    struct grant grant = grant_start(&holder, SLICE_BYTES);
    struct member newcomer = knock(client_start());

    run_for(3 * LANE_TIMEOUT_NS);
    assert_false(newcomer.connected->done);
    grant_expect_working(&holder, &grant);
    assert_ok(qs_revoke(at(crowd.server), grant.op));
    assert_status(await(grant.ended), QS_REVOKED);
    assert_ok(await(newcomer.connected));
    expect_evicted_last(&holder);
}

CROWD_TEST(frozen_peer_is_evicted_after_the_lane_timeout, 2)
{
    server_start(QS_WORKER_OPTIONS(.max_peers = 1));
    struct pair frozen = pair_connect(client_start(), crowd.server);

    run_for(SETTLE_NS);
    node_freeze(frozen.client, true);
    struct member newcomer = knock(client_start());
    run_for(LANE_TIMEOUT_NS - QS_MS);
    assert_int_equal(crowd.departed, 0);
    assert_false(newcomer.connected->done);
    assert_status(qs_send(at(crowd.server), frozen.to_client, 0, NULL, 0, NULL, NULL), QS_AGAIN);
    run_for(SETTLE_NS);
    expect_evicted_last(&frozen);
    assert_ok(await(newcomer.connected));

    node_freeze(frozen.client, false);
    run_for(SETTLE_NS);
    speak(&frozen, 1);
}
