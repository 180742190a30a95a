#include "base/map.h"

#include <stdlib.h>

void map_init(struct map *map, uint64_t seed)
{
    *map = (struct map){.seed = seed, .shift = 64 - log2_floor(MAP_FIRST_BUCKETS)};
    map->buckets = map->first_buckets;
}

void map_destroy(struct map *map)
{
    if (map->buckets != map->first_buckets)
        free(map->buckets);
}

COLD void map_grow(struct map *map)
{
    size_t count = (size_t)1 << (64 - map->shift);
    struct map_entry **old = map->buckets;
    struct map_entry **grown = calloc(4 * count, sizeof(struct map_entry *));

    if (!grown)
        return;
    map->buckets = grown;
    map->shift -= 2;
    for (size_t i = 0; i < count; i++) {
        while (old[i]) {
            struct map_entry *entry = old[i];
            old[i] = entry->chain;
            entry->chain = NULL;
            *map_place(map, entry->key[0], entry->key[1]) = entry;
        }
    }
    if (old != map->first_buckets)
        free(old);
}
