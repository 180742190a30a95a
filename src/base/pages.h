/* Checking a caller's arrays and lists of pages. */
#ifndef BASE_PAGES_H
#define BASE_PAGES_H

#include "base/error.h"
#include "base/shape.h"

#include <quiesce/pages.h>

/* Checks one array. Bytes that are to be written may not belong to two of its runs. */
qs_status array_check(const qs_array *array, size_t number, bool is_written);
/* For an array that has passed. */
struct shape array_shape(const qs_array *array);

/* Checks all that is local in a struct of the full size, and adds up one page of each array. */
qs_status pages_check(const qs_pages *pages, bool is_written, uint64_t *row_bytes);
/* Refuses a list of destinations that names a page twice. `whose` starts the sentence. */
qs_status indexes_check_distinct(const uint32_t *indexes, size_t count, const char *whose);
/* The same for rows of this size at these offsets, which must not overlap. */
qs_status offsets_check_distinct(const uint64_t *offsets, size_t count, uint64_t row_bytes);
/* Zero for an empty list. */
uint64_t indexes_pages_needed(const uint32_t *indexes, size_t count);

#endif
