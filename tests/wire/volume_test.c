#include "base/service.h"
#include "recording.h"
#include "services/volume/protocol.h"

UNIT_TEST(volume_methods_keep_their_names)
{
    assert_string_equal(volume_rules[VOLUME_DESCRIBE].method, "qs.volume.3.describe");
    assert_string_equal(volume_rules[VOLUME_READ].method, "qs.volume.3.read");
    assert_string_equal(volume_rules[VOLUME_WRITE].method, "qs.volume.3.write");
    assert_string_equal(volume_rules[VOLUME_TRIM].method, "qs.volume.3.trim");
    assert_string_equal(volume_rules[VOLUME_ZERO].method, "qs.volume.3.zero");
    assert_string_equal(volume_rules[VOLUME_FLUSH].method, "qs.volume.3.flush");
    assert_string_equal(volume_rules[VOLUME_CLAIM].method, "qs.volume.3.claim");
    assert_string_equal(volume_rules[VOLUME_RELEASE].method, "qs.volume.3.release");
    assert_string_equal(volume_rules[VOLUME_CACHE].method, "qs.volume.3.cache");
    assert_string_equal(volume_rules[VOLUME_EXTENTS].method, "qs.volume.3.extents");
}

static void check_request(const char *name, enum volume_action action, uint64_t flags)
{
    const struct volume_request sent = {.action = action,
                                        .volume_size = WORD(1),
                                        .offset = WORD(2),
                                        .size = WORD(3),
                                        .flags = flags,
                                        .term = WORD(4),
                                        .id = "vol-a"};
    uint8_t bytes[VOLUME_REQUEST_BYTES];

    volume_request_encode(&sent, bytes);
    struct record record = assert_recorded(name, bytes, sizeof(bytes));
    struct volume_request got;
    volume_request_decode(action, record.bytes, &got);
    assert_int_equal(got.term, sent.term);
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
                                            .term = WORD(3),
                                            .id = "vol-a",
                                            .writer = "a (pid 1 on b)"};
    uint8_t bytes[VOLUME_DESCRIPTION_BYTES];

    volume_description_encode(&sent, bytes);
    struct record record = assert_recorded("volume-description", bytes, sizeof(bytes));
    struct volume_description got = volume_description_decode(record.bytes);
    assert_int_equal(got.size, sent.size);
    assert_int_equal(got.flags, sent.flags);
    assert_memory_equal(&got.epoch, &sent.epoch, sizeof(sent.epoch));
    assert_int_equal(got.term, sent.term);
    assert_string_equal(got.writer, sent.writer);
    assert_string_equal(got.id, sent.id);
}

UNIT_TEST(volume_claimant_and_extent_match_their_records)
{
    const struct volume_claimant sent = {WORD(1), "a (pid 1 on b)"};
    uint8_t bytes[VOLUME_CLAIMANT_BYTES];

    volume_claimant_encode(&sent, bytes);
    struct record record = assert_recorded("volume-claimant", bytes, sizeof(bytes));
    const struct volume_claimant got = volume_claimant_decode(record.bytes);
    assert_memory_equal(&got, &sent, sizeof(sent));

    volume_extent_encode(WORD(1), QS_VOLUME_HOLE, bytes);
    record = assert_recorded("volume-extent", bytes, VOLUME_EXTENT_BYTES);
    assert_int_equal(volume_extent_decode(0, record.bytes).size, WORD(1));
    assert_int_equal(volume_extent_decode(0, record.bytes).flags, QS_VOLUME_HOLE);
}

UNIT_TEST(volume_claimants_name_is_printable_and_ends_whatever_was_sent)
{
    uint8_t bytes[VOLUME_CLAIMANT_BYTES];

    memset(bytes, '\n', sizeof(bytes));
    const struct volume_claimant got = volume_claimant_decode(bytes);
    assert_int_equal(strspn(got.name, "?"), QS_VOLUME_WRITER_BYTES - 1);
    assert_int_equal(got.name[QS_VOLUME_WRITER_BYTES - 1], 0);
}

UNIT_TEST(volume_error_code_is_the_negated_status)
{
    const qs_status statuses[] = {QS_IO_ERROR,     QS_INVALID, QS_NO_SPACE,  QS_READ_ONLY,
                                  QS_NO_RESOURCES, QS_STALE,   QS_TIMED_OUT, QS_OUT_OF_RANGE,
                                  QS_NOT_FOUND,    QS_AGAIN,   QS_BUSY,      QS_FENCED};
    qs_event failed = {.status = QS_FAILED};

    assert_int_equal(service_status(&failed), QS_BROKEN);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        failed.data = volume_code_of_status(statuses[i]);
        assert_int_equal(failed.data, -statuses[i]);
        assert_int_equal(service_status(&failed), statuses[i]);
    }
    assert_int_equal(volume_code_of_status(QS_DENIED), -QS_IO_ERROR);
}
