/*
 * Whatever a disk file holds, its header gives a layout that lies within it, and its journal gives
 * entries that lie within their page and encode to the same bytes.
 *
 * An input is a byte of flags, the start of each copy of the header, and a journal page. A fuzzer
 * cannot guess checksums, so the flags ask for them to be put right, as docs/disk-format.md says.
 */
#include "fuzz.h"
#include "services/cache/disk/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HEADER_FIELD_BYTES 48
#define PAGE_HEADER_BYTES 16
#define ENTRY_FIXED_BYTES 30

enum {
    SEAL_FIRST_HEADER = 1,
    SEAL_SECOND_HEADER = 2,
    SEAL_PAGE = 4,
    REPEAT_ENTRIES = 8, /* An input is too short to fill a page otherwise. */
};

static bool check_header(struct input *input, uint8_t flags, struct disk_layout *layout)
{
    uint8_t pages[FORMAT_HEADER_BYTES] = {0};

    for (size_t i = 0; i < FORMAT_HEADER_PAGES; i++) {
        uint8_t *page = pages + i * FORMAT_PAGE_BYTES;

        take_bytes(input, page, HEADER_FIELD_BYTES);
        if (flags & SEAL_FIRST_HEADER << i)
            wire_store(page + FORMAT_PAGE_BYTES - 8, XXH3_64bits(page, FORMAT_PAGE_BYTES - 8));
    }
    enum header_verdict verdict = format_header_decode(pages, layout);
    if (verdict == HEADER_LATER)
        assert_true(layout->version > FORMAT_VERSION);
    if (verdict != HEADER_WHOLE)
        return false;
    assert_true(flags & (SEAL_FIRST_HEADER | SEAL_SECOND_HEADER));
    assert_in_range(layout->file_bytes, DISK_LEAST_BYTES, DISK_MOST_BYTES);
    assert_in_range(layout->spare_pages, 1, layout->live_pages);
    assert_true(format_journal_offset(layout, layout->journal_pages - 1) < layout->data_offset);
    assert_true(span_fits(layout->data_offset, layout->data_bytes, layout->file_bytes));
    assert_true(layout->data_bytes > 0 && layout->data_bytes % FORMAT_PAGE_BYTES == 0);
    return true;
}

static void seal_page(uint8_t *page, uint64_t salt)
{
    uint64_t seed = XXH3_64bits_withSeed(page, 8, salt);

    wire_store(page + 8, seed);
    for (size_t at = PAGE_HEADER_BYTES; at + ENTRY_FIXED_BYTES <= FORMAT_PAGE_BYTES;) {
        size_t size = (size_t)ENTRY_FIXED_BYTES + page[at + 28] + page[at + 29];

        if (at + size > FORMAT_PAGE_BYTES)
            return;
        seed = XXH3_64bits_withSeed(page + at + 8, size - 8, seed);
        wire_store(page + at, seed);
        at += size;
    }
}

static size_t check_page(struct input *input, uint8_t flags, uint64_t salt)
{
    uint8_t page[FORMAT_PAGE_BYTES] = {0};
    uint8_t copy[FORMAT_PAGE_BYTES];
    struct page_cursor reading;
    struct journal_entry entry;
    size_t count = 0;

    take_bytes(input, page, PAGE_HEADER_BYTES);
    size_t given = take_bytes(input, page + PAGE_HEADER_BYTES, sizeof(page) - PAGE_HEADER_BYTES);
    for (size_t at = PAGE_HEADER_BYTES + given; (flags & REPEAT_ENTRIES) && at < sizeof(page); at++)
        page[at] = page[at - given];
    if (flags & SEAL_PAGE)
        seal_page(page, salt);
    if (!format_page_open(page, salt, &reading))
        return 0;
    struct page_cursor writing = format_page_start(copy, salt, reading.sequence);
    for (; format_page_next(page, &reading, &entry); count++) {
        assert_true(entry.key.name.size > 0 && entry.size <= FORMAT_MOST_BLOCK_BYTES);
        assert_true(entry.position <= INT64_MAX);
        assert_true(entry.key.name.bytes + entry.key.name.size <= page + sizeof(page));
        assert_true(format_page_append(copy, &writing, &entry));
    }
    assert_int_equal(writing.offset, reading.offset);
    assert_true(memcmp(copy, page, reading.offset) == 0);
    return count;
}

bool target_run(struct input *input)
{
    uint8_t flags = take_byte(input);
    struct disk_layout layout = {0};

    return check_header(input, flags, &layout) && check_page(input, flags, layout.salt) > 0;
}

void target_seed(struct seed *seed)
{
    static const uint8_t names[QS_MAX_BLOCK_KEY_BYTES] = "names";
    uint64_t file_bytes = DISK_LEAST_BYTES << sim_random_below(31);
    struct disk_layout layout = format_plan(file_bytes, sim_random());
    uint8_t page[FORMAT_PAGE_BYTES];

    put_byte(seed, sim_random());
    for (size_t i = 0; i < FORMAT_HEADER_PAGES; i++) {
        layout.version = FORMAT_VERSION + sim_one_in(16);
        format_header_encode(&layout, page);
        put_bytes(seed, page, HEADER_FIELD_BYTES);
    }
    struct page_cursor cursor = format_page_start(page, layout.salt, sim_random() >> 1);
    for (size_t left = sim_random_below(6); left > 0; left--) {
        struct journal_entry entry = {.key = {.space.bytes = names, .name.bytes = names}};

        entry.key.space.size = sim_random_below(sizeof(names) + 1);
        entry.key.name.size = 1 + sim_random_below(sizeof(names));
        entry.size = sim_one_in(4) ? 0 : sim_random_below(FORMAT_MOST_BLOCK_BYTES + 1);
        entry.position = sim_random() >> 1;
        entry.checksum = sim_random();
        format_page_append(page, &cursor, &entry);
    }
    put_bytes(seed, page, cursor.offset);
}
