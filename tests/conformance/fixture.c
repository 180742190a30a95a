/* Making, connecting and closing ends. */
#include "fixture.h"

#define MAX_ENDS 8
#define RESOLVE_TIMEOUT_MS 2000

struct end *client;
struct end *server;
static struct end ends[MAX_ENDS];
static size_t end_count;

struct end *use(struct end *end)
{
    platform_enter(end->side);
    return end;
}

static struct end *open_end(enum side side)
{
    assert_true(end_count < MAX_ENDS);
    struct end *end = &ends[end_count++];

    *end = (struct end){.side = side};
    use(end)->events = rdma_create_event_channel();
    assert_non_null(end->events);
    return end;
}

void ends_open(void)
{
    struct ibv_pd *domain = server ? server->domain : NULL;

    client = open_end(CLIENT);
    server = open_end(SERVER);
    server->domain = domain;
    server->borrows_domain = domain != NULL;
}

void end_close(struct end *end)
{
    use(end);
    if (end->window)
        assert_int_equal(ibv_dealloc_mw(end->window), 0);
    if (end->id && end->id->qp)
        assert_int_equal(ibv_destroy_qp(end->id->qp), 0);
    if (end->region)
        assert_int_equal(ibv_dereg_mr(end->region), 0);
    if (end->queue)
        assert_int_equal(ibv_destroy_cq(end->queue), 0);
    if (end->channel)
        assert_int_equal(ibv_destroy_comp_channel(end->channel), 0);
    if (end->domain && !end->borrows_domain)
        assert_int_equal(ibv_dealloc_pd(end->domain), 0);
    if (end->id)
        assert_int_equal(rdma_destroy_id(end->id), 0);
    if (end->listener)
        assert_int_equal(rdma_destroy_id(end->listener), 0);
    if (end->events)
        rdma_destroy_event_channel(end->events);
    *end = (struct end){.side = end->side};
}

void ends_abandon(void)
{
    end_count = 0;
    client = server = NULL;
}

void ends_close(void)
{
    while (end_count > 0)
        end_close(&ends[--end_count]);
    ends_abandon();
}

struct rdma_cm_event expect_event(struct end *end, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event = NULL;

    WAIT_UNTIL(platform_is_readable(end->events->fd));
    assert_int_equal(rdma_get_cm_event(use(end)->events, &event), 0);
    struct rdma_cm_event copy = *event;
    end->private_size = copy.param.conn.private_data_len;
    if (end->private_size > 0)
        memcpy(end->private_data, copy.param.conn.private_data, end->private_size);
    assert_int_equal(rdma_ack_cm_event(event), 0);
    assert_int_equal(copy.event, type);
    return copy;
}

/* Makes the end's queue pair, and returns what it offers the other. */
static struct rdma_conn_param prepare(struct end *end, struct settings settings)
{
    struct ibv_context *context = use(end)->id->verbs;

    if (!end->domain)
        end->domain = ibv_alloc_pd(context);
    end->channel = ibv_create_comp_channel(context);
    end->queue = ibv_create_cq(context, 8 * DEPTH, end, end->channel, 0);
    assert_true(end->domain && end->channel && end->queue);
    register_again(end, IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS);
    struct ibv_qp_init_attr attributes = {.send_cq = end->queue,
                                          .recv_cq = end->queue,
                                          .cap = {DEPTH, DEPTH, 1, 1, INLINE_BYTES},
                                          .qp_type = IBV_QPT_RC};
    assert_int_equal(rdma_create_qp(end->id, end->domain, &attributes), 0);
    end->limits = attributes.cap;
    if (settings.ack_timeout)
        assert_int_equal(rdma_set_option(end->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
                                         &settings.ack_timeout, sizeof(settings.ack_timeout)),
                         0);
    return (struct rdma_conn_param){.private_data = end->side == CLIENT ? "client" : "server",
                                    .private_data_len = sizeof("client"),
                                    .responder_resources = 1,
                                    .initiator_depth = 1,
                                    .retry_count = settings.retries,
                                    .rnr_retry_count = settings.not_ready_retries};
}

void server_listen(struct sockaddr_in address)
{
    assert_int_equal(rdma_create_id(use(server)->events, &server->listener, server, RDMA_PS_TCP),
                     0);
    assert_int_equal(rdma_bind_addr(server->listener, (struct sockaddr *)&address), 0);
    assert_int_equal(rdma_listen(server->listener, 1), 0);
}

void client_request(struct settings settings, in_port_t port)
{
    struct sockaddr_in address = platform_server_address();

    address.sin_port = port;
    assert_int_equal(rdma_create_id(use(client)->events, &client->id, client, RDMA_PS_TCP), 0);
    assert_int_equal(
        rdma_resolve_addr(client->id, NULL, (struct sockaddr *)&address, RESOLVE_TIMEOUT_MS), 0);
    expect_event(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    assert_int_equal(rdma_resolve_route(client->id, RESOLVE_TIMEOUT_MS), 0);
    expect_event(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    struct rdma_conn_param offer = prepare(client, settings);
    assert_int_equal(rdma_connect(client->id, &offer), 0);
}

void server_take_request(void)
{
    server->id = expect_event(server, RDMA_CM_EVENT_CONNECT_REQUEST).id;
}

void server_accept(struct settings settings)
{
    struct rdma_conn_param offer = prepare(server, settings);

    assert_int_equal(rdma_accept(server->id, &offer), 0);
    expect_event(client, RDMA_CM_EVENT_ESTABLISHED);
    expect_event(server, RDMA_CM_EVENT_ESTABLISHED);
}

void connect_ends(struct settings settings)
{
    ends_open();
    server_listen(platform_server_address());
    client_request(settings, rdma_get_src_port(server->listener));
    server_take_request();
    server_accept(settings);
}
