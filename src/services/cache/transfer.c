/* Turning a node request's blocks into a grant or into reads. */
#include "services/cache/client.h"

#include <stdlib.h>

uint64_t block_room(const qs_block *block)
{
    uint64_t room = 0;

    for (size_t i = 0; i < block->range_count; i++)
        room += block->ranges[i].size;
    return room;
}

static size_t count_ranges(const struct batch *batch, const struct shard *shard)
{
    size_t count = 0;

    for (size_t i = 0; i < shard->count; i++)
        count += batch->blocks[shard->indexes[i]].range_count;
    return count;
}

qs_status transfer_offer(const struct batch *batch, const struct shard *shard,
                         const qs_op_options *part, uint8_t *grant, struct failure *failure)
{
    qs_worker *worker = batch->cache->worker;
    qs_range *ranges = malloc((count_ranges(batch, shard) + 1) * sizeof(*ranges));
    size_t count = 0;
    qs_op op;

    if (!ranges)
        return out_of_memory(failure);
    for (size_t i = 0; i < shard->count; i++) {
        const qs_block *block = &batch->blocks[shard->indexes[i]];

        memcpy(ranges + count, block->ranges, block->range_count * sizeof(*ranges));
        count += block->range_count;
    }
    qs_status status = qs_grant(worker, shard->peer, ranges, count, QS_ACCESS_READ, part, &op);
    free(ranges);
    return keep_refusal(failure, status == QS_OK ? qs_grant_export(worker, op, grant) : status);
}

static size_t add_pieces(const qs_block *block, qs_piece whole, qs_piece *pieces)
{
    size_t count = 0;

    for (const qs_range *range = block->ranges; whole.size > 0; range++) {
        pieces[count] = (qs_piece){whole.remote, whole.offset, range->address,
                                   min_u64(range->size, whole.size)};
        whole.offset += pieces[count].size;
        whole.size -= pieces[count++].size;
    }
    return count;
}

qs_status transfer_read(const struct batch *batch, const struct shard *shard,
                        const qs_op_options *part, unsigned *read_count, struct failure *failure)
{
    qs_piece *pieces =
        malloc((min_u64(count_ranges(batch, shard), QS_MAX_RANGES) + 1) * sizeof(*pieces));
    qs_status status = pieces ? QS_OK : out_of_memory(failure);
    qs_remote remote = shard->remote;
    uint64_t offset = 0;

    remote.expires_ns = QS_FOREVER; /* Only the node knows which renewals have reached it. */
    for (size_t next = 0; next < shard->count && status == QS_OK; ++*read_count) {
        size_t count = 0;

        for (; next < shard->count; next++) {
            const qs_block *block = &batch->blocks[shard->indexes[next]];
            uint64_t size =
                answer_status(shard->answer, next) == QS_OK ? answer_size(shard->answer, next) : 0;

            if (count + block->range_count > QS_MAX_RANGES)
                break;
            if (size <= block_room(block))
                count += add_pieces(block, (qs_piece){&remote, offset, NULL, size}, pieces + count);
            offset += size;
        }
        status = keep_refusal(
            failure, qs_readv(batch->cache->worker, shard->peer, pieces, count, part, NULL));
    }
    free(pieces);
    return status;
}
