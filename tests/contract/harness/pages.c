#include "pages.h"

#include "ledger.h"

struct launch {
    struct paging paging;
    struct op op;
};

static size_t at_least_one(size_t count)
{
    return count > 0 ? count : 1;
}

struct arrays new_arrays(struct side *side, enum memory memory, size_t count, qs_array shape,
                         size_t seed)
{
    shape.stride = shape.stride > 0 ? shape.stride : shape.page_bytes;
    size_t span = at_least_one(shape.groups.count) * shape.groups.stride;

    span = span > shape.page_count * shape.stride ? span : shape.page_count * shape.stride;
    return (struct arrays){new_buffer(side, memory, count * span, seed), count, shape};
}

qs_array *list_arrays(struct arrays arrays)
{
    qs_array *list = calloc(arrays.count + 1, sizeof *list);

    assert_non_null(list);
    for (size_t i = 0; i < arrays.count; i++) {
        list[i] = arrays.shape;
        list[i].address = arrays.buffer.address + i * (arrays.buffer.size / arrays.count);
    }
    return list;
}

uint32_t index_at(struct indexes indexes, size_t number)
{
    return (uint32_t)((indexes.first + number * indexes.step) % at_least_one(indexes.limit));
}

uint32_t *list_indexes(struct indexes indexes, size_t count)
{
    uint32_t *list = calloc(count + 1, sizeof *list);

    assert_non_null(list);
    for (size_t i = 0; i < count; i++) {
        list[i] = index_at(indexes, i);
    }
    return list;
}

struct buffer run_of(struct arrays arrays, size_t array, size_t page, size_t run)
{
    const qs_array *shape = &arrays.shape;
    size_t runs = at_least_one(shape->runs.count);

    return part(arrays.buffer,
                array * (arrays.buffer.size / arrays.count) + page * shape->stride +
                    run / runs * shape->groups.stride + run % runs * shape->runs.stride,
                shape->page_bytes / runs / at_least_one(shape->groups.count));
}

static qs_status call_library(const struct paging *paging, const qs_op_options *options, qs_op *op)
{
    qs_array *arrays = list_arrays(paging->arrays);
    uint32_t *here = list_indexes(paging->here, paging->count);
    uint32_t *there = list_indexes(paging->there, paging->count);
    const qs_pages pages =
        QS_PAGES(.arrays = arrays, .array_count = paging->arrays.count, .count = paging->count,
                 .indexes = here, .remote_indexes = there);
    qs_status status = paging->kind == QS_EVENT_GRANT
                           ? qs_grant_arrays(worker, partner, arrays, pages.array_count,
                                             QS_ACCESS_READ | QS_ACCESS_WRITE, options, op)
                           : (paging->kind == QS_EVENT_READ ? qs_read_pages : qs_write_pages)(
                                 worker, partner, &paging->remote, &pages, options, op);

    free(arrays);
    free(here);
    free(there);
    return status;
}

static void start_step(void *argument)
{
    struct launch *launch = argument;
    const struct paging *paging = &launch->paging;
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = paging->flags, .timeout_ns = paging->timeout_ns,
                      .user = ledger_prepare(paging->kind, paging->timeout_ns));
    qs_op handle = {0};
    qs_status status =
        paging->kind == QS_EVENT_ARRAYS
            ? qs_await_arrays(worker, launch->op.handle, paging->count, &options, &handle)
            : call_library(paging, &options, &handle);

    assert_status(status, paging->refusal);
    if (paging->words != NULL) {
        assert_mentions(qs_last_error(), paging->words);
    }
    if (status == QS_OK) {
        launch->op = (struct op){self, ledger_commit(handle), handle, partner};
    }
}

struct op start_paging(struct paging paging)
{
    struct launch launch = {paging};

    RUN(paging.arrays.buffer.side, start_step, &launch);
    return launch.op;
}

struct op grant_arrays(struct arrays arrays)
{
    return start_paging((struct paging){QS_EVENT_GRANT, arrays});
}

struct op await_arrays(struct op transfer, size_t count, qs_status refusal)
{
    struct launch launch = {{QS_EVENT_ARRAYS, .count = count, .refusal = refusal}, transfer};

    RUN(transfer.side, start_step, &launch);
    return launch.op;
}
