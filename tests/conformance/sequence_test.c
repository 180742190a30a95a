/* Packet sequence numbers, which tell the target of a WRITE how much of it has landed. */
#include "fixture.h"

#define SEQUENCE_MASK 0xffffffU
#define LONG_BYTES (2U << 20)
#define CUTS 4
#define MAX_TRIALS 400

static uint8_t source[LONG_BYTES];
static uint8_t target[LONG_BYTES];

static struct ibv_qp_attr query(struct end *end)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;

    assert_int_equal(
        ibv_query_qp(use(end)->id->qp, &attributes, IBV_QP_RQ_PSN | IBV_QP_PATH_MTU, &initial), 0);
    return attributes;
}

static uint32_t packet_bytes(void)
{
    return 128U << query(server).path_mtu;
}

static uint32_t packets_since(struct end *end, uint32_t first)
{
    return (query(end).rq_psn - first) & SEQUENCE_MASK;
}

FACT(ANY_DEVICE, a_request_takes_a_number_for_each_packet_and_at_least_one)
{
    connect_ends(PATIENT);
    const uint32_t first = query(server).rq_psn;
    const uint32_t mtu = packet_bytes();
    const uint32_t sizes_and_packets[][2] = {{0, 1}, {1, 1}, {mtu, 1}, {mtu + 1, 2}, {3 * mtu, 3}};
    uint32_t expected = 0;

    for (size_t i = 0; i < sizeof(sizes_and_packets) / sizeof(sizes_and_packets[0]); i++) {
        uint32_t size = sizes_and_packets[i][0];

        expect_access(IBV_WR_RDMA_WRITE, server->region->rkey, 0, size, IBV_WC_SUCCESS);
        expect_access(IBV_WR_RDMA_READ, server->region->rkey, 0, size, IBV_WC_SUCCESS);
        post_receive(server, 1);
        post_send(client, 2, size, IBV_SEND_SIGNALED);
        expect_completion(server, 1, IBV_WC_SUCCESS);
        expect_completion(client, 2, IBV_WC_SUCCESS);
        expected += 3 * sizes_and_packets[i][1];
        assert_int_equal(packets_since(server, first), expected);
    }
}

FACT(WINDOWS, binding_and_invalidating_take_no_number)
{
    connect_ends(PATIENT);
    const uint32_t first = query(client).rq_psn;

    bind_window(1);
    post_invalidate(1);
    expect_completion(server, 1, IBV_WC_SUCCESS);
    post_marker(server, 2);
    expect_completion(server, 2, IBV_WC_SUCCESS);
    assert_int_equal(packets_since(client, first), 1);
}

FACT(ANY_DEVICE, a_write_that_is_refused_is_not_counted)
{
    connect_ends(PATIENT);
    const uint32_t first = query(server).rq_psn;

    register_again(server, IBV_ACCESS_LOCAL_WRITE);
    post_receive(server, 1);
    expect_access(IBV_WR_RDMA_WRITE, server->region->rkey, 0, MEMORY_BYTES, IBV_WC_REM_ACCESS_ERR);
    expect_completion(server, 1, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(packets_since(server, first), 0);
}

static void post_long_write(const struct ibv_mr *from, const struct ibv_mr *to)
{
    struct ibv_sge part = {(uintptr_t)source, LONG_BYTES, from->lkey};
    struct ibv_send_wr request = {.sg_list = &part,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {(uintptr_t)target, to->rkey}};
    struct ibv_send_wr *refused = NULL;

    assert_int_equal(ibv_post_send(use(client)->id->qp, &request, &refused), 0);
}

/* Stops the target once the byte at the offset has landed. Returns whether the WRITE was cut. */
static bool check_count_after_stop(size_t offset)
{
    connect_ends(PATIENT);
    memset(target, 0, LONG_BYTES);
    struct ibv_mr *from = ibv_reg_mr(use(client)->domain, source, LONG_BYTES, 0);
    struct ibv_mr *to = ibv_reg_mr(use(server)->domain, target, LONG_BYTES,
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    const uint32_t first = query(server).rq_psn;
    const size_t mtu = packet_bytes();

    assert_true(from && to);
    post_receive(server, 1);
    post_long_write(from, to);
    WAIT_UNTIL(((volatile uint8_t *)target)[offset] != 0);
    enter_error_state(server);
    expect_completion(server, 1, IBV_WC_WR_FLUSH_ERR);
    size_t landed = packets_since(server, first) * mtu;

    /* Whatever could still land has done so by the time that both ends are gone. */
    assert_int_equal(ibv_destroy_qp(use(server)->id->qp), 0);
    assert_int_equal(ibv_dereg_mr(to), 0);
    enter_error_state(client);
    assert_int_equal(ibv_destroy_qp(client->id->qp), 0);
    assert_int_equal(ibv_dereg_mr(from), 0);
    client->id->qp = server->id->qp = NULL;
    ends_close();

    assert_in_range(landed, offset + 1, LONG_BYTES);
    assert_true(all_are(target, landed, 1));
    assert_true(landed == LONG_BYTES || all_are(target + landed, LONG_BYTES - landed, 0));
    return landed < LONG_BYTES;
}

FACT(ANY_DEVICE, the_count_after_a_flush_says_exactly_which_bytes_of_a_write_landed)
{
    unsigned cuts = 0;

    memset(source, 1, LONG_BYTES);
    for (size_t trial = 0; cuts < CUTS; trial++) {
        assert_true(trial < MAX_TRIALS);
        cuts += check_count_after_stop(trial * 50021 % (LONG_BYTES / 4));
    }
}
