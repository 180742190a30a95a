/* Reading and writing a cache's disk file, and what its queues promise. */
#include "disk_rig.h"

static uint64_t life_of(const struct rig *rig, unsigned number)
{
    return disk_life_left(rig->disk, &rig->copies[number].place);
}

UNIT_TEST(disk_gives_back_blocks_of_every_size_in_any_runs)
{
    static const uint64_t sizes[] = {
        1,           63, 64, 240, 241, 4095, 4096, 4097, DISK_REQUEST_BYTES, DISK_REQUEST_BYTES + 1,
        5 * MIB / 2, 7};
    struct rig *rig = rig_new_open(8 * MIB + 123);
    struct batch *batch = rig_batch(rig, true);

    rig->run_bytes = 4096 + 64;
    for (unsigned i = 0; i < COUNT_OF(sizes); i++)
        rig_add(batch, i, sizes[i]);
    batch->job.syncs = true;
    disk_submit(rig->queues[0], &batch->job);
    rig_finish(batch);
    rig_reopen(rig);
    assert_int_equal(rig->visits, COUNT_OF(sizes));
    rig->run_bytes = 64;
    rig_finish(rig_start_get(rig, 0, 0, COUNT_OF(sizes)));
    rig->run_bytes = 0;
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(rig->copies[i].size, sizes[i]);
        assert_int_equal(rig_get(rig, i), QS_OK);
    }
    rig_free(rig);
}

/* Runs the job on a ring of the test's own, to count its requests. */
static uint64_t count_requests(struct batch *batch)
{
    static _Alignas(FORMAT_PAGE_BYTES) uint8_t buffer[DISK_RING_BYTES];
    struct disk *disk = batch->rig->disk;
    struct disk_ring ring;

    assert_int_equal(disk_ring_open(&ring, &disk->file, buffer, &batch->job.failure), QS_OK);
    disk_run_read(disk, &ring, &batch->job);
    disk_ring_close(&ring);
    batch->job.done(&batch->job);
    rig_finish(batch);
    return ring.added;
}

UNIT_TEST(disk_joins_reads_of_neighbours_in_either_order)
{
    struct rig *rig = rig_new_open(8 * MIB);
    struct batch *backwards = rig_batch(rig, false);
    struct batch *scattered = rig_batch(rig, false);

    rig_put(rig, 0, DISK_JOB_ITEMS, 2 * KIB);
    for (unsigned number = DISK_JOB_ITEMS; number-- > 0;)
        rig_add(backwards, number, 2 * KIB);
    assert_int_equal(count_requests(backwards), 2 * MIB / DISK_REQUEST_BYTES);
    /* More requests than a ring holds, and each block twice. */
    for (unsigned i = 0; i < 2 * DISK_JOB_ITEMS; i += 16)
        rig_add(scattered, i % DISK_JOB_ITEMS, 2 * KIB);
    assert_int_equal(count_requests(scattered), DISK_JOB_ITEMS / 16);
    rig_free(rig);
}

UNIT_TEST(disk_overwrites_the_oldest_blocks_and_never_mistakes_them)
{
    struct rig *rig = rig_new_open(MIB);
    uint64_t capacity = disk_capacity(rig->disk);
    uint64_t size = 300 * KIB + 1;

    for (unsigned number = 0; number < 7; number++)
        rig_put(rig, number, 1, size);
    uint64_t position = rig->copies[6].place.position;
    assert_true(position / capacity < (position + size) / capacity); /* It wraps. */
    assert_int_equal(life_of(rig, 3), 0);
    assert_int_equal(rig_get(rig, 3), QS_NOT_FOUND);
    assert_int_equal(life_of(rig, 4), capacity - 3 * round_up(size, FORMAT_PAGE_BYTES));

    rig_reopen(rig);
    assert_int_equal(rig->visits, 7);
    for (unsigned number = 0; number < 7; number++)
        assert_int_equal(rig->copies[number].size, number < 4 ? 0 : size);
    rig_finish(rig_start_get(rig, 0, 4, 3));
    rig_put(rig, 7, 1, capacity / 2);
    assert_int_equal(rig_get(rig, 5), QS_NOT_FOUND);
    rig_finish(rig_start_get(rig, 0, 6, 2));
    rig_free(rig);
}

UNIT_TEST(disk_does_not_give_one_key_the_bytes_of_another)
{
    struct rig *rig = rig_new_open(MIB);

    rig_put(rig, 0, 1, 1000);
    rig->copies[1] = rig->copies[0];
    assert_int_equal(rig_get(rig, 1), QS_NOT_FOUND);
    rig_free(rig);
}

UNIT_TEST(disk_lists_just_the_living_after_its_journal_wraps)
{
    struct rig *rig = rig_new(4 * MIB);
    bool lives[1500];
    size_t living = 0;

    rig->name_bytes = QS_MAX_BLOCK_KEY_BYTES;
    rig_reopen(rig);
    for (unsigned first = 0; first < COUNT_OF(lives); first += 100)
        rig_put(rig, first, 100, 10);
    assert_true(rig->disk->journal.next_sequence > 3 * rig->disk->file.layout.journal_pages);
    for (unsigned number = 0; number < COUNT_OF(lives); number++)
        living += lives[number] = life_of(rig, number) > 0;
    assert_in_range(living, 300, 500);

    rig_reopen(rig);
    assert_int_equal(rig->visits, living);
    for (unsigned number = 0; number < COUNT_OF(lives); number++)
        assert_int_equal(rig->copies[number].size > 0, lives[number]);
    rig_finish(rig_start_get(rig, 0, (unsigned)(COUNT_OF(lives) - living), (unsigned)living));
    rig_free(rig);
}

UNIT_TEST(disk_deletions_share_a_page_and_take_no_room_from_blocks)
{
    struct rig *rig = rig_new_open(MIB);

    rig_put(rig, 0, 21, 100);
    uint64_t life = life_of(rig, 20);
    for (unsigned number = 0; number < 20; number++)
        rig_put(rig, number, 1, 0);
    assert_int_equal(life_of(rig, 20), life);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 41);
    for (unsigned number = 0; number <= 20; number++)
        assert_int_equal(rig->copies[number].size, number < 20 ? 0 : 100);
    rig_free(rig);
}

UNIT_TEST(disk_deletion_outlives_its_block_whichever_queue_wrote_them)
{
    struct rig *rig = rig_new_open(MIB);
    uint64_t pages = rig->disk->file.layout.journal_pages;

    rig_finish(rig_start_put(rig, 1, 1, 1, 10));
    rig_put(rig, 2, 100, 10);
    rig_put(rig, 0, 1, 10);
    assert_true(rig->copies[0].place.page > rig->copies[1].place.page);
    rig_finish(rig_start_put(rig, 1, 0, 1, 0));
    /* Each opening starts a page, so the journal goes round twice. */
    for (uint64_t i = 0; i < 2 * pages; i++) {
        rig_reopen(rig);
        assert_int_equal(rig->copies[0].size, 0);
        rig_put(rig, 1, 1, 10);
        assert_int_equal(rig->copies[1].place.page, 2 + i);
    }
    rig_free(rig);
}

UNIT_TEST(disk_queues_write_and_read_at_once)
{
    struct rig *rig = rig_new_open(16 * MIB);
    struct batch *writes[RIG_QUEUES];
    struct batch *reads[RIG_QUEUES][DISK_READ_JOBS];
    unsigned next = 40;

    rig_put(rig, 0, next, 5000);
    for (int round = 0; round < 4; round++) {
        unsigned written = next;

        for (size_t queue = 0; queue < RIG_QUEUES; queue++, next += 40) {
            writes[queue] = rig_start_put(rig, queue, next, 40, 5000);
            for (unsigned i = 0; i < DISK_READ_JOBS; i++)
                reads[queue][i] = rig_start_get(rig, queue, written - 10 * (i + 1), 10);
        }
        for (size_t queue = 0; queue < RIG_QUEUES; queue++) {
            rig_finish(writes[queue]);
            for (unsigned i = 0; i < DISK_READ_JOBS; i++)
                rig_finish(reads[queue][i]);
        }
    }
    rig_reopen(rig);
    assert_int_equal(rig->visits, next);
    rig_finish(rig_start_get(rig, 0, 0, next));
    rig_free(rig);
}

/* Holding the journal's lock stops a write as a stuck disk would. */
UNIT_TEST(disk_write_that_is_stuck_holds_up_neither_the_worker_nor_reads)
{
    struct rig *rig = rig_new_open(MIB);
    uint64_t deadline_ns = qs_now_ns() + 30 * QS_SECOND;

    rig_put(rig, 0, 1, 1000);
    assert_int_equal(disk_silent_ns(rig->queues[0], true), 0);
    pthread_mutex_lock(&rig->disk->journal.lock);
    struct batch *stuck = rig_start_put(rig, 0, 1, 1, 1000);
    do {
        assert_true(qs_now_ns() < deadline_ns);
        assert_int_equal(rig_get(rig, 0), QS_OK);
        assert_int_equal(disk_silent_ns(rig->queues[0], false), 0);
    } while (disk_silent_ns(rig->queues[0], true) < 10 * QS_MS);
    assert_int_equal(stuck->completions, 0);
    pthread_mutex_unlock(&rig->disk->journal.lock);
    rig_finish(stuck);
    assert_int_equal(disk_silent_ns(rig->queues[0], true), 0);
    rig_free(rig);
}

UNIT_TEST(disk_queue_delivers_every_job_when_it_closes_after_the_worker_stops)
{
    struct rig *rig = rig_new_open(MIB);
    struct batch *batches[DISK_READ_JOBS + 1];

    rig_put(rig, 0, 4, 1000);
    qs_worker_stop(rig->worker);
    assert_int_equal(qs_poll(rig->worker, &(qs_event){0}, 1), 0);
    for (unsigned i = 0; i < DISK_READ_JOBS; i++)
        batches[i] = rig_start_get(rig, 0, 0, i);
    batches[DISK_READ_JOBS] = rig_start_put(rig, 0, 4, 1, 1000);
    rig_close(rig);
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        assert_int_equal(batches[i]->completions, 1);
        rig_finish(batches[i]);
    }
    rig_free(rig);
}

static void submit_again(struct disk_job *job)
{
    struct batch *batch = CONTAINER_OF(job, struct batch, job);

    if (job->syncs) {
        batch->completions++;
        return;
    }
    job->syncs = true;
    job->count = 0;
    disk_submit(batch->rig->queues[0], job);
}

UNIT_TEST(disk_job_may_be_submitted_again_as_it_ends)
{
    struct rig *rig = rig_new_open(MIB);
    struct batch *batch = rig_batch(rig, true);

    rig_add(batch, 0, 1000);
    batch->job.done = submit_again;
    rig_run(batch);
    assert_true(batch->job.syncs);
    batch->job.count = 1;
    rig_finish(batch);
    assert_int_equal(rig_get(rig, 0), QS_OK);
    rig_free(rig);
}

UNIT_TEST(disk_queue_that_lacks_descriptors_says_so_and_leaves_none)
{
    struct rig *rig = rig_new_open(MIB);

    for (unsigned allowed = 0; allowed <= DISK_READ_JOBS + 1; allowed++) {
        allow_descriptors(allowed);
        assert_int_equal(disk_queue_open(rig->worker, rig->owner, rig->disk, &rig->queues[1]),
                         QS_NO_RESOURCES);
        if (allowed <= DISK_READ_JOBS)
            assert_contains(qs_last_error(), "ulimit -n");
        restore_limits();
    }
    rig_free(rig);
}
