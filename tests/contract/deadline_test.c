/* Deadlines and cancels at every stage, with a peer that is healthy, frozen or dead. */
#include "contract.h"

BASIC_TEST(abandoned_receive_and_probe_take_no_later_message)
{
    connect_pair();
    struct buffer abandoned = new_buffer(server, POOL, 100, CANARY);
    struct buffer destination = new_buffer(server, POOL, 100, CANARY);
    struct op cancelled = start_recv(abandoned, .timeout_ns = QS_FOREVER);
    struct op probe = start_probe(nothing(server), .flags = QS_CLAIM, .timeout_ns = SHORT_NS);

    assert_status(cancel(cancelled), QS_OK);
    assert_int_equal(expect(cancelled, QS_CANCELLED).effect, QS_EFFECT_NONE);
    assert_int_equal(expect(start_recv(abandoned, .timeout_ns = SHORT_NS), QS_TIMED_OUT).effect,
                     QS_EFFECT_NONE);
    expect(probe, QS_TIMED_OUT);

    start_send(new_buffer(client, POOL, 100, PAYLOAD));
    expect(start_recv(destination), QS_OK);
    assert_true(holds(destination, PAYLOAD));
    assert_true(holds(abandoned, CANARY));
    assert_int_equal(stats(server).timed_out, 2);
    assert_int_equal(stats(server).cancelled, 1);
}

BASIC_TEST(workers_timeout_applies_to_operations_that_set_none)
{
    open_worker(client, QS_WORKER_OPTIONS(.timeout_ns = SHORT_NS));
    struct op unlimited =
        start_recv(nothing(client), .peer = QS_ANY_PEER, .timeout_ns = QS_FOREVER);
    struct op limited = start_recv(nothing(client), .peer = QS_ANY_PEER);

    expect(limited, QS_TIMED_OUT);
    assert_true(await(limited).elapsed_ns >= SHORT_NS);
    assert_status(cancel(unlimited), QS_OK);
    expect(unlimited, QS_CANCELLED);
}

TEST(cancelled_large_send_reaches_no_later_receive)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op send = start_send(source);
    expect(start_probe(nothing(server)), QS_OK);

    assert_status(cancel(send), QS_OK);
    expect(send, QS_CANCELLED);
    round_trip();
    expect(start_recv(destination, .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    assert_true(holds(destination, CANARY));

    fill(source, OTHER_PAYLOAD);
    send = start_send(source);
    expect(start_recv(destination), QS_OK);
    expect(send, QS_OK);
    assert_true(holds(destination, OTHER_PAYLOAD));
}

TEST(reused_source_of_a_cancelled_send_never_arrives_as_a_success)
{
    connect_pair();
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);

    for (enum memory memory = POOL; memory < MEMORY_KINDS; memory++) {
        struct buffer source = new_buffer(client, memory, large_size(), PAYLOAD);
        struct op send = start_send(source);
        qs_message message = expect(start_probe(nothing(server), .flags = QS_CLAIM), QS_OK).message;

        /* The receiver starts to fetch before it can have heard that the sender gave up. */
        set_polling(server, false);
        assert_status(cancel(send), QS_OK);
        expect(send, QS_CANCELLED);
        fill(source, OTHER_PAYLOAD);

        qs_event event = expect(start_recv(destination, .message = message), QS_WITHDRAWN);
        assert_int_equal(event.effect, QS_EFFECT_CONSUMED);
        set_polling(server, true);
        round_trip();
    }
}

/* Cancels one end of a message in mid-transfer, and returns the receive's completion. */
static qs_event cancel_mid_message(bool at_sender)
{
    connect_pair();
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op send = start_send(endless(new_buffer(client, POOL, large_size(), PAYLOAD)));
    struct op receive = start_recv(endless(destination));
    await_first_bytes(destination);

    assert_status(cancel(at_sender ? send : receive), QS_OK);
    qs_event event = expect(receive, at_sender ? QS_WITHDRAWN : QS_CANCELLED);
    fill(destination, CANARY);
    expect(send, at_sender ? QS_CANCELLED : QS_DISCARDED);

    round_trip();
    assert_true(holds(destination, CANARY));
    return event;
}

TEST(send_cancelled_in_mid_transfer_withdraws_its_message)
{
    assert_int_equal(cancel_mid_message(true).effect, QS_EFFECT_CONSUMED);
}

TEST(receive_cancelled_in_mid_transfer_consumes_its_message)
{
    assert_int_equal(cancel_mid_message(false).effect, QS_EFFECT_CONSUMED);
}

TEST(frozen_peer_gives_timeouts_on_time_and_serves_again_when_thawed)
{
    const uint64_t deadline_ns = 200 * QS_MS;

    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer reply = new_buffer(client, POOL, large_size(), CANARY);
    freeze(server);

    struct op innocent = start_recv(reply, .tag = 4);
    struct op stalled[] = {
        start_send(part(source, 0, 8), .tag = 1, .flags = QS_CONFIRM, .timeout_ns = deadline_ns),
        start_send(source, .tag = 2, .timeout_ns = deadline_ns),
        start_recv(nothing(client), .tag = 3, .timeout_ns = deadline_ns),
        start_flush(nothing(client), .timeout_ns = deadline_ns / 2),
    };
    for (size_t i = 0; i < COUNT_OF(stalled); i++) {
        expect(stalled[i], QS_TIMED_OUT);
    }
    assert_int_equal(await(stalled[0]).event.effect, QS_EFFECT_UNKNOWN);

    thaw(server);
    expect(start_send(new_buffer(server, POOL, large_size(), OTHER_PAYLOAD), .tag = 4), QS_OK);
    expect(innocent, QS_OK);
    assert_true(holds(reply, OTHER_PAYLOAD));
}

BASIC_TEST(peer_that_does_not_poll_is_slow_and_not_dead)
{
    connect_pair(.lane_timeout_ns = scaled(100, 400) * QS_MS, .peer_timeout_ns = 100 * QS_MS);
    struct stream stream = new_stream(0);
    freeze(server);

    stream_send(&stream, scaled(8000, 200));
    expect(start_flush(nothing(client), .timeout_ns = scaled(400, 800) * QS_MS), QS_TIMED_OUT);
    thaw(server);

    stream_finish(&stream);
    assert_int_equal(stats(client).lane_failures, 0);
}

/* Kills the server, starts one operation of each kind, and sees each end as expected. */
static void abandon_each_kind_on_a_dead_peer(uint64_t timeout_ns, qs_status expected)
{
    connect_pair();
    struct buffer buffer = new_buffer(client, POOL, large_size(), PAYLOAD);
    qs_remote remote = lend(new_buffer(server, POOL, large_size(), PAYLOAD));
    expect(start_read(buffer, .remote = remote), QS_OK);
    set_polling(client, false);
    kill_side(server);

    struct op ops[] = {
        start_send(new_buffer(client, HOST_POOL, 8, PAYLOAD), .flags = QS_CONFIRM,
                   .timeout_ns = timeout_ns),
        start_send(buffer, .timeout_ns = timeout_ns),
        start_recv(buffer, .timeout_ns = timeout_ns),
        start_probe(nothing(client), .timeout_ns = timeout_ns),
        start_read(buffer, .remote = remote, .timeout_ns = timeout_ns),
        start_read(scattered(buffer, 9), .remote = remote, .timeout_ns = timeout_ns),
        start_write(buffer, .remote = remote, .timeout_ns = timeout_ns),
        start_write(scattered(buffer, 9), .remote = remote, .timeout_ns = timeout_ns),
        start_flush(nothing(client), .timeout_ns = timeout_ns),
    };
    struct op grant = start_grant(buffer);
    for (size_t i = COUNT_OF(ops); i > 0 && expected == QS_CANCELLED; i--) {
        assert_status(cancel(ops[i - 1]), QS_OK);
    }
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        expect(ops[i], expected);
    }
    if (sees_deaths()) {
        expect(grant, QS_UNREACHABLE);
    } else {
        take_back(grant);
    }
    assert_status(release(buffer), QS_OK);
}

TEST(each_kind_of_operation_on_a_killed_peer_is_cancelled_once)
{
    abandon_each_kind_on_a_dead_peer(QS_FOREVER, QS_CANCELLED);
}

TEST_WHERE(sees_deaths(), each_kind_of_operation_on_a_killed_peer_fails_with_no_deadline)
{
    abandon_each_kind_on_a_dead_peer(QS_FOREVER, QS_UNREACHABLE);
}

TEST_WHERE(!sees_deaths(), each_kind_of_operation_on_a_killed_peer_times_out_once)
{
    abandon_each_kind_on_a_dead_peer(SHORT_NS, QS_TIMED_OUT);
}
