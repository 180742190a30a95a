/* What the server's files share. */
#ifndef RPC_SERVER_H
#define RPC_SERVER_H

#include "base/hearing.h"
#include "base/map.h"
#include "base/recycler.h"
#include "base/table.h"
#include "rpc/budget.h"
#include "rpc/wire.h"

#define INBOX_BYTES 8192
#define SHORT_RESPONSE_BYTES 128

/* A method that is removed keeps its place, with no handler. */
struct method {
    struct map_entry entry;
    struct method *next;
    qs_handler handler;
    qs_method_options options;
    char name[QS_MAX_METHOD_BYTES];
};

/* A peer that has anything under way at the server. */
struct caller {
    struct map_entry by_peer;
    struct link link;
    qs_server *server;
    qs_peer peer;
    uint32_t uses;
    uint32_t notice_count;
    struct share calls;
    struct share bytes;
    /* The patrol's. Its times are counts of its checks. */
    struct list transfers; /* Requests that have begun one, oldest first. */
    struct hearing hearing;
    bool is_probed;
    uint64_t probe_began;
};

struct patrol {
    qs_op timer;
    bool is_wanted;
    uint64_t checks;
};

/* A request only moves down this list, and may skip any stage. */
enum request_stage {
    REQUEST_NEW,
    REQUEST_QUEUED,   /* For one of `max_calls`. Its bytes are still a claimed message. */
    REQUEST_ARRIVING, /* Its bytes are on their way from that message. */
    REQUEST_READ,     /* An earlier one from its peer is still arriving. */
    REQUEST_WAITING,  /* For its share of `max_bytes`. */
    REQUEST_FETCHING, /* Its attachment. */
    REQUEST_READY,    /* For its turn at a handler. */
    REQUEST_HELD,
    REQUEST_REFUSED,
    REQUEST_ANSWERED
};

/* One call at the server. It lives until its task has finished and no handler holds it. */
struct request {
    struct slot slot;
    qs_server *server;
    uint64_t id;
    qs_op task;       /* Zero until it is needed, and once it has finished */
    qs_status ending; /* with this. */
    enum request_stage stage;
    bool has_waited;
    bool is_lazy;
    bool attachment_asked;
    bool attachment_in_pool;
    bool sends_response;
    bool sends_attachment;
    struct caller *caller;   /* NULL while it is untracked, */
    uint64_t reserved_bytes; /* and then this stands for its portion. */
    void *attachment_block;
    uint8_t *long_response;
    qs_callback replied;
    struct method *method;
    qs_handler abandoned;
    uint8_t *bytes;
    size_t size;
    size_t long_response_size;
    void *replied_user;
    qs_op receive; /* Of the lazy attachment, once it is asked for. */
    struct map_entry by_id;
    struct map_entry in_arrival; /* Among its peer's, until it may ask for bytes. */
    struct map_entry in_turn;    /* Among its peer's, until all before it are ready too. */
    struct link link;            /* In `runnable`. */
    struct link in_transfers;
    uint64_t transfer_began;
    qs_message message; /* While it is queued. */
    struct portion call_portion;
    struct portion bytes_portion;
    struct request_head head;
    qs_incoming incoming;
    uint8_t short_response[SHORT_RESPONSE_BYTES];
};

struct qs_server {
    qs_worker *worker;
    qs_op task;
    qs_op request_receive; /* A probe, while the server is full. */
    qs_op cancel_receive;
    qs_op bell;                /* An empty task, ended to get a callback from where none may run. */
    struct request *untracked; /* Held by its handler, with no task so far. */
    bool is_closed;
    bool is_starved;        /* A receive or a timer could not start for want of memory. */
    qs_peer cancelled_peer; /* A cancel that has been received and not yet acted on. */
    uint64_t cancelled_id;
    uint32_t running_handlers;
    uint32_t notice_count;
    uint32_t method_count;
    struct method *all_methods;
    struct map methods;
    struct table requests;
    struct map by_id;
    struct map arrivals;
    struct map turns;
    struct map callers_by_peer;
    struct list callers;
    struct caller *spare_caller;
    struct budget calls;
    struct budget bytes;
    uint64_t pool_bytes; /* Of attachments. */
    struct patrol patrol;
    struct list runnable;
    struct recycler recycler;
    qs_server_options options;
    qs_server_stats stats;
    uint8_t inbox[INBOX_BYTES];
};

/* methods.c */
/* Finds the request's method, or says why it may not run. */
qs_status method_vet(struct request *request);
void methods_free(qs_server *server);

/* callers.c */
/* Finds or makes the record, which caller_drop() lets go. NULL if out of memory. */
struct caller *caller_use(qs_server *server, qs_peer peer);
void caller_drop(struct caller *caller);
/* Returns whether the next caller_use() is sure to succeed. */
bool callers_keep_spare(qs_server *server);

/* patrol.c */
/* Call when a request starts to wait for room. */
void patrol_start(qs_server *server);
/* Call when a request starts to move bytes to or from its caller. */
void patrol_note_transfer(struct request *request);
/* Sets the patrol's timer if it needs one. */
qs_status patrol_arm(qs_server *server);

/* intake.c */
qs_status intake_start(qs_server *server);
/* Does all that has become possible, handlers included. Only a callback may call it. */
void server_serve(qs_server *server);
qs_status server_serve_soon(qs_server *server);
bool server_can_run_handler(const qs_server *server);

/* schedule.c */
/* Gives a new request its place in its peer's order, if it cannot be read at once. */
void schedule_hold_place(struct request *request);
/* The request's bytes are here. */
void schedule_read(struct request *request);
void schedule_remove(struct request *request);
void schedule_admit(qs_server *server);
void schedule_run(struct request *request);
/*
 * Reads a request that has no task, and runs it if nothing is in the way. Returns whether it did.
 */
bool schedule_run_at_once(struct request *request);

/* request.c */
/* Returns NULL if the call has been dealt with. A queued request has no room for its bytes yet. */
struct request *request_new(qs_server *server, const qs_event *message, bool is_queued);
/*
 * Starts the task that ties the request to its peer and its deadline. A handler that answers at
 * once needs none, so the first in line starts without, and gets one before anything else can
 * happen.
 */
qs_status request_track(struct request *request);
/* The same for one that has not reached a handler. Returns false if it has been dealt with. */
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

/* A peer that is closing refuses as stale, which to a handler would mean "answered already". */
static inline qs_status part_refusal(qs_status status)
{
    return status == QS_STALE ? QS_CLOSED : status;
}

/* reply.c */
/* Fails a request that no handler has had, with the cause in qs_last_error(). */
void reply_refuse(struct request *request, qs_status status);
/* Tells the caller that its reply, or the rest of it, will not come. */
void reply_tell_loss(struct request *request, qs_status status);
/* Ends a request whose bytes will not move, and tells its caller if that still waits. */
void reply_give_up(struct request *request, qs_status status, const char *why);
/* The last resort for a call that can get no proper reply. */
void reply_notice(qs_server *server, qs_peer peer, uint64_t id, enum rpc_space space,
                  uint64_t verdict);

#endif
