/* Peers that have gone give up their places, and what they sent can still be received. */
#include "contract.h"

#define MAX_PEERS 2
#define CLIENTS 5

static void come_and_leave_a_message(uint64_t tag, void (*leave)(struct side *))
{
    join(client, QS_WORKER_OPTIONS());
    expect(
        start_send(new_buffer(client, HEAP, 100, PAYLOAD + tag), .tag = tag, .flags = QS_CONFIRM),
        QS_OK);
    leave(client);
}

static void serve_more_clients_than_places(void (*leave)(struct side *))
{
    open_server(QS_WORKER_OPTIONS(.max_peers = MAX_PEERS, .peer_timeout_ns = QS_FOREVER,
                                  .lane_timeout_ns = scaled(30, 400) * QS_MS));
    for (uint64_t tag = 0; tag < scaled(CLIENTS, MAX_PEERS + 1); tag++) {
        come_and_leave_a_message(tag, leave);
    }
    struct buffer inbox = new_buffer(server, HEAP, 100, CANARY);
    for (uint64_t tag = 0; tag < scaled(CLIENTS, MAX_PEERS + 1); tag++) {
        struct op receive = start_recv(inbox, .peer = QS_ANY_PEER, .tag_ignore = UINT64_MAX);

        assert_int_equal(expect(receive, QS_OK).tag, tag);
        assert_true(holds(inbox, PAYLOAD + tag));
    }
}

BASIC_TEST(clients_that_left_a_message_and_closed_lock_nobody_out)
{
    serve_more_clients_than_places(close_worker);
}

BASIC_TEST(clients_that_left_a_message_and_were_killed_lock_nobody_out)
{
    serve_more_clients_than_places(kill_side);
}

LOGIC_TEST(departed_clients_are_bounded_until_their_messages_are_received)
{
    /* That count leaves room for one departed peer, and the next takes the one place. */
    open_server(QS_WORKER_OPTIONS(.max_peers = 1, .unexpected_count = 8));
    come_and_leave_a_message(0, close_worker);
    come_and_leave_a_message(1, close_worker);

    open_worker(client, QS_WORKER_OPTIONS());
    struct op connect = start_connect(client, 0);
    await_stat(server, refused_lanes, 2, UINT64_MAX);
    assert_int_equal(stats(server).peers, 2);
    expect(start_recv(new_buffer(server, HEAP, 100, CANARY), .peer = QS_ANY_PEER), QS_OK);
    expect(connect, QS_OK);
}

static bool partner_is_refusing(void)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    assert_status(qs_peer_query(worker, partner, &info), QS_OK);
    return info.refusing;
}

static void await_refusing_step(void *is_refusing)
{
    WAIT_UNTIL(partner_is_refusing() == *(bool *)is_refusing);
}

/* The client is busy while it has no lane, so the server takes it for gone when a newcomer asks. */
TEST_WHERE(variant.transport != QS_TRANSPORT_RDMA, client_that_only_seemed_gone_keeps_its_long_send)
{
    open_server(QS_WORKER_OPTIONS(.max_peers = 1));
    join(client, QS_WORKER_OPTIONS());
    open_worker(bystander, QS_WORKER_OPTIONS());
    struct buffer inbox = new_buffer(server, HEAP, large_size(), CANARY);
    struct op send = start_send(new_buffer(client, HEAP, large_size(), PAYLOAD));
    await_stat(server, unexpected_count, 1, 1);

    set_polling(client, false);
    cut_sockets(server);
    RUN(server, await_refusing_step, &(bool){true});
    struct op newcomer = start_connect(bystander, 0);
    await_stat(server, refused_lanes, 1, UINT64_MAX);
    assert_status(cancel(newcomer), QS_OK);
    expect(newcomer, QS_CANCELLED);

    set_polling(client, true);
    RUN(server, await_refusing_step, &(bool){false});
    expect(start_timer(nothing(client), .timeout_ns = SHORT_NS), QS_OK);
    assert_true(is_pending(send));
    expect(start_recv(inbox), QS_OK);
    expect(send, QS_OK);
    assert_true(holds(inbox, PAYLOAD));
}
