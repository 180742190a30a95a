/* What only the simulator can show: it is too rare, too slow or too harmful on a real device. */
#include "simulated/simulated.h"

#define MAX_TRIALS 400
#define SECOND (1000 * MS)

static uint8_t snapshot[MEMORY_BYTES];

static void start_write_and_see_it_land(void)
{
    connect_ends(PATIENT);
    memset(client->bytes, 1, MEMORY_BYTES);
    post_receive(server, 1);
    post_access(IBV_WR_RDMA_WRITE, server->region->rkey, 0, MEMORY_BYTES);
    WAIT_UNTIL(!all_are(server->bytes, MEMORY_BYTES, 0));
}

/* Stops the target in the middle of a WRITE, and says whether its memory changed afterwards. */
static bool lands_after(void (*stop)(void))
{
    start_write_and_see_it_land();
    stop();
    memcpy(snapshot, server->bytes, MEMORY_BYTES);
    watch(MS);
    bool late = memcmp(snapshot, server->bytes, MEMORY_BYTES) != 0;
    ends_close();
    return late;
}

static void stop_by_error_state(void)
{
    enter_error_state(server);
}

static void stop_by_receive_flush(void)
{
    enter_error_state(server);
    expect_completion(server, 1, IBV_WC_WR_FLUSH_ERR);
}

static void stop_by_destroying(void)
{
    enter_error_state(server);
    assert_int_equal(ibv_destroy_qp(server->id->qp), 0);
    server->id->qp = NULL;
}

static void stop_by_deregistering(void)
{
    assert_int_equal(ibv_dereg_mr(use(server)->region), 0);
    server->region = NULL;
}

FACT(ANY_DEVICE, a_packet_can_land_after_the_error_state_but_not_after_a_fence)
{
    for (unsigned trial = 0; !lands_after(stop_by_error_state); trial++)
        assert_true(trial < MAX_TRIALS);
    for (unsigned trial = 0; trial < 10; trial++) {
        assert_false(lands_after(stop_by_receive_flush));
        assert_false(lands_after(stop_by_destroying));
        assert_false(lands_after(stop_by_deregistering));
    }
}

FACT(ANY_DEVICE, a_black_hole_fails_a_connect_after_78_seconds)
{
    ends_open();
    platform_cut(CLIENT);
    client_request(PATIENT, htons(1));
    sim_run_until(sim_now_ns() + 77 * SECOND);
    assert_false(platform_is_readable(client->events->fd));
    expect_event(client, RDMA_CM_EVENT_UNREACHABLE);
}

FACT(ANY_DEVICE, a_kill_stops_access_and_disconnects)
{
    start_write_and_see_it_land();
    sim_process_kill(processes[SERVER]);
    memcpy(snapshot, server->bytes, MEMORY_BYTES);
    expect_event(client, RDMA_CM_EVENT_DISCONNECTED);
    assert_memory_equal(snapshot, server->bytes, MEMORY_BYTES);
    ends_abandon();
}

FACT(ANY_DEVICE, a_removed_device_stops_tells_each_id_and_returns_as_another)
{
    start_write_and_see_it_land();
    const struct ibv_context *removed = server->id->verbs;
    sim_nic_remove(SERVER, 0);
    memcpy(snapshot, server->bytes, MEMORY_BYTES);
    assert_ptr_equal(expect_event(server, RDMA_CM_EVENT_DEVICE_REMOVAL).id, server->listener);
    assert_ptr_equal(expect_event(server, RDMA_CM_EVENT_DEVICE_REMOVAL).id, server->id);
    watch(MS);
    assert_memory_equal(snapshot, server->bytes, MEMORY_BYTES);
    assert_int_equal(ibv_destroy_qp(server->id->qp), EIO);
    assert_int_equal(ibv_dereg_mr(server->region), EIO);

    ends_abandon();
    sim_nic_restore(SERVER, 0);
    connect_ends(PATIENT);
    assert_ptr_not_equal(server->id->verbs, removed);
}

FACT(ANY_DEVICE, a_request_can_be_made_to_fail_and_the_rest_flush)
{
    connect_ends(PATIENT);
    platform_delay(SERVER, 1);
    assert_false(sim_nic_fail_request(processes[CLIENT], true));
    post_access(IBV_WR_RDMA_READ, server->region->rkey, 0, MEMORY_BYTES);
    post_marker(client, 1);
    assert_int_equal(sim_nic_in_flight(CLIENT, 0), 2);
    assert_true(sim_nic_fail_request(processes[CLIENT], true));
    expect_completion(client, IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR);
    expect_completion(client, 1, IBV_WC_WR_FLUSH_ERR);
}

FACT(ANY_DEVICE, each_abuse_of_a_queue_is_counted)
{
    connect_ends(PATIENT);
    for (int i = 0; i <= server->queue->cqe; i++) {
        assert_int_equal(sim_nic_abuses().overruns, 0);
        post_receive(server, 0);
        post_send(client, 0, 1, IBV_SEND_SIGNALED);
        expect_completion(client, 0, IBV_WC_SUCCESS);
    }
    assert_int_equal(sim_nic_abuses().overruns, 1);
    assert_int_equal(state_of(server), IBV_QPS_ERR);

    connect_ends(PATIENT);
    while (try_post(client, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 1) == 0)
        continue;
    watch(MS);
    assert_int_equal(sim_nic_abuses().queues_full, 1);
    assert_int_equal(sim_nic_abuses().not_ready, 1);
}

static void invalidate_twice(void)
{
    bind_window(1);
    post_invalidate(1);
    post_invalidate(2);
    watch(MS);
}

FACT(SOFT_ROCE, a_second_invalidate_fails_the_run)
{
    connect_ends(PATIENT);
    expect_failure(invalidate_twice, "invalidated twice");
}

static void post_after_destroying(void)
{
    assert_int_equal(ibv_destroy_qp(use(client)->id->qp), 0);
    post_marker(client, 1);
}

FACT(ANY_DEVICE, using_a_destroyed_object_fails_the_run)
{
    connect_ends(PATIENT);
    expect_failure(post_after_destroying, "ibv_post_send used a destroyed queue pair");
}

static void close_with_an_event_out(void)
{
    struct ibv_cq *queue = NULL;
    void *context = NULL;

    assert_int_equal(ibv_req_notify_cq(use(client)->queue, 0), 0);
    post_marker(client, 1);
    WAIT_UNTIL(ibv_get_cq_event(client->channel, &queue, &context) == 0);
    end_close(client);
}

FACT(ANY_DEVICE, destroying_with_an_unacknowledged_event_fails_the_run)
{
    connect_ends(PATIENT);
    expect_failure(close_with_an_event_out, "ibv_destroy_cq would block");
}

static void exit_with_a_domain(void)
{
    assert_non_null(ibv_alloc_pd(use(client)->id->verbs));
    end_close(client);
    sim_process_exit(processes[CLIENT]);
}

FACT(ANY_DEVICE, a_leak_is_named)
{
    connect_ends(PATIENT);
    expect_failure(exit_with_a_domain, "leaked: protection domain");
}
