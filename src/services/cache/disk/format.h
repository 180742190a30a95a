/*
 * The bytes of a disk file, as pure functions. docs/disk-format.md describes them. Every later
 * release must read version 1, so the format has its own limits and checksums, and shares none
 * with the wire.
 */
#ifndef SERVICES_CACHE_DISK_FORMAT_H
#define SERVICES_CACHE_DISK_FORMAT_H

#include "services/cache/disk.h"

#define FORMAT_VERSION 1
/* The unit of the layout and of all I/O. It suits O_DIRECT on disks with sectors up to this. */
#define FORMAT_PAGE_BYTES UINT64_C(4096)
#define FORMAT_HEADER_PAGES 2
#define FORMAT_HEADER_BYTES (FORMAT_HEADER_PAGES * FORMAT_PAGE_BYTES)
#define FORMAT_MOST_BLOCK_BYTES (256 * MIB)

/* What a file's header says, and what follows from it. */
struct disk_layout {
    uint64_t version;
    uint64_t file_bytes;
    uint64_t journal_pages;
    uint64_t salt; /* Seeds the checksums, so that nothing from an earlier file passes them. */
    /*
     * The most journal pages in one write. A crash can tear that many of the oldest, which might
     * keep an entry and lose its deletion. So only the newest `live_pages` count.
     */
    uint64_t spare_pages;
    uint64_t live_pages;
    uint64_t data_offset;
    uint64_t data_bytes;
};

/* From the least that a copy of the header can tell to the most. */
enum header_verdict {
    HEADER_FOREIGN, /* Neither copy has the magic. */
    HEADER_DAMAGED, /* The file is ours, but neither copy is whole. */
    HEADER_LATER,   /* Only the layout's version is filled in. */
    HEADER_WHOLE,
};

/* The layout of a new file, whose size is within the limits in disk.h. */
struct disk_layout format_plan(uint64_t file_bytes, uint64_t salt);
/* Fills one page with a copy of the header. */
void format_header_encode(const struct disk_layout *layout, uint8_t *page);
/* Judges the first FORMAT_HEADER_BYTES of a file. */
enum header_verdict format_header_decode(const uint8_t *pages, struct disk_layout *layout);

static inline uint64_t format_journal_offset(const struct disk_layout *layout, uint64_t sequence)
{
    return FORMAT_HEADER_BYTES + sequence % layout->journal_pages * FORMAT_PAGE_BYTES;
}

static inline uint64_t format_data_offset(const struct disk_layout *layout, uint64_t position)
{
    return layout->data_offset + position % layout->data_bytes;
}

/* The first position after this one at which the data log wraps to its start. */
static inline uint64_t format_next_wrap(const struct disk_layout *layout, uint64_t position)
{
    return position - position % layout->data_bytes + layout->data_bytes;
}

/* One entry of the journal. Its key has no digest. A deletion has a size of zero. */
struct journal_entry {
    struct key key;
    uint64_t size;
    uint64_t position;
    uint64_t checksum;
};

/* A place in a journal page, for appending or for reading. */
struct page_cursor {
    uint64_t sequence;
    size_t offset;
    uint64_t seed; /* The checksum before this place, which seeds the next. */
};

/* Makes an empty page. */
struct page_cursor format_page_start(uint8_t *page, uint64_t salt, uint64_t sequence);
/* Returns false, and changes nothing, if the page has no room. Earlier bytes never change. */
bool format_page_append(uint8_t *page, struct page_cursor *cursor,
                        const struct journal_entry *entry);
/* Returns false unless the page belongs to the file with this salt. */
bool format_page_open(const uint8_t *page, uint64_t salt, struct page_cursor *cursor);
/* Returns false at the first entry that is absent or not whole. The key points into the page. */
bool format_page_next(const uint8_t *page, struct page_cursor *cursor, struct journal_entry *entry);

/* The seed of a block's checksum, which is the 64-bit XXH3 of its bytes. */
uint64_t format_block_seed(uint64_t salt, const struct key *key);

#endif
