#include "base/pages.h"

#include "base/ranges.h"
#include "base/sized.h"

#include <stdlib.h>

/* A bitmap with more bits than this for each index would be larger than a sorted copy. */
#define MOST_BITS_FOR_INDEX 64

static uint64_t count_of(qs_repeat repeat)
{
    return max_u64(repeat.count, 1);
}

struct shape array_shape(const qs_array *array)
{
    return (struct shape){array->page_bytes,
                          array->stride ? array->stride : array->page_bytes,
                          array->page_bytes / count_of(array->runs) / count_of(array->groups),
                          count_of(array->runs),
                          array->runs.stride,
                          array->groups.stride};
}

static int compare_strides(const void *a, const void *b)
{
    uint64_t first = ((const qs_repeat *)a)->stride;
    uint64_t second = ((const qs_repeat *)b)->stride;

    return (first > second) - (first < second);
}

/* Nothing overlaps if each axis steps over all of those with shorter strides. */
static qs_status check_axes(const qs_array *array, size_t number, bool is_written)
{
    const struct shape shape = array_shape(array);
    qs_repeat axes[] = {array->runs, array->groups, {array->page_count, shape.stride}};
    uint64_t span = shape.run_bytes;

    qsort(axes, COUNT_OF(axes), sizeof(*axes), compare_strides);
    for (const qs_repeat *axis = axes; axis < axes + COUNT_OF(axes); axis++) {
        if (axis->count <= 1)
            continue;
        if (axis->stride > (QS_MAX_SIZE - span) / (axis->count - 1))
            return FAIL(QS_TOO_BIG, "array %zu spans over 2^46 bytes; check its strides", number);
        if (is_written && axis->stride < span)
            return FAIL(QS_INVALID,
                        "the pages or runs of array %zu overlap, so it cannot be written; check "
                        "its strides",
                        number);
        span += (axis->count - 1) * axis->stride;
    }
    return QS_OK;
}

qs_status array_check(const qs_array *array, size_t number, bool is_written)
{
    uint64_t runs = count_of(array->runs);
    uint64_t groups = count_of(array->groups);

    if (array->page_bytes == 0)
        return FAIL(QS_INVALID, "array %zu has pages of no bytes; give it a page size", number);
    if (max_u64(array->page_count, 1) > QS_MAX_SIZE / array->page_bytes)
        return FAIL(QS_TOO_BIG, "array %zu is over the limit of 2^46 bytes; check it", number);
    if (!array->address && array->page_count > 0)
        return fail_null("an array");
    if (runs > QS_MAX_RANGES / groups)
        return FAIL(QS_TOO_BIG, "a page of array %zu has over %d runs; make it contiguous", number,
                    QS_MAX_RANGES);
    if (array->page_bytes % (runs * groups) != 0)
        return FAIL(QS_INVALID, "a page of array %zu does not divide into its runs; check both",
                    number);
    return check_axes(array, number, is_written);
}

static int compare_numbers(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

/* Sorts the numbers, and returns one that is less than `apart` after another, or NULL. */
static const uint64_t *find_close(uint64_t *numbers, size_t count, uint64_t apart)
{
    qsort(numbers, count, sizeof(*numbers), compare_numbers);
    for (size_t i = 1; i < count; i++) {
        if (numbers[i] - numbers[i - 1] < apart)
            return &numbers[i];
    }
    return NULL;
}

uint64_t indexes_pages_needed(const uint32_t *indexes, size_t count)
{
    uint32_t highest = 0;

    for (size_t i = 0; i < count; i++)
        highest = indexes[i] > highest ? indexes[i] : highest;
    return (uint64_t)highest + (count > 0);
}

/* These two return an index that is there twice, or -1. They are given zeroed room. */

static int64_t find_twice_by_bits(const uint32_t *indexes, size_t count, uint64_t *bits)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bit = UINT64_C(1) << indexes[i] % 64;

        if (bits[indexes[i] / 64] & bit)
            return indexes[i];
        bits[indexes[i] / 64] |= bit;
    }
    return -1;
}

static int64_t find_twice_by_order(const uint32_t *indexes, size_t count, uint64_t *sorted)
{
    for (size_t i = 0; i < count; i++)
        sorted[i] = indexes[i];
    const uint64_t *twice = find_close(sorted, count, 1);
    return twice ? (int64_t)*twice : -1;
}

qs_status indexes_check_distinct(const uint32_t *indexes, size_t count, const char *whose)
{
    uint64_t pages = indexes_pages_needed(indexes, count);
    bool uses_bits = pages <= MOST_BITS_FOR_INDEX * count;
    uint64_t *room = calloc((uses_bits ? pages / 64 : count) + 1, sizeof(*room));

    if (!room)
        return fail_with(QS_NO_RESOURCES);
    int64_t twice = (uses_bits ? find_twice_by_bits : find_twice_by_order)(indexes, count, room);
    free(room);
    if (twice < 0)
        return QS_OK;
    return FAIL(QS_INVALID, "%s %lld is named twice as a destination; name each once", whose,
                (long long)twice);
}

qs_status offsets_check_distinct(const uint64_t *offsets, size_t count, uint64_t row_bytes)
{
    uint64_t *sorted = malloc((count + 1) * sizeof(*sorted));
    qs_status status = QS_OK;

    if (!sorted)
        return fail_with(QS_NO_RESOURCES);
    copy_bytes(sorted, offsets, count * sizeof(*sorted));
    const uint64_t *close = find_close(sorted, count, row_bytes);
    if (close)
        status = FAIL(QS_INVALID,
                      "the pages at the remote offset %llu overlap others; name each place once",
                      (unsigned long long)*close);
    free(sorted);
    return status;
}

static qs_status check_arrays_distinct(const qs_pages *pages)
{
    uint64_t addresses[QS_MAX_ARRAYS];

    for (size_t i = 0; i < pages->array_count; i++)
        addresses[i] = (uintptr_t)pages->arrays[i].address;
    if (pages->count == 0 || !find_close(addresses, pages->array_count, 1))
        return QS_OK;
    return FAIL(QS_INVALID, "an array is named twice as a destination; name each once");
}

static qs_status check_counts(const qs_pages *pages)
{
    if (pages->reserved)
        return fail_reserved("qs_pages");
    if (pages->array_count == 0)
        return FAIL(QS_INVALID, "there are no arrays; give at least one");
    if (!pages->arrays || (!pages->indexes && pages->count > 0))
        return fail_null(pages->arrays ? "the list of indexes" : "the list of arrays");
    if (pages->array_count > QS_MAX_ARRAYS)
        return FAIL(QS_TOO_BIG, "there are %zu arrays; split them into transfers of at most %d",
                    pages->array_count, QS_MAX_ARRAYS);
    if (pages->count > QS_MAX_PIECES / pages->array_count)
        return FAIL(QS_TOO_BIG,
                    "%zu pages of %zu arrays are over the limit of 2^24 pieces; split the transfer",
                    pages->count, pages->array_count);
    return QS_OK;
}

qs_status pages_check(const qs_pages *pages, bool is_written, uint64_t *row_bytes)
{
    qs_status status = check_counts(pages);

    if (status != QS_OK)
        return status;
    uint64_t needed = indexes_pages_needed(pages->indexes, pages->count);
    *row_bytes = 0;
    for (size_t i = 0; i < pages->array_count; i++) {
        const qs_array *array = &pages->arrays[i];

        if ((status = array_check(array, i, is_written)) != QS_OK)
            return status;
        if (needed > array->page_count)
            return FAIL(QS_OUT_OF_RANGE,
                        "array %zu has %llu pages, and so no page %llu; check both", i,
                        (unsigned long long)array->page_count, (unsigned long long)needed - 1);
        *row_bytes += array->page_bytes;
    }
    if (pages->count > QS_MAX_SIZE / *row_bytes)
        return fail_too_many_bytes();
    if (!is_written)
        return QS_OK;
    status = indexes_check_distinct(pages->indexes, pages->count, "page");
    return status == QS_OK ? check_arrays_distinct(pages) : status;
}
