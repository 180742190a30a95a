/*
 * Briefs are the fast case of sends and receives: plain short ones, which mostly succeed soon and
 * in order. Each is one entry of a ring, and is in no list. A brief can only succeed. Whatever else
 * may happen to an operation, or must see it, first calls ops_expand(), which makes ordinary
 * operations of the briefs and cannot fail. So running briefs are always younger than all other
 * operations.
 */
#ifndef MESSAGE_BRIEF_H
#define MESSAGE_BRIEF_H

#include "peer/peer.h"

#define BRIEFS_IN_RING 256

struct brief {
    uint64_t handle; /* Of a slot that is set aside for this entry, or 0. */
    uint64_t peer_handle;
    void *user;
    uint64_t tag;
    union {
        uint64_t tag_ignore;
        uint64_t data; /* Once it has succeeded. */
    };
    uint32_t size; /* Of a receive's buffer, until it has succeeded. */
    uint16_t flags;
    uint16_t space;
    union {
        struct {
            void *address;
            struct extent *extent;
        } buffer;
        struct {
            uint8_t *frame;
            uint64_t end;
        } logged;
    };
    struct timespec started;
};

/* The three counts wrap, and each is at most the next. */
struct briefs {
    uint32_t delivered;
    uint32_t succeeded;
    uint32_t started;
    enum os_clock clock;
    uint64_t timeout_ns; /* Of all that are running, as their caller gave it. */
    struct peer *peer;   /* Of all the sends that are running. */
    qs_event_kind kind;
    struct announcement
        announcement; /* Queued for all that have succeeded and are not delivered. */
    struct timer timer;
    qs_worker *worker;
    struct brief ring[BRIEFS_IN_RING];
};

static inline struct brief *brief_at(struct briefs *briefs, uint32_t count)
{
    return &briefs->ring[count % BRIEFS_IN_RING];
}

static inline uint32_t briefs_running(const struct briefs *briefs)
{
    return briefs->started - briefs->succeeded;
}

void briefs_init(qs_worker *worker);
/* Whether the options have nothing that a brief cannot hold. */
bool briefs_suit(const qs_op_options *options);
/* The entry for a brief with this timeout, or NULL unless one is ready. It starts nothing. */
struct brief *briefs_next(const qs_worker *worker, struct briefs *briefs, uint64_t timeout_ns);
/* The same, but it first tries to make one ready. */
struct brief *briefs_prepare(qs_worker *worker, struct briefs *briefs, uint64_t timeout_ns);
/* From here on one completion is certain. The brief succeeds or is stamped within the call. */
void brief_commit(qs_worker *worker, struct briefs *briefs, const struct brief *brief,
                  qs_op *handle);
/* Starts the deadline, and returns QS_OK. */
qs_status brief_stamp(const struct briefs *briefs, struct brief *brief);
/* The oldest running briefs have succeeded, and no longer use any memory. */
void briefs_succeed(qs_worker *worker, struct briefs *briefs, uint32_t count);

#endif
