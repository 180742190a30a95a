/** @file Starting operations on a side, and awaiting their completions. */
#ifndef CONTRACT_OPERATION_H
#define CONTRACT_OPERATION_H

#include "buffer.h"

/** Everything that any operation takes. It runs on the side that has the buffer. */
struct request {
    qs_event_kind kind;
    struct buffer buffer;
    qs_peer peer; /**< Default: the side's partner. */
    uint64_t tag;
    uint64_t tag_ignore;
    uint64_t data;
    uint64_t timeout_ns;
    uint64_t deadline_ns;
    uint32_t flags;
    uint32_t space;
    qs_callback callback; /**< It must call record_callback(). */
    qs_op task;
    qs_finish_function finish;
    int descriptor;
    qs_message message; /**< Receive: the claimed message. */
    unsigned access;
    qs_remote remote;
    qs_remote odd_remote; /**< If set, the grant for every second piece of a batch. */
    uint64_t offset;
    char address[128];
    const char *method; /**< Call: a constant. The buffer is the request. */
    struct buffer response;
    struct buffer attachment;
    struct buffer reply_attachment;
    /** Atomic: with no type it acts on one word, with `data` as the value. */
    qs_atomic_function function;
    qs_atomic_type type;
    uint64_t expected;
    struct buffer compare; /**< The buffer has the operands. */
    struct buffer result;
    void *stream;
    qs_status refusal; /**< What the call must return. */
};

struct op {
    struct side *side;
    size_t number;
    qs_op handle;
    qs_peer peer;
};

struct op start(struct request request);

#define START(kind_, ...) start((struct request){.kind = kind_, .buffer = __VA_ARGS__})
/* Each takes a buffer, and then any fields of the request. */
#define start_send(...) START(QS_EVENT_SEND, __VA_ARGS__)
#define start_recv(...) START(QS_EVENT_RECV, __VA_ARGS__)
#define start_probe(...) START(QS_EVENT_PROBE, __VA_ARGS__)
#define start_read(...) START(QS_EVENT_READ, __VA_ARGS__)
#define start_write(...) START(QS_EVENT_WRITE, __VA_ARGS__)
#define start_atomic(...) START(QS_EVENT_ATOMIC, __VA_ARGS__)
#define start_grant(...) START(QS_EVENT_GRANT, __VA_ARGS__)
#define start_flush(...) START(QS_EVENT_FLUSH, __VA_ARGS__)
#define start_close(...) START(QS_EVENT_CLOSE, __VA_ARGS__)
#define start_timer(...) START(QS_EVENT_TIMER, __VA_ARGS__)
#define start_watch(...) START(QS_EVENT_WATCH, __VA_ARGS__)
#define start_task(...) START(QS_EVENT_TASK, __VA_ARGS__)
#define start_call(...) START(QS_EVENT_CALL, __VA_ARGS__)

/** An event as the conductor sees it. */
struct outcome {
    qs_event event;
    size_t rank; /**< Its place among its worker's events, or zero if it has not come. */
    uint64_t timeout_ns;
    uint64_t elapsed_ns;
    char detail[QS_TEXT_BYTES];
};

struct outcome await(struct op op);
bool is_pending(struct op op);

/** Awaits the next event of a kind that is not a completion. */
struct outcome await_notice(struct side *side, qs_event_kind kind);

/** Awaits a completion with this status. A timeout must also be neither early nor long overdue. */
#define expect(op, status) expect_at(op, status, __FILE__, __LINE__)
qs_event expect_at(struct op op, qs_status status, const char *file, int line);

qs_status cancel(struct op op);
qs_status revoke_grant(struct op grant);
qs_status renew(struct op grant, uint64_t lifetime_ns);
qs_status export_grant(struct op grant, uint8_t bytes[QS_GRANT_BYTES]);
qs_status peek(struct side *side, uint64_t tag, uint32_t flags, qs_event *found);
qs_status discard(struct side *side, qs_message message);

/** Revokes a grant and awaits its end. */
void take_back(struct op grant);

/** Sends a grant to its owner's partner, @p holder, in a message, and imports it there. */
qs_remote share(struct op grant, struct side *holder);

/** Grants a buffer of the client's or the server's to the other, for reading and writing. */
qs_remote lend(struct buffer buffer);

#endif
