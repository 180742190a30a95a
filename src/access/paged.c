/* Paged transfers: their checks, their place in the owner's arrays, and which arrays are whole. */
#include "access/private.h"
#include "base/pages.h"

static qs_status check_offsets(const qs_pages *pages, uint64_t row_bytes, uint64_t grant_size,
                               bool is_written)
{
    for (size_t i = 0; i < pages->count; i++) {
        if (!span_fits(pages->remote_offsets[i], row_bytes, grant_size))
            return FAIL(QS_OUT_OF_RANGE,
                        "%llu bytes at offset %llu reach past the grant's %llu; check both",
                        (unsigned long long)row_bytes, (unsigned long long)pages->remote_offsets[i],
                        (unsigned long long)grant_size);
    }
    return is_written ? offsets_check_distinct(pages->remote_offsets, pages->count, row_bytes)
                      : QS_OK;
}

static qs_status check(const qs_pages *pages, bool is_write, uint64_t grant_size)
{
    uint64_t row_bytes = 0;
    qs_status status = pages_check(pages, !is_write, &row_bytes);

    if (status != QS_OK || pages->count == 0)
        return status;
    if (!pages->remote_indexes == !pages->remote_offsets)
        return FAIL(QS_INVALID,
                    "the owner's pages need remote_indexes or remote_offsets; give one of the two");
    if (pages->remote_offsets)
        return check_offsets(pages, row_bytes, grant_size, is_write);
    return is_write
               ? indexes_check_distinct(pages->remote_indexes, pages->count, "the owner's page")
               : QS_OK;
}

static void fill(struct paged *paged, const qs_pages *pages)
{
    uint64_t row_bytes = 0;

    *paged = (struct paged){(uint32_t)pages->array_count, (uint32_t)pages->count,
                            .has_offsets = pages->remote_offsets != NULL,
                            .is_placed = pages->remote_offsets != NULL};
    for (size_t i = 0; i < pages->array_count; row_bytes += pages->arrays[i++].page_bytes) {
        paged->arrays[i] =
            (struct paged_array){row_bytes, pages->count * pages->arrays[i].page_bytes};
        list_init(&paged->arrays[i].waiters);
    }
    if (paged->has_offsets) {
        copy_bytes(paged_list(paged), pages->remote_offsets, pages->count * sizeof(uint64_t));
    } else {
        copy_bytes(paged_list(paged), pages->remote_indexes, pages->count * sizeof(uint32_t));
        paged->pages_needed = indexes_pages_needed(pages->remote_indexes, pages->count);
    }
}

qs_status paged_prepare(struct op *op, const qs_pages *given, uint64_t grant_size)
{
    qs_pages pages;
    qs_status status =
        given ? sized_read(&pages, sizeof(pages), given, "qs_pages") : fail_null("the pages");

    if (status == QS_OK)
        status = check(&pages, op->completion.kind == QS_EVENT_WRITE, grant_size);
    if (status == QS_OK)
        status = op_set_pages(
            op, &pages,
            sizeof(struct paged) + pages.array_count * sizeof(struct paged_array) +
                pages.count * (pages.remote_offsets ? sizeof(uint64_t) : sizeof(uint32_t)));
    if (status != QS_OK)
        return status;
    fill(paged_of(op), &pages);
    op->flags |= OP_PAGED;
    op->extra.arrays = pages.count == 0 ? pages.array_count : 0;
    return QS_OK;
}

static qs_status place_array(struct op *op, uint32_t number, const uint8_t *entry, uint64_t *start,
                             struct failure *failure)
{
    struct paged *paged = paged_of(op);
    unsigned long long page_bytes = op_bytes(op)->segments[number].shape->page_bytes;
    unsigned long long size = wire_load(entry);
    unsigned long long theirs = wire_load(entry + 8);

    if (theirs != 1 && theirs != page_bytes)
        return FAIL_INTO(
            failure, QS_INVALID,
            "array %u has pages of %llu bytes here, and of %llu at its owner; check their shapes",
            number, page_bytes, theirs);
    if (size % page_bytes != 0 || size > QS_MAX_SIZE)
        return FAIL_INTO(failure, QS_INVALID,
                         "the owner's array %u has %llu bytes, which are not whole pages of %llu; "
                         "check their shapes",
                         number, size, page_bytes);
    if (size / page_bytes < paged->pages_needed)
        return FAIL_INTO(failure, QS_OUT_OF_RANGE,
                         "the owner's array %u has %llu pages, and so no page %llu; check both",
                         number, size / page_bytes, (unsigned long long)paged->pages_needed - 1);
    paged->arrays[number].start = *start;
    *start += size;
    return QS_OK;
}

static qs_status place_arrays(struct op *op, const struct layout *layout, struct failure *failure)
{
    uint32_t count = paged_of(op)->array_count;
    qs_status status = QS_OK;
    uint64_t start = 0;

    if (layout->status != QS_OK)
        return FAIL_INTO(failure, layout->status, "%s", qs_status_text(layout->status));
    if (layout->count != count)
        return FAIL_INTO(failure, QS_INVALID,
                         "there are %u arrays here, and the owner granted %llu that have pages; "
                         "name the same number",
                         count, (unsigned long long)layout->count);
    for (uint32_t i = 0; i < count && status == QS_OK; i++)
        status =
            place_array(op, i, layout->entries + (size_t)i * WIRE_ARRAY_BYTES, &start, failure);
    return status;
}

bool paged_place(struct op *op)
{
    struct lane *primary = op_peer(op)->primary;
    const struct layout *layout =
        primary ? layout_find(primary, &transfer_of(op)->target.token) : NULL;
    struct failure failure;

    if (!layout)
        return false;
    paged_of(op)->is_placed = place_arrays(op, layout, &failure) == QS_OK;
    if (!paged_of(op)->is_placed)
        op_fail(op, &failure);
    return true;
}

static void answer(struct op *waiter, const struct op *transfer, qs_status status)
{
    waiter->extra.arrays = transfer->extra.arrays;
    op_end_with_text(waiter, status, transfer->detail);
}

static void answer_all(struct list *waiters, const struct op *transfer, qs_status status)
{
    LIST_DRAIN (waiter, waiters, struct op, completion.link)
        answer(waiter, transfer, status);
}

void paged_advance(struct op *op, uint64_t offset, uint64_t size)
{
    struct paged *paged = paged_of(op);

    for (const struct segment *array = op_segment_at(op, offset); size > 0; array++) {
        uint64_t taken = min_u64(size, array->offset + array->size - offset);

        paged->arrays[array - op_bytes(op)->segments].left -= taken;
        offset += taken;
        size -= taken;
    }
    if (paged->arrays[op->extra.arrays].left > 0)
        return;
    op_flush_nic_writes(op);
    while (op->state == OP_RUNNING && op->extra.arrays < paged->array_count &&
           paged->arrays[op->extra.arrays].left == 0)
        answer_all(&paged->arrays[op->extra.arrays++].waiters, op, QS_OK);
}

void paged_finish(struct op *op)
{
    for (uint64_t i = op->extra.arrays; i < paged_of(op)->array_count; i++)
        answer_all(&paged_of(op)->arrays[i].waiters, op, op->status);
}

static qs_status find_transfer(qs_worker *worker, qs_op handle, size_t count, struct op **found)
{
    qs_status status = op_find(worker, handle, found);

    if (status != QS_OK)
        return status;
    const struct op *op = *found;
    if (!(op->flags & OP_PAGED) || op->completion.kind == QS_EVENT_ARRAYS)
        return FAIL(
            QS_INVALID,
            "that is not a paged transfer; pass a handle from qs_read_pages() or qs_write_pages()");
    if (op->state == OP_DONE ? op->status == QS_OK && count > op->extra.arrays
                             : count > paged_of(op)->array_count)
        return FAIL(QS_OUT_OF_RANGE, "the transfer has fewer than %zu arrays; check the count",
                    count);
    return QS_OK;
}

qs_status qs_await_arrays(qs_worker *worker, qs_op transfer, size_t count,
                          const qs_op_options *options, qs_op *op)
{
    qs_op_options room;
    struct op *awaited = NULL;
    struct op *waiter = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK)
        status = find_transfer(worker, transfer, count, &awaited);
    if (status == QS_OK)
        status = op_new(worker, QS_EVENT_ARRAYS, options, &waiter);
    if (status != QS_OK)
        return status;
    op_start(waiter, op);
    waiter->flags |= OP_PAGED;
    waiter->peer_handle = awaited->peer_handle;
    waiter->extra.arrays = awaited->extra.arrays;
    waiter->timeout_ns = waiter->timeout_ns ? waiter->timeout_ns : QS_FOREVER;
    if (count <= awaited->extra.arrays)
        answer(waiter, awaited, QS_OK);
    else if (awaited->state == OP_DONE)
        answer(waiter, awaited, awaited->status);
    else
        list_append(&paged_of(awaited)->arrays[count - 1].waiters, &waiter->completion.link);
    op_start_deadline(waiter);
    return QS_OK;
}
