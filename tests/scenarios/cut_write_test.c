/* A write whose lane is cut lands once, whatever the owner's device can say of its packets. */
#include "scene.h"

#define WRITE_BYTES (6 * SLICE_BYTES + 77)
#define UNWRITTEN 0
#define WRITTEN 1
#define STORED_SINCE 2

struct cut_write {
    struct pair pair;
    struct grant grant;
    struct outcome *outcome;
};

/* Returns false if the write was too quick. */
static bool cut_while_under_way(struct cut_write *write, const uint8_t *source)
{
    size_t offset = sim_random_below(WRITE_BYTES / 4);

    memset(write->grant.bytes, UNWRITTEN, WRITE_BYTES);
    write->outcome = write_start(&write->pair, &write->grant, source, 0);
    RUN_UNTIL(write->grant.bytes[offset] == WRITTEN);
    pair_cut(&write->pair, 0, true);
    RUN_UNTIL(peer_info(write->pair.client, write->pair.to_server).lanes == 0);
    return !write->outcome->done;
}

/* Some of the write has landed, at least, when the path is cut both ways. */
static struct cut_write cut_a_write(enum sim_counting counting)
{
    struct node *server = node_start(0);

    sim_nics_set_counting(server->host, counting);
    node_listen(server, "rdma://", 1);
    struct cut_write write = {pair_connect(node_start(0), server)};
    struct node *client = write.pair.client;
    uint8_t *source = sim_one_in(2) ? scene_alloc(WRITE_BYTES) : pool_buffer(client, WRITE_BYTES);

    write.grant = grant_start(&write.pair, WRITE_BYTES);
    /* Sends, reads and work on windows all come before it in the queue pair's numbering. */
    pair_expect_working(&write.pair);
    grant_expect_working(&write.pair, &write.grant);
    memset(source, WRITTEN, WRITE_BYTES);
    pair_delay(&write.pair, 0, 0);
    for (int tries = 0; !cut_while_under_way(&write, source); tries++) {
        assert_true(tries < 8);
        pair_cut(&write.pair, 0, false);
        RUN_UNTIL(peer_info(client, write.pair.to_server).lanes == 1);
    }
    return write;
}

/* Stores over each byte that has landed, heals the path, and checks that none lands again. */
static qs_status finish(const struct cut_write *write)
{
    uint8_t *bytes = write->grant.bytes;
    size_t landed = 0;

    while (landed < WRITE_BYTES && bytes[landed] == WRITTEN)
        bytes[landed++] = STORED_SINCE;
    pair_cut(&write->pair, 0, false);
    qs_status status = await(write->outcome);
    for (size_t i = 0; i < WRITE_BYTES; i++)
        assert_int_equal(bytes[i], i < landed        ? STORED_SINCE
                                   : status == QS_OK ? WRITTEN
                                                     : UNWRITTEN);
    grant_expect_working(&write->pair, &write->grant);
    return status;
}

SCENARIO(a_write_that_is_cut_goes_on_from_its_first_missing_byte)
{
    for (int i = 0; i < 4; i++) {
        struct cut_write write = cut_a_write(SIM_COUNTS_PACKETS);

        assert_ok(finish(&write));
    }
}

SCENARIO(a_device_that_counts_no_packets_takes_writes_by_stream_and_still_serves_reads)
{
    struct cut_write write = cut_a_write(SIM_COUNTS_NOTHING);

    assert_ok(finish(&write));
    assert_true(scene_counted("fault: a device does not count packets") > 0);
    node_freeze(write.pair.server, true);
    assert_ok(await(read_start(&write.pair, &write.grant, scene_alloc(WRITE_BYTES), 0)));
}

SCENARIO(a_write_whose_count_is_lost_fails_and_does_not_land_again)
{
    struct cut_write write = cut_a_write(SIM_COUNTS_UNTIL_STOPPED);

    assert_status(finish(&write), QS_BROKEN);
    assert_int_equal(write.outcome->event.effect, QS_EFFECT_UNKNOWN);
    assert_true(scene_counted("fault: a stopped queue pair cannot be queried") > 0);
}
