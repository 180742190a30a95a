#include "base/service.h"
#include "recording.h"
#include "volume/protocol.h"

UNIT_TEST(volume_methods_keep_their_names)
{
    assert_string_equal(volume_rules[VOLUME_DESCRIBE].method, "qs.volume.1.describe");
    assert_string_equal(volume_rules[VOLUME_READ].method, "qs.volume.1.read");
    assert_string_equal(volume_rules[VOLUME_WRITE].method, "qs.volume.1.write");
    assert_string_equal(volume_rules[VOLUME_TRIM].method, "qs.volume.1.trim");
    assert_string_equal(volume_rules[VOLUME_ZERO].method, "qs.volume.1.zero");
    assert_string_equal(volume_rules[VOLUME_FLUSH].method, "qs.volume.1.flush");
}

static void check_request(const char *name, enum volume_action action, uint64_t flags)
{
    const struct volume_request sent = {.action = action,
                                        .volume_size = WORD(1),
                                        .offset = WORD(2),
                                        .size = WORD(3),
                                        .flags = flags};
    uint8_t bytes[VOLUME_REQUEST_BYTES];

    volume_request_encode(&sent, bytes);
    struct record record = assert_recorded(name, bytes, sizeof(bytes));
    struct volume_request got = volume_request_decode(action, record.bytes);
    assert_int_equal(got.volume_size, sent.volume_size);
    assert_int_equal(got.offset, sent.offset);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.flags, sent.flags);
}

UNIT_TEST(volume_requests_match_their_records)
{
    check_request("volume-write", VOLUME_WRITE, QS_VOLUME_WRITE_THROUGH);
    check_request("volume-zero", VOLUME_ZERO, QS_VOLUME_MAY_TRIM);
}

UNIT_TEST(volume_description_matches_its_record)
{
    struct volume_description sent = {.size = WORD(1), .flags = QS_VOLUME_READ_ONLY};
    uint8_t bytes[VOLUME_DESCRIPTION_BYTES];

    copy_bytes(sent.boot_id, "01234567-89ab-cdef-0123-456789abcdef", sizeof(sent.boot_id));
    volume_description_encode(&sent, bytes);
    struct record record = assert_recorded("volume-description", bytes, sizeof(bytes));
    struct volume_description got = volume_description_decode(record.bytes);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.flags, sent.flags);
    assert_memory_equal(got.boot_id, sent.boot_id, sizeof(sent.boot_id));
}

UNIT_TEST(volume_error_code_is_the_negated_status)
{
    const qs_status statuses[] = {QS_IO_ERROR,     QS_INVALID, QS_NO_SPACE,  QS_READ_ONLY,
                                  QS_NO_RESOURCES, QS_STALE,   QS_TIMED_OUT, QS_OUT_OF_RANGE};
    qs_event failed = {.status = QS_FAILED};

    assert_int_equal(service_status(&failed), QS_BROKEN);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        failed.data = volume_code_of_status(statuses[i]);
        assert_int_equal(failed.data, -statuses[i]);
        assert_int_equal(service_status(&failed), statuses[i]);
    }
    assert_int_equal(volume_code_of_status(QS_DENIED), -QS_IO_ERROR);
}
