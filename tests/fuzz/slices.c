#include "slices.h"

#include "access/private.h"

struct slice_name oldest_slice(const struct lane *lane, bool is_write)
{
    LIST_FOR_EACH (slice, &traffic_of(lane)->slices, struct slice, link) {
        if (slice->is_write == is_write)
            return (struct slice_name){slice->slot.handle, slice->size};
    }
    return (struct slice_name){0};
}
