#include "base/ranges.h"

qs_status ranges_measure(const qs_range *ranges, size_t count, uint64_t *size)
{
    uint64_t total = 0;

    if (UNLIKELY(count > QS_MAX_RANGES))
        return fail_too_many_entries(count);
    if (UNLIKELY(!ranges && count > 0))
        return fail_null("the list");
    for (size_t i = 0; i < count; i++) {
        if (UNLIKELY(ranges[i].size > QS_MAX_SIZE - total))
            return fail_too_many_bytes();
        if (UNLIKELY(!ranges[i].address && ranges[i].size > 0))
            return fail_null("a buffer");
        total += ranges[i].size;
    }
    *size = total;
    return QS_OK;
}

void ranges_gather(const qs_range *ranges, size_t count, uint8_t *bytes)
{
    for (size_t i = 0; i < count; bytes += ranges[i++].size)
        copy_bytes(bytes, ranges[i].address, ranges[i].size);
}

void ranges_scatter(const qs_range *ranges, const uint8_t *bytes, size_t size)
{
    for (; size > 0; ranges++) {
        size_t run = min_u64(size, ranges->size);

        copy_bytes(ranges->address, bytes, run);
        bytes += run;
        size -= run;
    }
}
