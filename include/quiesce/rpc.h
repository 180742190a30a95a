/**
 * @file
 * Remote calls: a small request and response, each with an optional attachment of any size.
 * Attachments over 4 KiB move as long messages do, with no copy on verbs if they are in the pool or
 * a region. Only attachments may be in GPU memory. Calls share a worker and its peers with any
 * other traffic, in either direction.
 *
 * A handler runs at most once for each call, and the handlers for one peer's calls start in the
 * order that the calls were made. A call that has expired or been cancelled before its turn is
 * skipped.
 */
#ifndef QUIESCE_RPC_H
#define QUIESCE_RPC_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * The most bytes in a method's name, which is printable ASCII. Names that start with `qs.` are the
 * library's.
 */
#define QS_MAX_METHOD_BYTES 64
/** The most bytes in a request or a response, apart from its attachment. */
#define QS_MAX_BODY_BYTES 65536

/** What a channel may do with a call. qs_call() accepts these flags, but never resends. */
enum qs_call_flags {
    /** The handler may safely run several times, even concurrently or after the completion. */
    QS_IDEMPOTENT = 1 << 0,
    /** If the answer is slow to come, ask a second server too. It needs QS_IDEMPOTENT. */
    QS_HEDGED = 1 << 1
};

/**
 * What to call, and with what. The struct refers to no connection, so it can be filled in, held
 * through any number of reconnects, and then sent or dropped.
 */
typedef struct qs_call_arguments {
    uint32_t struct_size; /**< sizeof(qs_call_arguments). */
    uint32_t reserved;
    const char *method;
    const void *body; /**< The request's bytes, which the call copies. */
    size_t body_size;
    void *response;
    size_t response_capacity;
    const qs_range *attachment; /**< Goes to the server. */
    size_t attachment_count;
    const qs_range *reply_attachment; /**< Room for what comes back. */
    size_t reply_attachment_count;
    uint64_t flags; /**< From qs_call_flags. */
} qs_call_arguments;

#define QS_CALL(...) ((qs_call_arguments){.struct_size = sizeof(qs_call_arguments), __VA_ARGS__})

/**
 * Starts a remote call. Takes QS_NOW, QS_FAIL_FAST and QS_AFTER_STREAM. The server learns of the
 * deadline, and of any cancel. If the server has restarted, the call goes to the new one.
 *
 * In the completion, QS_EVENT_CALL, `size` and `attachment_size` say how much came back. After a
 * failure the contents of `response` and `reply_attachment` are unspecified. QS_EFFECT_NONE means
 * that the handler has not run and never will; otherwise it may have run, or still may. Besides the
 * statuses of any operation, the completion may have:
 *
 * - QS_FAILED: the handler called qs_reply_error(); `data` has the code and `detail` the text.
 * - QS_NO_METHOD, QS_TOO_BIG, QS_OVERLOADED, QS_DRAINING: the server refused the call.
 * - QS_TRUNCATED: the handler's reply does not fit, and none of it came.
 * - QS_DISCARDED, QS_WITHDRAWN: the server dropped the call, as it does when it closes.
 *
 * @retval QS_TOO_BIG  The body is over QS_MAX_BODY_BYTES.
 */
QS_API qs_status qs_call(qs_worker *worker, qs_peer peer, const qs_call_arguments *arguments,
                         const qs_op_options *options, qs_op *op);

/**
 * qs_call() and then qs_await(), so it blocks. If qs_call() refuses, @p event gets that status with
 * QS_EFFECT_NONE. If the refusal is because an incoming peer has gone down, this call takes the
 * peer's event as qs_await_down() does, and reports its status, `unconfirmed` and `dropped`.
 */
QS_API qs_status qs_call_wait(qs_worker *worker, qs_peer peer, const qs_call_arguments *arguments,
                              const qs_op_options *options, qs_event *event);

/** Takes the calls that reach one worker. It belongs to that worker's thread. */
typedef struct qs_server qs_server;

/** A call that a handler holds, until it replies. */
typedef struct qs_request {
    uint64_t id;
} qs_request;

/**
 * The call that a handler gets. The struct and the memory that it points to stay valid until the
 * request is answered, whatever happens to the caller. The reply may use that memory, but other
 * operations must have finished with it before the answer.
 */
typedef struct qs_incoming {
    uint32_t struct_size; /**< Set by the library. Later versions add fields at the end. */
    uint32_t reserved;
    qs_request request;
    qs_peer peer;
    void *user;           /**< From qs_method_options. */
    uint64_t deadline_ns; /**< On this side's qs_now_ns() clock, or QS_FOREVER. */
    const void *body;     /**< The request's bytes, aligned to 8. */
    size_t size;
    /** NULL if there is none, or with QS_LAZY_ATTACHMENT. Page-aligned if over 4 KiB. */
    void *attachment;
    size_t attachment_size;
    size_t response_capacity; /**< The size of the caller's response buffer. */
    size_t reply_attachment_capacity;
    /** For a program that queues requests: after this time, answer with qs_reply_overloaded(). */
    uint64_t start_by_ns;
} qs_incoming;

/**
 * Handles one call, under the same rules as a qs_callback. It must answer, now or later, with
 * qs_reply() or qs_reply_error(). If a handler polls or waits, other handlers start inside that
 * wait, nested at most 64 deep.
 */
typedef void (*qs_handler)(qs_server *server, const qs_incoming *call);

enum qs_server_flags {
    /** For the library's own use: a second server on the worker, for a cache node's calls. */
    QS_SERVER_FOR_CACHE = 1 << 0
};

typedef struct qs_server_options {
    uint32_t struct_size; /**< sizeof(qs_server_options). */
    /** Limit on calls between arrival and the end of the reply. Default 1,024, at most 2^20. */
    uint32_t max_calls;
    /**
     * Limit on those calls' attachments plus their room for reply attachments. Default 256 MiB. At
     * either limit, callers take turns. What a slow or frozen caller holds is *set aside*: it stops
     * counting against the others. In all, the server holds under three times each limit.
     */
    uint64_t max_bytes;
    /**
     * How long a caller may be silent while it hands over an attachment or takes a reply. Default
     * 30 s, or 2 s while another caller needs the room that the silent one holds.
     */
    uint64_t transfer_timeout_ns;
    /**
     * How long a call may wait for its turn, before it is refused as QS_OVERLOADED. By default only
     * calls from a channel are refused: see qs_channel_call().
     */
    uint64_t max_wait_ns;
    uint64_t flags; /**< From qs_server_flags. */
} qs_server_options;

#define QS_SERVER_OPTIONS(...)                                                                     \
    ((qs_server_options){.struct_size = sizeof(qs_server_options), __VA_ARGS__})

/**
 * Opens a server, which starts taking calls. Close it with qs_server_close(), or by closing the
 * worker.
 *
 * @retval QS_BUSY  The worker has a server already. A cache node does not count.
 */
QS_API qs_status qs_server_open(qs_worker *worker, const qs_server_options *options,
                                qs_server **server);

/**
 * Prepares a server for its close. From now on the server refuses new calls as QS_DRAINING, and
 * channels send them elsewhere. The refusals continue after the server closes, until the worker has
 * another server.
 *
 * The completion, QS_EVENT_TASK, comes once every accepted call is answered and no new call has
 * arrived for a moment. After a successful drain, any call that is still on its way when the worker
 * closes fails with QS_EFFECT_NONE.
 *
 * @retval QS_BUSY  Eight drains of this server are already running.
 */
QS_API qs_status qs_server_drain(qs_server *server, const qs_op_options *options, qs_op *op);

/**
 * Closes and frees the server. The calls that it has accepted fail as QS_DISCARDED or QS_WITHDRAWN.
 * Requests that handlers still hold become invalid, and so does their memory. The `done` callbacks
 * of replies still run. NULL is allowed.
 */
QS_API void qs_server_close(qs_server *server);

/** The worker that the server was opened on, for a handler to use. */
QS_API qs_worker *qs_server_worker(const qs_server *server);

enum qs_method_flags {
    /** The handler runs before the attachment moves, and takes it with qs_request_receive(). */
    QS_LAZY_ATTACHMENT = 1 << 0
};

typedef struct qs_method_options {
    uint32_t struct_size; /**< sizeof(qs_method_options). */
    uint32_t flags;       /**< From qs_method_flags. */
    void *user;
    /**
     * Runs at most once if a call ends while a handler holds its request. The request must still be
     * answered.
     */
    qs_handler abandoned;
    uint64_t max_body_bytes; /**< Default and at most QS_MAX_BODY_BYTES. */
    /** Default: the server's `max_bytes`, which only a lazy attachment may exceed. */
    uint64_t max_attachment_bytes;
} qs_method_options;

#define QS_METHOD_OPTIONS(...)                                                                     \
    ((qs_method_options){.struct_size = sizeof(qs_method_options), __VA_ARGS__})

/**
 * Adds a method, or replaces the one of that name; a NULL handler removes it. Calls that have not
 * reached a handler yet get the new handler. A server has at most 4,096 method names.
 */
QS_API qs_status qs_server_method(qs_server *server, const char *name, qs_handler handler,
                                  const qs_method_options *options);

/**
 * Reports whether the caller is still waiting, as of the latest poll.
 *
 * @return QS_OK if so. Otherwise QS_CANCELLED, QS_TIMED_OUT, the reason that the peer went down, or
 *         QS_STALE once the request is answered.
 */
QS_API qs_status qs_request_status(const qs_server *server, qs_request request);

/**
 * Starts moving a lazy attachment (see QS_LAZY_ATTACHMENT) into @p ranges, which must hold all of
 * it. Takes only QS_AFTER_STREAM. Call it at most once for a request, and answer the request after
 * the completion, QS_EVENT_RECV.
 *
 * The operation has no default timeout, but times out if the caller is silent for
 * `transfer_timeout_ns`. It fails if the call ends first, and the method's `abandoned` may then run
 * before the completion.
 */
QS_API qs_status qs_request_receive(qs_server *server, qs_request request, const qs_range *ranges,
                                    size_t count, const qs_op_options *options, qs_op *op);

/** What a handler sends back. */
typedef struct qs_reply_arguments {
    uint32_t struct_size; /**< sizeof(qs_reply_arguments). */
    uint32_t reserved;
    const void *response; /**< Copied by the call. */
    size_t response_size;
    const qs_range *attachment; /**< The library's until `done`. May be the request's memory. */
    size_t attachment_count;
    /** If qs_reply() returns QS_OK, this runs once, when the attachment is quiet. May be NULL. */
    qs_callback done;
    void *user;
    uint64_t flags; /**< QS_AFTER_STREAM or none. */
    void *stream;   /**< As in qs_op_options. */
} qs_reply_arguments;

#define QS_REPLY(...) ((qs_reply_arguments){.struct_size = sizeof(qs_reply_arguments), __VA_ARGS__})

/**
 * Answers a request, and releases it whatever the result. NULL @p arguments make an empty reply. If
 * this call refuses, nothing uses the attachment, and a caller that is still waiting is told of the
 * failure.
 *
 * @retval QS_TRUNCATED  The reply does not fit the caller's buffers.
 * @retval QS_STALE      The request has been answered already.
 * @return Otherwise QS_OK, or the reason that the call has already ended. A call that has only just
 *         expired may still be answered.
 */
QS_API qs_status qs_reply(qs_server *server, qs_request request,
                          const qs_reply_arguments *arguments);

/** As qs_reply(), but the call fails as QS_FAILED. @p text is copied, and may be NULL. */
QS_API qs_status qs_reply_error(qs_server *server, qs_request request, uint32_t code,
                                const char *text);

/**
 * As qs_reply(), but the call fails as QS_OVERLOADED with QS_EFFECT_NONE, and a channel may send it
 * to another server. So use it only for a request on which no work has been done.
 */
QS_API qs_status qs_reply_overloaded(qs_server *server, qs_request request);

/** Totals since the server opened, and then amounts in use now. */
typedef struct qs_server_stats {
    uint32_t struct_size; /**< Set by the caller to sizeof(qs_server_stats). */
    uint32_t reserved;
    uint64_t handled;   /**< Calls that reached a handler. */
    uint64_t refused;   /**< Calls that were malformed, too big, for no method or in a drain. */
    uint64_t skipped;   /**< Calls that ended before their turn. */
    uint64_t abandoned; /**< Calls that ended while a handler held them, or during the reply. */

    uint64_t calls; /**< Counted against `max_calls`. */
    uint64_t bytes; /**< Counted against `max_bytes`. */
    /** What has been set aside for slow or frozen callers, on top of `calls` and `bytes`. */
    uint64_t slow_calls;
    uint64_t slow_bytes;

    uint64_t overloaded; /**< A total: calls that were refused as QS_OVERLOADED. */
} qs_server_stats;

/** Reads the server's counters. */
QS_API qs_status qs_server_query(const qs_server *server, qs_server_stats *stats);

QS_END_DECLS

#endif
