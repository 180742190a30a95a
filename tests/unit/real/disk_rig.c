#include "disk_rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HANG_NS (30 * QS_SECOND)
#define UNWRITTEN 0xA5

/* What an item points to. Its runs lie in the opposite order to their bytes. */
struct test_block {
    unsigned number;
    uint8_t name[QS_MAX_BLOCK_KEY_BYTES];
    char *memory;
    struct run runs[];
};

struct rig *rig_new(uint64_t file_bytes)
{
    struct rig *rig = malloc(sizeof(*rig));
    qs_op_options options = service_options(0);

    *rig = (struct rig){
        .folder = "/var/tmp/quiesce-disk-XXXXXX", .file_bytes = file_bytes, .name_bytes = 8};
    assert_non_null(mkdtemp(rig->folder));
    snprintf(rig->path, sizeof(rig->path), "%s/blocks", rig->folder);
    assert_int_equal(qs_worker_open(NULL, &rig->worker), QS_OK);
    assert_int_equal(qs_task(rig->worker, QS_ANY_PEER, NULL, NULL, &options, &rig->owner), QS_OK);
    return rig;
}

void rig_free(struct rig *rig)
{
    rig_close(rig);
    assert_int_equal(qs_worker_close(rig->worker), QS_OK);
    (void)remove(rig->path);
    assert_int_equal(rmdir(rig->folder), 0);
    free(rig);
}

static qs_status note_entry(void *user, const struct key *key, uint64_t size,
                            const struct disk_place *place)
{
    struct rig *rig = user;
    uint64_t number = wire_load(key->name.bytes);

    assert_int_equal(key->space.size, strlen(RIG_NAMESPACE));
    assert_memory_equal(key->space.bytes, RIG_NAMESPACE, key->space.size);
    assert_int_equal(key->name.size, rig->name_bytes);
    assert_int_equal(key->digest, key_digest(space_seed(key->space), key->name));
    assert_true(number < RIG_BLOCKS);
    rig->copies[number] = (struct copy){size, *place};
    rig->visits++;
    return QS_OK;
}

qs_status rig_open(struct rig *rig)
{
    rig->visits = 0;
    memset(rig->copies, 0, sizeof(rig->copies));
    qs_status status = disk_open(rig->path, rig->file_bytes, note_entry, rig, &rig->disk);
    if (status == QS_OK)
        rig_queue(rig, 0);
    return status;
}

struct rig *rig_new_open(uint64_t file_bytes)
{
    struct rig *rig = rig_new(file_bytes);

    rig_reopen(rig);
    return rig;
}

void rig_close(struct rig *rig)
{
    disk_release(rig->disk);
    rig->disk = NULL;
    for (size_t i = 0; i < RIG_QUEUES; i++) {
        if (rig->queues[i])
            disk_queue_close(rig->queues[i]);
        rig->queues[i] = NULL;
    }
}

void rig_reopen(struct rig *rig)
{
    rig_close(rig);
    if (rig_open(rig) != QS_OK)
        fail_msg("%s", qs_last_error());
}

struct disk_queue *rig_queue(struct rig *rig, size_t index)
{
    if (!rig->queues[index] &&
        disk_queue_open(rig->worker, rig->owner, rig->disk, &rig->queues[index]) != QS_OK)
        fail_msg("%s", qs_last_error());
    return rig->queues[index];
}

static void count_completion(struct disk_job *job)
{
    CONTAINER_OF(job, struct batch, job)->completions++;
}

struct batch *rig_batch(struct rig *rig, bool writes)
{
    struct batch *batch = malloc(sizeof(*batch));

    batch->job =
        (struct disk_job){.writes = writes, .items = batch->items, .done = count_completion};
    batch->rig = rig;
    batch->completions = 0;
    return batch;
}

/* The recorded file of version 1 holds these bytes too. */
static char byte_of(unsigned number, uint64_t offset)
{
    return (char)(number * 37 + offset + offset / 251);
}

void rig_add(struct batch *batch, unsigned number, uint64_t size)
{
    const struct rig *rig = batch->rig;
    uint64_t run_bytes = rig->run_bytes ? rig->run_bytes : round_up(size + 1, ARENA_UNIT_BYTES);
    size_t run_count = max_u64((size + run_bytes - 1) / run_bytes, 1);
    struct test_block *block = calloc(1, sizeof(*block) + run_count * sizeof(struct run));

    block->number = number;
    wire_store(block->name, number);
    block->memory = memset(malloc(run_count * run_bytes), UNWRITTEN, run_count * run_bytes);
    for (size_t i = 0; i < run_count; i++) {
        char *address = block->memory + (run_count - 1 - i) * run_bytes;
        uint64_t filled = batch->job.writes ? min_u64(run_bytes, size - i * run_bytes) : 0;

        block->runs[i] = (struct run){.address = address,
                                      .size = run_bytes,
                                      .next = i + 1 < run_count ? &block->runs[i + 1] : NULL};
        for (uint64_t at = 0; at < filled; at++)
            address[at] = byte_of(number, i * run_bytes + at);
    }
    batch->items[batch->job.count++] = (struct disk_item){
        .key = {{(const uint8_t *)RIG_NAMESPACE, strlen(RIG_NAMESPACE)},
                {block->name, rig->name_bytes}},
        .size = size,
        .runs = size > 0 ? block->runs : NULL,
        .place = rig->copies[number].place,
        .status = QS_AGAIN,
        .user = block,
    };
}

/* What lies past the block's end in its last run must be untouched. */
static void check_bytes(const struct disk_item *item, unsigned number)
{
    uint64_t offset = 0;

    for (const struct run *run = item->runs; run; run = run->next) {
        for (uint64_t at = 0; at < run->size; at++, offset++) {
            if (run->address[at] !=
                (offset < item->size ? byte_of(number, offset) : (char)UNWRITTEN))
                fail_msg("block %u is wrong at byte %zu", number, (size_t)offset);
        }
    }
}

void rig_await(struct batch *batch)
{
    uint64_t deadline_ns = qs_now_ns() + HANG_NS;

    while (batch->completions == 0) {
        qs_event event;

        assert_true(qs_now_ns() < deadline_ns);
        assert_int_equal(qs_wait(batch->rig->worker, &event, 1, QS_MS), 0);
    }
    assert_int_equal(batch->completions, 1);
    for (const struct disk_item *item = batch->items; item < batch->items + batch->job.count;
         item++) {
        const struct test_block *block = item->user;

        if (item->status == QS_OK && batch->job.writes)
            batch->rig->copies[block->number] = (struct copy){item->size, item->place};
        else if (item->status == QS_OK)
            check_bytes(item, block->number);
    }
}

void rig_run(struct batch *batch)
{
    disk_submit(batch->rig->queues[0], &batch->job);
    rig_await(batch);
}

void rig_discard(struct batch *batch)
{
    for (size_t i = 0; i < batch->job.count; i++) {
        struct test_block *block = batch->items[i].user;

        free(block->memory);
        free(block);
    }
    free(batch);
}

void rig_finish(struct batch *batch)
{
    rig_await(batch);
    assert_string_equal(batch->job.failure.text, "");
    assert_int_equal(batch->job.failure.status, QS_OK);
    for (size_t i = 0; i < batch->job.count; i++)
        assert_int_equal(batch->items[i].status, QS_OK);
    rig_discard(batch);
}

struct batch *rig_start_put(struct rig *rig, size_t queue, unsigned first, unsigned count,
                            uint64_t size)
{
    struct batch *batch = rig_batch(rig, true);

    for (unsigned number = first; number < first + count; number++)
        rig_add(batch, number, size);
    disk_submit(rig_queue(rig, queue), &batch->job);
    return batch;
}

struct batch *rig_start_get(struct rig *rig, size_t queue, unsigned first, unsigned count)
{
    struct batch *batch = rig_batch(rig, false);

    for (unsigned number = first; number < first + count; number++) {
        assert_true(rig->copies[number].size > 0);
        rig_add(batch, number, rig->copies[number].size);
    }
    disk_submit(rig_queue(rig, queue), &batch->job);
    return batch;
}

void rig_put(struct rig *rig, unsigned first, unsigned count, uint64_t size)
{
    rig_finish(rig_start_put(rig, 0, first, count, size));
}

qs_status rig_get(struct rig *rig, unsigned number)
{
    struct batch *batch = rig_start_get(rig, 0, number, 1);

    rig_await(batch);
    qs_status status = batch->items[0].status;
    rig_discard(batch);
    return status;
}

void rig_write_file(const struct rig *rig, const void *bytes, size_t size, uint64_t offset)
{
    int fd = open(rig->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    assert_int_equal(pwrite(fd, bytes, size, (off_t)offset), size);
    close(fd);
}

void rig_read_file(const struct rig *rig, void *bytes, size_t size, uint64_t offset)
{
    int fd = open(rig->path, O_RDONLY | O_CLOEXEC);

    assert_int_equal(pread(fd, bytes, size, (off_t)offset), size);
    close(fd);
}

void rig_flip_bit(const struct rig *rig, uint64_t offset)
{
    uint8_t byte = 0;

    rig_read_file(rig, &byte, 1, offset);
    byte ^= 2;
    rig_write_file(rig, &byte, 1, offset);
}
