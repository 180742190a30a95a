/* What only a GPU's memory has: streams to wait for, and refusals of its own. */
#include "contract.h"
#include "harness/gpu.h"

#define GPU_TEST(name) TEST_WHERE(variant.uses_gpu, name)

/* A buffer that has the canary until a stream, which is held back, copies PAYLOAD into it. */
struct late {
    struct buffer buffer, source, word;
    void *stream;
};

static void hold_stream_step(void *argument)
{
    struct late *late = argument;
    const uint32_t zero = 0;

    late->word.address += -(uintptr_t)late->word.address % sizeof zero;
    gpu_copy(late->word.address, &zero, sizeof zero);
    late->stream = gpu_copy_later(late->buffer.address, late->source.address, late->buffer.size,
                                  late->word.address);
}

static struct late fill_late(struct side *side, size_t size)
{
    struct late late = {new_buffer(side, GPU, size, CANARY), new_buffer(side, GPU, size, PAYLOAD),
                        new_buffer(side, GPU, 8, CANARY)};

    RUN(side, hold_stream_step, &late);
    return late;
}

static void release_stream_step(void *argument)
{
    const struct late *late = argument;
    const uint32_t one = 1;

    gpu_copy(late->word.address, &one, sizeof one);
    gpu_end_stream(late->stream);
}

static void release_stream(struct late late)
{
    RUN(late.buffer.side, release_stream_step, &late);
}

/* A transfer of GPU memory that waits for nothing has had time to finish. */
static void pass_by(qs_remote remote)
{
    expect(start_read(new_buffer(client, GPU, 100, CANARY), .remote = remote), QS_OK);
}

GPU_TEST(operations_wait_for_the_stream_that_makes_their_bytes_and_hold_up_no_other)
{
    const size_t sizes[] = {100, large_size()};

    connect_pair();
    qs_remote other = lend(new_buffer(server, GPU, 100, PAYLOAD));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct buffer received = new_buffer(server, GPU, sizes[i], OTHER_PAYLOAD);
        struct buffer written = new_buffer(server, GPU, sizes[i], OTHER_PAYLOAD);
        struct buffer read = new_buffer(server, GPU, sizes[i], OTHER_PAYLOAD);
        qs_remote target = lend(written);
        struct late late = fill_late(client, sizes[i]);
        qs_remote source = share(
            start_grant(late.buffer, .flags = QS_AFTER_STREAM, .stream = late.stream), server);
        struct op ops[] = {
            start_write(late.buffer, .remote = target, .flags = QS_AFTER_STREAM,
                        .stream = late.stream),
            start_send(late.buffer, .flags = QS_AFTER_STREAM, .stream = late.stream),
            start_recv(received),
            start_read(read, .remote = source),
        };

        pass_by(other);
        for (size_t op = 0; op < COUNT_OF(ops); op++) {
            assert_true(is_pending(ops[op]));
        }
        release_stream(late);
        for (size_t op = 0; op < COUNT_OF(ops); op++) {
            expect(ops[op], QS_OK);
        }
        assert_true(holds(received, PAYLOAD) && holds(written, PAYLOAD) && holds(read, PAYLOAD));
    }
}

GPU_TEST(deadline_ends_a_wait_for_a_stream_and_nothing_moves_afterwards)
{
    connect_pair();
    struct buffer granted = new_buffer(server, GPU, 100, OTHER_PAYLOAD);
    qs_remote remote = lend(granted);
    struct late late = fill_late(client, 100);
    struct request request = {.buffer = late.buffer,
                              .remote = remote,
                              .flags = QS_AFTER_STREAM,
                              .stream = late.stream,
                              .timeout_ns = SHORT_NS};
    const qs_event_kind kinds[] = {QS_EVENT_SEND, QS_EVENT_READ, QS_EVENT_WRITE};
    qs_event found;

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        request.kind = kinds[i];
        assert_int_equal(expect(start(request), QS_TIMED_OUT).effect, QS_EFFECT_NONE);
    }
    release_stream(late);
    round_trip();
    assert_status(peek(server, 0, 0, &found), QS_AGAIN);
    assert_true(holds(late.buffer, PAYLOAD) && holds(granted, OTHER_PAYLOAD));
}

GPU_TEST(returnable_receive_that_ends_before_its_copy_leaves_the_message_in_its_place)
{
    connect_pair();
    expect(start_send(new_buffer(client, HEAP, 100, OTHER_PAYLOAD), .flags = QS_CONFIRM), QS_OK);
    expect(start_send(new_buffer(client, HEAP, 100, CANARY), .flags = QS_CONFIRM), QS_OK);
    struct late late = fill_late(server, 100);
    struct op receive =
        start_recv(late.buffer, .flags = QS_AFTER_STREAM | QS_RETURNABLE, .stream = late.stream);

    assert_status(cancel(receive), QS_OK);
    assert_int_equal(expect(receive, QS_CANCELLED).effect, QS_EFFECT_NONE);
    release_stream(late);
    expect(start_recv(late.buffer), QS_OK);
    assert_true(holds(late.buffer, OTHER_PAYLOAD));
    expect(start_recv(late.buffer), QS_OK);
}

GPU_TEST(call_waits_for_the_stream_that_makes_its_attachment)
{
    const size_t sizes[] = {100, large_size()};

    connect_to_service();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct late late = fill_late(client, sizes[i]);
        struct buffer back = new_buffer(client, GPU, sizes[i], OTHER_PAYLOAD);
        struct op call =
            start_call(nothing(client), .method = "echo", .attachment = late.buffer,
                       .reply_attachment = back, .flags = QS_AFTER_STREAM, .stream = late.stream);

        expect(start_timer(nothing(client), .timeout_ns = QS_MS), QS_OK);
        assert_true(is_pending(call));
        release_stream(late);
        expect(call, QS_OK);
        assert_true(holds(back, PAYLOAD));
    }
}

static void expect_refusal(qs_status status, const char *words)
{
    assert_status(status, QS_INVALID);
    assert_mentions(qs_last_error(), words);
}

static void misuse_step(void *argument)
{
    const struct buffer *buffer = argument;
    const qs_range beyond = {buffer->address, buffer->size + 1};
    const qs_region_options on_gpu = QS_REGION_OPTIONS(.kind = QS_MEMORY_CUDA);
    qs_region region;
    char bytes[8];

    expect_refusal(qs_send(worker, partner, 0, beyond.address, beyond.size, NULL, NULL),
                   "register");
    expect_refusal(qs_recv(worker, partner, 0, beyond.address, beyond.size, NULL, NULL),
                   "register");
    expect_refusal(qs_call(worker, partner,
                           &QS_CALL(.method = "echo", .body = buffer->address, .body_size = 1),
                           NULL, NULL),
                   "use an attachment");
    expect_refusal(qs_register(worker, buffer->address, 1, NULL, &region), "as QS_MEMORY_CUDA");
    expect_refusal(qs_register(worker, bytes, sizeof bytes, &on_gpu, &region), "as QS_MEMORY_HOST");
    assert_status(qs_inject(worker, partner, 0, buffer->address, 1, NULL), QS_AGAIN);
}

GPU_TEST(gpu_memory_where_it_cannot_be_used_is_refused_and_never_touched)
{
    connect_pair();
    struct buffer buffer = new_buffer(client, GPU, 100, PAYLOAD);

    RUN(client, misuse_step, &buffer);
    round_trip();
}
