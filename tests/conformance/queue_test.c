/* Work queues, completions and notification on a sound connection. */
#include "fixture.h"

#include <endian.h>

FACT(ANY_DEVICE, a_send_carries_its_bytes_and_immediate_data)
{
    const uint32_t size = MEMORY_BYTES - 3;

    connect_ends(PATIENT);
    for (uint32_t i = 0; i < size; i++)
        client->bytes[i] = (uint8_t)(i % 251);
    post_receive(server, 1);
    post_send(client, 2, size, IBV_SEND_SIGNALED);

    struct ibv_wc received = expect_completion(server, 1, IBV_WC_SUCCESS);
    assert_int_equal(received.opcode, IBV_WC_RECV);
    assert_int_equal(received.byte_len, size);
    assert_true(received.wc_flags & IBV_WC_WITH_IMM);
    assert_int_equal(be32toh(received.imm_data), 2);
    assert_memory_equal(server->bytes, client->bytes, MEMORY_BYTES);
    assert_int_equal(expect_completion(client, 2, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
}

FACT(ANY_DEVICE, reads_writes_and_markers_need_no_call_and_no_receive_at_the_target)
{
    connect_ends(PATIENT);
    memset(client->bytes, 1, MEMORY_BYTES);
    expect_access(IBV_WR_RDMA_WRITE, server->region->rkey, 0, MEMORY_BYTES, IBV_WC_SUCCESS);
    assert_true(all_are(server->bytes, MEMORY_BYTES, 1));
    memset(server->bytes, 2, MEMORY_BYTES);
    expect_access(IBV_WR_RDMA_READ, server->region->rkey, 0, MEMORY_BYTES, IBV_WC_SUCCESS);
    assert_true(all_are(client->bytes, MEMORY_BYTES, 2));
    post_marker(client, 3);
    expect_completion(client, 3, IBV_WC_SUCCESS);
    expect_no_completion(server);
}

FACT(ANY_DEVICE, unsignalled_work_is_done_in_order_and_gives_no_completion)
{
    connect_ends(PATIENT);
    for (uint32_t id = 1; id <= 3; id++) {
        post_receive(server, id);
        post_send(client, id, id, id == 3 ? IBV_SEND_SIGNALED : 0);
    }
    expect_completion(client, 3, IBV_WC_SUCCESS);
    for (uint32_t id = 1; id <= 3; id++)
        assert_int_equal(expect_completion(server, id, IBV_WC_SUCCESS).byte_len, id);
}

FACT(ANY_DEVICE, a_send_waits_for_a_receive_and_only_inline_data_is_read_at_the_post)
{
    connect_ends(PATIENT);
    memset(client->bytes, 1, MEMORY_BYTES);
    post_send(client, 1, MEMORY_BYTES, 0);
    post_send(client, 2, INLINE_BYTES, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
    expect_no_completion(client);

    memset(client->bytes, 2, MEMORY_BYTES);
    post_receive(server, 3);
    post_receive(server, 4);
    expect_completion(client, 2, IBV_WC_SUCCESS);
    expect_completion(server, 3, IBV_WC_SUCCESS);
    expect_completion(server, 4, IBV_WC_SUCCESS);
    assert_true(all_are(server->bytes, INLINE_BYTES, 1));
    assert_true(all_are(server->bytes + INLINE_BYTES, MEMORY_BYTES - INLINE_BYTES, 2));
}

FACT(ANY_DEVICE, a_send_that_may_not_wait_for_a_receive_fails)
{
    connect_ends((struct settings){.retries = RETRY_FOR_EVER, .not_ready_retries = 0});
    post_send(client, 1, 1, 0);
    expect_completion(client, 1, IBV_WC_RNR_RETRY_EXC_ERR);
    assert_int_equal(state_of(client), IBV_QPS_ERR);
}

FACT(ANY_DEVICE, a_full_send_queue_refuses_a_post)
{
    connect_ends(PATIENT);
    for (uint32_t id = 0; id < client->limits.max_send_wr; id++)
        post_send(client, id, 1, 0);
    assert_int_equal(try_post(client, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 1), ENOMEM);
}

/* Returns once the server has a receive's completion queued, or is about to have. */
static void deliver(uint64_t id)
{
    post_receive(server, id);
    post_send(client, id, 1, IBV_SEND_SIGNALED);
    expect_completion(client, id, IBV_WC_SUCCESS);
}

static void expect_no_signal(void)
{
    watch(WATCH_NS);
    assert_false(platform_is_readable(server->channel->fd));
}

FACT(ANY_DEVICE, arming_signals_once_and_not_for_what_is_already_queued)
{
    struct ibv_cq *queue = NULL;
    void *context = NULL;

    connect_ends(PATIENT);
    deliver(1);
    expect_no_signal();
    assert_int_equal(ibv_req_notify_cq(use(server)->queue, 0), 0);
    expect_no_signal();

    deliver(2);
    WAIT_UNTIL(platform_is_readable(server->channel->fd));
    assert_int_equal(ibv_get_cq_event(use(server)->channel, &queue, &context), 0);
    ibv_ack_cq_events(queue, 1);
    assert_ptr_equal(queue, server->queue);
    assert_ptr_equal(context, server);

    deliver(3);
    expect_no_signal();
    for (uint64_t id = 1; id <= 3; id++)
        expect_completion(server, id, IBV_WC_SUCCESS);
}

FACT(ANY_DEVICE, what_a_queue_pair_uses_cannot_be_freed)
{
    connect_ends(PATIENT);
    assert_int_equal(ibv_destroy_cq(use(server)->queue), EBUSY);
    assert_int_equal(ibv_destroy_comp_channel(server->channel), EBUSY);
    assert_int_equal(ibv_dealloc_pd(server->domain), EBUSY);
    deliver(1);
}
