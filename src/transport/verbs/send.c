/*
 * The stream. It goes as SENDs, each of which takes a credit for one of the
 * peer's receives and returns, as immediate data, the credits owed to the peer.
 */
#include "transport/parts.h"
#include "transport/verbs/verbs.h"

#include <endian.h>

/* Entries that data leaves free, for a flush and for returning credit. */
#define RESERVE_FROM_DATA 2

static struct ibv_send_wr *prepare_send(struct verbs_channel *verbs, enum work_kind kind,
                                        size_t size)
{
    struct ibv_send_wr *request = verbs_prepare(
        verbs, IBV_WR_SEND_WITH_IMM, kind == WORK_BUFFER ? verbs_packets_for(verbs, size) : 1,
        (struct work){(uint8_t)kind, .size = (uint32_t)size});

    request->imm_data = htobe32(verbs->owed);
    verbs->owed = 0;
    return request;
}

static void set_part(struct ibv_send_wr *request, const void *address, size_t size, uint32_t key)
{
    request->num_sge = 1;
    *request->sg_list = (struct ibv_sge){(uintptr_t)address, (uint32_t)size, key};
}

/* Returns how many of the bytes it took: none if the ring has too little room. */
static size_t send_buffered(struct verbs_channel *verbs, struct parts_reader *reader, size_t size)
{
    struct verbs_sends *sends = &verbs->sends;
    uint64_t offset = sends->ring_taken % verbs->shape.ring_bytes;
    uint8_t *buffer = verbs_ring(verbs) + offset;

    size = min_u64(size, min_u64(verbs->remote.receive_bytes, verbs->shape.ring_bytes - offset));
    if (sends->ring_taken + size - sends->ring_returned > verbs->shape.ring_bytes)
        return 0;
    sends->ring_taken += size;
    parts_read(reader, buffer, size);
    set_part(prepare_send(verbs, WORK_BUFFER, size), buffer, size, verbs->buffers_key->lkey);
    verbs->credits--;
    return size;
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

    for (size_t run = 1; run > 0 && written < size && can_send(verbs); written += run)
        run = send_buffered(verbs, &reader, size - written);
    verbs_commit(&verbs->channel);
    /* After a refused post some of it may have left, so it all counts; the next lane replays it. */
    verbs->wants_room |= written < size;
    return written;
}

HOT_PATH size_t verbs_write(struct channel *channel, const struct iovec *parts, size_t count)
{
    struct verbs_channel *verbs = verbs_of(channel);
    size_t size = parts->iov_len;

    if (UNLIKELY(count != 1 || size == 0 || size > verbs->shape.inline_bytes || !can_send(verbs)))
        return write_buffered(verbs, parts, count);
    struct ibv_send_wr *request = prepare_send(verbs, WORK_PLAIN, size);
    request->send_flags |= IBV_SEND_INLINE;
    set_part(request, parts->iov_base, size, 0);
    verbs->credits--;
    verbs_commit(channel);
    return size;
}

/* Each such message returns at least half of all credits, so only two can be under way. */
void verbs_return_credit(struct verbs_channel *verbs)
{
    if (2 * verbs->owed < verbs->shape.receives - VERBS_SPARE_RECEIVES ||
        !verbs_has_room(verbs, verbs->sends.has_writes))
        return;
    prepare_send(verbs, WORK_PLAIN, 0);
    verbs_commit(&verbs->channel);
}

/* The peer's NIC answers a marker even if its process is frozen; ours gives up if nothing does. */
bool verbs_probe(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);

    if (verbs_has_room(verbs, verbs_reserve_from_requests(verbs)))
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
