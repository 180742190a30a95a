#include "base/service.h"
#include "recording.h"
#include "services/volume/protocol.h"

UNIT_TEST(volume_methods_keep_their_names)
{
    assert_string_equal(volume_rules[VOLUME_DESCRIBE].method, "qs.volume.2.describe");
    assert_string_equal(volume_rules[VOLUME_READ].method, "qs.volume.2.read");
    assert_string_equal(volume_rules[VOLUME_WRITE].method, "qs.volume.2.write");
    assert_string_equal(volume_rules[VOLUME_TRIM].method, "qs.volume.2.trim");
    assert_string_equal(volume_rules[VOLUME_ZERO].method, "qs.volume.2.zero");
    assert_string_equal(volume_rules[VOLUME_FLUSH].method, "qs.volume.2.flush");
}

static void check_request(const char *name, enum volume_action action, uint64_t flags)
{
    const struct volume_request sent = {.action = action,
                                        .volume_size = WORD(1),
                                        .offset = WORD(2),
                                        .size = WORD(3),
                                        .flags = flags,
                                        .id = "vol-a"};
    uint8_t bytes[VOLUME_REQUEST_BYTES];

    volume_request_encode(&sent, bytes);
    struct record record = assert_recorded(name, bytes, sizeof(bytes));
    struct volume_request got = volume_request_decode(action, record.bytes);
    assert_int_equal(got.volume_size, sent.volume_size);
    assert_int_equal(got.offset, sent.offset);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.flags, sent.flags);
    assert_string_equal(got.id, sent.id);
}

UNIT_TEST(volume_requests_match_their_records)
{
    check_request("volume-write", VOLUME_WRITE, QS_VOLUME_WRITE_THROUGH);
    check_request("volume-zero", VOLUME_ZERO, QS_VOLUME_MAY_TRIM);
}

UNIT_TEST(volume_description_matches_its_record)
{
    const struct volume_description sent = {.size = WORD(1),
                                            .flags = QS_VOLUME_READ_ONLY,
                                            .epoch = {WORD(2), VOLUME_AFTER_FAILED_SYNC},
                                            .id = "vol-a"};
    uint8_t bytes[VOLUME_DESCRIPTION_BYTES];

    volume_description_encode(&sent, bytes);
    struct record record = assert_recorded("volume-description", bytes, sizeof(bytes));
    struct volume_description got = volume_description_decode(record.bytes);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.flags, sent.flags);
    assert_memory_equal(&got.epoch, &sent.epoch, sizeof(sent.epoch));
    assert_string_equal(got.id, sent.id);
}

UNIT_TEST(volume_error_code_is_the_negated_status)
{
    const qs_status statuses[] = {QS_IO_ERROR,  QS_INVALID,      QS_NO_SPACE,
                                  QS_READ_ONLY, QS_NO_RESOURCES, QS_STALE,
                                  QS_TIMED_OUT, QS_OUT_OF_RANGE, QS_NOT_FOUND};
    qs_event failed = {.status = QS_FAILED};

    assert_int_equal(service_status(&failed), QS_BROKEN);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        failed.data = volume_code_of_status(statuses[i]);
        assert_int_equal(failed.data, -statuses[i]);
        assert_int_equal(service_status(&failed), statuses[i]);
    }
    assert_int_equal(volume_code_of_status(QS_DENIED), -QS_IO_ERROR);
}
