#include "services/cache/disk/journal.h"

#include <stdlib.h>

bool journal_open(struct journal *journal, const struct disk_file *file, uint64_t next_sequence)
{
    *journal = (struct journal){
        .file = file,
        .next_sequence = next_sequence,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .pages = aligned_alloc(FORMAT_PAGE_BYTES, file->layout.spare_pages * FORMAT_PAGE_BYTES),
    };
    return journal->pages != NULL;
}

void journal_close(struct journal *journal)
{
    pthread_mutex_destroy(&journal->lock);
    free(journal->pages);
}

static uint8_t *last_page(const struct journal *journal)
{
    return journal->pages + (journal->page_count - 1) * FORMAT_PAGE_BYTES;
}

/*
 * Writes the pages, and keeps the last one open. After a failure any of them may be on the disk, so
 * their sequence numbers are not used again. That also steps over a bad sector.
 */
static int flush(struct journal *journal)
{
    uint64_t first = journal->next_sequence - journal->page_count;
    int error =
        disk_file_write(journal->file, journal->pages, journal->page_count * FORMAT_PAGE_BYTES,
                        format_journal_offset(&journal->file->layout, first));

    memmove(journal->pages, last_page(journal), FORMAT_PAGE_BYTES);
    journal->page_count = error ? 0 : 1;
    return error;
}

/* One write takes no more than the spare pages, and stops at the end of the journal's region. */
static bool can_add_page(const struct journal *journal)
{
    const struct disk_layout *layout = &journal->file->layout;

    return journal->page_count < layout->spare_pages &&
           journal->next_sequence % layout->journal_pages != 0;
}

static int add_entry(struct journal *journal, const struct journal_entry *entry)
{
    if (journal->page_count > 0) {
        if (format_page_append(last_page(journal), &journal->end, entry))
            return 0;
        if (!can_add_page(journal)) {
            int error = flush(journal);

            if (error)
                return error;
            journal->page_count = 0;
        }
    }
    journal->page_count++;
    journal->end =
        format_page_start(last_page(journal), journal->file->layout.salt, journal->next_sequence++);
    format_page_append(last_page(journal), &journal->end, entry);
    return 0;
}

static struct journal_entry entry_of(const struct disk_item *item, uint64_t head)
{
    if (item->size == 0 || item->status != QS_OK)
        return (struct journal_entry){.key = item->key, .position = head};
    return (struct journal_entry){item->key, item->size, item->place.position,
                                  item->place.checksum};
}

int journal_append(struct journal *journal, struct disk_item *items, size_t count, uint64_t head)
{
    int error = 0;

    if (count == 0)
        return 0;
    pthread_mutex_lock(&journal->lock);
    for (size_t i = 0; i < count && !error; i++) {
        struct journal_entry entry = entry_of(&items[i], head);

        error = add_entry(journal, &entry);
        items[i].place.page = journal->end.sequence;
    }
    if (!error)
        error = flush(journal);
    pthread_mutex_unlock(&journal->lock);
    return error;
}
