/* The recorded bytes of the protocol, by name. */
#ifndef TESTS_WIRE_RECORDING_H
#define TESTS_WIRE_RECORDING_H

#include "unit.h"

#define RECORD_MAX_BYTES 256

/* A number with eight different bytes, which shows both its place and its byte order. */
#define WORD(number) (UINT64_C(0xa7a6a5a4a3a2a100) | (number))

struct record {
    uint8_t bytes[RECORD_MAX_BYTES];
    size_t size;
};

/* Fails the test if there is none of that name. */
struct record recorded(const char *name);
/* Checks that the bytes are the record's, and returns it for the other direction. */
struct record assert_recorded(const char *name, const void *bytes, size_t size);

#endif
