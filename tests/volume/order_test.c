/** @file The order of writes, with a server that is paused, restarted or held up by its disk. */
#include "rig.h"

#include <signal.h>

#define ELSEWHERE MIB

static int times_written(int byte)
{
    int count = 0;

    for (int i = 0; i < disk->writes; i++)
        count += disk->log[i].byte == byte;
    return count;
}

static void assert_written_in_order(const char *bytes)
{
    assert_int_equal(disk->writes, strlen(bytes));
    for (int i = 0; bytes[i]; i++)
        assert_int_equal(disk->log[i].byte, bytes[i]);
}

/** A client's calls start in order, so the server has seen all that were sent before this one. */
static void await_arrivals(void)
{
    assert_int_equal(read_block(IMAGE_BYTES - BLOCK_BYTES), 0);
}

static void *resume_after_next_request(void *requests_before)
{
    WAIT_UNTIL(info_of(hasty_client()).requests > *(const uint64_t *)requests_before);
    kill(rig.server, SIGCONT);
    return NULL;
}

/** B covers A's second half. On a busy machine B too can time out, and C takes its place. */
static void expire_and_reuse(size_t size)
{
    static uint8_t buffer[MIB];
    qs_volume *client = hasty_client();
    pthread_t thread;
    int byte = 'A';

    disk->writes = 0;
    pause_server();
    assert_error(qs_volume_write(client, 0, memset(buffer, byte, size), size, 0), QS_TIMED_OUT,
                 "timed out");
    uint64_t requests = info_of(client).requests;
    assert_int_equal(pthread_create(&thread, NULL, resume_after_next_request, &requests), 0);
    WAIT_UNTIL(qs_volume_write(client, size / 2, memset(buffer, ++byte, size), size, 0) == 0);
    pthread_join(thread, NULL);

    kill(rig.server, SIGTERM);
    assert_int_equal(exit_status_of(rig.server), 0);
    assert_int_equal(times_written(byte), 1);
    assert_int_equal(times_written(MIXED_BYTES), 0);
    assert_int_equal(disk->log[disk->writes - 1].byte, byte);
    for (int i = 0; i < disk->writes; i++)
        assert_int_equal(disk->log[i].offset, disk->log[i].byte == 'A' ? 0 : size / 2);
    assert_int_equal(stored_byte(size / 2, size), byte);
}

static void short_write_that_expired_in_a_pause_never_carries_or_covers_the_next(void **state)
{
    (void)state;
    expire_and_reuse(512);
}

static void long_write_that_expired_in_a_pause_never_carries_or_covers_the_next(void **state)
{
    (void)state;
    expire_and_reuse(MIB);
}

static void time_out_at_the_disk(int byte)
{
    disk->stalled_byte = byte;
    WAIT_UNTIL(write_block(hasty_client(), byte, 0, 0) == QS_TIMED_OUT && disk->waiting == 1);
}

static int write_b_over_the_last_byte(void)
{
    return write_block(rig.client, 'B', BLOCK_BYTES - 1, 0);
}

static int zero_the_first_byte(void)
{
    return qs_volume_zero(rig.client, 0, 1, 0);
}

static void changes_wait_for_an_overlapping_write_that_timed_out_at_the_disk(void **state)
{
    (void)state;
    time_out_at_the_disk('A');
    assert_int_equal(write_block(hasty_client(), 'X', 1, 0), QS_TIMED_OUT);
    struct background_call *write = start_in_background(write_b_over_the_last_byte);
    struct background_call *zero = start_in_background(zero_the_first_byte);
    assert_int_equal(write_block(rig.client, 'C', 2 * BLOCK_BYTES - 1, 0), 0);
    assert_written_in_order("C");
    assert_false(write->is_done || zero->is_done);

    disk->stalled_byte = 0;
    assert_int_equal(finish_background(write), 0);
    assert_int_equal(finish_background(zero), 0);
    assert_int_equal(stored_byte(0, 1), 0);
    assert_int_equal(stored_byte(1, BLOCK_BYTES - 2), 'A');
    assert_int_equal(read_block(BLOCK_BYTES - 1), 'B');
    assert_int_equal(times_written('X'), 0);
}

static void next_server_waits_for_a_write_that_the_last_one_has_at_the_disk(void **state)
{
    const pid_t last = rig.server;

    (void)state;
    time_out_at_the_disk('A');
    kill(last, SIGTERM);
    spawn_server(0);
    struct background_call *write = start_in_background(write_b_over_the_last_byte);
    WAIT_UNTIL(disk->refused_locks > 0);
    assert_written_in_order("");

    disk->stalled_byte = 0;
    assert_int_equal(exit_status_of(last), 0);
    assert_int_equal(finish_background(write), 0);
    assert_int_equal(disk->log[0].byte, 'A');
    assert_int_equal(times_written('A'), 1);
    assert_int_equal(read_block(BLOCK_BYTES - 1), 'B');
}

static void write_waits_through_a_killed_server(void **state)
{
    (void)state;
    disk->stalled_byte = 'B';
    struct background_call *write = start_in_background(write_b_over_the_last_byte);
    WAIT_UNTIL(disk->waiting == 1);
    kill_server();
    disk->stalled_byte = 0;
    start_server(0);

    assert_int_equal(finish_background(write), 0);
    assert_written_in_order("B");
    assert_true(info_of(rig.client).retries > 0);
}

static int read_elsewhere(void)
{
    return read_block(ELSEWHERE);
}

static int flush(void)
{
    return qs_volume_flush(rig.client, 0);
}

static void server_answers_while_its_disk_holds_a_write_a_sync_and_a_read(void **state)
{
    (void)state;
    disk->denies_io_uring = true; /* Only a thread's read can be held up from here. */
    restart_server(0);
    disk->stalled_byte = 'B';
    disk->stalls_syncs = true;
    struct background_call *write = start_in_background(write_b_over_the_last_byte);
    struct background_call *sync = start_in_background(flush);
    await_arrivals();
    disk->stalls_reads = true;
    struct background_call *read = start_in_background(read_elsewhere);
    WAIT_UNTIL(disk->waiting == 3);

    assert_int_equal(info_of(hasty_client()).size, IMAGE_BYTES);
    assert_int_equal(write_block(rig.client, 'C', ELSEWHERE, 0), 0);
    assert_int_equal(disk->waiting, 3);

    disk->stalled_byte = 0;
    disk->stalls_syncs = false;
    disk->stalls_reads = false;
    assert_int_equal(finish_background(write), 0);
    assert_int_equal(finish_background(sync), 0);
    assert_int_equal(finish_background(read), 'C');
}

int run_order_tests(void)
{
    const struct CMUnitTest order[] = {
        SHARED_RIG_TEST(short_write_that_expired_in_a_pause_never_carries_or_covers_the_next),
        SHARED_RIG_TEST(long_write_that_expired_in_a_pause_never_carries_or_covers_the_next),
        SHARED_RIG_TEST(changes_wait_for_an_overlapping_write_that_timed_out_at_the_disk),
        SHARED_RIG_TEST(next_server_waits_for_a_write_that_the_last_one_has_at_the_disk),
        RIG_TEST(write_waits_through_a_killed_server),
        SHARED_RIG_TEST(server_answers_while_its_disk_holds_a_write_a_sync_and_a_read),
    };

    return cmocka_run_group_tests(order, NULL, NULL);
}
