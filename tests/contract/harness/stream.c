#include "stream.h"

#include "ledger.h"
#include "pair.h"

#define STREAM_TAG UINT64_C(0x73747265616D)

enum {
    LONG_BYTES = 70000,
    SHORT_BYTES = 300,
    OFFSETS = 251,
    MAX_MESSAGES = 8192
};

struct turn {
    struct stream stream;
    size_t count;
};

static struct op sends[MAX_MESSAGES];

static size_t size_of(const struct stream *stream, size_t number)
{
    bool is_long = stream->large_every != 0 && number % stream->large_every == 0;
    return is_long ? LONG_BYTES : 1 + number * 37 % SHORT_BYTES;
}

struct stream new_stream(size_t large_every)
{
    return (struct stream){new_buffer(client, POOL, LONG_BYTES + OFFSETS, PAYLOAD),
                           new_buffer(server, POOL, LONG_BYTES, CANARY), large_every};
}

static void send_step(void *argument)
{
    struct turn *turn = argument;

    assert_true(turn->stream.sent + turn->count <= MAX_MESSAGES);
    for (size_t i = 0; i < turn->count; i++) {
        size_t number = turn->stream.sent++;
        struct buffer message =
            part(turn->stream.source, number % OFFSETS, size_of(&turn->stream, number));

        sends[number] =
            start_send(message, .tag = STREAM_TAG, .flags = QS_WITH_DATA, .data = number);
    }
}

static void receive_step(void *argument)
{
    struct turn *turn = argument;

    for (size_t i = 0; i < turn->count; i++) {
        size_t number = turn->stream.received++;
        qs_event event = expect(start_recv(turn->stream.destination, .tag = STREAM_TAG), QS_OK);

        assert_int_equal(event.data, number);
        assert_int_equal(event.size, size_of(&turn->stream, number));
        assert_true(
            holds(part(turn->stream.destination, 0, event.size), PAYLOAD + number % OFFSETS));
    }
}

static void await_sends_step(void *argument)
{
    const struct turn *turn = argument;

    for (size_t i = 0; i < turn->count; i++) {
        expect(sends[i], QS_OK);
    }
}

static void take_turn(struct side *side, step_function *step, struct stream *stream, size_t count)
{
    struct turn turn = {*stream, count};

    RUN(side, step, &turn);
    *stream = turn.stream;
}

void stream_send(struct stream *stream, size_t count)
{
    take_turn(client, send_step, stream, count);
}

void stream_receive(struct stream *stream, size_t count)
{
    take_turn(server, receive_step, stream, count);
}

void stream_finish(struct stream *stream)
{
    qs_event extra;

    stream_receive(stream, stream->sent - stream->received);
    take_turn(client, await_sends_step, stream, stream->sent);
    round_trip();
    assert_status(peek(server, STREAM_TAG, 0, &extra), QS_AGAIN);
}
