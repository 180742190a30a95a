/* A peer's life: connecting, closing, dying and coming back. */
#include "contract.h"

static void query_step(void *argument)
{
    assert_status(qs_peer_query(worker, partner, argument), QS_OK);
}

static qs_peer_info partner_info(struct side *side)
{
    qs_peer_info info = {.struct_size = sizeof info};
    RUN(side, query_step, &info);
    return info;
}

static void keep_step(void *user)
{
    assert_status(qs_peer_keep(worker, partner, *(void **)user), QS_OK);
}

BASIC_TEST(connected_peer_reports_its_transport_and_traffic)
{
    connect_pair();
    round_trip();

    qs_peer_info info = partner_info(client);
    assert_int_equal(info.state, QS_PEER_STATE_UP);
    assert_int_equal(info.transport, variant.transport);
    assert_int_equal(info.lanes, 1);
    assert_true(info.messages_sent == 1 && info.messages_received == 1);
    assert_int_equal(partner_info(server).transport, variant.transport);
}

BASIC_TEST(connect_waits_for_a_server_that_starts_later_and_takes_operations_meanwhile)
{
    open_server(QS_WORKER_OPTIONS());
    close_worker(server);
    open_worker(client, QS_WORKER_OPTIONS());
    struct op connect = start_connect(client, 0);
    struct op send = start_send(new_buffer(client, HEAP, 100, PAYLOAD), .peer = connect.peer);
    expect(start_flush(nothing(client), .peer = connect.peer, .timeout_ns = SHORT_NS),
           QS_TIMED_OUT);
    assert_true(is_pending(connect));

    reopen_server();
    struct buffer destination = new_buffer(server, HEAP, 100, CANARY);
    expect(start_recv(destination, .peer = QS_ANY_PEER), QS_OK);
    assert_true(holds(destination, PAYLOAD));
    expect(connect, QS_OK);
    expect(send, QS_OK);
}

/* Ends one connect by its deadline and one by a cancel. Each takes its peer's operations along. */
static void abandon_connects(void)
{
    open_worker(client, QS_WORKER_OPTIONS());
    struct op cancelled = start_connect(client, QS_FOREVER);
    struct op send = start_send(nothing(client), .peer = cancelled.peer);

    expect(start_connect(client, 2 * SHORT_NS), QS_TIMED_OUT);
    assert_status(cancel(cancelled), QS_OK);
    expect(cancelled, QS_CANCELLED);
    assert_int_equal(await(send).event.effect, QS_EFFECT_NONE);
    start_send(nothing(client), .peer = cancelled.peer, .refusal = QS_STALE);
    assert_int_equal(stats(client).peers, 0);
}

BASIC_TEST(connect_to_nobody_ends_by_deadline_or_cancel)
{
    open_server(QS_WORKER_OPTIONS());
    close_worker(server);
    abandon_connects();
}

BASIC_TEST(connect_to_a_frozen_server_ends_by_deadline_or_cancel)
{
    open_server(QS_WORKER_OPTIONS());
    freeze(server);
    abandon_connects();

    thaw(server);
    expect(start_connect(client, 0), QS_OK);
}

BASIC_TEST(only_a_peer_with_the_same_key_is_admitted)
{
    static const char key[] = "a key that the two sides share";
    static const char other[] = "a key that nobody else has got";

    open_server(QS_WORKER_OPTIONS(.key = key, .key_size = sizeof key));
    open_worker(client, QS_WORKER_OPTIONS(.key = other, .key_size = sizeof other));
    expect(start_connect(client, 0), QS_REFUSED);
    close_worker(client);
    open_worker(client, QS_WORKER_OPTIONS(.key_file = ""));
    expect(start_connect(client, 0), QS_REFUSED);
    close_worker(client);
    assert_int_equal(stats(server).peers, 0);

    join(client, QS_WORKER_OPTIONS(.key = key, .key_size = sizeof key));
    round_trip();
}

TEST(graceful_close_lets_transfers_finish_and_completes_last)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op unmatched = start_recv(nothing(client));
    struct op grant = start_grant(source);
    struct op send = start_send(source, .tag = 1);
    start_send(part(source, 5, 100), .tag = 2);

    struct op close = start_close(nothing(client));
    start_send(nothing(client), .refusal = QS_STALE);
    start_close(nothing(client), .refusal = QS_STALE);
    expect(unmatched, QS_CLOSED);
    expect(grant, QS_CLOSED);
    assert_true(is_pending(close));

    expect(start_recv(destination, .tag = 1), QS_OK);
    assert_true(holds(destination, PAYLOAD));
    expect(send, QS_OK);
    assert_int_equal(expect(close, QS_OK).unconfirmed, 0);
    assert_true(await(send).rank < await(close).rank);

    /* A message that had arrived outlives the association, and the peer goes with it. */
    assert_status(await_notice(server, QS_EVENT_PEER_DOWN).event.status, QS_PEER_CLOSED);
    start_send(nothing(server), .refusal = QS_PEER_CLOSED);
    expect(start_recv(destination, .tag = 2), QS_OK);
    assert_true(holds(part(destination, 0, 100), PAYLOAD + 5));
    await_stat(server, peers, 0, 0);
}

/* Closes a frozen peer with one send accepted and one waiting. */
static void close_frozen_peer(uint32_t flags, uint64_t timeout_ns, qs_status expected)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct op receive = start_recv(new_buffer(server, POOL, large_size(), CANARY), .tag = 2);
    freeze(server);
    expect(start_send(part(source, 0, 8), .tag = 1), QS_OK);
    struct op send = start_send(source, .tag = 2);

    struct op close = start_close(nothing(client), .flags = flags, .timeout_ns = timeout_ns);
    if (expected == QS_CANCELLED) {
        assert_status(cancel(close), QS_OK);
    }
    assert_int_equal(expect(close, expected).unconfirmed, 1);
    expect(send, QS_CLOSED);
    assert_true(await(send).rank < await(close).rank);
    assert_int_equal(stats(client).peers, 0);
    fill(source, OTHER_PAYLOAD);

    thaw(server);
    cancel(receive);
    assert_true(await(receive).event.status < QS_OK);
}

TEST(forced_close_needs_no_help_from_the_peer)
{
    close_frozen_peer(QS_FORCE, QS_FOREVER, QS_OK);
}

TEST(graceful_close_of_a_frozen_peer_ends_at_its_deadline)
{
    close_frozen_peer(0, SHORT_NS, QS_TIMED_OUT);
}

TEST(graceful_close_of_a_frozen_peer_is_hurried_by_a_cancel)
{
    close_frozen_peer(0, QS_FOREVER, QS_CANCELLED);
}

TEST(close_ends_the_other_sides_operations_before_it_reports_the_peer_down)
{
    void *user = server_address;

    connect_pair();
    RUN(server, keep_step, &user);
    struct buffer buffer = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op from_anyone = start_recv(nothing(server), .peer = QS_ANY_PEER);
    struct op ops[] = {start_recv(nothing(server)), start_grant(buffer), start_send(buffer)};

    expect(start_close(nothing(client)), QS_OK);
    struct outcome down = await_notice(server, QS_EVENT_PEER_DOWN);
    assert_status(down.event.status, QS_PEER_CLOSED);
    assert_ptr_equal(down.event.user, user);
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        expect(ops[i], QS_PEER_CLOSED);
        assert_true(await(ops[i]).rank < down.rank);
    }
    assert_int_equal(partner_info(server).state, QS_PEER_STATE_DOWN);
    assert_status(cancel(from_anyone), QS_OK);
    expect(from_anyone, QS_CANCELLED);
}

/* Kills the server with one of the client's sends accepted but not confirmed. */
static void kill_server_with_a_message_in_flight(void)
{
    freeze(server);
    expect(start_send(nothing(client), .tag = 1), QS_OK);
    kill_side(server);
}

static void expect_peer_down(qs_status status)
{
    qs_event down = await_notice(client, QS_EVENT_PEER_DOWN).event;

    assert_status(down.status, status);
    assert_int_equal(down.unconfirmed, 1);
}

BASIC_TEST(dead_peer_is_reported_with_its_unconfirmed_sends_after_the_peer_timeout)
{
    connect_pair(.peer_timeout_ns = 2 * SHORT_NS);
    struct op receive = start_recv(nothing(client), .timeout_ns = QS_FOREVER);

    kill_server_with_a_message_in_flight();
    expect(receive, QS_UNREACHABLE);
    expect_peer_down(QS_UNREACHABLE);
}

TEST(restarted_peer_is_reported_and_gets_nothing_from_the_old_association)
{
    connect_pair();
    struct buffer local = new_buffer(client, POOL, 100, CANARY);
    qs_remote old = lend(new_buffer(server, POOL, 100, PAYLOAD));
    struct op receive = start_recv(nothing(client), .timeout_ns = QS_FOREVER);

    kill_server_with_a_message_in_flight();
    reopen_server();
    expect(receive, restart_status());
    expect_peer_down(restart_status());

    start_send(nothing(client), .tag = 2);
    struct op first = start_recv(nothing(server), .peer = QS_ANY_PEER, .tag_ignore = UINT64_MAX);
    qs_event message = expect(first, QS_OK);
    assert_int_equal(message.tag, 2);
    await_notice(client, QS_EVENT_PEER_UP);

    struct op grant =
        start_grant(new_buffer(server, POOL, 100, OTHER_PAYLOAD), .peer = message.peer);
    assert_true(await(start_read(local, .remote = old)).event.status < QS_OK);
    assert_true(holds(local, CANARY));
    take_back(grant);
}
