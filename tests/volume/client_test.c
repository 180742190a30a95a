/** @file The client that does not block, and the server's ways to read what is not cached. */
#include "rig.h"

#include <linux/io_uring.h>
#include <quiesce/quiesce.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/** More than the server's ring takes. */
#define DEPTH 400
#define CANARY 0xA5

static qs_worker *worker;
static qs_volume_client *client;
static uint8_t blocks[DEPTH][BLOCK_BYTES];

static void open_client(void)
{
    qs_op op;

    assert_status(qs_worker_open(NULL, &worker), QS_OK);
    assert_status(qs_volume_client_open(worker, disk->address,
                                        &QS_VOLUME_OPTIONS(.flags = QS_VOLUME_TAKE_OVER), NULL,
                                        &client, &op),
                  QS_OK);
    assert_error(
        qs_volume_client_start(client, &QS_VOLUME_IO(.action = QS_VOLUME_FLUSH), NULL, NULL),
        QS_STALE, "not open");
    assert_status(qs_await(worker, op, NULL), QS_OK);
}

static qs_op start(qs_volume_action action, size_t block, uint64_t timeout_ns)
{
    const qs_volume_io io = QS_VOLUME_IO(.action = action, .offset = block * BLOCK_BYTES,
                                         .size = BLOCK_BYTES, .buffer = blocks[block]);
    qs_op op;

    assert_status(
        qs_volume_client_start(
            client, &io, &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = blocks[block]), &op),
        QS_OK);
    return op;
}

static qs_event next_completion(void)
{
    qs_event event = {0};

    WAIT_UNTIL(qs_wait(worker, &event, 1, QS_SECOND) == 1 && event.op.id != 0);
    return event;
}

static void run_all_at_once(qs_volume_action action)
{
    for (size_t block = 0; block < DEPTH; block++) {
        memset(blocks[block], action == QS_VOLUME_WRITE ? (int)(block % 200) : CANARY, BLOCK_BYTES);
        start(action, block, 0);
    }
    for (size_t left = DEPTH; left > 0; left--) {
        const qs_event event = next_completion();
        size_t block = (size_t)((uint8_t *)event.user - blocks[0]) / BLOCK_BYTES;

        assert_status(event.status, QS_OK);
        assert_int_equal(event.size, BLOCK_BYTES);
        assert_int_equal(common_byte(event.user, BLOCK_BYTES), block % 200);
    }
}

static bool has_io_uring(void)
{
    struct io_uring_params parameters = {0};
    int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters);

    return fd >= 0 && close(fd) == 0;
}

static void reads_that_miss_the_cache_use_io_uring_or_else_threads(void **state)
{
    (void)state;
    open_client();
    run_all_at_once(QS_VOLUME_WRITE);
    disk->caches_nothing = true;
    disk->denies_io_uring = true;
    restart_server(0);
    run_all_at_once(QS_VOLUME_READ);
    assert_int_equal(disk->thread_reads, DEPTH);
    assert_int_equal(disk->ring_reads, 0);

    disk->denies_io_uring = false;
    restart_server(0);
    run_all_at_once(QS_VOLUME_READ);
    assert_int_equal(disk->thread_reads + disk->ring_reads, 2 * DEPTH);
    assert_status(qs_worker_close(worker), QS_OK);
    if (!has_io_uring())
        skip();
    assert_true(disk->ring_reads > 0);
}

static void deadline_and_cancel_end_a_read_with_no_help_and_leave_it_quiet(void **state)
{
    qs_event event;

    (void)state;
    open_client();
    pause_server();
    qs_op late = start(QS_VOLUME_READ, 0, 20 * QS_MS);
    qs_op cancelled = start(QS_VOLUME_READ, 1, 0);
    assert_status(qs_cancel(worker, cancelled), QS_OK);
    assert_status(qs_await(worker, cancelled, NULL), QS_CANCELLED);
    assert_error(qs_await(worker, late, &event), QS_TIMED_OUT, "timed out while connected");
    memset(blocks, CANARY, 2 * BLOCK_BYTES);

    kill(rig.server, SIGCONT);
    assert_status(qs_await(worker, start(QS_VOLUME_READ, 2, 0), NULL), QS_OK);
    assert_int_equal(common_byte(blocks, 2 * BLOCK_BYTES), CANARY);
    assert_status(qs_worker_close(worker), QS_OK);
}

static void close_ends_what_is_pending_and_frees_the_volume(void **state)
{
    qs_worker_stats stats = QS_INIT(qs_worker_stats);
    qs_op closing;

    (void)state;
    open_client();
    disk->stalls_syncs = true;
    qs_op flush;
    assert_status(
        qs_volume_client_start(client, &QS_VOLUME_IO(.action = QS_VOLUME_FLUSH), NULL, &flush),
        QS_OK);
    WAIT_UNTIL(qs_poll(worker, NULL, 0) == 0 && disk->waiting == 1);
    assert_status(
        qs_volume_client_close(client, &QS_OP_OPTIONS(.timeout_ns = HANG_GUARD_NS), &closing),
        QS_OK);
    assert_status(qs_await(worker, flush, NULL), QS_CLOSED);
    assert_status(qs_await(worker, closing, NULL), QS_OK);
    assert_int_equal(qs_volume_refresh(rig.client), 0);
    assert_string_equal(info_of(rig.client).writer, "");
    WAIT_UNTIL(qs_poll(worker, &(qs_event){0}, 1) == 0 &&
               qs_worker_query(worker, &stats) == QS_OK && stats.peers == 0 &&
               stats.operations == 0);
    assert_status(qs_worker_close(worker), QS_OK);
}

static long calls_held_by(qs_volume_server *server)
{
    static const char name[] = "\nquiesce_server_calls ";
    qs_metrics *metrics = NULL;
    const char *text = NULL;

    assert_status(qs_metrics_open(&metrics), QS_OK);
    assert_status(qs_metrics_add_volume_server(metrics, server), QS_OK);
    assert_status(qs_metrics_text(metrics, &text), QS_OK);
    long count = strtol(strstr(text, name) + strlen(name), NULL, 10);
    qs_metrics_close(metrics);
    return count;
}

/** The volume is shared, so that no client makes calls of its own to keep a claim. */
static void server_drops_reads_that_wait_for_a_stuck_disk_once_their_callers_go(void **state)
{
    const qs_volume_server_options options =
        QS_VOLUME_SERVER_OPTIONS(.flags = QS_VOLUME_SHARED, .disk_threads = 1,
                                 .state_folder = disk->state_folder);
    qs_volume_server *server = NULL;
    qs_worker *servers = NULL;
    qs_op reads[3];

    (void)state;
    assert_int_equal(stop_server(), 0);
    disk->denies_io_uring = true;
    assert_status(qs_volume_server_open(rig.image, &options, &server), QS_OK);
    qs_runner_enter(qs_volume_server_runner(server), &servers);
    assert_status(qs_listen(servers, disk->address, NULL), QS_OK);
    qs_runner_leave(qs_volume_server_runner(server));
    open_client();
    disk->stalls_reads = true;
    for (size_t i = 0; i < COUNT_OF(reads); i++)
        reads[i] = start(QS_VOLUME_READ, i, 0);
    WAIT_UNTIL(qs_poll(worker, NULL, 0) == 0 && disk->waiting == 1 && calls_held_by(server) == 3);
    for (size_t i = 0; i < COUNT_OF(reads); i++)
        qs_cancel(worker, reads[i]);
    WAIT_UNTIL(qs_poll(worker, NULL, 0) == 0 && calls_held_by(server) == 1);
    disk->stalls_reads = false;
    assert_status(qs_worker_close(worker), QS_OK);
    assert_status(qs_volume_server_close(server), QS_OK);
    assert_int_equal(disk->thread_reads, 1);
}

static void wrong_arguments_start_nothing(void **state)
{
    const qs_volume_io wrong[] = {
        QS_VOLUME_IO(.action = 0),
        QS_VOLUME_IO(.action = QS_VOLUME_REFRESH + 1),
        QS_VOLUME_IO(.action = QS_VOLUME_FLUSH, .size = 1),
        QS_VOLUME_IO(.action = QS_VOLUME_TRIM, .size = 1, .buffer = blocks),
        QS_VOLUME_IO(.action = QS_VOLUME_READ, .size = 1, .buffer = blocks, .capacity = 1),
        QS_VOLUME_IO(.action = QS_VOLUME_CACHE, .flags = QS_VOLUME_WRITE_THROUGH, .size = 1),
    };
    qs_volume_client *other = NULL;

    (void)state;
    open_client();
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_status(qs_volume_client_start(client, &wrong[i], NULL, NULL), QS_INVALID);
    assert_error(qs_volume_client_start(client, &QS_VOLUME_IO(.action = QS_VOLUME_FLUSH),
                                        &QS_OP_OPTIONS(.flags = QS_NOW), NULL),
                 QS_INVALID, "no flags");
    assert_error(qs_volume_client_open(worker, disk->address,
                                       &QS_VOLUME_OPTIONS(.worker = &QS_WORKER_OPTIONS()), NULL,
                                       &other, NULL),
                 QS_INVALID, "caller's worker");
    assert_int_equal(qs_poll(worker, &(qs_event){0}, 1), 0);
    assert_status(qs_worker_close(worker), QS_OK);
}

int run_client_tests(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(reads_that_miss_the_cache_use_io_uring_or_else_threads),
        RIG_TEST(deadline_and_cancel_end_a_read_with_no_help_and_leave_it_quiet),
        RIG_TEST(close_ends_what_is_pending_and_frees_the_volume),
        SHARED_RIG_TEST(server_drops_reads_that_wait_for_a_stuck_disk_once_their_callers_go),
        RIG_TEST(wrong_arguments_start_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
