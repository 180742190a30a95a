/* Several workers of one process that serve one address, on each transport. */
#include "scene.h"
#include "wire/address.h"
#include "wire/frame.h"

#define MEMBERS 3
/* More than the 16 that watch for connections. */
#define MANY_MEMBERS 18
#define TAG 9
#define KEY "the key of the whole server"

enum way {
    BY_TCP,
    BY_SHM,
    BY_RDMA,
    BY_BEST,
    WAYS
};

static const char *const addresses[WAYS] = {"tcp://10.0.0.1:7471", "shm://shared",
                                            "rdma://10.0.0.1:7471", "0.0.0.0:7471"};

struct server {
    unsigned count;
    struct node *members[MANY_MEMBERS];
    qs_worker *workers[MANY_MEMBERS];
    char address[QS_ADDRESS_BYTES];
};

#define ON_EACH_WAY(name)                                                                          \
    static void name(enum way way);                                                                \
    SCENARIO(name##_on_tcp)                                                                        \
    {                                                                                              \
        name(BY_TCP);                                                                              \
    }                                                                                              \
    SCENARIO(name##_on_shm)                                                                        \
    {                                                                                              \
        scene_use_one_host();                                                                      \
        name(BY_SHM);                                                                              \
    }                                                                                              \
    SCENARIO(name##_on_rdma)                                                                       \
    {                                                                                              \
        name(BY_RDMA);                                                                             \
    }                                                                                              \
    SCENARIO(name##_on_the_best)                                                                   \
    {                                                                                              \
        name(BY_BEST);                                                                             \
    }                                                                                              \
    static void name(enum way way)

static struct server *server_open(unsigned count, const char *key)
{
    struct server *server = scene_alloc(sizeof(*server));

    for (; server->count < count; server->count++) {
        server->members[server->count] = node_start_with(server->members[0], key);
        server->workers[server->count] = server->members[server->count]->worker;
    }
    return server;
}

static qs_status server_listen(struct server *server, const char *address)
{
    at(server->members[0]);
    return qs_listen_shared(server->workers, server->count, address, NULL, server->address);
}

static struct server *server_start(enum way way, unsigned count)
{
    struct server *server = server_open(count, NULL);

    assert_ok(server_listen(server, addresses[way]));
    return server;
}

static struct outcome *dial(struct node *client, const struct server *server, uint32_t number,
                            uint64_t timeout_ns, qs_peer *peer)
{
    struct outcome *connected = outcome_new(timeout_ns, 0);

    assert_ok(
        qs_connect_worker(at(client), server->address, number, &connected->options, peer, NULL));
    return connected;
}

static struct pair pick(struct node *client, const struct server *server, uint32_t number)
{
    struct pair pair = {client, server->members[number % server->count]};
    unsigned peers_before = pair.server->peers_up;

    assert_ok(await(dial(client, server, number, 0, &pair.to_server)));
    RUN_UNTIL(pair.server->peers_up > peers_before);
    pair.to_client = pair.server->newest_peer;
    return pair;
}

static void expect_working(const struct pair *pair)
{
    const struct message message = message_start(pair, scene_alloc(100), 100, 1);

    message_expect_intact(&message);
}

/* Sends a message, and returns the number of the member that gets it. */
static unsigned member_reached(struct node *client, qs_peer peer, const struct server *server)
{
    uint64_t before[MANY_MEMBERS] = {0};

    for (unsigned i = 0; i < server->count; i++)
        before[i] =
            server->members[i]->process ? worker_stats(server->members[i]).unexpected_count : 0;
    struct outcome *sent = outcome_new(0, 0);
    assert_ok(qs_send(at(client), peer, TAG, "x", 1, &sent->options, NULL));
    assert_ok(await(sent));
    struct outcome *flushed = outcome_new(0, 0);
    assert_ok(qs_flush(at(client), peer, &flushed->options, NULL));
    assert_ok(await(flushed));
    unsigned number = 0;
    while (!server->members[number]->process ||
           worker_stats(server->members[number]).unexpected_count == before[number])
        assert_true(++number < server->count);
    return number;
}

static qs_peer connect_to_any(struct node *client, const struct server *server)
{
    struct outcome *connected = outcome_new(0, 0);
    qs_peer peer;

    assert_ok(qs_connect(at(client), server->address, &connected->options, &peer, NULL));
    assert_ok(await(connected));
    return peer;
}

static void expect_text(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

ON_EACH_WAY(client_reaches_the_worker_that_it_picks)
{
    struct server *server = server_start(way, MEMBERS);
    struct node *client = node_start(0);
    const uint32_t numbers[] = {2, 1, 4, UINT32_MAX};

    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct pair pair = pick(client, server, numbers[i]);

        expect_working(&pair);
        if (way == BY_BEST)
            assert_int_equal(peer_info(client, pair.to_server).transport, QS_TRANSPORT_RDMA);
    }
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_int_equal(server->members[i]->peers_up, i == 1 ? 2 : 1);
}

SCENARIO(any_number_reaches_a_worker_that_listens_alone)
{
    struct server *server = server_start(BY_BEST, 1);
    struct pair pair = pick(node_start(0), server, 77);

    expect_working(&pair);
}

ON_EACH_WAY(clients_spread_and_each_keeps_to_one_worker)
{
    struct server *server = server_start(way, 2);
    unsigned clients[2] = {0};

    for (unsigned tries = 0; clients[0] == 0 || clients[1] == 0; tries++) {
        struct node *client = node_start(0);
        unsigned first = member_reached(client, connect_to_any(client, server), server);

        assert_int_equal(member_reached(client, connect_to_any(client, server), server), first);
        clients[first]++;
        node_stop(client);
        assert_true(tries < 24);
    }
}

/* A lane on shared memory cannot be cut from outside, but ends when its worker lacks memory. */
static void lose_lane(const struct pair *pair, enum way way)
{
    static const char bytes[100];

    if (way == BY_SHM) {
        sim_process_set_failure_odds(pair->server->process, 1);
        assert_ok(qs_inject(at(pair->client), pair->to_server, TAG, bytes, sizeof(bytes), NULL));
        RUN_UNTIL(worker_stats(pair->server).lane_failures > 0);
        sim_process_set_failure_odds(pair->server->process, 0);
    } else {
        pair_cut(pair, 0, true);
        assert_ok(qs_inject(at(pair->client), pair->to_server, TAG, bytes, sizeof(bytes), NULL));
    }
    RUN_UNTIL(worker_stats(pair->client).lane_failures > 0);
    pair_cut(pair, 0, false);
}

ON_EACH_WAY(lost_lane_comes_back_to_the_same_worker)
{
    struct server *server = server_start(way, MEMBERS);
    struct pair pair = pick(node_start(0), server, 2);

    lose_lane(&pair, way);
    expect_working(&pair);
    assert_int_equal(pair.client->peers_down, 0);
    for (unsigned i = 0; i < MEMBERS; i++)
        assert_int_equal(server->members[i]->peers_up, i == 2);
}

SCENARIO(wide_lanes_reach_the_same_worker_through_every_port)
{
    struct server *server = server_start(BY_BEST, MEMBERS);
    struct pair pair = pick(node_start(0), server, 1);
    void *source = pool_buffer(pair.client, LARGE_BYTES);
    const struct message message = message_start(&pair, source, LARGE_BYTES, 3);

    message_expect_intact(&message);
    RUN_UNTIL(peer_info(pair.server, pair.to_client).lanes == SIM_LINKS);
    assert_int_equal(worker_stats(server->members[0]).lanes, 0);
    assert_int_equal(worker_stats(server->members[2]).lanes, 0);
}

ON_EACH_WAY(blocked_workers_hold_up_only_their_own_clients)
{
    struct server *server = server_start(way, MEMBERS);
    struct node *client = node_start(0);
    qs_peer peer;

    server->members[0]->frozen = server->members[1]->frozen = true;
    struct outcome *held_up = dial(client, server, 0, 0, &peer);
    struct pair pair = pick(client, server, 2);
    expect_working(&pair);
    assert_false(held_up->done);
    server->members[0]->frozen = false;
    assert_ok(await(held_up));
}

/* If scouts were answered for it, or by another, the lane would be condemned. */
SCENARIO(blocked_worker_keeps_its_lane_however_many_scouts_come)
{
    struct server *server = server_start(BY_TCP, MANY_MEMBERS);
    struct pair pair = pick(node_start(0), server, 1);
    qs_peer peer;

    pair.server->frozen = true;
    for (unsigned i = 0; i < 1024 / MANY_MEMBERS - 1; i++)
        dial(pair.client, server, 1, 10 * QS_MS, &peer);
    RUN_UNTIL(qs_inject(at(pair.client), pair.to_server, TAG, "x", 1, NULL) == QS_OK);
    run_for(60 * QS_SECOND);
    uint64_t scouts_refused = 0;
    for (unsigned i = 0; i < MANY_MEMBERS; i++)
        scouts_refused += worker_stats(server->members[i]).refused_lanes;
    assert_true(scouts_refused > 0);
    assert_int_equal(worker_stats(pair.client).lane_failures, 0);
    pair.server->frozen = false;
    expect_working(&pair);
}

static void connections_that_wait_for_a_worker_are_bounded(enum way way)
{
    struct server *server = server_start(way, MANY_MEMBERS);
    struct node *client = node_start(4);
    qs_peer peers[1024 / MANY_MEMBERS];
    qs_peer late;

    for (unsigned i = 1; i < MANY_MEMBERS; i++)
        server->members[i]->frozen = true;
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        dial(client, server, 1, 100 * QS_MS, &peers[i]);
    run_for(200 * QS_MS);
    assert_int_equal(worker_stats(server->members[0]).refused_lanes, 0);
    struct outcome *connected = dial(client, server, 1, 0, &late);
    RUN_UNTIL(peer_info(client, late).last_failure[0]);
    expect_text(peer_info(client, late).last_failure, "has no room");
    assert_false(peer_info(client, late).refusing);
    assert_true(worker_stats(server->members[0]).refused_lanes > 0);

    struct pair other = pick(client, server, 0);
    expect_working(&other);
    server->members[1]->frozen = false;
    assert_ok(await(connected));
}

SCENARIO(connections_that_wait_for_a_worker_are_bounded_on_tcp)
{
    connections_that_wait_for_a_worker_are_bounded(BY_TCP);
}

SCENARIO(connections_that_wait_for_a_worker_are_bounded_on_rdma)
{
    connections_that_wait_for_a_worker_are_bounded(BY_RDMA);
}

ON_EACH_WAY(workers_close_in_any_order)
{
    struct server *server = server_start(way, MEMBERS);
    struct node *client = node_start(0);
    qs_peer any = connect_to_any(client, server);
    unsigned first = member_reached(client, any, server);
    unsigned next = (first + 1) % MEMBERS;
    unsigned last = (first + 2) % MEMBERS;
    struct pair bystander = pick(client, server, last);
    qs_peer picked;

    /* It closes with a connection in its queue. */
    server->members[first]->frozen = true;
    struct outcome *refused = dial(client, server, first, QS_SECOND, &picked);
    run_for(100 * QS_MS);
    assert_false(peer_info(client, picked).refusing);
    node_stop(server->members[first]);
    RUN_UNTIL(strstr(peer_info(client, picked).last_failure, "the chosen worker"));
    assert_true(peer_info(client, picked).refusing);
    assert_status(await(refused), QS_TIMED_OUT);

    RUN_UNTIL(client->peers_down == 1);
    assert_int_equal(member_reached(client, any, server), next);
    node_stop(server->members[next]);
    expect_working(&bystander);
    bystander = pick(client, server, last);
    expect_working(&bystander);

    struct node *successor = node_start_with(server->members[last], NULL);
    assert_status(qs_listen(at(successor), addresses[way], NULL), QS_ADDRESS_IN_USE);
    node_stop(server->members[last]);
    assert_ok(qs_listen(at(successor), addresses[way], NULL));
}

SCENARIO(last_workers_still_accept_when_all_that_watched_have_closed)
{
    struct server *server = server_start(BY_TCP, MANY_MEMBERS);

    for (unsigned i = 0; i < MANY_MEMBERS - 1; i++)
        node_stop(server->members[i]);
    struct pair pair = pick(node_start(0), server, MANY_MEMBERS - 1);
    expect_working(&pair);
}

ON_EACH_WAY(each_worker_checks_the_key)
{
    struct server *server = server_open(MEMBERS, KEY);
    const char *const wrong_keys[] = {NULL, "the key of some other server"};
    qs_peer peer;

    assert_ok(server_listen(server, addresses[way]));
    for (size_t i = 0; i < COUNT_OF(wrong_keys); i++)
        assert_status(await(dial(node_start_with(NULL, wrong_keys[i]), server, 1, 0, &peer)),
                      QS_REFUSED);
    assert_true(worker_stats(server->members[1]).refused_lanes >= COUNT_OF(wrong_keys));
    assert_int_equal(server->members[1]->peers_up, 0);
    struct pair pair = pick(node_start_with(NULL, KEY), server, 1);
    expect_working(&pair);
}

/* Sends the bytes on a new connection, and waits until the server has closed that. */
static void expect_turned_away(struct node *stranger, const uint8_t *bytes, size_t size)
{
    union ip_address ip = sim_address(0, 0);
    uint8_t answer[64];

    ip_set_port(&ip, 7471);
    at(stranger);
    int fd = os_tcp_connect(&ip);
    run_for(QS_MS);
    at(stranger);
    for (size_t sent = 0; sent < size;) {
        ssize_t more = os_send(fd, &(struct iovec){(void *)(bytes + sent), size - sent}, 1);

        assert_true(more > 0);
        sent += (size_t)more;
    }
    for (ssize_t got = 1; got > 0;
         got = os_receive(fd, &(struct iovec){answer, sizeof(answer)}, 1)) {
        RUN_UNTIL(sim_fd_is_readable(fd));
        at(stranger);
    }
    os_socket_close(fd);
}

SCENARIO(strangers_that_stay_silent_or_speak_out_of_turn_are_turned_away)
{
    struct server *server = server_start(BY_TCP, 2);
    struct node *stranger = node_start(0);
    const struct frame hello = {FRAME_HELLO, .hello = {WIRE_MAGIC, WIRE_VERSION}};
    const struct frame other_version = {FRAME_HELLO, .hello = {WIRE_MAGIC, WIRE_VERSION + 1}};
    size_t size = frame_head_size(FRAME_HELLO);
    uint8_t bytes[2 * FRAME_MAX_HEAD_BYTES];

    frame_encode(&hello, frame_encode(&hello, bytes));
    expect_turned_away(stranger, bytes, 0);
    expect_turned_away(stranger, bytes, size + 3);
    expect_turned_away(stranger, bytes, 2 * size);
    frame_encode(&other_version, bytes);
    expect_turned_away(stranger, bytes, size);
    assert_int_equal(worker_stats(server->members[0]).refused_lanes +
                         worker_stats(server->members[1]).refused_lanes,
                     4);
    struct pair pair = pick(stranger, server, 1);
    expect_working(&pair);
}

SCENARIO(shared_listener_outlives_a_device_that_goes_while_a_request_waits)
{
    struct server *server = server_start(BY_RDMA, MEMBERS);
    struct node *client = node_start(0);
    qs_peer peer;

    server->members[1]->frozen = true;
    struct outcome *connected = dial(client, server, 1, 0, &peer);
    run_for(10 * QS_MS);
    sim_nic_remove(0, 0);
    run_for(10 * QS_MS);
    server->members[1]->frozen = false;
    RUN_UNTIL(worker_stats(server->members[1]).refused_lanes == 1);
    sim_nic_restore(0, 0);
    assert_ok(await(connected));
    RUN_UNTIL(server->members[1]->peers_up == 1);
}

SCENARIO(shared_list_is_the_name_of_the_first_worker_alone)
{
    struct server *server = server_start(BY_TCP, MEMBERS);
    struct node *other = node_start(0);
    qs_peer peer;

    node_listen(other, "tcp://", 1);
    assert_ok(qs_peer_add(at(server->members[1]), other->address, &peer));
    assert_ok(
        qs_send(at(server->members[1]), peer, TAG, "x", 1, &outcome_new(0, 0)->options, NULL));
    RUN_UNTIL(other->peers_up == 1);
    assert_string_equal(peer_info(other, other->newest_peer).name, "");

    assert_ok(qs_peer_add(at(other), server->address, &peer));
    assert_int_equal(member_reached(other, peer, server), 0);
    assert_ok(qs_peer_add(at(server->members[0]), other->address, &peer));
    assert_int_equal(peer.id, server->members[0]->newest_peer.id);
}

SCENARIO(bad_lists_of_workers_are_refused)
{
    struct server *server = server_open(2, KEY);
    qs_worker *workers[] = {server->workers[0], server->workers[1], NULL};
    const char *address = addresses[BY_TCP];

    at(server->members[0]);
    assert_status(qs_listen_shared(NULL, 2, address, NULL, NULL), QS_INVALID);
    assert_status(qs_listen_shared(workers, 0, address, NULL, NULL), QS_INVALID);
    assert_status(qs_listen_shared(workers, QS_MAX_SHARING_WORKERS + 1, address, NULL, NULL),
                  QS_INVALID);
    expect_text(qs_last_error(), "give from 1 to 256");
    assert_status(qs_listen_shared(workers, 3, address, NULL, NULL), QS_INVALID);
    expect_text(qs_last_error(), "worker 2 of the list is NULL");
    workers[2] = workers[0];
    assert_status(qs_listen_shared(workers, 3, address, NULL, NULL), QS_INVALID);
    expect_text(qs_last_error(), "workers 0 and 2 are the same");
    assert_status(qs_listen_shared(workers, 2, "no address", NULL, NULL), QS_BAD_ADDRESS);

    assert_ok(qs_worker_open(NULL, &workers[2]));
    assert_status(qs_listen_shared(workers, 3, address, NULL, NULL), QS_REFUSED);
    expect_text(qs_last_error(), "set a shared key");
    qs_worker_stop(workers[2]);
    assert_status(qs_listen_shared(workers, 3, address, NULL, NULL), QS_CLOSED);
    assert_ok(qs_worker_close(workers[2]));
    assert_ok(server_listen(server, address));
}

/* The scene checks that nothing is leaked. */
ON_EACH_WAY(sharing_survives_calls_that_fail)
{
    struct server *server = server_open(MEMBERS, NULL);
    struct sim_process *process = server->members[0]->process;
    struct node *client = node_start(0);
    unsigned odds = 1;
    qs_peer peer;

    do
        sim_process_set_failure_odds(process, odds++);
    while (server_listen(server, addresses[way]) != QS_OK);
    assert_true(odds > 2);
    sim_process_set_failure_odds(process, 6);
    struct outcome *connected = dial(client, server, 1, 0, &peer);
    for (uint32_t number = 0; number < MEMBERS; number++)
        dial(client, server, number, 0, &(qs_peer){0});
    run_for(20 * QS_MS);
    sim_process_set_failure_odds(process, 0);
    assert_ok(await(connected));
    RUN_UNTIL(server->members[1]->peers_up >= 2);
}
