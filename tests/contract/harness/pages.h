/** @file Arrays of pages within a buffer, and paged transfers between them. */
#ifndef CONTRACT_PAGES_H
#define CONTRACT_PAGES_H

#include "operation.h"

/** Arrays of one shape, which follow each other in a buffer. */
struct arrays {
    struct buffer buffer;
    size_t count;
    qs_array shape; /**< All but the address. */
};

/** Entry `i` is `(first + i * step) % limit`, so a step that shares no factor with that repeats
 * none. */
struct indexes {
    uint32_t first;
    uint32_t step;
    uint32_t limit;
};

struct paging {
    qs_event_kind kind;
    struct arrays arrays;
    qs_remote remote;
    size_t count;
    struct indexes here;
    struct indexes there;
    uint32_t flags;
    uint64_t timeout_ns;
    qs_status refusal;
    const char *words; /**< A constant that the refusal's text has. */
};

/** The stride defaults to the page's size. */
struct arrays new_arrays(struct side *side, enum memory memory, size_t count, qs_array shape,
                         size_t seed);
/** In steps, for the caller to free. */
qs_array *list_arrays(struct arrays arrays);
uint32_t *list_indexes(struct indexes indexes, size_t count);
uint32_t index_at(struct indexes indexes, size_t number);
/** One contiguous run of a page. */
struct buffer run_of(struct arrays arrays, size_t array, size_t page, size_t run);

/** Grants them to the side's partner, for reading and writing. */
struct op grant_arrays(struct arrays arrays);
struct op start_paging(struct paging paging);
/** Each takes arrays, and then any fields of the paging. */
#define start_read_pages(...) start_paging((struct paging){QS_EVENT_READ, __VA_ARGS__})
#define start_write_pages(...) start_paging((struct paging){QS_EVENT_WRITE, __VA_ARGS__})
struct op await_arrays(struct op transfer, size_t count, qs_status refusal);

#endif
