/* A caller's scatter list. */
#ifndef BASE_RANGES_H
#define BASE_RANGES_H

#include "base/error.h"

static inline qs_status fail_too_many_bytes(void)
{
    return FAIL(QS_TOO_BIG, "the size is over the limit of 2^46 bytes; check it");
}

static inline qs_status fail_too_many_entries(size_t count)
{
    return FAIL(QS_TOO_BIG, "the list has %zu entries; split it into lists of at most %d", count,
                QS_MAX_RANGES);
}

/* Checks the list, and adds up its sizes. The others take only lists that have passed. */
qs_status ranges_measure(const qs_range *ranges, size_t count, uint64_t *size);
void ranges_gather(const qs_range *ranges, size_t count, uint8_t *bytes);
/* The ranges have room for all the bytes. */
void ranges_scatter(const qs_range *ranges, const uint8_t *bytes, size_t size);

#endif
