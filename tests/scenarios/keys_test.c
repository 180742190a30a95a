/* A lane with thousands of live remote keys. */
#include "scene.h"

#define GRANTS 2500
#define BLOCK_BYTES 16

struct crowd {
    struct pair pair;
    uint8_t *source;
    uint8_t *destination;
    qs_op ops[GRANTS];
    struct outcome *ended[GRANTS];
    qs_remote remotes[GRANTS];
    qs_piece pieces[GRANTS];
};

/* The owner does not poll between grants, so most of their keys are left to helper threads. */
static struct crowd *grant_all(void)
{
    struct crowd *crowd = scene_alloc(sizeof(*crowd));
    uint8_t exported[QS_GRANT_BYTES];

    crowd->pair = pair_start(1, 0);
    crowd->source = pool_buffer(crowd->pair.server, (size_t)GRANTS * BLOCK_BYTES);
    crowd->destination = pool_buffer(crowd->pair.client, (size_t)GRANTS * BLOCK_BYTES);
    for (size_t i = 0; i < GRANTS; i++) {
        qs_range block = {crowd->source + i * BLOCK_BYTES, BLOCK_BYTES};
        qs_worker *owner = at(crowd->pair.server);

        crowd->ended[i] = outcome_new(QS_FOREVER, 0);
        assert_ok(qs_grant(owner, crowd->pair.to_client, &block, 1, QS_ACCESS_READ,
                           &crowd->ended[i]->options, &crowd->ops[i]));
        assert_ok(qs_grant_export(owner, crowd->ops[i], exported));
        assert_ok(qs_grant_import(exported, sizeof(exported), &crowd->remotes[i]));
        crowd->pieces[i] =
            (qs_piece){&crowd->remotes[i], 0, crowd->destination + i * BLOCK_BYTES, BLOCK_BYTES};
    }
    return crowd;
}

static void read_all(const struct crowd *crowd, unsigned pattern)
{
    struct outcome *read = outcome_new(0, 0);

    fill(crowd->source, (size_t)GRANTS * BLOCK_BYTES, pattern);
    assert_ok(qs_readv(at(crowd->pair.client), crowd->pair.to_server, crowd->pieces, GRANTS,
                       &read->options, NULL));
    assert_ok(await(read));
    assert_true(holds(crowd->destination, (size_t)GRANTS * BLOCK_BYTES, pattern));
}

static void expect_direct_reads(const struct crowd *crowd)
{
    read_all(crowd, 1);
    node_freeze(crowd->pair.server, true);
    read_all(crowd, 2);
    node_freeze(crowd->pair.server, false);
}

static void revoke_all(const struct crowd *crowd)
{
    for (size_t i = 0; i < GRANTS; i++)
        assert_ok(qs_revoke(at(crowd->pair.server), crowd->ops[i]));
    for (size_t i = 0; i < GRANTS; i++)
        await(crowd->ended[i]);
    pair_expect_working(&crowd->pair);
}

SCENARIO(thousands_of_keys_work_outlive_their_lane_and_are_revoked_at_once)
{
    struct crowd *crowd = grant_all();
    const struct pair *pair = &crowd->pair;

    expect_direct_reads(crowd);
    pair_cut(pair, 0, true);
    struct message message = message_start(pair, scene_alloc(1), 1, 1);
    RUN_UNTIL(peer_info(pair->client, pair->to_server).lanes == 0);
    pair_cut(pair, 0, false);
    message_expect_intact(&message);
    expect_direct_reads(crowd);
    revoke_all(crowd);
}

SCENARIO(thousands_of_keys_can_be_given_up_while_they_are_being_made)
{
    revoke_all(grant_all());
    node_stop(grant_all()->pair.server);
}
