/* Which receive gets which message: tags, sources, order, probes and claims. */
#include "contract.h"

TEST(messages_match_in_the_order_sent_whatever_their_size)
{
    connect_pair();
    struct stream stream = new_stream(7);

    stream_send(&stream, scaled(3000, 100));
    stream_finish(&stream);
}

BASIC_TEST(receives_match_in_the_order_posted_whatever_their_kind)
{
    connect_pair();
    struct op receives[] = {
        start_recv(nothing(server), .tag = 5, .peer = QS_ANY_PEER),
        start_recv(nothing(server), .tag = 5),
        start_recv(nothing(server), .tag_ignore = UINT64_MAX),
        start_recv(nothing(server), .tag = 5),
        start_recv(nothing(server), .tag = 4, .tag_ignore = 1, .peer = QS_ANY_PEER),
    };

    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        start_send(nothing(client), .tag = 5, .flags = QS_WITH_DATA, .data = i);
    }
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        assert_int_equal(expect(receives[i], QS_OK).data, i);
    }
}

BASIC_TEST(mask_ignores_only_its_own_bits)
{
    const uint64_t top = UINT64_C(1) << 63;

    connect_pair();
    struct op posted = start_recv(nothing(server), .tag = top | 0x1FF, .tag_ignore = 0xFF);
    start_send(nothing(client), .tag = 0x134);
    start_send(nothing(client), .tag = top | 0x234);
    start_send(nothing(client), .tag = top | 0x134);
    start_send(nothing(client), .tag = UINT64_MAX);
    assert_int_equal(expect(posted, QS_OK).tag, top | 0x134);

    round_trip();
    struct op late = start_recv(nothing(server), .tag = 0x200, .tag_ignore = top | 0xFF);
    assert_int_equal(expect(late, QS_OK).tag, top | 0x234);
    expect(start_recv(nothing(server), .tag = UINT64_MAX), QS_OK);
    assert_int_equal(expect(start_recv(nothing(server), .tag_ignore = UINT64_MAX), QS_OK).tag,
                     0x134);
}

TEST(any_source_receive_names_its_sender_and_a_directed_one_waits_for_its_own)
{
    connect_pair();
    qs_peer other = join(bystander, QS_WORKER_OPTIONS());
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    struct op directed = start_recv(nothing(server));

    start_send(new_buffer(bystander, POOL, large_size(), OTHER_PAYLOAD));
    assert_int_equal(expect(start_recv(destination, .peer = QS_ANY_PEER), QS_OK).peer.id, other.id);
    assert_true(holds(destination, OTHER_PAYLOAD));
    assert_true(is_pending(directed));

    start_send(nothing(client));
    assert_int_equal(expect(directed, QS_OK).peer.id, directed.peer.id);
    assert_int_not_equal(directed.peer.id, other.id);
}

TEST(probe_and_peek_describe_a_message_and_leave_it)
{
    qs_event found;

    connect_pair();
    struct op probe = start_probe(nothing(server), .tag = 8, .tag_ignore = 1);
    assert_status(peek(server, 9, 0, &found), QS_AGAIN);
    start_send(new_buffer(client, HEAP, large_size(), PAYLOAD), .tag = 9, .flags = QS_WITH_DATA,
               .data = 77);

    qs_event probed = expect(probe, QS_OK);
    assert_status(peek(server, 9, 0, &found), QS_OK);
    assert_true(probed.tag == 9 && probed.size == large_size() && probed.data == 77);
    assert_true(found.tag == 9 && found.size == large_size() && found.data == 77);
    assert_int_equal(found.peer.id, probe.peer.id);
    assert_int_equal(probed.message.id, 0);

    struct buffer destination = new_buffer(server, HEAP, probed.size, CANARY);
    expect(start_recv(destination, .tag = 9), QS_OK);
    assert_true(holds(destination, PAYLOAD));
    assert_status(peek(server, 9, 0, &found), QS_AGAIN);
}

TEST(claimed_message_goes_only_to_its_claimant)
{
    qs_event second;

    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    start_send(source);
    start_send(part(source, 1, 100));
    start_send(part(source, 2, 50));
    round_trip();

    qs_message first = expect(start_probe(nothing(server), .flags = QS_CLAIM), QS_OK).message;
    assert_status(peek(server, 0, QS_CLAIM, &second), QS_OK);
    assert_int_equal(expect(start_recv(destination), QS_OK).size, 50);

    expect(start_recv(destination, .message = second.message), QS_OK);
    assert_true(holds(part(destination, 0, 100), PAYLOAD + 1));
    expect(start_recv(destination, .message = first), QS_OK);
    assert_true(holds(destination, PAYLOAD));
    start_recv(destination, .message = first, .refusal = QS_STALE);
}

TEST(discarding_a_message_fails_only_a_send_that_still_waits)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct op accepted = start_send(part(source, 0, 10));
    struct op waiting = start_send(source);

    for (int i = 0; i < 2; i++) {
        qs_message message = expect(start_probe(nothing(server), .flags = QS_CLAIM), QS_OK).message;
        assert_status(discard(server, message), QS_OK);
        assert_status(discard(server, message), QS_STALE);
    }
    expect(accepted, QS_OK);
    expect(waiting, QS_DISCARDED);
    assert_int_equal(stats(server).unexpected_count, 0);
}
