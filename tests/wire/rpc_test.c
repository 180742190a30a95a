#include "recording.h"
#include "services/rpc/wire.h"

static void check_request(const char *name, uint64_t attachment_size)
{
    const struct request_head sent = {.name_size = 4,
                                      .body_size = 5,
                                      .response_capacity = 0x0201,
                                      .attachment_size = attachment_size,
                                      .reply_attachment_capacity = 0x060504030201};
    uint8_t bytes[RECORD_MAX_BYTES] = {0};
    struct request_head got;
    struct failure failure;

    request_head_encode(&sent, bytes);
    copy_bytes(bytes + RPC_HEAD_BYTES, "echo", sent.name_size);
    copy_bytes(bytes + body_offset(&sent), "hello", sent.body_size);
    copy_bytes(bytes + attachment_offset(&sent), "abc", 3);
    struct record record = assert_recorded(name, bytes, request_size(&sent));

    assert_int_equal(request_head_decode(record.bytes, record.size, &got, &failure), QS_OK);
    assert_int_equal(got.name_size, sent.name_size);
    assert_int_equal(got.body_size, sent.body_size);
    assert_int_equal(got.response_capacity, sent.response_capacity);
    assert_int_equal(got.attachment_size, sent.attachment_size);
    assert_int_equal(got.reply_attachment_capacity, sent.reply_attachment_capacity);
}

UNIT_TEST(requests_match_their_records)
{
    check_request("rpc-request", 3);
    check_request("rpc-request-long", RPC_SHORT_ATTACHMENT_BYTES + 1);
}

UNIT_TEST(request_may_end_with_256_bytes_of_a_later_version)
{
    const struct request_head sent = {.name_size = 4, .body_size = 5, .attachment_size = 3};
    const size_t size = request_size(&sent);
    uint8_t bytes[2 * RPC_TRAILER_BYTES] = {0};
    struct request_head got;
    struct failure failure;

    request_head_encode(&sent, bytes);
    assert_int_equal(request_head_decode(bytes, size - 1, &got, &failure), QS_BROKEN);
    assert_int_equal(request_head_decode(bytes, size + 257, &got, &failure), QS_BROKEN);
    assert_int_equal(request_head_decode(bytes, size + 256, &got, &failure), QS_OK);
    assert_true(got.body_size == sent.body_size && got.attachment_size == sent.attachment_size);
}

UNIT_TEST(verdict_may_have_flags_of_a_later_version)
{
    const uint64_t verdict = verdict_of(QS_FAILED, UINT32_MAX << 10, 7);

    assert_int_equal(verdict_status(verdict), QS_FAILED);
    assert_int_equal(verdict_code(verdict), 7);
    assert_int_equal(verdict & (VERDICT_NOT_RUN | VERDICT_ATTACHED), 0);
}

static void check_verdict(const char *name, qs_status status, uint64_t flags, uint32_t code)
{
    uint8_t bytes[8];

    wire_store(bytes, verdict_of(status, flags, code));
    struct record record = assert_recorded(name, bytes, sizeof(bytes));
    assert_int_equal(verdict_status(wire_load(record.bytes)), status);
    assert_int_equal(verdict_code(wire_load(record.bytes)), code);
}

UNIT_TEST(verdicts_match_their_records)
{
    check_verdict("rpc-attached", QS_OK, VERDICT_ATTACHED, 0);
    check_verdict("rpc-not-run", QS_NO_METHOD, VERDICT_NOT_RUN, 0);
    check_verdict("rpc-failed", QS_FAILED, 0, 0x04030201);
}

UNIT_TEST(messages_of_a_call_keep_their_spaces)
{
    const uint8_t spaces[] = {SPACE_REQUEST, SPACE_CANCEL, SPACE_ATTACHMENT, SPACE_REPLY,
                              SPACE_REPLY_ATTACHMENT};

    assert_recorded("rpc-spaces", spaces, sizeof(spaces));
}
