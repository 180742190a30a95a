/* A GPU that is slow, stuck or broken, and how its memory reaches a NIC. */
#include "cuda/gpu.h"
#include "scene.h"

#define PAGES 512
#define PAGE_BYTES 256

static struct gpu_model *add_gpu(struct node *node, enum gpu_nic_path path)
{
    return sim_gpu_install(node->process,
                           (struct gpu_traits){path, .can_flush = true, .copy_ns = 100 * QS_US});
}

static qs_status try_register(struct node *node, void *address, size_t size)
{
    qs_region region;

    return qs_register(at(node), address, size, &QS_REGION_OPTIONS(.kind = QS_MEMORY_CUDA),
                       &region);
}

static void *gpu_buffer(struct node *node, size_t size, unsigned pattern)
{
    void *address = gpu_address(fill(scene_alloc(size), size, pattern));

    assert_ok(try_register(node, address, size));
    return address;
}

SCENARIO(gpu_memory_needs_a_driver_and_one_operation_takes_one_gpu)
{
    struct pair pair = pair_start(1, 0);
    char *first = gpu_address(scene_alloc(8));
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    char *second = (char *)((uintptr_t)gpu_address(scene_alloc(8)) | SECOND_GPU_BIT);

    assert_status(try_register(pair.client, first, 8), QS_NO_DEVICE);
    assert_non_null(strstr(qs_last_error(), "libcuda.so.1"));
    add_gpu(pair.client, GPU_DMA_BUF);
    assert_ok(try_register(pair.client, first, 8));
    assert_ok(try_register(pair.client, second, 8));
    assert_status(qs_sendv(at(pair.client), pair.to_server, 0,
                           (qs_range[]){{first, 8}, {second, 8}}, 2, NULL, NULL),
                  QS_INVALID);
    assert_non_null(strstr(qs_last_error(), "GPUs 0 and 1"));

    struct grant grant = grant_start(&pair, 8);
    fill(grant.bytes, grant.size, 1);
    assert_ok(await(read_start(&pair, &grant, second, 0)));
    assert_true(holds(sim_gpu_view(second), 8, 1));
}

/* Returns the GPU, once a read into it has succeeded twice. The first may come before its key. */
static const struct gpu_model *read_twice(enum gpu_nic_path path)
{
    struct pair pair = pair_start(1, 0);
    struct gpu_model *gpu = add_gpu(pair.client, path);
    struct grant grant = grant_start(&pair, LARGE_BYTES);
    void *destination = gpu_buffer(pair.client, grant.size, 0);

    for (unsigned pattern = 1; pattern <= 2; pattern++) {
        gpu->copy_calls = 0;
        fill(grant.bytes, grant.size, pattern);
        assert_ok(await(read_start(&pair, &grant, destination, 0)));
        assert_true(holds(sim_gpu_view(destination), grant.size, pattern));
    }
    return gpu;
}

SCENARIO(nic_reads_into_a_gpu_with_no_copy_wherever_it_can_register_that)
{
    for (enum gpu_nic_path path = 0; path < GPU_NIC_PATHS; path++) {
        const struct gpu_model *gpu = read_twice(path);
        bool is_direct = path != GPU_NO_NIC_PATH && scene_profile() != SIM_RXE;

        assert_int_equal(gpu->copy_calls == 0, is_direct);
        assert_int_equal(gpu->flushes > 0, is_direct);
    }
}

SCENARIO(small_pages_are_copied_in_batches)
{
    struct pair pair = pair_start(1, 0);
    const struct gpu_model *gpu = add_gpu(pair.client, GPU_NO_NIC_PATH);
    struct grant grant = grant_start(&pair, (size_t)PAGES * PAGE_BYTES);
    char *pages = gpu_buffer(pair.client, grant.size, 0);
    struct outcome *read = outcome_new(0, 0);
    uint32_t here[PAGES];
    uint32_t there[PAGES];

    for (uint32_t i = 0; i < PAGES; i++)
        here[i] = there[i] = i * 7 % PAGES;
    fill(grant.bytes, grant.size, 1);
    assert_ok(
        qs_read_pages(at(pair.client), pair.to_server, &grant.remote,
                      &QS_PAGES(.arrays = &(qs_array){pages, PAGES, PAGE_BYTES}, .array_count = 1,
                                .count = PAGES, .indexes = here, .remote_indexes = there),
                      &read->options, NULL));
    assert_ok(await(read));
    assert_true(holds(sim_gpu_view(pages), grant.size, 1));
    assert_in_range(gpu->copy_calls, 1, PAGES / 8);
}

SCENARIO(copy_that_will_not_end_is_reported_and_its_operation_waits_for_it)
{
    struct pair pair = pair_start(1, 0);
    struct gpu_model *gpu = add_gpu(pair.client, GPU_NO_NIC_PATH);
    struct grant grant = grant_start(&pair, SLICE_BYTES);
    void *destination = gpu_buffer(pair.client, grant.size, 0);

    fill(grant.bytes, grant.size, 1);
    gpu->is_stuck = true;
    struct outcome *read = read_start(&pair, &grant, destination, 100 * QS_MS);
    RUN_UNTIL(pair.client->stuck_events > 0);
    assert_false(read->done);
    pair_expect_working(&pair);

    gpu->is_stuck = false;
    assert_status(await(read), QS_TIMED_OUT);
    assert_true(holds(sim_gpu_view(destination), grant.size, 1));
}

SCENARIO(failed_gpu_fails_its_own_operations_and_no_peer_gets_its_bytes_as_a_success)
{
    struct pair pair = pair_start(1, 0);
    struct gpu_model *gpu = add_gpu(pair.server, GPU_NO_NIC_PATH);
    const qs_range range = {gpu_buffer(pair.server, LARGE_BYTES, 1), LARGE_BYTES};
    struct grant readable = grant_ranges(&pair, &range, 1, QS_ACCESS_READ);
    struct grant writable = grant_ranges(&pair, &range, 1, QS_ACCESS_WRITE);
    struct outcome *sent = outcome_new(0, 0);

    gpu->has_failed = true;
    assert_status(await(read_start(&pair, &readable, scene_alloc(LARGE_BYTES), 0)), QS_REVOKED);
    assert_status(await(write_start(&pair, &writable, scene_alloc(LARGE_BYTES), 0)), QS_REVOKED);
    assert_status(await(readable.ended), QS_BROKEN);
    assert_status(await(writable.ended), QS_BROKEN);
    assert_ok(qs_send(at(pair.server), pair.to_client, 0, range.address, 8, &sent->options, NULL));
    assert_status(await(sent), QS_BROKEN);
    assert_non_null(strstr(sent->event.detail, "illegal memory access"));
    pair_expect_working(&pair);
}

SCENARIO(long_message_that_was_put_back_is_received_into_a_gpu_again)
{
    const size_t size = 2 * MIB + 100;
    struct pair pair = pair_start(1, 0);
    const qs_range first = {gpu_address(scene_alloc(size)), size};
    const qs_region_options on_gpu = QS_REGION_OPTIONS(.kind = QS_MEMORY_CUDA);
    struct outcome *taken = outcome_new(0, QS_RETURNABLE);
    struct outcome *again = outcome_new(0, 0);
    qs_region region;

    add_gpu(pair.server, GPU_NO_NIC_PATH);
    assert_ok(qs_register(at(pair.server), first.address, size, &on_gpu, &region));
    assert_ok(qs_send(at(pair.client), pair.to_server, 0, fill(scene_alloc(size), size, 1), size,
                      &outcome_new(0, 0)->options, NULL));
    assert_ok(qs_recvv(at(pair.server), pair.to_client, 0, &first, 1, &taken->options, NULL));
    assert_ok(await(taken));

    assert_ok(qs_deregister(at(pair.server), region));
    assert_status(qs_put_back(at(pair.server), taken->event.message, &first, 1), QS_INVALID);
    assert_ok(try_register(pair.server, first.address, size));
    assert_ok(qs_put_back(at(pair.server), taken->event.message, &first, 1));

    void *second = gpu_buffer(pair.server, size, 0);
    assert_ok(qs_recv(at(pair.server), pair.to_client, 0, second, size, &again->options, NULL));
    assert_ok(await(again));
    assert_true(holds(sim_gpu_view(second), size, 1));
}

/* A receipt has one bit for each of the last 256 writes, and must cover all that are unanswered. */
SCENARIO(writes_get_no_further_ahead_of_one_that_a_gpu_holds_than_a_receipt_can_tell)
{
    struct node *server = node_start(0);
    struct outcome *later[300];

    node_listen(server, "tcp://", 1);
    struct pair pair = pair_connect(node_start(0), server);
    struct gpu_model *gpu = add_gpu(server, GPU_NO_NIC_PATH);
    struct grant slow =
        grant_ranges(&pair, &(qs_range){gpu_buffer(server, 8, 0), 8}, 1, QS_ACCESS_WRITE);
    struct grant quick = grant_start(&pair, 8);
    const void *source = fill(scene_alloc(8), 8, 1);

    gpu->is_stuck = true;
    struct outcome *held = write_start(&pair, &slow, source, 0);
    for (size_t i = 0; i < COUNT_OF(later); i++)
        later[i] = write_start(&pair, &quick, source, 0);
    run_for(100 * QS_MS);
    assert_true(later[0]->done);
    assert_false(held->done || later[255]->done);

    gpu->is_stuck = false;
    assert_ok(await(held));
    for (size_t i = 0; i < COUNT_OF(later); i++)
        assert_ok(await(later[i]));
}

static void reply_with_attachment(qs_server *server, const qs_incoming *call)
{
    assert_ok(qs_reply(server, call->request,
                       &QS_REPLY(.attachment = &(qs_range){call->user, 8}, .attachment_count = 1)));
}

SCENARIO(reply_that_has_arrived_reaches_the_gpu_though_its_server_closes)
{
    struct pair pair = pair_start(1, 0);
    struct gpu_model *gpu = add_gpu(pair.client, GPU_NO_NIC_PATH);
    const qs_range room = {gpu_buffer(pair.client, 8, 0), 8};
    struct outcome *call = outcome_new(0, 0);
    qs_server *server = NULL;

    assert_ok(qs_server_open(at(pair.server), NULL, &server));
    assert_ok(qs_server_method(server, "get", reply_with_attachment,
                               &QS_METHOD_OPTIONS(.user = fill(scene_alloc(8), 8, 1))));
    gpu->is_stuck = true;
    assert_ok(
        qs_call(at(pair.client), pair.to_server,
                &QS_CALL(.method = "get", .reply_attachment = &room, .reply_attachment_count = 1),
                &call->options, NULL));
    RUN_UNTIL(gpu->copy_calls > 0);
    node_stop(pair.server);
    RUN_UNTIL(!peer_info(pair.client, pair.to_server).lanes);
    run_for(100 * QS_MS);
    assert_false(call->done);

    gpu->is_stuck = false;
    assert_ok(await(call));
    assert_true(holds(sim_gpu_view(room.address), 8, 1));
}
