/* Turning a visit's blocks into a grant or into reads. */
#include "cache/client.h"

#include <stdlib.h>

uint64_t block_room(const qs_block *block)
{
    uint64_t room = 0;

    for (size_t i = 0; i < block->range_count; i++)
        room += block->ranges[i].size;
    return room;
}

static size_t count_ranges(const struct job *job, const struct pin *pin)
{
    size_t count = 0;

    for (size_t i = 0; i < pin->count; i++)
        count += job->blocks[pin->indexes[i]].range_count;
    return count;
}

qs_status transfer_offer(const struct job *job, const struct pin *pin, const qs_op_options *part,
                         uint8_t *grant)
{
    qs_worker *worker = job->cache->worker;
    qs_range *ranges = malloc((count_ranges(job, pin) + 1) * sizeof(*ranges));
    size_t count = 0;
    qs_op op;

    if (!ranges)
        return fail_with(QS_NO_RESOURCES);
    for (size_t i = 0; i < pin->count; i++) {
        const qs_block *block = &job->blocks[pin->indexes[i]];

        memcpy(ranges + count, block->ranges, block->range_count * sizeof(*ranges));
        count += block->range_count;
    }
    qs_status status = qs_grant(worker, pin->peer, ranges, count, QS_ACCESS_READ, part, &op);
    free(ranges);
    return status == QS_OK ? qs_grant_export(worker, op, grant) : status;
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

qs_status transfer_read(const struct job *job, const struct pin *pin, const qs_op_options *part,
                        unsigned *read_count)
{
    qs_piece *pieces =
        malloc((min_u64(count_ranges(job, pin), QS_MAX_RANGES) + 1) * sizeof(*pieces));
    qs_status status = pieces ? QS_OK : fail_with(QS_NO_RESOURCES);
    qs_remote remote = pin->remote;
    uint64_t offset = 0;

    remote.expires_ns = QS_FOREVER; /* Only the node knows which renewals have reached it. */
    for (size_t next = 0; next < pin->count && status == QS_OK; ++*read_count) {
        size_t count = 0;

        for (; next < pin->count; next++) {
            const qs_block *block = &job->blocks[pin->indexes[next]];
            uint64_t size =
                answer_status(pin->answer, next) == QS_OK ? answer_size(pin->answer, next) : 0;

            if (count + block->range_count > QS_MAX_RANGES)
                break;
            if (size <= block_room(block))
                count += add_pieces(block, (qs_piece){&remote, offset, NULL, size}, pieces + count);
            offset += size;
        }
        status = qs_readv(job->cache->worker, pin->peer, pieces, count, part, NULL);
    }
    free(pieces);
    return status;
}
