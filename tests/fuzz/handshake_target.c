/*
 * A rogue greets a worker that listens, or answers one that connects. If that has a key, the rogue
 * knows only its id, and is never admitted. A bystander goes on working and nothing leaks.
 */
#include "script.h"

enum situation {
    VICTIM_DIALS = 1 << 0,
    VICTIM_HAS_NO_KEY = 1 << 1
};

bool target_run(struct input *input)
{
    struct script script;
    unsigned situation = take_byte(input);
    const char *key = situation & VICTIM_HAS_NO_KEY ? NULL : SHARED_KEY;
    bool dials = situation & VICTIM_DIALS;

    script_open(&script, input);
    script.victim = listening_node(key);
    script.rogue = listening_node(NULL);
    struct pair bystander = pair_connect(keyed_node(key), script.victim);
    struct silence silence = dials ? silence_start(script.victim, script.rogue)
                                   : silence_start(script.rogue, script.victim);
    script.victim_lane = dials ? silence.dialer : silence.acceptor;
    script.rogue_lane = dials ? silence.acceptor : silence.dialer;
    script.victim_lane->transport = script.victim_lane->channel->transport;

    bool admitted = script_play(&script, input);
    pair_expect_working(&bystander);
    assert_int_equal(peer_info(script.victim, bystander.to_client).lane_failures, 0);
    if (key) {
        assert_false(admitted);
        assert_false(silence.connected->done && silence.connected->event.status == QS_OK);
        assert_int_equal(script.victim->peers_up, 1);
        assert_int_equal(worker_stats(script.victim).unexpected_count, 0);
    }
    scene_finish();
    scene_close();
    return admitted;
}

static void put_client(struct seed *seed)
{
    put_frame(seed, FRAME_HELLO, 0, QS_OK,
              FIELDS(SMALL(0), NAME_MAGIC, NAME_VERSION, SMALL(3), NAME_KEY_ID));
    put_frame(seed, FRAME_JOIN, sim_one_in(8) ? FRAME_RESUMING : 0, QS_OK,
              FIELDS(SMALL(0), SMALL(9), SMALL(1), SMALL(2), SMALL(0), SMALL(0), SMALL(0), SMALL(5),
                     SMALL(1), SMALL(0), SMALL(8), SMALL(100)));
}

static void put_server(struct seed *seed)
{
    static const qs_status refusals[] = {QS_INCOMPATIBLE, QS_REFUSED, QS_STALE, QS_AGAIN};

    put_raw(seed, &(struct frame){.type = FRAME_PROCEED});
    if (sim_one_in(4))
        put_frame(seed, FRAME_REJECT, FRAME_KEYED, refusals[sim_random_below(COUNT_OF(refusals))],
                  FIELDS(SMALL(0), NAME_MAGIC, NAME_VERSION, SMALL(5)));
    put_frame(seed, FRAME_WELCOME, 0, QS_OK,
              FIELDS(SMALL(0), SMALL(5), SMALL(6), SMALL(8), SMALL(100)));
}

void target_seed(struct seed *seed)
{
    uint64_t situation = sim_random();

    put_byte(seed, situation);
    put_opening(seed);
    if (sim_one_in(4))
        put_interlude(seed);
    (situation & VICTIM_DIALS ? put_server : put_client)(seed);
    put_frame(seed, FRAME_RESUME, 0, QS_OK, FIELDS(SMALL(0), SMALL(0)));
    put_frame(seed, FRAME_MESSAGE, 0, QS_OK, FIELDS(SMALL(20), SMALL(2)));
}
