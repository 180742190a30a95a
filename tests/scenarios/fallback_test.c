/* A HOST:PORT address takes RDMA if it can be set up, and otherwise TCP, and says why. */
#include "scene.h"

static void expect_choice(struct node *client, struct node *server, qs_transport transport)
{
    node_listen(server, "", 1);
    struct pair pair = pair_connect(client, server);
    qs_peer_info info = peer_info(client, pair.to_server);
    const char *reason = strstr(info.choice, "not rdma: ");

    assert_string_equal(qs_transport_name(info.transport), qs_transport_name(transport));
    if (transport == QS_TRANSPORT_TCP)
        assert_true(reason && strlen(reason) > strlen("not rdma: "));
    else
        assert_null(reason);
    pair_expect_working(&pair);
    node_stop(client);
    node_stop(server);
}

static void expect_fallback_from(const char *step, bool at_server)
{
    struct node *server = node_start(0);
    struct node *client = node_start(0);
    unsigned host = at_server ? server->host : client->host;
    char fault[QS_TEXT_BYTES];

    (void)snprintf(fault, sizeof(fault), "fault: %s fails", step);
    uint64_t before = scene_counted(fault);
    sim_nics_refuse(host, step);
    expect_choice(client, server, QS_TRANSPORT_TCP);
    sim_nics_refuse(host, NULL);
    if (scene_counted(fault) == before)
        fail_msg("%s was never tried", step);
}

SCENARIO(a_plain_address_takes_rdma_when_nothing_fails)
{
    struct node *server = node_start(0);

    expect_choice(node_start(0), server, QS_TRANSPORT_RDMA);
}

SCENARIO(a_plain_address_falls_back_to_tcp_whichever_step_fails)
{
    static const char *const on_both[] = {"rdma_create_event_channel",
                                          "rdma_create_id",
                                          "rdma_bind_addr",
                                          "ibv_query_device",
                                          "ibv_alloc_pd",
                                          "ibv_create_comp_channel",
                                          "ibv_reg_mr",
                                          "ibv_create_cq",
                                          "ibv_create_qp",
                                          "ibv_modify_qp"};
    static const char *const on_client[] = {"rdma_resolve_addr",  "address resolution",
                                            "rdma_resolve_route", "route resolution",
                                            "rdma_connect",       "rdma_establish"};

    for (size_t i = 0; i < 2 * COUNT_OF(on_both); i++)
        expect_fallback_from(on_both[i / 2], i % 2);
    for (size_t i = 0; i < COUNT_OF(on_client); i++)
        expect_fallback_from(on_client[i], false);
    expect_fallback_from("rdma_listen", true);
    expect_fallback_from("rdma_accept", true);
}

SCENARIO(a_plain_address_keeps_to_rdma_when_a_request_is_rejected_as_stale)
{
    struct node *server = node_start(0);

    sim_nics_reject_as_stale(server->host);
    expect_choice(node_start(0), server, QS_TRANSPORT_RDMA);
    assert_int_equal(scene_counted("fault: a connection is rejected as stale"), 1);
}

/* A server with no device answers nothing, so the client has to give up by itself. */
SCENARIO(a_plain_address_falls_back_to_tcp_when_either_side_has_no_device)
{
    for (unsigned side = 0; side < 2; side++) {
        struct node *nodes[] = {node_start(0), node_start(0)};

        sim_nic_remove(nodes[side]->host, 0);
        expect_choice(nodes[0], nodes[1], QS_TRANSPORT_TCP);
    }
}
