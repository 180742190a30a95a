/*
 * TCP: a handshake, cumulative acknowledgements, a window and go-back retransmission. Packets hold
 * only positions in the stream; the bytes stay in the sender's buffer until they have been read.
 */
#ifndef SIM_OS_TCP_H
#define SIM_OS_TCP_H

#include "os/listener.h"

enum tcp_state {
    TCP_UNBORN, /* The listener's end, before a request comes. */
    TCP_CONNECTING,
    TCP_HALF_OPEN,
    TCP_OPEN,
    TCP_GONE /* It answers with resets. */
};

struct tcp_end {
    struct sim_file file;
    struct tcp_end *other;
    unsigned number;
    enum tcp_state state;
    union ip_address address;
    unsigned host;
    struct sim_path *path; /* To the other end. */
    int error;             /* Reported once. */
    bool closed;           /* By its process. The end of the stream takes one position. */

    /* Output. Positions never fall behind those that follow them here. */
    uint64_t written;
    uint64_t sent;
    uint64_t acknowledged;
    uint64_t window_end;
    char *buffer;
    uint64_t buffer_start; /* The position of its first byte. */
    size_t buffer_bytes;

    /* Input. */
    uint64_t received;
    uint64_t consumed;
    uint64_t advertised_end;

    struct list packets; /* On their way to the other end. */
    struct timer arrival;
    struct timer retry;
    unsigned retries;
    unsigned retries_lost; /* Those since the last answer that met a cut path. */
    uint64_t waiting_since_ns;
};

/* tcp_protocol.c */

void tcp_request(struct tcp_end *end);
/* Sends what the window allows. */
void tcp_transmit(struct tcp_end *end);
/* Takes input out of the window. */
void tcp_consume(struct tcp_end *end, uint64_t size);
/* Ends it, and sends a reset. */
void tcp_abort(struct tcp_end *end, int error);
/* Frees its packets and its buffer, once no task is left. */
void tcp_release(struct tcp_end *end);
uint64_t tcp_unread_bytes(const struct tcp_end *end);
bool tcp_input_has_ended(const struct tcp_end *end);
uint64_t tcp_room_bytes(const struct tcp_end *end);

/* tcp_socket.c */

/* The listener that takes connections to this address of a host, or NULL. */
struct sim_listener *tcp_find_listener(unsigned host, const union ip_address *address);

#endif
