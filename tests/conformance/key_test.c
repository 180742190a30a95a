/* What keys allow. No window is invalidated twice: that panics a kernel with Soft-RoCE. */
#include "fixture.h"

#define WINDOW_BYTES 256
#define BINDS_TO_REPEAT 256

static void expect_write_refused(uint32_t key, uint32_t offset)
{
    memset(client->bytes, 1, WINDOW_BYTES);
    memset(server->bytes, 0, MEMORY_BYTES);
    expect_access(IBV_WR_RDMA_WRITE, key, offset, WINDOW_BYTES, IBV_WC_REM_ACCESS_ERR);
    assert_true(all_are(server->bytes, MEMORY_BYTES, 0));
}

static void expect_write_allowed(uint32_t key, uint32_t offset)
{
    memset(client->bytes, 1, WINDOW_BYTES);
    memset(server->bytes, 0, MEMORY_BYTES);
    expect_access(IBV_WR_RDMA_WRITE, key, offset, WINDOW_BYTES, IBV_WC_SUCCESS);
    assert_true(all_are(server->bytes + offset, WINDOW_BYTES, 1));
}

static void invalidate(void)
{
    post_invalidate(1);
    expect_completion(server, 1, IBV_WC_SUCCESS);
}

FACT(ANY_DEVICE, a_deregistered_key_fails_both_queue_pairs_with_no_event)
{
    connect_ends(PATIENT);
    uint32_t key = server->region->rkey;
    expect_write_allowed(key, 0);
    assert_int_equal(ibv_dereg_mr(use(server)->region), 0);
    server->region = NULL;

    expect_write_refused(key, 0);
    WAIT_UNTIL(state_of(client) == IBV_QPS_ERR && state_of(server) == IBV_QPS_ERR);
    expect_no_completion(server);
    assert_false(platform_is_readable(server->events->fd));
}

FACT(ANY_DEVICE, a_region_checks_its_bounds)
{
    connect_ends(PATIENT);
    expect_write_allowed(server->region->rkey, MEMORY_BYTES - WINDOW_BYTES);
    expect_write_refused(server->region->rkey, MEMORY_BYTES - WINDOW_BYTES + 1);
}

FACT(ANY_DEVICE, a_region_checks_its_rights)
{
    connect_ends(PATIENT);
    register_again(server, IBV_ACCESS_REMOTE_READ);
    expect_access(IBV_WR_RDMA_READ, server->region->rkey, 0, WINDOW_BYTES, IBV_WC_SUCCESS);
    expect_write_refused(server->region->rkey, 0);
}

FACT(WINDOWS, a_window_opens_a_region_whose_own_key_is_refused)
{
    connect_ends(PATIENT);
    expect_write_allowed(bind_window(WINDOW_BYTES), 0);
    expect_write_refused(server->region->rkey, 0);
}

FACT(WINDOWS, a_window_works_only_through_its_queue_pair)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    struct end *owner = server;
    expect_write_allowed(key, 0);

    connect_ends(PATIENT);
    server = owner;
    expect_write_refused(key, 0);
}

FACT(WINDOWS, an_invalidated_key_is_refused)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    invalidate();
    expect_write_allowed(bind_window(WINDOW_BYTES), 0);
    expect_write_refused(key, 0);
}

FACT(WINDOWS, an_old_key_works_again_after_256_binds)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    for (unsigned binds = 1; binds <= BINDS_TO_REPEAT; binds++) {
        invalidate();
        assert_int_equal(bind_window(WINDOW_BYTES) == key, binds == BINDS_TO_REPEAT);
    }
    expect_write_allowed(key, 0);
}

FACT(WINDOWS | SOFT_ROCE, soft_roce_checks_only_the_bounds_of_a_windows_region)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    expect_write_allowed(key, WINDOW_BYTES);
    expect_write_refused(key, MEMORY_BYTES - 1);
}

FACT(WINDOWS | HARDWARE, hardware_checks_a_windows_bounds)
{
    connect_ends(PATIENT);
    expect_write_refused(bind_window(WINDOW_BYTES), 1);
}

FACT(WINDOWS, a_bound_window_keeps_its_region_registered_and_open)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    assert_int_not_equal(ibv_dereg_mr(server->region), 0);
    expect_write_allowed(key, 0);
}

/* The end of the test frees the window, and then the queue pair goes. */
FACT(WINDOWS | SOFT_ROCE, a_stalled_invalidate_is_flushed_and_its_window_keeps_the_queue_pair)
{
    connect_ends(PATIENT);
    uint32_t key = bind_window(WINDOW_BYTES);
    post_send(server, 1, 1, 0);
    post_invalidate(2);
    expect_no_completion(server);
    expect_write_allowed(key, 0);

    enter_error_state(server);
    expect_completion(server, 1, IBV_WC_WR_FLUSH_ERR);
    expect_completion(server, 2, IBV_WC_WR_FLUSH_ERR);
    assert_int_not_equal(ibv_destroy_qp(server->id->qp), 0);
}
