/** @file One writer: refusals, takeovers, and the record that carries a fence through restarts. */
#include "rig.h"

#include <sys/xattr.h>
#include <unistd.h>

static qs_volume *rival;

static qs_status open_as(uint64_t flags, qs_volume **client)
{
    return qs_volume_open(
        disk->address,
        &QS_VOLUME_OPTIONS(.timeout_ns = HANG_GUARD_NS, .flags = flags, .label = "the rival"),
        client);
}

static int take_over(void)
{
    return open_as(QS_VOLUME_TAKE_OVER, &rival);
}

static void second_writer_is_told_who_has_the_volume_and_readers_are_let_in(void **state)
{
    qs_volume *reader = NULL;
    char name[64];
    char byte = 0;

    (void)state;
    snprintf(name, sizeof(name), "quiesce-volume-test (pid %d on ", (int)getpid());
    assert_error(open_as(0, &rival), QS_BUSY, name);
    assert_int_equal(open_as(QS_VOLUME_READ_ONLY, &reader), 0);
    assert_non_null(strstr(info_of(reader).writer, name));
    assert_int_equal(info_of(reader).flags, QS_VOLUME_READ_ONLY);
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_error(write_block(reader, 'B', 0, 0), QS_READ_ONLY, "this client is read-only");
    assert_int_equal(qs_volume_read(reader, 0, &byte, 1, 0), 0);
    assert_int_equal(byte, 'A');

    qs_volume_close(rig.client);
    assert_int_equal(qs_volume_refresh(reader), 0);
    assert_string_equal(info_of(reader).writer, "");
    assert_int_equal(open_as(0, &rig.client), 0);
    assert_int_equal(info_of(rig.client).retries, 0);
    qs_volume_close(reader);
}

static int write_a(void)
{
    return write_block(rig.client, 'A', 0, 0);
}

static int write_q_over_a(void)
{
    return write_block(rig.client, 'Q', 1, 0);
}

static void *take_over_in_background(void *outcome)
{
    *(atomic_int *)outcome = take_over();
    return NULL;
}

static void takeover_waits_for_a_write_at_the_disk_and_refuses_the_rest(void **state)
{
    atomic_int outcome = 1;
    pthread_t thread;

    (void)state;
    disk->stalled_byte = 'A';
    struct background_call *at_the_disk = start_in_background(write_a);
    WAIT_UNTIL(disk->waiting == 1);
    struct background_call *queued = start_in_background(write_q_over_a);
    assert_int_equal(read_block(MIB), 0); /* So the server has the write before it. */
    assert_int_equal(pthread_create(&thread, NULL, take_over_in_background, &outcome), 0);
    assert_int_equal(finish_background(queued), QS_FENCED);
    assert_error(write_block(rig.client, 'L', MIB, 0), QS_FENCED, "the rival (pid");
    assert_int_equal(read_block(MIB), 0);
    assert_int_equal(outcome, 1);
    assert_int_equal(disk->record_syncs, 0);

    disk->stalled_byte = 0;
    pthread_join(thread, NULL);
    assert_int_equal(outcome, 0);
    assert_int_equal(disk->writes, 1);
    assert_true(disk->record_syncs > 0);
    assert_int_equal(finish_background(at_the_disk), 0);
    assert_int_equal(write_block(rival, 'B', 0, 0), 0);
    assert_int_equal(qs_volume_flush(rig.client, 0), QS_FENCED);
    qs_volume_close(rival);
    assert_int_equal(qs_volume_zero(rig.client, 0, 1, 0), QS_FENCED);
    assert_int_equal(read_block(0), 'B');
}

/** The old writer has not heard of the takeover, and is the first to ask the new server. */
static void fence_through_each_kind_of_restart(void)
{
    enum {
        STOPPED,
        KILLED,
        REBOOTED,
        ENDINGS
    };

    for (int ending = 0; ending < ENDINGS; ending++) {
        assert_int_equal(take_over(), 0);
        assert_int_equal(write_block(rival, 'B', 0, 0), 0);
        if (ending == STOPPED)
            assert_int_equal(stop_server(), 0);
        else
            kill_server();
        disk->has_rebooted = ending == REBOOTED;
        if (ending == REBOOTED)
            unlink(record_path());
        start_server(0);
        assert_error(write_a(), QS_FENCED, "the rival (pid");
        assert_int_equal(read_block(0), 'B');
        assert_int_equal(write_block(rival, 'C', 0, 0), 0);
        qs_volume_close(rig.client);
        rig.client = rival;
    }
}

static void fence_outlives_restarts_and_the_new_writer_does_too(void **state)
{
    (void)state;
    fence_through_each_kind_of_restart();
}

/** Leaves the client with a claim that only the state folder has. */
static void do_without_attributes(void)
{
    qs_volume_close(rig.client);
    disk->attribute_error = ENOTSUP;
    restart_server(0);
    assert_int_equal(open_as(0, &rig.client), 0);
}

static const char *claim_path(void)
{
    static char path[512];

    snprintf(path, sizeof(path), "%s/volume-%s.writer", disk->state_folder, info_of(rig.client).id);
    return path;
}

static void image_without_attributes_is_fenced_through_the_state_folder(void **state)
{
    (void)state;
    do_without_attributes();
    fence_through_each_kind_of_restart();
    assert_int_equal(unlink(claim_path()), 0);
    restart_server(0);
    assert_error(write_a(), QS_FENCED, "no record of its claim");
}

static void writer_is_fenced_after_a_later_one_has_left_and_the_server_restarts(void **state)
{
    (void)state;
    assert_int_equal(take_over(), 0);
    qs_volume_close(rival);
    restart_server(0);
    assert_error(write_a(), QS_FENCED, "A later writer has closed");
    assert_int_equal(open_as(0, &rival), 0);
    assert_int_equal(info_of(rival).retries, 0);
    qs_volume_close(rival);
    assert_int_equal(disk->writes, 0);
}

static void writer_outlives_a_read_only_server_and_not_a_shared_one(void **state)
{
    (void)state;
    restart_server(QS_VOLUME_READ_ONLY);
    assert_int_equal(write_a(), QS_READ_ONLY);
    restart_server(0);
    assert_int_equal(write_a(), 0);

    restart_server(QS_VOLUME_SHARED);
    assert_int_equal(open_as(0, &rival), 0);
    assert_int_equal(info_of(rival).flags, QS_VOLUME_SHARED);
    assert_int_equal(write_a(), 0);
    assert_int_equal(write_block(rival, 'B', 0, 0), 0);
    restart_server(0);
    assert_error(write_a(), QS_FENCED, "--shared");
    assert_error(write_block(rival, 'C', 0, 0), QS_FENCED, "while it was shared");
    assert_int_equal(read_block(0), 'B');
    qs_volume_close(rival);
}

static bool has_claim_attribute(void)
{
    return getxattr(rig.image, "user.quiesce.writer", NULL, 0) > 0;
}

static void claim_that_cannot_be_recorded_fails_only_if_an_old_record_stays(void **state)
{
    (void)state;
    if (!has_claim_attribute())
        skip();
    disk->attribute_error = ENOSPC;
    assert_error(take_over(), QS_IO_ERROR, "cannot fence the last one");
    disk->attribute_error = 0;
    assert_int_equal(take_over(), 0);
    qs_volume_close(rival);
    assert_false(has_claim_attribute());

    disk->attribute_error = ENOSPC;
    assert_int_equal(open_as(0, &rival), 0);
    assert_int_equal(write_block(rival, 'B', 0, 0), 0);
    restart_server(0);
    assert_error(write_block(rival, 'C', 0, 0), QS_FENCED, "no record");
    qs_volume_close(rival);
}

static void first_claim_waits_for_no_sync_and_the_first_flush_covers_it(void **state)
{
    (void)state;
    if (!has_claim_attribute())
        skip();
    assert_int_equal(disk->record_syncs, 0);
    assert_int_equal(qs_volume_flush(rig.client, 0), 0);
    assert_int_equal(qs_volume_flush(rig.client, 0), 0);
    assert_int_equal(disk->record_syncs, 1);
}

static void idle_writer_keeps_the_volume_through_a_restart(void **state)
{
    (void)state;
    kill_server();
    start_server(0);
    assert_error(open_as(0, &rival), QS_BUSY, "has a writer already");
    assert_int_equal(write_a(), 0);
}

int run_writer_tests(void)
{
    const struct CMUnitTest writer[] = {
        RIG_TEST(second_writer_is_told_who_has_the_volume_and_readers_are_let_in),
        RIG_TEST(takeover_waits_for_a_write_at_the_disk_and_refuses_the_rest),
        RIG_TEST(fence_outlives_restarts_and_the_new_writer_does_too),
        RIG_TEST(image_without_attributes_is_fenced_through_the_state_folder),
        RIG_TEST(writer_is_fenced_after_a_later_one_has_left_and_the_server_restarts),
        RIG_TEST(writer_outlives_a_read_only_server_and_not_a_shared_one),
        RIG_TEST(claim_that_cannot_be_recorded_fails_only_if_an_old_record_stays),
        RIG_TEST(first_claim_waits_for_no_sync_and_the_first_flush_covers_it),
        RIG_TEST(idle_writer_keeps_the_volume_through_a_restart),
    };

    return cmocka_run_group_tests(writer, NULL, NULL);
}
