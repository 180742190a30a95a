/**
 * @file
 * Channels: calls to whichever of several servers can best take them. A channel belongs to its
 * worker's thread, and checks its servers' health while the worker polls. Its calls are not
 * ordered. The worker also yields QS_EVENT_PEER_UP and QS_EVENT_PEER_DOWN for the channel's peers,
 * and these may be ignored.
 */
#ifndef QUIESCE_CHANNEL_H
#define QUIESCE_CHANNEL_H

#include <quiesce/rpc.h>

QS_BEGIN_DECLS

typedef struct qs_channel qs_channel;

typedef struct qs_channel_options {
    uint32_t struct_size; /**< sizeof(qs_channel_options). */
    /**
     * How many workers to use at each address, where several share it. Each counts as a server.
     * Default 1, at most QS_MAX_SHARING_WORKERS.
     */
    uint32_t connections;
    /**
     * The most tries of one call, including its hedge (see QS_HEDGED). Default 3. A try is not
     * counted if it certainly had no effect and its server has gone or is draining. Nor is the
     * first move away from a busy server.
     */
    uint32_t max_tries;
    /**
     * Retries and hedges come out of a budget, which starts at 100 tries and holds at most 1,000.
     * Every 100 calls add this many tries to it. Default 10, at most 1,000.
     */
    uint32_t retry_percent;
    /**
     * How long a QS_HEDGED call waits for its first server. Default: the time within which 95% of
     * such calls are answered.
     */
    uint64_t hedge_ns;
} qs_channel_options;

#define QS_CHANNEL_OPTIONS(...)                                                                    \
    ((qs_channel_options){.struct_size = sizeof(qs_channel_options), __VA_ARGS__})

/**
 * Opens a channel, and starts connecting. Commas or blanks separate the @p addresses, each of which
 * is a server. A host's name stands for all its addresses, and is looked up again every 5 s. The
 * channel uses at most QS_MAX_SERVERS servers. Close it with qs_channel_close(), or by closing the
 * worker.
 *
 * @retval QS_BAD_ADDRESS  An address is malformed, or there is none.
 */
QS_API qs_status qs_channel_open(qs_worker *worker, const char *addresses,
                                 const qs_channel_options *options, qs_channel **channel);

/** Ends the channel's calls as QS_CLOSED, and closes its peers. NULL is allowed. */
QS_API void qs_channel_close(qs_channel *channel);

/**
 * As qs_call(), to the healthy server that has the fewest of this channel's calls. A failed try is
 * repeated on another server, within the same deadline, if it certainly had no effect or the call
 * is QS_IDEMPOTENT. So a call without that flag runs at most once. A handler's own error is never
 * retried.
 *
 * - A busy server hands the call back after 0.1 s if another server may take it. Otherwise the call
 *   fails as QS_OVERLOADED after waiting for half its timeout, or at once if this channel already
 *   has a backlog there.
 * - While no server is up, the call waits. With QS_FAIL_FAST it fails as QS_UNREACHABLE once each
 *   server has been tried, which takes at most 2 s.
 * - If no server's address or key can work, every call fails with that cause.
 *
 * A call is hedged only if its `reply_attachment` is host memory of at most 4 MiB. The completion's
 * `peer` has no meaning.
 */
QS_API qs_status qs_channel_call(qs_channel *channel, const qs_call_arguments *arguments,
                                 const qs_op_options *options, qs_op *op);

/** qs_channel_call() and then qs_await(), so it blocks. A refusal's status is put in @p event. */
QS_API qs_status qs_channel_call_wait(qs_channel *channel, const qs_call_arguments *arguments,
                                      const qs_op_options *options, qs_event *event);

/** Totals since the channel opened, and then amounts now. */
typedef struct qs_channel_stats {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_channel_stats). */
    uint32_t reserved;
    uint64_t calls;
    uint64_t failures; /**< Calls that failed, for whatever cause. */
    uint64_t retries;  /**< Tries after one that failed. */
    uint64_t hedges;   /**< Tries beside one that was slow. */
    uint64_t denied;   /**< Retries and hedges for which the budget had no room. */

    uint64_t servers;
    uint64_t healthy; /**< Servers that are QS_SERVER_UP. */
    uint64_t waiting; /**< Calls that have no server. */
} qs_channel_stats;

/** Reads the channel's counters. */
QS_API qs_status qs_channel_query(const qs_channel *channel, qs_channel_stats *stats);

/** A server's health, as a channel sees it. A call goes to a server in the best state available. */
typedef enum qs_server_state {
    QS_SERVER_UP = 1,
    QS_SERVER_BUSY = 2,   /**< It has just refused a call: it is overloaded, or lacks a method. */
    QS_SERVER_SILENT = 3, /**< It does not answer: it is frozen, blocked or cut off. */
    QS_SERVER_DOWN = 4    /**< It has gone, is draining or has yet to answer. It gets no calls. */
} qs_server_state;

typedef struct qs_channel_server {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_channel_server). */
    qs_server_state state;
    uint64_t tries; /**< All the tries that have been sent to this server. */
    uint64_t in_flight;
    char address[QS_ADDRESS_BYTES];
    char last_failure[QS_TEXT_BYTES]; /**< Why it last went down; otherwise empty. */
} qs_channel_server;

/**
 * Describes server number @p index. The numbers change when a name's addresses do.
 *
 * @retval QS_NOT_FOUND  @p index is past the last server.
 */
QS_API qs_status qs_channel_server_query(const qs_channel *channel, unsigned index,
                                         qs_channel_server *server);

QS_END_DECLS

#endif
