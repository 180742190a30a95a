/* Lanes that are lost, slow or several. */
#include "scene.h"

#define RECONNECTS 3
#define FIRST 0x1111
#define SECOND 0x7777

static void lose_lane_and_reconnect(const struct pair *pair)
{
    uint64_t failures = peer_info(pair->client, pair->to_server).lane_failures;

    pair_cut(pair, 0, true);
    struct message message = message_start(pair, scene_alloc(64), 64, FIRST);
    RUN_UNTIL(peer_info(pair->client, pair->to_server).lane_failures > failures);
    pair_cut(pair, 0, false);
    message_expect_intact(&message);
}

SCENARIO(a_pool_buffer_and_a_grant_outlive_three_reconnects)
{
    struct pair pair = pair_start(1, 0);
    uint8_t *request = pool_buffer(pair.client, 8 * SLICE_BYTES);
    struct grant grant = grant_start(&pair, 8 * SLICE_BYTES);

    for (unsigned i = 0; i < RECONNECTS; i++) {
        grant_expect_working(&pair, &grant);
        lose_lane_and_reconnect(&pair);
    }
    assert_true(scene_counted("reached: retry exhaustion") >= RECONNECTS);

    struct message message = message_start(&pair, request, 8 * SLICE_BYTES, SECOND);
    message_expect_intact(&message);
    grant_expect_working(&pair, &grant);
    assert_ok(qs_revoke(at(pair.server), grant.op));
    assert_status(await(grant.ended), QS_REVOKED);
    assert_ok(qs_free(at(pair.client), request));
    assert_ok(qs_free(at(pair.server), grant.bytes));
    assert_int_equal(worker_stats(pair.client).pool_used_bytes, 0);
    assert_int_equal(worker_stats(pair.server).pool_used_bytes, 0);
    assert_int_equal(pair.client->peers_down + pair.server->peers_down, 0);
}

static uint64_t bytes_moved(const struct pair *pair, unsigned lane)
{
    qs_lane_info info = {.struct_size = sizeof(info)};

    assert_ok(qs_lane_query(pair->client->worker, pair->to_server, lane, &info));
    return info.bytes_sent + info.bytes_received;
}

/*
 * The receiver's READs arrive over the sound lane just as the sender closes and reuses the source.
 */
static void close_mid_send_and_reuse(unsigned cut_link, bool after_the_lane_fails)
{
    struct pair pair = pair_start(2, 0);
    struct pair back = pair_reversed(&pair);
    unsigned receiver = pair.server->host;
    struct sim_path *sound = sim_path(receiver, pair.client->host, 1 - cut_link);
    uint8_t *source = pool_buffer(pair.client, 2 * LARGE_BYTES);
    struct message message = message_start(&pair, source, 2 * LARGE_BYTES, FIRST);
    struct outcome *closed = outcome_new(0, QS_FORCE);

    RUN_UNTIL(sim_nic_in_flight(receiver, 0) > 2 && sim_nic_in_flight(receiver, 1) > 2);
    pair_cut(&pair, cut_link, true);
    if (after_the_lane_fails) {
        sound->delay_ns = 100 * QS_MS; /* Or the transfer would be over by then. */
        RUN_UNTIL(worker_stats(pair.client).lane_failures > 0);
    }
    sound->delay_ns = 5 * QS_US;
    uint64_t before = bytes_moved(&back, 1 - cut_link);
    RUN_UNTIL(bytes_moved(&back, 1 - cut_link) > before + 16 * SLICE_BYTES &&
              sim_nic_in_flight(receiver, 1 - cut_link) > 2);
    assert_false(message.sent->done || message.received->done);

    assert_ok(qs_close(at(pair.client), pair.to_server, &closed->options, NULL));
    assert_status(await(message.sent), QS_CLOSED);
    fill(source, message.size, SECOND);
    pair_cut(&pair, cut_link, false);
    await(closed);

    run_for(HANG_GUARD_NS);
    if (await(message.received) == QS_OK)
        assert_true(holds(message.destination, message.size, FIRST));
    /* Not even a receive that failed has a packet of the new bytes. */
    for (size_t offset = 0; offset < message.size; offset += KIB)
        assert_true(memcmp(message.destination + offset, source + offset, KIB) != 0);
}

SCENARIO(a_source_reused_after_a_close_is_never_read_over_the_sound_lane)
{
    close_mid_send_and_reuse(0, false);
    close_mid_send_and_reuse(1, false);
}

SCENARIO(a_close_in_reaction_to_a_lost_lane_fences_the_other_too)
{
    close_mid_send_and_reuse(0, true);
    close_mid_send_and_reuse(1, true);
}

/* The target is frozen, so its old queue pair takes whatever comes, and its other one too. */
SCENARIO(a_flushed_write_never_covers_a_later_one_on_another_lane)
{
    const uint64_t delay_ns = 100 * QS_MS;
    struct pair pair = pair_start(2, 0);

    sim_nics_set_counting(pair.server->host, SIM_COUNTS_PACKETS); /* Or writes take the stream. */
    struct grant grant = grant_start(&pair, 32 * SLICE_BYTES);
    uint8_t *source = pool_buffer(pair.client, grant.size);

    grant_expect_working(&pair, &grant);
    run_for(QS_MS);
    grant_expect_working(&pair, &grant);
    node_freeze(pair.server, true);
    sim_path(pair.client->host, pair.server->host, 1)->delay_ns = delay_ns;
    fill(source, grant.size, FIRST);
    assert_status(await(write_start(&pair, &grant, source, 5 * QS_MS)), QS_TIMED_OUT);
    assert_int_equal(scene_counted("reached: flushed WRITE landed"), 0);
    assert_int_equal(peer_info(pair.client, pair.to_server).lane_failures, 1);

    struct outcome *later = write_start(&pair, &grant, fill(source, grant.size, SECOND), 0);
    run_for(2 * delay_ns);
    assert_true(scene_counted("reached: flushed WRITE landed") > 0);
    node_freeze(pair.server, false);
    assert_ok(await(later));
    run_for(2 * delay_ns);
    assert_true(holds(grant.bytes, grant.size, SECOND));
}

SCENARIO(a_slower_lane_takes_less)
{
    for (unsigned slow = 0; slow < 2; slow++) {
        struct pair pair = pair_start(2, 0);
        struct grant grant = grant_start(&pair, 2 * LARGE_BYTES);

        pair_delay(&pair, slow, 500 * QS_US);
        pair_delay(&pair, 1 - slow, 50 * QS_US);
        grant_expect_working(&pair, &grant);
        assert_true(bytes_moved(&pair, slow) >= 8 * SLICE_BYTES);
        assert_true(bytes_moved(&pair, slow) < bytes_moved(&pair, 1 - slow) / 2);
    }
}
