/*
 * The RPC server's state. A call comes in through intake.c, waits its turn in schedule.c, and is
 * answered in reply.c. Each part of a server or a request below names the file that owns it.
 */
#ifndef SERVICES_RPC_SERVER_H
#define SERVICES_RPC_SERVER_H

#include "base/map.h"
#include "base/metrics.h"
#include "base/recycler.h"
#include "base/silence.h"
#include "base/table.h"
#include "services/rpc/budget.h"
#include "services/rpc/wire.h"

#define MAX_DRAINS 8
#define INBOX_BYTES 8192
#define SHORT_RESPONSE_BYTES 128

/* A method that is removed keeps its place, with no handler. */
struct method {
    struct map_entry entry;
    struct method *next;
    qs_handler handler;
    qs_method_options options;
    char name[QS_MAX_METHOD_BYTES + 1];
    uint64_t outcomes[STATUS_COUNT]; /* By the negated status. */
    struct time_histogram times;
};

/* A peer that has anything under way at the server. */
struct caller {
    struct map_entry by_peer;
    struct link link;
    qs_server *server;
    qs_peer peer;
    uint32_t uses;
    uint32_t status_sends; /* Status-only replies that are waiting to be sent. */
    struct share calls;
    struct share bytes;
    /* For monitor.c. Times are counts of its checks. */
    struct list transfers; /* Requests that have begun one, oldest first. */
    struct silence silence;
    bool is_probed;
    uint64_t probe_began;
};

/* A request only moves down this list, and may skip any stage. */
enum request_stage {
    REQUEST_NEW,
    REQUEST_QUEUED,   /* Waits for one of `max_calls`. Its bytes are a claimed message. */
    REQUEST_ARRIVING, /* Its bytes are on their way from that message. */
    REQUEST_READ,     /* An earlier one from its peer is still arriving. */
    REQUEST_WAITING,  /* Waits for its share of `max_bytes`. */
    REQUEST_FETCHING, /* Its attachment is arriving. */
    REQUEST_READY,    /* Waits for its turn at a handler. */
    REQUEST_HELD,     /* A handler has it, and has not answered. */
    REQUEST_REFUSED,
    REQUEST_ANSWERED
};

/* schedule.c: a request's place among its peer's requests. */
struct request_order {
    struct map_entry in_arrival; /* Until it may ask for its share of `max_bytes`. */
    struct map_entry in_turn;    /* Until it and all before it are ready. */
    struct link in_runnable;
    bool has_waited;         /* So its method and its deadline are checked again. */
    uint64_t waits_since_ns; /* For room. */
};

/* attachment.c: where a request's attachment goes. */
struct request_attachment {
    void *block; /* The server's own buffer, for a long one that is not lazy. */
    bool is_in_pool;
    bool is_requested; /* The handler has asked for a lazy one, */
    qs_op receive;     /* and this is that operation. */
};

/* reply.c: a reply that is being sent. */
struct request_reply {
    bool sends_response;
    bool sends_attachment;
    qs_callback done;
    void *user;
    uint8_t *long_response; /* The copy of a response that does not fit `short_response`. */
    size_t long_response_size;
};

/* monitor.c: a request's latest transfer to or from its caller. */
struct request_transfer {
    struct link link;
    uint64_t began;
};

/*
 * request.c: one call at the server. It lives until its task has finished and no handler holds it.
 * It is *tracked* once it has a task and a caller, and only then uses the four parts above.
 */
struct request {
    struct slot slot;
    qs_server *server;
    uint64_t id;
    qs_op task;        /* Zero until it is tracked, and once the task has finished. */
    qs_status ending;  /* The finished task's status. */
    qs_status failure; /* What its caller was told instead of a response. */
    uint64_t began_ns; /* Zero if it is not timed. */
    enum request_stage stage;
    struct caller *caller;   /* NULL until it is tracked. */
    uint64_t reserved_bytes; /* What it holds of `max_bytes` until then. */
    struct method *method;   /* NULL until its name has been read. */
    qs_handler abandoned;
    bool is_lazy;
    uint8_t *bytes; /* The request as it came: head, name, body and short attachment. */
    size_t size;
    struct request_head head;
    qs_incoming incoming;
    qs_message message; /* While it is queued. */
    struct map_entry by_id;
    struct portion call_portion;
    struct portion bytes_portion;
    struct request_order order;
    struct request_attachment attachment;
    struct request_reply reply;
    struct request_transfer transfer;
    uint8_t short_response[SHORT_RESPONSE_BYTES];
};

/* intake.c */
struct intake {
    qs_op request_receive; /* A probe, while the server is full. */
    qs_op cancel_receive;
    qs_op wakeup;           /* An empty task. Ending it has the worker call server_serve(). */
    bool needs_retry;       /* A receive or a timer could not start for want of memory. */
    qs_peer cancelled_peer; /* A cancel that has been received and not yet acted on. */
    uint64_t cancelled_id;
    uint8_t inbox[INBOX_BYTES];
};

/* methods.c */
struct methods {
    struct map by_name;
    struct method *all;
    uint32_t count;
};

/* callers.c */
struct callers {
    struct map by_peer;
    struct list all;
    struct caller *spare;
    uint32_t status_sends; /* The sum of theirs. */
};

/* schedule.c */
struct schedule {
    struct map arrivals; /* Both maps keep each peer's requests in their order. */
    struct map turns;
    struct list runnable;
    uint32_t running_handlers;
};

/* monitor.c */
struct monitor {
    qs_op timer;
    bool is_wanted;
    uint64_t checks;
};

/* drain.c */
struct drain {
    bool has_begun;
    bool is_remnant; /* The server only stands in for one that has drained and closed. */
    qs_op tasks[MAX_DRAINS];
    qs_op lull; /* A timer, during which no call should come. */
    uint64_t refused_before_lull;
    uint32_t lulls;
};

struct qs_server {
    qs_worker *worker;
    qs_server *sibling; /* The worker's other server. With none, this one takes its calls too. */
    qs_op task;
    bool is_closed;
    bool times_calls;
    struct request *untracked; /* Held by its handler, with no task so far. */
    struct table requests;
    struct map by_id;
    struct recycler recycler;
    struct budget calls;
    struct budget bytes;
    uint64_t pool_bytes; /* Of attachments. */
    struct methods methods;
    struct callers callers;
    struct schedule schedule;
    struct monitor monitor;
    struct drain drain;
    qs_server_options options;
    qs_server_stats stats;
    struct intake intake;
};

/* methods.c */
/* Finds the request's method, or says why it may not run. */
qs_status method_check(struct request *request, struct failure *failure);
void methods_free(qs_server *server);
void method_count_end(const struct request *request);

/* attachment.c */
/* Gives a long attachment a buffer, in `incoming.attachment`. False if out of memory. */
bool attachment_allocate(struct request *request);
void attachment_free(struct request *request);

/* callers.c */
/* Finds or makes the record, which caller_drop() lets go. NULL if out of memory. */
struct caller *caller_use(qs_server *server, qs_peer peer);
void caller_drop(struct caller *caller);
/* Returns whether the next caller_use() is sure to succeed. */
bool callers_keep_spare(qs_server *server);

/* monitor.c */
/* Call when a request starts to wait for room. */
void monitor_start(qs_server *server);
/* Call when a request starts to move bytes to or from its caller. */
void monitor_note_transfer(struct request *request);
/* Sets the monitor's timer if it needs one. */
qs_status monitor_arm(qs_server *server);

/* overload.c */
/* When the call in this message must have started, or QS_FOREVER. */
uint64_t overload_start_by_ns(const qs_server *server, const qs_event *message,
                              uint64_t deadline_ns);
/* Call when a request has begun to wait for room. `oldest` is its caller's first in that queue. */
void overload_note_wait(struct request *request, const struct request *oldest);
void overload_count(qs_server *server);

/* drain.c */
void drain_note_open(const qs_server *server);
/* Call when a request that a handler has had ends in any way but by its answer. */
void drain_note_unanswered(const struct request *request);
/* Goes on with the drain if no request is left. */
void drain_check(qs_server *server);
void drain_end(qs_server *server, qs_status status);

/* intake.c */
qs_status intake_start(qs_server *server);
/* Replaces the receives, once a sibling has come or gone. */
void intake_renew(qs_server *server);
/* Acts on cancels, posts receives, admits requests and runs handlers. Call it from a callback. */
void server_serve(qs_server *server);
/* Has the worker call server_serve() from a callback. */
qs_status server_serve_soon(qs_server *server);
bool server_can_run_handler(const qs_server *server);

/* schedule.c */
/* Gives a new request its place in its peer's order, if it cannot be read at once. */
void schedule_hold_place(struct request *request);
/* Decodes a request whose bytes have arrived, and queues or refuses it. */
void schedule_read(struct request *request);
void schedule_remove(struct request *request);
void schedule_admit(qs_server *server);
void schedule_run(struct request *request);
/* The fast case: decodes and runs an untracked request, unless it must wait or be refused. */
bool schedule_run_at_once(struct request *request);

/* request.c */
/* Returns NULL if the call was refused or dropped. A queued request has no buffer yet. */
struct request *request_new(qs_server *server, const qs_event *message, bool is_queued);
/*
 * Starts the task that ties the request to its peer and its deadline, or else refuses the request,
 * frees it and returns false. A handler that answers at once needs no task, so the fast case starts
 * without one, and is tracked before the server does anything else.
 */
bool request_admit(struct request *request);
/* Tracks the untracked request, if there is one. */
void request_track_held(qs_server *server);
void request_free(struct request *request);
/* QS_OK while its task runs. */
qs_status request_ending(struct request *request);
qs_status request_find_held(const qs_server *server, qs_request handle, struct request **request);

static inline qs_op_options request_part(struct request *request, enum rpc_space space,
                                         qs_callback callback)
{
    return QS_OP_OPTIONS(.user = request, .callback = callback, .task = request->task,
                         .space = space);
}

/* A closing peer refuses with QS_STALE, which a handler would read as "answered already". */
static inline qs_status part_refusal(qs_status status)
{
    return status == QS_STALE ? QS_CLOSED : status;
}

/* reply.c */
/* Fails a request that no handler has had. */
void reply_refuse(struct request *request, const struct failure *failure);
/* Tells the caller that its reply, or the rest of it, will not come. */
void reply_report_loss(struct request *request, qs_status status);
/* Ends a request whose bytes will not move, and tells its caller if that still waits. */
void reply_give_up(struct request *request, qs_status status, const char *why);
/* Sends a status-only reply, which has a verdict and no payload and needs no request. */
void reply_send_status(qs_server *server, qs_peer peer, uint64_t id, enum rpc_space space,
                       uint64_t verdict);

#endif
