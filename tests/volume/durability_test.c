/** @file What a flush and a write-through promise, across restarts, reboots and failed syncs. */
#include "rig.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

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
    struct background_call *first = start_in_background(write_through);
    WAIT_UNTIL(disk->waiting == 1);
    assert_int_equal(disk->writes, 1);
    struct background_call *second = start_in_background(flush);
    assert_int_equal(qs_volume_flush(hasty_client(), 0), QS_TIMED_OUT);
    assert_int_equal(read_block(0), 'A');
    assert_false(first->is_done || second->is_done);

    disk->stalls_syncs = false;
    assert_int_equal(finish_background(first), 0);
    assert_int_equal(finish_background(second), 0);
    assert_int_equal(disk->syncs, 2);
}

static void restart_without_a_reboot_loses_nothing_even_if_it_is_read_only(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    kill_server();
    start_server(QS_VOLUME_READ_ONLY);
    int syncs = disk->syncs;
    assert_int_equal(flush(), 0);
    assert_int_equal(disk->syncs, syncs + 1);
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
    struct background_call *sync = start_in_background(flush);
    reboot();
    assert_int_equal(finish_background(sync), QS_IO_ERROR);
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

static void assert_never_flushes_again(void)
{
    qs_volume *newcomer = NULL;

    assert_error(flush(), QS_IO_ERROR, "failed a sync");
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_error(flush(), QS_IO_ERROR, "restart the client");

    assert_int_equal(qs_volume_open(disk->address, NULL, &newcomer), 0);
    assert_int_equal(write_block(newcomer, 'C', 0, 0), 0);
    assert_int_equal(qs_volume_flush(newcomer, 0), 0);
    qs_volume_close(newcomer);
}

static void fail_a_sync_for_another_client(void)
{
    disk->sync_error = EIO;
    WAIT_UNTIL(qs_volume_flush(hasty_client(), 0) == QS_IO_ERROR);
}

static void client_that_saw_a_sync_fail_remembers_it_through_a_reboot(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    disk->sync_error = EIO;
    assert_error(flush(), QS_IO_ERROR, "failed a sync");
    reboot();
    assert_never_flushes_again();
}

static void sync_that_failed_for_another_client_is_known_after_restarts(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    fail_a_sync_for_another_client();
    kill_server();
    start_server(QS_VOLUME_READ_ONLY);
    assert_int_equal(stop_server(), 0);
    start_server(0);
    assert_int_equal(stop_server(), 0);
    start_server(0);
    assert_never_flushes_again();
}

static void sync_that_failed_at_the_close_is_known_to_the_next_server(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    disk->sync_error = EIO;
    assert_int_equal(stop_server(), EIO);
    start_server(0);
    assert_never_flushes_again();
}

static void failed_sync_spares_a_client_whose_writes_were_stable(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(flush(), 0);
    fail_a_sync_for_another_client();
    kill_server();
    start_server(0);
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_int_equal(flush(), 0);
}

/** Returns what the flush gives after its retry. */
static int kill_in_a_sync(void)
{
    disk->stalls_syncs = true;
    struct background_call *sync = start_in_background(flush);
    WAIT_UNTIL(disk->waiting == 1);
    kill_server();
    disk->waiting = 0;
    disk->stalls_syncs = false;
    start_server(0);
    return finish_background(sync);
}

static void file_system_says_how_a_killed_servers_sync_ended(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(kill_in_a_sync(), 0);

    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    disk->file_system_error = EIO;
    assert_int_equal(kill_in_a_sync(), QS_IO_ERROR);
    assert_never_flushes_again();
    assert_int_equal(disk->file_system_syncs, 2);
}

static void server_that_is_killed_while_it_asks_leaves_the_writes_in_doubt(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    kill_server();
    start_server(0);
    assert_int_equal(kill_in_a_sync(), QS_IO_ERROR);
    assert_int_equal(flush(), 0);
}

static void clean_restart_loses_nothing_even_in_a_new_container(void **state)
{
    uint8_t record[64];

    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(stop_server(), 0);
    /* Without extended attributes, the record stays where it was. */
    if (access(record_path(), F_OK) != 0) {
        assert_int_equal(getxattr(rig.image, "user.quiesce.epoch", record, sizeof(record)), 56);
        assert_memory_equal(record, "\2\0\0\0\0\0\0\0", 8);
    }
    start_server(0);
    assert_int_equal(flush(), 0);
    assert_int_equal(disk->file_system_syncs, 0);
}

static void record_that_is_gone_damaged_or_newer_fails_one_flush(void **state)
{
    enum {
        GONE,
        CUT,
        NEWER,
        CASES
    };

    (void)state;
    for (int harm = 0; harm < CASES; harm++) {
        assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
        kill_server();
        int fd = open(record_path(), O_WRONLY | O_CLOEXEC);
        assert_true(harm == GONE  ? unlink(record_path()) == 0
                    : harm == CUT ? ftruncate(fd, 55) == 0
                                  : write(fd, "\3", 1) == 1);
        close(fd);
        start_server(0);
        assert_error(flush(), QS_IO_ERROR, "may have lost them");
        assert_int_equal(flush(), 0);
    }
}

static void write_by_another_program_between_servers_fails_one_flush(void **state)
{
    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(stop_server(), 0);
    assert_int_equal(utimensat(AT_FDCWD, rig.image, (struct timespec[]){{1}, {1}}, 0), 0);
    start_server(0);
    assert_error(flush(), QS_IO_ERROR, "may have lost them");
}

int run_durability_tests(void)
{
    const struct CMUnitTest durability[] = {
        SHARED_RIG_TEST(flush_and_write_through_wait_for_a_sync_that_began_after_them),
        RIG_TEST(restart_without_a_reboot_loses_nothing_even_if_it_is_read_only),
        RIG_TEST(reboot_with_unflushed_writes_fails_the_next_flush_alone),
        RIG_TEST(reboot_during_a_flush_fails_it),
        RIG_TEST(reboot_with_every_write_stable_fails_no_flush),
        RIG_TEST(failed_sync_fails_every_later_one_and_the_close),
        SHARED_RIG_TEST(client_that_saw_a_sync_fail_remembers_it_through_a_reboot),
        SHARED_RIG_TEST(sync_that_failed_for_another_client_is_known_after_restarts),
        SHARED_RIG_TEST(sync_that_failed_at_the_close_is_known_to_the_next_server),
        SHARED_RIG_TEST(failed_sync_spares_a_client_whose_writes_were_stable),
        SHARED_RIG_TEST(file_system_says_how_a_killed_servers_sync_ended),
        RIG_TEST(server_that_is_killed_while_it_asks_leaves_the_writes_in_doubt),
        RIG_TEST(clean_restart_loses_nothing_even_in_a_new_container),
        RIG_TEST(record_that_is_gone_damaged_or_newer_fails_one_flush),
        RIG_TEST(write_by_another_program_between_servers_fails_one_flush),
    };

    return cmocka_run_group_tests(durability, NULL, NULL);
}
