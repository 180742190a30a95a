/* TCP through a proxy, whose kernel acknowledges bytes that the peer may never get. */
#include "contract.h"
#include "harness/remote.h"

#define LANE_TIMEOUT_NS (30 * QS_MS)

#define PROXY_TEST(name)                                                                           \
    TEST_WHERE(variant.transport == QS_TRANSPORT_TCP && !is_across_hosts(), name)

static void connect_through_proxy(uint64_t linger_ns)
{
    open_server(QS_WORKER_OPTIONS(.lane_timeout_ns = LANE_TIMEOUT_NS));
    start_proxy(server_address);
    join(client, QS_WORKER_OPTIONS(.lane_timeout_ns = LANE_TIMEOUT_NS, .linger_ns = linger_ns));
    round_trip();
}

PROXY_TEST(lane_that_is_silently_dead_is_replaced_with_nothing_lost)
{
    connect_through_proxy(0);
    struct stream stream = new_stream(9);

    lose_proxied_connections();
    stream_send(&stream, 30);
    stream_finish(&stream);
    assert_int_equal(stats(client).lane_failures, 1);
    assert_int_equal(stats(server).refused_lanes, 0);
}

PROXY_TEST(side_that_only_waits_replaces_a_silently_dead_lane_too)
{
    connect_through_proxy(0);
    struct op receive = start_recv(nothing(client));

    lose_proxied_connections();
    start_send(nothing(server));
    expect(receive, QS_OK);
    assert_int_equal(stats(client).lane_failures, 1);
}

static void frozen_server_keeps_its_lane(void)
{
    struct stream stream = new_stream(0);

    freeze(server);
    stream_send(&stream, 30);
    await_stat(client, lanes, 2, 2); /* A scout is out. */
    expect(start_flush(nothing(client), .timeout_ns = 20 * LANE_TIMEOUT_NS), QS_TIMED_OUT);
    thaw(server);

    stream_finish(&stream);
    assert_int_equal(stats(client).lane_failures, 0);
}

PROXY_TEST(frozen_peer_behind_a_proxy_keeps_its_lane)
{
    connect_through_proxy(0);
    frozen_server_keeps_its_lane();
}

static void listen_step(void *bound)
{
    char address[QS_ADDRESS_BYTES];

    fresh_address(address);
    assert_status(qs_listen(worker, address, bound), QS_OK);
}

static void connect_through_load_balancer(uint64_t peer_timeout_ns)
{
    char second[QS_ADDRESS_BYTES];

    open_server(QS_WORKER_OPTIONS(.lane_timeout_ns = LANE_TIMEOUT_NS));
    open_worker(bystander, QS_WORKER_OPTIONS());
    RUN(bystander, listen_step, &second);
    start_proxy(second);
    join(client,
         QS_WORKER_OPTIONS(.lane_timeout_ns = LANE_TIMEOUT_NS, .peer_timeout_ns = peer_timeout_ns));
    round_trip();
}

PROXY_TEST(frozen_peer_keeps_its_lane_though_another_worker_answers_at_its_address)
{
    connect_through_load_balancer(QS_FOREVER);
    frozen_server_keeps_its_lane();
}

PROXY_TEST(lane_to_a_shared_address_is_given_up_after_the_peer_timeout)
{
    connect_through_load_balancer(10 * LANE_TIMEOUT_NS);

    freeze(server);
    start_send(nothing(client));
    await_stat(client, lane_failures, 1, UINT64_MAX);
    thaw(server);
}

static void close_step(void *status)
{
    *(qs_status *)status = qs_worker_close(worker);
    forget_closed_worker();
}

PROXY_TEST(close_delivers_a_send_that_a_proxy_acknowledged_and_dropped)
{
    qs_status status = QS_INVALID;

    connect_through_proxy(0);
    struct op receive = start_recv(nothing(server));

    lose_proxied_connections();
    expect(start_send(nothing(client)), QS_OK);
    RUN(client, close_step, &status);
    assert_status(status, QS_OK);
    expect(receive, QS_OK);
}

PROXY_TEST(close_does_not_take_a_proxys_word_for_delivery)
{
    qs_status status = QS_INVALID;

    connect_through_proxy(SHORT_NS);
    freeze(server);
    expect(start_send(nothing(client)), QS_OK);
    RUN(client, close_step, &status);
    assert_status(status, QS_UNCONFIRMED);
    thaw(server);
}
