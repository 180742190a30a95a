/** @file A numbered series of messages from the client to the server, to check order and loss. */
#ifndef CONTRACT_STREAM_H
#define CONTRACT_STREAM_H

#include "operation.h"

struct stream {
    struct buffer source;
    struct buffer destination;
    size_t large_every; /**< Every message with a multiple of this number is long. Zero: none. */
    size_t sent;
    size_t received;
};

struct stream new_stream(size_t large_every);

/** Starts the next @p count sends, with no poll between them. */
void stream_send(struct stream *stream, size_t count);

/** Receives the next @p count messages. Each must be whole and in its place. */
void stream_receive(struct stream *stream, size_t count);

/** Receives the rest, and checks that every send succeeded and that no message came twice. */
void stream_finish(struct stream *stream);

#endif
