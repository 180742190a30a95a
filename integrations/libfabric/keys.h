/* The grants that one peer has given, by their RMA keys. */
#ifndef KEYS_H
#define KEYS_H

#include "provider.h"

struct known_key {
    uint64_t key;  /* First, for compare_keys(). */
    uint64_t base; /* The RMA address of the first byte. */
    bool wants_notices;
    qs_remote remote;
};

struct keys {
    void *tree;
    size_t count;
};

/* For trees that hold pointers to keys. */
int compare_keys(const void *a, const void *b);
/* NULL if the key is not known. */
const struct known_key *keys_recall(const struct keys *keys, uint64_t key);
/* If memory is short the key is left out, and its next use asks for it again. */
void keys_remember(struct keys *keys, const struct known_key *learned);
void keys_forget_all(struct keys *keys);

#endif
