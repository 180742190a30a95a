/** @file Each failure has its status and names its cause. */
#include "rig.h"

#include <endian.h>
#include <quiesce/metrics.h>
#include <unistd.h>

static void range_past_the_end_changes_nothing(void **state)
{
    const uint64_t offsets[] = {IMAGE_BYTES - BLOCK_BYTES + 1, IMAGE_BYTES, UINT64_MAX};
    uint8_t block[BLOCK_BYTES];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        assert_error(qs_volume_read(rig.client, offsets[i], block, BLOCK_BYTES, 0), QS_OUT_OF_RANGE,
                     "stay within");
        assert_error(qs_volume_trim(rig.client, offsets[i], BLOCK_BYTES, 0), QS_OUT_OF_RANGE,
                     "stay within");
        assert_error(qs_volume_zero(rig.client, offsets[i], BLOCK_BYTES, 0), QS_NO_SPACE,
                     "stay within");
        assert_error(write_block(rig.client, 'A', offsets[i], 0), QS_NO_SPACE, "stay within");
    }
    assert_int_equal(disk->writes, 0);
    assert_int_equal(write_block(rig.client, 'A', IMAGE_BYTES - BLOCK_BYTES, 0), 0);
}

static void read_only_volume_refuses_every_change(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    kill_server();
    start_server(QS_VOLUME_READ_ONLY);
    assert_error(write_block(rig.client, 'B', 0, 0), QS_READ_ONLY, "read-only");
    assert_error(qs_volume_trim(rig.client, 0, BLOCK_BYTES, 0), QS_READ_ONLY, "read-only");
    assert_error(qs_volume_zero(rig.client, 0, BLOCK_BYTES, 0), QS_READ_ONLY, "read-only");
    assert_int_equal(read_block(0), 'A');
    assert_int_equal(info_of(hasty_client()).flags, QS_VOLUME_READ_ONLY);
}

static void errors_of_the_disk_reach_the_client_and_pass(void **state)
{
    const int errors[][2] = {
        {ENOSPC, QS_NO_SPACE}, {EDQUOT, QS_NO_SPACE}, {EIO, QS_IO_ERROR}, {ENXIO, QS_IO_ERROR}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        disk->write_error = errors[i][0];
        assert_error(write_block(rig.client, 'A', 0, 0), errors[i][1], strerror(errors[i][0]));
    }
    disk->write_error = 0;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(truncate(rig.image, 1), 0);
    assert_error(qs_volume_read(rig.client, 0, (char[2]){0}, 2, 0), QS_IO_ERROR, "cannot read");
}

static void image_that_has_shrunk_is_left_untouched(void **state)
{
    (void)state;
    kill_server();
    assert_int_equal(truncate(rig.image, MIB), 0);
    start_server(0);
    assert_error(write_block(rig.client, 'A', 0, 0), QS_STALE, "1048576 bytes");
    assert_int_equal(disk->writes, 0);
}

static void client_times_out_with_no_server_and_works_with_the_next(void **state)
{
    qs_volume *client = hasty_client();
    qs_volume *other = NULL;

    (void)state;
    kill_server();
    assert_error(write_block(client, 'A', 0, 0), QS_TIMED_OUT, "out of reach");
    assert_error(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.timeout_ns = SHORT_NS), &other),
                 QS_TIMED_OUT, "cannot connect");
    start_server(0);
    WAIT_UNTIL(write_block(client, 'B', BLOCK_BYTES, 0) == 0);
    assert_int_equal(read_block(0), 0);
}

static void wrong_arguments_are_named(void **state)
{
    const qs_worker_options keyed = QS_WORKER_OPTIONS(.key = "sixteen letters!", .key_size = 16);
    qs_volume_server *server = NULL;
    qs_volume *client = NULL;

    (void)state;
    assert_error(qs_volume_open(NULL, NULL, &client), QS_INVALID, "NULL");
    assert_error(qs_volume_open("nonsense", NULL, &client), QS_BAD_ADDRESS, "nonsense");
    assert_error(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.reserved = 1), &client),
                 QS_INVALID, "reserved");
    assert_error(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.worker = &keyed), &client),
                 QS_REFUSED, "key");
    assert_error(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.id = ""), &client), QS_INVALID,
                 "1 to 63 letters");
    assert_error(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.label = "a\nb"), &client),
                 QS_INVALID, "1 to 47 printable");
    assert_error(
        qs_volume_open(disk->address,
                       &QS_VOLUME_OPTIONS(.flags = QS_VOLUME_READ_ONLY | QS_VOLUME_TAKE_OVER),
                       &client),
        QS_INVALID, "not both");
    assert_error(qs_volume_flush(NULL, 0), QS_INVALID, "NULL");
    assert_error(qs_volume_flush(rig.client, 1), QS_INVALID, "flags 0x1");
    assert_error(qs_volume_read(rig.client, 0, (char[1]){0}, 1, QS_VOLUME_WRITE_THROUGH),
                 QS_INVALID, "flags 0x2");
    assert_error(qs_volume_read(rig.client, 0, NULL, 1, 0), QS_INVALID, "NULL");
    assert_error(write_block(rig.client, 'A', 0, QS_VOLUME_MAY_TRIM), QS_INVALID, "flags");

    assert_error(qs_volume_server_open(NULL, NULL, &server), QS_INVALID, "NULL");
    assert_error(qs_volume_server_query(NULL, NULL), QS_INVALID, "NULL");
    assert_error(qs_volume_server_open(rig.image, &QS_VOLUME_SERVER_OPTIONS(.id = "a b"), &server),
                 QS_INVALID, "'a b' cannot be");
    assert_error(
        qs_volume_server_open(rig.image, &QS_VOLUME_SERVER_OPTIONS(.disk_threads = 257), &server),
        QS_INVALID, "at most 256");
    assert_error(qs_volume_server_open(
                     rig.image, &QS_VOLUME_SERVER_OPTIONS(.flags = QS_VOLUME_MAY_TRIM), &server),
                 QS_INVALID, "flag");
    assert_error(
        qs_volume_server_open(rig.image, &QS_VOLUME_SERVER_OPTIONS(.lock_timeout_ns = 1), &server),
        QS_BUSY, "other server");
}

static void server_checks_what_a_faulty_client_sends(void **state)
{
    static const struct {
        const char *method;
        size_t body_size;
        uint64_t offset;
        uint64_t size;
        const char *words;
    } cases[] = {
        {"qs.volume.3.read", 103, 0, 1, "body"},
        {"qs.volume.3.read", 104, 0, 1, "no room"},
        {"qs.volume.3.read", 104, 0, 5 * MIB, "too long"},
        {"qs.volume.3.write", 104, 0, 1, "attachment"},
        {"qs.volume.3.claim", 104, 0, 0, "body"},
        {"qs.volume.3.extents", 104, 0, 1, "no room"},
        {"qs.volume.3.cache", 104, 0, 33 * MIB, "too long"},
        {"qs.volume.3.zero", 104, 0, 1, "has one writer"},
        {"qs.volume.3.zero", 104, UINT64_MAX, 2, "stay within"},
    };
    qs_worker *worker = NULL;
    qs_peer server;

    (void)state;
    assert_status(qs_worker_open(NULL, &worker), QS_OK);
    assert_status(qs_connect(worker, disk->address, NULL, &server, NULL), QS_OK);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t body[13] = {htole64(IMAGE_BYTES), htole64(cases[i].offset),
                             htole64(cases[i].size)};
        const qs_call_arguments call =
            QS_CALL(.method = cases[i].method, .body = body, .body_size = cases[i].body_size);
        qs_event event;
        memcpy(body + 5, info_of(rig.client).id, QS_VOLUME_ID_BYTES);
        assert_error(qs_call_wait(worker, server, &call, NULL, &event), QS_FAILED, cases[i].words);
    }
    assert_status(qs_worker_close(worker), QS_OK);
    assert_int_equal(stored_byte(0, IMAGE_BYTES), 0);
}

static void assert_metric(qs_volume_server *server, const char *line)
{
    qs_metrics *metrics = NULL;
    const char *text = NULL;

    assert_int_equal(qs_metrics_open(&metrics), QS_OK);
    assert_int_equal(qs_metrics_add_volume_server(metrics, server), QS_OK);
    assert_int_equal(qs_metrics_text(metrics, &text), QS_OK);
    if (!strstr(text, line))
        FAIL("the page lacks %s", line);
    qs_metrics_close(metrics);
}

static int flush_own_client(void)
{
    return qs_volume_flush(rig.client, 0);
}

static void health_and_metrics_show_a_disk_that_stalls_or_fails(void **state)
{
    const qs_worker_options hasty =
        QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .timeout_ns = 300 * QS_MS);
    qs_volume_server *server = NULL;
    qs_worker *worker = NULL;

    (void)state;
    assert_int_equal(stop_server(), 0);
    assert_int_equal(
        qs_volume_server_open(rig.image, &QS_VOLUME_SERVER_OPTIONS(.worker = &hasty), &server),
        QS_OK);
    qs_runner_enter(qs_volume_server_runner(server), &worker);
    assert_int_equal(qs_listen(worker, disk->address, NULL), QS_OK);
    qs_runner_leave(qs_volume_server_runner(server));
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(read_block(0), 'A');
    assert_int_equal(qs_volume_server_health(server), QS_OK);
    assert_metric(server, "\nquiesce_volume_written_bytes_total 4096\n");
    assert_metric(server, "\nquiesce_volume_read_bytes_total 4096\n");

    disk->stalls_syncs = true;
    struct background_call *flush = start_in_background(flush_own_client);
    WAIT_UNTIL(qs_volume_server_health(server) == QS_TIMED_OUT);
    disk->stalls_syncs = false;
    assert_int_equal(finish_background(flush), 0);
    assert_int_equal(qs_volume_server_health(server), QS_OK);

    disk->sync_error = EIO;
    assert_int_equal(flush_own_client(), QS_IO_ERROR);
    assert_error(qs_volume_server_health(server), QS_IO_ERROR, "failed a sync");
    assert_metric(server, "\nquiesce_volume_disk_errors_total 1\n");
    assert_int_equal(qs_volume_server_close(server), QS_IO_ERROR);
}

int run_error_tests(void)
{
    const struct CMUnitTest errors[] = {
        RIG_TEST(range_past_the_end_changes_nothing),
        RIG_TEST(read_only_volume_refuses_every_change),
        RIG_TEST(errors_of_the_disk_reach_the_client_and_pass),
        RIG_TEST(image_that_has_shrunk_is_left_untouched),
        SHARED_RIG_TEST(client_times_out_with_no_server_and_works_with_the_next),
        RIG_TEST(health_and_metrics_show_a_disk_that_stalls_or_fails),
        RIG_TEST(wrong_arguments_are_named),
        RIG_TEST(server_checks_what_a_faulty_client_sends),
    };

    return cmocka_run_group_tests(errors, NULL, NULL);
}
