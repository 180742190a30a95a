/*
 * Objects named by handles. A handle is a 4-bit type, a 36-bit generation and a 24-bit index. A
 * slot whose generations run out is retired, so no handle is issued twice. Objects never move.
 */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include "base/basics.h"

enum handle_type {
    HANDLE_OP = 1,
    HANDLE_PEER,
    HANDLE_REGION,
    HANDLE_MESSAGE,
    HANDLE_SLICE,
    HANDLE_REQUEST,
    HANDLE_LEASE
};

#define HANDLE_INDEX_BITS 24
#define HANDLE_INDEX_MASK ((UINT64_C(1) << HANDLE_INDEX_BITS) - 1)
#define HANDLE_TYPE_SHIFT 60
#define HANDLE_LAST_GENERATION (((UINT64_C(1) << HANDLE_TYPE_SHIFT) - 1) & ~HANDLE_INDEX_MASK)
#define TABLE_PAGE_SLOTS 64

/* The first member of every object in a table. */
struct slot {
    uint64_t handle; /* While the slot is free: its next handle, with no type. */
    struct slot *next_free;
};

struct table {
    struct slot *free;
    char **pages;
    uint64_t type_bits;
    uint64_t first_generation;
    uint32_t object_size;
    uint32_t capacity;
    uint32_t count;
};

/* The salt picks the first generation, so that one table seldom knows another's handles. */
void table_init(struct table *table, enum handle_type type, size_t object_size, uint32_t salt);
void table_destroy(struct table *table);
bool table_grow(struct table *table);

static inline struct slot *table_slot(const struct table *table, uint64_t index)
{
    char *page = table->pages[index / TABLE_PAGE_SLOTS];

    return (struct slot *)(void *)(page + index % TABLE_PAGE_SLOTS * table->object_size);
}

/* A slot starts as zeros, and afterwards keeps what its last user left. One must be free. */
static inline void *table_take(struct table *table)
{
    struct slot *slot = table->free;
    table->free = slot->next_free;
    slot->handle |= table->type_bits;
    table->count++;
    return slot;
}

/* The same, and the table grows if it must. NULL if out of memory. */
static inline void *table_add(struct table *table)
{
    return LIKELY(table->free) || table_grow(table) ? table_take(table) : NULL;
}

/*
 * Takes a slot whose handles the caller issues by itself, starting with the one returned. The slot
 * is not counted, and no handle finds it until table_revive(). 0 if out of memory.
 */
static inline uint64_t table_set_aside(struct table *table)
{
    if (!table->free && !table_grow(table))
        return 0;
    struct slot *slot = table->free;
    table->free = slot->next_free;
    return slot->handle | table->type_bits;
}

static inline uint64_t handle_after(uint64_t handle)
{
    return handle + HANDLE_INDEX_MASK + 1;
}

/* False for 0, and once the slot's generations have run out. */
static inline bool handle_is_usable(uint64_t handle, enum handle_type type)
{
    return (handle ^ (uint64_t)type << HANDLE_TYPE_SHIFT) < HANDLE_LAST_GENERATION;
}

static inline void *table_revive(struct table *table, uint64_t handle)
{
    struct slot *slot = table_slot(table, handle & HANDLE_INDEX_MASK);

    slot->handle = handle;
    return slot;
}

static inline void table_remove(struct table *table, struct slot *slot)
{
    uint64_t bare = slot->handle ^ table->type_bits;

    assert(bare >> HANDLE_TYPE_SHIFT == 0);
    table->count--;
    if (UNLIKELY(bare >= HANDLE_LAST_GENERATION)) {
        slot->handle = bare;
        return;
    }
    slot->handle = handle_after(bare);
    slot->next_free = table->free;
    table->free = slot;
}

/* Takes any value, from a caller or a peer. */
static inline void *table_find(const struct table *table, uint64_t handle)
{
    uint64_t index = handle & HANDLE_INDEX_MASK;

    if (UNLIKELY(index >= table->capacity || handle >> HANDLE_TYPE_SHIFT == 0))
        return NULL;
    struct slot *slot = table_slot(table, index);
    return slot->handle == handle ? slot : NULL;
}

/* The first live object at or after *index, which moves past it; NULL at the end. */
void *table_next(const struct table *table, uint32_t *index);

#endif
