/* Stories that chance would seldom tell, each with what its callers must hear. */
#include "volume/model.h"

#define TIMEOUT_NS (30 * QS_SECOND)

static struct client *const a = &clients[0];
static struct client *const b = &clients[1];
static struct client *const c = &clients[2];

static void expect(const char *what, qs_status status, qs_status expected)
{
    if (status != expected)
        BROKEN("%s gave '%s', and not '%s'", what, qs_status_name(status),
               qs_status_name(expected));
}

static void close_and_wait(struct client *client)
{
    client_start_close(client);
    RUN_UNTIL(!client->is_closing);
}

static qs_status await_open(struct client *client)
{
    RUN_UNTIL(!client->is_opening);
    if (client->open_status != QS_OK)
        close_and_wait(client);
    return client->open_status;
}

static qs_status open_and_wait(struct client *client, uint64_t flags)
{
    client_start_open(client, flags, TIMEOUT_NS);
    return await_open(client);
}

static qs_status await_write(const struct write *write)
{
    RUN_UNTIL(!write->is_pending);
    return write->status;
}

static struct write *start_write(struct client *client)
{
    return client_start_write(client, 0, 1 + (unsigned)sim_random_below(MAX_WRITE_BLOCKS), 0);
}

static qs_status write_and_wait(struct client *client)
{
    return await_write(start_write(client));
}

static void restart_server(void)
{
    if (sim_one_in(2))
        server_kill();
    else
        server_stop();
    run_for(sim_random_below(QS_SECOND));
    server_start();
}

static void takeover_waits_for_the_disk_and_refuses_the_queue(void)
{
    disk_stall(true);
    const struct write *at_the_disk = start_write(a);
    RUN_UNTIL(disk_started_writes() == 1);
    const struct write *queued = start_write(a);
    run_for(10 * QS_MS);
    client_start_open(b, QS_VOLUME_TAKE_OVER, TIMEOUT_NS);
    expect("a queued write", await_write(queued), QS_FENCED);
    run_for(2 * QS_SECOND);
    if (!b->is_opening)
        BROKEN("a takeover ended while the old writer had a write at the disk");
    disk_stall(false);
    expect("a write at the disk", await_write(at_the_disk), QS_OK);
    expect("a takeover", await_open(b), QS_OK);
    expect("the new writer's write", write_and_wait(b), QS_OK);
}

/* The write is delivered or replayed once the takeover is over. */
static void write_on_its_way_is_refused(void)
{
    if (!cluster_has_network())
        return;
    client_set_path(a, (struct sim_path){.cut = true});
    const struct write *late = start_write(a);
    expect("a takeover", open_and_wait(b, QS_VOLUME_TAKE_OVER), QS_OK);
    if (!late->is_pending)
        sim_fail("the write is not on its way");
    client_set_path(a, (struct sim_path){.delay_ns = QS_US});
    expect("a write that was on its way", await_write(late), QS_FENCED);
}

static void fence_outlives_a_restart(void)
{
    node_freeze(&a->node, true);
    expect("a takeover", open_and_wait(b, QS_VOLUME_TAKE_OVER), QS_OK);
    expect("the new writer's write", write_and_wait(b), QS_OK);
    node_freeze(&b->node, true);
    restart_server();
    node_freeze(&a->node, false);
    expect("the old writer's write", write_and_wait(a), QS_FENCED);
    node_freeze(&b->node, false);
    expect("the new writer's write after a restart", write_and_wait(b), QS_OK);
}

static void retried_takeover_leaves_a_later_writer_alone(void)
{
    unsigned records = disk_records_written();

    client_start_open(b, QS_VOLUME_TAKE_OVER, TIMEOUT_NS);
    RUN_UNTIL(disk_records_written() > records);
    server_kill(); /* It has not heard from its disk yet, so it has not answered. */
    node_freeze(&b->node, true);
    server_start();
    expect("a later takeover", open_and_wait(c, QS_VOLUME_TAKE_OVER), QS_OK);
    node_freeze(&b->node, false);
    expect("a retried takeover", await_open(b), QS_BUSY);
    expect("the later writer's write", write_and_wait(c), QS_OK);
}

static void retried_claim_is_not_its_own_rival(void)
{
    close_and_wait(a);
    RUN_UNTIL(disk_next_ns() == UINT64_MAX);
    unsigned records = disk_records_written();
    client_start_open(b, 0, TIMEOUT_NS);
    RUN_UNTIL(disk_records_written() > records);
    server_kill();
    server_start();
    expect("a retried claim", await_open(b), QS_OK);
    expect("its write", write_and_wait(b), QS_OK);
}

static void frozen_writer_keeps_the_volume_and_a_killed_one_does_not(void)
{
    node_freeze(&a->node, true);
    run_for(10 * QS_SECOND);
    expect("an open beside a frozen writer", open_and_wait(b, 0), QS_BUSY);
    if (!strstr(b->open_failure, "session 1"))
        BROKEN("a refusal does not name the writer: %s", b->open_failure);
    client_kill(a);
    run_for(2500 * QS_MS);
    expect("an open after the writer was killed", open_and_wait(b, 0), QS_OK);
}

static void idle_writer_keeps_the_volume_through_a_restart(void)
{
    restart_server();
    expect("an open just after a restart", open_and_wait(b, 0), QS_BUSY);
    run_for(10 * QS_SECOND);
    expect("an open long after a restart", open_and_wait(b, 0), QS_BUSY);
    expect("the writer's write", write_and_wait(a), QS_OK);
}

static void cut_off_writer_goes_on_unless_another_has_claimed(void)
{
    if (!cluster_has_network())
        return;
    for (int has_rival = 0; has_rival < 2; has_rival++) {
        client_set_path(a, (struct sim_path){.cut = true});
        run_for(3 * QS_SECOND + sim_random_below(5 * QS_SECOND));
        if (has_rival) {
            expect("an open after the writer was cut off", open_and_wait(b, 0), QS_OK);
            close_and_wait(b);
        }
        if (sim_one_in(2))
            restart_server();
        client_set_path(a, (struct sim_path){.delay_ns = QS_US});
        expect("a write after a cut", write_and_wait(a), has_rival ? QS_FENCED : QS_OK);
    }
}

void run_story(uint64_t seed)
{
    static void (*const stories[])(void) = {
        takeover_waits_for_the_disk_and_refuses_the_queue,
        write_on_its_way_is_refused,
        fence_outlives_a_restart,
        retried_takeover_leaves_a_later_writer_alone,
        retried_claim_is_not_its_own_rival,
        frozen_writer_keeps_the_volume_and_a_killed_one_does_not,
        idle_writer_keeps_the_volume_through_a_restart,
        cut_off_writer_goes_on_unless_another_has_claimed,
    };

    if (seed % 2 == 1) {
        run_at_random();
        return;
    }
    expect("the first open", open_and_wait(a, 0), QS_OK);
    expect("the first write", write_and_wait(a), QS_OK);
    stories[seed / 2 % COUNT_OF(stories)]();
}
