#include "fuzz.h"

#include <stdlib.h>

size_t take_bytes(struct input *input, void *bytes, size_t size)
{
    size = min_u64(size, input->left);
    if (size == 0)
        return 0;
    memcpy(bytes, input->bytes, size);
    input->bytes += size;
    input->left -= size;
    return size;
}

uint8_t take_byte(struct input *input)
{
    uint8_t byte = 0;

    take_bytes(input, &byte, 1);
    return byte;
}

void put_bytes(struct seed *seed, const void *bytes, size_t size)
{
    size = min_u64(size, sizeof(seed->bytes) - seed->size);
    memcpy(seed->bytes + seed->size, bytes, size);
    seed->size += size;
}

void put_byte(struct seed *seed, uint64_t value)
{
    put_bytes(seed, &(uint8_t){(uint8_t)value}, 1);
}

void abort_on_failure(void)
{
    assert_int_equal(setenv("CMOCKA_TEST_ABORT", "1", 1), 0);
}
