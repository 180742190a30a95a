/* Who is let in, and what the rest are told. */
#include "rogue.h"

#define OTHER_KEY "a key that only one side holds"
#define STRANGER_LIMIT 1024
#define IDLE_STRANGERS (STRANGER_LIMIT + 40)
#define HANDSHAKE_LIMIT_NS (10 * LANE_TIMEOUT_NS)
#define OTHER_VERSION (WIRE_VERSION + 41)

/* An event's detail lasts until its worker's next poll, so call this straight after await(). */
static void expect_detail(const struct outcome *outcome, const char *text)
{
    if (!strstr(outcome->event.detail, text))
        fail_msg("\"%s\" lacks \"%s\"", outcome->event.detail, text);
}

static void expect_turned_away(struct node *server, unsigned peers, const char *why)
{
    /* A reset can lose the refusal on its way, and then the client tries again. */
    RUN_UNTIL(worker_stats(server).refused_lanes >= 1 && worker_stats(server).lanes == peers);
    assert_true(was_logged(why));
    assert_int_equal(server->peers_up, peers);
    assert_int_equal(server->peers_down, 0);
    assert_int_equal(worker_stats(server).peers, peers);
    assert_int_equal(worker_stats(server).unexpected_count, 0);
}

static void expect_admission(struct node *server, const char *key)
{
    struct pair pair = pair_connect(keyed_node(key), server);

    assert_int_equal(peer_info(server, pair.to_client).transport, stage_transport());
    pair_expect_working(&pair);
}

static void expect_key_refused(const char *client_key, const char *server_key,
                               const char *client_hears, const char *server_logs)
{
    struct node *server = listening_node(server_key);
    struct node *client = keyed_node(client_key);
    struct outcome *sent = outcome_new(0, 0);
    qs_peer peer;
    struct outcome *connected = dial(client, server, &peer);

    assert_ok(qs_send(at(client), peer, 1, "early", 5, &sent->options, NULL));
    assert_status(await(connected), QS_REFUSED);
    expect_detail(connected, client_hears);
    expect_detail(connected, "give both sides the same key file");
    assert_status(await(sent), QS_REFUSED);
    expect_turned_away(server, 0, server_logs);
    expect_admission(server, server_key);
}

SCENARIO(wrong_key_is_refused)
{
    expect_key_refused(OTHER_KEY, SHARED_KEY, "has a different key", "has a different key");
}

SCENARIO(client_with_no_key_is_refused)
{
    expect_key_refused(NULL, SHARED_KEY, "has a key and this side has none",
                       "has no key and this side has one");
}

SCENARIO(server_with_no_key_is_refused)
{
    expect_key_refused(SHARED_KEY, NULL, "has no key and this side has one",
                       "has a key and this side has none");
}

SCENARIO(key_without_the_secret_cannot_join_an_association)
{
    struct node *server = listening_node(SHARED_KEY);
    struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    struct node *rogue = keyed_node(SHARED_KEY);
    struct silence silence = silence_start(rogue, server);

    lane_peer(silence.dialer)->association.id = peer_behind(server, pair.to_client)->association.id;
    silence.dialer->number = UINT32_MAX; /* Newer than the real lane, which it would replace. */
    silence.dialer->transport = silence.dialer->channel->transport;
    worker_touch(at(rogue));
    handshake_start(silence.dialer);
    assert_status(await(silence.connected), QS_REFUSED);
    expect_turned_away(server, 1, "lacks the secret");
    pair_expect_working(&pair);
    assert_int_equal(worker_stats(server).lane_failures, 0);
}

/* Returns the node, which is connecting under that name. */
static struct node *connect_as(const char *name, const struct node *server)
{
    struct node *rogue = keyed_node(SHARED_KEY);
    qs_peer peer;

    listening_offer_name(rogue->worker, name);
    assert_ok(qs_peer_add(at(rogue), server->address, &peer));
    assert_ok(qs_flush(at(rogue), peer, &outcome_new(0, 0)->options, NULL));
    return rogue;
}

SCENARIO(name_that_is_not_plain_text_is_turned_away)
{
    const char *names[] = {"shm://a\nb", "shm://\x80", "shm://a b", "\x7f"};
    struct node *server = listening_node(SHARED_KEY);
    char longest[QS_MAX_NAME_BYTES + 1] = "%s%n";

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t refused = worker_stats(server).refused_lanes;
        struct node *rogue = connect_as(names[i], server);

        RUN_UNTIL(worker_stats(server).refused_lanes > refused + 1);
        node_stop(rogue);
        assert_int_equal(server->peers_up, 0);
    }
    memset(longest + strlen(longest), 'x', QS_MAX_NAME_BYTES - strlen(longest));
    connect_as(longest, server);
    RUN_UNTIL(server->peers_up == 1);
    assert_string_equal(peer_info(server, server->newest_peer).name, longest);
}

static const char *both_versions(void)
{
    static char text[QS_TEXT_BYTES];

    (void)snprintf(text, sizeof(text), "version %d and this side version %d", OTHER_VERSION,
                   WIRE_VERSION);
    return text;
}

SCENARIO(server_names_both_versions)
{
    struct node *server = listening_node(SHARED_KEY);
    struct node *rogue = keyed_node(SHARED_KEY);
    struct silence silence = silence_start(rogue, server);

    say_frame(rogue, silence.dialer,
              &(struct frame){.type = FRAME_HELLO,
                              .payload_size = 16, /* A later version may say more. */
                              .hello = {WIRE_MAGIC, OTHER_VERSION}});
    assert_status(await(silence.connected), QS_INCOMPATIBLE);
    expect_turned_away(server, 0, both_versions());
}

SCENARIO(client_names_both_versions)
{
    struct node *rogue = listening_node(SHARED_KEY);
    struct silence silence = silence_start(keyed_node(SHARED_KEY), rogue);

    say_frame(rogue, silence.acceptor,
              &(struct frame){.type = FRAME_REJECT,
                              .status = QS_INCOMPATIBLE,
                              .reject = {WIRE_MAGIC, OTHER_VERSION}});
    assert_status(await(silence.connected), QS_INCOMPATIBLE);
    expect_detail(silence.connected, both_versions());
}

/* Opens a connection that says nothing, and is not opened again once it is lost. */
static void add_idle_stranger(struct node *rogue, struct node *server)
{
    uint64_t before = server->worker->links->stranger_count + worker_stats(server).refused_lanes;
    qs_peer peer;

    dial(rogue, server, &peer);
    RUN_UNTIL(lane_to(rogue, peer));
    struct lane *lane = lane_to(rogue, peer);
    lane_tap(lane, swallow);
    lane->set->dials = false;
    RUN_UNTIL(server->worker->links->stranger_count + worker_stats(server).refused_lanes > before);
}

SCENARIO(idle_handshakes_lock_nobody_out_and_are_dropped)
{
    struct node *server = listening_node(SHARED_KEY);
    struct node *rogue = keyed_node(NULL);

    for (unsigned i = 0; i < IDLE_STRANGERS; i++)
        add_idle_stranger(rogue, server);
    node_freeze(rogue, true);
    assert_int_equal(server->worker->links->stranger_count, STRANGER_LIMIT);
    assert_true(was_logged("the oldest of 1024 unfinished handshakes"));

    expect_admission(server, SHARED_KEY);
    assert_int_equal(server->worker->links->stranger_count, STRANGER_LIMIT - 1);
    run_for(HANDSHAKE_LIMIT_NS + LANE_TIMEOUT_NS);
    assert_int_equal(worker_stats(server).refused_lanes, IDLE_STRANGERS);
    assert_int_equal(worker_stats(server).lanes, 1);
    assert_int_equal(server->peers_up, 1);
    assert_int_equal(server->peers_down, 0);
    node_kill(rogue);
}

SCENARIO(key_without_the_secret_cannot_end_an_association)
{
    struct node *server = listening_node(SHARED_KEY);
    struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    struct node *rogue = keyed_node(SHARED_KEY);
    qs_peer peer;
    struct outcome *connected = dial(rogue, server, &peer);

    peer_behind(rogue, peer)->identity.previous_association =
        peer_behind(server, pair.to_client)->association.id;
    assert_status(await(connected), QS_REFUSED);
    assert_int_equal(server->peers_down, 0);
    pair_expect_working(&pair);
}

SCENARIO(late_join_does_not_start_an_ended_association_again)
{
    struct node *server = listening_node(SHARED_KEY);
    struct pair pair = pair_connect(keyed_node(SHARED_KEY), server);
    uint64_t ended = peer_behind(server, pair.to_client)->association.id;
    qs_peer peer;

    assert_ok(qs_close(at(pair.client), pair.to_server, &outcome_new(0, 0)->options, NULL));
    RUN_UNTIL(server->peers_down == 1 && worker_stats(server).peers == 0);
    struct outcome *connected = dial(pair.client, server, &peer);

    peer_behind(pair.client, peer)->association.id = ended;
    assert_ok(await(connected));
    assert_true(was_logged("its association has ended"));
    assert_true(peer_behind(pair.client, peer)->association.id != ended);
    RUN_UNTIL(server->peers_up == 2);
    assert_int_equal(worker_stats(server).peers, 1);
}
