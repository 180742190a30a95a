#include "services/cache/redis/keys.h"

#define SLOT_COUNT 16384

/* The slot of index group i is near the middle of the i-th sixteenth of all slots. */
static const char *const tags[GROUP_COUNT] = {
    "i173", "i435", "i353", "i243", "i533", "i423", "i713", "i603",     "i205",
    "i315", "i968", "i135", "i645", "i755", "i465", "i575", ROSTER_TAG,
};

/* A slot is the tag's CRC-16/XMODEM. */
unsigned group_slot(unsigned group)
{
    unsigned crc = 0;

    for (const char *at = tags[group]; *at; at++) {
        crc ^= (unsigned)*at << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
    }
    return crc % SLOT_COUNT;
}

/* Returns where the rest of the key goes. */
static char *start_key(unsigned group, char *key)
{
    return stpcpy(stpcpy(stpcpy(key, KEY_PREFIX "{"), tags[group]), "}:");
}

void key_of_digest(uint64_t digest, char key[INDEX_KEY_BYTES])
{
    char *end = start_key(group_of_digest(digest), key);

    for (int shift = 60; shift >= 0; shift -= 4)
        *end++ = "0123456789abcdef"[digest >> shift & 15];
    *end = '\0';
}

void key_of_mark(unsigned group, char key[INDEX_KEY_BYTES])
{
    memcpy(start_key(group, key), "mark", sizeof("mark"));
}
