#include "base/table.h"

#include <stdlib.h>

void table_init(struct table *table, enum handle_type type, size_t object_size, uint32_t salt)
{
    *table = (struct table){
        .type_bits = (uint64_t)type << HANDLE_TYPE_SHIFT,
        .first_generation = (uint64_t)salt << HANDLE_INDEX_BITS,
        .object_size = (uint32_t)object_size,
    };
}

void table_destroy(struct table *table)
{
    for (uint32_t page = 0; page < table->capacity / TABLE_PAGE_SLOTS; page++)
        free(table->pages[page]);
    free(table->pages);
}

COLD bool table_grow(struct table *table)
{
    size_t pages = table->capacity / TABLE_PAGE_SLOTS;

    if (table->capacity > HANDLE_INDEX_MASK)
        return false;
    if ((pages & (pages - 1)) == 0) {
        char **grown = realloc(table->pages, max_u64(2 * pages, 1) * sizeof(*grown));
        if (!grown)
            return false;
        table->pages = grown;
    }
    table->pages[pages] = calloc(TABLE_PAGE_SLOTS, table->object_size);
    if (!table->pages[pages])
        return false;
    for (uint32_t i = TABLE_PAGE_SLOTS; i-- > 0;) {
        struct slot *slot = table_slot(table, table->capacity + i);
        slot->handle = table->first_generation | (table->capacity + i);
        slot->next_free = table->free;
        table->free = slot;
    }
    table->capacity += TABLE_PAGE_SLOTS;
    return true;
}

void *table_next(const struct table *table, uint32_t *index)
{
    while (*index < table->capacity) {
        struct slot *slot = table_slot(table, (*index)++);
        if (slot->handle >> HANDLE_TYPE_SHIFT != 0)
            return slot;
    }
    return NULL;
}
