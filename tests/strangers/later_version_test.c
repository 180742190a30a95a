/* What a later release may add to this version of the protocol, and this one must pass over. */
#include "rogue.h"
#include "transport/parts.h"

#define TAG 7

SCENARIO(reject_with_an_unknown_status_is_tried_again)
{
    struct node *server = listening_node(SHARED_KEY);
    struct node *client = keyed_node(SHARED_KEY);
    struct silence silence = silence_start(client, server);
    const qs_peer peer = {lane_peer(silence.dialer)->slot.handle};

    say_frame(server, silence.acceptor,
              &(struct frame){.type = FRAME_REJECT,
                              .status = STATUS_LOWEST - 1,
                              .reject = {WIRE_MAGIC, WIRE_VERSION}});
    RUN_UNTIL(silence.connected->done ||
              strstr(peer_info(client, peer).last_failure, "has no room"));
    assert_false(silence.connected->done);
    assert_ok(await(silence.connected));
}

static const uint8_t defined_flags[FRAME_TYPES] = {
    [FRAME_HELLO] = FRAME_SCOUT,
    [FRAME_WELCOME] = FRAME_DIRECT | FRAME_TRUSTING | FRAME_LOOPBACK,
    [FRAME_JOIN] = FRAME_RESUMING | FRAME_TRUSTING | FRAME_LOOPBACK,
    [FRAME_MESSAGE] = FRAME_ACK_NOW | FRAME_CONFIRM | FRAME_IF_EXPECTED,
    [FRAME_OFFER] = FRAME_ACK_NOW | FRAME_WITH_DATA | FRAME_IF_EXPECTED | FRAME_URGENT,
    [FRAME_FINISH] = FRAME_ACK_NOW,
    [FRAME_ACK] = FRAME_RECLAIM,
    [FRAME_KEYS] = FRAME_SHAPED,
};
static bool was_flagged[FRAME_TYPES];

/* Returns the frame's size. */
static size_t flag_frame(uint8_t *bytes)
{
    struct frame frame = {0};

    assert_true(frame_decode_header(bytes, &frame));
    frame_decode_fields(bytes, &frame);
    frame.flags |= (uint8_t)~defined_flags[frame.type];
    was_flagged[frame.type] = true;
    return (size_t)(frame_encode(&frame, bytes) - bytes) + frame.payload_size;
}

static size_t set_undefined_flags(struct channel *channel, const struct iovec *parts, size_t count)
{
    uint8_t bytes[KIB];
    size_t size = 0;

    assert_true(parts_size(parts, count) <= sizeof(bytes));
    for (size_t i = 0; i < count; size += parts[i++].iov_len)
        copy_bytes(bytes + size, parts[i].iov_base, parts[i].iov_len);
    for (size_t done = 0; done < size;)
        done += flag_frame(bytes + done);
    for (size_t done = 0, written = 0; done < size; done += written) {
        written = channel->transport->write(channel, &(struct iovec){bytes + done, size - done}, 1);
        assert_true(written > 0);
    }
    return size;
}

static void expect_delivery(const struct pair *pair, uint32_t flags)
{
    struct outcome *sent = outcome_new(0, flags);
    struct outcome *received = outcome_new(0, 0);
    char *text = scene_alloc(6);

    assert_ok(qs_send(at(pair->client), pair->to_server, TAG, "hello", 6, &sent->options, NULL));
    RUN_UNTIL(worker_stats(pair->server).unexpected_count == 1);
    assert_ok(qs_recv(at(pair->server), pair->to_client, TAG, text, 6, &received->options, NULL));
    assert_ok(await(received));
    assert_ok(await(sent));
    assert_string_equal(text, "hello");
    assert_int_equal(received->event.flags, 0);
}

SCENARIO(flags_that_a_type_does_not_define_are_ignored)
{
    const enum frame_type types[] = {FRAME_HELLO,   FRAME_PROCEED, FRAME_JOIN,
                                     FRAME_WELCOME, FRAME_RESUME,  FRAME_MESSAGE,
                                     FRAME_OFFER,   FRAME_FINISH,  FRAME_ACK};
    struct node *server = listening_node(NULL);
    struct node *client = keyed_node(NULL);
    struct silence silence = silence_start(client, server);

    lane_tap(silence.dialer, set_undefined_flags);
    lane_tap(silence.acceptor, set_undefined_flags);
    worker_touch(at(client));
    handshake_start(silence.dialer);
    assert_ok(await(silence.connected));
    RUN_UNTIL(server->peers_up == 1);
    const struct pair pair = {client, server, silence.connected->event.peer, server->newest_peer};
    expect_delivery(&pair, QS_CONFIRM);
    expect_delivery(&pair, QS_UNTIL_RECEIVED);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        assert_true(was_flagged[types[i]]);
    assert_int_equal(worker_stats(server).refused_lanes + worker_stats(server).lane_failures, 0);
}
