#include "services/cache/disk/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The first byte is not text, and the line ends show a copy that was made in text mode. */
static const uint8_t magic[16] = "\x89QuiesceCache\r\n";

/* Where the fields lie. Every version keeps the magic, the version and the checksum in place. */
enum {
    HEADER_VERSION = 16,
    HEADER_FILE_BYTES = 24,
    HEADER_JOURNAL_PAGES = 32,
    HEADER_SALT = 40,
    HEADER_CHECKSUM = FORMAT_PAGE_BYTES - 8,
};

enum {
    PAGE_SEQUENCE = 0,
    PAGE_CHECKSUM = 8,
    PAGE_ENTRIES = 16,
};

enum {
    ENTRY_CHECKSUM = 0,
    ENTRY_POSITION = 8,
    ENTRY_BLOCK_CHECKSUM = 16,
    ENTRY_SIZE = 24,
    ENTRY_SPACE_SIZE = 28,
    ENTRY_NAME_SIZE = 29,
    ENTRY_NAMES = 30,
};

#define JOURNAL_SHARE 32
#define JOURNAL_LEAST_PAGES 8
#define JOURNAL_MOST_PAGES (2 * GIB / FORMAT_PAGE_BYTES)
#define SPARE_SHARE 8
#define SPARE_MOST_PAGES 32
/* No file lives to reach this, and sums of smaller positions and sequences cannot overflow. */
#define COUNTER_LIMIT (UINT64_C(1) << 63)

static_assert(QS_MAX_BLOCK_BYTES <= FORMAT_MOST_BLOCK_BYTES, "larger blocks need a new version");
static_assert(QS_MAX_NAMESPACE_BYTES <= UINT8_MAX, "longer namespaces need a new version");
static_assert(QS_MAX_BLOCK_KEY_BYTES <= UINT8_MAX, "longer keys need a new version");

static struct disk_layout lay_out(uint64_t file_bytes, uint64_t journal_pages, uint64_t salt)
{
    uint64_t spare_pages = min_u64(journal_pages / SPARE_SHARE, SPARE_MOST_PAGES);
    uint64_t data_offset = FORMAT_HEADER_BYTES + journal_pages * FORMAT_PAGE_BYTES;

    return (struct disk_layout){
        .version = FORMAT_VERSION,
        .file_bytes = file_bytes,
        .journal_pages = journal_pages,
        .salt = salt,
        .spare_pages = spare_pages,
        .live_pages = journal_pages - spare_pages,
        .data_offset = data_offset,
        .data_bytes = file_bytes - file_bytes % FORMAT_PAGE_BYTES - data_offset,
    };
}

struct disk_layout format_plan(uint64_t file_bytes, uint64_t salt)
{
    uint64_t share = file_bytes / FORMAT_PAGE_BYTES / JOURNAL_SHARE;

    return lay_out(file_bytes, min_u64(share, JOURNAL_MOST_PAGES), salt);
}

void format_header_encode(const struct disk_layout *layout, uint8_t *page)
{
    memset(page, 0, FORMAT_PAGE_BYTES);
    memcpy(page, magic, sizeof(magic));
    wire_store(page + HEADER_VERSION, layout->version);
    wire_store(page + HEADER_FILE_BYTES, layout->file_bytes);
    wire_store(page + HEADER_JOURNAL_PAGES, layout->journal_pages);
    wire_store(page + HEADER_SALT, layout->salt);
    wire_store(page + HEADER_CHECKSUM, XXH3_64bits(page, HEADER_CHECKSUM));
}

static enum header_verdict decode_copy(const uint8_t *page, struct disk_layout *layout)
{
    uint64_t file_bytes = wire_load(page + HEADER_FILE_BYTES);
    uint64_t journal_pages = wire_load(page + HEADER_JOURNAL_PAGES);

    *layout = (struct disk_layout){.version = wire_load(page + HEADER_VERSION)};
    if (memcmp(page, magic, sizeof(magic)) != 0)
        return HEADER_FOREIGN;
    if (wire_load(page + HEADER_CHECKSUM) != XXH3_64bits(page, HEADER_CHECKSUM))
        return HEADER_DAMAGED;
    if (layout->version > FORMAT_VERSION)
        return HEADER_LATER;
    if (layout->version == 0 || file_bytes < DISK_LEAST_BYTES || file_bytes > DISK_MOST_BYTES ||
        journal_pages < JOURNAL_LEAST_PAGES || journal_pages > file_bytes / FORMAT_PAGE_BYTES / 2)
        return HEADER_DAMAGED;
    *layout = lay_out(file_bytes, journal_pages, wire_load(page + HEADER_SALT));
    return HEADER_WHOLE;
}

/*
 * A whole copy of a later version always decides. A damaged one that names a later version decides
 * unless the other is whole, since a file that is judged damaged gets overwritten.
 */
enum header_verdict format_header_decode(const uint8_t *pages, struct disk_layout *layout)
{
    struct disk_layout copies[FORMAT_HEADER_PAGES];
    enum header_verdict verdicts[FORMAT_HEADER_PAGES];
    enum header_verdict verdict = HEADER_FOREIGN;

    for (size_t i = 0; i < FORMAT_HEADER_PAGES; i++) {
        verdicts[i] = decode_copy(pages + i * FORMAT_PAGE_BYTES, &copies[i]);
        if (verdicts[i] == HEADER_LATER) {
            *layout = copies[i];
            return HEADER_LATER;
        }
    }
    for (size_t i = 0; i < FORMAT_HEADER_PAGES; i++) {
        if (verdicts[i] == HEADER_DAMAGED && copies[i].version > FORMAT_VERSION)
            verdicts[i] = HEADER_LATER;
        if (verdicts[i] > verdict) {
            verdict = verdicts[i];
            *layout = copies[i];
        }
    }
    return verdict;
}

static uint64_t page_checksum(const uint8_t *page, uint64_t salt)
{
    return XXH3_64bits_withSeed(page, PAGE_CHECKSUM, salt);
}

static uint64_t entry_checksum(const uint8_t *entry, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(entry + ENTRY_POSITION, size - ENTRY_POSITION, seed);
}

struct page_cursor format_page_start(uint8_t *page, uint64_t salt, uint64_t sequence)
{
    memset(page, 0, FORMAT_PAGE_BYTES);
    wire_store(page + PAGE_SEQUENCE, sequence);
    wire_store(page + PAGE_CHECKSUM, page_checksum(page, salt));
    return (struct page_cursor){sequence, PAGE_ENTRIES, wire_load(page + PAGE_CHECKSUM)};
}

bool format_page_append(uint8_t *page, struct page_cursor *cursor,
                        const struct journal_entry *entry)
{
    const struct key *key = &entry->key;
    size_t size = ENTRY_NAMES + key->space.size + key->name.size;
    uint32_t block_size = htole32((uint32_t)entry->size);
    uint8_t *bytes = page + cursor->offset;

    if (size > FORMAT_PAGE_BYTES - cursor->offset)
        return false;
    wire_store(bytes + ENTRY_POSITION, entry->position);
    wire_store(bytes + ENTRY_BLOCK_CHECKSUM, entry->checksum);
    memcpy(bytes + ENTRY_SIZE, &block_size, sizeof(block_size));
    bytes[ENTRY_SPACE_SIZE] = (uint8_t)key->space.size;
    bytes[ENTRY_NAME_SIZE] = (uint8_t)key->name.size;
    copy_bytes(bytes + ENTRY_NAMES, key->space.bytes, key->space.size);
    copy_bytes(bytes + ENTRY_NAMES + key->space.size, key->name.bytes, key->name.size);
    cursor->seed = entry_checksum(bytes, size, cursor->seed);
    cursor->offset += size;
    wire_store(bytes + ENTRY_CHECKSUM, cursor->seed);
    return true;
}

bool format_page_open(const uint8_t *page, uint64_t salt, struct page_cursor *cursor)
{
    *cursor = (struct page_cursor){wire_load(page + PAGE_SEQUENCE), PAGE_ENTRIES,
                                   wire_load(page + PAGE_CHECKSUM)};
    return cursor->seed == page_checksum(page, salt) && cursor->sequence < COUNTER_LIMIT;
}

bool format_page_next(const uint8_t *page, struct page_cursor *cursor, struct journal_entry *entry)
{
    const uint8_t *bytes = page + cursor->offset;
    size_t room = FORMAT_PAGE_BYTES - cursor->offset;
    uint32_t block_size = 0;

    if (room < ENTRY_NAMES)
        return false;
    size_t space_size = bytes[ENTRY_SPACE_SIZE];
    size_t name_size = bytes[ENTRY_NAME_SIZE];
    size_t size = ENTRY_NAMES + space_size + name_size;
    uint64_t checksum = wire_load(bytes + ENTRY_CHECKSUM);
    if (name_size == 0 || size > room || checksum != entry_checksum(bytes, size, cursor->seed))
        return false;
    memcpy(&block_size, bytes + ENTRY_SIZE, sizeof(block_size));
    *entry = (struct journal_entry){
        .key.space = {bytes + ENTRY_NAMES, space_size},
        .key.name = {bytes + ENTRY_NAMES + space_size, name_size},
        .size = le32toh(block_size),
        .position = wire_load(bytes + ENTRY_POSITION),
        .checksum = wire_load(bytes + ENTRY_BLOCK_CHECKSUM),
    };
    if (entry->size > FORMAT_MOST_BLOCK_BYTES || entry->position >= COUNTER_LIMIT)
        return false;
    cursor->seed = checksum;
    cursor->offset += size;
    return true;
}

uint64_t format_block_seed(uint64_t salt, const struct key *key)
{
    return XXH3_64bits_withSeed(key->name.bytes, key->name.size,
                                XXH3_64bits_withSeed(key->space.bytes, key->space.size, salt));
}
