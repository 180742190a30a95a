#include "words.h"

#include <sys/param.h>

struct parcel {
    struct buffer buffer;
    bool stores;
    uint8_t bytes[KIB];
};

static void parcel_step(void *argument)
{
    struct parcel *parcel = argument;

    if (parcel->stores) {
        memcpy(parcel->buffer.address, parcel->bytes, parcel->buffer.size);
    } else {
        memcpy(parcel->bytes, parcel->buffer.address, parcel->buffer.size);
    }
}

/* One of the two is NULL. */
static void move_bytes(struct buffer buffer, const uint8_t *from, uint8_t *to)
{
    struct parcel parcel = {.stores = from != NULL};

    for (size_t done = 0; done < buffer.size; done += parcel.buffer.size) {
        parcel.buffer = part(buffer, done, MIN(buffer.size - done, sizeof parcel.bytes));
        if (from != NULL) {
            memcpy(parcel.bytes, from + done, parcel.buffer.size);
        }
        RUN(buffer.side, parcel_step, &parcel);
        if (to != NULL) {
            memcpy(to + done, parcel.bytes, parcel.buffer.size);
        }
    }
}

void store_bytes(struct buffer buffer, const void *bytes)
{
    move_bytes(buffer, bytes, NULL);
}

void load_bytes(struct buffer buffer, void *bytes)
{
    move_bytes(buffer, NULL, bytes);
}

static void clear_step(void *argument)
{
    const struct buffer *buffer = argument;

    memset(buffer->address, 0, buffer->size);
}

struct buffer new_words(struct side *side, enum memory memory, size_t count)
{
    struct buffer whole = new_buffer(side, memory, (count + 1) * WORD_BYTES, CANARY);
    struct buffer words = part(whole, -(uintptr_t)whole.address % WORD_BYTES, count * WORD_BYTES);

    RUN(side, clear_step, &words);
    return words;
}

uint64_t word_at(struct buffer buffer, size_t index)
{
    uint64_t word = 0;

    load_bytes(part(buffer, index * WORD_BYTES, WORD_BYTES), &word);
    return word;
}
