/* Error texts, notes and sized structs. */
#include "base/sized.h"
#include "fixture.h"

#include <errno.h>

UNIT_TEST(error_text_is_one_printable_line_of_bounded_length)
{
    set_error("%s", "a\nb\x1b[0m\xc3\xa9\x7f");
    assert_string_equal(qs_last_error(), "a?b?[0m???");
    set_error("outer: %s", qs_last_error());
    assert_string_equal(qs_last_error(), "outer: a?b?[0m???");
    set_error("%2000d", 1);
    assert_int_equal(strlen(qs_last_error()), QS_TEXT_BYTES - 1);
}

UNIT_TEST(errno_gives_a_status_a_cause_and_a_cure)
{
    assert_fails(fail_errno(EMFILE, "open %d", 7), QS_NO_RESOURCES,
                 "cannot open 7: Too many open files; raise the limit on open files");
    assert_fails(fail_errno(EADDRINUSE, "listen"), QS_ADDRESS_IN_USE, "another port");
    assert_fails(fail_errno(EADDRNOTAVAIL, "listen"), QS_NO_ADDRESS, "this machine has");
    assert_fails(fail_errno(ENODEV, "listen"), QS_NO_DEVICE, "quiesce info");
    assert_fails(fail_errno(EIO, "talk"), QS_UNREACHABLE, "check the other side");
    assert_fails(fail_errno(0, "talk"), QS_UNREACHABLE, "cannot talk");
}

UNIT_TEST(each_status_has_its_own_name_and_a_cure)
{
    for (int status = STATUS_LOWEST; status < QS_OK; status++) {
        assert_contains(qs_status_text(status), "; ");
        assert_true(qs_status_errno(status) > 0);
        for (int other = status + 1; other <= QS_OK; other++)
            assert_string_not_equal(qs_status_name(status), qs_status_name(other));
    }
    assert_string_equal(qs_status_name(STATUS_LOWEST - 1), "unknown status");
    assert_int_equal(qs_status_errno(QS_OK), 0);
    assert_int_equal(qs_status_errno(STATUS_LOWEST - 1), EIO);
    assert_string_equal(qs_status_name(1), "unknown status");
}

UNIT_TEST(note_lasts_until_its_last_holder_lets_go)
{
    struct error_text *first = error_text_new("why");
    struct error_text *second = error_text_share(first);

    error_text_replace(&first, NULL);
    assert_string_equal(error_text_of(second), "why");
    fail_allocations(true);
    error_text_replace(&second, error_text_share(error_text_new("lost")));
    assert_string_equal(error_text_of(second), "");
    assert_int_equal(heap_bytes(), 0);
}

UNIT_TEST(sized_read_takes_older_and_newer_structs)
{
    uint32_t full[4];

    assert_int_equal(sized_read(full, sizeof(full), (uint32_t[]){8, 5}, "thing"), QS_OK);
    assert_memory_equal(full, ((uint32_t[]){8, 5, 0, 0}), sizeof(full));
    assert_int_equal(sized_read(full, sizeof(full), (uint32_t[]){20, 1, 2, 3, 0}, "thing"), QS_OK);
    assert_memory_equal(full, ((uint32_t[]){20, 1, 2, 3}), sizeof(full));
    assert_int_equal(sized_read(full, sizeof(full), NULL, "thing"), QS_OK);
    assert_memory_equal(full, ((uint32_t[4]){0}), sizeof(full));
    assert_fails(sized_read(full, sizeof(full), (uint32_t[]){20, 1, 2, 3, 1 << 24}, "thing"),
                 QS_INVALID, "upgrade the library");
}

UNIT_TEST(sized_write_fills_just_the_callers_size)
{
    const uint32_t full[] = {12, 1, 2};
    uint32_t older[] = {8, 9, 9};
    uint32_t newer[] = {16, 9, 9, 9, 9};

    assert_int_equal(sized_write(older, full, sizeof(full), "thing"), QS_OK);
    assert_memory_equal(older, ((uint32_t[]){8, 1, 9}), sizeof(older));
    assert_int_equal(sized_write(newer, full, sizeof(full), "thing"), QS_OK);
    assert_memory_equal(newer, ((uint32_t[]){16, 1, 2, 0, 9}), sizeof(newer));
    assert_fails(sized_write(NULL, full, sizeof(full), "thing"), QS_INVALID, "is NULL");
}

UNIT_TEST(sized_structs_refuse_an_impossible_size)
{
    static const uint32_t sizes[] = {0, 4, 9, 4100, UINT32_MAX};
    uint32_t full[4] = {0};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint32_t given = sizes[i];
        assert_fails(sized_read(full, sizeof(full), &given, "thing"), QS_INVALID, "sizeof(thing)");
        assert_fails(sized_write(&given, full, sizeof(full), "thing"), QS_INVALID, "sizeof(thing)");
    }
}
