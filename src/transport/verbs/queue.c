/* A channel's queues: chaining work onto them, and taking completions off. */
#include "transport/verbs/verbs.h"

#include <endian.h>

#define COMPLETIONS_PER_POLL 16
/* A ring never has more than this part of it waiting for a signal. */
#define SIGNALS_IN_RING 4
#define RECEIVE_ID (UINT64_C(1) << 63)

bool verbs_has_room(const struct verbs_channel *verbs, unsigned reserve)
{
    /* Stopping posts up to two markers: one to linger and one to flush. */
    return verbs->state == VERBS_OPEN &&
           verbs->sends.prepared - verbs->sends.retired + reserve + 2 < verbs->shape.depth;
}

/* Some devices allocate windows that they cannot bind. The next channel does without. */
static COLD void stop_using_windows(struct verbs_channel *verbs)
{
    if (verbs->device->can.windows)
        worker_log(verbs->channel.worker, QS_LOG_WARNING,
                   "%s would not bind a memory window, so each key is now a registration",
                   ibv_get_device_name(verbs->device->context->device));
    verbs->device->can.windows = false;
}

static void post_chain(struct verbs_channel *verbs)
{
    struct verbs_sends *sends = &verbs->sends;
    struct ibv_send_wr *refused = sends->chain;

    sends->chain[sends->chained - 1].next = NULL;
    sends->chained = 0;
    /* After a refusal, later work must not overtake what was dropped. */
    if (LIKELY(!sends->post_failed || verbs->state == VERBS_FLUSHING) &&
        LIKELY(ibv_post_send(verbs->queue_pair, sends->chain, &refused) == 0))
        return;
    if (!sends->post_failed && refused->opcode == IBV_WR_BIND_MW)
        stop_using_windows(verbs);
    verbs_packets_drop(verbs, refused->wr_id);
    /* The caller is in the middle of something, so the next poll reports it. */
    sends->post_failed = true;
    REPORT(&verbs->channel, signal);
}

static void signal_last(struct verbs_sends *sends)
{
    sends->chain[sends->chained - 1].send_flags |= IBV_SEND_SIGNALED;
    sends->unsignalled = sends->unsignalled_ring_bytes = 0;
    sends->unsignalled_request_bytes = 0;
    sends->awaited = false;
}

struct ibv_send_wr *verbs_prepare(struct verbs_channel *verbs, enum ibv_wr_opcode opcode,
                                  uint32_t packets, struct work work)
{
    struct verbs_sends *sends = &verbs->sends;

    if (UNLIKELY(sends->chained == verbs->shape.chain))
        post_chain(verbs);
    struct ibv_send_wr *request = &sends->chain[sends->chained];
    /* The other fields belong to one opcode each, and clearing them all is slow. */
    request->wr_id = sends->prepared;
    request->next = request + 1;
    request->sg_list = &sends->chain_parts[(size_t)sends->chained++ * verbs->shape.pieces];
    request->num_sge = 0;
    request->opcode = opcode;
    request->send_flags = 0;
    struct work *entry = verbs_work(verbs, sends->prepared++);
    *entry = work;
    entry->first_packet = verbs->packets.next;
    verbs->packets.next += packets;
    sends->unsignalled_ring_bytes += work.kind == WORK_BUFFER ? work.size : 0;
    sends->awaited |= work.kind >= WORK_REQUEST;
    if ((++sends->unsignalled >= verbs->shape.signal_every ||
         sends->unsignalled_ring_bytes >= verbs->shape.ring_bytes / SIGNALS_IN_RING) &&
        !sends->has_writes)
        signal_last(sends);
    return request;
}

/*
 * A NIC acknowledges a WRITE once it has the bytes, which may be before they are in memory. A READ
 * that follows pushes them there. So writes are never signalled, and end with the READ behind them.
 */
static NOINLINE void flush_writes(struct verbs_channel *verbs)
{
    const struct verbs_device *device = verbs->device;
    struct ibv_send_wr *read = verbs_prepare(verbs, IBV_WR_RDMA_READ, 1, (struct work){WORK_PLAIN});

    read->num_sge = 1;
    *read->sg_list = (struct ibv_sge){(uintptr_t)device->scratch, 1, device->scratch_key->lkey};
    read->wr.rdma.remote_addr = verbs->remote.scratch_address;
    read->wr.rdma.rkey = verbs->remote.scratch_key;
    verbs->sends.has_writes = false;
}

void verbs_end_run(struct verbs_channel *verbs)
{
    if (UNLIKELY(verbs->sends.has_writes))
        flush_writes(verbs);
    signal_last(&verbs->sends);
}

void verbs_commit(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);

    if (verbs->sends.chained == 0)
        return;
    if (verbs->sends.awaited)
        verbs_end_run(verbs);
    post_chain(verbs);
}

/* A write of no bytes needs no key and takes no receive. */
void verbs_post_marker(struct verbs_channel *verbs)
{
    struct ibv_send_wr *write =
        verbs_prepare(verbs, IBV_WR_RDMA_WRITE, 1, (struct work){WORK_PLAIN});

    write->wr.rdma.remote_addr = 0;
    write->wr.rdma.rkey = 0;
    verbs->sends.awaited = true;
    verbs_commit(&verbs->channel);
}

static uint8_t *receive_buffer(const struct verbs_channel *verbs, uint32_t index)
{
    return verbs->buffers + (size_t)index * verbs->shape.receive_bytes;
}

int verbs_post_receives(struct verbs_channel *verbs, const uint32_t *indexes, unsigned count)
{
    struct ibv_recv_wr requests[COMPLETIONS_PER_POLL];
    struct ibv_sge parts[COMPLETIONS_PER_POLL];
    struct ibv_recv_wr *refused = NULL;

    for (unsigned i = 0; i < count; i++) {
        parts[i] = (struct ibv_sge){(uintptr_t)receive_buffer(verbs, indexes[i]),
                                    verbs->shape.receive_bytes, verbs->buffers_key->lkey};
        requests[i] = (struct ibv_recv_wr){RECEIVE_ID | indexes[i],
                                           i + 1 < count ? &requests[i + 1] : NULL, &parts[i], 1};
    }
    return ibv_post_recv(verbs->queue_pair, requests, &refused);
}

void verbs_post_receive_marker(struct verbs_channel *verbs)
{
    struct ibv_recv_wr *refused = NULL;

    ibv_post_recv(verbs->queue_pair, &(struct ibv_recv_wr){RECEIVE_ID | verbs->shape.receives},
                  &refused);
}

static void finish_request(struct verbs_channel *verbs, const struct work *work)
{
    struct verbs_stage *stage = verbs->stage;

    if (UNLIKELY(work->tail_to) &&
        !verbs_tail_take(verbs, verbs->sends.retired - 1, work->tail_to)) {
        verbs_lose(verbs, QS_UNREACHABLE, "the device reported a read that had not arrived");
        return;
    }
    if (UNLIKELY(work->has_more))
        return;
    if (work->stage_end) {
        if (work->copy_to)
            memcpy(work->copy_to, work->staged, work->size);
        stage->returned = work->stage_end;
        if (stage->returned == stage->taken) {
            verbs->stage = NULL;
            verbs_stage_give(stage);
        }
    }
    REPORT(&verbs->channel, posted, work->token, QS_OK);
}

static void finish_guard(struct verbs_channel *verbs, const struct work *work)
{
    uint64_t found = wire_load(verbs_tail_of(verbs, verbs->sends.retired - 1));

    if (found == 0)
        verbs_lose(verbs, QS_UNREACHABLE, "the device reported a read that had not arrived");
    else
        REPORT(&verbs->channel, guard_read, work->token,
               verbs_guard_status(found, work->guard_value));
}

/* Work ends in order, so one completion speaks for all before it. */
static void retire_through(struct verbs_channel *verbs, uint64_t last)
{
    while (verbs->sends.retired <= last && verbs->state == VERBS_OPEN) {
        const struct work *entry = verbs_work(verbs, verbs->sends.retired++);

        if (entry->kind <= WORK_BIND)
            continue;
        struct work work = *entry; /* An upcall may post more. */
        if (work.kind == WORK_BUFFER)
            verbs->sends.ring_returned += work.size;
        else if (work.kind == WORK_REQUEST)
            finish_request(verbs, &work);
        else if (work.kind == WORK_GUARD)
            finish_guard(verbs, &work);
        else
            verbs_exposure_invalidated(work.exposure);
    }
}

/* These are about the request itself, and may come again on any lane. */
static bool blames_request(enum ibv_wc_status status)
{
    return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR ||
           status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_LOC_LEN_ERR;
}

static void note_flush(struct verbs_channel *verbs, const struct ibv_wc *completion)
{
    if (completion->wr_id & RECEIVE_ID && completion->status == IBV_WC_WR_FLUSH_ERR)
        verbs->packets.receives_flushed = true;
}

static COLD void take_failure(struct verbs_channel *verbs, const struct ibv_wc *completion)
{
    const struct work *work = verbs_work(verbs, completion->wr_id);

    note_flush(verbs, completion);
    if (!(completion->wr_id & RECEIVE_ID) && work->kind == WORK_BIND &&
        completion->status != IBV_WC_WR_FLUSH_ERR)
        stop_using_windows(verbs);
    if (!(completion->wr_id & RECEIVE_ID) && work->kind == WORK_REQUEST &&
        blames_request(completion->status))
        REPORT(&verbs->channel, posted, work->token, QS_BROKEN);
    verbs_lose(verbs, QS_UNREACHABLE, ibv_wc_status_str(completion->status));
}

/*
 * Posts the receives again, and only then takes the credit that came in them: the peer's next
 * message that only returns credit may follow at once, and needs one of those receives.
 */
static void refill(struct verbs_channel *verbs, const struct ibv_wc *completions, int count)
{
    uint32_t indexes[COMPLETIONS_PER_POLL];
    unsigned received = 0;
    uint64_t credits = verbs->credits;

    for (int i = 0; i < count; i++) {
        if (!(completions[i].wr_id & RECEIVE_ID))
            continue;
        indexes[received++] = (uint32_t)completions[i].wr_id;
        verbs->owed += completions[i].byte_len > 0;
        if (completions[i].wc_flags & IBV_WC_WITH_IMM)
            credits += be32toh(completions[i].imm_data);
    }
    if (received > 0 && verbs_post_receives(verbs, indexes, received) != 0) {
        verbs_lose(verbs, QS_UNREACHABLE, "the device refused work");
        return;
    }
    verbs->credits = (uint32_t)min_u64(credits, VERBS_MAX_DEPTH);
    verbs_return_credit(verbs);
    if (!list_empty(&verbs->exports.waiting))
        verbs_exposures_resume(verbs);
    if (verbs->wants_room) {
        verbs->wants_room = false;
        REPORT(&verbs->channel, writable);
    }
}

static void take_completions(struct verbs_channel *verbs, const struct ibv_wc *completions,
                             int count)
{
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *completion = &completions[i];
        bool is_receive = completion->wr_id & RECEIVE_ID;

        if (UNLIKELY(verbs->state > VERBS_OPEN)) {
            note_flush(verbs, completion);
            if (!is_receive)
                verbs->sends.retired = max_u64(verbs->sends.retired, completion->wr_id + 1);
        } else if (UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
            take_failure(verbs, completion);
        } else if (is_receive) {
            REPORT(&verbs->channel, input, receive_buffer(verbs, (uint32_t)completion->wr_id),
                   completion->byte_len);
        } else {
            retire_through(verbs, completion->wr_id);
        }
    }
}

bool verbs_poll(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);
    struct ibv_wc completions[COMPLETIONS_PER_POLL];

    if (UNLIKELY(verbs->state < VERBS_OPEN || verbs->state >= VERBS_DESTROYING))
        return verbs->state == VERBS_CHECKING && verbs_path_poll(verbs);
    int count = ibv_poll_cq(verbs->completions, COMPLETIONS_PER_POLL, completions);
    if (UNLIKELY(count < 0 || verbs->sends.post_failed) && verbs->state == VERBS_OPEN)
        verbs_lose(verbs, QS_UNREACHABLE, "the device refused work");
    if (count <= 0)
        return false;
    take_completions(verbs, completions, count);
    if (LIKELY(verbs->state == VERBS_OPEN))
        refill(verbs, completions, count);
    else
        verbs_settle(verbs);
    return true;
}

void verbs_drain(struct verbs_channel *verbs)
{
    struct ibv_wc completion;

    while (!verbs->packets.receives_flushed && ibv_poll_cq(verbs->completions, 1, &completion) == 1)
        note_flush(verbs, &completion);
}

void verbs_arm(struct channel *channel, bool armed)
{
    struct verbs_channel *verbs = verbs_of(channel);

    if (armed && verbs->state >= VERBS_CHECKING && verbs->state < VERBS_DESTROYING &&
        ibv_req_notify_cq(verbs->completions, 0) != 0)
        verbs->sends.post_failed = true;
}
