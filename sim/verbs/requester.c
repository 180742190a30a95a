/* The engine that works through a send queue, takes the responses, and goes back after a loss. */
#include "verbs/model.h"

#define MAX_UNACKNOWLEDGED_PACKETS 128
#define ACK_TIMEOUT_UNIT_NS UINT64_C(4096)
/* rdma_cm leaves the RNR timer at its longest. */
#define NOT_READY_WAIT_NS UINT64_C(655360000)

static void send_next(struct timer *task);
static void time_out(struct timer *task);

static bool is_local(const struct nic_work *work)
{
    return work->message.first_sequence == work->message.end_sequence;
}

static struct nic_work *oldest_work(const struct nic_queue_pair *queue_pair)
{
    return nic_work_at(queue_pair, queue_pair->completed);
}

void nic_requester_wake(struct nic_queue_pair *queue_pair)
{
    if (queue_pair->state == IBV_QPS_RTS && !timer_is_set(&queue_pair->send_task))
        sim_schedule(&queue_pair->send_task, nic_packet_time_ns(queue_pair->device), send_next);
}

void nic_requester_stop(struct nic_queue_pair *queue_pair)
{
    sim_unschedule(&queue_pair->send_task);
    sim_unschedule(&queue_pair->retry_task);
    sim_unschedule(&queue_pair->not_ready_task);
}

static void fail_oldest(struct nic_queue_pair *queue_pair, enum ibv_wc_status status)
{
    nic_complete_work(queue_pair, status);
    nic_queue_pair_fail(queue_pair);
}

/* Completes, in order, the work that has ended. */
static void retire(struct nic_queue_pair *queue_pair)
{
    while (queue_pair->state == IBV_QPS_RTS && queue_pair->completed < queue_pair->posted) {
        const struct nic_work *work = oldest_work(queue_pair);

        if (work->status != IBV_WC_SUCCESS)
            fail_oldest(queue_pair, work->status);
        else if (is_local(work) ? work->executed
                                : work->message.end_sequence <= queue_pair->acknowledged_sequence)
            nic_complete_work(queue_pair, IBV_WC_SUCCESS);
        else
            break;
    }
}

/* An ACK timeout of zero means none. */
static void restart_retry_timer(struct nic_queue_pair *queue_pair)
{
    uint8_t exponent = queue_pair->connection.ack_timeout;

    sim_unschedule(&queue_pair->retry_task);
    if (exponent > 0 && queue_pair->acknowledged_sequence < queue_pair->sent_sequence)
        sim_schedule(&queue_pair->retry_task, ACK_TIMEOUT_UNIT_NS << exponent, time_out);
}

static void rewind_queue(struct nic_queue_pair *queue_pair)
{
    queue_pair->cursor = queue_pair->completed;
    queue_pair->next_sequence = queue_pair->acknowledged_sequence;
    queue_pair->went_back = true;
    sim_unschedule(&queue_pair->retry_task);
    nic_requester_wake(queue_pair);
}

static void retry(struct nic_queue_pair *queue_pair)
{
    uint8_t allowed = queue_pair->connection.retries;

    if (queue_pair->retries_used++ >= allowed &&
        !(allowed == NIC_RETRY_FOR_EVER && nic_is_soft(queue_pair->device))) {
        sim_count("reached: retry exhaustion");
        fail_oldest(queue_pair, IBV_WC_RETRY_EXC_ERR);
        return;
    }
    sim_trace("qp %u: sends again from work %llu", queue_pair->verbs.qp_num,
              (unsigned long long)queue_pair->completed);
    sim_count("reached: retransmission");
    rewind_queue(queue_pair);
}

static void time_out(struct timer *task)
{
    retry(CONTAINER_OF(task, struct nic_queue_pair, retry_task));
}

static void end_not_ready_wait(struct timer *task)
{
    rewind_queue(CONTAINER_OF(task, struct nic_queue_pair, not_ready_task));
}

static void wait_for_receiver(struct nic_queue_pair *queue_pair)
{
    uint8_t allowed = queue_pair->connection.not_ready_retries;

    if (allowed != NIC_RETRY_FOR_EVER && queue_pair->not_ready_retries_used++ >= allowed) {
        fail_oldest(queue_pair, IBV_WC_RNR_RETRY_EXC_ERR);
        return;
    }
    sim_unschedule(&queue_pair->retry_task);
    sim_schedule(&queue_pair->not_ready_task, NOT_READY_WAIT_NS, end_not_ready_wait);
}

static unsigned reads_in_flight(const struct nic_queue_pair *queue_pair)
{
    unsigned count = 0;

    for (uint64_t number = queue_pair->completed; number < queue_pair->cursor; number++)
        count += nic_work_at(queue_pair, number)->message.opcode == IBV_WR_RDMA_READ;
    return count;
}

/* Each of the next two returns false if the work must wait. */

static bool execute_locally(struct nic_queue_pair *queue_pair, struct nic_work *work)
{
    if (work->message.opcode == IBV_WR_BIND_MW)
        work->status = nic_bind_window(queue_pair, work);
    else if (nic_is_soft(queue_pair->device) && work != oldest_work(queue_pair))
        return false;
    else
        work->status = nic_invalidate_window(queue_pair, work->message.remote_key);
    work->executed = true;
    if (nic_costs.window_work_ns > 0)
        sim_schedule(&queue_pair->send_task, nic_costs.window_work_ns, send_next);
    return true;
}

static bool send_packet(struct nic_queue_pair *queue_pair, struct nic_work *work)
{
    struct nic_packet header = {
        .kind = PACKET_REQUEST, .sequence = queue_pair->next_sequence, .message = work->message};
    struct nic_access source;
    bool is_read = work->message.opcode == IBV_WR_RDMA_READ;

    source.count = 1;
    source.pieces[0] = (struct nic_piece){work->inline_bytes, work->message.size};
    if (is_read) {
        if (reads_in_flight(queue_pair) >= max_u64(queue_pair->connection.reads, 1))
            return false;
        queue_pair->next_sequence = work->message.end_sequence;
    } else if (header.sequence - queue_pair->acknowledged_sequence >= MAX_UNACKNOWLEDGED_PACKETS) {
        return false;
    } else if (work->inline_bytes ||
               nic_access_local(queue_pair, work->local, work->local_count, 0, &source)) {
        queue_pair->next_sequence++;
    } else {
        work->status = IBV_WC_LOC_PROT_ERR;
        return true;
    }
    nic_transmit(queue_pair, &header, is_read ? NULL : &source);
    queue_pair->sent_sequence = max_u64(queue_pair->sent_sequence, queue_pair->next_sequence);
    if (!timer_is_set(&queue_pair->retry_task))
        restart_retry_timer(queue_pair);
    return true;
}

/* The first work with something left to do. Nothing passes work that has failed. */
static struct nic_work *next_work(struct nic_queue_pair *queue_pair)
{
    queue_pair->cursor = max_u64(queue_pair->cursor, queue_pair->completed);
    queue_pair->next_sequence =
        max_u64(queue_pair->next_sequence, queue_pair->acknowledged_sequence);
    for (; queue_pair->cursor < queue_pair->posted; queue_pair->cursor++) {
        struct nic_work *work = nic_work_at(queue_pair, queue_pair->cursor);

        if (work->status != IBV_WC_SUCCESS)
            return NULL;
        if (is_local(work) ? !work->executed
                           : queue_pair->next_sequence < work->message.end_sequence)
            return work;
    }
    return NULL;
}

static void send_next(struct timer *task)
{
    struct nic_queue_pair *queue_pair = CONTAINER_OF(task, struct nic_queue_pair, send_task);
    struct nic_work *work = next_work(queue_pair);

    if (work && work->ready_ns > sim_now_ns()) {
        sim_schedule(task, work->ready_ns - sim_now_ns(), send_next);
        return;
    }
    bool moved = work && !timer_is_set(&queue_pair->not_ready_task) &&
                 (is_local(work) ? execute_locally : send_packet)(queue_pair, work);

    retire(queue_pair);
    if (moved && next_work(queue_pair))
        nic_requester_wake(queue_pair);
}

static void make_progress(struct nic_queue_pair *queue_pair, uint64_t sequence)
{
    queue_pair->acknowledged_sequence = sequence;
    queue_pair->retries_used = 0;
    queue_pair->not_ready_retries_used = 0;
    queue_pair->went_back = false;
    restart_retry_timer(queue_pair);
    retire(queue_pair);
    if (next_work(queue_pair))
        nic_requester_wake(queue_pair);
}

/* Acknowledges all before the sequence number. Only its data acknowledges a READ. */
static void acknowledge(struct nic_queue_pair *queue_pair, uint64_t sequence)
{
    while (queue_pair->state == IBV_QPS_RTS && queue_pair->acknowledged_sequence < sequence) {
        const struct nic_message *message = &oldest_work(queue_pair)->message;

        if (message->opcode == IBV_WR_RDMA_READ) {
            if (!queue_pair->went_back)
                retry(queue_pair);
            return;
        }
        make_progress(queue_pair, min_u64(sequence, message->end_sequence));
    }
}

static enum nic_verdict take_response(struct nic_queue_pair *queue_pair, struct nic_packet *packet)
{
    acknowledge(queue_pair, packet->sequence);
    if (queue_pair->state != IBV_QPS_RTS || packet->sequence != queue_pair->acknowledged_sequence)
        return VERDICT_DONE;
    if (packet->kind == PACKET_READ_DATA) {
        const struct nic_work *read = oldest_work(queue_pair);
        if (nic_access_local(queue_pair, read->local, read->local_count, IBV_ACCESS_LOCAL_WRITE,
                             &queue_pair->responses.target))
            return VERDICT_PLACE;
        fail_oldest(queue_pair, IBV_WC_LOC_PROT_ERR);
    } else if (packet->kind == PACKET_REFUSAL && packet->sequence < queue_pair->sent_sequence) {
        fail_oldest(queue_pair, packet->refusal);
    } else if (packet->kind == PACKET_NOT_READY) {
        wait_for_receiver(queue_pair);
    } else if (packet->kind == PACKET_OUT_OF_SEQUENCE && !queue_pair->went_back) {
        retry(queue_pair);
    }
    return VERDICT_DONE;
}

static void read_data_placed(struct nic_queue_pair *queue_pair, const struct nic_packet *packet)
{
    make_progress(queue_pair, packet->sequence + 1);
}

void nic_requester_open(struct nic_queue_pair *queue_pair)
{
    queue_pair->responses = (struct nic_inbox){queue_pair, take_response, read_data_placed};
    list_init(&queue_pair->responses.packets);
}
