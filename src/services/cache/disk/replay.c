/*
 * The heads are stored nowhere, so that no write has to update them. One pass over the journal
 * finds them, and a second visits the entries that are still live.
 */
#include "services/cache/disk/replay.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define READ_PAGES 256

struct replay {
    const struct disk_file *file;
    disk_visit *visit;
    void *user;
    struct disk_heads heads;
    uint8_t *pages;
    struct failure *failure;
};

typedef qs_status page_function(struct replay *replay, const uint8_t *page,
                                struct page_cursor *cursor);

static qs_status advance_heads(struct replay *replay, const uint8_t *page,
                               struct page_cursor *cursor)
{
    struct disk_heads *heads = &replay->heads;
    struct journal_entry entry;

    heads->sequence = max_u64(heads->sequence, cursor->sequence + 1);
    while (format_page_next(page, cursor, &entry))
        heads->position =
            max_u64(heads->position, round_up(entry.position + entry.size, FORMAT_PAGE_BYTES));
    return QS_OK;
}

static qs_status visit_entries(struct replay *replay, const uint8_t *page,
                               struct page_cursor *cursor)
{
    const struct disk_layout *layout = &replay->file->layout;
    struct journal_entry entry;

    /* Where a write was lost, a page of an earlier round remains. */
    if (cursor->sequence + layout->live_pages < replay->heads.sequence)
        return QS_OK;
    while (format_page_next(page, cursor, &entry)) {
        const struct disk_place place = {entry.position, cursor->sequence, entry.checksum};
        bool is_overwritten = entry.position + layout->data_bytes <= replay->heads.position;

        entry.key.digest = key_digest(space_seed(entry.key.space), entry.key.name);
        qs_status status =
            replay->visit(replay->user, &entry.key, is_overwritten ? 0 : entry.size, &place);
        if (status != QS_OK)
            return FAIL_INTO(replay->failure, status, "cannot load the disk file %s: %s",
                             replay->file->path, qs_status_text(status));
    }
    return QS_OK;
}

/*
 * A page that the disk cannot read counts as damaged, and its neighbours are kept. If none of
 * several can be read the disk has failed, and trying the rest could take hours.
 */
static int read_pages(const struct replay *replay, uint64_t size, uint64_t offset)
{
    int error = disk_file_read(replay->file, replay->pages, size, offset);
    bool has_read_any = false;

    if (error != EIO)
        return error;
    for (uint64_t done = 0; done < size; done += FORMAT_PAGE_BYTES) {
        uint8_t *page = replay->pages + done;

        if (disk_file_read(replay->file, page, FORMAT_PAGE_BYTES, offset + done) == 0)
            has_read_any = true;
        else
            memset(page, 0, FORMAT_PAGE_BYTES);
    }
    return has_read_any || size == FORMAT_PAGE_BYTES ? 0 : error;
}

/* Skips room that was reserved and never written, where the file system can tell. */
static uint64_t next_written(const struct disk_file *file, uint64_t offset)
{
    off_t found = lseek(file->fd, (off_t)offset, SEEK_DATA);

    if (found < 0)
        return errno == ENXIO ? UINT64_MAX : offset;
    return (uint64_t)found - (uint64_t)found % FORMAT_PAGE_BYTES;
}

/* Passes on each page of ours that lies in its own slot, between two offsets in the file. */
static qs_status scan(struct replay *replay, uint64_t offset, uint64_t end, page_function *take)
{
    const struct disk_layout *layout = &replay->file->layout;

    while ((offset = next_written(replay->file, offset)) < end) {
        uint64_t size = min_u64(end - offset, READ_PAGES * FORMAT_PAGE_BYTES);
        int error = read_pages(replay, size, offset);

        if (error)
            return disk_file_fail(replay->file, error, "read", replay->failure);
        for (const uint8_t *page = replay->pages; page < replay->pages + size;
             page += FORMAT_PAGE_BYTES, offset += FORMAT_PAGE_BYTES) {
            struct page_cursor cursor;

            if (format_page_open(page, layout->salt, &cursor) &&
                format_journal_offset(layout, cursor.sequence) == offset &&
                take(replay, page, &cursor) != QS_OK)
                return replay->failure->status;
        }
    }
    return QS_OK;
}

qs_status disk_replay(const struct disk_file *file, disk_visit *visit, void *user,
                      struct disk_heads *heads, struct failure *failure)
{
    struct replay replay = {
        .file = file,
        .visit = visit,
        .user = user,
        .pages = aligned_alloc(FORMAT_PAGE_BYTES, READ_PAGES * FORMAT_PAGE_BYTES),
        .failure = failure,
    };
    uint64_t end = file->layout.data_offset;

    if (!replay.pages)
        return out_of_memory(failure);
    qs_status status = scan(&replay, FORMAT_HEADER_BYTES, end, advance_heads);
    uint64_t oldest = format_journal_offset(&file->layout, replay.heads.sequence);
    if (status == QS_OK)
        status = scan(&replay, oldest, end, visit_entries);
    if (status == QS_OK)
        status = scan(&replay, FORMAT_HEADER_BYTES, oldest, visit_entries);
    free(replay.pages);
    *heads = replay.heads;
    return status;
}
