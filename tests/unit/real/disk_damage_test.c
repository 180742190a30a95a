/* After a crash, damage or a failure of the disk, a cache's block is whole or is a miss. */
#include "disk_rig.h"

#include <fcntl.h>
#include <unistd.h>

#define PAGE_HEADER_BYTES 16
#define ENTRY_BYTES (30 + strlen(RIG_NAMESPACE) + 8)

UNIT_TEST(disk_opens_by_either_copy_of_its_header_and_mends_the_other)
{
    static const uint64_t fields[] = {0, 16, 24, 32, 40, 2000, FORMAT_PAGE_BYTES - 1};
    struct rig *rig = rig_new_open(MIB);

    rig_put(rig, 0, 1, 100);
    for (size_t i = 0; i < 2 * COUNT_OF(fields); i++) {
        rig_flip_bit(rig, i % 2 * FORMAT_PAGE_BYTES + fields[i / 2]);
        rig_reopen(rig);
        assert_int_equal(rig_get(rig, 0), QS_OK);
    }
    rig_flip_bit(rig, 40);
    rig_flip_bit(rig, FORMAT_PAGE_BYTES + 40);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 0);
    rig_put(rig, 1, 1, 100);
    assert_int_equal(rig_get(rig, 1), QS_OK);
    rig_free(rig);
}

UNIT_TEST(disk_loses_only_the_block_whose_bytes_are_damaged)
{
    struct rig *rig = rig_new_open(2 * MIB);
    const struct disk_layout *layout = &rig->disk->file.layout;

    rig_put(rig, 0, 3, 300000);
    rig_flip_bit(rig, format_data_offset(layout, rig->copies[2].place.position - 1));
    struct batch *batch = rig_start_get(rig, 0, 0, 3);
    rig_await(batch);
    assert_int_equal(batch->job.failure.status, QS_OK);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(batch->items[i].status, i == 1 ? QS_NOT_FOUND : QS_OK);
    rig_discard(batch);
    rig_free(rig);
}

UNIT_TEST(disk_loses_only_the_rest_of_a_damaged_journal_page)
{
    const unsigned per_page = (FORMAT_PAGE_BYTES - PAGE_HEADER_BYTES) / ENTRY_BYTES;
    struct rig *rig = rig_new_open(MIB);
    const struct disk_layout *layout = &rig->disk->file.layout;

    rig_put(rig, 0, 3 * per_page, 100);
    rig_flip_bit(rig, format_journal_offset(layout, 0));
    rig_flip_bit(rig, format_journal_offset(layout, 1) + PAGE_HEADER_BYTES + 6 * ENTRY_BYTES - 1);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 5 + per_page);
    rig_finish(rig_start_get(rig, 0, per_page, 5));
    rig_finish(rig_start_get(rig, 0, 2 * per_page, per_page));
    rig_free(rig);
}

UNIT_TEST(disk_keeps_old_entries_when_the_rewrite_of_their_page_is_torn)
{
    struct rig *rig = rig_new_open(MIB);
    uint8_t before[FORMAT_PAGE_BYTES];

    rig_put(rig, 0, 20, 100);
    rig_read_file(rig, before, sizeof(before), FORMAT_HEADER_BYTES);
    rig_put(rig, 20, 60, 100);
    assert_int_equal(rig->copies[79].place.page, 0);
    rig_write_file(rig, before + 512, 512, FORMAT_HEADER_BYTES + 512);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 20);
    rig_finish(rig_start_get(rig, 0, 0, 20));
    rig_free(rig);
}

UNIT_TEST(disk_does_not_revive_a_block_when_the_overwriting_of_its_page_is_torn)
{
    struct rig *rig = rig_new_open(MIB);
    uint8_t first_sector[512];

    rig_put(rig, 0, 20, 100);
    rig_put(rig, 0, 1, 0);
    rig_read_file(rig, first_sector, sizeof(first_sector), FORMAT_HEADER_BYTES);
    while (rig->disk->journal.next_sequence <= rig->disk->file.layout.journal_pages)
        rig_put(rig, 20, 50, 100);
    /* The old sector has the block's entry, and not its deletion. */
    rig_write_file(rig, first_sector, sizeof(first_sector), FORMAT_HEADER_BYTES);
    rig_reopen(rig);
    assert_int_equal(rig->copies[0].size, 0);
    assert_int_equal(rig_get(rig, 20), QS_OK);
    rig_free(rig);
}

UNIT_TEST(disk_opens_when_cut_short_anywhere)
{
    struct rig *rig = rig_new_open(MIB);
    uint64_t data_offset = rig->disk->file.layout.data_offset;
    const uint64_t cuts[] = {FORMAT_HEADER_BYTES + 70, FORMAT_HEADER_BYTES, FORMAT_PAGE_BYTES, 20};

    rig_put(rig, 0, 2, 5000);
    assert_int_equal(truncate(rig->path, (off_t)data_offset + 7000), 0);
    rig_reopen(rig);
    assert_int_equal(rig_get(rig, 0), QS_OK);
    assert_int_equal(rig_get(rig, 1), QS_NOT_FOUND);
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        assert_int_equal(truncate(rig->path, (off_t)cuts[i]), 0);
        rig_reopen(rig);
        assert_int_equal(rig->visits, i == 0 ? 1 : 0);
        assert_int_equal(lseek(rig->disk->file.fd, 0, SEEK_END), MIB);
        rig_put(rig, 2, 1, 5000);
        assert_int_equal(rig_get(rig, 2), QS_OK);
    }
    rig_free(rig);
}

static void assert_job_failed(const struct batch *batch, const char *part)
{
    assert_int_equal(batch->job.failure.status, QS_IO_ERROR);
    assert_contains(batch->job.failure.text, part);
    assert_contains(batch->job.failure.text, batch->rig->path);
}

UNIT_TEST(disk_fails_only_the_blocks_that_it_cannot_read)
{
    struct rig *rig = rig_new_open(4 * MIB);
    uint64_t cut = rig->disk->file.layout.data_offset + DISK_REQUEST_BYTES + FORMAT_PAGE_BYTES;

    rig_put(rig, 0, 3, DISK_REQUEST_BYTES);
    assert_int_equal(truncate(rig->path, (off_t)cut), 0);
    struct batch *batch = rig_start_get(rig, 0, 0, 3);
    rig_await(batch);
    assert_job_failed(batch, "cut it short");
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(batch->items[i].status, i == 0 ? QS_OK : QS_IO_ERROR);
    rig_discard(batch);
    assert_int_equal(rig_get(rig, 0), QS_OK);
    rig_free(rig);
}

/* A limit on file size makes every write past it fail. */
static void run_with_writes_failing_from(struct batch *batch, uint64_t offset)
{
    limit_file_size(offset);
    rig_run(batch);
    restore_limits();
    assert_job_failed(batch, "cannot write");
}

UNIT_TEST(disk_that_cannot_write_blocks_still_records_deletions)
{
    struct rig *rig = rig_new_open(8 * MIB);
    struct batch *batch = rig_batch(rig, true);

    rig_put(rig, 0, 3, 1000);
    rig_add(batch, 0, 0);
    rig_add(batch, 1, 3 * MIB);
    run_with_writes_failing_from(batch, MIB);
    assert_int_equal(batch->items[0].status, QS_OK);
    assert_int_equal(batch->items[1].status, QS_IO_ERROR);
    rig_discard(batch);
    uint64_t life = disk_life_left(rig->disk, &rig->copies[2].place);

    rig_reopen(rig);
    assert_int_equal(rig->copies[0].size, 0);
    assert_int_equal(rig->copies[1].size, 0);
    assert_int_equal(rig_get(rig, 2), QS_OK);
    assert_int_equal(disk_life_left(rig->disk, &rig->copies[2].place), life);
    rig_free(rig);
}

UNIT_TEST(disk_goes_on_after_a_write_to_its_journal_fails)
{
    struct rig *rig = rig_new_open(MIB);
    struct batch *batch = rig_batch(rig, true);

    rig_put(rig, 0, 2, 1000);
    rig_add(batch, 0, 0);
    run_with_writes_failing_from(batch, FORMAT_HEADER_BYTES);
    assert_int_equal(batch->items[0].status, QS_IO_ERROR);
    batch->completions = 0;
    disk_submit(rig->queues[0], &batch->job);
    rig_finish(batch);
    rig_reopen(rig);
    assert_int_equal(rig->copies[0].size, 0);
    assert_int_equal(rig_get(rig, 1), QS_OK);
    rig_free(rig);
}

/* A pipe takes the file's place, since it cannot be synced. */
UNIT_TEST(disk_reports_a_sync_that_fails)
{
    struct rig *rig = rig_new_open(MIB);
    struct batch *batch = rig_batch(rig, true);
    int ends[2];

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_true(dup3(ends[1], rig->disk->file.fd, O_CLOEXEC) >= 0);
    batch->job.syncs = true;
    rig_run(batch);
    assert_job_failed(batch, "cannot sync");
    rig_discard(batch);
    close(ends[0]);
    close(ends[1]);
    rig_free(rig);
}
