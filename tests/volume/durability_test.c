/** @file What a flush and a write-through promise, across restarts, reboots and failed syncs. */
#include "rig.h"

#include <signal.h>

static int flush(void)
{
    return qs_volume_flush(rig.client, 0);
}

static int write_through(void)
{
    return write_block(rig.client, 'A', 0, QS_VOLUME_WRITE_THROUGH);
}

static void reboot(void)
{
    kill_server();
    disk->has_rebooted = true;
    start_server(0);
}

static void flush_and_write_through_wait_for_a_sync_that_began_after_them(void **state)
{
    (void)state;
    disk->stalls_syncs = true;
    struct errand *first = start_errand(write_through);
    WAIT_UNTIL(disk->waiting == 1);
    assert_int_equal(disk->writes, 1);
    struct errand *second = start_errand(flush);
    assert_int_equal(qs_volume_flush(hasty_client(), 0), QS_TIMED_OUT);
    assert_int_equal(read_block(0), 'A');
    assert_false(first->is_done || second->is_done);

    disk->stalls_syncs = false;
    assert_int_equal(finish_errand(first), 0);
    assert_int_equal(finish_errand(second), 0);
    assert_int_equal(disk->syncs, 2);
}

static void restart_without_a_reboot_loses_nothing_even_if_it_is_read_only(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    kill_server();
    start_server(QS_VOLUME_READ_ONLY);
    assert_int_equal(flush(), 0);
    assert_int_equal(disk->syncs, 1);
}

static void reboot_with_unflushed_writes_fails_the_next_flush_alone(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    reboot();
    assert_error(flush(), QS_IO_ERROR, "rebooted");
    assert_int_equal(flush(), 0);

    assert_int_equal(qs_volume_zero(rig.client, 0, 1, 0), 0);
    reboot();
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_int_equal(write_through(), 0);
    assert_error(flush(), QS_IO_ERROR, "rebooted");
    assert_int_equal(flush(), 0);
}

static void reboot_during_a_flush_fails_it(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    pause_server();
    struct errand *sync = start_errand(flush);
    reboot();
    assert_int_equal(finish_errand(sync), QS_IO_ERROR);
}

static void reboot_with_every_write_stable_fails_no_flush(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(flush(), 0);
    assert_int_equal(write_through(), 0);
    reboot();
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_int_equal(flush(), 0);
    assert_true(info_of(rig.client).lane_failures > 0);
}

static void failed_sync_fails_every_later_one_and_the_close(void **state)
{
    (void)state;
    disk->sync_error = EIO;
    assert_error(flush(), QS_IO_ERROR, "failed a sync");
    assert_error(flush(), QS_IO_ERROR, "failed a sync");
    assert_error(write_through(), QS_IO_ERROR, "failed a sync");
    kill(rig.server, SIGTERM);
    assert_int_equal(exit_status_of(rig.server), EIO);
}

int run_durability_tests(void)
{
    const struct CMUnitTest durability[] = {
        RIG_TEST(flush_and_write_through_wait_for_a_sync_that_began_after_them),
        RIG_TEST(restart_without_a_reboot_loses_nothing_even_if_it_is_read_only),
        RIG_TEST(reboot_with_unflushed_writes_fails_the_next_flush_alone),
        RIG_TEST(reboot_during_a_flush_fails_it),
        RIG_TEST(reboot_with_every_write_stable_fails_no_flush),
        RIG_TEST(failed_sync_fails_every_later_one_and_the_close),
    };

    return cmocka_run_group_tests(durability, NULL, NULL);
}
