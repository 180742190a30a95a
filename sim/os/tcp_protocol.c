/* What a kernel does for a connection, whatever its process is doing. */
#include "os/tcp.h"

#include <errno.h>

/* Linux gives up after about as long. Its retries are far slower, but worlds are short. */
#define CONNECT_PATIENCE_NS (127 * SIM_SECOND)
#define PATIENCE_NS (924 * SIM_SECOND)
#define QUICK_RETRIES 32
#define MAX_QUICK_DOUBLINGS 3
#define MAX_RETRY_NS (10 * SIM_SECOND)

enum packet_kind {
    PACKET_REQUEST,
    PACKET_DATA,
    PACKET_PROBE,  /* Asks for an answer. */
    PACKET_ANSWER, /* To a request, data or a probe. */
    PACKET_WINDOW,
    PACKET_RESET
};

struct packet {
    struct link link;
    uint64_t due_ns;
    enum packet_kind kind;
    uint64_t start;
    uint64_t size;
    uint64_t acknowledged;
    uint64_t window_end;
};

static void arrive(struct timer *task);
static void retry(struct timer *task);

uint64_t tcp_unread_bytes(const struct tcp_end *end)
{
    return min_u64(end->received, end->other->written) - end->consumed;
}

bool tcp_input_has_ended(const struct tcp_end *end)
{
    return end->state == TCP_GONE || end->received > end->other->written;
}

uint64_t tcp_room_bytes(const struct tcp_end *end)
{
    return sim_traits.socket_buffer_bytes - (end->written - end->acknowledged);
}

static uint64_t stream_end(const struct tcp_end *end)
{
    return end->written + end->closed;
}

/* As on Linux, a socket turns writable only once a third of its buffer is free. */
static void update_readiness(struct tcp_end *end)
{
    bool readable = tcp_unread_bytes(end) > 0 || tcp_input_has_ended(end);
    bool writable =
        end->state == TCP_GONE ||
        (end->state == TCP_OPEN && tcp_room_bytes(end) >= sim_traits.socket_buffer_bytes / 3);

    sim_file_set_readiness(&end->file,
                           (readable ? OS_READABLE : 0U) | (writable ? OS_WRITABLE : 0U));
}

static void emit(struct tcp_end *end, enum packet_kind kind, uint64_t size)
{
    end->advertised_end = end->consumed + sim_traits.socket_buffer_bytes;
    if (end->path->cut) {
        sim_count("fault: a cut path loses a TCP packet");
        return;
    }
    struct packet *packet = sim_alloc(sizeof(*packet));
    uint64_t delay_ns = add_saturating(end->path->delay_ns, sim_random_below(2 * SIM_US));

    *packet = (struct packet){.due_ns = add_saturating(sim_now_ns(), delay_ns),
                              .kind = kind,
                              .start = end->sent,
                              .size = size,
                              .acknowledged = end->received,
                              .window_end = end->advertised_end};
    if (list_empty(&end->packets))
        sim_schedule(&end->arrival, delay_ns, arrive);
    list_append(&end->packets, &packet->link);
}

static void finish(struct tcp_end *end, int error)
{
    sim_trace("tcp %u ends with error %d", end->number, error);
    end->state = TCP_GONE;
    end->error = error;
    sim_unschedule(&end->retry);
    update_readiness(end);
}

void tcp_abort(struct tcp_end *end, int error)
{
    emit(end, PACKET_RESET, 0);
    finish(end, error);
}

static void await_answer(struct tcp_end *end)
{
    uint64_t wait_ns = sim_traits.retransmit_ns << min_u64(end->retries, MAX_QUICK_DOUBLINGS);
    uint64_t round_trip_ns = add_saturating(end->path->delay_ns, end->other->path->delay_ns);

    /* Then a long cut costs few tasks, and recovery takes a small part of its length. */
    if (end->retries > QUICK_RETRIES)
        wait_ns = min_u64(wait_ns << min_u64((end->retries - QUICK_RETRIES) / 8, 16), MAX_RETRY_NS);
    sim_schedule(&end->retry, add_saturating(wait_ns, round_trip_ns), retry);
}

static void start_waiting(struct tcp_end *end)
{
    end->waiting_since_ns = sim_now_ns();
    end->retries = 0;
    await_answer(end);
}

void tcp_request(struct tcp_end *end)
{
    end->state = TCP_CONNECTING;
    emit(end, PACKET_REQUEST, 0);
    start_waiting(end);
}

/* The end of the stream needs no room in the window. */
static bool send_within_window(struct tcp_end *end)
{
    uint64_t limit = end->window_end >= end->written ? stream_end(end) : end->window_end;
    bool any = end->sent < limit;

    while (end->sent < limit) {
        uint64_t size = limit - end->sent;
        if (size > 1 && sim_one_in(sim_traits.short_call_odds))
            size = 1 + sim_random_below(size - 1);
        emit(end, PACKET_DATA, size);
        end->sent += size;
    }
    return any;
}

void tcp_transmit(struct tcp_end *end)
{
    if (end->state == TCP_OPEN) {
        send_within_window(end);
        if (end->acknowledged == stream_end(end))
            sim_unschedule(&end->retry);
        else if (!timer_is_set(&end->retry))
            start_waiting(end);
    }
    update_readiness(end);
}

void tcp_consume(struct tcp_end *end, uint64_t size)
{
    end->consumed += size;
    uint64_t gained = end->consumed + sim_traits.socket_buffer_bytes - end->advertised_end;

    if (end->state == TCP_OPEN && gained >= sim_traits.socket_buffer_bytes / 2)
        emit(end, PACKET_WINDOW, 0);
    update_readiness(end);
}

static void retry(struct timer *task)
{
    struct tcp_end *end = CONTAINER_OF(task, struct tcp_end, retry);
    uint64_t patience_ns = end->state == TCP_OPEN ? PATIENCE_NS : CONNECT_PATIENCE_NS;

    if (sim_now_ns() - end->waiting_since_ns >= patience_ns) {
        sim_count("reached: TCP gives up");
        finish(end, ETIMEDOUT);
        return;
    }
    end->retries++;
    if (end->path->cut || end->other->path->cut)
        end->retries_lost++;
    end->sent = end->acknowledged;
    sim_trace("tcp %u retries from %llu", end->number, (unsigned long long)end->sent);
    if (end->state == TCP_CONNECTING) {
        sim_count("reached: a TCP connect goes unanswered");
        emit(end, PACKET_REQUEST, 0);
    } else if (end->state == TCP_OPEN && send_within_window(end)) {
        sim_count("reached: TCP retransmits");
    } else {
        sim_count("reached: TCP probes");
        emit(end, PACKET_PROBE, 0);
    }
    await_answer(end);
}

static void take_request(struct tcp_end *end)
{
    if (end->state == TCP_UNBORN && !tcp_find_listener(end->host, &end->address)) {
        emit(end, PACKET_RESET, 0);
        return;
    }
    if (end->state == TCP_UNBORN) {
        end->state = TCP_HALF_OPEN;
        start_waiting(end);
    }
    emit(end, PACKET_ANSWER, 0);
}

/* Returns false if the listener has gone meanwhile. */
static bool establish(struct tcp_end *end)
{
    if (end->state == TCP_CONNECTING) {
        emit(end, PACKET_ANSWER, 0);
    } else {
        struct sim_listener *listener = tcp_find_listener(end->host, &end->address);
        if (!listener)
            return false;
        sim_listener_offer(listener, &end->file);
    }
    sim_trace("tcp %u is established", end->number);
    end->state = TCP_OPEN;
    end->retries_lost = 0;
    sim_unschedule(&end->retry);
    return true;
}

static void take_acknowledgement(struct tcp_end *end, const struct packet *packet)
{
    bool advanced = packet->acknowledged > end->acknowledged;

    if (advanced || packet->kind == PACKET_ANSWER) {
        end->retries_lost = 0;
        end->waiting_since_ns = sim_now_ns();
    }
    if (advanced || (packet->window_end > end->window_end && end->sent == end->acknowledged))
        sim_unschedule(&end->retry);
    end->acknowledged = packet->acknowledged;
    end->sent = max_u64(end->sent, end->acknowledged);
    end->window_end = packet->window_end;
    if (advanced && end->acknowledged == end->window_end && end->written > end->window_end)
        sim_count("reached: a TCP window closes");
}

static void take_segment(struct tcp_end *end, const struct packet *packet)
{
    take_acknowledgement(end, packet);
    if (packet->kind == PACKET_DATA && packet->start <= end->received)
        end->received = max_u64(end->received, packet->start + packet->size);
    if (end->closed && tcp_unread_bytes(end) > 0) {
        sim_count("reached: TCP data comes to a closed socket");
        tcp_abort(end, 0);
        return;
    }
    if (packet->kind == PACKET_DATA || packet->kind == PACKET_PROBE)
        emit(end, PACKET_ANSWER, 0);
    tcp_transmit(end);
}

static void take_reset(struct tcp_end *end)
{
    if (end->state == TCP_CONNECTING) {
        sim_count("reached: a TCP connect is refused");
        finish(end, ECONNREFUSED);
    } else if (end->state != TCP_GONE) {
        sim_count("reached: a TCP reset arrives");
        finish(end, tcp_input_has_ended(end) ? EPIPE : ECONNRESET);
    }
}

static void take(struct tcp_end *end, const struct packet *packet)
{
    if (packet->kind == PACKET_RESET)
        take_reset(end);
    else if (end->state == TCP_GONE)
        emit(end, PACKET_RESET, 0);
    else if (packet->kind == PACKET_REQUEST)
        take_request(end);
    else if (end->state == TCP_OPEN || establish(end))
        take_segment(end, packet);
    else
        tcp_abort(end, 0);
}

static void arrive(struct timer *task)
{
    struct tcp_end *sender = CONTAINER_OF(task, struct tcp_end, arrival);
    struct packet *packet = LIST_FIRST(&sender->packets, struct packet, link);
    const struct packet *next = LIST_NEXT(&sender->packets, packet, struct packet, link);

    list_remove(&packet->link);
    if (next)
        sim_schedule(task, next->due_ns - min_u64(next->due_ns, sim_now_ns()), arrive);
    take(sender->other, packet);
    sim_free(packet);
}

void tcp_release(struct tcp_end *end)
{
    LIST_FOR_EACH (packet, &end->packets, struct packet, link)
        sim_free(packet);
    sim_free(end->buffer);
}
