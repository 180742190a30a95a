/*
 * Page faults would be most of a world's cost, so small runs of pages are kept for later worlds.
 * None is used twice in one world, and a sanitizer sees any access to one that has been dropped.
 */
#include "os/pages.h"

#include "os/memory.h"

#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#define __asan_region_is_poisoned(address, size) false
#endif

/* Above this, zeroing all of a run costs more than the faults of the part that gets used. */
#define MAX_KEPT_RUN_BYTES (2 * MIB)
#define MAX_KEPT_BYTES (128 * MIB)

static struct list dropped = {{&dropped.ends, &dropped.ends}};
static struct list spare = {{&spare.ends, &spare.ends}};
static size_t kept_bytes;

static struct sim_pages *take_spare(size_t room)
{
    LIST_FOR_EACH (pages, &spare, struct sim_pages, link) {
        if (pages->room == room) {
            list_remove(&pages->link);
            kept_bytes -= room;
            return pages;
        }
    }
    return NULL;
}

static struct sim_pages *map_fresh(size_t room)
{
    void *address = mmap(NULL, room, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (address == MAP_FAILED)
        return NULL;
    madvise(address, room, MADV_NOHUGEPAGE);
    struct sim_pages *pages = sim_alloc(sizeof(*pages));
    pages->address = address;
    pages->room = room;
    if (room <= MAX_KEPT_RUN_BYTES)
        ASAN_POISON_MEMORY_REGION(address, room);
    return pages;
}

struct sim_pages *sim_pages_take(size_t size, bool shared)
{
    bool small = size <= MAX_KEPT_RUN_BYTES;
    size_t room = small ? UINT64_C(2) << log2_floor(max_u64(size, OS_PAGE_BYTES) - 1) : size;
    struct sim_pages *pages = small ? take_spare(room) : NULL;
    bool used = pages != NULL;

    if (!used)
        pages = map_fresh(room);
    if (!pages)
        return NULL;
    if (small)
        ASAN_UNPOISON_MEMORY_REGION(pages->address, round_up(size, OS_PAGE_BYTES));
    if (used)
        memset(pages->address, 0, round_up(size, OS_PAGE_BYTES));
    pages->size = size;
    pages->shared = shared;
    pages->references = 1;
    return pages;
}

static void unmap(struct sim_pages *pages)
{
    munmap(pages->address, pages->room);
    sim_free(pages);
}

static void forget_oldest(void)
{
    struct list *list = list_empty(&spare) ? &dropped : &spare;
    struct sim_pages *pages = LIST_FIRST(list, struct sim_pages, link);

    list_remove(&pages->link);
    kept_bytes -= pages->room;
    ASAN_UNPOISON_MEMORY_REGION(pages->address, pages->room);
    unmap(pages);
}

struct sim_pages *sim_pages_within(struct sim_pages *whole, char *address, size_t size)
{
    struct sim_pages *pages = sim_alloc(sizeof(*pages));

    *pages = (struct sim_pages){
        .address = address, .size = size, .references = 1, .shared = true, .whole = whole};
    whole->references++;
    return pages;
}

void sim_pages_clear(char *address, size_t size)
{
    if (size <= MAX_KEPT_RUN_BYTES)
        memset(address, 0, size);
    else
        madvise(address, size, MADV_DONTNEED);
}

void sim_pages_drop(struct sim_pages *pages)
{
    struct sim_pages *whole = pages->whole;

    if (--pages->references > 0)
        return;
    if (whole) {
        sim_free(pages);
        pages = whole;
        if (--pages->references > 0)
            return;
    }
    if (pages->room > MAX_KEPT_RUN_BYTES) {
        unmap(pages);
        return;
    }
    ASAN_POISON_MEMORY_REGION(pages->address, pages->room);
    list_append(&dropped, &pages->link);
    kept_bytes += pages->room;
    while (kept_bytes > MAX_KEPT_BYTES)
        forget_oldest();
}

void sim_pages_close(void)
{
    LIST_DRAIN (pages, &dropped, struct sim_pages, link)
        list_move_to_end(&spare, &pages->link);
}

void sim_copy_unchecked(void *to, const void *from, size_t size)
{
    if (__asan_region_is_poisoned((void *)from, size))
        memset(to, 0xDB, size);
    else
        memcpy(to, from, size);
}
