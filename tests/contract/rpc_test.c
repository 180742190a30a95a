/* Remote calls between healthy peers: replies, attachments and order. */
#include "contract.h"

enum {
    ORDERED_CALLS = 60
};

static void assert_echoed(struct request call)
{
    fill(call.response, CANARY);
    fill(call.reply_attachment, CANARY);
    qs_event event = expect(start(call), QS_OK);

    assert_int_equal(event.size, call.buffer.size);
    assert_int_equal(event.attachment_size, call.attachment.size);
    assert_true(holds(call.response, PAYLOAD) && holds(call.reply_attachment, OTHER_PAYLOAD));
}

static void echo_sizes_step(void *unused)
{
    const size_t largest = scaled(12 * MIB, 300 * KIB) + 5;
    const size_t sizes[][2] = {{0, 0},
                               {1, 0},
                               {64, 1},
                               {0, 4096},
                               {3, 4097},
                               {4096, 4096},
                               {4097, 0},
                               {9000, 70000},
                               {QS_MAX_BODY_BYTES, 0},
                               {QS_MAX_BODY_BYTES, 4096},
                               {7, largest}};
    struct buffer request = new_buffer(self, HEAP, QS_MAX_BODY_BYTES, PAYLOAD);
    struct buffer response = new_buffer(self, HEAP, QS_MAX_BODY_BYTES, CANARY);
    struct buffer out = new_buffer(self, POOL, largest, OTHER_PAYLOAD);
    struct buffer in = new_buffer(self, POOL, largest, CANARY);

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_echoed((struct request){QS_EVENT_CALL, part(request, 0, sizes[i][0]),
                                       .method = "echo", .response = part(response, 0, sizes[i][0]),
                                       .attachment = part(out, 0, sizes[i][1]),
                                       .reply_attachment = part(in, 0, sizes[i][1])});
    }
}

TEST(requests_and_attachments_of_every_size_go_out_and_come_back)
{
    connect_to_service();
    RUN_ON(client, echo_sizes_step);
}

BASIC_TEST(attachments_are_gathered_and_scattered_in_any_kind_of_memory)
{
    connect_to_service();
    for (enum memory memory = POOL; memory < MEMORY_KINDS; memory++) {
        for (size_t size = 1000; size <= 100000; size *= 100) {
            struct buffer out = scattered(new_buffer(client, memory, size, CANARY), 7);
            struct buffer in = scattered(new_buffer(client, memory, size, CANARY), 3);

            fill(out, OTHER_PAYLOAD);
            assert_echoed((struct request){QS_EVENT_CALL, nothing(client), .method = "echo",
                                           .response = nothing(client), .attachment = out,
                                           .reply_attachment = in});
        }
    }
}

BASIC_TEST(held_calls_are_answered_later_in_any_order)
{
    connect_to_service();
    struct buffer request = new_buffer(client, HEAP, 100, PAYLOAD);
    struct buffer response = new_buffer(client, HEAP, 200, CANARY);
    struct buffer in = new_buffer(client, POOL, large_size() + 100, CANARY);
    struct buffer answer = new_buffer(server, HEAP, 50, OTHER_PAYLOAD);
    struct buffer out = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op first =
        start_call(request, .method = "hold", .response = response, .reply_attachment = in);
    fill(request, CANARY);
    struct op second = start_call(nothing(client), .method = "hold", .timeout_ns = QS_FOREVER);

    struct visit later = await_visit(server, 1);
    assert_true(later.call.attachment == NULL && later.call.deadline_ns == QS_FOREVER);
    assert_status(reply_empty(later), QS_OK);
    assert_int_equal(expect(second, QS_OK).size, 0);
    assert_true(is_pending(first));

    struct visit visit = await_visit(server, 0);
    assert_true(visit.body.size == 100 && holds(visit.body, PAYLOAD));
    assert_true(visit.call.response_capacity == 200 &&
                visit.call.reply_attachment_capacity == in.size);
    assert_status(request_status(visit), QS_OK);
    assert_status(reply(visit, answer, out), QS_OK);
    fill(answer, CANARY);
    qs_event event = expect(first, QS_OK);
    assert_true(event.size == 50 && event.attachment_size == large_size());
    assert_true(holds(part(response, 0, 50), OTHER_PAYLOAD) &&
                holds(part(in, 0, out.size), PAYLOAD));
    assert_true(holds(part(response, 50, 150), CANARY + 50));

    assert_status(await_done(visit), QS_OK);
    assert_status(release(out), QS_OK);
    assert_status(request_status(visit), QS_STALE);
    assert_status(reply_empty(visit), QS_STALE);
    assert_int_equal(await_visit(server, 0).abandoned, 0);
}

TEST(lazy_attachment_moves_only_when_and_where_the_handler_says)
{
    connect_to_service(.max_bytes = 64 * KIB);
    set_method(
        server, "lazy", hold_call,
        QS_METHOD_OPTIONS(.flags = QS_LAZY_ATTACHMENT, .max_attachment_bytes = large_size()));
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination =
        new_buffer(server, variant.uses_gpu ? GPU : HEAP, large_size(), CANARY);
    const size_t sizes[] = {large_size(), 100};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct buffer room = scattered(part(destination, 0, sizes[i]), 3);
        struct op call =
            start_call(nothing(client), .method = "lazy", .attachment = part(source, 0, sizes[i]));
        struct visit visit = await_visit(server, i);
        assert_true(visit.call.attachment == NULL && visit.call.attachment_size == sizes[i]);

        fill(destination, CANARY);
        receive_attachment(visit, room, QS_OP_OPTIONS(.flags = QS_SERVICE), QS_INVALID);
        qs_event received = expect(receive_attachment(visit, room, QS_OP_OPTIONS(), QS_OK), QS_OK);
        assert_true(received.size == sizes[i] && received.peer.id == visit.call.peer.id);
        receive_attachment(visit, room, QS_OP_OPTIONS(), QS_INVALID);
        assert_true(holds(room, PAYLOAD));
        assert_status(reply_empty(visit), QS_OK);
        expect(call, QS_OK);
    }

    uint64_t slices = stats(server).slices;
    struct op unread = start_call(nothing(client), .method = "lazy", .attachment = source);
    assert_status(reply_empty(await_visit(server, 2)), QS_OK);
    expect(unread, QS_OK);
    assert_int_equal(stats(server).slices, slices);
    assert_status(release(source), QS_OK);
}

/* A call's number is the size of its request. Some have to fetch an attachment or a body first. */
static void ordered_calls_step(void *unused)
{
    struct buffer bytes = new_buffer(self, HOST_POOL, 100 * KIB, PAYLOAD);
    struct buffer room = new_buffer(self, HOST_POOL, 100 * KIB, CANARY);
    struct op calls[ORDERED_CALLS];

    (void)unused;
    for (size_t i = 0; i < ORDERED_CALLS; i++) {
        calls[i] = start_call(part(bytes, 0, i % 11 == 5 ? 60 * KIB + i : i), .method = "echo",
                              .response = part(room, 0, QS_MAX_BODY_BYTES),
                              .attachment = part(bytes, 0, i % 7 == 0 ? bytes.size : i % 3),
                              .reply_attachment = room);
    }
    for (size_t i = 0; i < ORDERED_CALLS; i++) {
        expect(calls[i], QS_OK);
    }
}

BASIC_TEST(handlers_start_in_the_order_of_the_calls_whatever_their_sizes)
{
    connect_to_service(.max_calls = 16);
    RUN_ON(client, ordered_calls_step);
    for (size_t i = 0; i < ORDERED_CALLS; i++) {
        assert_int_equal(await_visit(server, i).call.size % KIB, i);
    }
    assert_int_equal(service_stats(server).handled, ORDERED_CALLS);
}

LOGIC_TEST(calls_go_both_ways_and_never_match_the_applications_receives)
{
    connect_to_service();
    open_service(client, QS_SERVER_OPTIONS());
    struct op wildcards[] = {start_recv(nothing(client), .tag_ignore = UINT64_MAX),
                             start_recv(nothing(server), .tag_ignore = UINT64_MAX)};

    struct op call = start_call(nothing(client), .method = "hold");
    struct visit visit = await_visit(server, 0);
    expect(start_call(nothing(server), .method = "echo", .peer = visit.call.peer), QS_OK);
    assert_status(reply_empty(visit), QS_OK);
    expect(call, QS_OK);
    assert_true(is_pending(wildcards[0]) && is_pending(wildcards[1]));
}
