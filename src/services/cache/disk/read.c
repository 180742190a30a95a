/*
 * Runs a job that reads. Its items are sorted by position, so neighbours share requests in whatever
 * order they were asked for. Two marks move through them: one as requests are added, and one behind
 * it as their bytes arrive.
 */
#include "services/cache/disk/cursor.h"
#include "services/cache/disk/private.h"

#include <stdlib.h>

/* Reading this much that nobody wants costs less than another request. */
#define MOST_GAP_BYTES (16 * KIB)

/* A byte of one of the sorted items. */
struct mark {
    size_t index;
    uint64_t offset;
};

struct reader {
    struct block_cursor cursor;
    const struct disk *disk;
    struct disk_job *job;
    struct mark requested;
    struct mark arrived;
    struct disk_item *sorted[DISK_JOB_ITEMS];
};

static int by_position(const void *left, const void *right)
{
    uint64_t a = (*(struct disk_item *const *)left)->place.position;
    uint64_t b = (*(struct disk_item *const *)right)->place.position;

    return (a > b) - (a < b);
}

static uint64_t position_of(const struct reader *reader, struct mark mark)
{
    return reader->sorted[mark.index]->place.position + mark.offset;
}

static bool is_within(const struct reader *reader, struct mark mark, uint64_t start, uint64_t end)
{
    return mark.index < reader->job->count && position_of(reader, mark) >= start &&
           position_of(reader, mark) < end;
}

/* Moves a mark to the next item, or to position `end` if that is sooner. Returns how far. */
static uint64_t advance(const struct reader *reader, struct mark *mark, uint64_t end)
{
    uint64_t size = reader->sorted[mark->index]->size;
    uint64_t step = min_u64(size - mark->offset, end - position_of(reader, *mark));

    mark->offset += step;
    if (mark->offset == size)
        *mark = (struct mark){.index = mark->index + 1};
    return step;
}

/* Returns false if the ring is full, or everything has been requested. */
static bool add_request(struct reader *reader, struct disk_ring *ring)
{
    struct mark mark = reader->requested;

    if (mark.index == reader->job->count)
        return false;
    uint64_t start = position_of(reader, mark) / FORMAT_PAGE_BYTES * FORMAT_PAGE_BYTES;
    uint64_t limit =
        min_u64(start + DISK_REQUEST_BYTES, format_next_wrap(&reader->disk->file.layout, start));
    uint64_t end = start;
    while (is_within(reader, mark, start, min_u64(limit, end + MOST_GAP_BYTES))) {
        uint64_t position = position_of(reader, mark);

        end = max_u64(end, round_up(position + advance(reader, &mark, limit), FORMAT_PAGE_BYTES));
    }
    if (!disk_ring_add(ring, false, start, end - start))
        return false;
    reader->requested = mark;
    return true;
}

static void deliver(struct reader *reader, const struct disk_request *request)
{
    uint64_t end = request->position + request->size;
    struct mark *mark = &reader->arrived;

    if (request->error)
        disk_job_fail(reader->disk, reader->job, request->error, "read");
    while (is_within(reader, *mark, request->position, end)) {
        struct disk_item *item = reader->sorted[mark->index];
        uint8_t *bytes = request->bytes + (position_of(reader, *mark) - request->position);

        if (mark->offset == 0)
            block_cursor_start(&reader->cursor, item, reader->disk->file.layout.salt);
        uint64_t size = advance(reader, mark, end);
        if (request->error)
            item->status = QS_IO_ERROR;
        if (item->status != QS_OK)
            continue;
        block_cursor_copy(&reader->cursor, INTO_BLOCK, bytes, size);
        if (mark->offset == 0 && block_cursor_checksum(&reader->cursor) != item->place.checksum)
            item->status = QS_NOT_FOUND;
    }
}

void disk_run_read(const struct disk *disk, struct disk_ring *ring, struct disk_job *job)
{
    struct reader reader = {.disk = disk, .job = job};

    for (size_t i = 0; i < job->count; i++) {
        assert(job->items[i].size > 0);
        job->items[i].status = QS_OK;
        reader.sorted[i] = &job->items[i];
    }
    qsort(reader.sorted, job->count, sizeof(struct disk_item *), by_position);
    while (reader.arrived.index < job->count) {
        while (add_request(&reader, ring))
            continue;
        deliver(&reader, disk_ring_take(ring));
    }
}
