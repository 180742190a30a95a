/* Remote calls between healthy peers: replies, attachments, order, errors and limits. */
#include "contract.h"

enum {
    ORDERED_CALLS = 60,
    BACKLOG = 30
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
    struct buffer destination = new_buffer(server, HEAP, large_size(), CANARY);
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
    struct buffer bytes = new_buffer(self, POOL, 100 * KIB, PAYLOAD);
    struct buffer room = new_buffer(self, POOL, 100 * KIB, CANARY);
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

static void assert_refused(struct op call, qs_status status, const char *words)
{
    assert_int_equal(expect(call, status).effect, QS_EFFECT_NONE);
    assert_mentions(await(call).detail, words);
}

BASIC_TEST(unknown_method_and_oversized_call_are_refused_by_name_and_size)
{
    connect_to_service(.max_bytes = 64 * KIB);
    set_method(server, "small", echo_call,
               QS_METHOD_OPTIONS(.max_body_bytes = 10, .max_attachment_bytes = 20));
    struct buffer bytes = new_buffer(client, POOL, 100 * KIB, PAYLOAD);

    assert_refused(start_call(nothing(client), .method = "absent", .attachment = bytes),
                   QS_NO_METHOD, "absent");
    assert_refused(start_call(part(bytes, 0, QS_MAX_BODY_BYTES), .method = "ech"), QS_NO_METHOD,
                   "ech");
    assert_refused(start_call(part(bytes, 0, 11), .method = "small"), QS_TOO_BIG, "10");
    assert_refused(start_call(nothing(client), .method = "small", .attachment = part(bytes, 0, 21)),
                   QS_TOO_BIG, "20");
    assert_refused(start_call(nothing(client), .method = "echo", .attachment = bytes), QS_TOO_BIG,
                   "65536");
    start_call(part(bytes, 0, QS_MAX_BODY_BYTES + 1), .method = "echo", .refusal = QS_TOO_BIG);
    assert_true(service_stats(server).refused == 5 && service_stats(server).handled == 0);

    expect(start_call(part(bytes, 0, 10), .method = "small", .response = part(bytes, 100, 10),
                      .attachment = part(bytes, 0, 20), .reply_attachment = part(bytes, 200, 20)),
           QS_OK);
    set_method(server, "small", NULL, QS_METHOD_OPTIONS());
    assert_refused(start_call(nothing(client), .method = "small"), QS_NO_METHOD, "small");
    round_trip();
    assert_int_equal(stats(server).unexpected_count, 0);
}

LOGIC_TEST(handlers_error_arrives_as_a_status_with_its_code_and_printable_text)
{
    const char *texts[] = {"the disk\nis \033full", NULL};

    connect_to_service();
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct op call = start_call(nothing(client), .method = "hold");
        assert_status(reply_error(await_visit(server, i), UINT32_MAX, texts[i]), QS_OK);

        struct outcome outcome = await(call);
        assert_int_equal(expect(call, QS_FAILED).data, UINT32_MAX);
        assert_int_equal(outcome.event.effect, QS_EFFECT_UNKNOWN);
        assert_true(outcome.detail[0] != '\0' && strpbrk(outcome.detail, "\n\033") == NULL);
        assert_true(texts[i] == NULL || strstr(outcome.detail, "the disk") != NULL);
    }
}

BASIC_TEST(reply_that_does_not_fit_fails_at_both_ends_and_none_of_it_comes)
{
    connect_to_service();
    struct buffer response = new_buffer(client, HEAP, 10, CANARY);
    struct buffer in = new_buffer(client, POOL, 9000, CANARY);
    struct buffer bytes = new_buffer(server, POOL, 9001, PAYLOAD);

    for (size_t i = 0; i < 2; i++) {
        struct op call = start_call(nothing(client), .method = "hold", .response = response,
                                    .reply_attachment = in);
        struct visit visit = await_visit(server, i);

        assert_status(reply(visit, part(bytes, 0, 11 - i), part(bytes, 0, 9000 + i)), QS_TRUNCATED);
        assert_int_equal(expect(call, QS_TRUNCATED).effect, QS_EFFECT_UNKNOWN);
        assert_true(!holds(response, PAYLOAD) && holds(in, CANARY));
        assert_status(request_status(visit), QS_STALE);
        await_idle_service(server);
        assert_int_equal(await_visit(server, i).done, 0);
    }
}

/* Makes ten calls to a server that has room for @p room of them, and answers them one by one. */
static void assert_calls_wait_their_turn(size_t room, struct request request)
{
    struct op calls[10];

    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        calls[i] = start(request);
    }
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        size_t admitted = i + room < COUNT_OF(calls) ? i + room : COUNT_OF(calls);

        await_visit(server, admitted - 1);
        round_trip();
        assert_int_equal(service_stats(server).handled, admitted);
        assert_status(reply_empty(await_visit(server, i)), QS_OK);
        expect(calls[i], QS_OK);
    }
}

LOGIC_TEST(calls_past_the_servers_count_wait_their_turn)
{
    connect_to_service(.max_calls = 3);
    assert_calls_wait_their_turn(
        3, (struct request){QS_EVENT_CALL, nothing(client), .method = "hold"});
}

BASIC_TEST(calls_past_the_servers_bytes_wait_their_turn)
{
    connect_to_service(.max_bytes = 100 * KIB);
    struct buffer bytes = new_buffer(client, POOL, 20 * KIB, PAYLOAD);
    assert_calls_wait_their_turn(2,
                                 (struct request){QS_EVENT_CALL, nothing(client), .method = "hold",
                                                  .attachment = bytes, .reply_attachment = bytes});
}

static void flood_step(void *last)
{
    struct buffer bytes = new_buffer(self, HEAP, 1000, PAYLOAD);
    struct buffer room = new_buffer(self, HEAP, 1000, CANARY);

    for (size_t i = 0; i < scaled(2000, 100); i++) {
        *(struct op *)last = start_call(bytes, .method = "echo", .response = room);
    }
}

BASIC_TEST(full_server_slows_a_flood_of_calls_and_loses_none)
{
    struct op last = {0};

    open_server(QS_WORKER_OPTIONS(.peer_unexpected_bytes = 16 * KIB, .peer_unexpected_count = 32));
    join(client, QS_WORKER_OPTIONS());
    open_service(server, QS_SERVER_OPTIONS(.max_calls = 1));
    start_call(nothing(client), .method = "hold");
    struct visit blocker = await_visit(server, 0);

    RUN(client, flood_step, &last);
    await_stat(server, unexpected_count, 8, 32);
    expect(start_flush(nothing(client), .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    assert_true(stats(server).unexpected_count <= 32 && stats(server).unexpected_bytes <= 16 * KIB);
    assert_int_equal(service_stats(server).handled, 1);

    assert_status(reply_empty(blocker), QS_OK);
    expect(last, QS_OK);
    assert_int_equal(service_stats(server).handled, 1 + scaled(2000, 100));
}

static void blocking_step(void *unused)
{
    char response[8] = "";
    qs_event event;
    qs_call_arguments call = QS_CALL(.method = "echo", .body = "hello", .body_size = 6,
                                     .response = response, .response_capacity = sizeof response);

    (void)unused;
    assert_status(qs_call_wait(worker, partner, &call, NULL, &event), QS_OK);
    assert_true(event.kind == QS_EVENT_CALL && event.size == 6);
    assert_string_equal(response, "hello");

    call.reserved = 1;
    assert_status(qs_call_wait(worker, partner, &call, NULL, NULL), QS_INVALID);
    assert_mentions(qs_last_error(), "reserved");

    call.reserved = 0;
    call.method = "absent";
    assert_status(qs_call_wait(worker, partner, &call, NULL, NULL), QS_NO_METHOD);
    assert_mentions(qs_last_error(), "absent");
    assert_status(qs_call_wait(worker, (qs_peer){12345}, &call, NULL, &event), QS_STALE);
    assert_true(event.status == QS_STALE && event.effect == QS_EFFECT_NONE);
}

static void bad_calls_step(void *unused)
{
    char long_name[QS_MAX_METHOD_BYTES + 2] = "";
    const qs_call_arguments good = QS_CALL(.method = "echo");
    const qs_call_arguments bad[] = {
        {.method = "echo"},
        QS_CALL(.method = NULL),
        QS_CALL(.method = ""),
        QS_CALL(.method = "two\nlines"),
        QS_CALL(.method = memset(long_name, 'x', sizeof long_name - 1)),
        QS_CALL(.method = "echo", .body_size = 1),
        QS_CALL(.method = "echo", .response_capacity = 1),
        QS_CALL(.method = "echo", .attachment_count = 1),
        QS_CALL(.method = "echo", .reply_attachment_count = 1),
        QS_CALL(.method = "echo", .attachment = &(qs_range){NULL, 1}, .attachment_count = 1),
        QS_CALL(.method = "echo", .reply_attachment = &(qs_range){NULL, 1},
                .reply_attachment_count = 1),
    };

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        if (qs_call(worker, partner, &bad[i], NULL, NULL) != QS_INVALID) {
            FAIL("Bad call number %zu was not refused as invalid.", i);
        }
    }
    assert_status(qs_call(NULL, partner, &good, NULL, NULL), QS_INVALID);
    assert_status(qs_call(worker, partner, NULL, NULL, NULL), QS_INVALID);
    assert_true(qs_call(worker, QS_ANY_PEER, &good, NULL, NULL) < QS_OK);
    start_call(nothing(self), .method = "echo", .flags = QS_FORCE, .refusal = QS_INVALID);
    start_call(nothing(self), .method = "echo", .deadline_ns = 1, .refusal = QS_TIMED_OUT);
    echo_once(self);
}

LOGIC_TEST(blocking_call_returns_its_status_and_bad_calls_start_nothing)
{
    connect_to_service();
    RUN_ON(client, blocking_step);
    RUN_ON(client, bad_calls_step);
    assert_int_equal(service_stats(server).handled, 2);
}

static void bad_server_step(void *unused)
{
    const qs_request never = {12345};
    qs_server *second = NULL;

    (void)unused;
    assert_status(qs_server_open(NULL, NULL, &second), QS_INVALID);
    assert_status(qs_server_open(worker, NULL, NULL), QS_INVALID);
    assert_status(qs_server_open(worker, &QS_SERVER_OPTIONS(.max_calls = (1 << 20) + 1), &second),
                  QS_INVALID);
    open_service(self, QS_SERVER_OPTIONS());
    assert_status(qs_server_open(worker, NULL, &second), QS_BUSY);
    assert_ptr_equal(qs_server_worker(service), worker);

    assert_status(qs_server_method(NULL, "name", hold_call, NULL), QS_INVALID);
    assert_status(qs_server_method(service, NULL, hold_call, NULL), QS_INVALID);
    assert_status(qs_server_method(service, "two\nlines", hold_call, NULL), QS_INVALID);
    assert_status(qs_server_method(service, "name", hold_call, &QS_METHOD_OPTIONS(.flags = 2)),
                  QS_INVALID);
    assert_status(qs_server_method(service, "name", hold_call,
                                   &QS_METHOD_OPTIONS(.max_body_bytes = QS_MAX_BODY_BYTES + 1)),
                  QS_INVALID);
    assert_status(qs_request_status(service, never), QS_STALE);
    assert_status(qs_reply(service, never, NULL), QS_STALE);
    assert_status(qs_reply_error(service, never, 1, NULL), QS_STALE);
    assert_status(qs_request_receive(service, never, NULL, 0, NULL, NULL), QS_STALE);
    assert_status(qs_reply(NULL, never, NULL), QS_INVALID);
    assert_status(qs_server_query(service, NULL), QS_INVALID);
    qs_server_close(NULL);

    qs_server_close(service);
    open_service(self, QS_SERVER_OPTIONS());
}

LOGIC_TEST(second_server_and_bad_server_arguments_are_refused)
{
    open_worker(server, QS_WORKER_OPTIONS());
    RUN_ON(server, bad_server_step);
}

/* Connects two servers that each take one call at a time, and have room for few more. */
static void connect_cramped_services(void)
{
    connect_pair(.peer_unexpected_count = 8);
    open_service(server, QS_SERVER_OPTIONS(.max_calls = 1));
    open_service(client, QS_SERVER_OPTIONS(.max_calls = 1));
}

/* Has a call held at the other side, with more behind it than there is room for. */
static struct op back_up(struct side *caller, struct side *callee, struct op *last)
{
    struct op held = start_call(nothing(caller), .method = "hold", .timeout_ns = QS_FOREVER);

    for (size_t i = 0; i < BACKLOG; i++) {
        *last = start_call(nothing(caller), .method = "echo");
    }
    await_visit(callee, 0);
    await_stat(callee, unexpected_count, 8, 8);
    return held;
}

BASIC_TEST(replies_and_cancels_pass_the_backlogs_of_two_full_servers)
{
    struct op last[2];

    connect_cramped_services();
    struct op cancelled = back_up(client, server, &last[0]);
    struct op answered = back_up(server, client, &last[1]);

    assert_status(cancel(cancelled), QS_OK);
    struct visit visit = await_abandoned(await_visit(server, 0));
    assert_status(reply_empty(await_visit(client, 0)), QS_OK);
    expect(answered, QS_OK);
    expect(last[1], QS_OK);
    assert_true(is_pending(last[0]));

    assert_status(reply_empty(visit), QS_CANCELLED);
    expect(last[0], QS_OK);
}

static struct {
    unsigned now;
    unsigned most;
} depth;

static void answer_and_wait(qs_server *caller, const qs_incoming *call)
{
    qs_op timer;

    echo_call(caller, call);
    depth.most += ++depth.now > depth.most;
    assert_status(qs_timer(worker, &QS_OP_OPTIONS(.timeout_ns = SHORT_NS / 5), &timer), QS_OK);
    assert_status(qs_await(worker, timer, NULL), QS_OK);
    depth.now--;
}

static void nest_step(void *unused)
{
    (void)unused;
    depth.most = 0;
    await_visit(self, BACKLOG - 1);
    assert_in_range(depth.most, 1, 4);
}

LOGIC_TEST(handlers_that_wait_nest_no_deeper_than_the_servers_calls)
{
    connect_to_service(.max_calls = 4);
    set_method(server, "wait", answer_and_wait, QS_METHOD_OPTIONS());
    set_polling(server, false);
    for (size_t i = 0; i < BACKLOG; i++) {
        start_call(nothing(client), .method = "wait");
    }
    RUN_ON(server, nest_step);
}

/* Requests are messages in the first of the library's spaces. These have no deadline. */
static void send_as_request(struct buffer bytes, uint64_t id)
{
    await(start_send(bytes, .tag = id, .space = QS_USER_SPACES, .flags = QS_WITH_DATA,
                     .data = QS_FOREVER));
}

static void malformed_step(void *count)
{
    const size_t sizes[] = {0, 1, 23, 24, 32, 9000, 100 * KIB};
    struct buffer bytes = new_buffer(self, HEAP, 100 * KIB, PAYLOAD);
    uint64_t *sent = count;

    for (uint8_t version = 0; version <= 1; version++) {
        bytes.address[0] = version;
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            send_as_request(part(bytes, 0, sizes[i]), ++*sent);
        }
    }
}

LOGIC_TEST(malformed_requests_are_refused_and_leave_nothing_behind)
{
    uint64_t sent = 0;

    connect_to_service();
    RUN(client, malformed_step, &sent);
    echo_once(client);
    assert_true(service_stats(server).refused == sent && service_stats(server).handled == 1);
    assert_true(stats(server).unexpected_count == 0 && stats(client).unexpected_count == 0);
}

#define LONGEST_NAME "a name of sixty-four bytes, which is the most that a method has."

/* The longest name, body and short attachment that a request can have, and then 256 bytes. */
static void trailer_step(void *unused)
{
    const size_t size = 24 + QS_MAX_METHOD_BYTES + QS_MAX_BODY_BYTES + 4 * KIB + 256;
    const uint64_t head[3] = {
        htole64(1 | QS_MAX_METHOD_BYTES << 8 | (uint64_t)QS_MAX_BODY_BYTES << 16),
        htole64(4 * KIB)};
    struct buffer bytes = new_buffer(self, HEAP, size, PAYLOAD);

    (void)unused;
    memcpy(bytes.address, head, sizeof head);
    memcpy(bytes.address + sizeof head, LONGEST_NAME, QS_MAX_METHOD_BYTES);
    send_as_request(bytes, 1);
}

LOGIC_TEST(request_of_a_later_version_is_served_without_its_last_bytes)
{
    connect_to_service();
    set_method(server, LONGEST_NAME, hold_call, QS_METHOD_OPTIONS());
    RUN_ON(client, trailer_step);
    struct visit visit = await_visit(server, 0);
    assert_true(visit.call.size == QS_MAX_BODY_BYTES && visit.call.attachment_size == 4 * KIB);
    assert_status(reply_empty(visit), QS_OK);
}
