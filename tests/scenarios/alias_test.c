/* A host name that moves, as a service's does in Kubernetes. */
#include "scene.h"

static void follow_the_name(const char *scheme)
{
    char address[QS_ADDRESS_BYTES];
    struct node *client = node_start(0);
    struct node *before = node_start(0);
    struct node *after = node_start(0);

    node_listen(before, scheme, 1);
    node_listen(after, scheme, 1);
    (void)snprintf(address, sizeof(address), "%salias%s", scheme, strrchr(before->address, ':'));
    memcpy(before->address, address, sizeof(address));
    sim_point_alias(before->host);
    struct pair pair = pair_connect(client, before);

    sim_point_alias(after->host);
    struct outcome *closed = outcome_new(0, QS_FORCE);
    assert_ok(qs_close(at(before), pair.to_client, &closed->options, NULL));
    assert_ok(await(closed));
    RUN_UNTIL(client->peers_down == 1);
    struct outcome *sent = outcome_new(0, QS_CONFIRM);
    assert_ok(qs_send(at(client), pair.to_server, 0, NULL, 0, &sent->options, NULL));
    assert_ok(await(sent));
    assert_int_equal(worker_stats(after).unexpected_count, 1);
    assert_int_equal(before->peers_up, 1);
}

SCENARIO(a_new_association_on_rdma_follows_the_name_though_the_old_address_answers)
{
    follow_the_name("rdma://");
}

SCENARIO(a_new_association_on_tcp_follows_the_name_though_the_old_address_answers)
{
    follow_the_name("tcp://");
}
