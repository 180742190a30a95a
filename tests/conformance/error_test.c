/* The error state, and paths that are slow or cut. */
#include "fixture.h"

#define DELAY_MS 300
#define ACK_TIMEOUT_UNIT_NS UINT64_C(4096)
#define MARKER 9

FACT(ANY_DEVICE, the_error_state_flushes_all_work_in_order_and_then_a_marker)
{
    connect_ends(PATIENT);
    post_send(client, 1, 1, 0);
    post_send(client, 2, 1, IBV_SEND_SIGNALED);
    expect_no_completion(client);
    enter_error_state(client);
    post_marker(client, 3);
    for (uint64_t id = 1; id <= 3; id++)
        expect_completion(client, id, IBV_WC_WR_FLUSH_ERR);
}

FACT(ANY_DEVICE, the_error_state_flushes_receives_and_tells_the_peer_nothing)
{
    connect_ends(PATIENT);
    post_receive(client, 1);
    post_receive(server, 2);
    enter_error_state(client);
    expect_completion(client, 1, IBV_WC_WR_FLUSH_ERR);

    expect_no_completion(server);
    assert_false(platform_is_readable(server->events->fd));
    assert_int_equal(state_of(server), IBV_QPS_RTS);
}

FACT(SOFT_ROCE, a_receive_posted_in_the_error_state_flushes_only_once_a_send_follows)
{
    struct ibv_wc completion = {0};
    uint64_t seen = 0;

    connect_ends(PATIENT);
    enter_error_state(client);
    expect_no_completion(client);
    post_receive(client, 1);
    expect_no_completion(client);

    post_marker(client, 2);
    while (seen != (1 | 2)) {
        WAIT_UNTIL(ibv_poll_cq(client->queue, 1, &completion) == 1);
        assert_int_equal(completion.status, IBV_WC_WR_FLUSH_ERR);
        seen |= completion.wr_id;
    }
}

static void drain_delayed_access(enum ibv_wr_opcode opcode, enum side delayed)
{
    platform_delay(delayed, DELAY_MS);
    post_access(opcode, server->region->rkey, 0, INLINE_BYTES);
    expect_no_completion(client);
    enter_error_state(client);
    post_marker(client, MARKER);
    expect_completion(client, opcode, IBV_WC_WR_FLUSH_ERR);
    expect_completion(client, MARKER, IBV_WC_WR_FLUSH_ERR);
}

FACT(OWN_LINK, a_write_that_was_flushed_still_lands)
{
    connect_ends(PATIENT);
    memset(client->bytes, 1, INLINE_BYTES);
    drain_delayed_access(IBV_WR_RDMA_WRITE, CLIENT);
    memset(client->bytes, 2, INLINE_BYTES);
    assert_true(all_are(server->bytes, INLINE_BYTES, 0));
    WAIT_UNTIL(all_are(server->bytes, INLINE_BYTES, 1));
}

FACT(OWN_LINK, a_read_that_was_drained_never_lands)
{
    connect_ends(PATIENT);
    memset(server->bytes, 1, INLINE_BYTES);
    drain_delayed_access(IBV_WR_RDMA_READ, SERVER);

    /* This follows the data over the link. */
    assert_int_equal(rdma_disconnect(use(server)->id), 0);
    expect_event(client, RDMA_CM_EVENT_DISCONNECTED);
    assert_true(all_are(client->bytes, INLINE_BYTES, 0));
}

FACT(ANY_DEVICE, a_silent_peer_fails_work_after_one_ack_timeout_for_each_try)
{
    const struct settings settings = {.ack_timeout = 13, .retries = 6};
    const uint64_t timeout_ns = ACK_TIMEOUT_UNIT_NS << settings.ack_timeout;

    connect_ends(settings);
    enter_error_state(server);
    uint64_t start_ns = platform_now_ns();
    post_marker(client, 1);
    post_send(client, 2, 1, 0);
    expect_completion(client, 1, IBV_WC_RETRY_EXC_ERR);
    assert_true(platform_now_ns() - start_ns > settings.retries * timeout_ns);
    expect_completion(client, 2, IBV_WC_WR_FLUSH_ERR);
}

FACT(SOFT_ROCE, a_retry_count_of_seven_never_gives_up)
{
    const struct settings settings = {.ack_timeout = 10, .retries = RETRY_FOR_EVER};

    connect_ends(settings);
    enter_error_state(server);
    post_marker(client, 1);
    watch(32 * (ACK_TIMEOUT_UNIT_NS << settings.ack_timeout));
    expect_no_completion(client);
}

static void send_across_cut(enum side side)
{
    connect_ends((struct settings){.ack_timeout = 15, .retries = RETRY_FOR_EVER});
    memset(client->bytes, 1, MEMORY_BYTES);
    post_receive(server, 1);
    post_receive(server, 2);
    platform_cut(side);
    post_send(client, 3, MEMORY_BYTES, IBV_SEND_SIGNALED);
    expect_no_completion(client);
}

FACT(OWN_LINK, what_a_short_cut_lost_is_sent_again)
{
    send_across_cut(CLIENT);
    assert_true(all_are(server->bytes, MEMORY_BYTES, 0));
    platform_heal(CLIENT);
    expect_completion(server, 1, IBV_WC_SUCCESS);
    assert_true(all_are(server->bytes, MEMORY_BYTES, 1));
    expect_completion(client, 3, IBV_WC_SUCCESS);
}

FACT(OWN_LINK, a_send_whose_ack_was_lost_is_received_once)
{
    send_across_cut(SERVER);
    expect_completion(server, 1, IBV_WC_SUCCESS);
    assert_true(all_are(server->bytes, MEMORY_BYTES, 1));
    platform_heal(SERVER);
    expect_completion(client, 3, IBV_WC_SUCCESS);
    expect_no_completion(server);
}
