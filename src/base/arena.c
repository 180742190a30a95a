#include "base/arena.h"

#include <stdlib.h>

/* A bin holds runs that are too short as well, and is searched only this far. */
#define BIN_SEARCH_LIMIT 8

static void add_to_bin(struct arena *arena, struct run *run)
{
    list_prepend(&arena->bins[log2_floor(run->size)], &run->in_bin);
    arena->bin_bytes[log2_floor(run->size)] += run->size;
    arena->free_bytes += run->size;
}

static void remove_from_bin(struct arena *arena, struct run *run)
{
    list_remove(&run->in_bin);
    arena->bin_bytes[log2_floor(run->size)] -= run->size;
    arena->free_bytes -= run->size;
}

void arena_init(struct arena *arena)
{
    *arena = (struct arena){0};
    list_init(&arena->runs);
    for (size_t i = 0; i < ARENA_BINS; i++)
        list_init(&arena->bins[i]);
}

qs_status arena_add(struct arena *arena, void *address, uint64_t size, struct run *border)
{
    struct run *all = malloc(sizeof(*all));

    if (!all)
        return QS_NO_RESOURCES;
    if (border) {
        *border = (struct run){.size = size};
        list_append(&arena->runs, &border->in_arena);
    }
    *all = (struct run){.address = address, .size = size};
    list_append(&arena->runs, &all->in_arena);
    add_to_bin(arena, all);
    arena->size += size;
    return QS_OK;
}

bool arena_remove(struct arena *arena, struct run *border)
{
    struct run *all = CONTAINER_OF(border->in_arena.next, struct run, in_arena);

    if (!is_linked(&all->in_bin) || all->size < border->size)
        return false;
    remove_from_bin(arena, all);
    list_remove(&all->in_arena);
    list_remove(&border->in_arena);
    arena->size -= all->size;
    free(all);
    return true;
}

void arena_close(struct arena *arena)
{
    if (arena->size == 0)
        return;
    LIST_FOR_EACH (run, &arena->runs, struct run, in_arena)
        free(run);
}

static struct run *find_whole(const struct arena *arena, uint64_t size, unsigned most_tries)
{
    for (unsigned bin = log2_floor(size); bin <= log2_floor(arena->size | 1); bin++) {
        unsigned tries = 0;

        LIST_FOR_EACH (run, &arena->bins[bin], struct run, in_bin) {
            if (run->size >= size)
                return run;
            if (++tries == most_tries)
                break;
        }
    }
    return NULL;
}

static struct run *find_longest(const struct arena *arena)
{
    unsigned bin = log2_floor(arena->size);

    while (list_empty(&arena->bins[bin]))
        bin--;
    return LIST_FIRST(&arena->bins[bin], struct run, in_bin);
}

/* Takes the start of a free run. NULL if out of memory. */
static struct run *cut(struct arena *arena, struct run *run, uint64_t size)
{
    struct run *start = run->size > size ? malloc(sizeof(*start)) : run;

    if (!start)
        return NULL;
    remove_from_bin(arena, run);
    if (start != run) {
        *start = (struct run){.address = run->address, .size = size};
        link_before(&run->in_arena, &start->in_arena);
        run->address += size;
        run->size -= size;
        add_to_bin(arena, run);
    }
    start->next = NULL;
    return start;
}

qs_status arena_take_whole(struct arena *arena, uint64_t size, struct run **run)
{
    struct run *whole = find_whole(arena, size, UINT32_MAX);

    if (!whole)
        return QS_AGAIN;
    *run = cut(arena, whole, size);
    return *run ? QS_OK : QS_NO_RESOURCES;
}

uint64_t arena_free_bytes(const struct arena *arena, uint64_t least_run_bytes)
{
    uint64_t bytes = arena->free_bytes;

    for (unsigned bin = log2_floor(ARENA_UNIT_BYTES); bin < log2_floor(least_run_bytes); bin++)
        bytes -= arena->bin_bytes[bin];
    return bytes;
}

qs_status arena_take(struct arena *arena, uint64_t size, uint64_t least_run_bytes,
                     struct run **runs)
{
    uint64_t left = round_up(size, ARENA_UNIT_BYTES);

    if (arena->free_bytes < left)
        return QS_AGAIN;
    struct run *whole = find_whole(arena, left, BIN_SEARCH_LIMIT);
    if (!whole && arena_free_bytes(arena, least_run_bytes) < left)
        return QS_AGAIN;
    for (struct run **last = runs; left > 0; last = &(*last)->next) {
        *last = cut(arena, whole ? whole : find_longest(arena), left);
        if (!*last) {
            arena_give(arena, *runs);
            return QS_NO_RESOURCES;
        }
        left -= (*last)->size;
    }
    return QS_OK;
}

struct run *arena_neighbour(const struct arena *arena, const struct run *run, bool is_after)
{
    return list_item(&arena->runs, is_after ? run->in_arena.next : run->in_arena.previous,
                     offsetof(struct run, in_arena));
}

static void merge_neighbour(struct arena *arena, struct run *run, bool is_after)
{
    struct run *neighbour = arena_neighbour(arena, run, is_after);

    if (!neighbour || !is_linked(&neighbour->in_bin))
        return;
    remove_from_bin(arena, neighbour);
    list_remove(&neighbour->in_arena);
    if (neighbour->address < run->address)
        run->address = neighbour->address;
    run->size += neighbour->size;
    free(neighbour);
}

struct run *arena_give(struct arena *arena, struct run *runs)
{
    struct run *run = NULL;

    while (runs) {
        run = runs;
        runs = run->next;
        run->owner = NULL;
        merge_neighbour(arena, run, false);
        merge_neighbour(arena, run, true);
        add_to_bin(arena, run);
    }
    return run;
}
