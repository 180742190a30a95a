/** @file Sizes, times and counts, as people write them. */
#ifndef CLI_UNITS_H
#define CLI_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)

enum quantity {
    QUANTITY_COUNT, /**< `1000`. */
    QUANTITY_SIZE,  /**< `4096`, `64K`, `1MiB`: bytes, in powers of 1024. */
    QUANTITY_TIME   /**< `250ms`, `5s`: nanoseconds. A bare number is seconds. */
};

/** Returned by value, so that `format_size(bytes).text` can be an argument to printf. */
struct amount {
    char text[32];
};

/** False if @p text is malformed, or its value does not fit in 63 bits. */
bool parse_quantity(enum quantity quantity, const char *text, uint64_t *value);

struct amount format_quantity(enum quantity quantity, uint64_t value);
struct amount format_size(uint64_t bytes);
struct amount format_time(uint64_t time_ns);

/** The rate of @p amount over @p time_ns. */
double per_second(double amount, uint64_t time_ns);

#endif
