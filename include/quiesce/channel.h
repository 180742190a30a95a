/**
 * @file
 * Channels: calls to whichever of several servers can best take them. A channel belongs to its
 * worker's thread, and checks its servers while that polls. Its calls keep no order. The
 * worker yields QS_EVENT_PEER_UP and QS_EVENT_PEER_DOWN for its peers too, which may be ignored.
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
     * The most tries of one call, with its hedge. Default 3. A try is not counted if it certainly
     * had no effect and its server has gone or is draining. Nor is the first move from a busy one.
     */
    uint32_t max_tries;
    /**
     * The budget for further tries: it starts at 100, grows by this many for each 100 calls, and
     * stops at 1,000. Default 10, at most 1,000.
     */
    uint32_t retry_percent;
    /** How long a QS_HEDGED call waits for its first server. Default: longer than 95% take. */
    uint64_t hedge_ns;
} qs_channel_options;

#define QS_CHANNEL_OPTIONS(...)                                                                    \
    ((qs_channel_options){.struct_size = sizeof(qs_channel_options), __VA_ARGS__})

/**
 * Opens a channel, and starts connecting. Commas or blanks separate the @p addresses, each of which
 * is a server. A host's name stands for all its addresses, and is looked up again every 5 s. The
 * channel uses at most QS_MAX_SERVERS. Closing the worker closes it too.
 *
 * @retval QS_BAD_ADDRESS  An address is malformed, or there is none.
 */
QS_API qs_status qs_channel_open(qs_worker *worker, const char *addresses,
                                 const qs_channel_options *options, qs_channel **channel);

/** Ends the channel's calls as QS_CLOSED, and closes its peers. NULL is allowed. */
QS_API void qs_channel_close(qs_channel *channel);

/**
 * As qs_call(), to the healthy server that has the fewest of this channel's calls. A try that fails
 * is made again elsewhere, within the one deadline, if it certainly had no effect or the call is
 * QS_IDEMPOTENT. So any other call runs at most once. A handler's own error is final.
 *
 * A busy server gives the call back after 0.1 s if another may take it. Otherwise it fails as
 * QS_OVERLOADED once it has waited for half its time, or at once behind a backlog of this
 * channel's. While no server is up, the call waits; with QS_FAIL_FAST it fails as QS_UNREACHABLE
 * once each has been tried, for at most 2 s. So does any call, with the cause, if no server's
 * address or key can work.
 *
 * A call is hedged only if its room for a reply's attachment is host memory of at most 4 MiB. The
 * completion's `peer` means nothing.
 */
QS_API qs_status qs_channel_call(qs_channel *channel, const qs_call_arguments *arguments,
                                 const qs_op_options *options, qs_op *op);

/** qs_channel_call() and then qs_await(). After a refusal the event has that status. */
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

/** What a channel makes of a server. A call goes to one of the first of these that there is. */
typedef enum qs_server_state {
    QS_SERVER_UP = 1,
    QS_SERVER_BUSY = 2,   /**< It has just refused a call: it is overloaded, or lacks a method. */
    QS_SERVER_SILENT = 3, /**< It does not answer: it is frozen, blocked or cut off. */
    QS_SERVER_DOWN = 4    /**< It has gone, is draining or has yet to answer. It gets no calls. */
} qs_server_state;

typedef struct qs_channel_server {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_channel_server). */
    qs_server_state state;
    uint64_t tries; /**< All that have gone to it. */
    uint64_t in_flight;
    char address[QS_ADDRESS_BYTES];
    char last_failure[QS_TEXT_BYTES]; /**< Why it last went down; otherwise empty. */
} qs_channel_server;

/**
 * Describes server number @p index. The numbers change when a name's addresses do.
 *
 * @retval QS_NOT_FOUND  There are no more.
 */
QS_API qs_status qs_channel_server_query(const qs_channel *channel, unsigned index,
                                         qs_channel_server *server);

QS_END_DECLS

#endif
