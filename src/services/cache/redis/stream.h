/*
 * A stream of bytes to one server, over TCP or TLS. Only looking up a host blocks. A call that
 * cannot go on gives QS_AGAIN, and adds the poll() event that it needs to `events`.
 */
#ifndef SERVICES_CACHE_REDIS_STREAM_H
#define SERVICES_CACHE_REDIS_STREAM_H

#include "services/cache/redis/address.h"

struct addrinfo;
struct ssl_ctx_st;
struct ssl_st;

/* What all connections of a directory share. */
struct redis_settings {
    struct redis_address address;
    struct ssl_ctx_st *tls; /* NULL for plain TCP. */
    uint64_t timeout_ns;    /* The longest silence. */
};

enum stream_state {
    STREAM_CLOSED,
    STREAM_CONNECTING,
    STREAM_HANDSHAKING,
    STREAM_OPEN
};

struct stream {
    const struct redis_settings *settings;
    struct redis_endpoint endpoint;
    enum stream_state state;
    int fd; /* Unless it is closed. */
    struct ssl_st *tls;
    struct addrinfo *addresses;    /* The host's, while it connects. */
    struct addrinfo *next_address; /* The first of those that it has not tried. */
    short events;
    uint64_t deadline_ns; /* When the silence will have been too long. */
    bool is_remote;       /* The server is on another machine. */
};

/* Takes a stream towards STREAM_OPEN, and gives QS_OK once it is. After a failure, close it. */
qs_status stream_open(struct stream *stream, struct failure *failure);
void stream_close(struct stream *stream);
/* These move at least one byte for QS_OK. After QS_AGAIN, write the same bytes again. */
qs_status stream_write(struct stream *stream, const char *bytes, size_t size, size_t *written,
                       struct failure *failure);
qs_status stream_read(struct stream *stream, char *bytes, size_t room, size_t *size,
                      struct failure *failure);
/* Counts the silence from now. */
void stream_restart_clock(struct stream *stream);
/* Gives QS_AGAIN until the deadline, and then fails. */
qs_status stream_check_clock(const struct stream *stream, struct failure *failure);

#endif
