/* The options that services use on messages: spaces, flags and the peer's clock. */
#include "contract.h"

LOGIC_TEST(tags_match_only_within_their_space)
{
    qs_event found;

    connect_pair();
    struct op wildcard =
        start_recv(nothing(server), .peer = QS_ANY_PEER, .tag_ignore = UINT64_MAX, .space = 3);
    start_send(nothing(client), .tag = 5, .space = 1, .flags = QS_WITH_DATA, .data = 1);
    start_send(new_buffer(client, POOL, large_size(), PAYLOAD), .tag = 5, .space = 2);
    round_trip();
    assert_status(peek(server, 5, 0, &found), QS_AGAIN);
    assert_true(is_pending(wildcard));

    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    assert_int_equal(expect(start_recv(destination, .tag = 5, .space = 2), QS_OK).size,
                     large_size());
    assert_int_equal(expect(start_recv(destination, .tag = 5, .space = 1), QS_OK).data, 1);

    start_write(new_buffer(client, POOL, 8, PAYLOAD), .remote = lend(destination),
                .flags = QS_NOTIFY, .tag = 6, .space = 3);
    assert_int_equal(expect(wildcard, QS_OK).tag, 6);
    start_send(nothing(client), .space = QS_SPACES, .refusal = QS_INVALID);
    start_recv(nothing(client), .space = QS_SPACES, .refusal = QS_INVALID);
}

LOGIC_TEST(flag_of_a_worker_is_refused_by_an_operation)
{
    connect_pair();
    start_send(nothing(client), .flags = QS_NO_AUTH, .refusal = QS_INVALID);
}

BASIC_TEST(send_with_more_leaves_in_order_and_by_the_next_poll_if_none_follows)
{
    connect_pair();
    for (uint64_t tag = 1; tag <= 3; tag++) {
        start_send(nothing(client), .tag = tag, .flags = tag == 2 ? 0 : QS_MORE);
    }
    for (uint64_t tag = 1; tag <= 3; tag++) {
        assert_int_equal(expect(start_recv(nothing(server), .tag_ignore = UINT64_MAX), QS_OK).tag,
                         tag);
    }
}

TEST(short_send_until_received_stays_with_its_sender_and_can_be_taken_back)
{
    connect_pair();
    struct buffer source = new_buffer(client, HEAP, 100, PAYLOAD);
    struct buffer destination = new_buffer(server, HEAP, 100, CANARY);
    struct op withdrawn = start_send(part(source, 1, 99), .flags = QS_UNTIL_RECEIVED);
    struct op taken = start_send(source, .flags = QS_UNTIL_RECEIVED);
    struct op empty = start_send(nothing(client), .flags = QS_UNTIL_RECEIVED);
    round_trip();
    assert_true(is_pending(withdrawn) && is_pending(taken) && is_pending(empty));

    assert_status(cancel(withdrawn), QS_OK);
    expect(withdrawn, QS_CANCELLED);
    round_trip();
    assert_int_equal(expect(start_recv(destination), QS_OK).size, 100);
    assert_true(holds(destination, PAYLOAD));
    expect(taken, QS_OK);
    assert_int_equal(expect(start_recv(destination), QS_OK).size, 0);
    expect(empty, QS_OK);
}

BASIC_TEST(send_if_expected_reaches_only_a_receive_that_waits)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);

    struct op probe = start_probe(nothing(server));
    expect(start_send(part(source, 0, 8), .flags = QS_IF_EXPECTED), QS_OK);
    expect(start_send(source, .flags = QS_IF_EXPECTED), QS_DISCARDED);
    assert_int_equal(stats(server).unwanted, 2);
    assert_int_equal(stats(server).unexpected_count, 0);
    assert_status(cancel(probe), QS_OK);
    expect(probe, QS_CANCELLED);

    struct op receive = start_recv(destination);
    expect(start_send(source, .flags = QS_IF_EXPECTED), QS_OK);
    expect(receive, QS_OK);
    assert_true(holds(destination, PAYLOAD));
}

static void assert_claimed_whole(struct op receive, struct buffer destination, size_t size)
{
    qs_event event = expect(receive, QS_OK);

    assert_int_not_equal(event.message.id, 0);
    assert_int_equal(event.size, size);
    assert_true(holds(destination, CANARY));
    expect(start_recv(destination, .message = event.message), QS_OK);
    assert_true(holds(part(destination, 0, size), PAYLOAD));
    fill(destination, CANARY);
}

LOGIC_TEST(receive_with_claim_copies_what_is_here_and_fits_and_claims_the_rest)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, 100, PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, 100, CANARY);

    struct op too_small = start_recv(part(destination, 0, 99), .flags = QS_CLAIM);
    start_send(source);
    assert_claimed_whole(too_small, destination, 100);

    start_send(source);
    start_send(source, .flags = QS_UNTIL_RECEIVED);
    start_send(source);
    round_trip();
    assert_claimed_whole(start_recv(part(destination, 0, 99), .flags = QS_CLAIM), destination, 100);
    assert_claimed_whole(start_recv(destination, .flags = QS_CLAIM), destination, 100);
    assert_int_equal(expect(start_recv(destination, .flags = QS_CLAIM), QS_OK).message.id, 0);
    assert_true(holds(destination, PAYLOAD));
}

/* Both sides have one clock, so the error is the difference, and is at most the peer's age. */
static void peer_time_step(void *connected_after_ns)
{
    uint64_t now_ns = qs_now_ns();
    uint64_t age_ns = now_ns - *(uint64_t *)connected_after_ns;

    assert_in_range(qs_peer_time_ns(worker, partner, now_ns), now_ns, now_ns + age_ns + SHORT_NS);
    assert_int_equal(qs_peer_time_ns(worker, partner, QS_FOREVER), QS_FOREVER);
    assert_true(qs_peer_time_ns(worker, partner, QS_FOREVER - 1) > QS_FOREVER / 2);
    assert_true(qs_peer_time_ns(worker, partner, 1) < now_ns);
    assert_int_equal(qs_peer_time_ns(worker, (qs_peer){12345}, now_ns), QS_FOREVER);
}

BASIC_TEST(peers_time_errs_late_and_by_little)
{
    uint64_t start_ns = qs_now_ns();

    connect_pair();
    RUN(client, peer_time_step, &start_ns);
    RUN(server, peer_time_step, &start_ns);
}

/* Sends until one send waits for room at the server, and returns that one. */
static struct op fill_the_servers_room(void)
{
    open_server(QS_WORKER_OPTIONS(.peer_unexpected_count = 8));
    join(client, QS_WORKER_OPTIONS(.max_operations = 1));
    for (int i = 0; i < 8; i++) {
        expect(start_send(nothing(client), .tag = 1), QS_OK);
    }
    struct op last = start_send(nothing(client), .tag = 1);
    await_stat(server, unexpected_count, 8, 8);
    return last;
}

LOGIC_TEST(urgent_send_needs_no_slot_and_passes_sends_that_wait_for_room)
{
    struct op waiting = fill_the_servers_room();
    struct op urgent[20];

    start_send(nothing(client), .refusal = QS_AGAIN);
    for (size_t i = 0; i < COUNT_OF(urgent); i++) {
        urgent[i] =
            start_send(nothing(client), .tag = 2, .flags = QS_URGENT | QS_WITH_DATA, .data = i);
    }
    await_stat(server, unexpected_count, 16, 16);
    for (size_t i = 0; i < COUNT_OF(urgent); i++) {
        assert_true(stats(server).unexpected_count <= 16);
        assert_int_equal(expect(start_recv(nothing(server), .tag = 2), QS_OK).data, i);
        expect(urgent[i], QS_OK);
    }
    assert_status(cancel(waiting), QS_OK);
    assert_int_equal(expect(waiting, QS_CANCELLED).effect, QS_EFFECT_NONE);
}
