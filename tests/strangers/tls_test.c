/* What someone on the path, or a peer, can and cannot do to lanes that have a key. */
#include "tamper.h"
#include "transport/context.h"

#define NEW_KEY "the key that replaces the first"
#define OLD_THEN_NEW SHARED_KEY "\n---\n" NEW_KEY
#define NEW_THEN_OLD NEW_KEY "\n---\n" SHARED_KEY
#define PATTERN 7
#define SAMPLE_BYTES 32
#define RECORD_HEADER_BYTES 5

static qs_privacy privacy_between_hosts(qs_privacy on_tcp)
{
    if (stage_transport() == QS_TRANSPORT_SHM)
        return QS_PRIVACY_LOCAL;
    return stage_transport() == QS_TRANSPORT_TCP ? on_tcp : QS_PRIVACY_CLEAR;
}

static void expect_privacy(const struct pair *pair, qs_privacy on_tcp)
{
    qs_lane_info lane = QS_INIT(qs_lane_info);

    assert_int_equal(peer_info(pair->client, pair->to_server).privacy,
                     privacy_between_hosts(on_tcp));
    assert_int_equal(peer_info(pair->server, pair->to_client).privacy,
                     privacy_between_hosts(on_tcp));
    assert_ok(qs_lane_query(at(pair->client), pair->to_server, 0, &lane));
    assert_int_equal(lane.privacy, privacy_between_hosts(on_tcp));
    pair_expect_working(pair);
    if (stage_transport() != QS_TRANSPORT_TCP)
        return;
    struct tamper *tamper =
        tamper_with(lane_to(pair->client, pair->to_server), DAMAGE_NONE, 0, 0, 0);
    for (size_t size = SAMPLE_BYTES; size < LARGE_BYTES; size *= 100) {
        void *source = scene_alloc(size);
        struct message message = message_start(pair, source, size, PATTERN + (unsigned)size);

        message_expect_intact(&message);
        assert_int_equal(tamper_has_seen(tamper, source, SAMPLE_BYTES), on_tcp == QS_PRIVACY_CLEAR);
    }
}

static struct pair pair_with(qs_encryption client, qs_encryption server)
{
    struct node *listener = listening(node_with_encryption(SHARED_KEY, server));

    return pair_connect(node_with_encryption(SHARED_KEY, client), listener);
}

SCENARIO(tcp_between_hosts_is_encrypted_by_default)
{
    const struct pair pair = pair_with(0, 0);

    expect_privacy(&pair, QS_PRIVACY_ENCRYPTED);
}

SCENARIO(one_end_alone_cannot_turn_encryption_off)
{
    const struct pair pairs[] = {pair_with(QS_ENCRYPTION_OFF, QS_ENCRYPTION_ON),
                                 pair_with(QS_ENCRYPTION_ON, QS_ENCRYPTION_OFF)};

    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        expect_privacy(&pairs[i], QS_PRIVACY_ENCRYPTED);
}

SCENARIO(both_ends_can_turn_encryption_off)
{
    const struct pair pair = pair_with(QS_ENCRYPTION_OFF, QS_ENCRYPTION_OFF);

    expect_privacy(&pair, QS_PRIVACY_CLEAR);
}

SCENARIO(required_encryption_keeps_off_rdma)
{
    for (int is_client = 0; is_client < 2 && stage_transport() == QS_TRANSPORT_RDMA; is_client++) {
        struct node *strict = node_with_encryption(SHARED_KEY, QS_ENCRYPTION_REQUIRED);
        struct node *other = keyed_node(SHARED_KEY);

        assert_status(qs_listen(at(strict), "rdma://0.0.0.0:0", NULL), QS_NO_DEVICE);
        assert_non_null(strstr(qs_last_error(), "encryption is required"));
        node_listen(is_client ? other : strict, "", 1);
        const struct pair pair =
            is_client ? pair_connect(strict, other) : pair_connect(other, strict);
        pair_expect_working(&pair);
        run_for(5 * LANE_TIMEOUT_NS); /* Long enough to try for a better lane. */
        assert_int_equal(peer_info(pair.client, pair.to_server).privacy, QS_PRIVACY_ENCRYPTED);
        assert_int_equal(worker_stats(strict).lanes, 1);
        node_stop(strict);
        node_stop(other);
    }
    assert_status(qs_worker_open(&QS_WORKER_OPTIONS(.encryption = QS_ENCRYPTION_REQUIRED),
                                 &(qs_worker *){NULL}),
                  QS_INVALID);
}

SCENARIO(damage_costs_the_lane_and_the_replay_is_right)
{
    static const size_t places[] = {0, 1, 3, 4, RECORD_HEADER_BYTES, 40, 90, 3000, 20000};
    struct node *server = listening_node(SHARED_KEY);
    const struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    const struct pair pairs[] = {pair, pair_reversed(&pair)};
    void *source = scene_alloc(65 * KIB);

    for (size_t i = 0; stage_transport() == QS_TRANSPORT_TCP && i < 6 * COUNT_OF(places); i++) {
        const struct pair *way = &pairs[i % 2];
        uint64_t failures = worker_stats(pair.client).lane_failures;

        pair_expect_working(&pair);
        struct tamper *tamper =
            tamper_with(lane_to(way->client, way->to_server), DAMAGE_FLIP + i / 2 % 3,
                        places[i / 6] + (i / 2 % 3 == 2), 1 + i, (uint8_t)i);
        struct message message = message_start(way, source, 65 * KIB, (unsigned)i);
        message_expect_intact(&message);
        assert_true(tamper->has_hit);
        assert_int_equal(worker_stats(pair.client).lane_failures, failures + 1);
    }
    assert_int_equal(server->peers_down + pair.client->peers_down, 0);
    assert_int_equal(was_logged("check the path for damage"),
                     stage_transport() == QS_TRANSPORT_TCP);
}

/* The server talks all the while, so the client has no reason to doubt the lane. */
SCENARIO(record_that_claims_to_be_longer_is_found_out_with_no_more_traffic)
{
    struct node *server = listening_node(SHARED_KEY);
    const struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);

    pair_expect_working(&pair);
    run_for(100 * QS_MS);
    if (stage_transport() != QS_TRANSPORT_TCP)
        return;
    struct tamper *tamper = tamper_with(lane_to(pair.client, pair.to_server), DAMAGE_FLIP, 3, 1, 6);
    struct message message = message_start(&pair, scene_alloc(8), 8, PATTERN);
    for (int i = 0; i < 30 && !message.received->done; i++) {
        assert_ok(qs_send(at(server), pair.to_client, ~UINT64_C(0), "", 0,
                          &outcome_new(0, 0)->options, NULL));
        run_for(LANE_TIMEOUT_NS / 10);
    }
    assert_true(tamper->has_hit && message.received->done);
    message_expect_intact(&message);
    assert_int_equal(worker_stats(server).damaged_lanes, 1);
}

SCENARIO(damage_before_tls_does_not_end_an_association)
{
    struct node *server = listening_node(SHARED_KEY);
    const struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);

    /* In HELLO's type, magic, version and key id. */
    for (size_t place = 0; place <= 32; place += place == 16 ? 16 : 8) {
        uint64_t refused = worker_stats(server).refused_lanes;

        at(pair.client);
        lane_fail(lane_to(pair.client, pair.to_server), FAILURE_OF_STATUS(QS_UNREACHABLE));
        RUN_UNTIL(lane_to(pair.client, pair.to_server));
        struct tamper *tamper =
            tamper_with(lane_to(pair.client, pair.to_server), DAMAGE_FLIP, place, 1, 6);
        pair_expect_working(&pair);
        assert_true(tamper->has_hit && worker_stats(server).refused_lanes > refused);
    }
    assert_int_equal(pair.client->peers_down, 0);
}

SCENARIO(long_lived_lane_changes_its_traffic_keys)
{
    struct node *server = listening_node(SHARED_KEY);
    const struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    struct lane *ends[] = {lane_to(pair.client, pair.to_server), lane_to(server, pair.to_client)};

    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        assert_int_equal(ends[i]->tls != NULL, stage_transport() == QS_TRANSPORT_TCP);
        if (!ends[i]->tls)
            continue;
        ends[i]->tls->records = UINT32_MAX - 1;
        pair_expect_working(&pair);
        assert_in_range(ends[i]->tls->records, 1, 10000);
    }
    assert_int_equal(worker_stats(server).lane_failures, 0);
}

static void expect_no_admission(struct node *server, uint64_t refused)
{
    RUN_UNTIL(worker_stats(server).refused_lanes > refused);
    assert_int_equal(server->peers_up, 1);
    assert_int_equal(worker_stats(server).lane_failures, 0);
}

SCENARIO(recorded_client_is_not_admitted)
{
    const size_t hello_size = frame_head_size(FRAME_HELLO) + WIRE_CHOICE_BYTES;
    struct node *server = listening_node(SHARED_KEY);
    struct node *client = keyed_node(SHARED_KEY);
    struct silence real = silence_start(client, server);
    const struct tamper *recording = tamper_with(real.dialer, DAMAGE_NONE, 0, 0, 0);

    silence_break(client, &real);
    assert_ok(await(real.connected));
    real.dialer->transport = real.dialer->channel->transport;
    struct node *rogue = keyed_node(NULL);
    struct silence fake = silence_start(rogue, server);
    node_freeze(rogue, true);
    say_all(rogue, fake.dialer, recording->seen, hello_size);
    RUN_UNTIL(fake.acceptor->tls);
    say_all(rogue, fake.dialer, recording->seen + hello_size, recording->passed - hello_size);
    expect_no_admission(server, 0);
    assert_true(was_logged("TLS with"));
    node_kill(rogue);
}

SCENARIO(recorded_server_is_not_believed)
{
    struct node *server = listening_node(SHARED_KEY);
    struct node *client = keyed_node(SHARED_KEY);
    struct silence real = silence_start(client, server);
    const struct tamper *recording = tamper_with(real.acceptor, DAMAGE_NONE, 0, 0, 0);
    const size_t proceed_size = frame_head_size(FRAME_PROCEED);

    real.dialer->transport = real.dialer->channel->transport;
    silence_break(client, &real);
    assert_ok(await(real.connected));
    real.acceptor->transport = real.acceptor->channel->transport;
    struct node *rogue = listening_node(NULL);
    struct silence fake = silence_start(client, rogue);
    node_freeze(rogue, true);
    say_all(rogue, fake.acceptor, recording->seen, proceed_size);
    RUN_UNTIL(fake.dialer->tls);
    say_all(rogue, fake.acceptor, recording->seen + proceed_size, recording->passed - proceed_size);
    RUN_UNTIL(worker_stats(client).damaged_lanes == 1);
    assert_false(fake.connected->done);
    node_kill(rogue);
}

/* The key's id is public, so anyone gets as far as TLS. */
SCENARIO(join_in_the_clear_behind_hello_is_not_admitted)
{
    struct node *server = listening_node(SHARED_KEY);
    uint8_t bytes[2 * FRAME_MAX_HEAD_BYTES];

    pair_connect(keyed_node(SHARED_KEY), server);
    struct node *rogue = keyed_node(NULL);
    struct silence fake = silence_start(rogue, server);
    uint8_t *end = frame_encode(
        &(struct frame){FRAME_HELLO, .hello = {WIRE_MAGIC, WIRE_VERSION, 1,
                                               server->worker->links->keys.held[0].id}},
        bytes);
    end = frame_encode(
        &(struct frame){FRAME_JOIN, .join = {.association = 5, .worker = 6, .lane = 1}}, end);
    node_freeze(rogue, true);
    at(server);
    server->worker->transports->handlers.input(fake.acceptor->channel, bytes,
                                               (size_t)(end - bytes));
    expect_no_admission(server, 0);
    node_kill(rogue);
}

/* A lane's name comes from the nonces, and a fence that named the wrong lane would stop nothing. */
SCENARIO(changed_nonce_or_choice_fails_the_handshake)
{
    const size_t hello_places[] = {FRAME_HEADER_BYTES + 16, frame_head_size(FRAME_HELLO)};
    struct node *server = listening_node(SHARED_KEY);

    for (size_t i = 0; i <= COUNT_OF(hello_places); i++) {
        struct node *client = keyed_node(SHARED_KEY);
        struct silence silence = silence_start(client, server);

        silence.dialer->transport = silence.dialer->channel->transport;
        if (i < COUNT_OF(hello_places))
            tamper_with(silence.dialer, DAMAGE_FLIP, hello_places[i], 1, 1);
        else
            tamper_with(silence.acceptor, DAMAGE_FLIP, FRAME_HEADER_BYTES, 1, 1);
        silence_break(client, &silence);
        assert_ok(await(silence.connected));
        assert_int_equal(worker_stats(server).damaged_lanes, i + 1);
        node_stop(client);
    }
}

static void set_key(struct node *node, const char *key)
{
    assert_ok(qs_worker_set_key(at(node), key, strlen(key)));
}

SCENARIO(key_is_replaced_in_three_steps_and_the_old_one_is_then_out)
{
    const char *steps[] = {OLD_THEN_NEW, NEW_THEN_OLD, NEW_KEY};
    struct node *server = listening_node(SHARED_KEY);
    const struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    const struct pair forgotten = pair_connect(keyed_node(SHARED_KEY), server);
    void *source = scene_alloc(LARGE_BYTES);

    for (size_t i = 0; i < 2 * COUNT_OF(steps); i++) {
        struct message message = message_start(&pair, source, LARGE_BYTES, (unsigned)i);

        run_for(20 * QS_US);
        set_key(i % 2 ? pair.client : server, steps[i / 2]);
        message_expect_intact(&message);
    }
    assert_true(was_logged("has an old key"));
    assert_int_equal(pair.client->peers_down, 0);
    RUN_UNTIL(forgotten.client->peers_down == 1);
    assert_true(worker_stats(server).refused_keys > 0);

    assert_status(qs_worker_set_key(at(server), "short", 5), QS_INVALID);
    const struct pair later = pair_connect(keyed_node(NEW_THEN_OLD), server);
    pair_expect_working(&later);
}

SCENARIO(flood_of_one_kind_of_line_is_bounded_and_hides_no_other)
{
    struct node *server = listening_node(SHARED_KEY);
    qs_peer peer;

    for (int i = 0; i < 1000; i++)
        qs_log(at(server), QS_LOG_WARNING, i < 21 ? "a flood" : "its end");
    assert_status(await(dial(keyed_node(NEW_KEY), server, &peer)), QS_REFUSED);
    assert_true(was_logged("key refused") && !was_logged("its end"));
    RUN_UNTIL(was_logged("left out 980 lines like this one: a flood"));
    qs_log(at(server), QS_LOG_WARNING, "a later\nline");
    assert_true(was_logged("a later?line"));
}
