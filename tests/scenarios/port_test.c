/* Describing a machine's RDMA ports. */
#include "scene.h"

SCENARIO(port_lists_the_address_that_a_worker_listens_on)
{
    qs_port_info port = QS_INIT(qs_port_info);
    struct node *node = node_start(0);
    char prefix[QS_ADDRESS_BYTES];

    node_listen(node, "rdma://", 1);
    at(node);
    assert_ok(qs_port_query(0, &port));
    assert_int_equal(port.address_count, 1);
    assert_string_equal(port.addresses[1], "");
    (void)snprintf(prefix, sizeof(prefix), "rdma://%s:", port.addresses[0]);
    assert_non_null(strstr(node->address, prefix));
}
