/* Takes the place of src/services/cache/disk/. A job takes effect when it ends. */
#include "disk/stand_in.h"

#include "services/cache/disk.h"

#include <stdlib.h>

#define MAX_FILES 8
#define MAX_JOBS (DISK_READ_JOBS + 1)
#define TICK_NS (100 * QS_US)
#define STALLED_TICK_NS (10 * QS_MS)
#define RUBBISH 0xDB

/* An entry of the journal, followed by its names and its block's bytes. */
struct entry {
    struct link link;
    struct key key;
    uint64_t size;
    struct disk_place place;
    uint8_t bytes[];
};

static struct disk {
    char path[32];
    uint64_t capacity;
    uint64_t head;
    struct list entries;
} files[MAX_FILES];

struct disk_queue {
    qs_worker *worker;
    qs_op owner;
    struct disk *disk;
    bool is_timed;
    size_t count;
    struct disk_job *jobs[MAX_JOBS];
    uint64_t began_ns[MAX_JOBS];
};

static enum sim_disk_fault current_fault;

void sim_disk_set_fault(enum sim_disk_fault fault)
{
    current_fault = fault;
}

void sim_disk_forget(void)
{
    for (struct disk *disk = files; disk < files + MAX_FILES && disk->path[0]; disk++) {
        LIST_FOR_EACH (entry, &disk->entries, struct entry, link)
            sim_free(entry);
    }
    memset(files, 0, sizeof(files));
    current_fault = SIM_DISK_SOUND;
}

uint64_t disk_id(const struct disk *disk)
{
    return (uint64_t)(disk - files) + 1;
}

uint64_t disk_capacity(const struct disk *disk)
{
    return disk->capacity;
}

uint64_t disk_life_left(const struct disk *disk, const struct disk_place *place)
{
    uint64_t lost_at = place->position + disk->capacity + 1;

    return lost_at - min_u64(lost_at, disk->head);
}

qs_status disk_open(const char *path, uint64_t size, disk_visit *visit, void *user,
                    struct disk **disk)
{
    struct disk *file = files;

    while (file->path[0] && strcmp(file->path, path) != 0) {
        if (++file == files + MAX_FILES)
            sim_fail("the simulator has room for only %d disks", MAX_FILES);
    }
    if (!file->path[0]) {
        (void)snprintf(file->path, sizeof(file->path), "%s", path);
        file->capacity = size;
        list_init(&file->entries);
    }
    LIST_FOR_EACH (entry, &file->entries, struct entry, link) {
        qs_status status =
            visit(user, &entry->key, disk_life_left(file, &entry->place) > 0 ? entry->size : 0,
                  &entry->place);
        if (status != QS_OK)
            return status;
    }
    *disk = file;
    return QS_OK;
}

void disk_release(struct disk *disk)
{
    (void)disk;
}

static uint8_t *block_bytes(struct entry *entry)
{
    return entry->bytes + entry->key.space.size + entry->key.name.size;
}

/* With NULL for the bytes, a read leaves rubbish. */
static void copy(const struct disk_item *item, uint8_t *bytes, bool writes)
{
    uint64_t done = 0;

    for (const struct run *run = item->runs; done < item->size; run = run->next) {
        uint64_t size = min_u64(run->size, item->size - done);

        if (bytes)
            memcpy(writes ? bytes + done : (void *)run->address,
                   writes ? (void *)run->address : bytes + done, size);
        else
            memset(run->address, RUBBISH, size);
        done += size;
    }
}

static void write_item(struct disk *disk, struct disk_item *item)
{
    const struct key *key = &item->key;
    struct entry *entry = sim_alloc(sizeof(*entry) + key->space.size + key->name.size + item->size);

    item->place = (struct disk_place){.position = disk->head};
    *entry = (struct entry){.key = *key, .size = item->size, .place = item->place};
    entry->key.space.bytes = memcpy(entry->bytes, key->space.bytes, key->space.size);
    entry->key.name.bytes = memcpy(entry->bytes + key->space.size, key->name.bytes, key->name.size);
    copy(item, block_bytes(entry), true);
    list_append(&disk->entries, &entry->link);
    disk->head += item->size;
}

static qs_status read_item(const struct disk *disk, const struct disk_item *item)
{
    if (current_fault == SIM_DISK_DAMAGING || disk_life_left(disk, &item->place) == 0)
        return QS_NOT_FOUND;
    LIST_FOR_EACH (entry, &disk->entries, struct entry, link) {
        if (entry->size > 0 && entry->place.position == item->place.position) {
            copy(item, block_bytes(entry), false);
            return QS_OK;
        }
    }
    sim_fail("a read from the disk names a place that was never written");
}

static void end_job(struct disk_queue *queue, size_t number)
{
    struct disk_job *job = queue->jobs[number];
    bool fails = current_fault == SIM_DISK_FAILING;

    queue->jobs[number] = queue->jobs[--queue->count];
    queue->began_ns[number] = queue->began_ns[queue->count];
    job->failure = fails ? *FAILURE(QS_IO_ERROR, "the simulated disk failed") : (struct failure){0};
    for (struct disk_item *item = job->items; item < job->items + job->count; item++) {
        item->status = fails ? QS_IO_ERROR : job->writes ? QS_OK : read_item(queue->disk, item);
        if (job->writes && !fails)
            write_item(queue->disk, item);
        else if (!job->writes && item->status != QS_OK)
            copy(item, NULL, false);
        sim_count(job->writes ? "disk: an item is written" : "disk: an item is read");
    }
    job->done(job);
}

static void keep_time(struct disk_queue *queue);

static void tick(qs_worker *worker, const qs_event *event)
{
    struct disk_queue *queue = event->user;
    size_t number = sim_random_below(queue->count);

    (void)worker;
    queue->is_timed = false;
    if (event->status != QS_OK)
        return;
    if (current_fault != SIM_DISK_STALLED &&
        (current_fault != SIM_DISK_SLOW ||
         sim_now_ns() - queue->began_ns[number] >= SIM_SLOW_DISK_NS))
        end_job(queue, number);
    keep_time(queue);
}

static void keep_time(struct disk_queue *queue)
{
    bool is_late = current_fault == SIM_DISK_STALLED || current_fault == SIM_DISK_SLOW;
    qs_status status = QS_NO_RESOURCES;

    while (!queue->is_timed && queue->count > 0 && status == QS_NO_RESOURCES) {
        status = qs_timer(
            queue->worker,
            &QS_OP_OPTIONS(.timeout_ns = 1 + sim_random_below(is_late ? STALLED_TICK_NS : TICK_NS),
                           .user = queue, .callback = tick, .task = queue->owner),
            NULL);
        queue->is_timed = status == QS_OK;
    }
}

qs_status disk_queue_open(qs_worker *worker, qs_op owner, struct disk *disk,
                          struct disk_queue **queue)
{
    *queue = malloc(sizeof(**queue));
    if (!*queue)
        return fail_with(QS_NO_RESOURCES);
    **queue = (struct disk_queue){worker, owner, disk};
    return QS_OK;
}

void disk_queue_close(struct disk_queue *queue)
{
    while (queue->count > 0)
        end_job(queue, 0);
    free(queue);
}

void disk_submit(struct disk_queue *queue, struct disk_job *job)
{
    size_t alike = 0;

    for (size_t i = 0; i < queue->count; i++)
        alike += queue->jobs[i]->writes == job->writes;
    if (alike == (job->writes ? 1 : DISK_READ_JOBS) || job->count > DISK_JOB_ITEMS)
        sim_fail("a disk's queue is given more than it takes");
    queue->jobs[queue->count] = job;
    queue->began_ns[queue->count++] = sim_now_ns();
    keep_time(queue);
}

uint64_t disk_silent_ns(const struct disk_queue *queue, bool writes)
{
    uint64_t longest_ns = 0;

    for (size_t i = 0; i < queue->count && current_fault == SIM_DISK_STALLED; i++) {
        if (queue->jobs[i]->writes == writes)
            longest_ns = max_u64(longest_ns, sim_now_ns() - queue->began_ns[i]);
    }
    return longest_ns;
}
