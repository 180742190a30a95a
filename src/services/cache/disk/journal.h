/*
 * Appending to the journal. All queues share its one open page, so entries have one order, and a
 * deletion is always overwritten later than the entry that it cancels.
 */
#ifndef SERVICES_CACHE_DISK_JOURNAL_H
#define SERVICES_CACHE_DISK_JOURNAL_H

#include "services/cache/disk/file.h"

#include <pthread.h>
#include <stdatomic.h>

struct journal {
    const struct disk_file *file;
    _Atomic uint64_t next_sequence; /* Of the next page to be started. Any thread may read it. */
    pthread_mutex_t lock;           /* Held while the disk writes, so no worker may take it. */
    uint8_t *pages;         /* For one write. Between appends, the first is the open page. */
    uint64_t page_count;    /* Zero if no page is open. */
    struct page_cursor end; /* In the last of those pages. */
};

/* Returns false if out of memory. */
bool journal_open(struct journal *journal, const struct disk_file *file, uint64_t next_sequence);
void journal_close(struct journal *journal);
/*
 * Writes an entry for each item, and sets its page. An item that has failed is entered as a
 * deletion, so that it still replaces its key's older block. A deletion records `head`, the data
 * log's, so that room which a failed write took stays taken. Returns 0 or an errno value.
 */
int journal_append(struct journal *journal, struct disk_item *items, size_t count, uint64_t head);

#endif
