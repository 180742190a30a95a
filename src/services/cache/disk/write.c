/*
 * Runs a job that writes. Its blocks lie end to end in one extent of whole pages at the head of the
 * data log. Their journal entries are written once all the bytes have been.
 */
#include "services/cache/disk/cursor.h"
#include "services/cache/disk/private.h"

struct writer {
    struct block_cursor cursor;
    struct disk *disk;
    struct disk_job *job;
    size_t index;    /* The item that is being copied. */
    uint64_t offset; /* Within it. */
};

static void fill(struct writer *writer, struct disk_request *request)
{
    uint64_t filled = 0;

    while (filled < request->size && writer->index < writer->job->count) {
        struct disk_item *item = &writer->job->items[writer->index];
        uint64_t size = min_u64(item->size - writer->offset, request->size - filled);

        if (item->size == 0) {
            writer->index++;
            continue;
        }
        if (writer->offset == 0) {
            item->place.position = request->position + filled;
            block_cursor_start(&writer->cursor, item, writer->disk->file.layout.salt);
        }
        block_cursor_copy(&writer->cursor, OUT_OF_BLOCK, request->bytes + filled, size);
        filled += size;
        writer->offset += size;
        if (writer->offset == item->size) {
            item->place.checksum = block_cursor_checksum(&writer->cursor);
            writer->index++;
            writer->offset = 0;
        }
    }
    memset(request->bytes + filled, 0, request->size - filled);
}

/* Returns 0 or an errno value. After an error it adds no request, and waits for those in flight. */
static int write_extent(struct disk *disk, struct disk_ring *ring, struct disk_job *job,
                        uint64_t extent_bytes)
{
    struct writer writer = {.disk = disk, .job = job};
    uint64_t position = atomic_fetch_add(&disk->next_position, extent_bytes);
    uint64_t end = position + extent_bytes;
    int error = 0;

    for (;;) {
        uint64_t limit = min_u64(end, format_next_wrap(&disk->file.layout, position));
        uint64_t size = min_u64(limit - position, DISK_REQUEST_BYTES);
        struct disk_request *added =
            size > 0 && !error ? disk_ring_add(ring, true, position, size) : NULL;

        if (added) {
            fill(&writer, added);
            position += size;
            continue;
        }
        const struct disk_request *ended = disk_ring_take(ring);
        if (!ended)
            return error;
        if (!error)
            error = ended->error;
    }
}

static void fail_items(struct disk_job *job, bool deletions_too)
{
    for (size_t i = 0; i < job->count; i++) {
        if (deletions_too || job->items[i].size > 0)
            job->items[i].status = QS_IO_ERROR;
    }
}

void disk_run_write(struct disk *disk, struct disk_ring *ring, struct disk_job *job)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < job->count; i++) {
        job->items[i].status = QS_OK;
        job->items[i].place = (struct disk_place){0};
        bytes += job->items[i].size;
    }
    assert(bytes <= disk_capacity(disk) / 2);
    int error = write_extent(disk, ring, job, round_up(bytes, FORMAT_PAGE_BYTES));
    if (error) {
        disk_job_fail(disk, job, error, "write");
        fail_items(job, false);
    }
    error = journal_append(&disk->journal, job->items, job->count, disk->next_position);
    if (error) {
        disk_job_fail(disk, job, error, "write");
        fail_items(job, true);
    }
    atomic_store_explicit(&ring->progress_ns, qs_now_ns(), memory_order_relaxed);
    error = job->syncs ? disk_file_sync(&disk->file) : 0;
    if (error) {
        disk_job_fail(disk, job, error, "sync");
        fail_items(job, true);
    }
}
