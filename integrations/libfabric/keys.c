#include "keys.h"

#include <search.h>

int compare_keys(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static struct known_key *find(const struct keys *keys, uint64_t key)
{
    struct known_key **found = tfind(&key, &keys->tree, compare_keys);

    return found ? *found : NULL;
}

const struct known_key *keys_recall(const struct keys *keys, uint64_t key)
{
    return find(keys, key);
}

void keys_remember(struct keys *keys, const struct known_key *learned)
{
    struct known_key *known = find(keys, learned->key);

    if (known) {
        *known = *learned;
        return;
    }
    if (keys->count == MAX_REGIONS)
        keys_forget_all(keys);
    known = malloc(sizeof(*known));
    if (!known)
        return;
    *known = *learned;
    if (tsearch(known, &keys->tree, compare_keys))
        keys->count++;
    else
        free(known);
}

void keys_forget_all(struct keys *keys)
{
    tdestroy(keys->tree, free);
    *keys = (struct keys){0};
}
