/*
 * Work for the send queue. The stream goes as SENDs, each of which takes a credit for one of the
 * peer's receives and returns, as immediate data, the credits owed to the peer.
 */
#include "transport/parts.h"
#include "transport/verbs/verbs.h"

#include <endian.h>

/* Entries that each kind of work leaves free, so that it cannot starve what matters more. */
#define RESERVE_FROM_DATA 2
#define RESERVE_FROM_REQUESTS 10

static struct ibv_send_wr *prepare_send(struct verbs_channel *verbs, enum work_kind kind,
                                        uint32_t packets)
{
    struct ibv_send_wr *request =
        verbs_prepare(verbs, IBV_WR_SEND_WITH_IMM, packets, (struct work){(uint8_t)kind});

    request->imm_data = htobe32(verbs->owed);
    verbs->owed = 0;
    return request;
}

static void set_part(struct ibv_send_wr *request, const void *address, size_t size, uint32_t key)
{
    request->num_sge = 1;
    *request->sg_list = (struct ibv_sge){(uintptr_t)address, (uint32_t)size, key};
}

static void send_buffered(struct verbs_channel *verbs, struct parts_reader *reader, size_t size)
{
    size_t index = verbs->depth + verbs->sends.buffers_taken++ % VERBS_SEND_BUFFERS;
    uint8_t *buffer = verbs->buffers + index * VERBS_BUFFER_BYTES;

    parts_read(reader, buffer, size);
    set_part(prepare_send(verbs, WORK_BUFFER, verbs_packets_for(verbs, size)), buffer, size,
             verbs->buffers_key->lkey);
}

static bool can_send(const struct verbs_channel *verbs)
{
    return verbs->credits > 0 && verbs_has_room(verbs, RESERVE_FROM_DATA);
}

static NOINLINE size_t write_buffered(struct verbs_channel *verbs, const struct iovec *parts,
                                      size_t count)
{
    struct parts_reader reader = {parts, 0};
    size_t size = parts_size(parts, count);
    size_t written = 0;

    while (written < size && can_send(verbs) &&
           verbs->sends.buffers_taken - verbs->sends.buffers_returned < VERBS_SEND_BUFFERS) {
        size_t run = min_u64(size - written, VERBS_BUFFER_BYTES);

        send_buffered(verbs, &reader, run);
        verbs->credits--;
        written += run;
    }
    verbs_commit(&verbs->channel);
    /* After a refused post some of it may have left, so it all counts; the next lane replays it. */
    verbs->wants_room |= written < size;
    return written;
}

HOT_PATH size_t verbs_write(struct channel *channel, const struct iovec *parts, size_t count)
{
    struct verbs_channel *verbs = verbs_of(channel);
    size_t size = parts->iov_len;

    if (UNLIKELY(count != 1 || size == 0 || size > verbs->inline_bytes || !can_send(verbs)))
        return write_buffered(verbs, parts, count);
    struct ibv_send_wr *request = prepare_send(verbs, WORK_PLAIN, 1);
    request->send_flags |= IBV_SEND_INLINE;
    set_part(request, parts->iov_base, size, 0);
    verbs->credits--;
    verbs_commit(channel);
    return size;
}

/* Each such message returns at least half of all credits, so only two can be under way. */
void verbs_return_credit(struct verbs_channel *verbs)
{
    if (2 * verbs->owed < verbs->depth - VERBS_SPARE_RECEIVES || !verbs_has_room(verbs, 0))
        return;
    prepare_send(verbs, WORK_PLAIN, 1);
    verbs_commit(&verbs->channel);
}

/* The peer's NIC answers a marker even if its process is frozen; ours gives up if nothing does. */
bool verbs_probe(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);

    if (verbs_has_room(verbs, RESERVE_FROM_REQUESTS))
        verbs_post_marker(verbs);
    return false;
}

/* A completed SEND is in a receive buffer, which the peer reads before it takes in a disconnect. */
bool verbs_has_delivered(struct channel *channel)
{
    const struct verbs_channel *verbs = verbs_of(channel);

    if (verbs->sends.unsignalled > 0)
        verbs_probe(channel);
    return verbs->sends.retired == verbs->sends.prepared;
}

/* Finds the request a place in the channel's stage, which is a ring. */
static enum post_result take_stage(struct verbs_channel *verbs, const struct request *request,
                                   struct work *work)
{
    if (!verbs->stage)
        verbs->stage = verbs_stage_take(verbs->device);
    struct stage *stage = verbs->stage;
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
        memcpy(work->staged, request->local, request->size);
    else
        work->copy_to = request->local;
    return POST_PENDING;
}

static bool checks(const struct verbs_channel *verbs, const struct request *request)
{
    return UNLIKELY(verbs->device->checks_reads) && !request->write;
}

static void prepare_access(struct verbs_channel *verbs, const struct request *request,
                           uint32_t local_key, struct work work)
{
    struct ibv_send_wr *posted =
        verbs_prepare(verbs, request->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                      verbs_packets_for(verbs, request->size), work);

    set_part(posted, request->local, request->size, local_key);
    posted->wr.rdma.remote_addr = request->remote;
    posted->wr.rdma.rkey = (uint32_t)request->key;
    if (checks(verbs, request))
        verbs_tail_add(verbs, posted, request->local);
}

enum post_result verbs_post(struct channel *channel, const struct request *request,
                            qs_status *reason)
{
    struct verbs_channel *verbs = verbs_of(channel);
    struct work work = {.kind = WORK_REQUEST, .size = request->size, .token = request->token};
    struct ibv_mr *key = verbs_region_key(verbs->device, request->region);
    enum post_result result = POST_FULL;

    *reason = QS_OK;
    if (request->write && request->key & VERBS_KEY_NO_WRITES)
        return POST_UNAVAILABLE;
    if (verbs_has_room(verbs, RESERVE_FROM_REQUESTS))
        result = key ? POST_PENDING : take_stage(verbs, request, &work);
    verbs->wants_room |= result == POST_FULL;
    if (result != POST_PENDING)
        return result;
    struct request rest = *request;
    uint32_t local_key = (key ? key : verbs->stage->key)->lkey;
    rest.local = key ? request->local : work.staged;
    uint32_t split = checks(verbs, request) ? verbs_tail_split(request->size) : 0;
    if (UNLIKELY(split > 0)) {
        rest.size = split;
        prepare_access(
            verbs, &rest, local_key,
            (struct work){.kind = WORK_REQUEST, .has_more = true, .token = request->token});
        rest.local += split;
        rest.remote += split;
        rest.size = request->size - split;
    }
    prepare_access(verbs, &rest, local_key, work);
    return POST_PENDING;
}
