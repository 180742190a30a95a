/*
 * Paged grants, reads and writes. A buffer's ranges are its arrays' pages in turn, so the checkers
 * see these as they do any other. Plain reads and writes use paged grants too.
 */
#include "workload/model.h"

#define MAX_ARRAYS 3
#define MAX_PAGES (MAX_BUFFER_RANGES / MAX_ARRAYS)

void shuffle(uint32_t *numbers, size_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        size_t other = sim_random_below(i + 1);

        numbers[i] = other < i ? numbers[other] : i;
        numbers[other] = i;
    }
}

static size_t page_count(const struct call *call)
{
    return call->buffer.count / call->array_count;
}

static void open_pages(struct call *call, size_t array_count, size_t pages, size_t page_bytes)
{
    call->array_count = array_count;
    buffer_open_even(call->app, &call->buffer, array_count * pages * page_bytes,
                     array_count * pages);
}

bool paged_open_grant(struct call *grant)
{
    if (!sim_one_in(3))
        return false;
    open_pages(grant, random_between(1, MAX_ARRAYS), random_between(1, MAX_PAGES),
               GRANT_CELLS * random_scale(8, MAX_BUFFER_BYTES / 2 / MAX_BUFFER_RANGES));
    return true;
}

bool paged_open_access(struct call *call, size_t write_size)
{
    const struct call *grant = call->grant;
    size_t pages = random_between(1, MAX_PAGES);

    if (call->kind == QS_EVENT_READ && grant->array_count > 0 && !sim_one_in(4))
        open_pages(call, grant->array_count, pages, grant->buffer.ranges->size);
    else if (call->kind == QS_EVENT_WRITE && write_size % pages == 0 && sim_one_in(3))
        open_pages(call, 1, pages, write_size / pages);
    return call->array_count > 0;
}

static void list_arrays(const struct call *call, qs_array *arrays)
{
    const qs_range *ranges = call->buffer.ranges;
    size_t pages = page_count(call);

    for (size_t i = 0; i < call->array_count; i++)
        arrays[i] = (qs_array){
            ranges[i * pages].address, pages, ranges->size,
            pages > 1 ? (uint64_t)((char *)ranges[1].address - (char *)ranges->address) : 0};
}

qs_status paged_grant(struct call *grant, qs_peer holder, const qs_op_options *options)
{
    qs_array arrays[MAX_ARRAYS];

    list_arrays(grant, arrays);
    return qs_grant_arrays(grant->app->worker, holder, arrays, grant->array_count, grant->access,
                           options, &grant->op);
}

qs_status paged_access(struct call *call, const qs_remote *remote, const qs_op_options *options)
{
    const struct call *grant = call->grant;
    qs_array arrays[MAX_ARRAYS];
    uint32_t here[MAX_PAGES];
    uint32_t there[MAX_PAGES];
    uint64_t offsets[MAX_PAGES];
    qs_pages pages = QS_PAGES(.arrays = arrays, .array_count = call->array_count,
                              .count = page_count(call), .indexes = here);

    sim_count("reached: a transfer is paged");
    list_arrays(call, arrays);
    shuffle(here, pages.count);
    if (call->kind == QS_EVENT_WRITE) {
        for (size_t i = 0; i < pages.count; i++)
            offsets[i] = call->offsets[here[i]];
        pages.remote_offsets = offsets;
        return qs_write_pages(call->app->worker, call->connection->peer, remote, &pages, options,
                              &call->op);
    }
    for (size_t i = 0; i < pages.count; i++) {
        there[i] = (uint32_t)sim_random_below(page_count(grant));
        for (size_t array = 0; array < pages.array_count; array++)
            call->offsets[array * pages.count + here[i]] =
                (array * page_count(grant) + there[i]) * arrays->page_bytes;
    }
    pages.remote_indexes = there;
    return qs_read_pages(call->app->worker, call->connection->peer, remote, &pages, options,
                         &call->op);
}
