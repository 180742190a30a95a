/* Connecting and disconnecting through rdma_cm. */
#include "fixture.h"

#define REQUEST_PRIVATE_BYTES 56
#define ACCEPT_PRIVATE_BYTES 196
#define REJECT_PRIVATE_BYTES 148
#define REJECT_NO_LISTENER 8
#define REJECT_BY_PROCESS 28

static void expect_private_data(const struct end *end, const char *text, size_t padded_size)
{
    assert_int_equal(end->private_size, padded_size);
    assert_memory_equal(end->private_data, text, strlen(text));
    assert_true(all_are(end->private_data + strlen(text), padded_size - strlen(text), 0));
}

static void request_from(struct sockaddr_in address)
{
    ends_open();
    server_listen(address);
    client_request(PATIENT, rdma_get_src_port(server->listener));
}

FACT(ANY_DEVICE, private_data_arrives_padded)
{
    request_from(platform_server_address());
    server_take_request();
    expect_private_data(server, "client", REQUEST_PRIVATE_BYTES);
    server_accept(PATIENT);
    expect_private_data(client, "server", ACCEPT_PRIVATE_BYTES);
}

FACT(ANY_DEVICE, a_reject_carries_private_data)
{
    request_from(platform_server_address());
    server_take_request();
    assert_int_equal(rdma_reject(server->id, "no", 2), 0);
    assert_int_equal(expect_event(client, RDMA_CM_EVENT_REJECTED).status, REJECT_BY_PROCESS);
    expect_private_data(client, "no", REJECT_PRIVATE_BYTES);
    assert_int_equal(state_of(client), IBV_QPS_ERR);
}

FACT(ANY_DEVICE, destroying_a_requests_id_rejects_it)
{
    request_from(platform_server_address());
    server_take_request();
    end_close(server);
    assert_int_equal(expect_event(client, RDMA_CM_EVENT_REJECTED).status, REJECT_BY_PROCESS);
}

FACT(ANY_DEVICE, a_port_with_no_listener_rejects)
{
    ends_open();
    server_listen(platform_server_address());
    in_port_t port = rdma_get_src_port(server->listener);
    end_close(server);
    client_request(PATIENT, port);
    assert_int_equal(expect_event(client, RDMA_CM_EVENT_REJECTED).status, REJECT_NO_LISTENER);
}

FACT(ANY_DEVICE, a_wildcard_listener_has_no_device_and_its_request_has_one)
{
    request_from((struct sockaddr_in){.sin_family = AF_INET});
    assert_null(server->listener->verbs);
    server_take_request();
    assert_non_null(server->id->verbs);
    assert_ptr_equal(server->id->context, server->listener->context);
    const struct sockaddr_in *local = &server->id->route.addr.src_sin;
    assert_int_equal(local->sin_addr.s_addr, platform_server_address().sin_addr.s_addr);
    server_accept(PATIENT);
}

FACT(ANY_DEVICE, port_zero_picks_a_port_that_nobody_else_can_bind)
{
    struct sockaddr_in address = platform_server_address();

    ends_open();
    server_listen(address);
    address.sin_port = rdma_get_src_port(server->listener);
    assert_int_not_equal(address.sin_port, 0);
    assert_int_equal(rdma_create_id(server->events, &server->id, NULL, RDMA_PS_TCP), 0);
    assert_int_equal(rdma_bind_addr(server->id, (struct sockaddr *)&address), -1);
    assert_int_equal(errno, EADDRINUSE);
}

/* A kernel destroys a killed process's objects in the same way. */
FACT(ANY_DEVICE, a_peer_that_is_gone_gives_an_event_and_leaves_the_queue_pair_ready)
{
    connect_ends(PATIENT);
    post_receive(client, 1);
    end_close(server);
    expect_event(client, RDMA_CM_EVENT_DISCONNECTED);
    expect_no_completion(client);
    assert_int_equal(state_of(client), IBV_QPS_RTS);
}

FACT(ANY_DEVICE, a_disconnect_flushes_at_once_and_ends_only_when_the_peer_answers)
{
    connect_ends(PATIENT);
    post_receive(client, 1);
    assert_int_equal(rdma_disconnect(client->id), 0);
    expect_completion(client, 1, IBV_WC_WR_FLUSH_ERR);
    expect_event(server, RDMA_CM_EVENT_DISCONNECTED);
    watch(WATCH_NS);
    assert_false(platform_is_readable(client->events->fd));

    assert_int_equal(rdma_disconnect(server->id), 0);
    expect_event(client, RDMA_CM_EVENT_DISCONNECTED);
}

FACT(OWN_LINK, a_cut_path_hides_a_peers_end)
{
    connect_ends(PATIENT);
    platform_cut(SERVER);
    end_close(server);
    watch(5 * WATCH_NS);
    assert_false(platform_is_readable(client->events->fd));
}
