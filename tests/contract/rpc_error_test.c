/* Remote calls that are wrong, malformed or too large, or whose handlers fail. */
#include "contract.h"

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
    struct buffer bytes = new_buffer(client, HOST_POOL, 100 * KIB, PAYLOAD);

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
    struct buffer bytes = new_buffer(server, HOST_POOL, 9001, PAYLOAD);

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

/* Requests are messages in the first of the library's spaces. These have no deadline. */
static void send_as_request(struct buffer bytes, uint64_t id)
{
    await(start_send(bytes, .tag = id, .space = QS_USER_SPACES, .flags = QS_WITH_DATA,
                     .data = QS_FOREVER));
}

static void malformed_step(void *count)
{
    const size_t sizes[] = {1, 23, 24, 32, 9000, 100 * KIB};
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
