/* Making a direct read or write of a slice: from its pieces to the peer's addresses, and to ours.
 */
#include "access/private.h"

#define COLD_BYTES (32 * MIB)
#define COLD_PUBLIC_BYTES MIB

/* Returns false if only some of the piece had room, or has the request's key. */
static bool add_remote(const struct imported_key *imported, struct piece piece,
                       struct request *request)
{
    const struct remote_range *range = import_range_at(imported, piece.offset);

    if (request->remote.count == 0)
        request->key = range->key;
    for (uint64_t skip = piece.offset - range->offset; piece.size > 0; range++, skip = 0) {
        const struct shape *shape =
            imported->shapes ? &imported->shapes[range - imported->ranges] : &shape_of_bytes;
        uint64_t taken = min_u64(piece.size, range->size - skip);

        if (range->key != request->key ||
            !parts_add_paged(&request->remote, (struct paged_bytes){range->address, shape}, skip,
                             taken))
            return false;
        piece.size -= taken;
    }
    return true;
}

/* The keys, not the holder's copy of the grant, say what is allowed: some devices do not check. */
static qs_status list_remote(const struct op *op, struct piece run,
                             const struct imported_key *imported, struct request *request)
{
    struct piece_list list;

    if (!(imported->access & (request->write ? QS_ACCESS_WRITE : QS_ACCESS_READ)))
        return QS_DENIED;
    pieces_list(op, run, (uint32_t)request->remote.capacity, &list);
    for (const struct piece *piece = list.items; piece < list.items + list.count; piece++) {
        if (!span_fits(piece->offset, piece->size, imported->size))
            return QS_OUT_OF_RANGE;
        if (!add_remote(imported, *piece, request))
            break;
    }
    return QS_OK;
}

static void list_local(const struct op *op, const struct slice *slice, bool has_nic,
                       struct request *request)
{
    uint64_t size = request->remote.size;

    if (slice_staged(slice)) {
        request->region = slice->staging->stage->extent.region;
        parts_add(&request->local, (char *)slice_staged(slice), size);
        return;
    }
    request->region = segment_region(op_segment_at(op, slice->offset));
    op_list_parts(op, slice->offset, has_nic ? op_bytes_in_region(op, slice->offset, size) : size,
                  &request->local);
}

/* What goes into public memory is there for peers to read later, and not for this thread now. */
static bool is_cold(struct op *op, const struct region *region)
{
    return transfer_of(op)->total >= (region && region->is_public ? COLD_PUBLIC_BYTES : COLD_BYTES);
}

enum post_result request_post(struct op *op, struct slice *slice, struct lane *lane,
                              const struct imported_key *imported, qs_status *reason)
{
    const struct transport *transport = lane->transport;
    struct iovec local[CHANNEL_MAX_PARTS];
    struct iovec remote[CHANNEL_MAX_PARTS];
    struct request request = {.token = slice->slot.handle,
                              .local = {local, transport->request_parts},
                              .remote = {remote, transport->has_nic ? 1 : transport->request_parts},
                              .write = slice->is_write};

    *reason = list_remote(op, (struct piece){slice->offset, slice->size}, imported, &request);
    if (*reason != QS_OK)
        return POST_REFUSED;
    list_local(op, slice, transport->has_nic, &request);
    request.is_cold = is_cold(op, request.region);
    parts_trim(&request.remote, request.local.size);
    request.size = (uint32_t)request.local.size;
    if (slice->is_write)
        slice->number = transport->next_packet(lane->channel);

    enum post_result result = transport->post(lane->channel, &request, reason);
    if (result == POST_DONE)
        budget_spend(op->worker, CHORE_SERVE,
                     request.size + (request.local.count + request.remote.count) * PART_COST_BYTES);
    if (result == POST_DONE || result == POST_PENDING)
        slice->size = request.size;
    return result;
}
