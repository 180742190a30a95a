/*
 * What transports report. The layers above define these. Any of them may stop the channel, but none
 * releases it, so a transport checks its own state after each and can rely on its own memory.
 */
#ifndef TRANSPORT_UPCALLS_H
#define TRANSPORT_UPCALLS_H

#include "transport/transport.h"

/* A listener has a new channel. If this returns false, the transport disposes of it. */
bool on_accepted(struct channel *channel);
void on_connected(struct channel *channel);
/* The channel has something for a poll. */
void on_signal(struct channel *channel);
void on_writable(struct channel *channel);
/*
 * The cause is in qs_last_error(). The core stops the channel. QS_PEER_CLOSED means that the other
 * end refused or closed the connection, rather than fell silent.
 */
void on_lost(struct channel *channel, qs_status status);
/* The process at the other end has certainly died. on_lost() follows. */
void on_died(struct channel *channel);
/* The channel has stopped, and nothing reaches any memory through it. */
void on_quiet(struct channel *channel);

/*
 * The next bytes of the stream. Returns false if more are better left for the next poll, by when
 * the application will have posted more receives.
 */
bool on_input(struct channel *channel, const uint8_t *bytes, size_t size);
/* Where the next bytes may be put with no copy. Returns the number of parts, perhaps zero. */
size_t on_sink(struct channel *channel, struct iovec *parts, size_t capacity, size_t *size);
/* Some bytes were put there. */
void on_sunk(struct channel *channel, size_t size);

void on_exposed(struct exposure *exposure, bool available);
void on_concealed(struct exposure *exposure);
/* A request has ended. After a failure its memory stays in use until on_quiet(). */
void on_posted(struct channel *channel, uint64_t token, qs_status status);

void host_log(struct host *host, qs_log_level level, const char *format, ...) PRINTF_LIKE(3);

#endif
