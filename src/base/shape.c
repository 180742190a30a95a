#include "base/shape.h"

#include "base/bytes.h"

const struct shape shape_of_bytes = {1, 1, 1, 1};

void parts_trim(struct parts *parts, uint64_t size)
{
    while (parts->size > size) {
        struct iovec *last = &parts->items[parts->count - 1];
        uint64_t excess = min_u64(parts->size - size, last->iov_len);

        last->iov_len -= excess;
        parts->size -= excess;
        parts->count -= last->iov_len == 0;
    }
}

/* The address may be a peer's, and so no pointer until it has been checked. */
static bool add_at(struct parts *parts, uintptr_t address, uint64_t size)
{
    return parts_add(parts, (char *)address, size); /* NOLINT(performance-no-int-to-ptr) */
}

static bool add_runs(struct parts *parts, const struct shape *shape, uintptr_t page,
                     uint64_t offset, uint64_t size)
{
    uint64_t skip = offset % shape->run_bytes;

    for (uint64_t run = offset / shape->run_bytes; size > 0; run++, skip = 0) {
        uint64_t taken = min_u64(size, shape->run_bytes - skip);

        if (!add_at(parts, page + shape_run_start(shape, run) + skip, taken))
            return false;
        size -= taken;
    }
    return true;
}

bool parts_add_paged(struct parts *parts, struct paged_bytes bytes, uint64_t offset, uint64_t size)
{
    const struct shape *shape = bytes.shape;

    if (!bytes.indexes && shape_is_dense(shape))
        return add_at(parts, bytes.address + offset, size);
    uint64_t skip = offset % shape->page_bytes;
    for (uint64_t i = offset / shape->page_bytes; size > 0; i++, skip = 0) {
        uintptr_t page = bytes.address + (bytes.indexes ? bytes.indexes[i] : i) * shape->stride;
        uint64_t taken = min_u64(size, shape->page_bytes - skip);

        if (shape->run_bytes == shape->page_bytes ? !add_at(parts, page + skip, taken)
                                                  : !add_runs(parts, shape, page, skip, taken))
            return false;
        size -= taken;
    }
    return true;
}

uint64_t shape_span(const struct shape *shape, uint64_t page_count)
{
    uint64_t groups = shape->page_bytes / shape->run_bytes / shape->runs_in_group;

    return (page_count - 1) * shape->stride + (groups - 1) * shape->group_stride +
           (shape->runs_in_group - 1) * shape->run_stride + shape->run_bytes;
}

void shape_encode(const struct shape *shape, uint8_t *bytes)
{
    const uint64_t numbers[] = {shape->page_bytes,    shape->stride,     shape->run_bytes,
                                shape->runs_in_group, shape->run_stride, shape->group_stride};

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        wire_store(bytes + 8 * i, numbers[i]);
}

bool shape_decode(const uint8_t *bytes, struct shape *shape)
{
    *shape = (struct shape){wire_load(bytes),      wire_load(bytes + 8),  wire_load(bytes + 16),
                            wire_load(bytes + 24), wire_load(bytes + 32), wire_load(bytes + 40)};
    return shape->page_bytes > 0 && shape->run_bytes > 0 && shape->runs_in_group > 0;
}
