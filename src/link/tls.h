/*
 * TLS 1.3 on a lane. Every lane between workers that have a key starts a session, which proves the
 * key and carries JOIN and WELCOME. An *encrypted* lane keeps it for all that follows.
 *
 * OpenSSL never sees a socket. It reads the bytes that a channel has delivered, and what it writes
 * is always taken, into memory that the library owns. So no call of it has to be repeated, and an
 * operation's buffer is free as soon as its bytes are in a record.
 */
#ifndef LINK_TLS_H
#define LINK_TLS_H

#include "link/private.h"

#include <openssl/ssl.h>

/* How many bytes of records go to the channel in one call. */
#define TLS_BATCH_BYTES (8 * WIRE_MAX_RECORD_BYTES)

/* What a worker's sessions share. It is made for the first. */
struct tls_context {
    SSL_CTX *settings;
    BIO_METHOD *lane_method;
    size_t batch_size;
    uint8_t batch[TLS_BATCH_BYTES];      /* Records for the lane that is being written to. */
    uint8_t gathered[WIRE_RECORD_BYTES]; /* Short parts that will share a record. */
    uint8_t opened[WIRE_RECORD_BYTES];   /* The contents of the record that came last. */
};

struct tls {
    SSL *session;
    struct iovec input;   /* What OpenSSL has yet to read, of the channel's latest delivery. */
    struct spool backlog; /* Records that the channel had no room for. */
    uint32_t records;     /* Written under the present traffic key. */
    /* OpenSSL's last call stopped for lack of input. SSL_want_read() says so after errors too. */
    bool is_starved;
    bool is_established;
    bool is_mid_record;
    bool has_asked_for_filler; /* For the present record. See liveness.c. */
};

/* OpenSSL's way to a lane, which is the BIO's data. */
struct tls_stream {
    int (*write)(BIO *bio, const char *bytes, size_t size, size_t *taken);
    int (*read)(BIO *bio, char *room, size_t capacity, size_t *given);
};

/* tls.c */
/* Gives the lane a session. Returns false if OpenSSL fails or memory is short. */
bool tls_open(struct lane *lane, const struct tls_stream *stream);
/* Frees the session, if there is one. What follows on the lane is plain. */
void tls_end(struct lane *lane);
void tls_close(struct tls_context *context);

/* records.c */
/* Call once PROCEED is sent or received. A failure fails the lane. */
void records_start_session(struct lane *lane);
/* Fails the lane after a call of OpenSSL's has. */
void records_fail(struct lane *lane);
/* From now on all of the lane's output goes through records_write(). */
void records_begin(struct lane *lane);
/* As a transport's write(). The lane is blocked while some of what this took has yet to leave. */
size_t records_write(struct lane *lane, const struct iovec *parts, size_t count);
/* Writes the backlog, and returns whether it has all left. */
bool records_drain(struct lane *lane);

#endif
