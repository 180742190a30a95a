/* Turning a node request's blocks into a grant or into reads. */
#include "base/pages.h"
#include "base/sized.h"
#include "services/cache/client/client.h"

#include <stdlib.h>

qs_status transfer_take_pages(struct batch *batch, const qs_pages *given)
{
    qs_pages *pages = &batch->pages;
    qs_status status = sized_read(pages, sizeof(*pages), given, "qs_pages");

    if (status != QS_OK)
        return status;
    if (pages->count != batch->count || pages->remote_indexes || pages->remote_offsets)
        return FAIL(QS_INVALID,
                    "there are %zu pages for %zu blocks; give one for each, and no remote list",
                    pages->count, batch->count);
    status = pages_check(pages, batch->kind == BATCH_FETCH, &batch->row_bytes);
    for (size_t i = 0; status == QS_OK && i < pages->array_count; i++)
        batch->row_ranges += pages->arrays[i].page_bytes / array_shape(&pages->arrays[i]).run_bytes;
    if (status == QS_OK && batch->row_ranges > QS_MAX_RANGES)
        return FAIL(QS_TOO_BIG,
                    "a block has %zu runs in all, and may have %d; make its pages contiguous",
                    batch->row_ranges, QS_MAX_RANGES);
    return status;
}

uint64_t block_room(const struct batch *batch, size_t index)
{
    const qs_block *block = &batch->blocks[index];
    uint64_t room = 0;

    if (batch->pages.arrays)
        return batch->row_bytes;
    for (size_t i = 0; i < block->range_count; i++)
        room += block->ranges[i].size;
    return room;
}

size_t block_range_count(const struct batch *batch, size_t index)
{
    return batch->pages.arrays ? batch->row_ranges : batch->blocks[index].range_count;
}

/* There is room for block_range_count() of them. */
static void list_ranges(const struct batch *batch, size_t index, qs_range *ranges)
{
    const qs_pages *pages = &batch->pages;

    if (!pages->arrays) {
        copy_bytes(ranges, batch->blocks[index].ranges,
                   batch->blocks[index].range_count * sizeof(*ranges));
        return;
    }
    for (const qs_array *array = pages->arrays; array < pages->arrays + pages->array_count;
         array++) {
        const struct shape shape = array_shape(array);
        char *page = (char *)array->address + pages->indexes[index] * shape.stride;

        for (uint64_t run = 0; run < shape.page_bytes / shape.run_bytes; run++)
            *ranges++ = (qs_range){page + shape_run_start(&shape, run), shape.run_bytes};
    }
}

qs_status transfer_offer(const struct batch *batch, const struct shard *shard,
                         const qs_op_options *part, uint8_t *grant, struct failure *failure)
{
    qs_worker *worker = batch->cache->worker;
    size_t count = 0;
    qs_op op;

    for (size_t i = 0; i < shard->count; i++)
        count += block_range_count(batch, shard->indexes[i]);
    qs_range *ranges = malloc((count + 1) * sizeof(*ranges));
    if (!ranges)
        return out_of_memory(failure);
    for (size_t i = 0, next = 0; i < shard->count;
         next += block_range_count(batch, shard->indexes[i++]))
        list_ranges(batch, shard->indexes[i], ranges + next);
    qs_status status = qs_grant(worker, shard->peer, ranges, count, QS_ACCESS_READ, part, &op);
    free(ranges);
    return keep_refusal(failure, status == QS_OK ? qs_grant_export(worker, op, grant) : status);
}

/* The reads of one shard, as they are being started. */
struct reading {
    const struct batch *batch;
    const struct shard *shard;
    const qs_op_options *part;
    qs_remote remote;
    unsigned count;
};

/* Its size in the lease's grant. */
static uint64_t leased_size(const struct shard *shard, size_t number)
{
    return answer_status(shard->answer, number) == QS_OK ? answer_size(shard->answer, number) : 0;
}

/* Reads the blocks that fill their pages exactly. */
static qs_status read_rows(struct reading *reading, struct failure *failure)
{
    const struct shard *shard = reading->shard;
    const struct batch *batch = reading->batch;
    uint64_t *offsets = malloc((shard->count + 1) * (sizeof(uint64_t) + sizeof(uint32_t)));
    qs_pages pages = QS_PAGES(.arrays = batch->pages.arrays,
                              .array_count = batch->pages.array_count, .remote_offsets = offsets);
    uint64_t offset = 0;

    if (!offsets)
        return out_of_memory(failure);
    uint32_t *indexes = (uint32_t *)(offsets + shard->count);
    for (size_t i = 0; i < shard->count; offset += leased_size(shard, i++)) {
        offsets[pages.count] = offset;
        indexes[pages.count] = batch->pages.indexes[shard->indexes[i]];
        pages.count += leased_size(shard, i) == batch->row_bytes;
    }
    pages.indexes = indexes;
    reading->count++;
    qs_status status = qs_read_pages(batch->cache->worker, shard->peer, &reading->remote, &pages,
                                     reading->part, NULL);
    free(offsets);
    return keep_refusal(failure, status);
}

/* How many ranges of the block are read piece by piece. */
static size_t pieces_wanted(const struct reading *reading, size_t number)
{
    const struct batch *batch = reading->batch;
    size_t index = reading->shard->indexes[number];
    uint64_t size = leased_size(reading->shard, number);

    return size > 0 && size <= block_room(batch, index) && size != batch->row_bytes
               ? block_range_count(batch, index)
               : 0;
}

static size_t add_pieces(const qs_range *range, qs_piece whole, qs_piece *pieces)
{
    size_t count = 0;

    for (; whole.size > 0; range++) {
        pieces[count] = (qs_piece){whole.remote, whole.offset, range->address,
                                   min_u64(range->size, whole.size)};
        whole.offset += pieces[count].size;
        whole.size -= pieces[count++].size;
    }
    return count;
}

/* Reads the other blocks that fit, with room for this many pieces at a time. */
static qs_status read_pieces(struct reading *reading, size_t room, struct failure *failure)
{
    const struct shard *shard = reading->shard;
    qs_piece *pieces = calloc(room + 1, sizeof(qs_piece) + sizeof(qs_range));
    qs_status status = QS_OK;
    uint64_t offset = 0;

    if (!pieces)
        return out_of_memory(failure);
    qs_range *ranges = (qs_range *)(pieces + room);
    for (size_t next = 0; next < shard->count && status == QS_OK; reading->count++) {
        size_t count = 0;

        for (; next < shard->count && count + pieces_wanted(reading, next) <= room;
             offset += leased_size(shard, next++)) {
            if (pieces_wanted(reading, next) == 0)
                continue;
            list_ranges(reading->batch, shard->indexes[next], ranges);
            count += add_pieces(
                ranges, (qs_piece){&reading->remote, offset, NULL, leased_size(shard, next)},
                pieces + count);
        }
        status = qs_readv(reading->batch->cache->worker, shard->peer, pieces, count, reading->part,
                          NULL);
    }
    free(pieces);
    return keep_refusal(failure, status);
}

qs_status transfer_read(const struct batch *batch, const struct shard *shard,
                        const qs_op_options *part, unsigned *read_count, struct failure *failure)
{
    struct reading reading = {batch, shard, part, shard->remote};
    size_t piece_count = 0;

    /* Only the node knows which renewals have reached it. */
    reading.remote.expires_ns = QS_FOREVER;
    for (size_t i = 0; i < shard->count; i++)
        piece_count += pieces_wanted(&reading, i);
    qs_status status = batch->pages.arrays ? read_rows(&reading, failure) : QS_OK;
    if (status == QS_OK && (piece_count > 0 || reading.count == 0))
        status = read_pieces(&reading, min_u64(piece_count, QS_MAX_RANGES), failure);
    *read_count += reading.count;
    return status;
}
