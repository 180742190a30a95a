/* Direct reads and writes, as work for the send queue. */
#include "transport/verbs/verbs.h"

/* A run of requests ends at this size, so that the next run is on its way when it completes. */
#define RUN_BYTES (128 * KIB)

/* Finds the request a place in the channel's stage, which is a ring. */
static enum post_result take_stage(struct verbs_channel *verbs, const struct request *request,
                                   struct work *work)
{
    if (!verbs->stage)
        verbs->stage = verbs_stage_take(verbs->device);
    struct verbs_stage *stage = verbs->stage;
    if (!stage)
        return POST_UNAVAILABLE;
    uint64_t start = stage->taken;
    if (start % stage->size + request->size > stage->size)
        start += stage->size - start % stage->size;
    if (start + request->size - stage->returned > stage->size)
        return POST_FULL;
    work->staged = stage->bytes + start % stage->size;
    work->stage_end = stage->taken = start + request->size;
    if (request->write)
        memcpy(work->staged, request->local.items->iov_base, request->size);
    else
        work->copy_to = request->local.items->iov_base;
    return POST_PENDING;
}

static bool checks(const struct verbs_channel *verbs, const struct request *request)
{
    return UNLIKELY(verbs->device->can.checks_reads) && !request->write;
}

/* Lists the request's first local parts, lowers its size to theirs, and returns their count. */
static int list_pieces(struct request *request, uint32_t key, unsigned most, struct ibv_sge *pieces)
{
    size_t count = min_u64(request->local.count, most);

    request->size = 0;
    assert(count > 0);
    for (size_t i = 0; i < count; i++) {
        const struct iovec *part = &request->local.items[i];

        pieces[i] = (struct ibv_sge){(uintptr_t)part->iov_base, (uint32_t)part->iov_len, key};
        request->size += pieces[i].length;
    }
    return (int)count;
}

/* The part of a request that one work request does. */
struct run_of_request {
    char *local; /* Where its first piece is. */
    uint64_t remote;
    uint32_t size;
};

static void prepare_access(struct verbs_channel *verbs, const struct request *request,
                           struct run_of_request run, const struct ibv_sge *pieces, int count,
                           struct work work)
{
    verbs->sends.has_writes |= request->write;
    struct ibv_send_wr *posted =
        verbs_prepare(verbs, request->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                      verbs_packets_for(verbs, run.size), work);

    posted->num_sge = count;
    memcpy(posted->sg_list, pieces, (size_t)count * sizeof(*pieces));
    posted->wr.rdma.remote_addr = run.remote;
    posted->wr.rdma.rkey = (uint32_t)request->key;
    if (checks(verbs, request))
        verbs_tail_add(verbs, posted, run.local);
}

/* For a read of one piece whose tail would cross two packets. It leaves the rest in the run. */
static void prepare_front(struct verbs_channel *verbs, const struct request *request,
                          struct run_of_request *rest, struct ibv_sge *piece, uint32_t size)
{
    prepare_access(verbs, request, (struct run_of_request){rest->local, rest->remote, size},
                   &(struct ibv_sge){piece->addr, size, piece->lkey}, 1,
                   (struct work){.kind = WORK_REQUEST, .has_more = true, .token = request->token});
    *rest = (struct run_of_request){rest->local + size, rest->remote + size, rest->size - size};
    *piece = (struct ibv_sge){piece->addr + size, rest->size, piece->lkey};
}

static void prepare_request(struct verbs_channel *verbs, const struct request *request,
                            struct ibv_sge *pieces, int count, struct work work)
{
    struct verbs_sends *sends = &verbs->sends;
    struct run_of_request run = {work.staged ? work.staged : request->local.items->iov_base,
                                 (uintptr_t)request->remote.items->iov_base, request->size};
    uint32_t front_size = checks(verbs, request) ? verbs_tail_split(run.size) : 0;

    if (work.staged)
        *pieces = (struct ibv_sge){(uintptr_t)work.staged, run.size, verbs->stage->key->lkey};
    sends->unsignalled_request_bytes += run.size;
    if (UNLIKELY(front_size > 0))
        prepare_front(verbs, request, &run, pieces, front_size);
    prepare_access(verbs, request, run, pieces, count, work);

    if (sends->unsignalled_request_bytes >= RUN_BYTES ||
        sends->unsignalled >= verbs->shape.signal_every)
        verbs_end_run(verbs);
}

enum post_result verbs_post(struct channel *channel, struct request *request, qs_status *reason)
{
    struct verbs_channel *verbs = verbs_of(channel);
    struct ibv_mr *key = verbs_region_key(verbs->device, request->region);
    unsigned most = request->write
                        ? verbs->shape.pieces
                        : (unsigned)min_u64(verbs->shape.pieces, verbs->device->can.read_pieces);
    struct ibv_sge pieces[VERBS_MAX_PIECES];
    enum post_result result = POST_FULL;

    *reason = QS_OK;
    if (request->write && request->key & VERBS_KEY_NO_WRITES)
        return POST_UNAVAILABLE;
    int count = list_pieces(request, key ? key->lkey : 0, key ? most : 1, pieces);
    struct work work = {.kind = WORK_REQUEST, .size = request->size, .token = request->token};
    if (verbs_has_room(verbs, verbs_reserve_from_requests(verbs)))
        result = key ? POST_PENDING : take_stage(verbs, request, &work);
    verbs->wants_room |= result == POST_FULL;
    if (result == POST_PENDING)
        prepare_request(verbs, request, pieces, count, work);
    return result;
}

/* A device whose reads must be checked has the CPU store their last bytes. */
bool verbs_reaches(struct channel *channel, struct region *region)
{
    struct verbs_device *device = verbs_of(channel)->device;

    return !device->can.checks_reads && verbs_region_key(device, region);
}

/* The reads that it speaks for have completed, so it needs no fence, which would stall the queue.
 */
bool verbs_read_guard(struct channel *channel, uint64_t token, const struct guard *guard)
{
    struct verbs_channel *verbs = verbs_of(channel);

    if (!verbs_has_room(verbs, verbs_reserve_from_requests(verbs) - 1)) {
        verbs->wants_room = true;
        return false;
    }
    struct ibv_send_wr *read =
        verbs_prepare(verbs, IBV_WR_RDMA_READ, 1,
                      (struct work){WORK_GUARD, .token = token, .guard_value = guard->value});
    uint8_t *word = verbs_tail_of(verbs, read->wr_id);

    wire_store(word, 0);
    read->num_sge = 1;
    *read->sg_list = (struct ibv_sge){(uintptr_t)word, VERBS_TAIL_BYTES, verbs->buffers_key->lkey};
    read->wr.rdma.remote_addr = guard->address;
    read->wr.rdma.rkey = (uint32_t)guard->key;
    verbs_end_run(verbs);
    return true;
}
