/** @file The process's one worker, set up from the shared options and woken by signals. */
#ifndef CLI_ENDPOINT_H
#define CLI_ENDPOINT_H

#include "common/options.h"

#include <quiesce/quiesce.h>

/** How long a graceful close waits for a peer that seems healthy. */
#define FAREWELL_NS QS_SECOND

/** Adds the key, the timeouts and the log to @p options. */
qs_worker_options endpoint_options(const struct arguments *arguments, qs_worker_options options);

/**
 * Opens a worker with endpoint_options(). From then on the stop signals wake it in place of ending
 * the process. Returns NULL after recording a failure.
 */
qs_worker *endpoint_open(const struct arguments *arguments, qs_worker_options options);

/**
 * Closes the worker. If that fails, buffers of pending operations must not be freed. A peer that
 * left without its last messages is no failure.
 */
bool endpoint_close(qs_worker *worker);

/** Listens, and stores the address for clients in @p bound. */
bool endpoint_bind(qs_worker *worker, const char *address, char bound[QS_ADDRESS_BYTES]);

/** Whether listening on @p address gave @p status QS_OK. If not, records why. */
bool endpoint_is_bound(qs_status status, const char *address);

/** Prints the line that scripts wait for. */
void endpoint_announce(const char *bound);

/** Call after the lines that scripts wait for. Starts the log, and tells systemd if it listens. */
void endpoint_start_serving(void);

/** Has the worker read its key file again, and logs a failure. */
void endpoint_reload_key(qs_worker *worker);

/** endpoint_bind(), endpoint_announce() and endpoint_start_serving(). */
bool endpoint_listen(qs_worker *worker, const char *address);

/** Whether a signal has asked for a stop since the last call. If so, records that as a failure. */
bool endpoint_interrupted(void);

/** For a server's loop: acts on SIGUSR1, and returns false once a signal has asked for a stop. */
bool endpoint_goes_on(qs_worker *worker);

/** Whether a signal has ever asked for a stop. Records nothing. */
bool endpoint_was_signalled(void);

/** Waits for the completion of @p op and drops the events before it. A signal cancels it. */
qs_event endpoint_await(qs_worker *worker, qs_op op);

/** Closes @p peer gracefully and waits briefly for that, so that it sees a clean end. */
void endpoint_hang_up(qs_worker *worker, qs_peer peer);

/** Describes @p peer, or gives empty fields if it is gone. */
qs_peer_info endpoint_describe(const qs_worker *worker, qs_peer peer);

/**
 * Closes the peer if @p event says that it is down, and nothing has kept it. A client of another
 * service leaves messages that nobody receives, and those would hold its place for ever.
 */
void endpoint_drop_stray(qs_worker *worker, const qs_event *event);

/** Says why a `HOST:PORT` address passed over better transports, if it did. */
void say_choice(const qs_peer_info *route);

/** How often to show a peer that this side lives, given the two sides' timeouts. */
uint64_t heartbeat_interval_ns(uint64_t own_timeout_ns, uint64_t peer_timeout_ns);

/** Records that @p peer, whose @p role is such as "sender", was silent for @p timeout_ns. */
bool fail_silent(const qs_worker *worker, qs_peer peer, const char *role, uint64_t timeout_ns);

/** Records why an operation with the peer failed, by its completion. */
bool fail_lost(const qs_worker *worker, qs_peer peer, const qs_event *event, const char *role,
               uint64_t timeout_ns);

#endif
