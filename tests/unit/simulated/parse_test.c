/* Times and sizes as people write them. */
#include "fixture.h"

#include <quiesce/system.h>

static uint64_t parsed(qs_status (*parse)(const char *, uint64_t *), const char *text)
{
    uint64_t value = 0;

    assert_int_equal(parse(text, &value), QS_OK);
    return value;
}

UNIT_TEST(times_and_sizes_take_units_and_fractions)
{
    assert_int_equal(parsed(qs_time_parse, "250ms"), 250 * QS_MS);
    assert_int_equal(parsed(qs_time_parse, "1.5 MIN"), 90 * QS_SECOND);
    assert_int_equal(parsed(qs_time_parse, "2"), 2 * QS_SECOND);
    assert_int_equal(parsed(qs_size_parse, "0.5K"), 512);
    assert_int_equal(parsed(qs_size_parse, "9223372036854775807"), INT64_MAX);
}

UNIT_TEST(sizes_are_read_as_people_type_them)
{
    assert_int_equal(parsed(qs_size_parse, "1.1M"), 1153434);
    assert_int_equal(parsed(qs_size_parse, "1.2 KiB"), 1229);
    assert_int_equal(parsed(qs_size_parse, "1.3k"), 1331);
    assert_int_equal(parsed(qs_size_parse, "1Mi"), 1 << 20);
    assert_int_equal(parsed(qs_size_parse, ".5gb"), 1 << 29);
    assert_int_equal(parsed(qs_size_parse, "2.Pi"), UINT64_C(1) << 51);
    assert_int_equal(parsed(qs_size_parse, "7.999999999999999999999999T"), UINT64_C(1) << 43);
    assert_int_equal(parsed(qs_size_parse, " 12.0  bytes\r\n"), 12);
}

UNIT_TEST(times_are_read_as_people_type_them)
{
    assert_int_equal(parsed(qs_time_parse, ".5"), 500 * QS_MS);
    assert_int_equal(parsed(qs_time_parse, "1m30s"), 90 * QS_SECOND);
    assert_int_equal(parsed(qs_time_parse, "1d"), 86400 * QS_SECOND);
    assert_int_equal(parsed(qs_time_parse, "1w 1 day 0.5h"), 693000 * QS_SECOND);
    assert_int_equal(parsed(qs_time_parse, "1h0m0.25s"), 3600250 * QS_MS);
    assert_int_equal(parsed(qs_time_parse, "2 Minutes"), 120 * QS_SECOND);
    assert_int_equal(parsed(qs_time_parse, "10\xC2\xB5s"), 10 * QS_US);
    assert_int_equal(parsed(qs_time_parse, "0.30000000000000004"), 300 * QS_MS);
    assert_int_equal(parsed(qs_time_parse, "0"), 0);
}

UNIT_TEST(what_is_malformed_ambiguous_or_too_large_is_refused)
{
    static const char *const texts[] = {"",
                                        " ",
                                        ".",
                                        "m",
                                        "-1",
                                        "1e3",
                                        "1x",
                                        "1,5",
                                        "1 000",
                                        "1.2.3",
                                        "0x10",
                                        "1m30",
                                        "1 30s",
                                        "30s1m",
                                        "1m1m",
                                        "1m 1k",
                                        "1.5B",
                                        "1.5ns",
                                        "0.0000000001",
                                        "8192P",
                                        "15251w",
                                        "15250w 7d",
                                        "9223372036854775808",
                                        "99999999999999999999999"};
    uint64_t value = 7;

    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++) {
        assert_fails(qs_time_parse(texts[i], &value), QS_INVALID, "250ms");
        assert_fails(qs_size_parse(texts[i], &value), QS_INVALID, "64K");
    }
    assert_fails(qs_time_parse(NULL, &value), QS_INVALID, "NULL");
    assert_int_equal(value, 7);
}
