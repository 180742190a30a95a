/*
 * Two workers have the key, and the input damages what each says, from HELLO on. A message then
 * arrives whole or fails, and on TCP nobody sees it on the way.
 */
#include "fuzz.h"
#include "tamper.h"

#define MESSAGE_BYTES 900
#define PATIENCE_NS (15 * QS_SECOND)

static struct tamper *take_tamper(struct input *input, struct lane *lane, size_t most_bytes)
{
    uint8_t bytes[5] = {0};

    take_bytes(input, bytes, sizeof(bytes));
    return tamper_with(lane, bytes[0] % DAMAGES, (size_t)(bytes[1] | bytes[2] << 8) % most_bytes,
                       bytes[3] + 1U, bytes[4]);
}

bool target_run(struct input *input)
{
    stage_open(QS_TRANSPORT_TCP, take_byte(input));
    struct node *server = listening_node(SHARED_KEY);
    struct node *client = keyed_node(SHARED_KEY);
    struct silence silence = silence_start(client, server);
    const qs_peer peer = {lane_peer(silence.dialer)->slot.handle};
    const struct tamper *outward = take_tamper(input, silence.dialer, 2 * KIB);
    struct outcome *sent = outcome_new(PATIENCE_NS, QS_CONFIRM);
    struct outcome *received = outcome_new(PATIENCE_NS, 0);
    const uint8_t *source = fill(scene_alloc(MESSAGE_BYTES), MESSAGE_BYTES, 1);
    uint8_t *destination = scene_alloc(MESSAGE_BYTES);

    take_tamper(input, silence.acceptor, KIB / 2);
    silence_break(client, &silence);
    assert_ok(qs_send(at(client), peer, 1, source, MESSAGE_BYTES, &sent->options, NULL));
    assert_ok(
        qs_recv(at(server), QS_ANY_PEER, 1, destination, MESSAGE_BYTES, &received->options, NULL));
    qs_status status = await(sent);
    assert_status(await(received), status == QS_OK ? QS_OK : QS_TIMED_OUT);
    if (status == QS_OK) {
        assert_true(holds(destination, MESSAGE_BYTES, 1));
    } else {
        /* What comes before TLS can be made to look like another program, version or key. */
        assert_true(status == QS_INCOMPATIBLE || status == QS_REFUSED);
        assert_int_equal(server->peers_up, 0);
    }
    assert_false(tamper_has_seen(outward, source, 16));
    assert_int_equal(worker_stats(server).unexpected_count, 0);
    scene_finish();
    scene_close();
    return status == QS_OK;
}

void target_seed(struct seed *seed)
{
    for (int i = 0; i < 11; i++)
        put_byte(seed, sim_random());
}
