/* Addresses as people write them, and as sockets take them. */
#ifndef WIRE_ADDRESS_H
#define WIRE_ADDRESS_H

#include "base/error.h"
#include "os/socket.h"

#define LAST_TRANSPORT QS_TRANSPORT_TCP
#define ADDRESS_MAX_HOST_BYTES 253
#define ADDRESS_MAX_NAME_BYTES 80
#define ENDPOINT_TEXT_BYTES 96

struct address {
    qs_transport transport; /* QS_TRANSPORT_NONE asks for the best. */
    uint16_t port;
    char host[ADDRESS_MAX_HOST_BYTES + 1]; /* Or the name, for shared memory. */
};

/* Parses a comma-separated list. */
qs_status address_parse_list(const char *text, struct address addresses[QS_MAX_LANES],
                             unsigned *count);

/* One place to listen at or connect to. */
struct endpoint {
    qs_transport transport;
    union ip_address ip;
    char name[ADDRESS_MAX_NAME_BYTES + 1];
    /* The rest are wishes for a connection. */
    bool is_wide;    /* It is for heavy traffic, and may take much memory. */
    bool is_rail;    /* It is one of several, to spread over the NICs. */
    uint8_t turn;    /* Chooses among the local ports that could carry it. */
    uint64_t choice; /* Among workers that share the address: see WIRE_ANY_WORKER. */
};

uint16_t ip_port(const union ip_address *ip);
void ip_set_port(union ip_address *ip, uint16_t port);
bool ip_is_loopback(const union ip_address *ip);
bool ip_is_wildcard(const union ip_address *ip);

/* Whether the two have one family, and agree in their first bits. Ports are left out. */
bool ip_shares_prefix(const union ip_address *a, const union ip_address *b, unsigned bits);
#define IP_ALL_BITS 128

/* An address and its port on the wire: 16 bytes in the form of IPv6, and a 64-bit number. */
#define IP_WIRE_BYTES 24
void ip_encode(const union ip_address *ip, uint8_t bytes[IP_WIRE_BYTES]);
union ip_address ip_decode(const uint8_t bytes[IP_WIRE_BYTES]);

/* The endpoint that a HOST:PORT address has on a transport. */
struct endpoint endpoint_at(qs_transport transport, const union ip_address *ip);
struct endpoint endpoint_named(const char *name);
/* Writes it in a form that address_parse_list() takes, and returns the text. */
const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_BYTES]);

#endif
