/* A lost lane is reopened and its work replayed, with nothing lost, repeated or reordered. */
#include "contract.h"

static void no_peer_event_step(void *unused)
{
    struct entry notice;

    (void)unused;
    assert_false(ledger_take_notice(QS_EVENT_PEER_DOWN, &notice));
    assert_false(ledger_take_notice(QS_EVENT_PEER_UP, &notice));
}

static void assert_lanes_were_lost_silently(uint64_t count)
{
    await_stat(client, lane_failures, count, UINT64_MAX);
    run_step(client, no_peer_event_step, NULL, 0);
    run_step(server, no_peer_event_step, NULL, 0);
}

BASIC_TEST(messages_sent_into_a_lost_lane_are_replayed_in_order)
{
    struct cutter cutter = connect_for_cutting();
    struct stream stream = new_stream(0);
    stream_send(&stream, 10);
    stream_receive(&stream, 5);

    /* On verbs there may be several lanes, and the one that is cut may not carry the messages. */
    for (size_t cuts = 0; cuts == 0 || stats(client).replayed_bytes == 0; cuts++) {
        assert_true(cuts < 10);
        expect(start_read(part(cutter.scratch, 0, 1), .remote = cutter.remote), QS_OK);
        set_polling(client, false);
        cut_lane(&cutter);
        stream_send(&stream, 40);
        set_polling(client, true);
        stream_receive(&stream, 40);
    }
    stream_finish(&stream);
    assert_lanes_were_lost_silently(1);
}

TEST(messages_arrive_once_and_in_order_over_many_lost_lanes)
{
    size_t cuts = scaled(15, 3);
    size_t burst = scaled(400, 40);
    struct cutter cutter = connect_for_cutting();
    struct stream stream = new_stream(9);

    for (size_t i = 0; i < cuts; i++) {
        round_trip();
        stream_send(&stream, burst);
        stream_receive(&stream, burst / 2);
        cut_lane(&cutter);
    }
    stream_finish(&stream);
    assert_lanes_were_lost_silently(cuts);
}

TEST(transfers_under_way_and_their_grants_survive_a_lost_lane)
{
    struct cutter cutter = connect_for_cutting();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer fetched = new_buffer(client, POOL, large_size(), CANARY);
    struct buffer written = new_buffer(server, POOL, large_size(), CANARY);
    struct buffer received = new_buffer(server, HEAP, large_size(), CANARY);
    qs_remote readable = lend(new_buffer(server, POOL, large_size(), OTHER_PAYLOAD));
    qs_remote writable = lend(written);

    set_polling(client, false);
    struct op ops[] = {
        start_recv(repeated(received, 6)),
        start_send(repeated(source, 6)),
        start_read(repeated(fetched, 6), .remote = readable),
        start_write(repeated(source, 6), .remote = writable),
    };
    cut_lane(&cutter);
    set_polling(client, true);

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        expect(ops[i], QS_OK);
    }
    assert_true(holds(received, PAYLOAD) && holds(written, PAYLOAD));
    assert_true(holds(fetched, OTHER_PAYLOAD));
    round_trip();
    assert_lanes_were_lost_silently(1);
}

TEST_WHERE(in_guest(), messages_survive_a_link_that_goes_silent_and_heals)
{
    connect_pair(.lane_timeout_ns = 300 * QS_MS);
    struct stream stream = new_stream(9);

    cut_link();
    stream_send(&stream, 30);
    await_stat(client, lane_failures, 1, UINT64_MAX);
    heal_link();

    stream_finish(&stream);
    assert_lanes_were_lost_silently(1);
}

TEST(buffer_and_grant_from_before_three_reconnects_still_work)
{
    struct cutter cutter = connect_for_cutting();
    struct buffer request = new_buffer(client, POOL, large_size(), CANARY);
    struct buffer received = new_buffer(server, POOL, large_size(), CANARY);
    qs_remote writable = lend(received);

    for (int i = 0; i < 3; i++) {
        cut_lane(&cutter);
        round_trip();
    }
    fill(request, PAYLOAD);
    struct op send = start_send(request);
    expect(start_recv(received), QS_OK);
    expect(send, QS_OK);
    assert_true(holds(received, PAYLOAD));

    fill(request, OTHER_PAYLOAD);
    expect(start_write(request, .remote = writable), QS_OK);
    assert_true(holds(received, OTHER_PAYLOAD));
    assert_status(release(request), QS_OK);
    assert_lanes_were_lost_silently(3);
}

static void await_both_lanes_step(void *least_bytes)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    for (unsigned index = 0; index < 2;) {
        qs_lane_info lane = {.struct_size = sizeof lane};

        assert_status(qs_lane_query(worker, partner, index, &lane), QS_OK);
        assert_true(qs_now_ns() < limit_ns);
        if (lane.transport == QS_TRANSPORT_RDMA && lane.bytes_received >= *(size_t *)least_bytes) {
            index++;
        } else {
            poll_once();
        }
    }
}

TEST_WHERE(in_guest(), source_reused_after_a_close_with_one_lane_cut_is_not_read_over_the_other)
{
    size_t least_bytes = 0;

    (void)snprintf(server_address, sizeof server_address, "rdma://%s:0,rdma://%s:0", variant.host,
                   variant.second_host);
    reopen_server();
    join(client, QS_WORKER_OPTIONS());
    RUN(client, await_both_lanes_step, &least_bytes);
    struct buffer source = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct buffer received = new_buffer(client, POOL, large_size(), CANARY);
    struct op send = start_send(endless(source));
    struct op receive = start_recv(endless(received));
    least_bytes = 16 * large_size();
    RUN(client, await_both_lanes_step, &least_bytes);

    cut_link();
    struct op close = start_close(nothing(server), .flags = QS_FORCE);
    expect(send, QS_CLOSED);
    fill(source, OTHER_PAYLOAD);
    expect(close, QS_OK);

    assert_status(await(receive).event.status, QS_PEER_CLOSED);
    assert_true(holds(received, PAYLOAD));
    heal_link();
}
