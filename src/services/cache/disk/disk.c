/* The life of an open file, and how long the copies in it last. */
#include "services/cache/disk/private.h"
#include "services/cache/disk/replay.h"

#include <stdlib.h>

static qs_status load(struct disk *disk, disk_visit *visit, void *user, struct failure *failure)
{
    struct disk_heads heads = {0};
    qs_status status = disk_replay(&disk->file, visit, user, &heads, failure);

    if (status != QS_OK)
        return status;
    if (!journal_open(&disk->journal, &disk->file, heads.sequence))
        return out_of_memory(failure);
    disk->next_position = heads.position;
    disk->references = 1;
    return QS_OK;
}

qs_status disk_open(const char *path, uint64_t size, disk_visit *visit, void *user,
                    struct disk **disk)
{
    struct disk *opened = malloc(sizeof(*opened));
    struct failure failure;

    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    /* The probe is first, so that no file is made that cannot be used. */
    if (disk_ring_probe(&failure) != QS_OK ||
        disk_file_open(&opened->file, path, size, &failure) != QS_OK)
        goto free_disk;
    if (load(opened, visit, user, &failure) != QS_OK)
        goto close_file;
    *disk = opened;
    return QS_OK;

close_file:
    disk_file_close(&opened->file);
free_disk:
    free(opened);
    return fail_as(&failure);
}

void disk_release(struct disk *disk)
{
    if (!disk || atomic_fetch_sub(&disk->references, 1) > 1)
        return;
    journal_close(&disk->journal);
    disk_file_close(&disk->file);
    free(disk);
}

/* Others see it, so it does not give the salt away. */
uint64_t disk_id(const struct disk *disk)
{
    return (key_digest(disk->file.layout.salt, (struct name){0}) >> 8) + 1;
}

uint64_t disk_capacity(const struct disk *disk)
{
    return disk->file.layout.data_bytes;
}

static uint64_t distance_to(uint64_t head, uint64_t limit)
{
    return limit > head ? limit - head : 0;
}

/* A copy is lost with its bytes or with its entry. A page counts as its share of the data log. */
uint64_t disk_life_left(const struct disk *disk, const struct disk_place *place)
{
    const struct disk_layout *layout = &disk->file.layout;
    uint64_t bytes = distance_to(disk->next_position, place->position + layout->data_bytes);
    uint64_t pages = distance_to(disk->journal.next_sequence, place->page + layout->live_pages + 1);

    return min_u64(bytes, pages * (layout->data_bytes / layout->live_pages));
}
